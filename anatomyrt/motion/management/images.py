"""The images that a plan is made on: the average, the MIP and the mid-position CT."""

import numpy as np
from scipy import ndimage

from anatomyrt.arrays import Array
from anatomyrt.errors import Hint, InputError
from anatomyrt.geometry.grid import Grid, Volume, box_corners
from anatomyrt.geometry.interpolation import trilinear
from anatomyrt.geometry.occupancy import fullest_voxels
from anatomyrt.geometry.structure import Structure
from anatomyrt.motion.cache import in_threads
from anatomyrt.motion.cycle import time_shares
from anatomyrt.motion.propagation.image_registration import DeformationField
from anatomyrt.motion.propagation.mid_position import MidPosition, find_mid_position
from anatomyrt.motion.propagation.quality import DeformationQuality
from anatomyrt.motion.scan import PreparedScan
from anatomyrt.progress import Progress, silent, span
from anatomyrt.results import Result

AVERAGE = "average"
MIP = "mip"
MID_POSITION = "mid-position"
IMAGES: tuple[str, ...] = (AVERAGE, MIP, MID_POSITION)
TRIMMED_SHARE = 0.2
"""Of the phases' values in a voxel, so many are dropped at each end. Our choice: it removes a
sorting artefact on two phases of ten, and keeps most of a mean's reduction of noise."""
DEBLUR = np.array([-3 / 280, 11 / 84, -779 / 840, 113 / 70, -779 / 840, 11 / 84, -3 / 280])
"""Times the variance of linear interpolation, what to add to undo it.

Over all fractions of a voxel that variance is 1/6, and the response is (sin x / x)². With
S = sin² x, its inverse is 1 + (2 S + 16/15 S² + 24/35 S³ + ...) / 6. These are the three terms.
"""


class PhaseDeformation(DeformationQuality):
    transform: str
    """For Slicer. Applied to the phase, it gives the mid-position."""
    registration: str
    """The same as DICOM."""


class ImagesResult(Result):
    """What `planning_images` wrote."""

    case_id: str
    """A pseudonym for the 4DCT."""
    patient: str
    """The case id, after the patient's name if that was asked for."""
    phases: list[float]
    """In percent."""
    images: dict[str, str]
    """The folder of each series: average, mip and mid-position."""
    plan_on: str
    """The series that the structure set refers to."""
    rtstruct: str | None
    """None where nothing is contoured."""
    structures: dict[str, float]
    """The volume in cc of each structure in it."""
    source_phase: float
    """The phase that was registered to the others."""
    deformations: list[PhaseDeformation]
    """For each phase, its files, Jacobian and inverse consistency."""
    jacobians: str
    """A sequence of maps at the mid-position, one for each phase."""
    notes: list[str]
    """What to know or check."""
    synthetic: bool
    """Whether the patient is a phantom."""
    report: str | None
    """Its file, if one was written."""


def check_image(kind: str) -> None:
    if kind not in IMAGES:
        raise InputError(
            f"There is no {kind!r} image", Hint(f"choose from {', '.join(IMAGES)}", "plan_on")
        )


def planning_image(scan: PreparedScan, kind: str, progress: Progress = silent) -> Volume:
    """One of `IMAGES`, in HU on the phases' own grid."""
    check_image(kind)
    if kind == MID_POSITION:
        middle = find_mid_position(scan, span(progress, 0, 0.75))
        return mid_position_ct(scan, middle, planning_image(scan, AVERAGE), span(progress, 0.75, 1))
    cts, shares = [phase.original.ct for phase in scan.phases], time_shares(scan.percents)
    values = np.empty(cts[0].grid.shape, np.float32)

    def combine(k: int) -> None:
        planes = np.array([ct.values[k] for ct in cts])
        values[k] = planes.max(axis=0) if kind == MIP else np.einsum("p,pji->ji", shares, planes)

    in_threads(combine, range(len(values)))
    return Volume(cts[0].grid, values)


def mid_position_ct(
    scan: PreparedScan, middle: MidPosition, average: Volume, progress: Progress = silent
) -> Volume:
    """Every phase deformed to the mid-position, and combined by a trimmed mean.

    Interpolating at a fraction f of a voxel blurs with a variance of f (1 - f). Undoing that once
    for all phases is as sharp as a cubic spline, and far faster. Outside the body it is `average`.
    """
    image = Volume(average.grid, average.values.copy())
    box = image.grid.box_around(box_corners(middle.grid.bounds))
    part, last = image.window(box), np.array(image.grid.shape, np.float32)[:, None, None] - 1
    blur = np.empty((3, *part.grid.shape), np.float16)

    def fuse(k: int) -> None:
        plane = part.grid.window((slice(k, k + 1), slice(None), slice(None)))
        samples, variance = [], np.zeros((3, *plane.shape[1:]), np.float32)
        for j, phase in enumerate(scan.phases):
            index = _indices(plane, middle.to_phase(j), image.grid)
            inside = np.minimum(np.maximum(index, 0), last)
            values = trilinear(phase.original.ct.values, inside.reshape(3, -1)).reshape(
                index[0].shape
            )
            samples.append(np.where((np.abs(index - inside) <= 0.5).all(axis=0), values, np.inf))
            fraction = inside - np.floor(inside)
            variance += fraction * (1 - fraction)
        blur[:, k] = variance / len(samples)
        part.values[k] = _trimmed_mean(np.array(samples), part.values[k])

    in_threads(fuse, range(part.grid.shape[0]), progress, "Making the mid-position CT")
    lowest = part.values.min()
    details = in_threads(lambda a: blur[a] * ndimage.correlate1d(part.values, DEBLUR, a), range(3))
    for detail in details:
        part.values[:] += detail
    np.maximum(part.values, lowest, out=part.values)
    return image


def at_mid_position(structure: Structure, to_phase: DeformationField, ct: Grid) -> Volume:
    """The mask at the mid-position of what was drawn on one phase."""
    low, high = structure.bounds
    reach = np.abs(to_phase.displacements).max(axis=(1, 2, 3))
    grid = ct.window(ct.box_around(box_corners((low - reach, high + reach))))
    drawn, moved = structure.occupancy(grid), np.empty(grid.shape, np.float32)
    for k in range(len(moved)):
        index = _indices(grid.window((slice(k, k + 1), slice(None), slice(None))), to_phase, grid)
        moved[k] = trilinear(drawn, index.reshape(3, -1)).reshape(index[0].shape)
    # A threshold would lose what is thinner than a voxel, such as a marker.
    return Volume(grid, fullest_voxels(moved, max(round(moved.sum(dtype=float)), 1))).cropped(1)


def _indices(plane: Grid, field: DeformationField, image: Grid) -> Array:
    """(3, rows, columns): the array indices in an image to which a field takes a slice's voxels.

    The field is read about as finely as it is stored, and interpolated from there.
    """
    steps = np.maximum(np.round(field.grid.spacing.min() / plane.spacing[:2]), 1)
    down, across = (_upsampling(*pair) for pair in zip(plane.shape[1:], steps[::-1], strict=True))
    coarse = Grid((1, down.shape[1], across.shape[1]), plane.origin, plane.axes * [*steps, 1])
    index = image.to_index(field(coarse.centres().reshape(-1, 3)))
    return np.asarray(down @ index.T[::-1].reshape(3, *coarse.shape[1:]).astype("f4") @ across.T)


def _upsampling(count: int, step: float) -> Array:
    """(count, nodes): linear interpolation from every `step`th place."""
    places = np.arange(count, dtype=np.float32) / np.float32(step)
    nodes = np.arange(np.ceil(places[-1]) + 1, dtype=np.float32)
    return np.asarray(np.maximum(1 - np.abs(places[:, None] - nodes), 0))


def _trimmed_mean(samples: Array, unseen: Array) -> Array:
    """Over the first axis. A sample is infinite where its phase did not scan that tissue."""
    ordered, seen = np.sort(samples, axis=0), np.isfinite(samples).sum(axis=0)
    dropped, ranks = (TRIMMED_SHARE * seen).astype(int), np.arange(len(samples))[:, None, None]
    total = np.where((ranks >= dropped) & (ranks < seen - dropped), ordered, 0).sum(axis=0)
    return np.where(seen > 0, total / np.maximum(seen - 2 * dropped, 1), unseen)
