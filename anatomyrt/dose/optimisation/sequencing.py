"""Step-and-shoot segments: cut from a fluence by a leaf sweep, and turned back into one."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from scipy import ndimage

from anatomyrt.arrays import Array
from anatomyrt.dose.engine.machines import Machine
from anatomyrt.dose.engine.openings import Openings
from anatomyrt.dose.engine.operator import FluenceGrid
from anatomyrt.dose.optimisation.beamlets import jaws_round
from anatomyrt.dose.optimisation.settings import SOLVER


@dataclass(frozen=True, eq=False)
class Segments:
    """Every field has the same number of segments. Monitor units are for the whole course."""

    grid: FluenceGrid
    """Its rows are the leaf pairs."""
    left_mm: Array
    right_mm: Array
    """Leaf tips in the isocentre plane, as (field, segment, row)."""
    mu: Array
    """As (field, segment)."""
    jaws_mm: Array
    """For each field: x1, x2, y1, y2. They lie on the grid's edges."""
    transmission: float
    own_x_jaws_mm: Array | None = None
    """As (field, segment, 2), where they lie inside the field's. They stop only leakage."""

    @property
    def rows(self) -> Array:
        """Which leaf pairs lie between each field's jaws."""
        y1, y2 = self.jaws_mm.T[2:, :, None]
        return np.asarray((y1 < self.grid.y) & (y2 > self.grid.y))

    @property
    def is_open(self) -> Array:
        return np.asarray((self.right_mm > self.left_mm).any(axis=2) & (self.mu > 0))

    def split(self, parts: int) -> Self:
        """On a grid with every column divided."""
        return replace(self, grid=split_columns(self.grid, parts))

    def fluence(self) -> Array:
        """Monitor units through each beamlet, with what leaks through the leaves."""
        direct = self._openings.fluence(self.mu[..., None])
        leak = self.transmission * (self.mu[:, None] @ self._leaking)
        return np.asarray(((1 - self.transmission) * direct + leak) * self._unblocked, np.float32)

    def gradients(self, by_beamlet: Array) -> tuple[Array, Array, Array]:
        """From the gradient by fluence, those by the left tips, the right tips and the MU."""
        by_beamlet = by_beamlet * self._unblocked
        slopes = np.pad((1 - self.transmission) * by_beamlet, ((0, 0), (0, 0), (0, 1)))
        before = (slopes.cumsum(axis=2) - slopes).ravel()
        (left, left_into), (right, right_into) = self._openings.sides
        at_left, at_right = slopes.take(left), slopes.take(right)
        between = before[right] + right_into * at_right - before[left] - left_into * at_left
        leaked = (self._leaking @ by_beamlet.sum(axis=1)[..., None])[..., 0]
        by_mu = between.sum(axis=2) + self.transmission * leaked
        # Interpolated, so that it does not jump as a tip passes from one beamlet to the next.
        per_mm = self.mu[..., None] / np.diff(self.grid.x_edges[:2])
        by_left, by_right = (
            per_mm * (own + abs(into - 0.5) * (slopes.take(at + np.where(into < 0.5, -1, 1)) - own))
            for own, (at, into) in zip((at_left, at_right), self._openings.sides, strict=True)
        )
        return -by_left, by_right, by_mu

    @cached_property
    def _unblocked(self) -> Array:
        x1, x2 = self.jaws_mm.T[:2, :, None]
        columns = (x1 < self.grid.x) & (x2 > self.grid.x)
        return np.asarray(self.rows[:, :, None] & columns[:, None])

    @cached_property
    def _leaking(self) -> Array:
        """Which columns lie between each segment's own jaws."""
        if (jaws := self.own_x_jaws_mm) is None:
            return np.ones((*self.mu.shape, len(self.grid.x)))
        return np.asarray((jaws[..., :1] < self.grid.x) & (jaws[..., 1:] > self.grid.x), float)

    @cached_property
    def _openings(self) -> Openings:
        return Openings(self.grid, self.left_mm, self.right_mm)


def split_columns(grid: FluenceGrid, parts: int) -> FluenceGrid:
    first, last = grid.x_edges[[0, -1]]
    return FluenceGrid(np.linspace(first, last, len(grid.x) * parts + 1), grid.y_edges)


def sequence(
    fluence: Array, usable: Array, grid: FluenceGrid, count: int, machine: Machine
) -> Segments:
    """Sweep the leaves from left to right, and stop them at `count` evenly spaced moments."""
    fields, rows, _ = fluence.shape
    left, right = np.zeros((2, fields, count, rows))
    mu, jaws = np.zeros((fields, count)), np.zeros((fields, 4))
    for field in range(fields):
        used_rows = np.flatnonzero(usable[field].any(axis=1))
        jaws[field] = jaws_round(usable[field], grid, machine)
        total = sweep_mu(fluence[field, used_rows])
        mu[field] = total / count
        tips = swept_tips(fluence[field, used_rows], grid.x_edges, total, count)
        left[field][:, used_rows], right[field][:, used_rows] = tips
    x1, x2 = jaws.T[:2, :, None, None]
    return Segments(grid, left.clip(x1, x2), right.clip(x1, x2), mu, jaws, machine.transmission)


def sweep_mu(profiles: Array) -> float:
    """The monitor units in which the leaves can give most of these rows' fluences."""
    return float(np.percentile(_closing_mu(profiles)[:, -1], SOLVER.swept_percent))


def _closing_mu(profiles: Array) -> Array:
    """The monitor units at which the trailing leaf covers each beamlet."""
    return np.asarray(np.diff(profiles, prepend=0).clip(0).cumsum(axis=-1))


def swept_tips(profiles: Array, edges: Array, total_mu: float, count: int) -> tuple[Array, Array]:
    """Each bank's tips as (segment, row), from the rows' fluences."""
    for _ in range(SOLVER.max_smoothing_passes):
        smoothed = ndimage.convolve1d(profiles, [0.25, 0.5, 0.25]) * (profiles > 0)
        profiles = np.where(_closing_mu(profiles)[:, -1:] > total_mu, smoothed, profiles)
    closing = _closing_mu(profiles)
    ends = closing[:, -1]
    moments = (np.arange(count)[:, None] + 0.5) * total_mu / count - (total_mu - ends) / 2
    during = moments.clip(ends * 1e-4, ends * (1 - 1e-4))[..., None]
    left = edges[(closing <= during).sum(axis=2)]
    right = edges[(closing - profiles <= during).sum(axis=2)]
    return np.where(moments > ends, right, left), np.where(moments < 0, left, right)
