"""Exact overlaps at a few nearby shifts, counted 64 voxels at a time.

A cube of 4 x 4 x 4 voxels is stored as the bits of one integer. Two cubes then share as many voxels
as the AND of their integers has bits.
"""

import numpy as np

from anatomyrt.arrays import Array

CUBE = 4
MAX_SPREAD = 6 * CUBE
"""How far apart the shifts of one count may lie, in voxels."""
SHIFTS_AT_ONCE = 48  # Their cubes stay in the processor's cache.


def tiled(mask: Array) -> tuple[Array, Array]:
    """The (3, n) corners of the occupied cubes that tile a mask, and their bits."""
    bits = _squares(mask, stride=CUBE).view(np.uint64)
    return np.array(np.nonzero(bits)) * CUBE, bits[bits != 0]


class OverlapCounter:
    """Holds the query's cube at every voxel, so that a tile at any shift is one look-up."""

    def __init__(self, query: Array) -> None:
        self._shape = np.array(query.shape)[:, None]
        squares = _squares(np.pad(query, (CUBE, 0)), stride=1)
        # Rows and planes are padded at the front only: read past its end, one gives the
        # zeros that begin the next.
        shape = np.add(squares.shape, (2 * MAX_SPREAD, MAX_SPREAD, MAX_SPREAD))
        self._strides = np.array([shape[1] * shape[2], shape[2], 1])
        # Four squares along x are read as one integer, so each x modulo 4 needs its own copy.
        self._cubes = []
        for x in range(CUBE):
            first, padded = np.subtract(MAX_SPREAD, (0, 0, x)), np.zeros(shape, np.uint16)
            padded[tuple(map(slice, first, first + squares.shape))] = squares
            self._cubes.append(padded.ravel().view(np.uint64))

    def count(self, tiles: tuple[Array, Array], shifts: Array) -> Array:
        """The voxels that a `tiled` mask shares with the query at each of (n, 3) shifts."""
        corners, bits = tiles
        low, high = shifts.min(axis=0)[:, None], shifts.max(axis=0)[:, None]
        near = ((corners > -CUBE - high) & (corners < self._shape - low)).all(axis=0)
        offsets = (shifts + MAX_SPREAD + CUBE) @ self._strides
        first = offsets.min() // CUBE  # Taken off each shift, so that no start is negative.
        places, bits = (self._strides @ corners)[near] // CUBE + first, bits[near]
        starts = np.column_stack([offsets // CUBE - first, offsets % CUBE]).tolist()
        buffer, counts = np.empty((SHIFTS_AT_ONCE, len(bits)), np.uint64), []
        for n in range(0, len(starts), SHIFTS_AT_ONCE):
            ours = buffer[: len(starts) - n]
            for row, (start, x) in zip(ours, starts[n : n + SHIFTS_AT_ONCE], strict=True):
                self._cubes[x][start:].take(places, out=row, mode="wrap")  # The quickest mode.
            ours &= bits
            counts.append(np.bitwise_count(ours).sum(axis=1, dtype=np.uint32))
        return np.concatenate(counts)


def _squares(mask: Array, stride: int) -> Array:
    """Squares of 4 x 4 voxels along z and y, as 16 bits. Four in a row along x are a cube."""
    padding = (0, CUBE - 1), (0, CUBE - 1), (0, -mask.shape[2] % CUBE)
    bits = np.pad(mask, padding).view(np.uint8)
    for axis, dtype in enumerate((np.uint8, np.uint16)):
        lines = bits.swapaxes(0, axis)
        parts = (lines[step : step + mask.shape[axis] : stride] for step in range(CUBE))
        bits = next(parts).astype(dtype)
        for step, part in enumerate(parts, 1):
            bits |= np.multiply(part, 1 << step * CUBE**axis, dtype=dtype)
        bits = bits.swapaxes(0, axis)
    return np.ascontiguousarray(bits)
