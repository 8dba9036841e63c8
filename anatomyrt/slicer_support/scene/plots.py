"""Numbers as table and plot nodes."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike
from slicer.i18n import tr as _
from vtkmodules.util.numpy_support import numpy_to_vtk
from vtkmodules.vtkCommonCore import vtkStringArray
from vtkmodules.vtkCommonDataModel import vtkTable

from anatomyrt.slicer_support.desktop import Node
from anatomyrt.slicer_support.result_nodes import ResultNodes

DATA_FOLDER = "Plot data"
MARGIN = 0.03
"""Of the data's span: what an axis adds at each free end, so that no curve lies on the frame."""
BAND_STRIPES, BAND_PALENESS = 400, 0.75  # Chosen by eye; the stripes merge up to 1,200 px.
MAX_NAME = 18
"""Characters in the legend, whose width is taken from the plot."""
Range = tuple[float | None, float | None]
Line = Literal["Solid", "Dash", "Dot", "None"]


@dataclass(frozen=True)
class PlotSeries:
    name: str
    """For the legend, which leaves out a series with none."""
    x: ArrayLike
    y: ArrayLike
    colour: Sequence[float]
    line: Line = "Solid"
    marker: Literal["None", "Circle", "Square", "Diamond", "Cross"] = "None"
    width: float = 2.0


def band(
    name: str, low_x: ArrayLike, high_x: ArrayLike, y: ArrayLike, colour: Sequence[float]
) -> PlotSeries:
    """The area between two curves, to put first. Slicer fills no areas, so a pale line does."""
    order = np.argsort(y)
    low, high, heights = (np.asarray(each, float)[order] for each in (low_x, high_x, y))
    levels = np.linspace(heights[0], heights[-1], BAND_STRIPES)
    ends = np.column_stack([np.interp(levels, heights, edge) for edge in (low, high)])
    ends[1::2] = ends[1::2, ::-1]
    pale = [1 - (1 - BAND_PALENESS) * (1 - part) for part in colour]
    return PlotSeries(name, ends.ravel(), levels.repeat(2), pale, width=3)


def set_table(node: Node, columns: Mapping[str, Any]) -> Node:
    """Columns of numbers, where None is NaN, or of text."""
    table = vtkTable()
    for title, values in columns.items():
        if any(isinstance(value, str) for value in values):
            column = vtkStringArray()
            for value in values:
                column.InsertNextValue(value or "")
        else:
            column = numpy_to_vtk(np.array(values, float), deep=True)
        column.SetName(title)
        table.AddColumn(column)
    node.SetAndObserveTable(table)
    node.SetUseColumnTitleAsColumnHeader(True)
    return node


def chart(
    results: ResultNodes,
    key: str,
    x_title: str,
    y_title: str,
    series: Sequence[PlotSeries],
    title: str = "",
    x_range: Range = (None, None),
    y_range: Range = (None, None),
) -> Node:
    """Make a chart, or update the one of that key. Quick enough to animate.

    An end of a range that is None lies just beyond the data.
    """
    series = [each for each in series if np.size(each.x)]
    node = results.node(key, "vtkMRMLPlotChartNode")
    modifying = node.StartModify()
    node.SetTitle(title or key)
    node.SetXAxisRangeAuto(False)
    node.SetXAxisRange(_range(x_range, [each.x for each in series]))
    node.SetYAxisRangeAuto(False)
    node.SetYAxisRange(_range(y_range, [each.y for each in series]))
    node.SetLegendVisibility(any(each.name for each in series))
    node.SetXAxisTitle(x_title)
    node.SetYAxisTitle(y_title)
    node.SetTitleFontSize(14)
    node.SetAxisTitleFontSize(12)
    node.SetAxisLabelFontSize(11)
    node.SetLegendFontSize(11)
    lines = [_line(results, f"{key}: {index}", each) for index, each in enumerate(series, 1)]
    for unused in range(len(lines), node.GetNumberOfPlotSeriesNodes()):
        results.remove(f"{key}: {unused + 1} line")
        results.remove(f"{key}: {unused + 1}")
    for index, line in enumerate(lines):
        if node.GetNthPlotSeriesNodeID(index) != line.GetID():
            node.SetAndObserveNthPlotSeriesNodeID(index, line.GetID())
    node.EndModify(modifying)
    return node


def dvh_chart(
    results: ResultNodes, key: str, series: Sequence[PlotSeries], title: str, footnote: str = ""
) -> Node:
    axes = _("Dose (Gy)") + footnote, _("Volume (%)")
    return chart(results, key, *axes, series, title, (0, None), (0, 100 * (1 + MARGIN)))


def _range(ends: Range, columns: Sequence[ArrayLike]) -> tuple[float, float]:
    values = np.concatenate([np.array(each, float).ravel() for each in (*columns, ends)])
    values = values[np.isfinite(values)] if np.isfinite(values).any() else np.zeros(1)
    margin = MARGIN * np.ptp(values) or 1.0
    low, high = ends
    return (
        values.min() - margin if low is None else low,
        values.max() + margin if high is None else high,
    )


def _line(results: ResultNodes, key: str, series: PlotSeries) -> Node:
    table = results.node(key, "vtkMRMLTableNode", DATA_FOLDER)
    copies = 2 if np.size(series.x) == 1 else 1  # VTK logs an error for a line of one point.
    set_table(table, {"x": np.repeat(series.x, copies), "y": np.repeat(series.y, copies)})
    line = results.node(f"{key} line", "vtkMRMLPlotSeriesNode")
    modifying = line.StartModify()
    name, kept = series.name, MAX_NAME // 2
    line.SetName(name if len(name) <= MAX_NAME else f"{name[:kept]}…{name[1 - kept :]}")
    line.SetPlotType(line.PlotTypeScatter)
    line.SetAndObserveTableNodeID(table.GetID())
    line.SetXColumnName("x")
    line.SetYColumnName("y")
    line.SetColor(*series.colour)
    line.SetLineStyle(getattr(line, f"LineStyle{series.line}"))
    line.SetMarkerStyle(getattr(line, f"MarkerStyle{series.marker}"))
    line.SetLineWidth(series.width)
    line.EndModify(modifying)
    return line
