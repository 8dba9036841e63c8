"""The patient as the dose engine sees her: a grid, a body and its density."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property, reduce

import numpy as np
from scipy import ndimage, spatial

from anatomyrt.arrays import Array
from anatomyrt.dose.engine.operator import REACH_MM
from anatomyrt.errors import InputError
from anatomyrt.geometry.grid import Grid, Volume, nonzero_box
from anatomyrt.geometry.structure import Structure, joint_bounds
from anatomyrt.planning.autoplan.defaults import is_stereotactic
from anatomyrt.planning.autoplan.density import (
    FIELD_MARGIN_MM,
    CtCurve,
    apply_overrides,
    averaged,
    density_overrides,
    relative_density,
)
from anatomyrt.planning.case import Case
from anatomyrt.planning.entry import MAX_UNCOVERED
from anatomyrt.planning.roles import Roles

# These are this project's choices, checked on phantoms and OpenKBP patients.
TISSUE_HU, LUNG_HU = -400, -900  # Between lung and fat; and between a couch's foam and lung.
MIN_LUNG_MM = 9.0  # A thinner layer of that density is a couch's shell, or the skin's blur.
MAX_MEDIAN_HU = 800  # In the contours. Above it, the CT was stored with an offset of about 1000.
SPACING_MM, FINE_SPACING_MM, SMALL_TARGET_CC = 3.0, 2.0, 50.0  # Usual dose grids.
MIN_OCCUPANCY = 0.05  # A voxel with less of a structure in it is not optimised for it.
ENVELOPE_MM = 15.0  # Water round the contours where there is no image: 6 MV's build-up depth.
MIN_SECTION_MM2 = 1500.0  # A CT slice with less tissue away from the contours counts as blank.
MAX_DISTANCE_MM = 150.0  # Wider than any ring.
MAX_VOXELS = 40_000_000  # Bounds memory.
NO_CT = "There is no CT, so everything inside the body contour was taken to be water."
ASSUMED_POSITION = "The case states no patient position, so head first supine was assumed."
WATER_NAME = "zAssumed_Water"
ASSUMED_BODY = (
    f"There is neither a CT nor a body contour, so the patient was taken to be water out to "
    f"{ENVELOPE_MM:g} mm round all the contours. Doses are only indicative, and monitor units "
    "mean nothing: add a CT or a body contour."
)


@dataclass(frozen=True, eq=False)
class PatientModel:
    density: Volume
    """On the dose grid."""
    body: Array
    structures: dict[str, Structure]
    """The targets and organs that get a dose."""
    occupancies: dict[str, Array]
    """The share of each voxel in each target and organ."""
    scanned: tuple[slice, ...]
    """The box of the grid that the CT reaches. No dose is given beyond it."""
    implants_mm: Array
    """Points in large pieces of metal whose density is unknown."""
    targets: tuple[str, ...]
    position: str
    outline: Structure | None
    """The body contour."""
    assumptions: tuple[str, ...] = ()
    _distances: dict[str, Array] = field(default_factory=dict, repr=False)

    @property
    def has_outline(self) -> bool:
        """Whether the body is the patient's own, from a contour or a CT."""
        return ASSUMED_BODY not in self.assumptions

    @property
    def organs(self) -> list[str]:
        """The structures but for the targets and the body, which may have goals too."""
        others = (*self.targets, self.outline and self.outline.name)
        return [name for name in self.structures if name not in others]

    @property
    def volumes_cc(self) -> dict[str, float]:
        return {name: structure.volume_cc for name, structure in self.structures.items()}

    @cached_property
    def contoured(self) -> Array:
        return np.asarray(np.any(list(self.occupancies.values()), axis=0))

    @cached_property
    def computed(self) -> Array:
        """The voxels that get a dose."""
        return np.asarray(ndimage.maximum_filter(self.body | self.contoured, 3))

    @property
    def isocentre_mm(self) -> tuple[float, float, float]:
        """The middle of the targets' box."""
        low, high = joint_bounds(self.structures[name] for name in self.targets)
        return tuple(((low + high).round(3) / 2).round(1).tolist())

    def is_beside_targets(self, points: Array) -> Array:
        """Which of (n, 3) points lie in the slices that coplanar fields cross."""
        low, high = joint_bounds(self.structures[name] for name in self.targets)
        return np.asarray(abs(points[:, 2] - points[:, 2].clip(low[2], high[2])) <= FIELD_MARGIN_MM)

    def mask(self, *names: str) -> Array:
        """The voxels mostly in any of these; of a tiny structure, the fullest."""
        masks = [_majority_mask(self.occupancies[name]) for name in names]
        return np.asarray(np.any(masks, axis=0))

    def distance_mm(self, *names: str) -> Array:
        """From the nearest voxel of any of these; infinite far beyond `MAX_DISTANCE_MM`."""
        spacing = self.density.grid.spacing
        for name in set(names) - self._distances.keys():
            mask = self.mask(name)
            box = nonzero_box(mask, margin=int(np.ceil(MAX_DISTANCE_MM / spacing.min())))
            self._distances[name] = np.full(mask.shape, np.inf, np.float32)
            self._distances[name][box] = ndimage.distance_transform_edt(~mask[box], spacing[::-1])
        return reduce(np.minimum, (self._distances[name] for name in names))


@dataclass(frozen=True, eq=False)
class Tissue:
    """What beams pass through. The fields are as in `PatientModel`."""

    density: Volume
    body: Array
    scanned: tuple[slice, ...]
    implants_mm: Array
    notes: list[str]
    """The first says where the density came from."""


def model_tissue(
    case: Case, grid: Grid, body_name: str | None, contoured: Array, ct_curve: CtCurve | None
) -> Tissue:
    """`contoured` marks the targets and organs, which find the body where it has no contour."""
    outline = case.structures[body_name].mask(grid) if body_name else None
    if case.ct is not None:
        density, body, notes = _from_ct(case.ct, grid, outline, contoured, ct_curve)
    elif outline is not None:
        density, body = outline.astype(np.float32), outline
        notes = [NO_CT]
    else:
        body = _envelope(contoured, grid)
        density, notes = body.astype(np.float32), [ASSUMED_BODY]
    overridden, implants, assigned = apply_overrides(case, Volume(grid, density), body)
    return Tissue(overridden, body, _scanned_box(case, grid), implants, [*notes, *assigned])


def tissue_bounds(case: Case, body_name: str | None, organs: tuple[Array, Array]) -> Array:
    """Corners, (n, 3), of the body and of any bolus or couch. `organs` is the contours' box."""
    if body_name:
        extent = case.structures[body_name].bounds
    elif case.ct is not None:
        extent = Volume(case.ct.grid, case.ct.values > TISSUE_HU).cropped().grid.bounds
    else:
        extent = (organs[0] - ENVELOPE_MM, organs[1] + ENVELOPE_MM)
    return np.concatenate([extent, *(each.bounds for each in density_overrides(case))])


def model_patient(
    case: Case,
    roles: Roles,
    names: Sequence[str],
    ct_curve: CtCurve | None = None,
    spacing_mm: float | None = None,
) -> PatientModel:
    """`names` are the structures to plan with. The case's own dose plays no part."""
    _require_scanned_targets(case, roles)
    grid = _dose_grid(case, roles, names, spacing_mm or _spacing_mm(case, roles))
    scanned = _scanned_box(case, grid)
    occupancies = {}
    for name in names:
        occupancy = np.zeros(grid.shape, np.float32)
        occupancy[scanned] = case.structures[name].occupancy(grid)[scanned]
        occupancy[occupancy < MIN_OCCUPANCY * occupancy.max()] = 0
        if occupancy.any():
            occupancies[name] = occupancy
    masks = {name: _majority_mask(occupancy) for name, occupancy in occupancies.items()}
    contoured = np.any([mask for name, mask in masks.items() if name != roles.body], axis=0)
    tissue = model_tissue(case, grid, roles.body, contoured, ct_curve)
    body, notes = tissue.body, [*tissue.notes]
    for name, mask in masks.items():
        outside = float((~body[mask]).mean())
        is_limited = any(goal.hard and goal.structure == name for goal in roles.goals)
        if (name in roles.prescription_gy and outside > 0.5) or (is_limited and outside == 1):
            raise InputError(f"Most of {name} lies outside the body: check the CT and contours.")
        if outside > 0.01:
            notes.append(f"{outside:.0%} of {name} lies in the air outside the body.")
    structures = {name: case.structures[name] for name in occupancies}
    if not case.position:
        notes.append(ASSUMED_POSITION)
    return PatientModel(
        density=tissue.density,
        body=body,
        structures=structures,
        occupancies=occupancies,
        scanned=scanned,
        implants_mm=tissue.implants_mm,
        targets=tuple(roles.prescription_gy),
        position=case.position or "HFS",
        outline=case.structures[roles.body] if roles.body else None,
        assumptions=tuple(notes),
    )


def _require_scanned_targets(case: Case, roles: Roles) -> None:
    if case.ct is None:
        return
    for name in roles.prescription_gy:
        outside = 1 - case.ct.grid.contains(case.structures[name].sample(2000)[0]).mean()
        if outside > MAX_UNCOVERED:
            raise InputError(
                f"{outside:.0%} of {name} lies outside the CT: give this patient's whole CT."
            )


def _scanned_box(case: Case, grid: Grid) -> tuple[slice, ...]:
    if case.ct is None:
        return (slice(None),) * 3
    low, high = grid.to_index(case.ct.grid.bounds)[:, ::-1].round(3) + 0.5
    return tuple(map(slice, np.floor(low).clip(0).astype(int), np.ceil(high).astype(int)))


def _majority_mask(occupancy: Array) -> Array:
    return np.asarray(occupancy >= max(occupancy.max() / 2, 1e-9))


def _spacing_mm(case: Case, roles: Roles) -> float:
    """Stereotactic doses need a fine grid at any size: AAPM TG-101 asks for 2 mm or less."""
    small = max(case.structures[name].volume_cc for name in roles.prescription_gy) < SMALL_TARGET_CC
    return FINE_SPACING_MM if small or is_stereotactic(roles) else SPACING_MM


def _dose_grid(case: Case, roles: Roles, names: Sequence[str], spacing: float) -> Grid:
    """Across the whole body; along it, over the structures and as far as scatter is followed."""
    low, high = joint_bounds(case.structures[name] for name in names)
    if case.ct is not None:
        low, high = np.clip([low, high], *case.ct.grid.bounds)
    corners = tissue_bounds(case, roles.body, (low, high))
    targets = [case.structures[name] for name in roles.prescription_gy]
    (first, last), reach = joint_bounds(targets), np.array([np.inf, np.inf, REACH_MM])
    low = np.minimum(low, np.maximum(corners.min(axis=0), first - reach))
    high = np.maximum(high, np.minimum(corners.max(axis=0), last + reach))
    grid = Grid.covering(low - spacing, high + spacing, spacing)
    if np.prod(grid.shape, dtype=float) > MAX_VOXELS or (high - low)[:2].max() > 1000:
        raise InputError("The patient is too large to plan: check that the files are in mm.")
    return grid


def _from_ct(
    ct: Volume, grid: Grid, outline: Array | None, contoured: Array, curve: CtCurve | None
) -> tuple[Array, Array, list[str]]:
    hounsfield = averaged(ct, grid)
    density = relative_density(hounsfield, curve)
    width = 2 * np.round(MIN_LUNG_MM / 2 / grid.spacing[::-1]).astype(int) + 1
    lung = ndimage.minimum_filter((hounsfield > LUNG_HU) & (hounsfield <= TISSUE_HU), width)
    tissue = (hounsfield > TISSUE_HU) | ndimage.maximum_filter(lung, width)
    under = contoured if contoured.any() or outline is None else outline
    if not (tissue & under).any() or np.median(hounsfield[under]) > MAX_MEDIAN_HU:
        raise InputError(
            "The CT shows no soft tissue under the contours: give this patient's CT, in "
            "Hounsfield units."
        )
    table = "the curve that was given" if curve else "a generic table, not the scanner's own"
    notes = [f"CT numbers were converted to density by {table}."]
    if outline is None:
        labels, _ = ndimage.label(tissue)
        body = np.isin(labels, np.unique(labels[tissue & contoured]))
        body = np.array([ndimage.binary_fill_holes(section) for section in body])
        notes.append("There is no body contour, so the body was found on the CT.")
    else:
        body = outline
        notes.append("The CT outside the body contour, such as the couch, was ignored.")
    density *= body
    away = tissue & body & ~ndimage.maximum_filter(contoured, (1, 3, 3))
    imaged = away.sum(axis=(1, 2)) * grid.spacing[:2].prod() >= MIN_SECTION_MM2
    if not imaged.any():
        raise InputError("The CT shows nothing beyond the contours: give a whole CT, or none.")
    if outline is not None:
        unseen = np.zeros(grid.shape, bool)
        unseen[body] = ~ct.grid.contains(grid.centres(body))
        unseen |= body & ~imaged[:, None, None] & ~tissue
        density[unseen] = 1
        if (volume_cc := np.count_nonzero(unseen) * grid.voxel_mm3 / 1000) >= 1:
            notes.append(f"The CT misses {volume_cc:.0f} cc of the body, taken to be water.")
    elif (missing := contoured.any(axis=(1, 2)) & ~imaged).any():
        density, body = _with_nearest_slices(density, body, imaged, contoured, grid)
        notes.append(
            f"The CT is blank or absent over {missing.sum() * grid.spacing[2]:.0f} mm of the "
            "contours' length. There the nearest full slice was repeated, with water round the "
            "contours, so doses in that part are estimates."
        )
    return density, body, notes


def _with_nearest_slices(
    density: Array, body: Array, imaged: Array, contoured: Array, grid: Grid
) -> tuple[Array, Array]:
    nearest = ndimage.distance_transform_edt(~imaged, return_indices=True)[1][0]
    width = 2 * np.round(ENVELOPE_MM / grid.spacing[::-1]).astype(int) + 1
    padding = ndimage.maximum_filter(contoured, (1, *width[1:])) & ~imaged[:, None, None]
    body = body[nearest]
    return np.where(padding & ~body, np.float32(1), density[nearest]), body | padding


def _envelope(contoured: Array, grid: Grid) -> Array:
    """A prism along the patient whose section is the contours' convex hull, with a margin."""
    shadow = ndimage.maximum_filter(contoured.any(axis=0), 3)
    pixels = np.moveaxis(np.indices(shadow.shape), 0, -1)
    hull = spatial.Delaunay(np.argwhere(shadow)).find_simplex(pixels) >= 0
    distance = ndimage.distance_transform_edt(~hull, grid.spacing[1::-1]) + grid.spacing[:2].max()
    return np.broadcast_to(distance <= ENVELOPE_MM, grid.shape).copy()
