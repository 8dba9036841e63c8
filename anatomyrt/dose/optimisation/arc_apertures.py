"""Arcs' leaf positions and monitor units as variables.

Between two control points the gantry and the leaves move steadily. The optimiser takes one field
at the middle angle, and a few leaf positions along the way. Arcs that pass the same angles share
those fields, so a second arc costs no more dose calculation.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from scipy import sparse

from anatomyrt.arrays import Array
from anatomyrt.dose.engine.delivery import ControlPoints
from anatomyrt.dose.engine.machines import Machine
from anatomyrt.dose.optimisation.apertures import CLEARANCE_MM, Apertures, edge_gap_mm
from anatomyrt.dose.optimisation.arcs import Arc
from anatomyrt.dose.optimisation.sequencing import Segments
from anatomyrt.dose.optimisation.settings import ARCS, SOLVER
from anatomyrt.errors import Hint, InputError


class ArcLayout:
    """Which field each interval between control points is computed at, `merged` to a field."""

    def __init__(self, arcs: Sequence[Arc], merged: int = 1) -> None:
        self.arcs, angles = arcs, [arc.angles_deg for arc in arcs]
        ends = np.cumsum([len(each) for each in angles])
        self.points = [slice(end - len(a), end) for a, end in zip(angles, ends, strict=True)]
        """Each arc's control points, among those of all."""
        self.intervals = [slice(p.start - n, p.stop - n - 1) for n, p in enumerate(self.points)]
        """And its intervals."""
        self.starts = np.delete(np.arange(ends[-1]), ends - 1)
        """The control point at which each interval starts."""
        self.steps_deg = np.diff(np.concatenate(angles))[self.starts]
        middles = np.concatenate([(a[:-merged:merged] + a[merged::merged]) / 2 for a in angles])
        self.gantry_deg, self.fields = np.unique(middles.repeat(merged), return_inverse=True)

        # Each field gets as many places for segments as the busiest needs. The rest get no MU.
        order, samples = np.argsort(self.fields, kind="stable"), ARCS.leaf_samples
        ranks = np.empty_like(order)
        ranks[order] = np.arange(len(order)) - np.searchsorted(
            self.fields[order], self.fields[order]
        )
        self.segments = (ranks.max() + 1) * samples
        places = (self.fields * self.segments + ranks * samples)[:, None] + np.arange(samples)
        intervals = np.arange(len(order)).repeat(samples)
        along = np.tile((np.arange(samples) + 0.5) / samples, len(order))
        size = len(self.gantry_deg) * self.segments

        def spread(weights: Array, columns: Array, count: int) -> sparse.csr_array:
            return sparse.csr_array((weights, (places.ravel(), columns)), shape=(size, count))

        first = self.starts[intervals]
        self.to_tips = spread(1 - along, first, ends[-1]) + spread(along, first + 1, ends[-1])
        self.to_mu = spread(np.full(len(along), 1 / samples), intervals, len(order))


@dataclass(frozen=True, eq=False)
class ArcApertures(Apertures):
    """The apertures are the control points, clockwise, and `mu` is given between them."""

    layout: ArcLayout
    jaws_mm: Array
    """Round all the arcs. Each one's own X jaws stand at its reach."""
    min_mu: Array
    max_mu: Array
    unit_mm = ARCS.leaf_unit_mm

    def scaled(self, factor: float, fractions: int, fraction_gy: float, headroom: float) -> Self:
        """With the MU times a factor, and the range in which they may then vary."""
        machine, steps_deg, mu = self.reach.machine, self.layout.steps_deg, self.mu * factor
        ceiling = fractions * _max_mu(machine, steps_deg) / headroom
        if mu.sum() > ceiling.sum():
            raise InputError(
                f"The arcs are too short for about {mu.sum() / fractions:.0f} MU a fraction: "
                f"the gantry would turn at under {ARCS.slowest_gantry_deg_s:g}°/s",
                Hint("give longer or more arcs", "arcs"),
            )
        even = mu.sum() * steps_deg / steps_deg.sum()
        floor = machine.min_mu_per_deg * fractions * headroom * steps_deg
        least = np.maximum(ARCS.mu_range[0] * even, floor)
        timely = fractions * timely_mu(machine, steps_deg, fraction_gy)
        in_time = np.maximum(timely, mu / ARCS.max_load)  # A short arc needs longer for its dose.
        most = np.maximum(np.minimum(ARCS.mu_range[1] * np.maximum(even, mu), in_time), least)
        most = np.minimum(most, ceiling)
        unit = SOLVER.mu_unit * float(mu.mean())
        return replace(self, mu=mu, unit_mu=unit, min_mu=least, max_mu=most).constrained()

    def control_points(
        self, isocentre: Array, angles: Array, fractions: int
    ) -> tuple[ControlPoints, ...]:
        """Of each arc. The collimator and couch stand as in the first of the fields' `angles`."""
        beams: list[ControlPoints] = []
        layout = self.layout
        for arc, points, intervals in zip(
            layout.arcs, layout.points, layout.intervals, strict=True
        ):
            way = 1 if arc.is_clockwise else -1
            places = np.arange(points.start, points.stop)[::way]
            own = np.tile(angles[0], (len(places), 1))
            own[:, 0] = arc.angles_deg[::way]
            mu = np.r_[0, np.cumsum(self.mu[intervals][::way]) / fractions]
            reach = self.reach.low_mm[points.start], self.reach.high_mm[points.start]
            name, jaws = f"Arc {len(beams) + 1}", np.r_[*reach, self.jaws_mm[2:]]
            beams.append(self._beam(name, isocentre, own, places, jaws, mu))
        return tuple(beams)

    @cached_property
    def segments(self) -> Segments:
        layout = self.layout
        shape = len(layout.gantry_deg), layout.segments, len(self.grid.y)
        left, right = ((layout.to_tips @ bank).reshape(shape) for bank in self.tips_mm)
        mu, jaws = (layout.to_mu @ self.mu).reshape(shape[:2]), np.tile(self.jaws_mm, (shape[0], 1))
        own = (layout.to_tips @ np.c_[self.reach.low_mm, self.reach.high_mm]).reshape(*mu.shape, 2)
        return Segments(self.grid, left, right, mu, jaws, self.reach.machine.transmission, own)

    def gradient(self, by_beamlet: Array) -> Array:
        *banks, mu = self.segments.gradients(by_beamlet)
        tips = [self.layout.to_tips.T @ bank.reshape(mu.size, -1) for bank in banks]
        return self._joined(np.stack(tips), self.layout.to_mu.T @ mu.ravel())

    def constrained(self) -> Self:
        machine, layout = self.reach.machine, self.layout
        left, right = self.reach.clip(self.tips_mm)
        gaps = (right - left).clip(edge_gap_mm(machine, machine.min_gap_mm))
        tips = self.reach.placed((left + right) / 2, gaps)
        for own, intervals in zip(layout.points, layout.intervals, strict=True):
            travel = _max_travel_mm(machine, layout.steps_deg[intervals])
            tips[:, own] = _slowed(tips[:, own], travel)
        return replace(self, tips_mm=tips, mu=self.mu.clip(self.min_mu, self.max_mu))


def timely_mu(machine: Machine, step_deg: Array, fraction_gy: float) -> Array:
    """The most in a step of one fraction. The gantry slows further for a large one."""
    seconds = _max_seconds(machine, step_deg) * max(fraction_gy / ARCS.conventional_gy, 1)
    return np.minimum(machine.dose_rate_mu_min / 60 * seconds, _max_mu(machine, step_deg))


def _max_mu(machine: Machine, step_deg: Array) -> Array:
    """The most that the machine can give in a step, at its slowest."""
    return machine.dose_rate_mu_min / 60 * step_deg / ARCS.slowest_gantry_deg_s


def _max_seconds(machine: Machine, step_deg: Array) -> Array:
    return step_deg / min(machine.gantry_speed_deg_s, ARCS.min_gantry_speed_deg_s)


def _max_travel_mm(machine: Machine, step_deg: Array) -> Array:
    return machine.leaf_speed_mm_s * _max_seconds(machine, step_deg) - CLEARANCE_MM


def _slowed(tips: Array, max_travel_mm: Array) -> Array:
    """Midway between the nearest paths that are slow enough, one to each side of a leaf's own.

    That keeps the order of any two paths, and so the gaps and the reach.
    """
    covered = np.r_[0, np.cumsum(max_travel_mm)][:, None]

    def below(path: Array) -> Array:
        ahead = np.minimum.accumulate(path - covered, axis=1) + covered
        behind = np.minimum.accumulate((path + covered)[:, ::-1], axis=1)[:, ::-1] - covered
        return np.asarray(np.minimum(ahead, behind))

    return (below(tips) - below(-tips)) / 2
