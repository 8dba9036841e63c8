"""The fluence between pairs of leaves or jaws, which may stop anywhere within a beamlet."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from anatomyrt.arrays import Array
from anatomyrt.dose.engine.operator import FluenceGrid


@dataclass(frozen=True, eq=False)
class Openings:
    grid: FluenceGrid
    """Its columns are evenly spaced."""
    left_mm: Array
    right_mm: Array
    """In the isocentre plane, as (field, moment, row). A jaw needs only one row."""

    @cached_property
    def sides(self) -> list[tuple[Array, Array]]:
        """For each side: a flat index by (field, row, edge) of its beamlet, and how far into it."""
        edges, fields, rows = self.grid.x_edges, len(self.left_mm), len(self.grid.y)
        row_starts = np.arange(fields * rows).reshape(fields, 1, rows) * len(edges)
        sides = []
        for side in (self.left_mm, self.right_mm):
            position = (side - edges[0]) / (edges[1] - edges[0])
            column = position.astype(int).clip(0, len(edges) - 2)
            sides.append((row_starts + column, position - column))
        return sides

    def fluence(self, mu: Array) -> Array:
        """As (field, y, x), from the monitor units through each opening."""
        shape = len(self.left_mm), len(self.grid.y), len(self.grid.x_edges)
        steps = np.zeros(np.prod(shape))
        for signed_mu, (places, into) in zip((mu, -mu), self.sides, strict=True):
            steps += np.bincount(places.ravel(), (signed_mu * (1 - into)).ravel(), steps.size)
            steps += np.bincount(places.ravel() + 1, (signed_mu * into).ravel(), steps.size)
        return np.asarray(steps.reshape(shape).cumsum(axis=2)[..., :-1].clip(0))
