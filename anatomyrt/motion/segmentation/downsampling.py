"""Smaller copies of a CT that keep its sub-voxel information."""

import numpy as np
from numpy.typing import ArrayLike

from anatomyrt.arrays import Array
from anatomyrt.geometry.grid import Grid, Volume

AIR_HU, MAX_HU = -1000, 1500
WORKING_MM = 1.75
"""Finer voxels are averaged in blocks until they are at least this wide."""


def working_ct(ct: Volume) -> Volume:
    """The CT as float32 along the patient axes, with padding and metal clipped."""
    ct = Volume(ct.grid, np.clip(ct.values, AIR_HU, MAX_HU))
    ct = block_mean(ct, np.ceil(WORKING_MM / ct.grid.spacing))
    if np.allclose(ct.grid.axes, np.diag(ct.grid.spacing), atol=1e-5):
        return ct
    spacing = ct.grid.spacing[np.abs(ct.grid.axes / ct.grid.spacing).argmax(axis=1)]
    low, high = ct.grid.bounds
    shape = tuple(np.round((high - low) / spacing)[::-1])
    return ct.resampled(Grid.aligned(shape, low + spacing / 2, spacing), outside=AIR_HU)


def reduced(volume: Volume, spacing_mm: float) -> Volume:
    """Block means whose size is as near to this as whole voxels allow."""
    return block_mean(volume, np.round(spacing_mm / volume.grid.spacing))


def block_mean(volume: Volume, factors: ArrayLike) -> Volume:
    """Average blocks of (i, j, k) voxels. Voxels left over at the far faces are dropped."""
    steps = np.clip(factors, 1, volume.grid.shape[::-1]).astype(int)
    values = block_sums(volume.values, steps) / np.float32(steps.prod())
    grid = Grid(values.shape, volume.grid.to_world((steps - 1) / 2), volume.grid.axes * steps)
    return Volume(grid, values)


def block_sums(values: Array, steps: Array) -> Array:
    for axis, step in enumerate(steps[::-1]):
        if step > 1:
            rows = np.moveaxis(values, axis, 0)
            end = len(rows) // step * step
            total = np.add(rows[0:end:step], rows[1:end:step], dtype=np.float32)
            for offset in range(2, step):
                total += rows[offset:end:step]
            values = np.moveaxis(total, 0, axis)
    return values.astype(np.float32, copy=False)


def window_around(volume: Volume, points: ArrayLike, margin_mm: float = 0.0) -> Volume:
    """The part of an aligned volume that covers the points, at least two voxels each way."""
    low, high = np.min(points, axis=0) - margin_mm, np.max(points, axis=0) + margin_mm
    size = np.array(volume.grid.shape[::-1])
    first = np.clip(np.floor(volume.grid.to_index(low)), 0, size - 2).astype(int)
    last = np.clip(np.ceil(volume.grid.to_index(high)) + 1, first + 2, size).astype(int)
    return volume.window(tuple(map(slice, first[::-1], last[::-1])))
