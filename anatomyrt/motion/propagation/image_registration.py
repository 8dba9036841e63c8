"""Multi-resolution deformable registration of one region of a CT.

Only the region's own voxels pull on the field, so what lies outside it is free to move another
way: registering the lungs alone lets them slide along the chest wall.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache, partial

import numpy as np
from scipy import ndimage

from anatomyrt.arrays import Array
from anatomyrt.geometry.grid import Grid, Volume, index_batches
from anatomyrt.geometry.interpolation import along_axes, trilinear
from anatomyrt.geometry.morphology import box_minimum
from anatomyrt.motion.propagation.smooth_field import SmoothField
from anatomyrt.motion.segmentation.downsampling import (
    block_mean,
    block_sums,
    reduced,
    window_around,
)

PointMap = Callable[[Array], Array]

REACH_MM, LOCAL_REACH_MM = 40.0, 12.0
"""How far beyond the region the other image is searched."""
NOISE_HU, TEXTURE_MM = 15.0, 5.0
BLUR_VOXELS = 0.6
"""The least blur of any level."""
COARSE_VOXEL_MM = 3.5
"""A longer side is refined into three, and any other into two."""
BLOCK_MM, DENSITY_MM, VARIANCE_MM = 6, 15, 8
"""The blocks that a step sums over; the Gaussians for lung's density and the local variance."""
LUNG_HU = -800
CONVERGED = 0.015
"""A level ends at a step this small, as a share of its spacing."""
PAIRS = ((0, 0), (1, 1), (2, 2), (0, 1), (0, 2), (1, 2))


@dataclass(frozen=True)
class Level:
    spacing_mm: float
    blur_mm: float
    max_steps: int


@dataclass(frozen=True)
class RegistrationSettings:
    window_hu: tuple[float, float]
    stiffness: float
    """The weight of the field's bending energy."""
    levels: tuple[Level, ...]
    detail_mm: float = 12.0
    """Half the shortest wavelength in the field."""
    shrinkage: float = 0.0
    """The weight of the field's size, which keeps it still where the image says nothing."""


# Chosen by trial on the phantom, on a real thorax under synthetic deformations, and by POPI's
# inverse consistency and held-out texture.
LUNG_SETTINGS = RegistrationSettings(
    (-1000, -400), 1000.0, (Level(10, 8, 30), Level(5, 4, 12), Level(2.5, 0, 3))
)
"""The window hides the ribs, and keeps the pleura's strong edge from outweighing the vessels."""
BODY_SETTINGS = RegistrationSettings((-600, 800), 100.0, (Level(10, 8, 12), Level(5, 3, 6)), 16.0)
"""For all but the lungs at once, between days."""
ORGAN_SETTINGS = RegistrationSettings((-600, 800), 400.0, (Level(10, 8, 12), Level(5, 0, 6)), 16.0)
WALL_SETTINGS = RegistrationSettings((-600, 800), 400.0, (Level(5, 4, 8), Level(5, 0, 3)), 20.0)
"""With no coarse level, on which the diaphragm would drag each rib to the next."""
LOCAL_SETTINGS = RegistrationSettings(
    (-1000, 100), 1000.0, (Level(2.5, 3, 3), Level(1, 0, 4)), 12.0, 2e-3
)


@dataclass(frozen=True, eq=False)
class DeformationField:
    """Maps points from the fixed image to the moving one."""

    grid: Grid
    displacements: Array
    """(3, k, j, i), in millimetres."""
    similarity: float = np.nan
    """The correlation of the two images' textures in the region, once registered."""

    def __call__(self, points: Array) -> Array:
        moved = np.array(points, float)
        for part, index in index_batches(self.grid, moved):
            moved.T[:, part] += trilinear(self.displacements, index.astype(np.float32))
        return moved


def register_images(
    fixed: Volume, moving: Volume, region: Volume, settings: RegistrationSettings
) -> DeformationField:
    """Gauss-Newton steps on the squared difference, weighted by its own local variance.

    The images are working CTs, and `region` is a mask on the fixed one.
    """
    low, high = region.cropped().grid.bounds
    margin = settings.detail_mm
    field = SmoothField(low - margin, high + margin, margin, settings.stiffness, settings.shrinkage)
    fixed = _windowed(window_around(fixed, (low, high), margin), settings)
    moving = _windowed(window_around(moving, (low, high), REACH_MM), settings)
    for level in settings.levels:
        target = _blurred(fixed, level)
        smooth = _blurred(moving, level)
        source = smooth if level.blur_mm else _refined(smooth)
        weight = region.resampled(target.grid, outside=0).values
        for _ in range(level.max_steps):
            warped = _warped(source, target.grid, field)
            seen = np.isfinite(warped)
            warped = np.where(seen, warped, target.values)
            inside = weight * box_minimum(seen, 3) if not seen.all() else weight
            moved_mm = field.step(*_normal_equations(target, warped, inside))
            if moved_mm < CONVERGED * level.spacing_mm:
                break
    similarity = _texture_match(target, warped, inside > 0.5)
    lattice = Grid.covering(low - margin, high + margin, settings.detail_mm / 3)
    return DeformationField(lattice, field.on(lattice), similarity)


def register_locally(
    fixed: Volume, moving: Volume, region: Volume, start: PointMap, settings: RegistrationSettings
) -> PointMap:
    """Improve a mapping within a small region, by that region's own edges."""
    grid = window_around(fixed, region.cropped().grid.bounds, LOCAL_REACH_MM).grid
    pulled = moving.sample(start(grid.centres().reshape(-1, 3))).reshape(grid.shape)
    change = register_images(fixed, Volume(grid, pulled.astype(np.float32)), region, settings)
    return lambda points: start(change(points))


def _texture_match(fixed: Volume, warped: Array, region: Array) -> float:
    """Any two lungs can be given one outline, so only fine detail well inside is compared."""
    size = 2 * np.ceil(TEXTURE_MM / fixed.grid.spacing[::-1]).astype(int) + 1
    deep = box_minimum(region, size + 4)
    first, second = ((v - ndimage.uniform_filter(v, size))[deep] for v in (fixed.values, warped))
    return float(first @ second / (np.linalg.norm(first) * np.linalg.norm(second) + 1e-9))


def _windowed(ct: Volume, settings: RegistrationSettings) -> Volume:
    return Volume(ct.grid, np.clip(ct.values, *settings.window_hu))


def _blurred(ct: Volume, level: Level) -> Volume:
    small = reduced(ct, level.spacing_mm)
    sigma = np.maximum(level.blur_mm / small.grid.spacing[::-1], BLUR_VOXELS)
    return Volume(small.grid, ndimage.gaussian_filter(small.values, sigma, truncate=3))


def _refined(ct: Volume) -> Volume:
    """On voxels two or three times finer, by a quintic spline.

    Linear interpolation blurs most between voxel centres, and a field will bend to avoid that
    blur, or to use it. On the finer voxels there is little of it left.
    """
    cuts, values = np.where(ct.grid.spacing > COARSE_VOXEL_MM, 3, 2), ct.values
    unseen = np.isnan(values)
    if unseen.any():  # The spline would spread one NaN over the whole image.
        values = values[tuple(ndimage.distance_transform_edt(unseen, None, False, True))]
    splines = []
    for count, cut in zip(ct.grid.shape, cuts[::-1], strict=True):
        zoom = ((count - 1) * cut + 1) / count, 1
        splines.append(ndimage.zoom(np.eye(count, dtype=np.float32), zoom, order=5, mode="mirror"))
    values = along_axes(values, splines)
    grid = Grid(values.shape, ct.grid.origin, ct.grid.axes / cuts)
    if unseen.any():
        values[Volume(ct.grid, unseen.astype(np.float32)).resampled(grid).values > 0] = np.nan
    return Volume(grid, values)


def _warped(image: Volume, grid: Grid, field: SmoothField) -> Array:
    """The image pulled back onto the grid; NaN where it was not scanned. Both are aligned."""
    index, inside = field.on(grid)[::-1], np.ones(grid.shape, bool)
    first, steps = image.grid.to_index(grid.origin), grid.spacing / image.grid.spacing
    places = np.ix_(*map(np.arange, grid.shape))
    for axis, (along, place) in enumerate(zip(index, places, strict=True)):
        along /= np.float32(image.grid.spacing[2 - axis])
        along += (first[2 - axis] + steps[2 - axis] * place).astype(np.float32)
        inside &= (along >= -0.5) & (along < image.grid.shape[axis] - 0.5)
    return np.where(
        inside, trilinear(image.values, index.reshape(3, -1)).reshape(grid.shape), np.nan
    )


@lru_cache(maxsize=64)
def _gaussian(size: int, sigma: float) -> Array:
    """The filter along one axis, as a matrix."""
    return np.asarray(ndimage.gaussian_filter1d(np.eye(size, dtype="f4"), sigma, 0, truncate=2.5))


def _normal_equations(fixed: Volume, warped: Array, weight: Array) -> tuple[Grid, Array, Array]:
    """The Gauss-Newton Hessian (3, 3, ...) and gradient (3, ...), summed over blocks."""
    spacing = fixed.grid.spacing
    steps = np.clip(np.round(BLOCK_MM / spacing), 1, fixed.grid.shape[::-1]).astype(int)
    mass = block_mean(Volume(fixed.grid, weight), steps)

    def local(values: Array, sigma_mm: float) -> Array:
        sigma = np.maximum(sigma_mm / mass.grid.spacing[::-1], 1)
        return along_axes(values, list(map(_gaussian, values.shape, sigma)))

    sums = partial(block_sums, steps=steps)
    mean = (fixed.values + warped) / 2
    slopes = np.gradient(mean, *spacing[::-1].astype(np.float32))[::-1]
    residual = warped - fixed.values
    # Lung thins as it fills. That smooth change, in proportion to the air present, is no motion.
    air = np.clip(mean / LUNG_HU, 0, 1)
    weighted_air, weighted_residual = weight * air, weight * residual
    air_residual, air_air = sums(weighted_air * residual), sums(weighted_air * air)
    thinning = local(air_residual, DENSITY_MM) / (local(air_air, DENSITY_MM) + 1e-2)
    squares = sums(weighted_residual * residual) - thinning * (
        2 * air_residual - thinning * air_air
    )
    variance = local(squares, VARIANCE_MM) / (local(mass.values, VARIANCE_MM) * steps.prod() + 1e-3)
    precision = (fixed.grid.voxel_mm3 / (variance + NOISE_HU**2)).astype(np.float32)
    gradient = [sums(s * weighted_residual) - thinning * sums(s * weighted_air) for s in slopes]
    hessian = np.empty((3, 3, *precision.shape), np.float32)
    for a, b in PAIRS:
        hessian[a, b] = hessian[b, a] = precision * sums(weight * slopes[a] * slopes[b])
    return mass.grid, hessian, precision * np.array(gradient)
