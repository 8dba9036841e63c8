"""The patient's outline on one CT, without the couch."""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from anatomyrt.arrays import Array
from anatomyrt.errors import InputError
from anatomyrt.geometry.grid import Volume, nonzero_box
from anatomyrt.geometry.morphology import box_maximum, box_minimum, box_opening
from anatomyrt.motion.segmentation.downsampling import AIR_HU, reduced, window_around

SOLID_HU = -500
COARSE_MM = 4.0
SHELL_MM, SLAB_MM = 7.0, 24.0
"""A solid thinner than `SHELL_MM` is a couch shell, mask or wire; than `SLAB_MM`, a board."""
MIN_BODY_CC = 1000
COUCH_HU, COUCH_MM2 = -850, 300
OVERHANG_MM = 30.0
"""A board that reaches this far past both sides of what touches it is not the patient."""
IN_PLANE = np.pad(ndimage.generate_binary_structure(2, 1)[None], ((1, 1), (0, 0), (0, 0)))


@dataclass(frozen=True, eq=False)
class Body:
    mask: Volume
    """On a coarse grid, lungs and gas included."""
    occupancy: Volume
    """The share of each voxel inside the skin, which lies at its 0.5 level."""
    couch_side: int
    """+1 where a couch lies behind the patient, -1 in front, 0 where none is seen."""


def find_body(ct: Volume) -> Body:
    """From a working CT."""
    scanned = coarse = reduced(ct, COARSE_MM)
    mask = _bulk(coarse)
    if (board := _board_above_air(ct, Volume(coarse.grid, mask))).any():
        ct = Volume(ct.grid, ct.values - board[:, None])
        coarse = reduced(ct, COARSE_MM)
        mask = _bulk(coarse)
    outline = Volume(coarse.grid, mask)
    core = box_minimum(mask, 3)
    tissue = float(np.median(coarse.values[core & ~box_minimum(core, 3)]))
    ct = window_around(ct, outline.cropped(2).grid.bounds)
    share = np.clip((ct.values - AIR_HU) / np.float32(max(tissue, -150) - AIR_HU), 0, 1)
    occupancy = bounded(Volume(ct.grid, share), Volume(coarse.grid, core), grown(mask, 1))
    if (fine := ct.grid.spacing[:2]).max() < SHELL_MM / 2:
        occupancy = Volume(ct.grid, _opened(occupancy.values, SHELL_MM - 1, fine))
    return Body(outline, occupancy, _couch_side(scanned, mask))


def bounded(share: Volume, core: Volume, envelope: Array) -> Volume:
    """Partial volumes, forced to 1 in a coarse core and to 0 beyond its envelope."""
    index = np.ix_(*_nearest_indices(core, share))
    zones = (envelope.astype(np.uint8) + core.values)[index]
    return Volume(share.grid, np.where(zones == 1, share.values, zones > 1).astype(np.float32))


def largest_part(mask: Array) -> Array:
    box, largest = nonzero_box(mask), mask.copy()
    labels, count = ndimage.label(mask[box])
    if count > 1:
        largest[box] = labels == np.bincount(labels[mask[box]]).argmax()
    return largest


def filled(mask: Array, connectivity: Array | None = None) -> Array:
    """Without holes. One labelling is far quicker than scipy's flood by dilation."""
    box, whole = nonzero_box(mask), np.zeros(mask.shape, bool)
    labels, count = ndimage.label(np.pad(~mask[box], 1, constant_values=True), connectivity)
    enclosed = np.ones(count + 1, bool)
    enclosed[labels[:, 0, 0]] = False
    whole[box] = enclosed.take(labels[1:-1, 1:-1, 1:-1])
    return whole


def grown(mask: Array, voxels: int) -> Array:
    return box_maximum(mask, 2 * voxels + 1)


def _bulk(coarse: Volume) -> Array:
    spacing = coarse.grid.spacing
    solid = largest_part(_opened(coarse.values > SOLID_HU, SHELL_MM, spacing))
    mask = largest_part(_opened(filled(solid, IN_PLANE), SLAB_MM, spacing))
    if mask.sum() * coarse.grid.voxel_mm3 < MIN_BODY_CC * 1000 or mask.mean() > 0.98:
        raise InputError(
            "No patient with air around them was found: give a CT in Hounsfield units that "
            "shows the skin."
        )
    return np.asarray(mask | (solid & grown(mask, 1)))


def _board_above_air(ct: Volume, bulk: Volume) -> Array:
    """For each row from front to back, the HU that a flat couch top adds to air.

    No opening can take away the part that the patient lies on, so it is measured beside them,
    where there is air between the two.
    """
    section = np.median(ct.values[:: len(ct.values) // 15 + 1], axis=0)
    footprint = bulk.values.max(axis=0)[np.ix_(*_nearest_indices(bulk, ct)[1:])]
    rows = np.flatnonzero(footprint.any(axis=1))
    reach = round(OVERHANG_MM / ct.grid.spacing[0])
    board = np.zeros(len(section), np.float32)
    middle = rows[len(rows) // 2]
    for step, outwards in ((1, rows[rows > middle]), (-1, rows[rows < middle][::-1])):
        for row in outwards:
            left, right = np.flatnonzero(footprint[row])[[0, -1]] + (-reach, reach)
            if left < 0 or right >= section.shape[1]:
                continue
            beside = section[row - step :: step, [left, right]]
            if beside[0].max() < SOLID_HU < section[row, left:right].min():
                board[row - step :: step] = beside.min(axis=1) - AIR_HU
                break
    return board


def _opened(mask: Array, width_mm: float, spacing: Array) -> Array:
    size = np.maximum(np.round(width_mm / spacing[1::-1]), 2).astype(int)
    return box_opening(mask, (1, *size))


def _nearest_indices(coarse: Volume, fine: Volume) -> list[Array]:
    start = coarse.grid.to_index(fine.grid.origin)[::-1]
    step = (fine.grid.spacing / coarse.grid.spacing)[::-1]
    return [
        np.round(start[a] + step[a] * np.arange(n)).clip(0, coarse.grid.shape[a] - 1).astype(int)
        for a, n in enumerate(fine.grid.shape)
    ]


def _couch_side(ct: Volume, body: Array) -> int:
    """A couch is what runs the whole length of the scan beyond the patient's front or back."""
    lengthwise = ((ct.values > COUCH_HU) & ~grown(body, 1)).mean(axis=0) > 0.9
    rows = np.flatnonzero(body.any(axis=(0, 2)))
    areas = lengthwise.sum(axis=1) * ct.grid.spacing[:2].prod()
    front, back = areas[: rows[0] + 2].sum(), areas[rows[-1] - 1 :].sum()
    return int(np.sign(back - front)) if abs(back - front) > COUCH_MM2 else 0
