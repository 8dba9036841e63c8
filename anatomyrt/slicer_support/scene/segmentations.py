"""Structures to and from segmentation nodes."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

import numpy as np
import slicer
from slicer.i18n import tr as _
from vtkmodules.util.numpy_support import numpy_to_vtk, vtk_to_numpy
from vtkmodules.vtkCommonMath import vtkMatrix4x4

from anatomyrt.arrays import Array
from anatomyrt.errors import InputError
from anatomyrt.geometry.contours import Contours
from anatomyrt.geometry.grid import Grid, Volume
from anatomyrt.geometry.structure import Structure
from anatomyrt.geometry.surface import Surface
from anatomyrt.io.repeated_names import distinct_names
from anatomyrt.slicer_support.desktop import Node
from anatomyrt.slicer_support.scene import colours, models, space, views, volumes

SEGMENTATION = "vtkMRMLSegmentationNode"
LABELMAP, CLOSED_SURFACE = "Binary labelmap", "Closed surface"
PLANAR_CONTOUR = "Planar contour"
"""How SlicerRT holds an RTSTRUCT."""
DISPLAY_VOXELS_ACROSS = 160


def set_structures(node: Node, structures: Iterable[Structure], grid: Grid | None = None) -> Node:
    """Replace a node's segments, whose ids become the structures' names.

    With a grid, all are sampled on it. Without, masks keep their own.
    """
    segmentation = _emptied(node, LABELMAP)
    for index, structure in enumerate(structures):
        colour = np.divide(structure.colour, 255) if structure.colour else colours.distinct(index)
        image = _labelmap(_mask(structure, grid).cropped(1))
        segmentation.AddSegment(_segment(structure.name, colour, LABELMAP, image), structure.name)
    return node


def set_surfaces(
    node: Node, surfaces: Mapping[str, Surface], colour_of: Mapping[str, Sequence[float]]
) -> Node:
    """Replace a node's segments by closed surfaces, which slice views cut exactly."""
    segmentation = _emptied(node, CLOSED_SURFACE)
    for name, surface in surfaces.items():
        mesh = models.polydata_of(surface)
        segmentation.AddSegment(_segment(name, colour_of[name], CLOSED_SURFACE, mesh), name)
    return node


def set_look(node: Node, outline: int = 2, fill: float = 0, in_3d: bool = False) -> Node:
    """Outline width in pixels and fill opacity in slice views. Returns the display node."""
    node.CreateDefaultDisplayNodes()
    display = views.confine(node.GetDisplayNode())
    display.SetVisibility2DOutline(outline > 0)
    display.SetSliceIntersectionThickness(max(outline, 1))
    display.SetVisibility2DFill(fill > 0)
    display.SetOpacity2DFill(fill)
    display.SetVisibility3D(in_3d)
    display.SetPreferredDisplayRepresentationName2D(
        node.GetSegmentation().GetSourceRepresentationName()
    )
    return display


def structures_of(node: Node) -> dict[str, Structure]:
    """A node's segments where they are shown, each in the form it was drawn in if we have it."""
    segmentation, to_world = node.GetSegmentation(), space.node_to_world(node)
    is_planar = segmentation.GetSourceRepresentationName() == PLANAR_CONTOUR
    if not is_planar and not segmentation.ContainsRepresentation(LABELMAP):
        segmentation = slicer.vtkSegmentation()  # Convert a copy: the user's node stays as it is.
        segmentation.DeepCopy(node.GetSegmentation())
        if segmentation.GetNumberOfSegments() and not segmentation.CreateRepresentation(LABELMAP):
            text = _("{name} has no labelmap: make one in Segmentations.")
            raise InputError(text.format(name=node.GetName()))
    found = {}
    for number, segment in enumerate(map(segmentation.GetSegment, segmentation.GetSegmentIDs()), 1):
        shape = _contours(segment, to_world) if is_planar else segment_mask(segment, to_world)
        colour = colours.as_bytes(segment.GetColor())
        found[number] = Structure(segment.GetName(), shape, colour=colour)
    return {name: replace(found[n], name=name) for n, name in distinct_names(found).items()}


def segment_mask(segment: Node, to_world: Array) -> Volume:
    image, matrix = segment.GetRepresentation(LABELMAP), vtkMatrix4x4()
    image.GetImageToWorldMatrix(matrix)
    labels = volumes.image_volume(image, to_world @ slicer.util.arrayFromVTKMatrix(matrix))
    return Volume(labels.grid, labels.values == segment.GetLabelValue()).cropped()


def _contours(segment: Node, to_world: Array) -> Contours:
    mesh = segment.GetRepresentation(PLANAR_CONTOUR)
    points, lines = models.points_of(mesh, to_world), mesh.GetLines()
    ends = vtk_to_numpy(lines.GetOffsetsArray())[1:-1]
    loops = np.split(vtk_to_numpy(lines.GetConnectivityArray()), ends)
    loops = [loop[:-1] if loop[0] == loop[-1] else loop for loop in loops if len(loop) > 2]
    return Contours(tuple(points[loop] for loop in loops))


def _mask(structure: Structure, grid: Grid | None) -> Volume:
    if grid is None and isinstance(structure.shape, Volume):
        return structure.shape
    if grid is None:
        low, high = structure.bounds
        grid = Grid.covering(low, high, max(1.0, (high - low).max() / DISPLAY_VOXELS_ACROSS))
    return Volume(grid, structure.mask(grid))


def _labelmap(mask: Volume) -> Node:
    image = slicer.vtkOrientedImageData()
    image.SetDimensions(*mask.grid.shape[::-1])
    image.SetImageToWorldMatrix(space.matrix_of(mask.grid))
    image.GetPointData().SetScalars(numpy_to_vtk(mask.values.astype(np.uint8).ravel(), deep=True))
    return image


def _emptied(node: Node, source: str) -> Node:
    segmentation = node.GetSegmentation()
    segmentation.RemoveAllSegments()
    segmentation.SetSourceRepresentationName(source)
    return segmentation


def _segment(name: str, colour: Iterable[float], representation: str, data: Node) -> Node:
    segment = slicer.vtkSegment()
    segment.SetName(name)
    segment.SetColor(*colour)
    segment.AddRepresentation(representation, data)
    return segment
