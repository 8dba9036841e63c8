"""The final dose, with electron transport and scatter in heterogeneous tissue.

The commissioned pencil beam gives the dose in the patient filled with water. Collapsed cones give
the ratio of her own dose to that, so their errors largely cancel, and water is left as it is.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import ndimage

from anatomyrt.arrays import CPU, Array, Device
from anatomyrt.dose.engine.cones import point_kernels
from anatomyrt.dose.engine.fields import CPU_BLOCK, Field
from anatomyrt.dose.engine.kernels import BeamModel, Kernel
from anatomyrt.dose.engine.operator import (
    DEPTH_STEP_MM,
    FINE_PLANE_STEPS,
    MAX_DEPTH_MM,
    FluenceGrid,
    Planes,
)
from anatomyrt.geometry.grid import Volume, nonzero_box
from anatomyrt.progress import Progress, silent

SAME_DENSITY = 1e-3  # One Hounsfield unit.
MAX_SOURCES, MAX_COPLANAR_SOURCES = 16, 9
"""More fields are transported as this many mixtures of them, which changes a dose by under 1%."""
MAX_KEPT_FIELDS = 24  # As many as a step-and-shoot plan has; their depths are traced once.
SCATTER_SPACING_MM = 8.0  # Scattered photons travel ten times further and more.
ELECTRON_REACH_MM = 30.0  # Beyond the fields; 8 mm of water, in lung.
SMOOTHING_MM = 12.0  # Wider than a penumbra in water.
SPECTRUM_DEPTHS_MM = (50, 150)  # The primary's attenuation between these picks the kernels.
SLOPE_SPAN_MM = 50  # Ours. Its slope beyond the build-up is read over this depth.
SOURCE_BLUR_MM, VOXEL_BLUR = 1.0, 0.4
"""Kerma is blurred by about a source's sigma, or by this share of a voxel against aliasing."""
MIN_DOSE = 1e-3
"""Of the maximum. The ratio fades to one where the dose is lower."""


@dataclass(frozen=True, eq=False)
class Fluences:
    """Fields that share a grid, and the monitor units through each, as (field, y, x)."""

    fields: Sequence[Field]
    grid: FluenceGrid
    mu: Array
    is_arc: bool = False
    """Neighbouring fields average out each other's errors, so they are traced more coarsely."""

    def lights(self, points: Array, share: float) -> Array:
        """Which of (n, 3) points get more than this share of some field's highest fluence."""
        lit = np.zeros(len(points), bool)
        for field, mu in zip(self.fields, self.mu, strict=True):
            x, y, _ = field.project(points.T)
            places = np.searchsorted(self.grid.y_edges, y), np.searchsorted(self.grid.x_edges, x)
            lit |= np.pad(mu > share * mu.max(), 1)[places]
        return lit


class DoseEngine:
    """One patient, for any fields. `body` includes her lungs and cavities."""

    def __init__(
        self, model: BeamModel, density: Volume, body: Array, where: Array, device: Device = CPU
    ) -> None:
        """The dose is computed in the voxels `where`, and in any that hold matter."""
        xp = device.xp
        self.model, self.device, self._grid = model, device, density.grid
        own = np.asarray(density.values, "f4")
        # The outermost voxels keep their density, which places the skin within them.
        water = np.where(ndimage.minimum_filter(body, 3), np.float32(1), own)
        self._is_water = bool(abs(own - water).max() <= SAME_DENSITY)
        self._media = np.stack([water, own])
        # One trace gives both depths, as the two parts of a complex number.
        traced = water if self._is_water else (water + 1j * own).astype("c8")
        self._traced = Volume(self._grid, xp.asarray(traced))
        self._where = where | (own > 0)
        self._points = xp.asarray(np.ascontiguousarray(self._grid.centres(self._where).T, "f4"))
        self._depths: dict[bytes, Any] = {}
        before, after = model.depth_doses(SPECTRUM_DEPTHS_MM)[0].clip(1e-12)
        attenuation = float(np.log(before / after) / np.ptp(SPECTRUM_DEPTHS_MM))
        self._kernels = point_kernels(model.energy_mv, attenuation)

    def dose(self, groups: Sequence[Fluences], progress: Progress = silent) -> Volume:
        """In Gy, on the density's grid."""
        xp, count = self.device.xp, self._points.shape[1]
        fields = [field for group in groups for field in group.fields]
        in_water = xp.zeros(count, "f4")
        if not self._is_water:
            mixtures, weights = self._mixtures(fields)
            kerma = _Sources(mixtures, count, xp)
        for number, (dose, released) in enumerate(self._each_field(groups)):
            progress(0.9 * number / len(fields), "Computing the dose")
            in_water += dose
            if not self._is_water:
                kerma.add(released)
        values = self._on_grid(in_water)
        if not self._is_water and values.any():
            progress(0.9, "Transporting electrons and scatter")
            cones = self._transported(self._on_grid(kerma.total()), *weights)
            values = self._corrected(values, cones)
        return Volume(self._grid, self.device.to_host(values))

    def _each_field(self, groups: Sequence[Fluences]) -> Iterator[tuple[Any, Any]]:
        """At every point: a field's dose in water, and its kerma in water and in the patient."""
        xp, model, count = self.device.xp, self.model, self._points.shape[1]
        attenuation = xp.asarray(_primary_kerma(model), "f4")
        sigma_mm = max(SOURCE_BLUR_MM, VOXEL_BLUR * float(self._grid.spacing.max()))
        source = None if self._is_water else Kernel((sigma_mm,), (1,), ())
        block = count if self.device.is_gpu else CPU_BLOCK // 4
        for group in groups:
            planes = Planes(model, group.grid, 1, FINE_PLANE_STEPS, self.device, source)
            for field, mu in zip(group.fields, group.mu, strict=True):
                values, depths = planes.forward(mu[None]), self._depths_of(field, group.is_arc)
                dose, kerma = xp.empty(count, "f4"), xp.empty((2, count), "f4")
                for first in range(0, count, block):
                    part = slice(first, first + block)
                    seen = field.project(self._points[:, part], self.device)
                    dose[part], incident = planes.read(values, *seen, depths[part].real)
                    if not self._is_water:
                        for medium, depth in enumerate((depths[part].real, depths[part].imag)):
                            steps = (depth / DEPTH_STEP_MM).astype("i4")
                            steps = xp.minimum(steps, len(attenuation) - 1)
                            kerma[medium, part] = incident * attenuation.take(steps)
                yield dose, kerma

    def _depths_of(self, field: Field, is_arc: bool) -> Any:
        place = np.r_[field.axes.ravel(), field.source_mm].tobytes()
        if place in self._depths:
            return self._depths[place]
        depths = field.depths_mm(self._traced, self._points, self.device, coarse=is_arc)
        if not is_arc and len(self._depths) < MAX_KEPT_FIELDS:
            self._depths[place] = depths
        return depths

    def _on_grid(self, by_point: Any) -> Any:
        xp = self.device.xp
        values = xp.zeros((*by_point.shape[:-1], *self._grid.shape), "f4")
        places = xp.asarray(np.flatnonzero(self._where))
        rows = values.reshape(-1, self._where.size), by_point.reshape(-1, len(places))
        for row, given in zip(*rows, strict=True):
            row[places] = given
        return values

    def _mixtures(self, fields: Sequence[Field]) -> tuple[Array, list[Array]]:
        """Sources as (source, field), the first their plain sum; and each kernel's weights."""
        weights = [kernel.weights(fields, self._grid.axes) for kernel in self._kernels]
        table = np.hstack(weights)
        patterns = np.linalg.svd(table - table.mean(axis=0), full_matrices=False)[0]
        is_coplanar = np.linalg.matrix_rank([field.axes[2] for field in fields], 1e-3) < 3
        count = min(len(fields), MAX_COPLANAR_SOURCES if is_coplanar else MAX_SOURCES)
        patterns = patterns.T[: count - 1]
        mixtures = np.vstack([np.ones(len(fields)), patterns])
        unmixed = np.linalg.pinv(mixtures, 1e-6).T
        return mixtures, [unmixed @ each for each in weights]

    def _transported(self, kerma: Any, by_electrons: Array, by_scatter: Array) -> Any:
        """The collapsed cones' dose in both media, from (source, medium, k, j, i) kerma."""
        xp, device, spacing = self.device.xp, self.device, self._grid.spacing
        (electrons, scatter), axes = self._kernels, self._grid.axes
        media, dose = xp.asarray(self._media), kerma[0].copy()
        lit = device.to_host(dose[0] > MIN_DOSE * dose[0].max())
        box = (..., *nonzero_box(lit, int(ELECTRON_REACH_MM / spacing.min())))
        dose[box] = electrons.dose(kerma[box], by_electrons, media[box], axes, device)
        factor = max(round(SCATTER_SPACING_MM / spacing.max()), 1)
        mass = _block_means(media, factor, xp)
        coarse = xp.stack([_block_means(source * media, factor, xp) for source in kerma])
        coarse /= xp.maximum(mass, 1e-6)
        scattered = scatter.dose(coarse, by_scatter, mass, factor * axes, device)
        dose += _interpolated(scattered, factor, self._grid.shape, xp)
        return xp.maximum(dose, 0) * xp.asarray(self._where)

    def _corrected(self, pencil: Any, cones: Any) -> Any:
        xp = self.device.xp
        floor = MIN_DOSE * cones[0].max()
        in_water, own = cones + floor
        sharp = pencil / in_water
        # The two methods' penumbras differ a little in water. Lung would blur that away.
        size = 2 * np.round(SMOOTHING_MM / 2 / self._grid.spacing[::-1]).astype(int) + 1
        blur = self.device.scipy("ndimage").uniform_filter
        soft = blur(pencil, tuple(size)) / xp.maximum(blur(in_water, tuple(size)), floor)
        water, density = xp.asarray(self._media)
        lightness = (water - density).clip(0, 1)
        return xp.maximum(own * (sharp + lightness * (soft - sharp)), 0)


class _Sources:
    """Sums fields' kerma into mixtures, several fields to a matrix product."""

    def __init__(self, mixtures: Array, points: int, xp: Any) -> None:
        self._mixtures, self._xp = xp.asarray(mixtures, "f4"), xp
        self._sums = xp.zeros((len(mixtures), 2 * points), "f4")
        self._waiting: list[Any] = []
        self._done = 0

    def add(self, kerma: Any) -> None:
        self._waiting.append(kerma.ravel())
        if len(self._waiting) == len(self._sums):
            self.total()

    def total(self) -> Any:
        """As (source, medium, point)."""
        mixtures = self._mixtures[:, self._done : self._done + len(self._waiting)]
        size = self._sums.shape[1]
        block = CPU_BLOCK // 4 if self._xp is np else size
        for first in range(0, size if self._waiting else 0, block):
            part = slice(first, first + block)
            self._sums[:, part] += mixtures @ self._xp.stack([k[part] for k in self._waiting])
        self._done, self._waiting = self._done + len(self._waiting), []
        return self._sums.reshape(len(self._sums), 2, -1)


def _primary_kerma(model: BeamModel) -> Array:
    """By depth: the primary kernel's depth dose, carried back to the surface with no build-up."""
    depths = np.arange(0, MAX_DEPTH_MM, DEPTH_STEP_MM)
    doses = model.depth_doses(depths)[0].clip(1e-12)
    settled = min(2 * int(doses.argmax()), len(doses) // 4)
    span = int(SLOPE_SPAN_MM / DEPTH_STEP_MM)
    growth = (doses[settled] / doses[settled + span]) ** (1 / span)
    doses[:settled] = doses[settled] * growth ** np.arange(settled, 0, -1)
    return np.asarray(doses)


def _block_means(values: Any, factor: int, xp: Any) -> Any:
    """Over cubes of the last three axes, with zeros beyond the ends."""
    for axis in (-3, -2, -1):
        moved = xp.moveaxis(values, axis, 0)
        total = moved[::factor].copy(order="K")
        for offset in range(1, factor):
            total[: len(moved[offset::factor])] += moved[offset::factor]
        values = xp.moveaxis(total, 0, axis)
    return values / factor**3


def _interpolated(values: Any, factor: int, shape: tuple[int, ...], xp: Any) -> Any:
    """From the cubes of `_block_means` back to the voxels."""
    for size in shape:
        cubes = values.shape[1]
        places = (np.arange(size) + 0.5) / factor - 0.5
        hats = [np.interp(places, np.arange(cubes), row) for row in np.eye(cubes)]
        values = xp.tensordot(values, xp.asarray(np.array(hats, "f4")), (1, 0))
    return values
