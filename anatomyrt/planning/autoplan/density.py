"""Density from CT numbers, and where the CT does not give it: assigned contours, and metal."""

import re
from collections.abc import Callable, Mapping
from dataclasses import replace

import numpy as np
from scipy import ndimage, spatial

from anatomyrt.arrays import Array
from anatomyrt.dose.engine.fields import Field
from anatomyrt.errors import Hint, InputError
from anatomyrt.geometry.grid import Grid, Volume
from anatomyrt.geometry.occupancy import partial_volumes
from anatomyrt.geometry.structure import Structure
from anatomyrt.planning.case import Case
from anatomyrt.planning.names import possible_names, standard_name

CtCurve = tuple[tuple[float, ...], tuple[float, ...]]
"""Rising CT numbers, and the electron density relative to water at each."""
DENSITY_BY_HU: CtCurve = ((-1000, -100, 0, 100, 1000, 3000), (0.0, 0.93, 1.0, 1.07, 1.55, 2.6))
"""A generic scanner's."""
AIR_HU = -1000
MAX_DENSITY = 20.0
"""Relative to water. Gold, the densest implant, is 19.3 by mass."""
ELECTRON_BY_MASS_DENSITY = (
    (0, 1, 1.92, 2.7, 4.54, 7.9, 20),
    (0, 1, 1.78, 2.34, 3.76, 6.63, 14.4),
)
"""Relative to water, from Z/A: water, cortical bone, aluminium, titanium, steel, and as gold."""
METAL_HU = 2800
"""Above any bone, and just under where 12-bit scanners saturate (about 2950 to 3071)."""
FIELD_MARGIN_MM = 10.0  # Of a field round the targets, with its penumbra.
MIN_IMPLANT_CC = 5.0
"""A hip prosthesis is several times this. Clips, markers and dental fillings are smaller."""
LUNG_DENSITY = 0.26  # Inflated lung, as ICRU 44 gives it.
MIN_LUNG_CC = 10.0  # Less, in the beams, is a sliver at their edge. Our choice.
METAL = "Metal"
"""A density given under this name goes to the CT's implants, if no contour is so named."""


def relative_density(hounsfield: Array, curve: CtCurve | None = None) -> Array:
    return np.interp(hounsfield, *(curve or DENSITY_BY_HU)).astype(np.float32)


def averaged(ct: Volume, grid: Grid) -> Array:
    """Each voxel's mean CT number, so that the grid neither moves an edge nor misses a vessel."""
    above_air = np.maximum(ct.values, AIR_HU, dtype=np.float32) - np.float32(AIR_HU)
    top = max(float(above_air.max()), 1.0)
    sums = partial_volumes(Volume(ct.grid, above_air / np.float32(top)), grid)
    covered = partial_volumes(Volume(ct.grid, np.ones(ct.grid.shape, bool)), grid)
    return np.asarray(np.where(covered >= 0.499, top * sums / covered.clip(0.499), 0) + AIR_HU)


def in_front(field: Field, points: Array, targets: Array) -> Array:
    """Those of (n, 3) points that a field passes through on its way to any of the targets'."""
    (*outline, depths), (*places, along) = field.project(targets.T), field.project(points.T)
    tree = spatial.KDTree(np.transpose(outline))
    rays = tree.query_ball_point(np.transpose(places), FIELD_MARGIN_MM)
    return np.asarray(points[along < [depths[ray].max(initial=0) for ray in rays]])


def metal_error(beam: str, crossed: Array, *hints: Hint) -> InputError:
    """For a beam, named as a sentence's subject, and the (n, 3) points of metal that it crosses."""
    place = ", ".join(f"{mm:.0f}" for mm in np.median(crossed, axis=0))
    return InputError(
        f"{beam} crosses metal near LPS ({place}) mm, whose density the CT cannot give",
        Hint("assign one (titanium is 3.76, steel 6.63)", "densities", f"{METAL}=VALUE"),
        *hints,
    )


def require_lung_density(case: Case, grid: Grid, is_irradiated: Callable[[Array], Array]) -> None:
    """Refuse to take lung for water. The callback says which of (n, 3) points are in the beams."""
    if case.ct is not None:
        return
    lungs = [each for each in case.structures.values() if each.volume_cc > 0 and _is_lung(each)]
    assigned = [each.mask(grid) for each in density_overrides(case)] if lungs else []
    for lung in sorted(lungs, key=lambda lung: -lung.volume_cc):
        water = grid.centres(lung.mask(grid) & ~np.any(assigned, axis=0))
        if np.count_nonzero(is_irradiated(water)) * grid.voxel_mm3 / 1000 >= MIN_LUNG_CC:
            raise InputError(
                f"There is no CT, and the beams cross {lung.name}, where a dose in water is wrong",
                Hint(
                    f"add the CT, or assign each lung {LUNG_DENSITY:g} and any tumour in it 1",
                    "densities",
                    f"{lung.name}={LUNG_DENSITY:g}",
                ),
            )


def _is_lung(structure: Structure) -> bool:
    """Also one of a breathing phase (Lung_c00), or less a target (Lungs-GTV)."""
    name = re.split(r"-|_c\d0$", structure.name)[0]
    return any(
        each and each.startswith("Lung") for each in (standard_name(name), *possible_names(name))
    )


def with_densities(case: Case, densities: Mapping[str, float]) -> Case:
    """What the user assigns replaces what the files do."""
    structures = dict(case.structures)
    for name, density in densities.items():
        if name == METAL and name not in structures:
            structures[name] = _implants(case.ct)
        if name not in structures or structures[name].volume_cc <= 0:
            raise InputError(f"There is no contour {name!r} to give a density: check its spelling.")
        structures[name] = replace(structures[name], density=density, is_mass_density=False)
    return replace(case, structures=structures)


def _implants(ct: Volume | None) -> Structure:
    if ct is not None and ct.values.max() >= METAL_HU:
        metal, pieces = _metal_pieces(ct)
        large = metal.values.copy()
        large[metal.values] = _is_implant(pieces, ct.grid)
        if large.any():
            definition = f"Pieces of {MIN_IMPLANT_CC:g} cc or more, from {METAL_HU} HU up"
            return Structure(METAL, Volume(metal.grid, large), definition=definition)
    raise InputError(f"The CT shows no metal of {MIN_IMPLANT_CC:g} cc or more: contour it.")


def _metal_pieces(ct: Volume) -> tuple[Volume, Array]:
    """Its mask, and the number of the connected piece that each of its voxels is in."""
    metal = Volume(ct.grid, ct.values >= METAL_HU).cropped(1)
    return metal, ndimage.label(metal.values, np.ones((3, 3, 3)))[0][metal.values]


def _is_implant(pieces: Array, grid: Grid) -> Array:
    return np.asarray(np.bincount(pieces)[pieces] * grid.voxel_mm3 / 1000 >= MIN_IMPLANT_CC)


def density_overrides(case: Case) -> list[Structure]:
    """Largest first, so that one inside another is painted over it."""
    found = []
    for structure in case.structures.values():
        if structure.density is None:
            continue
        if structure.problem:
            raise InputError(
                f"{structure.name} has an assigned density, but cannot be read. {structure.problem}"
            )
        if not 0 <= structure.density <= MAX_DENSITY:
            raise InputError(
                f"{structure.name} is assigned a density of {structure.density:g}",
                Hint(f"give one from 0 to {MAX_DENSITY:g}, relative to water,", "densities"),
            )
        if structure.volume_cc > 0:
            found.append(structure)
    return sorted(found, key=lambda structure: (-structure.volume_cc, structure.name))


def apply_overrides(case: Case, density: Volume, body: Array) -> tuple[Volume, Array, list[str]]:
    """The density with its overrides, the (n, 3) points of implants that have none, and notes."""
    values, assigned, notes = density.values, np.zeros(body.shape, bool), []
    for structure in density_overrides(case):
        share = structure.occupancy(density.grid)
        relative = structure.density or 0.0
        if structure.is_mass_density:
            relative = float(np.interp(relative, *ELECTRON_BY_MASS_DENSITY))
        values = (values + share * (relative - values)).astype(np.float32)
        assigned |= share > 0
        notes.append(f"{structure.name} is assigned a relative electron density of {relative:.3g}.")
    implants = np.empty((0, 3))
    if case.ct is not None and case.ct.values.max() >= METAL_HU:
        metal, pieces = _metal_pieces(case.ct)
        # Metal blooms on a CT, so a contour accounts for the voxels beside it too.
        unassigned = Volume(density.grid, body & ~ndimage.maximum_filter(assigned, 3))
        points = metal.grid.centres(metal.values)
        kept = unassigned.sample(points, outside=0, order=0) > 0
        is_large = _is_implant(pieces[kept], metal.grid)
        implants = points[kept][is_large]
        if not is_large.all():
            notes.append(
                f"Metal in pieces under {MIN_IMPLANT_CC:g} cc, such as fillings or clips, has the "
                "density of its CT numbers."
            )
    return Volume(density.grid, values), implants, notes
