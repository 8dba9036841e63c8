"""Distances between surfaces, measured to their triangles rather than to their vertices."""

from dataclasses import dataclass

import numpy as np
from scipy.spatial import KDTree

from anatomyrt.arrays import Array
from anatomyrt.geometry.surface import OBLIQUE, Surface
from anatomyrt.geometry.topology import subdivided, without_unused

CANDIDATES = 8  # The triangles, nearest by their centres, that are measured for each point.
POINTS_PER_BATCH = 2000  # Bounds memory.
MIN_TRIANGLES = 1500  # Coarser meshes are cut, so that their faces are sampled too.


@dataclass(frozen=True)
class SurfaceDistances:
    hausdorff_mm: float
    """The furthest that either surface lies from the other (Eq. 13 of the motion paper)."""
    hd95_mm: float
    """The larger of the two directions' 95th percentiles, by area."""
    mean_surface_distance_mm: float
    """Over the area of both surfaces."""


def surface_distances(first: Surface, second: Surface) -> SurfaceDistances:
    """How far apart two meshes or point clouds are, open or closed."""
    first, second = _evenly_cut(first), _evenly_cut(second)
    largest, percentiles, total, area = 0.0, [], 0.0, 0.0
    meshes = len(first.triangles) > 0 and len(second.triangles) > 0
    for origin, other in ((first, second), (second, first)):
        points, weights = _samples(origin)
        gaps = _distances(points, other)
        weights = weights if meshes else weights / weights.sum()
        largest = max(largest, float(gaps.max()))
        percentiles.append(np.quantile(gaps, 0.95, weights=weights, method="inverted_cdf"))
        total, area = total + gaps @ weights, area + weights.sum()
    return SurfaceDistances(largest, float(max(percentiles)), float(total / area))


def distances_to(points: Array, surface: Surface) -> Array:
    """Each point's distance to the nearest place on a mesh, or the nearest point of a cloud."""
    return _distances(points, _evenly_cut(surface))


def _evenly_cut(surface: Surface) -> Surface:
    """Without large triangles, the nearest triangle is among those with the nearest centres."""
    if not surface.area_mm2 > 0:
        return Surface(surface.vertices)
    mean_area = surface.area_mm2 / max(len(surface.triangles), MIN_TRIANGLES)
    return subdivided(without_unused(surface), 3 * np.sqrt(mean_area))


def _samples(surface: Surface) -> tuple[Array, Array]:
    """Vertices and centroids, with the weights that integrate a quadratic exactly."""
    if not len(surface.triangles):
        return surface.vertices, np.ones(len(surface.vertices))
    areas = np.linalg.norm(surface.area_vectors, axis=1)
    at_vertices = np.bincount(surface.triangles.ravel(), np.repeat(areas, 3)) / 12
    centroids = surface.vertices.take(surface.triangles.T, 0).mean(axis=0)
    return np.vstack([surface.vertices, centroids]), np.r_[at_vertices, 0.75 * areas]


def _distances(points: Array, surface: Surface) -> Array:
    if not len(surface.triangles):
        return np.asarray(KDTree(surface.vertices).query(points)[0])
    corners = surface.vertices.take(surface.triangles.T, 0)
    tree = KDTree(corners.mean(axis=0), balanced_tree=False)
    frames = _triangle_frames(*corners)
    gaps = []
    for batch in np.array_split(points, len(points) // POINTS_PER_BATCH + 1):
        nearby = tree.query(batch, CANDIDATES)[1].T
        gaps.append(_squared_distances(batch.T[:, None], frames.take(nearby, 1)).min(axis=0))
    return np.asarray(np.sqrt(np.concatenate(gaps)))


def _triangle_frames(a: Array, b: Array, c: Array) -> Array:
    """Per triangle: corner a, three unit axes, and the x of b and (x, y) of c on those axes."""
    length = np.linalg.norm(b - a, axis=1, keepdims=True)
    along = np.where(length > 1e-9, (b - a) / np.maximum(length, 1e-9), (1, 0, 0))
    x = ((c - a) * along).sum(axis=1, keepdims=True)
    across = c - a - x * along
    y = np.linalg.norm(across, axis=1, keepdims=True)
    any_across = np.cross(along, OBLIQUE)  # For triangles with no area.
    across = np.where(y > 1e-9, across, any_across)
    across /= np.linalg.norm(across, axis=1, keepdims=True)
    return np.ascontiguousarray(np.c_[a, along, across, np.cross(along, across), length, x, y].T)


def _squared_distances(points: Array, frames: Array) -> Array:
    offset = points - frames[:3]
    x, y, z = ((offset * frames[row : row + 3]).sum(axis=0) for row in (3, 6, 9))
    bx, cx, cy = frames[12:]
    inside, in_plane = np.ones(x.shape, bool), np.full(x.shape, np.inf)
    for px, py, ex, ey in ((x, y, bx, 0), (x - bx, y, cx - bx, cy), (x - cx, y - cy, -cx, -cy)):
        share = ((px * ex + py * ey) / (ex * ex + ey * ey + 1e-30)).clip(0, 1)
        in_plane = np.minimum(in_plane, (px - share * ex) ** 2 + (py - share * ey) ** 2)
        inside &= ex * py - ey * px > 1e-12
    return np.asarray(z * z + np.where(inside, 0, in_plane))
