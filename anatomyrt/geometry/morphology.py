"""Morphology with a box, which gives what scipy's filters do in a small part of their time."""

import numpy as np
from numpy.typing import ArrayLike

from anatomyrt.arrays import Array


def box_maximum(values: Array, size: ArrayLike) -> Array:
    return _extremes(np.maximum, values, size)


def box_minimum(values: Array, size: ArrayLike) -> Array:
    return _extremes(np.minimum, values, size)


def box_opening(values: Array, size: ArrayLike) -> Array:
    return _extremes(np.maximum, box_minimum(values, size), size, mirrored=True)


def box_closing(values: Array, size: ArrayLike) -> Array:
    return box_minimum(_extremes(np.maximum, values, size, mirrored=True), size)


def _extremes(pick: np.ufunc, values: Array, size: ArrayLike, mirrored: bool = False) -> Array:
    """A box of even size reaches one voxel further back than forward, unless `mirrored`."""
    result = values.copy()
    for axis, width in enumerate(np.broadcast_to(size, values.ndim).tolist()):
        if width > 1:
            lines, out = result.copy().swapaxes(0, axis), result.swapaxes(0, axis)
            back, forward = (width - mirrored) // 2, (width - 1 + mirrored) // 2
            for step in range(1, back + 1):
                pick(out[step:], lines[:-step], out=out[step:])
            for step in range(1, forward + 1):
                pick(out[:-step], lines[step:], out=out[:-step])
    return result
