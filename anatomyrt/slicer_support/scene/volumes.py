"""Images to and from scalar volume nodes."""

import numpy as np
import slicer
from slicer.i18n import tr as _
from vtkmodules.util.numpy_support import vtk_to_numpy
from vtkmodules.vtkCommonMath import vtkMatrix4x4

from anatomyrt.arrays import Array
from anatomyrt.errors import InputError
from anatomyrt.geometry.grid import Volume
from anatomyrt.slicer_support.desktop import Node
from anatomyrt.slicer_support.scene import space
from anatomyrt.slicer_support.scene.colours import round_top

VOLUME = "vtkMRMLScalarVolumeNode"
DOSE_ATTRIBUTE = "DicomRtImport.DoseVolume"
"""How SlicerRT knows a dose."""
SOFT_TISSUE_WINDOW = (-160, 240)
LUNG_WINDOW = (-1100, 300)


def set_volume(node: Node, volume: Volume) -> Node:
    node.SetIJKToRASMatrix(space.matrix_of(volume.grid))
    values = volume.values
    if values.dtype.kind in "iu" and values.itemsize == 8:  # Slicer refuses 64-bit integers.
        values = values.astype(np.float32)
    slicer.util.updateVolumeFromArray(node, values)
    return node


def set_ct(node: Node, ct: Volume, window_hu: tuple[float, float] = SOFT_TISSUE_WINDOW) -> Node:
    set_window(set_volume(node, ct), *window_hu)
    return node


def set_dose(node: Node, dose: Volume, colours: Node, top_gy: float) -> Node:
    """Show a dose as a colour wash from 0 to about `top_gy`, clear below a tenth of that."""
    set_volume(node, dose).SetAttribute(DOSE_ATTRIBUTE, "1")
    top_gy = round_top(top_gy, 4)
    display = set_window(node, 0, top_gy)
    display.SetAndObserveColorNodeID(colours.GetID())
    display.SetThreshold(top_gy / 10, max(float(np.nanmax(dose.values)), top_gy))
    display.ApplyThresholdOn()
    return node


def set_window(node: Node, low: float, high: float) -> Node:
    """Returns the display node."""
    node.CreateDefaultDisplayNodes()
    display = node.GetDisplayNode()
    display.AutoWindowLevelOff()
    display.SetWindowLevelMinMax(low, high)
    return display


def is_dose(node: Node) -> bool:
    return bool(node.GetAttribute(DOSE_ATTRIBUTE) == "1")


def volume_of(node: Node, to_world: Array | None = None) -> Volume:
    """A node's image where it is shown, in LPS. The values are the node's own, not a copy."""
    image = node.GetImageData() if node.IsA(VOLUME) else None
    if not image or not image.GetNumberOfPoints() or image.GetNumberOfScalarComponents() != 1:
        text = _("{name} is not a scalar volume with voxels: choose another.")
        raise InputError(text.format(name=node.GetName()))
    to_world = space.node_to_world(node) if to_world is None else to_world
    return image_volume(image, to_world @ ijk_to_ras(node))


def image_volume(image: Node, index_to_ras: Array) -> Volume:
    """A vtkImageData, whose extent need not start at zero."""
    start = np.eye(4)
    start[:3, 3] = image.GetExtent()[::2]
    values = voxels(image)
    return Volume(space.grid_of(values.shape, index_to_ras @ start), values)


def voxels(image: Node) -> Array:
    scalars = image.GetPointData().GetScalars()
    if not scalars or not image.GetNumberOfPoints():
        return np.zeros((1, 1, 1), np.uint8)
    values = vtk_to_numpy(scalars)
    return np.asarray(values.reshape(image.GetDimensions()[::-1] + values.shape[1:]))


def ijk_to_ras(node: Node) -> Array:
    matrix = vtkMatrix4x4()
    node.GetIJKToRASMatrix(matrix)
    return np.asarray(slicer.util.arrayFromVTKMatrix(matrix))
