"""The points at which the optimiser reads each structure's dose.

A planning system interpolates the dose grid out to a structure's surface, where a target is
coldest and an organ hottest. Voxel centres miss that rim, so it gets points of its own.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import product
from typing import Self

import numpy as np
from scipy import sparse

from anatomyrt.arrays import Array
from anatomyrt.dose.optimisation.objectives import Region, Sample
from anatomyrt.geometry.grid import Grid
from anatomyrt.geometry.structure import Structure
from anatomyrt.planning.autoplan.settings import SAMPLING


@dataclass(frozen=True, eq=False)
class Rim:
    """The part of a structure that lies in some voxels at its surface."""

    voxels: Array
    """A mask over the voxels that have a dose."""
    point_voxels: Array
    """The number of the voxel that each point is in."""
    volumes_cc: Array
    interpolation: sparse.csr_array
    """From the voxels' dose to the points'."""

    @classmethod
    def of(
        cls, structure: Structure, grid: Grid, computed: Array, voxels: Array, max_points: int
    ) -> Self:
        """`computed` marks the voxels that have a dose, and `voxels` the rim's among those."""
        numbers = np.full(grid.shape, -1, np.int32)
        numbers[computed] = np.arange(len(voxels))

        def number_at(index: Array) -> Array:
            return np.asarray(numbers.take(np.ravel_multi_index(index.T, grid.shape, mode="clip")))

        per_voxel = min(SAMPLING.rim_points_per_voxel, max_points / max(int(voxels.sum()), 1))
        count = per_voxel * structure.volume_cc * 1000 / grid.voxel_mm3
        points, volumes_mm3 = structure.sample(int(np.clip(count, *SAMPLING.drawn_points)))
        index = grid.to_index(points)[:, ::-1]
        point_voxels = number_at(np.round(index).astype(int))
        kept = (point_voxels >= 0) & voxels[point_voxels] & (volumes_mm3 > 0)
        index, point_voxels = index[kept], point_voxels[kept]
        corners = np.floor(index).astype(int)[:, None] + list(product((0, 1), repeat=3))
        weights = (1 - abs(index[:, None] - corners)).prod(axis=2).astype(np.float32)
        around = number_at(corners.reshape(-1, 3)).reshape(-1, 8)
        around = np.where(around < 0, point_voxels[:, None], around)
        matrix = sparse.csr_array(
            (weights.ravel(), around.ravel(), np.arange(0, around.size + 1, 8)),
            shape=(len(point_voxels), len(voxels)),
        )
        return cls(voxels, point_voxels, volumes_mm3[kept] / 1000, matrix)


class DosePoints:
    """A sample of voxel centres, followed by the points of each rim."""

    def __init__(
        self, sample: Sample, occupancies: Mapping[str, Array], rims: Mapping[str, Rim]
    ) -> None:
        self.sample, self._occupancies, self._rims = sample, occupancies, rims
        voxels = len(next(iter(occupancies.values())))
        centres = sparse.eye_array(voxels, dtype=np.float32, format="csr")[sample.chosen]
        parts = [centres, *(rim.interpolation for rim in rims.values())]
        matrix = sparse.vstack(parts, format="csr")
        self._starts = dict(zip(rims, np.cumsum([p.shape[0] for p in parts]), strict=False))
        self.voxels: Array = np.unique(matrix.indices)
        """Those whose dose is needed."""
        self.interpolation = matrix[:, self.voxels]

    def region(self, name: str, where: Array | None = None) -> Region:
        """A structure, or its part in the voxels `where`."""
        rim = self._rims[name]
        where = np.ones_like(rim.voxels) if where is None else where
        inner = self.sample.region(self._occupancies[name] * (where & ~rim.voxels))
        outer = np.flatnonzero(where[rim.point_voxels])
        return Region(
            np.r_[inner.places, self._starts[name] + outer],
            np.r_[inner.volumes_cc, rim.volumes_cc[outer]],
        )

    def peak_region(self, name: str, mask: Array) -> Region:
        """For a structure's maximum. Its rim's points are too few to find a hot voxel there."""
        whole, centres = self.region(name), self.sample.region(mask & self._rims[name].voxels)
        return Region(
            np.r_[whole.places, centres.places], np.r_[whole.volumes_cc, centres.volumes_cc]
        )
