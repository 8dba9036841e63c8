"""Voxel grids and the images on them, in LPS millimetres."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import product
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import ArrayLike

from anatomyrt.arrays import Array
from anatomyrt.geometry.interpolation import POINTS_AT_ONCE, on_lattice, trilinear

LATTICE_TOLERANCE_VOXELS = 1e-2  # Allows for the rounding of positions in file headers.
MAX_COORDINATE_MM = 10_000  # No scanner reaches further from its origin.


def box_corners(bounds: tuple[Array, Array]) -> Array:
    """The eight corners, (8, 3), of the box between a low and a high corner."""
    return np.array(list(product(*zip(*bounds, strict=True))))


@dataclass(frozen=True, eq=False)
class Grid:
    """A lattice of voxel centres. Arrays are indexed [k, j, i]; index vectors are (i, j, k)."""

    shape: tuple[int, ...]
    """That of its arrays."""
    origin: Array
    """The centre of voxel (0, 0, 0)."""
    axes: Array
    """3 x 3: the columns are the steps of i, j and k. They may be flipped, rotated or sheared."""

    @classmethod
    def aligned(cls, shape: tuple[int, ...], origin: ArrayLike, spacing: ArrayLike) -> Self:
        """A grid along the patient axes; `spacing` is one value or (x, y, z)."""
        steps = np.broadcast_to(np.asarray(spacing, float), 3)
        return cls(tuple(int(n) for n in shape), np.asarray(origin, float), np.diag(steps))

    @classmethod
    def covering(cls, low: ArrayLike, high: ArrayLike, spacing: ArrayLike) -> Self:
        """The smallest aligned grid round a box, with centres on multiples of `spacing`."""
        steps = np.asarray(spacing, float)
        first = np.floor(np.asarray(low) / steps)
        counts = np.ceil(np.asarray(high) / steps) - first + 1
        return cls.aligned(tuple(counts[::-1]), first * steps, steps)

    @property
    def spacing(self) -> Array:
        """The length of a step in i, j and k."""
        return np.asarray(np.linalg.norm(self.axes, axis=0))

    @property
    def voxel_mm3(self) -> float:
        """The volume of one voxel."""
        return abs(float(np.linalg.det(self.axes)))

    @property
    def bounds(self) -> tuple[Array, Array]:
        """The low and high corners of the box round the voxels' outer faces."""
        corners = self.to_world(box_corners((np.zeros(3), np.array(self.shape[::-1]))) - 0.5)
        return corners.min(axis=0), corners.max(axis=0)

    def to_world(self, index: ArrayLike) -> Array:
        """The LPS positions of (i, j, k) indices."""
        return np.asarray(np.asarray(index) @ self.axes.T + self.origin)

    def to_index(self, points: ArrayLike) -> Array:
        """The (i, j, k) indices of LPS positions."""
        return np.asarray((np.asarray(points) - self.origin) @ np.linalg.inv(self.axes).T)

    def contains(self, points: ArrayLike) -> Array:
        """Whether each point lies within the voxels' outer faces."""
        index = self.to_index(points)
        inside = (index >= -0.5) & (index <= np.array(self.shape[::-1]) - 0.5)
        return np.asarray(inside.all(axis=-1))

    def centres(self, where: Array | None = None) -> Array:
        """Voxel centres: all of them as (k, j, i, 3), or those of a mask as (n, 3)."""
        if where is None:
            k, j, i = (
                np.outer(range(n), step)
                for n, step in zip(self.shape, self.axes.T[::-1], strict=True)
            )
            plane = j[:, None] + (i + self.origin)
            # Adding whole rows is far quicker than adding three numbers at a time.
            rows = np.tile(k, len(i))[:, None] + plane.reshape(len(j), 3 * len(i))
            return np.asarray(rows.reshape(*self.shape, 3))
        return self.to_world(np.argwhere(where)[:, ::-1])

    def lattice_offset(self, other: "Grid") -> Array | None:
        """The whole (i, j, k) index of `other`'s first voxel, if it lies on this lattice."""
        offset = self.to_index(other.origin)
        drift = np.abs(np.linalg.solve(self.axes, other.axes) - np.eye(3)) @ other.shape[::-1]
        error = np.abs(offset - np.round(offset)) + drift
        return np.round(offset).astype(int) if error.max() < LATTICE_TOLERANCE_VOXELS else None

    def box_around(self, points: Array) -> tuple[slice, ...]:
        """The slices of an array that reach round (n, 3) points; empty where all lie outside."""
        index = self.to_index(points)[:, ::-1]
        limits = np.floor(index.min(axis=0)), np.ceil(index.max(axis=0)) + 1
        return tuple(map(slice, *np.clip(limits, 0, self.shape).astype(int)))

    def window(self, box: tuple[slice, ...]) -> "Grid":
        """The grid of `array[box]`."""
        ranges = [range(n)[part] for n, part in zip(self.shape, box, strict=True)]
        return Grid(
            tuple(len(r) for r in ranges),
            self.to_world([r.start for r in ranges[::-1]]),
            self.axes * [r.step for r in ranges[::-1]],
        )

    def subdivided(self, cuts: ArrayLike) -> "Grid":
        """The same box, with each voxel cut into a whole number of parts along i, j and k."""
        parts = np.broadcast_to(cuts, 3)
        shape = tuple(np.multiply(self.shape, parts[::-1]).tolist())
        return Grid(shape, self.to_world((1 / parts - 1) / 2), self.axes / parts)

    def shifted(self, shift_mm: ArrayLike) -> "Grid":
        """Moved by (x, y, z)."""
        return Grid(self.shape, self.origin + np.asarray(shift_mm), self.axes)


@dataclass(frozen=True, eq=False)
class Volume:
    """An image: a CT in HU, a dose in Gy, or a mask."""

    grid: Grid
    """Where the voxels lie."""
    values: Array
    """Indexed [k, j, i]."""

    def to_arrays(self, name: str = "") -> dict[str, Array]:
        """As every stored file holds an image. `name` tells apart several in one file."""
        parts = self.grid.origin, self.grid.axes, self.values
        return dict(zip(_array_keys(name), parts, strict=True))

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, Any], name: str = "") -> Self:
        origin, axes, values = (np.asarray(arrays[key]) for key in _array_keys(name))
        return cls(Grid(values.shape, origin, axes), values)

    def sample(self, points: ArrayLike, outside: float = np.nan, order: Literal[0, 1] = 1) -> Array:
        """Interpolate at points. Edge voxels hold to their outer faces; beyond is `outside`."""
        rows = np.reshape(points, (-1, 3))
        sampled, last = np.empty(len(rows)), np.array(self.grid.shape)[:, None] - 1
        for part, index in index_batches(self.grid, rows):
            inside = ((index >= -0.5) & (index <= last + 0.5)).all(axis=0)
            if order:
                sampled[part] = trilinear(self.values, index)
            else:
                nearest = np.fmin(np.fmax(index, 0), last) + 0.5
                sampled[part] = self.values[tuple(nearest.astype(np.intp))]
            sampled[part][~inside] = outside
        return sampled.reshape(np.shape(points)[:-1])

    def resampled(self, grid: Grid, outside: float = np.nan, order: int = 1) -> "Volume":
        """This image on another grid, as float32, with the edge rule of `sample`."""
        matrix = np.linalg.solve(self.grid.axes, grid.axes)[::-1, ::-1]
        offset = self.grid.to_index(grid.origin)[::-1]
        if order <= 1 and np.count_nonzero(matrix) == np.count_nonzero(matrix.diagonal()):
            lattice = zip(offset, matrix.diagonal(), grid.shape, strict=True)
            indices = [start + step * np.arange(count) for start, step, count in lattice]
            values = on_lattice(self.values, indices, order)
        else:
            from scipy import ndimage

            values = ndimage.affine_transform(
                self.values, matrix, offset, grid.shape, np.float32, order, mode="nearest"
            )
        index = np.ogrid[tuple(slice(n) for n in grid.shape)]
        for row, start, size in zip(matrix, offset, self.grid.shape, strict=True):
            position = sum(step * i for step, i in zip(row, index, strict=True) if step) + start
            if (beyond := (position < -0.5) | (position > size - 0.5)).any():
                np.copyto(values, outside, where=beyond)
        return Volume(grid, values)

    def window(self, box: tuple[slice, ...]) -> "Volume":
        return Volume(self.grid.window(box), self.values[box])

    def cropped(self, margin: int = 0) -> "Volume":
        return self.window(nonzero_box(self.values, margin))

    def padded(self, margin: int) -> "Volume":
        """This image with `margin` voxels of zeros on every side."""
        values = np.pad(self.values, margin)
        return Volume(Grid(values.shape, self.grid.to_world([-margin] * 3), self.grid.axes), values)

    def shifted(self, shift_mm: ArrayLike) -> "Volume":
        """Moved by (x, y, z)."""
        return Volume(self.grid.shifted(shift_mm), self.values)


def index_batches(grid: Grid, points: Array) -> Iterator[tuple[slice, Array]]:
    """Batches of (n, 3) points: which they are, and their (3, n) indices in array order."""
    inverse = np.linalg.inv(grid.axes)[::-1]
    for start in range(0, len(points), POINTS_AT_ONCE):
        part = slice(start, start + POINTS_AT_ONCE)
        yield part, inverse @ np.subtract(points[part].T, grid.origin[:, None], order="C")


def nonzero_box(values: Array, margin: int = 0) -> tuple[slice, ...]:
    """The box round the non-zero voxels, `margin` voxels wider where the array allows."""
    used = (np.flatnonzero(values.any(axis=others)) for others in ((1, 2), (0, 2), (0, 1)))
    return tuple(
        slice(max(n[0] - margin, 0), n[-1] + margin + 1) if n.size else slice(1) for n in used
    )


def _array_keys(name: str) -> tuple[str, str, str]:
    return (f"{name}.origin", f"{name}.axes", name) if name else ("origin", "axes", "values")
