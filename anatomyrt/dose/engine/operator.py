"""Dose from fluence, and its adjoint, with no matrix of beamlets against voxels.

After Bortfeld, Schlegel and Rhein (Med Phys 20, 1993), each fluence is convolved with three kernels
in the isocentre plane. For each field, a point then takes six values from those planes, weighted by
depth dose and the inverse square law.
"""

from collections.abc import Sequence
from copy import copy
from dataclasses import dataclass
from functools import reduce
from itertools import accumulate
from typing import Any, Self

import numpy as np

from anatomyrt.arrays import CPU, Array, Device
from anatomyrt.dose.engine.fields import Field
from anatomyrt.dose.engine.kernels import BeamModel, Kernel, gaussian_spread
from anatomyrt.geometry.grid import Volume

REACH_MM = 150.0
"""Scatter is followed this far outside the fluence grid. Like the steps, a trade for speed."""
PLANE_STEPS = (1.0, 1.0, 2.5)
"""The spacing of each kernel's plane, in widths of the narrowest Gaussian."""
FINE_PLANE_STEPS = (0.5, 0.5, 1.25)  # For a final dose.
ARC_PLANE_STEPS = (1.0, 2.5, 5.0)  # For an operator of many fields, whose errors average out.
DEPTH_STEP_MM, MAX_DEPTH_MM = 0.1, 1200.0  # Of the table of depth doses.


@dataclass(frozen=True, eq=False)
class FluenceGrid:
    """Beamlets in the isocentre plane. A fluence is (field, y, x), in monitor units."""

    x_edges: Array
    y_edges: Array

    @property
    def x(self) -> Array:
        return np.asarray(self.x_edges[1:] + self.x_edges[:-1]) / 2

    @property
    def y(self) -> Array:
        return np.asarray(self.y_edges[1:] + self.y_edges[:-1]) / 2


class PencilBeam:
    """Fields traced through one patient to a set of points."""

    def __init__(
        self,
        model: BeamModel,
        fields: Sequence[Field],
        density: Volume,
        points: Array,
        device: Device = CPU,
        coarse: bool = False,
    ) -> None:
        """`coarse` is for the many fields of an arc: see `Field.depths_mm`."""
        xp = device.xp
        self.model, self.fields, self.device = model, fields, device
        self._plane_steps = ARC_PLANE_STEPS if coarse else PLANE_STEPS
        self._points = xp.asarray(np.ascontiguousarray(points.T, "f4"))
        self._depths = [field.depths_mm(density, self._points, device, coarse) for field in fields]

    def operator(
        self, grid: FluenceGrid, chosen: Array | None = None, interpolation: Any = None
    ) -> "DoseOperator":
        """For applying many times to some of the points, or to a sparse `interpolation` of them."""
        xp = self.device.xp
        planes = Planes(self.model, grid, len(self.fields), self._plane_steps, self.device)
        part = slice(None) if chosen is None else xp.asarray(chosen)
        stencil = [
            entry for n in range(len(self.fields)) for entry in self._stencil(planes, n, part)
        ]
        places, weights = (xp.stack(column).T.ravel() for column in zip(*stencil, strict=True))
        rows = xp.arange(0, len(places) + 1, len(stencil), dtype="i4")
        matrix = self.device.scipy("sparse").csr_matrix(
            (weights, places, rows), shape=(len(rows) - 1, planes.size)
        )
        return DoseOperator(planes, matrix, self.device, interpolation)

    def _stencil(self, planes: "Planes", number: int, part: Any) -> list[tuple[Any, Any]]:
        seen = self.fields[number].project(self._points[:, part], self.device)
        return planes.stencil(number, *seen, self._depths[number][part])


class DoseOperator:
    """The linear map from fluence to the dose at some points."""

    def __init__(self, planes: "Planes", matrix: Any, device: Device, interpolation: Any) -> None:
        self._planes, self._matrix, self._device = planes, matrix, device
        self._transpose = matrix.T.tocsr() if device.is_gpu else matrix.T
        self._interpolation = interpolation
        self._gains: Any = np.float32(1)

    def matched(self, fluence: Array, dose: Array, floor: float) -> Self:
        """Scaled so that a fluence gives this dose, at points before any interpolation.

        `floor` is added to both doses, which keeps the factors near one where they are low.
        """
        scaled = copy(self)
        scaled._gains = ((dose + floor) / (self._pencil_dose(fluence) + floor)).astype("f4")
        return scaled

    def scaled_like(self, other: "DoseOperator") -> Self:
        """With the factors that `matched` gave another operator for the same points."""
        scaled = copy(self)
        scaled._gains = other._gains
        return scaled

    def _pencil_dose(self, fluence: Array) -> Array:
        return self._device.to_host(self._matrix @ self._planes.forward(fluence))

    def forward(self, fluence: Array) -> Array:
        dose: Array = self._gains * self._pencil_dose(fluence)
        return dose if self._interpolation is None else np.asarray(self._interpolation @ dose)

    def adjoint(self, by_point: Array) -> Array:
        if self._interpolation is not None:
            by_point = self._interpolation.T @ by_point
        values = self._transpose @ self._device.xp.asarray(self._gains * by_point, "f4")
        return self._planes.adjoint(values)


class Planes:
    """Every field's fluence convolved with every kernel, end to end in one vector."""

    def __init__(
        self,
        model: BeamModel,
        grid: FluenceGrid,
        fields: int,
        steps: tuple[float, float, float],
        device: Device,
        source: Kernel | None = None,
    ) -> None:
        """`source` adds planes of the incident fluence, blurred by that kernel."""
        self._device, self._sad = device, np.float32(model.sad_mm)
        doses = model.depth_doses(np.arange(0, MAX_DEPTH_MM, DEPTH_STEP_MM))
        self._table = device.xp.asarray(doses, "f4")
        self._open = np.asarray(model.open_fluence(grid.x, grid.y), "f4")
        unit = min(model.kernels[0].sigmas_mm)
        spreads = [
            _spread(kernel, grid, unit * step)
            for kernel, step in zip(model.kernels, steps, strict=True)
        ]
        if source:
            spreads.append(_spread(source, grid, min(unit * steps[0], *source.sigmas_mm)))
        self._stacks: list[_PlaneStack] = []
        self.size = 0
        # Launching a product is what costs time on a GPU, so there all kernels share one.
        for group in [spreads] if device.is_gpu else [[spread] for spread in spreads]:
            self._stacks.append(_PlaneStack(group, fields, self.size, device))
            self.size = self._stacks[-1].part.stop
        self.kernels = [kernel for stack in self._stacks for kernel in stack.kernels]

    def stencil(self, field: int, x: Any, y: Any, along: Any, depths: Any) -> list[tuple[Any, Any]]:
        """The places that points read for one field, and their weights."""
        weights = self._weights(along, depths, self._falloff(x, y, along))
        primary, *scatter = self.kernels[:3]
        nearest = [(k.nearest(field, x, y), w) for k, w in zip(scatter, weights[1:], strict=True)]
        return primary.bilinear(field, x, y, weights[0]) + nearest

    def read(self, values: Any, x: Any, y: Any, along: Any, depths: Any) -> tuple[Any, Any]:
        """The first field's dose at points, and the fluence that would reach them in a vacuum."""
        falloff = self._falloff(x, y, along)
        weights = self._weights(along, depths, falloff)
        primary, *scatter = self.kernels[:3]
        dose = weights[0] * primary.interpolated(values, x, y)
        for kernel, weight in zip(scatter, weights[1:], strict=True):
            dose += weight * values.take(kernel.nearest(0, x, y))
        return dose, sum(falloff * k.interpolated(values, x, y) for k in self.kernels[3:])

    def _falloff(self, x: Any, y: Any, along: Any) -> Any:
        return self._sad**4 / (along * along * (self._sad**2 + x * x + y * y))

    def _weights(self, along: Any, depths: Any, falloff: Any) -> Any:
        steps = (depths / DEPTH_STEP_MM + 0.5).astype("i4")
        weights = self._table.take(steps.clip(0, self._table.shape[1] - 1), axis=1) * falloff
        weights[2] *= along / self._sad  # Far scatter grows with the field's size at the point.
        return weights

    def forward(self, fluence: Array) -> Any:
        xp = self._device.xp
        incident = xp.asarray(np.asarray(fluence, "f4") * self._open)
        values = xp.empty(self.size, "f4")
        for stack in self._stacks:
            stack.forward(incident, values)
        return values

    def adjoint(self, values: Any) -> Array:
        total = reduce(self._device.xp.add, (stack.adjoint(values) for stack in self._stacks))
        return np.asarray(self._device.to_host(total) * self._open)


@dataclass(frozen=True, eq=False)
class _Spread:
    """How one kernel spreads beamlets over the nodes of its plane, whose border is zero."""

    across: Array
    down: Array
    """Each is (beamlet, Gaussian, node)."""
    first_mm: tuple[np.float32, ...]
    step_mm: np.float32


def _spread(kernel: Kernel, grid: FluenceGrid, step: float) -> _Spread:
    # Interpolation blurs with a variance of step² / 6, so the Gaussians are narrowed by that.
    sigmas = np.sqrt(np.square(kernel.sigmas_mm) - step**2 / 6)
    reach = min(3 * sigmas.max(), REACH_MM) + step
    spreads, first = [], []
    for edges in (grid.x_edges, grid.y_edges):
        nodes = np.arange(edges[0] - reach, edges[-1] + reach + step, step)
        spread = np.stack([gaussian_spread(edges, nodes, sigma) for sigma in sigmas], axis=1)
        spread[spread < 1e-7] = spread[..., [0, -1]] = 0
        spreads.append(spread)
        first.append(np.float32(nodes[0]))
    down = spreads[1] * np.array(kernel.shares)[:, None]
    return _Spread(spreads[0], down, tuple(first), np.float32(step))


class _PlaneStack:
    """Planes one below another. Gaussians separate, so convolving is two matrix products."""

    def __init__(self, spreads: Sequence[_Spread], fields: int, start: int, device: Device) -> None:
        gaussians = list(accumulate((s.down.shape[1] for s in spreads), initial=0))
        tops = list(accumulate((s.down.shape[2] for s in spreads), initial=0))
        height, width = tops[-1], max(s.across.shape[-1] for s in spreads)
        across = np.zeros((len(spreads[0].across), gaussians[-1], width), "f4")
        down = np.zeros((len(spreads[0].down), gaussians[-1], height), "f4")
        self._xp, self._shape = device.xp, (fields, height, width)
        self.part = slice(start, start + fields * height * width)
        self.kernels = []
        for n, spread in enumerate(spreads):
            own = slice(gaussians[n], gaussians[n + 1])
            across[:, own, : spread.across.shape[-1]] = spread.across
            down[:, own, tops[n] : tops[n + 1]] = spread.down
            self.kernels.append(_KernelPlanes(spread, self._shape, start + tops[n] * width, device))
        self._across = self._xp.asarray(across.reshape(len(across), -1))
        # Views on the CPU; on a GPU, the copies that CuPy would otherwise make for each product.
        each = np.broadcast_to(down.reshape(-1, height), (fields, down.size // height, height))
        self._down, self._up = self._xp.asarray(each.mT), self._xp.asarray(each)

    def forward(self, fluence: Any, values: Any) -> None:
        rows = fluence.reshape(-1, fluence.shape[-1]) @ self._across
        rows = rows.reshape(self._shape[0], -1, self._shape[2])
        self._xp.matmul(self._down, rows, out=values[self.part].reshape(self._shape))

    def adjoint(self, values: Any) -> Any:
        rows = self._up @ values[self.part].reshape(self._shape)
        fluence = rows.reshape(-1, self._across.shape[1]) @ self._across.T
        return fluence.reshape(self._shape[0], -1, len(self._across))


class _KernelPlanes:
    """Where positions fall in one kernel's planes, which begin at `start` in a stack."""

    def __init__(self, spread: _Spread, shape: tuple[int, ...], start: int, device: Device) -> None:
        self._spread, self._shape, self._start, self._xp = spread, shape, start, device.xp

    def nearest(self, field: int, x: Any, y: Any) -> Any:
        column, row = self._index(x, y)
        return self._place(field, column + 0.5, row + 0.5)

    def bilinear(self, field: int, x: Any, y: Any, weights: Any) -> list[tuple[Any, Any]]:
        column, row = self._index(x, y)
        place = self._place(field, column, row)
        right, lower = column - self._xp.floor(column), (row - self._xp.floor(row)) * weights
        return [
            (place + (offset + side), part * share)
            for offset, part in ((0, weights - lower), (self._shape[2], lower))
            for side, share in enumerate((1 - right, right))
        ]

    def interpolated(self, values: Any, x: Any, y: Any) -> Any:
        """In the first field's plane."""
        column, row = self._index(x, y)
        place = self._place(0, column, row).astype("i8")
        right, lower = column - self._xp.floor(column), row - self._xp.floor(row)
        a, b, c, d = (values[n:].take(place) for n in (0, 1, self._shape[2], self._shape[2] + 1))
        a += right * (b - a)
        return a + lower * (c + right * (d - c) - a)

    def _index(self, x: Any, y: Any) -> list[Any]:
        spread = self._spread
        sizes = spread.across.shape[-1], spread.down.shape[-1]
        return [
            ((position - first) / spread.step_mm).clip(0, size - 1.0001)
            for position, first, size in zip((x, y), spread.first_mm, sizes, strict=True)
        ]

    def _place(self, field: int, column: Any, row: Any) -> Any:
        _, height, width = self._shape
        first = self._start + field * height * width
        return row.astype("i4") * width + column.astype("i4") + first
