"""LPS and RAS. They differ by half a turn about z, so triangles keep their winding."""

import numpy as np
import slicer
from numpy.typing import ArrayLike
from slicer.i18n import tr as _

from anatomyrt.arrays import Array
from anatomyrt.errors import InputError
from anatomyrt.geometry.grid import Grid
from anatomyrt.slicer_support.desktop import Node

HALF_TURN = np.diag([-1.0, -1.0, 1.0, 1.0])


def to_ras(points_lps: ArrayLike) -> Array:
    return np.asarray(points_lps, float) * HALF_TURN.diagonal()[:3]


def to_lps(points_ras: ArrayLike, to_world: Array) -> Array:
    matrix = HALF_TURN @ to_world
    # Not `@`: for each live frame, that would wake all of Slicer's BLAS threads.
    turned = np.einsum("ij,...j->...i", matrix[:3, :3], np.asarray(points_ras, float))
    return np.asarray(turned + matrix[:3, 3])


def node_to_world(node: Node) -> Array:
    """The matrix of the transforms that a node lies under."""
    transform = node.GetParentTransformNode()
    if transform is None:
        return np.eye(4)
    if not transform.IsTransformToWorldLinear():
        text = _("{name} lies under a warping transform: harden it in the Data module.")
        raise InputError(text.format(name=node.GetName()))
    return np.asarray(slicer.util.arrayFromTransformMatrix(transform, toWorld=True))


def grid_of(shape: tuple[int, ...], ijk_to_ras: Array) -> Grid:
    matrix = HALF_TURN @ ijk_to_ras
    return Grid(shape, matrix[:3, 3], matrix[:3, :3])


def matrix_of(grid: Grid) -> Node:
    """A grid's index-to-RAS vtkMatrix4x4."""
    matrix = np.eye(4)
    matrix[:3, :3], matrix[:3, 3] = grid.axes, grid.origin
    return slicer.util.vtkMatrixFromArray(HALF_TURN @ matrix)
