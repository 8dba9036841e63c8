"""Arcs, and their leaf positions and monitor units as variables.

Between two control points the gantry and the leaves move steadily. The optimiser takes one field
at the middle angle, and a few leaf positions along the way. Arcs that pass the same angles share
those fields, so a second arc costs no more dose calculation.
"""

import re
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
from anatomyrt.dose.optimisation.sequencing import Segments
from anatomyrt.dose.optimisation.settings import ARCS, SOLVER
from anatomyrt.errors import Hint, InputError

TECHNIQUES = ("imrt", "vmat")
DEFAULT_ARCS, MAX_ARCS = 2, 6  # Six is beyond any coplanar plan; it bounds time and memory.
MIN_ARC_DEG = 30.0  # Shorter arcs leave the leaves no time to cross a target.


@dataclass(frozen=True)
class Arc:
    """From one gantry angle to another, never through 180°, which a gantry cannot pass."""

    start_deg: float = 181.0
    stop_deg: float = 179.0

    @property
    def ends_deg(self) -> tuple[float, float]:
        """From -180 to 180, rising clockwise."""
        start, stop = ((angle + 180) % 360 - 180 for angle in (self.start_deg, self.stop_deg))
        return start, stop

    @property
    def is_clockwise(self) -> bool:
        return self.ends_deg[0] < self.ends_deg[1]

    @property
    def angles_deg(self) -> Array:
        """Of the control points, clockwise whichever way the arc runs."""
        low, high = sorted(self.ends_deg)
        groups = int(np.ceil((high - low) / (ARCS.step_deg * ARCS.coarse_intervals)))
        return np.linspace(low, high, groups * ARCS.coarse_intervals + 1).round(2)


def typed_arcs(arcs: int | Sequence[str] | None) -> int | Sequence[str] | None:
    """Text is a number of full arcs, or such as "181:30, 30:181". Anything else stays."""
    if not isinstance(arcs, str):
        return arcs
    return int(arcs) if arcs.strip().isdecimal() else re.findall(r"[^,;\s][^,;]*", arcs) or None


def arcs_of(technique: str, arcs: int | Sequence[str] | None = None) -> tuple[Arc, ...]:
    """None for step and shoot. `arcs` counts full ones, there and back, or gives "START:STOP"."""
    if technique.lower() not in TECHNIQUES:
        hint = Hint(f"choose {' or '.join(TECHNIQUES)}", "technique")
        raise InputError(f"There is no technique {technique!r}", hint)
    arcs = typed_arcs(arcs)
    if technique.lower() == "imrt":
        if arcs is not None:
            raise InputError("Step and shoot has no arcs", Hint("plan arcs", "technique", "vmat"))
        return ()
    arcs = DEFAULT_ARCS if arcs is None else arcs
    count = arcs if isinstance(arcs, int) else len(arcs)
    if not 1 <= count <= MAX_ARCS:
        raise InputError(f"A plan cannot have {count} arcs", Hint(f"give 1 to {MAX_ARCS}", "arcs"))
    if isinstance(arcs, int):
        return tuple(Arc(179, 181) if number % 2 else Arc() for number in range(arcs))
    return tuple(map(_parse_arc, arcs))


def _parse_arc(text: str) -> Arc:
    hint = Hint("give two gantry angles from 0 to 360, such as 181:30", "arcs")
    try:
        start, stop = map(float, text.split(":"))
    except ValueError as error:
        raise InputError(f"{text!r} is no arc", hint) from error
    if not (0 <= start <= 360 and 0 <= stop <= 360):
        raise InputError(f"{text!r} is no arc", hint)
    if 180 in (start, stop):
        raise InputError(
            f"The arc {text} could run either way from 180°", Hint("use 179 or 181", "arcs")
        )
    arc = Arc(start, stop)
    if np.ptp(arc.ends_deg) < MIN_ARC_DEG:
        raise InputError(
            f"The arc {text} is shorter than {MIN_ARC_DEG:g}°", Hint("lengthen it", "arcs")
        )
    return arc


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
        even = mu.sum() * steps_deg / steps_deg.sum()
        slowest = machine.min_mu_per_deg * fractions * headroom * steps_deg
        least = np.maximum(ARCS.mu_range[0] * even, slowest)
        timely = fractions * timely_mu(machine, steps_deg, fraction_gy)
        in_time = np.maximum(timely, mu / ARCS.max_load)  # A short arc needs longer for its dose.
        most = np.maximum(np.minimum(ARCS.mu_range[1] * np.maximum(even, mu), in_time), least)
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
    seconds = np.minimum(seconds, step_deg / ARCS.slowest_gantry_deg_s)
    return np.asarray(machine.dose_rate_mu_min / 60 * seconds)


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
