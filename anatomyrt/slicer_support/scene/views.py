"""What the views show and where they look. Views are named by their tags in the layout."""

import re
from collections.abc import Sequence

import numpy as np
import slicer
from numpy.typing import ArrayLike

from anatomyrt.slicer_support import desktop, view_guard
from anatomyrt.slicer_support.desktop import Node
from anatomyrt.slicer_support.layouts import SHARED_SLICES
from anatomyrt.slicer_support.scene import space


def slice_ids(tags: Sequence[str] = SHARED_SLICES) -> list[str]:
    """For a display node's `SetViewNodeIDs`."""
    return [node.GetID() for node in _singletons("vtkMRMLSliceNode", tags)]


def three_d_ids() -> list[str]:
    return [node.GetID() for node in _singletons("vtkMRMLViewNode", ["1"])]


def confine(display: Node) -> Node:
    """Show a display node in Slicer's usual views alone, and so never over another's patient."""
    view_guard.set_views(display, [*slice_ids(), *three_d_ids()])
    return display


def show_volumes(
    background: Node | None,
    foreground: Node | None = None,
    opacity: float = 0.4,
    tags: Sequence[str] = SHARED_SLICES,
) -> None:
    for layers in _singletons("vtkMRMLSliceCompositeNode", tags):
        layers.SetBackgroundVolumeID(background and background.GetID())
        layers.SetForegroundVolumeID(foreground and foreground.GetID())
        layers.SetForegroundOpacity(opacity)


def centre_slices(
    point_lps: ArrayLike, field_mm: float | None = None, tags: Sequence[str] = SHARED_SLICES
) -> None:
    """Put a point in the middle of slice views, with `field_mm` across their shorter side."""
    for node in _singletons("vtkMRMLSliceNode", tags):
        if field_mm:
            pixels = np.array(node.GetDimensions()[:2])
            node.SetFieldOfView(*field_mm * pixels / pixels.min(), node.GetFieldOfView()[2])
        node.SetOrientationMarkerType(node.OrientationMarkerTypeAxes)
        node.SetSliceOrigin(0, 0, 0)
        node.JumpSliceByCentering(*space.to_ras(point_lps))


def link_slices(tags: Sequence[str], group: int) -> None:
    """Make slice views of the same orientation scroll, pan and zoom together."""
    for node in _singletons("vtkMRMLSliceNode", tags):
        node.SetViewGroup(group)
    for layers in _singletons("vtkMRMLSliceCompositeNode", tags):
        layers.SetLinkedControl(True)
        layers.SetHotLinkedControl(True)


def look_at(point_lps: ArrayLike, size_mm: float, from_lps: ArrayLike = (0, -1, 0)) -> None:
    """Aim the 3D view, head up, by default from the front."""
    for view in _singletons("vtkMRMLViewNode", ["1"]):
        view.SetBoxVisible(False)
        view.SetAxisLabelsVisible(False)
        view.SetOrientationMarkerType(view.OrientationMarkerTypeAxes)
    for camera in slicer.util.getNodesByClass("vtkMRMLCameraNode"):
        if camera.GetLayoutName() == "1":
            distance = size_mm / 2 / np.tan(np.radians(camera.GetViewAngle() / 2))
            direction = space.to_ras(from_lps) / np.linalg.norm(np.asarray(from_lps, float))
            camera.SetFocalPoint(*space.to_ras(point_lps))
            camera.SetPosition(*space.to_ras(point_lps) + distance * direction)
            camera.SetViewUp(0, 0, 1)
            camera.ResetClippingRange()


def show_chart(chart: Node | None, number: int = 1) -> None:
    count = chart.GetNumberOfPlotSeriesNodes() if chart else 0
    for series in (chart and chart.GetNthPlotSeriesNode(index) for index in range(count)):
        if series and re.fullmatch(rf"{series.GetNodeTagName()}(_\d+)?", series.GetName() or ""):
            series.SetName("")  # Opening a scene names it, which would put it in the legend.
    for view in _singletons("vtkMRMLPlotViewNode", [f"PlotView{number}"]):
        view.SetPlotChartNodeID(chart and chart.GetID())


def _singletons(node_class: str, tags: Sequence[str]) -> list[Node]:
    """Views that do not exist, as when Slicer has no main window, are passed over."""
    return [node for tag in tags if (node := desktop.scene().GetSingletonNode(tag, node_class))]
