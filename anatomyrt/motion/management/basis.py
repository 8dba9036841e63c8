"""All that a comparison of strategies needs from the images and the trace, worked out once."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from anatomyrt.arrays import Array
from anatomyrt.errors import InputError
from anatomyrt.geometry.grid import Grid, Volume
from anatomyrt.motion.cycle import cycle_weights, in_window, phase_distance
from anatomyrt.motion.management.breathing import Breaths
from anatomyrt.motion.management.itv import (
    Shape,
    fine_grid,
    occupancy,
    on_slices,
    phase_shapes,
    shapes_along,
    shapes_between,
    target_kind,
    union_of,
)
from anatomyrt.motion.management.margins import MAX_MARGIN_MM
from anatomyrt.motion.model import Track
from anatomyrt.motion.scan import PreparedScan
from anatomyrt.motion.targets import CTV

# Our choices.
LUNG_VOXEL_MM = 2.0
MIN_MOTION_MM = 2.0
"""A target that moves less cannot tell the depth of the breath."""
TIMES = (np.arange(1000) + 0.5) / 10
"""Through one breath, in percent."""

Window = tuple[float, float]


@dataclass(frozen=True, eq=False)
class TargetBasis:
    track: Track
    kind: str
    grid: Grid
    """The `fine_grid` round its path."""
    masks: Array
    """(phases, *grid.shape)"""
    lung_grid: Grid
    """As far as any PTV can reach."""
    lungs: Array
    """(phases, *lung_grid.shape): the share of each voxel that is lung and not tumour."""


@dataclass(frozen=True, eq=False)
class Internal:
    """What a PTV is grown from."""

    fine: Volume
    exported: Volume


@dataclass(frozen=True, eq=False)
class Timeline:
    """The breathing, as samples at even steps of time."""

    percents: Array
    """On the scan's own scale of phases."""
    levels: Array
    """0 at the scanned breath's end-exhale, and 1 at its end-inhale."""
    scanned: Array
    """The scanned breath's level at `TIMES`."""


@dataclass(frozen=True, eq=False)
class StrategyBasis:
    """All that `compare_strategies` needs from a 4DCT and a trace."""

    percents: Array
    """The phases."""
    depths: Array
    """Of the breath on each phase: 0 at end-exhale and 1 at end-inhale."""
    ct: Grid
    """The phases' voxels."""
    targets: Mapping[str, TargetBasis]
    """By name."""
    breaths: Breaths | None
    """The patient's trace, if there is one."""
    _internals: dict[object, Internal] = field(default_factory=dict, repr=False)

    @property
    def exhale_percent(self) -> float:
        """The phase on which the breath is shallowest."""
        return float(self.percents[self.depths.argmin()])

    @cached_property
    def timeline(self) -> Timeline:
        """The trace's breaths or, without one, the scanned breath."""
        depths = _unit_range(cycle_weights(self.percents, TIMES) @ self.depths)
        if not self.breaths:
            return Timeline(TIMES, depths, depths)
        usual, (phases, values) = self.breaths.scanned_breath(TIMES), self.breaths.samples()
        # Scanners differ in where they put 0%, so the trace is turned to follow the target.
        turn = int(np.argmax([np.roll(usual, n) @ depths for n in range(len(TIMES))]))
        levels = (values - usual.min()) / np.ptp(usual)
        percents = (phases + 100 * turn / len(TIMES)) % 100
        return Timeline(percents, levels, np.roll(_unit_range(usual), turn))

    def path(self, name: str, percents: Array) -> Array:
        """A target's centre at any times of the scanned breath."""
        centres = self.targets[name].track.centres
        smooth = cycle_weights(self.percents, percents) @ centres
        return np.asarray(smooth.clip(centres.min(axis=0), centres.max(axis=0)))

    def positions(self, name: str) -> Array:
        """A target's centre over the timeline. A deeper breath takes it further, in proportion."""
        line = self.timeline
        per_level = np.polyfit(self.depths, self.targets[name].track.centres, 1)[0]
        deeper = line.levels - np.interp(line.percents, TIMES, line.scanned, period=100)
        return self.path(name, line.percents) + np.outer(deeper, per_level)

    def internal(self, name: str, window: Window | None = None, middle: bool = False) -> Internal:
        """A target's ITV over the breath or a window of it, or its mid-position contour."""
        if (key := (name, window, middle)) not in self._internals:
            target = self.targets[name]
            if middle:
                grid = fine_grid([target.track.reference], self.ct)
                fine = Volume(grid, union_of([target.track.reference], grid))
            else:
                fine = Volume(target.grid, self._swept(target, window))
            self._internals[key] = Internal(fine, on_slices(fine, self.ct))
        return self._internals[key]

    def _swept(self, target: TargetBasis, window: Window | None) -> Array:
        if window is None:
            shapes = shapes_between(target.track, self.percents)
            return np.asarray(target.masks.any(axis=0) | union_of(shapes, target.grid))
        inside = np.flatnonzero(in_window(self.percents, window))
        inside = inside[np.argsort((self.percents[inside] - window[0]) % 100)]
        first, last = ends = cycle_weights(self.percents, window)
        shapes = shapes_along(target.track, np.array([first, *np.eye(len(first))[inside], last]))
        is_between = phase_distance(np.array(window)[:, None], self.percents).min(axis=1) > 1e-6
        shapes += [target.track.at(end) for end in ends[is_between]]
        return np.asarray(target.masks[inside].any(axis=0) | union_of(shapes, target.grid))


def make_basis(
    scan: PreparedScan, tracks: Mapping[str, Track], air_cc: Array | None, breaths: Breaths | None
) -> StrategyBasis:
    """The first target sets the depth of the breath. `air_cc` is None if it hardly changes."""
    ct = scan.phases[0].original.ct.grid
    shapes = {name: phase_shapes(scan, name, track) for name, track in tracks.items()}
    kinds = {name: target_kind(scan, name) for name in tracks}
    tumours = [shapes[name] for name in tracks if kinds[name] != CTV] or list(shapes.values())
    targets = {}
    for name, track in tracks.items():
        grid = fine_grid([*shapes[name], *shapes_between(track, scan.percents)], ct)
        low, high = grid.bounds
        around = Grid.covering(low - MAX_MARGIN_MM, high + MAX_MARGIN_MM, LUNG_VOXEL_MM)
        lungs = [
            _healthy_lung(map(phase.outline, phase.region_lungs), [t[j] for t in tumours], around)
            for j, phase in enumerate(scan.phases)
        ]
        masks = np.array([union_of([shape], grid) for shape in shapes[name]])
        targets[name] = TargetBasis(track, kinds[name], grid, masks, around, np.array(lungs))
    depths = _depths(next(iter(tracks.values())).centres, air_cc)
    return StrategyBasis(scan.percents, depths, ct, targets, breaths)


def _depths(centres: Array, air_cc: Array | None) -> Array:
    """A target's progress along its main direction. The air tells which end is inhale.

    The air alone would do only if the scan held both lungs whole.
    """
    centred = centres - centres.mean(axis=0)
    along = centred @ np.linalg.svd(centred, full_matrices=False)[2][0]
    if air_cc is not None and np.ptp(along) < MIN_MOTION_MM:
        return _unit_range(air_cc)
    if np.ptp(along) < 1e-3:
        raise InputError("Nothing moves between the phases: give a 4DCT, not copies of one CT.")
    inhaling = -centred[:, 2] if air_cc is None else air_cc - air_cc.mean()
    return _unit_range(along if along @ inhaling >= 0 else -along)


def _healthy_lung(lungs: Iterable[Volume], tumours: Sequence[Shape], grid: Grid) -> Array:
    lung = sum(each.resampled(grid, outside=0).values for each in lungs)
    tumour = np.max([occupancy(shape, grid) for shape in tumours], axis=0)
    return np.asarray(np.minimum(lung, 1 - tumour), np.float16)


def _unit_range(values: Array) -> Array:
    return np.asarray((values - values.min()) / np.ptp(values))
