"""Leaf positions and monitor units as variables, within a machine's limits.

Tips here are the field's edges, which lie the machine's leaf offset outside the leaves' positions.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import ClassVar, Self

import numpy as np

from anatomyrt.arrays import Array
from anatomyrt.dose.engine.delivery import ControlPoints
from anatomyrt.dose.engine.machines import Machine
from anatomyrt.dose.engine.operator import FluenceGrid
from anatomyrt.dose.optimisation.beamlets import max_opening_mm
from anatomyrt.dose.optimisation.sequencing import Segments
from anatomyrt.dose.optimisation.settings import SOLVER

BANK_SIGNS = np.array([-1.0, 1.0])[:, None, None]
CLEARANCE_MM = 0.02  # Inside each limit, since an RT Plan's positions are rounded to 0.01 mm.


@dataclass(frozen=True, eq=False)
class Reach:
    """For each aperture, the stretch that its leaves stay in. No bank then exceeds its span."""

    low_mm: Array
    high_mm: Array
    """Each is (aperture, 1)."""
    machine: Machine

    @cached_property
    def _inner(self) -> tuple[Array, Array]:
        """The furthest that the left bank, and the right one, can close."""
        machine = self.machine
        span = machine.leaf_span_mm - CLEARANCE_MM
        past = np.inf if machine.has_x_jaws else machine.x_overtravel_mm - machine.leaf_offset_mm
        return (self.low_mm + span).clip(max=past), (self.high_mm - span).clip(min=-past)

    def clip(self, tips: Array) -> Array:
        left_max, right_min = self._inner
        left = tips[0].clip(self.low_mm, np.minimum(left_max, self.high_mm))
        return np.stack([left, tips[1].clip(np.maximum(right_min, self.low_mm), self.high_mm)])

    def placed(self, centres: Array, gaps: Array) -> Array:
        """Tips with these gaps, as near to these centres as they can be."""
        (left_max, right_min), halves = self._inner, gaps / 2
        first = np.maximum(self.low_mm + halves, right_min - halves)
        last = np.minimum(self.high_mm - halves, left_max + halves)
        return np.asarray(centres.clip(first, last) + BANK_SIGNS * halves)


@dataclass(frozen=True, eq=False)
class Apertures:
    """What segments and arcs share. A subclass gives `segments`, `gradient` and `constrained`."""

    tips_mm: Array
    """As (bank, aperture, row)."""
    mu: Array
    """For the whole course."""
    unit_mu: float
    grid: FluenceGrid
    reach: Reach
    unit_mm: ClassVar[float] = SOLVER.leaf_unit_mm

    @property
    def segments(self) -> Segments:
        raise NotImplementedError

    @property
    def values(self) -> Array:
        return self._joined(self.tips_mm, self.mu)

    @property
    def units(self) -> Array:
        return np.repeat([self.unit_mm, self.unit_mu], [self.tips_mm.size, self.mu.size])

    def at(self, values: Array) -> Self:
        tips, mu = np.split(values, [self.tips_mm.size])
        return replace(self, tips_mm=tips.reshape(self.tips_mm.shape) * BANK_SIGNS, mu=mu)

    def fluence(self) -> Array:
        return self.segments.fluence()

    def roughness(self) -> tuple[Array | float, float]:
        return 0.0, 0.0

    def settled(self) -> Self:
        """With any choices made that the solver's small steps cannot make."""
        return self

    def _beam(
        self, name: str, isocentre: Array, angles: Array, places: Array, jaws: Array, mu: Array
    ) -> ControlPoints:
        """From the apertures at `places`. `angles` are the gantry's, couch's and collimator's."""
        machine, y = self.reach.machine, self.grid.y
        gap = machine.min_gap_mm if np.ptp(angles[:, 0]) else machine.min_static_gap_mm
        # Pairs that a Y jaw covers are shut, in the middle.
        shut = (self.reach.low_mm + self.reach.high_mm)[places] / 2 + BANK_SIGNS * gap / 2
        leaves = shut.repeat(len(machine.boundaries_mm) - 1, axis=2)
        rows = np.flatnonzero((jaws[2] < y) & (y < jaws[3]))
        tips = self.tips_mm[:, places][..., rows] - BANK_SIGNS * machine.leaf_offset_mm
        leaves[..., np.searchsorted(machine.boundaries_mm, y[rows]) - 1] = tips
        left, right = leaves.round(2)
        leaves = np.stack([left, np.maximum(right, (left + gap).round(2))], axis=1)
        if not machine.has_x_jaws:
            jaws = np.r_[-machine.field_mm / 2, machine.field_mm / 2, jaws[2:]]
        gantry, couch, collimator = angles.T
        jaws, boundaries = np.tile(jaws, (len(places), 1)), np.array(machine.boundaries_mm)
        return ControlPoints(
            name, isocentre, gantry, collimator, couch, jaws, leaves, boundaries, mu
        )

    @staticmethod
    def _joined(by_tip: Array, by_mu: Array) -> Array:
        return np.concatenate([(by_tip * BANK_SIGNS).ravel(), by_mu.ravel()])


def edge_gap_mm(machine: Machine, gap_mm: float) -> float:
    """Between the field's edges, where the leaves are `gap_mm` apart."""
    return max(gap_mm + 2 * machine.leaf_offset_mm, 0)


@dataclass(frozen=True, eq=False)
class StepAndShoot(Apertures):
    """The apertures are each field's segments in turn."""

    jaws_mm: Array
    """For each field."""
    min_mu: float
    min_areas_mm2: Array
    """Of each aperture, as (aperture, 1)."""
    open_pairs: Array | None = None
    """Once `settled`: the leaf pairs that stay open. The others stay shut."""

    @classmethod
    def of(cls, segments: Segments, usable: Array, machine: Machine, min_mu: float) -> Self:
        count, rows = segments.left_mm.shape[1:]
        tips = np.stack([segments.left_mm, segments.right_mm]).reshape(2, -1, rows)
        x1, x2 = segments.jaws_mm.repeat(count, axis=0).T[:2, :, None]
        shut = tips[1] <= tips[0]
        low = np.where(shut, x2, tips[0]).min(axis=1, keepdims=True)
        high = np.where(shut, x1, tips[1]).max(axis=1, keepdims=True)
        width = (high - low).clip(machine.leaf_span_mm, max_opening_mm(machine)).clip(max=x2 - x1)
        low = ((low + high - width) / 2).clip(x1, x2 - width)
        opened_mm2 = usable.sum(axis=2) @ np.diff(segments.grid.y_edges) * SOLVER.beamlet_mm
        areas = np.minimum(SOLVER.min_area_mm2, SOLVER.min_area_share * opened_mm2)
        return cls(
            tips,
            segments.mu.ravel(),
            SOLVER.mu_unit * float(segments.mu.mean()),
            segments.grid,
            Reach(low, low + width, machine),
            segments.jaws_mm,
            min_mu,
            areas.repeat(count)[:, None],
        ).constrained()

    @cached_property
    def segments(self) -> Segments:
        shape = len(self.jaws_mm), -1, len(self.grid.y)
        left, right = (bank.reshape(shape) for bank in self.tips_mm)
        mu, leak = self.mu.reshape(shape[:2]), self.reach.machine.transmission
        return Segments(self.grid, left, right, mu, self.jaws_mm, leak)

    def gradient(self, by_beamlet: Array) -> Array:
        left, right, mu = self.segments.gradients(by_beamlet)
        return self._joined(np.stack([left, right]).reshape(self.tips_mm.shape), mu)

    def settled(self) -> Self:
        """Decide which pairs are open, and drop the segments that are far too small."""
        exposed = self.segments.rows.repeat(len(self.mu) // len(self.jaws_mm), axis=0)
        gaps = self.tips_mm[1] - self.tips_mm[0]
        is_open = exposed & (gaps >= self._shut_mm + SOLVER.min_gap_mm / 2)
        widest = self.reach.high_mm - self.reach.low_mm
        is_kept = self._area(gaps, is_open) >= self.min_areas_mm2 / 2
        is_kept &= self._area(widest, is_open) > self.min_areas_mm2
        return replace(self, open_pairs=is_open & is_kept).constrained()

    def control_points(
        self, isocentre: Array, angles: Array, fractions: int
    ) -> tuple[ControlPoints, ...]:
        """Of each field that is used, given its gantry, couch and collimator angles.

        A segment is two points: the beam is on between them, and the leaves move after.
        """
        beams, segments = [], self.segments
        for field in np.flatnonzero(segments.is_open.any(axis=1)):
            places = np.flatnonzero(segments.is_open[field]) + field * segments.mu.shape[1]
            mu = np.r_[0, np.cumsum(self.mu[places]) / fractions].repeat(2)[1:-1]
            own, name = np.tile(angles[field], (len(mu), 1)), f"G{angles[field, 0] % 360:.0f}"
            beams.append(
                self._beam(name, isocentre, own, places.repeat(2), self.jaws_mm[field], mu)
            )
        return tuple(beams)

    def constrained(self) -> Self:
        left, right = self.reach.clip(self.tips_mm)
        gaps, mu = (right - left).clip(self._shut_mm), self.mu.clip(self.min_mu)
        if (is_open := self.open_pairs) is not None:
            narrowest = edge_gap_mm(self.reach.machine, SOLVER.min_gap_mm)
            gaps = np.where(is_open, gaps.clip(narrowest), self._shut_mm)
            area, widest = self._area(gaps, is_open), self.reach.high_mm - self.reach.low_mm
            room = (self._area(widest, is_open) - area).clip(1e-9)
            gaps += is_open * (widest - gaps) * ((self.min_areas_mm2 - area) / room).clip(0, 1)
            mu = mu * is_open.any(axis=1)
        return replace(self, tips_mm=self.reach.placed((left + right) / 2, gaps), mu=mu)

    @property
    def _shut_mm(self) -> float:
        return edge_gap_mm(self.reach.machine, self.reach.machine.min_static_gap_mm)

    def _area(self, gaps: Array, is_open: Array) -> Array:
        """Between the leaves' own positions."""
        between = gaps - 2 * self.reach.machine.leaf_offset_mm - CLEARANCE_MM
        return np.asarray((between * is_open) @ np.diff(self.grid.y_edges)[:, None])
