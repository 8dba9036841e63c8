"""Short texts that change when an input does, and that survive saving and reopening a scene."""

import json
import os
import zlib
from functools import cache
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import slicer
from vtkmodules.util.numpy_support import vtk_to_numpy

from anatomyrt.geometry.grid import Volume
from anatomyrt.hashing import sha256
from anatomyrt.slicer_support.desktop import Node
from anatomyrt.slicer_support.scene import dicom, segmentations, volumes

MAX_PATH_ENTRIES = 20_000
"""Files beyond this many go unwatched, so that typing "/" into a path cannot freeze Slicer."""
MAX_REMEMBERED = 1000

_contents: dict[Any, str] = {}


def of_value(value: Any) -> str:
    return sha256(json.dumps(value, sort_keys=True, default=str))[:16]


@cache
def of_path(path: Path | None) -> str:
    """From the names, sizes and times of a file or of the files under a folder."""
    if path is None:
        return ""
    below = (Path(top, name) for top, folders, files in os.walk(path) for name in folders + files)
    entries = sorted([path, *islice(below, MAX_PATH_ENTRIES)])
    return of_value([(entry, _size_and_time(entry)) for entry in entries])


@cache
def of_dicom(choice: dicom.DicomChoice | None) -> str:
    """As `of_path`, from the files that the database has for a choice."""
    files = dicom.files_of(choice).values() if choice else ()
    return of_value([(file, _size_and_time(file)) for file in files]) if choice else ""


def forget_paths() -> None:
    of_dicom.cache_clear()
    of_path.cache_clear()


def of_node(node: Node | None) -> str:
    """From the contents and place of a volume, a segmentation or a sequence of either."""
    if node is None:
        return ""
    if node.IsA("vtkMRMLSequenceNode"):
        items = range(node.GetNumberOfDataNodes())
        return of_value(
            [(node.GetNthIndexValue(i), of_node(node.GetNthDataNode(i))) for i in items]
        )
    place = of_place(node)
    if node.IsA("vtkMRMLSegmentationNode"):
        return of_value(
            [place, [of_segment(node, i) for i in node.GetSegmentation().GetSegmentIDs()]]
        )
    if not (node.IsA("vtkMRMLVolumeNode") and node.GetImageData()):
        return node.GetClassName()
    image = node.GetImageData()
    voxels = _remembered(image.GetMTime(), lambda: _checksum(volumes.voxels(image)))
    return of_value([place, voxels, _rounded(volumes.ijk_to_ras(node))])


def of_place(node: Node | None) -> str:
    """From the transforms that a node lies under."""
    transform = (
        node.GetParentTransformNode() if node and node.IsA("vtkMRMLTransformableNode") else None
    )
    if transform is None or not transform.IsTransformToWorldLinear():
        return "warped" if transform else ""
    return of_value(_rounded(slicer.util.arrayFromTransformMatrix(transform, toWorld=True)))


def of_segment(node: Node, segment_id: str) -> str:
    segment = node.GetSegmentation().GetSegment(segment_id)
    data = segment.GetRepresentation(node.GetSegmentation().GetSourceRepresentationName())

    def measure() -> str:
        if data.IsA("vtkPolyData"):
            return _checksum(vtk_to_numpy(data.GetPoints().GetData())) if data.GetPoints() else ""
        return _of_mask(segmentations.segment_mask(segment, np.eye(4)))

    shape = _remembered((data.GetMTime(), segment.GetLabelValue()), measure) if data else ""
    return of_value([segment.GetName(), shape])


def _of_mask(mask: Volume) -> str:
    place = [_rounded(mask.grid.origin), _rounded(mask.grid.axes), mask.grid.shape]
    return of_value([place, _checksum(mask.values)]) if mask.values.any() else ""


def _remembered(modified_time: Any, measure: Any) -> str:
    """VTK's modified times come from one counter, so each names one state of one object."""
    if modified_time not in _contents:
        if len(_contents) >= MAX_REMEMBERED:
            _contents.clear()
        _contents[modified_time] = measure()
    return _contents[modified_time]


def _checksum(values: Any) -> str:
    return f"{values.shape} {zlib.crc32(np.ascontiguousarray(values).data)}"


def _rounded(values: Any) -> Any:
    return (np.round(values, 3) + 0.0).tolist()  # Adding zero turns -0.0 into 0.0.


def _size_and_time(path: Path) -> tuple[int, int] | None:
    try:
        return (path.stat().st_size, path.stat().st_mtime_ns) if path.is_file() else None
    except OSError:
        return None
