"""Reading arrays between their voxels. Indices are in array order, and edge voxels extend."""

from collections.abc import Sequence

import numpy as np

from anatomyrt.arrays import Array

POINTS_AT_ONCE = 2**13  # Their intermediate values stay in the processor's cache.


def trilinear(values: Array, index: Array) -> Array:
    """An array of (..., k, j, i) at (3, n) indices, as (..., n). Float32 indices give float32.

    It is several times quicker than scipy's `map_coordinates`, and needs no slow import.
    """
    shape = np.array(values.shape[-3:])[:, None]
    last, strides = (shape - 1).astype(index.dtype), [shape[1, 0] * shape[2, 0], shape[2, 0], 1]
    flat = values.reshape(*values.shape[:-3], -1) if values.flags.c_contiguous else None
    result = np.empty((*values.shape[:-3], index.shape[1]), index.dtype)
    for start in range(0, index.shape[1], POINTS_AT_ONCE):
        part = slice(start, start + POINTS_AT_ONCE)
        places = np.fmin(np.fmax(index[:, part], 0), last)  # Unlike clip, this also replaces NaN.
        corners = np.empty((3, 2, places.shape[1]), np.intp)
        low = np.floor(places)
        corners[:, 0], corners[:, 1] = low, np.ceil(places)
        k, j, i = corners
        if flat is None:
            cube = values[..., k[:, None, None], j[:, None], i]
        else:
            rows = (k * strides[0])[:, None] + j * strides[1]
            cube = flat.take(rows[:, :, None] + i, axis=-1, mode="wrap")  # The quickest mode.
        cube = np.moveaxis(cube.astype(index.dtype, copy=False), (-4, -3, -2), (0, 1, 2))
        for share in places - low:
            cube, step = cube
            step -= cube
            step *= share
            cube += step
        result[..., part] = cube
    return result


def on_lattice(values: Array, indices: Sequence[Array], order: int) -> Array:
    """At every combination of each axis's indices, as float32: the nearest value, or linear."""
    # The axis that shrinks most goes first, which leaves the others least to do.
    for axis in np.argsort([len(i) / n for i, n in zip(indices, values.shape, strict=True)]):
        last = values.shape[axis] - 1
        places = indices[axis].clip(0, last)
        low = (places if order else places + 0.5).astype(np.intp)
        lower = values.take(low, axis)
        if order and (places != low).any():
            share = np.expand_dims(places - low, tuple(range(1, values.ndim - axis)))
            step = values.take(np.ceil(places).astype(np.intp), axis).astype(np.float32, copy=False)
            step -= lower
            step *= share.astype(np.float32)
            step += lower
            lower = step
        values = lower
    return values.astype(np.float32, copy=False)


def along_axes(values: Array, matrices: Sequence[Array]) -> Array:
    """Apply one matrix along each of the last three axes."""
    first, second, third = matrices
    rows = values.reshape(-1, values.shape[-1]) @ third.T
    planes = second @ rows.reshape(-1, values.shape[-2], len(third))
    blocks = first @ planes.reshape(-1, values.shape[-3], len(second) * len(third))
    return np.asarray(blocks.reshape(*values.shape[:-3], *map(len, matrices)))
