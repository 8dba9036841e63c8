"""Triangle meshes and point clouds, in LPS millimetres."""

from dataclasses import dataclass, field

import numpy as np

from anatomyrt.arrays import Array

DEFAULT_VERTICES = 1500
"""In a mesh that we make. Our choice: the motion paper does not give its meshes' size."""
OBLIQUE = (0.5377, 0.6119, 0.5801)
"""An arbitrary direction that no normal or edge is likely to lie along."""


@dataclass(frozen=True, eq=False)
class Surface:
    """Triangles wind anticlockwise seen from outside. A point cloud has none."""

    vertices: Array
    """(n, 3), in LPS millimetres."""
    triangles: Array = field(default_factory=lambda: np.empty((0, 3), np.int64))
    """(m, 3) indices of vertices."""

    def with_vertices(self, vertices: Array) -> "Surface":
        """The same triangles, on moved vertices."""
        return Surface(vertices, self.triangles)

    @property
    def area_vectors(self) -> Array:
        """Each triangle's outward normal, scaled by its area."""
        a, b, c = self.vertices.take(self.triangles.T, 0)
        return np.asarray(np.cross(b - a, c - a) / 2)

    @property
    def area_mm2(self) -> float:
        """Of all its triangles."""
        return float(np.linalg.norm(self.area_vectors, axis=1).sum())

    @property
    def normals(self) -> Array:
        """Unit outward normals at the vertices."""
        corners, vectors = self.triangles.ravel(), np.repeat(self.area_vectors, 3, axis=0)
        sums = np.stack([np.bincount(corners, v, len(self.vertices)) for v in vectors.T], axis=1)
        return np.asarray(sums / np.maximum(np.linalg.norm(sums, axis=1, keepdims=True), 1e-12))

    @property
    def volume_cc(self) -> float:
        """The volume inside a closed surface."""
        return float(self._cones()[0].sum()) / 1000

    @property
    def centre_of_mass(self) -> Array:
        """The centroid of the volume inside a closed surface."""
        volumes, centroids = self._cones()
        return np.asarray(volumes @ centroids / volumes.sum())

    def _cones(self) -> tuple[Array, Array]:
        """Signed volumes and centroids of the tetrahedra from the mean vertex to each triangle."""
        apex = self.vertices.mean(axis=0)
        a, b, c = (self.vertices - apex).take(self.triangles.T, 0)
        return np.einsum("ij,ij->i", a, np.cross(b, c)) / 6, apex + (a + b + c) / 4
