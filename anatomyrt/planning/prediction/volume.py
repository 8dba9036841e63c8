"""A patient's predicted 3D dose, made to agree with her predicted DVHs."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from itertools import product
from typing import Self

import numpy as np
from scipy import ndimage

from anatomyrt.arrays import Array
from anatomyrt.dose.dvh.histogram import CURVE_PERCENTS, DvhCurve
from anatomyrt.geometry.grid import Grid, Volume, box_corners
from anatomyrt.geometry.structure import Structure, joint_bounds

GRID_MM, FINE_GRID_MM, SMALL_TARGET_CC = 3.0, 2.0, 50
"""Usual dose grids. The finer is for targets that are small in all."""
MASK_VOXEL_MM = (1.9, 6.0)
"""Masks with voxels of such a size lend their lattice to the dose, so nothing is resampled."""
DETAIL_MM, IN_FIELD_STEP_MM = 12.0, 6.0
"""Further than the first from the targets, the dose is interpolated over up to the second."""
FIELD_MM, OUT_OF_FIELD_STEP_MM = 40.0, 15.0
"""Likewise above and below the targets, where only scatter reaches."""
NO_BODY_MM = 30.0
"""How far round the targets is predicted where the skin is unknown."""
DVH_SAMPLES = 12_000
BLEND_MM = 5.0
"""A structure's correction fades outside it, as a Gaussian of this width."""
ROUNDS = 6
"""Overlapping structures undo part of each other's correction, so each is corrected again."""


@dataclass(frozen=True, eq=False)
class PredictedDose:
    """The three images share one grid, and are zero outside `region`."""

    dose: Volume
    """In Gy, for the whole course."""
    uncertainty: Volume
    """In Gy. A plan's dose should lie within this of `dose` in four voxels out of five."""
    region: Volume
    """A mask of the voxels that are predicted."""
    notes: tuple[str, ...] = ()
    """What is left out, and why."""


@dataclass(frozen=True, eq=False)
class Footprint:
    """Where a structure lies on the dose grid."""

    points: Array
    """Its DVH is read at these, which stand for equal volumes."""
    voxels: Array
    """The flat indices of the voxels in and near it."""
    weights: Array
    """How much of its correction each of those takes: 1 inside."""


@dataclass(frozen=True, eq=False)
class DoseForecast:
    """The networks' dose, before the trend and the matches correct it."""

    raw: PredictedDose
    footprints: dict[str, Footprint]
    """By the patient's names, with the targets last."""

    @classmethod
    def of(
        cls,
        targets: Mapping[str, Structure],
        organs: Mapping[str, Structure],
        body: Structure | None,
        predict: Callable[[Array], Array],
    ) -> Self:
        """`predict` gives the dose and its uncertainty in Gy, as (2, n), at (n, 3) points."""
        structures = {name: s for name, s in {**organs, **targets}.items() if s.volume_cc}
        drawn = [structures[name] for name in targets if name in structures]
        low, high = joint_bounds(drawn)
        outer = body.bounds if body else (low - NO_BODY_MM, high + NO_BODY_MM)
        corners = np.concatenate([box_corners(outer), joint_bounds(structures.values())])
        grid = _dose_grid(drawn, corners)
        distances = {
            name: _distances(each, grid, DETAIL_MM if body or name in organs else NO_BODY_MM)
            for name, each in structures.items()
        }
        region = body.mask(grid) if body else np.zeros(grid.shape, bool)
        detailed, owned = np.zeros((2, *grid.shape), bool)
        for name, (voxels, mm) in distances.items():
            owned.flat[voxels[mm == 0]] = True
            if name in targets:
                detailed.flat[voxels[mm <= DETAIL_MM]] = True
                region.flat[voxels] |= body is None
        region |= owned
        heights = grid.centres(region)[:, 2]
        in_field = region.copy()
        in_field[region] = (heights > low[2] - FIELD_MM) & (heights < high[2] + FIELD_MM)
        values = _evaluated(predict, grid, region, in_field, detailed & region)
        footprints = {}
        for name, (voxels, mm) in distances.items():
            kept = (mm == 0) | (region & ~owned).flat[voxels] & (mm <= DETAIL_MM)
            weights = np.exp(-0.5 * (mm[kept] / BLEND_MM) ** 2)
            points = _dvh_points(structures[name], grid)
            footprints[name] = Footprint(points, voxels[kept], weights)
        dose, uncertainty = (Volume(grid, each) for each in values)
        return cls(PredictedDose(dose, uncertainty, Volume(grid, region)), footprints)

    def agreeing_with(self, dvhs: Mapping[str, DvhCurve]) -> PredictedDose:
        """Each structure's voxels keep their order, and take the doses of its DVH."""
        dose = Volume(self.raw.dose.grid, self.raw.dose.values.copy())
        flat = dose.values.reshape(-1)
        wanted = {name: _rising_doses(dvhs[name]) for name in self.footprints if name in dvhs}
        for _ in range(ROUNDS):
            for name, doses in wanted.items():
                footprint = self.footprints[name]
                now = np.sort(dose.sample(footprint.points, outside=0))
                change = np.interp(np.linspace(0, 100, len(now)), CURVE_PERCENTS, doses) - now
                before = flat[footprint.voxels]
                # Beyond the structure's own range, colder voxels change in proportion.
                shift = np.interp(before, np.r_[-1e-6, now], np.r_[0, change])
                flat[footprint.voxels] = np.maximum(before + footprint.weights * shift, 0)
        return replace(self.raw, dose=dose)


def _dose_grid(targets: list[Structure], corners: Array) -> Grid:
    """Round these corners, with a voxel to spare."""
    shape = targets[0].shape
    low, high = MASK_VOXEL_MM
    if isinstance(shape, Volume) and all(low <= mm <= high for mm in shape.grid.spacing):
        lattice = shape.grid
    else:
        is_small = sum(target.volume_cc for target in targets) < SMALL_TARGET_CC
        middle = np.mean(joint_bounds(targets), axis=0)
        lattice = Grid.aligned((1, 1, 1), middle, FINE_GRID_MM if is_small else GRID_MM)
    index = lattice.to_index(corners)
    first, last = np.floor(index.min(axis=0)), np.ceil(index.max(axis=0))
    counts = (last - first + 1).astype(int)[::-1]
    return Grid(tuple(counts.tolist()), lattice.to_world(first), lattice.axes)


def _is_on_lattice(structure: Structure, grid: Grid) -> bool:
    shape = structure.shape
    return isinstance(shape, Volume) and grid.lattice_offset(shape.grid) is not None


def _distances(structure: Structure, grid: Grid, reach_mm: float) -> tuple[Array, Array]:
    """The flat indices of the voxels within reach, and their distances in mm.

    The distance is zero for every voxel that the structure's DVH reads.
    """
    low, high = structure.bounds
    box = grid.box_around(box_corners((low - reach_mm, high + reach_mm)))
    share = structure.occupancy(grid.window(box))
    inside = share > 0.5 if _is_on_lattice(structure, grid) else share >= min(0.01, share.max())
    mm = ndimage.distance_transform_edt(~inside, grid.spacing[::-1])
    near = np.nonzero(mm <= reach_mm)
    index = [each + part.start for each, part in zip(near, box, strict=True)]
    return np.ravel_multi_index(index, grid.shape), mm[near].astype(np.float32)


def _dvh_points(structure: Structure, grid: Grid) -> Array:
    """As `compute_dvh` reads it: a mask on the dose's lattice at its voxels' centres."""
    if isinstance(shape := structure.shape, Volume) and _is_on_lattice(structure, grid):
        return shape.grid.centres(shape.values.astype(bool))
    points, volumes = structure.sample(DVH_SAMPLES)
    filled = np.cumsum(volumes)
    return np.asarray(
        points[np.searchsorted(filled, (np.arange(len(points)) + 0.5) * filled[-1] / len(points))]
    )


def _evaluated(
    predict: Callable[[Array], Array], grid: Grid, region: Array, in_field: Array, detailed: Array
) -> Array:
    """At every detailed voxel, and elsewhere at coarser lattices that are then interpolated."""
    direct, zones = detailed.copy(), []
    # Near the skin some of a voxel's nodes are missing. With too few, it is predicted directly.
    for zone, step_mm, min_support in (
        (in_field, IN_FIELD_STEP_MM, 0.7),
        (region & ~in_field, OUT_OF_FIELD_STEP_MM, 0.01),
    ):
        steps = np.maximum(step_mm / grid.spacing[::-1] + 1e-6, 1).astype(int)
        lattice = tuple(slice(None, None, step) for step in steps)
        support = _between_nodes(zone[lattice], steps, grid)
        direct[lattice] |= zone[lattice]
        direct |= zone & (support < min_support)
        zones.append((zone, steps, lattice, support))
    values = np.zeros((2, *grid.shape), np.float32)
    values[:, direct] = predict(grid.centres(direct))
    for (zone, steps, lattice, support), image in product(zones, values):
        between = zone & ~direct
        sums = _between_nodes(image[lattice] * zone[lattice], steps, grid)
        image[between] = sums[between] / support[between]
    return values


def _between_nodes(nodes: Array, steps: Array, grid: Grid) -> Array:
    """Linear interpolation from every `steps` voxels, with zeros beyond the last."""
    values = nodes.astype(np.float32)
    for count, step in zip(grid.shape, steps, strict=True):
        apart = np.arange(count) / step - np.arange(len(values))[:, None]
        values = np.tensordot(values, (1 - np.abs(apart)).clip(0).astype(np.float32), (0, 0))
    return values


def _rising_doses(dvh: DvhCurve) -> Array:
    """From the coldest to the hottest, with the middle moved so that they have the DVH's mean."""
    doses = np.asarray(dvh.doses_gy[::-1], float)
    shares = np.gradient(np.r_[0, CURVE_PERCENTS, 100])[1:-1] / 100
    middle = np.sin(np.pi * CURVE_PERCENTS / 100) ** 2 * (doses - doses[0]) * (doses[-1] - doses)
    if (room := middle @ shares) > 0:
        moved = doses + middle * (dvh.mean_gy - doses @ shares) / room
        return np.sort(moved.clip(doses[0], doses[-1]))
    return doses
