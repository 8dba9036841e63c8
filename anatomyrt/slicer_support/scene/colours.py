"""Colours, and colour scales with their legends."""

from collections.abc import Sequence

import numpy as np

from anatomyrt.slicer_support import desktop, view_guard
from anatomyrt.slicer_support.desktop import Node
from anatomyrt.slicer_support.result_nodes import ResultNodes

Colour = tuple[float, float, float]

DISTINCT: tuple[Colour, ...] = (
    (0.90, 0.25, 0.15),
    (0.00, 0.45, 0.80),
    (0.00, 0.62, 0.45),
    (0.90, 0.62, 0.00),
    (0.80, 0.40, 0.70),
    (0.34, 0.71, 0.91),
    (0.55, 0.35, 0.20),
    (0.60, 0.70, 0.10),
    (0.50, 0.35, 0.85),
    (0.55, 0.55, 0.55),
    (0.95, 0.15, 0.55),
    (0.10, 0.80, 0.80),
)
COLD_TO_HOT = ((0.1, 0.2, 0.9), (0, 0.8, 0.9), (0.1, 0.8, 0.2), (1, 0.9, 0), (0.95, 0.1, 0.1))
PALE_TO_RED = ((1.0, 0.96, 0.9), (0.99, 0.75, 0.35), (0.92, 0.35, 0.1), (0.55, 0.0, 0.1))
LEVELS = 256


def distinct(index: int) -> Colour:
    return DISTINCT[index % len(DISTINCT)]


def as_bytes(colour: Colour) -> tuple[int, int, int]:
    red, green, blue = (round(255 * part) for part in colour)
    return red, green, blue


def scale(results: ResultNodes, name: str, stops: Sequence[Sequence[float]]) -> Node:
    """A colour table through evenly spaced colours."""
    node = results.node(name, "vtkMRMLColorTableNode")
    node.SetHideFromEditors(False)  # Slicer's Save dialog leaves hidden nodes out.
    results.adopt(name, node)
    modifying = node.StartModify()
    node.SetTypeToUser()
    node.SetNumberOfColors(LEVELS)
    places, levels = np.linspace(0, 1, len(stops)), np.linspace(0, 1, LEVELS)
    table = np.transpose([np.interp(levels, places, channel) for channel in np.transpose(stops)])
    for level, colour in enumerate(table):
        node.SetColor(level, str(level), *colour, 1.0)
    node.EndModify(modifying)
    return node


def round_top(value: float, steps: int) -> float:
    """Rounded up, so that a legend with this many steps from zero has whole numbers."""
    return float(steps * max(np.ceil(value / steps), 1))


def colour_by(display: Node, array: str, colours: Node, limits: tuple[float, float]) -> None:
    """Colour a model by values at its vertices."""
    display.SetActiveScalarName(array)
    display.SetAndObserveColorNodeID(colours.GetID())
    display.SetScalarRangeFlag(display.UseManualScalarRange)
    display.SetScalarRange(*limits)
    display.SetScalarVisibility(True)


def legend(node: Node, title: str, view_ids: Sequence[str], x: float = 0.98) -> Node:
    """A colour bar for a model or volume. `x` runs from 0 at the left to 1 at the right."""
    displays = map(node.GetNthDisplayNode, range(node.GetNumberOfDisplayNodes()))
    bar = next((d for d in displays if d and d.IsA("vtkMRMLColorLegendDisplayNode")), None)
    if bar is None:
        bar = desktop.scene().AddNewNodeByClass("vtkMRMLColorLegendDisplayNode")
        node.AddAndObserveDisplayNodeID(bar.GetID())
        bar.SetAndObservePrimaryDisplayNode(node.GetDisplayNode())
    bar.SetTitleText(title)
    bar.SetLabelFormat("%4.1f")
    bar.SetPosition(x, 0.5)
    # As shares of the view, which its labels grow with. The 3D view is the narrower.
    bar.SetSize(*(0.08, 0.5) if node.IsA("vtkMRMLVolumeNode") else (0.16, 0.7))
    for text in (bar.GetTitleTextProperty(), bar.GetLabelTextProperty()):
        text.SetFontFamilyToArial()
    view_guard.set_views(bar, view_ids)
    return bar
