"""Isotropic meshes with a chosen number of vertices, from images, structures or other meshes.

"Surface meshing" in the motion paper's Methods, by the particle method of Zhong et al. (2013).
"""

import numpy as np

from anatomyrt.arguments import checked
from anatomyrt.arrays import Array
from anatomyrt.errors import InputError
from anatomyrt.geometry.grid import Volume
from anatomyrt.geometry.isosurface import around_level, isosurface, mask_moments, structure_field
from anatomyrt.geometry.meshing.local_edits import flipped_to_delaunay, with_vertex_count
from anatomyrt.geometry.meshing.mask_surface import mask_surface
from anatomyrt.geometry.meshing.particles import Support, dot, edge_length, relax, scatter
from anatomyrt.geometry.meshing.voronoi_dual import voronoi_dual
from anatomyrt.geometry.structure import Structure
from anatomyrt.geometry.surface import DEFAULT_VERTICES, Surface
from anatomyrt.geometry.topology import (
    components,
    half_edges,
    is_closed,
    on_border,
    subdivided,
    twins,
    unpinched,
    welded,
    without_unused,
)

MIN_VERTICES, MAX_VERTICES = 20, 200_000  # Enough to close a mesh; a limit on time.
ITERATIONS = 40  # Of L-BFGS. This and the next three are our choices.
POLISHING_ROUNDS = 4
SLIDE = 0.7
"""The share of the way to its neighbours' middle that a vertex goes in a polishing round."""
MAX_SUPPORT_EDGE = 0.55
"""As a share of the final mesh's edge."""


def mesh_volume(field: Volume, level: float = 0.5, vertices: int = DEFAULT_VERTICES) -> Surface:
    """A watertight mesh round the values above `level`.

    A grey image is followed between its voxels. A mask, meaning an image of two values, loses
    its staircase and keeps the volume and centre of its voxels.
    """
    _check_count(vertices)
    field = around_level(field, level)
    mask = field
    if field.values.dtype != bool:
        low, high = field.values.min(), field.values.max()
        if not ((field.values == low) | (field.values == high)).all():
            return _closed_mesh(isosurface(field, level), vertices)
        mask = Volume(field.grid, field.values > level)
    mesh = _particle_mesh(mask_surface(mask, vertices), vertices, closed=True)
    return _with_moments(mesh, *mask_moments(mask))


@checked
def mesh_structure(structure: Structure, vertices: int = DEFAULT_VERTICES) -> Surface:
    """Mesh a structure with near-equilateral triangles of one size.

    Args:
        structure: A mask or a stack of contours.
        vertices: How many vertices the mesh has, from 20 to 200,000.

    Returns:
        A watertight surface with the structure's volume, in LPS millimetres.
    """
    mesh = mesh_volume(structure_field(structure), vertices=vertices)
    return _with_moments(mesh, structure.volume_cc, mesh.centre_of_mass)


def remesh(surface: Surface, vertices: int = DEFAULT_VERTICES) -> Surface:
    """An isotropic mesh of the same shape. A closed one keeps its volume, an open one its rim."""
    _check_count(vertices)
    if not surface.area_mm2 > 0:
        raise InputError("The surface has no triangles to remesh: give a mesh, not points.")
    if not is_closed(surface):
        surface = welded(surface)  # Exporters repeat vertices along seams.
    if is_closed(surface):
        return _closed_mesh(unpinched(surface), vertices)
    surface = unpinched(surface)
    # Cutting a mesh leaves scraps along the cut, too small to hold a triangle of the new one.
    pieces = components(*half_edges(surface.triangles), len(surface.vertices))
    piece = pieces[surface.triangles[:, 0]]
    areas = np.bincount(piece, np.linalg.norm(surface.area_vectors, axis=1))
    kept = areas[piece] >= min(2 * areas.sum() / vertices, areas.max())
    surface = without_unused(Surface(surface.vertices, surface.triangles[kept]))
    return _particle_mesh(surface, vertices, closed=False)


def _check_count(vertices: int) -> None:
    if not MIN_VERTICES <= vertices <= MAX_VERTICES:
        raise InputError(
            f"A mesh cannot have {vertices} vertices: "
            f"choose from {MIN_VERTICES} to {MAX_VERTICES:,}."
        )


def _closed_mesh(surface: Surface, vertices: int) -> Surface:
    mesh = _particle_mesh(surface, vertices, closed=True)
    return _with_moments(mesh, surface.volume_cc, surface.centre_of_mass)


def _particle_mesh(surface: Surface, vertices: int, closed: bool) -> Surface:
    longest = MAX_SUPPORT_EDGE * edge_length(surface.area_mm2, vertices)
    support = Support(subdivided(surface, longest), closed)
    seeds, pinned = scatter(support, vertices)
    mesh = voronoi_dual(support, *relax(support, support.vertices[seeds], pinned, ITERATIONS))
    mesh = flipped_to_delaunay(with_vertex_count(flipped_to_delaunay(mesh), vertices))
    for _ in range(POLISHING_ROUNDS):
        mesh = flipped_to_delaunay(_centred(mesh, support))
    return _straddling(mesh, support)


def _centred(mesh: Surface, support: Support) -> Surface:
    """Slide each vertex towards the middle of its neighbours, unless it is on a border."""
    start, end = half_edges(mesh.triangles)
    count, normals = len(mesh.vertices), mesh.normals
    sums = np.stack([np.bincount(start, axis[end], count) for axis in mesh.vertices.T], axis=1)
    steps = sums / np.bincount(start)[:, None] - mesh.vertices
    steps -= dot(steps, normals)[:, None] * normals
    slid, nearest = support.project(mesh.vertices + SLIDE * steps)
    moves = (dot(support.normals[nearest], normals) > 0.5) & ~support.on_border[nearest]
    moves &= ~on_border(mesh)
    return mesh.with_vertices(np.where(moves[:, None], slid, mesh.vertices))


def _straddling(mesh: Surface, support: Support) -> Surface:
    """Lift the vertices so that the flat triangles cut through the surface, not under it."""
    start, end = half_edges(mesh.triangles)
    once = twins(mesh.triangles) < np.arange(len(start))
    start, end = start[once], end[once]
    normals = mesh.normals
    middles = (mesh.vertices[start] + mesh.vertices[end]) / 2
    projected, nearest = support.project(middles)
    ends = np.r_[start, end]
    same_side = dot(normals[ends], np.tile(support.normals[nearest], (2, 1))) > 0
    gaps = dot(np.tile(projected - middles, (2, 1)), normals[ends]) * same_side
    return mesh.with_vertices(
        mesh.vertices + normals * (np.bincount(ends, gaps) / np.bincount(ends))[:, None]
    )


def _with_moments(mesh: Surface, volume_cc: float, centre: Array) -> Surface:
    """Match a volume and centre of mass, by offsets along the normals that vary linearly."""
    for _ in range(4):
        normals = mesh.normals
        thirds = dot(mesh.area_vectors[:, None], normals[mesh.triangles]) / 3
        areas = np.bincount(mesh.triangles.ravel(), thirds.ravel())
        terms = np.c_[np.ones(len(areas)), mesh.vertices - centre]
        lacking_cc = np.r_[
            volume_cc - mesh.volume_cc, (centre - mesh.centre_of_mass) * mesh.volume_cc
        ]
        lift = terms @ np.linalg.solve((terms.T * areas) @ terms, 1000 * lacking_cc)
        mesh = mesh.with_vertices(mesh.vertices + lift[:, None] * normals)
    return mesh
