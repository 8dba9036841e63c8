"""The beamlets that see the targets, and their weights as variables."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy import ndimage

from anatomyrt.arrays import Array
from anatomyrt.dose.engine.fields import Field
from anatomyrt.dose.engine.machines import Machine
from anatomyrt.dose.engine.operator import FluenceGrid
from anatomyrt.dose.optimisation.settings import SOLVER
from anatomyrt.errors import InputError


class FieldTooSmall(InputError):
    """The targets reach beyond what the collimator can open."""


def open_beamlets(
    fields: Sequence[Field], target_points: Array, machine: Machine
) -> tuple[FluenceGrid, Array]:
    """A grid on the leaves' boundaries, and which of its beamlets see the targets or a margin."""
    steps = np.array([SOLVER.beamlet_mm, SOLVER.beamlet_mm / 2])  # An HD120's narrowest leaf.
    margins = SOLVER.margin_beamlets * np.array([1, 2])
    points = np.ascontiguousarray(target_points.T, np.float32)
    cells = [
        np.floor(np.stack(f.project(points)[:2]) / steps[:, None]).astype("i2") for f in fields
    ]
    # The axis is included, since a jaw cannot pass far beyond it.
    low = np.min([c.min(axis=1) for c in cells], axis=0).clip(max=0) - margins
    high = np.max([c.max(axis=1) for c in cells], axis=0).clip(min=0) + margins + 1
    x, y = (np.arange(a, b + 1) * step for a, b, step in zip(low, high, steps, strict=True))
    leaves, widest = np.array(machine.boundaries_mm), max_opening_mm(machine)
    seen = np.zeros((len(fields), len(y) - 1, len(x) - 1), bool)
    for view, (columns, rows) in zip(seen, cells, strict=True):
        view[rows - low[1], columns - low[0]] = True
    seen = ndimage.maximum_filter(seen, (1, *(2 * margins[::-1] + 1)))
    if y[0] < leaves[0] or y[-1] > leaves[-1] or abs(x).max() > widest / 2:
        raise FieldTooSmall(
            f"The targets do not fit in {machine.name}'s field of {widest:g} by "
            f"{np.ptp(leaves):g} mm: plan them apart, or on another machine."
        )
    edges = leaves[np.searchsorted(leaves, y[0], "right") - 1 : np.searchsorted(leaves, y[-1]) + 1]
    overlaps = (edges[:-1, None] < y[1:]) & (edges[1:, None] > y[:-1])
    return FluenceGrid(x, edges), overlaps @ seen


def max_opening_mm(machine: Machine) -> float:
    """Along the leaves' travel. Across any more, the two banks could not meet."""
    return min(machine.field_mm, 2 * machine.leaf_span_mm - machine.min_gap_mm)


def jaws_round(usable: Array, grid: FluenceGrid, machine: Machine) -> Array:
    """x1, x2, y1 and y2 on the grid's edges, round one field's beamlets."""
    jaws = []
    for axis, edges, overtravel in (
        (0, grid.x_edges, machine.x_overtravel_mm),
        (1, grid.y_edges, machine.y_overtravel_mm),
    ):
        used = np.flatnonzero(usable.any(axis=axis))
        jaws.append(min(edges[used[0]], edges[edges <= overtravel][-1]))
        jaws.append(max(edges[used[-1] + 1], edges[edges >= -overtravel][0]))
    return np.array(jaws)


@dataclass(frozen=True, eq=False)
class Beamlets:
    """Each usable beamlet's monitor units, free of any leaf."""

    values: Array
    usable: Array
    typical_mu: float
    smoothing: float = 0.0
    """The weight of the mean square step between neighbours, relative to `typical_mu`."""

    @classmethod
    def uniform(cls, usable: Array, mu: float, smoothing: float = 0.0) -> Self:
        return cls(np.full(np.count_nonzero(usable), mu, np.float32), usable, mu, smoothing)

    @property
    def units(self) -> Array:
        return np.asarray(SOLVER.beamlet_unit * self.typical_mu)

    def at(self, values: Array) -> Self:
        return replace(self, values=values)

    def constrained(self) -> Self:
        return self.at(self.values.clip(0))

    def fluence(self) -> Array:
        fluence = np.zeros(self.usable.shape, np.float32)
        fluence[self.usable] = self.values
        return fluence

    def gradient(self, by_beamlet: Array) -> Array:
        return np.asarray(by_beamlet[self.usable])

    def roughness(self) -> tuple[Array, float]:
        usable, fluence = self.usable, self.fluence()
        pairs = [usable[:, 1:] & usable[:, :-1], usable[:, :, 1:] & usable[:, :, :-1]]
        bends = sum(
            np.diff(np.diff(fluence, axis=axis) * paired, axis=axis, prepend=0, append=0)
            for axis, paired in enumerate(pairs, 1)
        )
        stiffness = 2 * self.smoothing / len(self.values) / self.typical_mu**2
        return -stiffness * self.gradient(np.asarray(bends)), 8 * stiffness
