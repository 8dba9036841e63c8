"""Transform files as transform nodes."""

from pathlib import Path

import slicer
from slicer.i18n import tr as _

from anatomyrt.errors import InputError
from anatomyrt.slicer_support.desktop import Node

GRID_TRANSFORM = "vtkMRMLGridTransformNode"


def read_into(node: Node, path: Path) -> None:
    """The node keeps no link to the file, so saving the scene never changes an export."""
    reader = slicer.vtkMRMLTransformStorageNode()
    reader.SetFileName(str(path))
    if not reader.ReadData(node):
        raise InputError(_("Slicer could not read {path}: export it again.").format(path=path))
