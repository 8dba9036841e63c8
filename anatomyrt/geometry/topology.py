"""How a mesh's triangles join. Half-edge 3t + c leaves corner c of triangle t."""

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from anatomyrt.arrays import Array
from anatomyrt.errors import InputError
from anatomyrt.geometry.surface import Surface

MAX_PIECES = 10_000_000  # Bounds the memory that subdividing takes.


def half_edges(triangles: Array) -> tuple[Array, Array]:
    """The vertices at which each half-edge starts and ends."""
    return triangles.ravel(), triangles[:, [1, 2, 0]].ravel()


def following(edges: Array, steps: int = 1) -> Array:
    """The half-edges `steps` further round their triangles."""
    return edges - edges % 3 + (edges + steps) % 3


def edge_keys(start: Array, end: Array) -> Array:
    """One number for each directed pair of vertices."""
    return (start.astype(np.int64) << 32) | end


def twins(triangles: Array) -> Array:
    """The half-edge that runs the other way along each edge, or -1 on a border."""
    start, end = half_edges(triangles)
    keys, wanted = edge_keys(start, end), edge_keys(end, start)
    order = np.argsort(keys)
    found = order[np.minimum(np.searchsorted(keys[order], wanted), len(keys) - 1)]
    return np.where(keys[found] == wanted, found, -1)


def on_border(surface: Surface) -> Array:
    """Whether each vertex lies on an edge that has only one triangle."""
    starts = surface.triangles.ravel()[twins(surface.triangles) < 0]
    return np.bincount(starts, minlength=len(surface.vertices)) > 0


def is_closed(surface: Surface) -> bool:
    """Whether the triangles, consistently wound, bound a volume."""
    start, end = half_edges(surface.triangles)
    forward, backward = np.sort(edge_keys(start, end)), np.sort(edge_keys(end, start))
    return len(start) > 0 and np.array_equal(forward, backward)


def wound_outward(surface: Surface) -> Surface:
    """Closed shells with every triangle facing out of the solid; a shell in a shell is a cavity.

    A surface that is open, or has no consistent winding, is returned as it is.
    """
    triangles, count = surface.triangles, len(surface.triangles)
    start, end = half_edges(triangles)
    keys = edge_keys(np.minimum(start, end), np.maximum(start, end))
    order = np.argsort(keys)
    _, firsts, uses = np.unique(keys[order], return_index=True, return_counts=True)
    if not count or (uses % 2).any():
        return surface
    # Nodes are the triangles as given and then reversed. Neighbours join where they agree.
    here, there = order[firsts[uses == 2]], order[firsts[uses == 2] + 1]
    clash = count * (start[here] == start[there])
    first, second = here // 3, there // 3
    pairs = np.r_[first, first + count], np.r_[second + clash, second + count - clash]
    as_given, reversed_ = components(*pairs, 2 * count).reshape(2, -1)
    triangles = np.where((as_given > reversed_)[:, None], triangles[:, ::-1], triangles)
    shell = np.unique(np.minimum(as_given, reversed_), return_inverse=True)[1]
    members = np.split(np.argsort(shell), np.cumsum(np.bincount(shell))[:-1])
    if not all(is_closed(Surface(surface.vertices, triangles[own])) for own in members):
        return surface
    corners = [surface.vertices[triangles[own]] for own in members]
    low, high = (np.array([f(c, axis=(0, 1)) for c in corners]) for f in (np.min, np.max))
    for n, own in enumerate(members):
        boxes = np.flatnonzero(((low < low[n]) & (high[n] < high)).all(axis=1))
        probes = corners[n][:: len(own) // 4].mean(axis=1) if len(own) > 3 else []
        depth = sum(all(_surrounds(corners[m], probe) for probe in probes) for m in boxes)
        if np.linalg.det(corners[n] - low[n]).sum() * (-1) ** depth < 0:
            triangles[own] = triangles[own, ::-1]
    return Surface(surface.vertices, triangles)


def _surrounds(corners: Array, point: Array) -> bool:
    """Whether a closed shell's (n, 3, 3) triangles fill the whole solid angle round a point."""
    arms = corners - point
    unit = arms / np.maximum(np.linalg.norm(arms, axis=2, keepdims=True), 1e-12)
    cosines = (unit * np.roll(unit, 1, axis=1)).sum(axis=(1, 2))
    return bool(abs(np.arctan2(np.linalg.det(unit), 1 + cosines).sum()) > np.pi)


def components(first: Array, second: Array, count: int) -> Array:
    """A label for each of `count` nodes, shared by those that the pairs join."""
    graph = sparse.coo_array((np.ones(len(first), bool), (first, second)), (count, count))
    return np.asarray(connected_components(graph, directed=False)[1])


def _fans(triangles: Array) -> tuple[Array, Array]:
    """The fan of joined triangles that each corner lies in, and the vertex of each fan."""
    twin = twins(triangles)
    joined = np.flatnonzero(twin >= 0)
    fan = components(joined, following(twin[joined]), len(twin)).astype(np.int64)
    return fan.reshape(-1, 3), triangles.ravel()[np.unique(fan, return_index=True)[1]]


def unpinched(surface: Surface) -> Surface:
    """The same mesh with a vertex for each fan, so that parts which meet at a point come apart."""
    triangles, vertices = _fans(surface.triangles)
    return Surface(surface.vertices[vertices], triangles)


def non_manifold_vertices(triangles: Array) -> Array:
    """The vertices whose triangles do not form one fan."""
    start, end = half_edges(triangles)
    keys = np.sort(edge_keys(start, end))
    repeated = keys[1:][keys[1:] == keys[:-1]]
    pinched = np.flatnonzero(np.bincount(_fans(triangles)[1]) > 1)
    return np.unique(np.concatenate([pinched, repeated >> 32, repeated & 0xFFFFFFFF]))


def loops(start: Array, end: Array) -> list[Array]:
    """Chain directed links into loops, each given as the positions of its links."""
    leaving: dict[int, list[int]] = {}
    for link, node in enumerate(start.tolist()):
        leaving.setdefault(node, []).append(link)
    ends, found = end.tolist(), []
    for node in leaving:
        chain = []
        while leaving.get(node):
            chain.append(leaving[node].pop())
            node = ends[chain[-1]]
        if chain:
            found.append(np.array(chain))
    return found


def border_loops(triangles: Array) -> list[Array]:
    """The vertices round each border, in order."""
    start, end = (ends[twins(triangles) < 0] for ends in half_edges(triangles))
    return [start[links] for links in loops(start, end)]


def without_unused(surface: Surface) -> Surface:
    """The same mesh without the vertices that no triangle uses."""
    used = np.bincount(surface.triangles.ravel(), minlength=len(surface.vertices)) > 0
    return Surface(surface.vertices[used], (np.cumsum(used) - 1)[surface.triangles])


def without_degenerate(triangles: Array) -> Array:
    """The triangles that have three different corners."""
    a, b, c = triangles.T
    return np.asarray(triangles[(a != b) & (b != c) & (c != a)])


def welded(surface: Surface) -> Surface:
    """Merge coincident vertices, in order of first appearance."""
    rows = np.ascontiguousarray(surface.vertices + 0.0)  # Adding zero turns -0.0 into 0.0.
    packed = rows.view(f"V{3 * rows.itemsize}").ravel()
    _, first, inverse = np.unique(packed, return_index=True, return_inverse=True)
    rank = np.argsort(np.argsort(first))
    return Surface(rows[np.sort(first)], without_degenerate(rank[inverse][surface.triangles]))


def subdivided(surface: Surface, longest_mm: float) -> Surface:
    """The same shape, with edges halved until none is longer than `longest_mm`."""
    vertices, pending, finished = surface.vertices, surface.triangles, []
    while len(pending):
        start, end = half_edges(pending)
        steps = vertices[start] - vertices[end]
        squares = np.einsum("ij,ij->i", steps, steps).reshape(-1, 3)
        long = squares > longest_mm**2
        if (squares.max(axis=1) * long.any(axis=1)).sum() > MAX_PIECES * longest_mm**2:
            raise InputError("The mesh has needles far longer than it is wide: repair it.")
        keys = edge_keys(np.minimum(start, end), np.maximum(start, end))[long.ravel()]
        keys, number = np.unique(keys, return_inverse=True)
        middle = np.full(pending.shape, -1)
        middle[long] = len(vertices) + number
        vertices = np.vstack([vertices, (vertices[keys >> 32] + vertices[keys & 0xFFFFFFFF]) / 2])
        cut = long.any(axis=1)
        finished.append(pending[~cut])
        longest_first = (squares[cut].argmax(axis=1)[:, None] + np.arange(3)) % 3
        a, b, c = np.take_along_axis(pending[cut], longest_first, 1).T
        ab, bc, ca = np.take_along_axis(middle[cut], longest_first, 1).T
        pieces = [
            np.c_[ab, b, c][bc < 0],
            np.c_[ab, b, bc][bc >= 0],
            np.c_[ab, bc, c][bc >= 0],
            np.c_[ab, c, a][ca < 0],
            np.c_[ab, c, ca][ca >= 0],
            np.c_[ab, ca, a][ca >= 0],
        ]
        pending = np.vstack(pieces)
    return Surface(vertices, np.vstack(finished))
