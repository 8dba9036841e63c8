"""Blurring, sampling and integrating images whose axes are the patient's x, y and z."""

import numpy as np
from scipy import ndimage

from anatomyrt.arrays import Array
from anatomyrt.geometry.grid import Grid, Volume

SPACING_MM = 2.0
"""As the default match grid's."""
BLUR_REACH = 3.5
"""In standard deviations."""


def value_at(image: Volume, points: Array) -> Array:
    """Interpolated, and zero beyond the image."""
    steps = image.grid.axes.diagonal()
    index = [(points[:, axis] - image.grid.origin[axis]) / steps[axis] for axis in (2, 1, 0)]
    return np.asarray(ndimage.map_coordinates(image.values, index, order=1))


def blur(image: Volume, axial_mm: float, along_z_mm: float, onto: Grid | None = None) -> Volume:
    """A Gaussian of one standard deviation in the axial plane and another along z.

    The result reaches as far as the blur does, on a grid that is coarser where the blur is wide,
    unless it is asked for `onto` another.
    """
    sigmas = np.array([axial_mm, axial_mm, along_z_mm])
    steps = np.maximum(SPACING_MM, sigmas / 2)
    low, high = image.grid.bounds
    grid = onto or Grid.covering(low - BLUR_REACH * sigmas, high + BLUR_REACH * sigmas, steps)
    x, y, z = (
        gaussian(coordinates(grid, axis)[:, None] - coordinates(image.grid, axis), sigmas[axis])
        * np.float32(image.grid.spacing[axis])
        for axis in range(3)
    )
    planes = y @ (image.values.reshape(-1, x.shape[1]) @ x.T).reshape(-1, y.shape[1], len(x))
    return Volume(grid, (z @ planes.reshape(len(planes), -1)).reshape(grid.shape))


def coordinates(grid: Grid, axis: int) -> Array:
    """The voxel centres' x, y or z."""
    return np.asarray(grid.origin[axis] + grid.spacing[axis] * np.arange(grid.shape[2 - axis]))


def first_plane(image: Volume) -> Array:
    """The voxel centres of the first axial plane."""
    return image.grid.window((slice(1), slice(None), slice(None))).centres().reshape(-1, 3)


def axial_areas(image: Volume) -> tuple[Array, Array]:
    """The z of each axial plane, and the image's integral over that plane."""
    areas = image.values.sum(axis=(1, 2), dtype=float) * image.grid.spacing[:2].prod()
    return coordinates(image.grid, 2), areas


def isosurface_points(image: Volume, level: float) -> Array:
    """Where the lines between neighbouring voxels' centres pass through a level."""
    above, found = image.values > level, []
    for axis, step in enumerate(np.eye(3, dtype=int)):
        first = np.argwhere(np.diff(above, axis=axis))
        before, after = (image.values[tuple(index.T)] for index in (first, first + step))
        found.append(first + step * ((level - before) / (after - before))[:, None])
    return image.grid.to_world(np.concatenate(found)[:, ::-1])


def gaussian(apart_mm: Array, sigma_mm: float) -> Array:
    """Of unit area."""
    height = np.exp(-np.minimum((apart_mm / sigma_mm) ** 2 / 2, 20), dtype=np.float32)
    return np.asarray(height / np.float32(sigma_mm * np.sqrt(2 * np.pi)))
