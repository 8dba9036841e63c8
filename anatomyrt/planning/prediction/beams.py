"""Each beam's view of the patient, and rough plans made with those beams.

Dose far from the targets lies in streaks along the beams that the optimiser favoured. A rough plan
draws those streaks, and the networks learn how the clinic's plans differ from it. The rough plans
need no CT: fluence is stated at the isocentre's plane, and all is taken to be water.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from scipy import sparse

from anatomyrt.arrays import Array
from anatomyrt.geometry.grid import Grid, Volume
from anatomyrt.planning.prediction.images import blur, gaussian

SOURCE_MM = 1000.0
PIXEL_MM = np.array([5.0, 5.0, 4.0])
"""The lattice of the rough plans' points along x, y and z, and of a view across and along z."""
MARGIN_MM = np.array([40, 40, 16])
"""The tissue round the targets' box that the rough plans spare."""
BODY_MM = 8.0
"""The lattice on which the body is projected."""
VIEW_MARGIN_MM = 30.0
# These and the first of `STYLES` were fitted to the doses of 59 plans in OpenKBP's library.
ATTENUATION_PER_MM = 0.004
APERTURE_BLUR_MM, APERTURE_PATH_MM = (4.4, 3.0), 3.0
"""A ray is open if it crosses more target than the second, after this blur."""
NARROW_MM, WIDE_MM, WIDE_SHARE = (3.3, 3.3), (12.0, 22.0), 0.7
"""A fluence is a sum of Gaussians of two sizes, across and along z, so it is mostly smooth."""
UNDERDOSE_WEIGHT, SMOOTHNESS, MAX_SMOOTHED_STEP = 5.2, 0.45, 0.1
LINEAR_SHARE = 0.1
"""Of a point's weight: its dose counts that much, beside half its square."""
FIRST_FLUENCE, STEP_SIZE = 0.3, 1.3


class _Style(NamedTuple):
    """The weights in a rough plan's objective, beside 1 for a target's overdose."""

    tissue: float
    organs: float
    round_organs: float
    behind: float
    """Of the tissue in the midline behind the targets."""
    steps: tuple[int, ...]
    """A plan is kept after each of these. It grows more modulated as it goes."""
    uses_body: bool = False
    """Whether rays that cross less tissue on their way to the targets are favoured."""


STYLES = (
    _Style(tissue=0.018, organs=0.28, round_organs=0.09, behind=0, steps=(30, 14, 48)),
    _Style(tissue=0.015, organs=0, round_organs=0, behind=0.05, steps=(30,)),
    _Style(tissue=0.012, organs=0.28, round_organs=0.07, behind=0.045, steps=(30,), uses_body=True),
)
"""A clinic's habits lie among them."""
PLANS = sum(len(style.steps) for style in STYLES)


class _Tissues(NamedTuple):
    """What each point of the rough plans is, by its share of a lattice cell."""

    level: Array
    """The prescription, as a share of the highest."""
    target: Array
    tissue: Array
    organs: Array
    round_organs: Array
    behind: Array


@dataclass(frozen=True, eq=False)
class _Views:
    """An image for each beam, in the plane of the isocentre. Points are measured from there."""

    angles: Array
    half: tuple[int, int]
    """The pixels on each side of the axis: along z, and across."""

    @property
    def shape(self) -> tuple[int, int, int]:
        return len(self.angles), 2 * self.half[0] + 1, 2 * self.half[1] + 1

    def trace(self, points: Array) -> tuple[sparse.csr_array, Array]:
        """The matrix that reads the images at each point and beam, and the depths past them."""
        beams, rows, columns = self.shape
        x, y, z = points.astype(np.float32).T[:, :, None]
        sin, cos = np.sin(self.angles), np.cos(self.angles)
        depth = np.maximum(y * cos - x * sin, -SOURCE_MM / 2)
        scale = SOURCE_MM / (SOURCE_MM + depth)
        u = (x * cos + y * sin) * scale / float(PIXEL_MM[0]) + self.half[1]
        v = z * scale / float(PIXEL_MM[2]) + self.half[0]
        u, v = u.clip(0, columns - 1.001), v.clip(0, rows - 1.001)
        i, j = np.floor(u), np.floor(v)
        first = ((np.arange(beams, dtype=np.float32) * rows + j) * columns + i).astype(np.int32)
        u, v = u - i, v - j
        weights = np.stack([(1 - u) * (1 - v), u * (1 - v), (1 - u) * v, u * v], axis=-1)
        pixels = np.stack([first, first + 1, first + columns, first + columns + 1], axis=-1)
        starts = np.arange(0, pixels.size + 1, 4, dtype=np.int32)
        shape = depth.size, beams * rows * columns
        return sparse.csr_array((weights.ravel(), pixels.ravel(), starts), shape), depth

    def blurring(self, across_mm: float, along_z_mm: float) -> Callable[[Array], Array]:
        """For images of any leading axes."""

        def matrix(count: int, pixel_mm: float, sigma_mm: float) -> Array:
            weights = gaussian(pixel_mm * (np.arange(count)[:, None] - np.arange(count)), sigma_mm)
            return np.asarray(weights * np.float32(pixel_mm))

        _, rows, columns = self.shape
        down, across = (
            matrix(rows, PIXEL_MM[2], along_z_mm),
            matrix(columns, PIXEL_MM[0], across_mm),
        )
        return lambda images: down @ (images.reshape(-1, columns) @ across).reshape(images.shape)

    def project(self, points: Array, volumes_mm3: Array) -> tuple[Array, Array]:
        """For each row of volumes: the length that each ray crosses, and that times its depth."""
        reading, depth = self.trace(points)
        spread = (SOURCE_MM / (SOURCE_MM + depth)) ** 2 / float(PIXEL_MM[0] * PIXEL_MM[2])
        lengths, moments = (
            np.array([reading.T @ (each[:, None] * factor).ravel() for each in volumes_mm3])
            for factor in (spread, spread * depth)
        )
        return lengths.reshape(-1, *self.shape), moments.reshape(-1, *self.shape)


@dataclass(frozen=True, eq=False)
class BeamImages:
    views: _Views
    images: Array
    """(pixel, image), in the order in which `features` unpacks them."""

    @classmethod
    def of(
        cls,
        prescription: Volume,
        targets: Volume,
        boost: Volume,
        organs: Volume,
        body: Volume | None,
        gantry_deg: tuple[float, ...],
    ) -> Self:
        """The images are measured from the targets' centre, which is the isocentre."""
        low, high = targets.grid.bounds
        reach = np.maximum(-low, high)
        extent = 1.2 * np.array([reach[2], np.hypot(*reach[:2])]) + VIEW_MARGIN_MM
        half = np.ceil(extent / PIXEL_MM[[2, 0]]).astype(int).tolist()
        views = _Views(np.radians(gantry_deg).astype(np.float32), tuple(half))

        lattice = Grid.covering(low - MARGIN_MM, high + MARGIN_MM, PIXEL_MM)
        dose, target, boosted, organ = (
            blur(each, 1.8, 1.4, onto=lattice).values
            for each in (prescription, targets, boost, organs)
        )
        # Other tissue is sampled at every second point along each axis.
        centres = lattice.centres()
        is_even = (np.rint(centres / PIXEL_MM).astype(int) % 2 == 0).all(axis=-1)
        nearness = np.clip(20 * blur(targets, 15, 8, onto=lattice).values - 0.04, 0, 1)
        tissue = 8 * is_even * nearness * (1 - target).clip(0)
        level = dose / np.maximum(target, 1e-4)
        target, organ = ((each - 0.02).clip(0) / 0.98 for each in (target, organ))
        round_organs = tissue * blur(organs, 18, 6, onto=lattice).values
        behind = tissue * (centres[..., 1] > 15) * np.exp(-((centres[..., 0] / 30) ** 2))
        used = target + organ + tissue > 0
        parts = (level, target, tissue, organ, round_organs, behind)
        points, tissues = centres[used], _Tissues(*(a[used].astype(np.float32) for a in parts))

        cells = np.array([target[used], boosted[used], organ[used]], np.float32)
        lengths, moments = views.project(points, float(PIXEL_MM.prod()) * cells)
        aperture = 1 - np.exp(-views.blurring(*APERTURE_BLUR_MM)(lengths[0]) / APERTURE_PATH_MM)
        near, wide = views.blurring(2.5, 2), views.blurring(8, 8)
        target_depth, _, organ_depth = wide(moments) / (wide(lengths) + 1)
        lengths = near(lengths)
        open_field, open_boost = 1 - np.exp(-lengths[:2] / 5)
        skin_depth = target_depth - 70 if body is None else _skin_depths(views, body)
        favour = np.exp(-ATTENUATION_PER_MM * ((target_depth - skin_depth).clip(0, 300) - 70))
        *plans, with_body = _rough_plans(views, points, tissues, aperture, favour)
        images = [
            *plans,
            wide(plans[0]),
            with_body - plans[0],
            *(open_field, wide(open_field), open_boost),
            *np.sqrt(lengths + 1) / 10,
            *(target_depth, organ_depth, skin_depth),
        ]
        return cls(views, np.stack(images, axis=-1, dtype=np.float32).reshape(-1, len(images)))

    def features(self, points: Array, side: Array) -> tuple[Array, Array]:
        """(plan, point): the rough plans' doses. And (point, beam, feature).

        The last plan needs the body, and is given as its difference from the first.
        """
        reading, depth = self.views.trace(points)
        read = np.ascontiguousarray((reading @ self.images).T).reshape(-1, *depth.shape)
        *shares, widened, with_body = read[: PLANS + 1] * _fall_off(depth)
        *paths, target_depth, organ_depth, skin_depth = read[PLANS + 1 :]
        sin, cos = np.sin(self.views.angles), np.cos(self.views.angles)
        columns = np.broadcast_arrays(
            *(*shares, widened, *paths),
            np.tanh((depth - target_depth) / 100),
            np.tanh((depth - organ_depth) / 50) * paths[-1],
            *(sin * side[:, None].astype(np.float32), cos, sin, depth / 100),
            with_body,
            np.sqrt((depth - skin_depth).clip(0, 500) + 4) / 10,
            (target_depth - skin_depth).clip(0, 400) / 100,
        )
        return np.mean([*shares, with_body], axis=2), np.moveaxis(np.array(columns), 0, -1)


def _fall_off(depth: Array) -> Array:
    return np.asarray(np.exp(-ATTENUATION_PER_MM * depth) * (SOURCE_MM / (SOURCE_MM + depth)) ** 2)


def _skin_depths(views: _Views, body: Volume) -> Array:
    """Where each ray enters the body, if its path through it is unbroken."""
    coarse = blur(body, 4, 4, onto=Grid.covering(*body.grid.bounds, BODY_MM))
    points = coarse.grid.centres().reshape(-1, 3)
    volumes = BODY_MM**3 * (coarse.values.ravel() - 0.01).clip(0)
    # `trace` holds a point beyond a view at its edge, so those far above or below are left out.
    kept = (volumes > 0) & (np.abs(points[:, 2]) < views.half[0] * PIXEL_MM[2])
    sums = views.project(points[kept], volumes[kept][None])
    for image in sums:
        image[..., [0, -1]] = image[..., [1, -2]]
        image[..., [0, -1], :] = image[..., [1, -2], :]
    length, moment = map(views.blurring(6, 5), sums)
    return np.asarray(moment / (length + 1) - length / 2)[0]


def _rough_plans(
    views: _Views, points: Array, tissues: _Tissues, aperture: Array, favour: Array
) -> Iterator[Array]:
    """Each of the `PLANS`' fluences, as (beam, row, column)."""
    reading, depth = views.trace(points)
    beams = len(views.angles)
    weights = reading.data * np.repeat(_fall_off(depth).ravel() / beams, 4)
    shape = len(points), reading.shape[1]
    to_dose = sparse.csr_array((weights, reading.indices, reading.indptr[::beams].copy()), shape)
    for style in STYLES:
        opening = (aperture * favour if style.uses_body else aperture).astype(np.float32)
        yield from _optimised(views, to_dose, opening, tissues, style)


def _optimised(
    views: _Views, to_dose: sparse.csr_array, opening: Array, tissues: _Tissues, style: _Style
) -> list[Array]:
    """By accelerated projected gradients (Beck and Teboulle 2009), stopped early.

    The steps come from a bound on the curvature, so the result changes smoothly with the anatomy.
    """
    narrow, wide, to_fluence = views.blurring(*NARROW_MM), views.blurring(*WIDE_MM), to_dose.T

    def spread(images: Array) -> Array:
        return (1 - WIDE_SHARE) * narrow(images) + WIDE_SHARE * wide(images)

    def back(values: Array) -> Array:
        return spread(opening * (to_fluence @ values).reshape(views.shape))

    level, target, *others = tissues
    spared = sum(weight * share for weight, share in zip(style[:4], others, strict=True))
    smoothness = SMOOTHNESS / len(opening)
    curvature = back((UNDERDOSE_WEIGHT * target + spared) * (to_dose @ opening.ravel()))
    sizes = STEP_SIZE / (curvature + 8 * smoothness)
    amounts = ahead = np.full(views.shape, FIRST_FLUENCE, np.float32)
    kept = {}
    for step in range(1, max(style.steps) + 1):
        dose = to_dose @ (opening * spread(ahead)).ravel()
        excess = np.minimum(dose - level, UNDERDOSE_WEIGHT * (dose - level))
        gradient = back(target * excess + spared * (dose + LINEAR_SHARE))
        for axis in (1, 2):
            pull = smoothness * np.diff(ahead, axis=axis).clip(
                -MAX_SMOOTHED_STEP, MAX_SMOOTHED_STEP
            )
            gradient.swapaxes(0, axis)[1:] += pull.swapaxes(0, axis)
            gradient.swapaxes(0, axis)[:-1] -= pull.swapaxes(0, axis)
        last, amounts = amounts, np.maximum(ahead - sizes * gradient, 0)
        ahead = amounts + (step - 1) / (step + 2) * (amounts - last)
        kept[step] = amounts
    return [opening * spread(kept[step]) for step in style.steps]
