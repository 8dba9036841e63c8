"""Dose-volume histograms as a chart. A structure has the colour of its contour."""

from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import ArrayLike
from slicer.i18n import tr as _

from anatomyrt.dose.dvh.histogram import CURVE_PERCENTS
from anatomyrt.planning.matching.result import DvhBand
from anatomyrt.slicer_support.desktop import Node
from anatomyrt.slicer_support.result_nodes import ResultNodes
from anatomyrt.slicer_support.scene import plots
from anatomyrt.slicer_support.scene.colours import Colour
from anatomyrt.slicer_support.scene.plots import PlotSeries

Curves = Mapping[str, ArrayLike]
"""By structure, the dose to each of `CURVE_PERCENTS`."""
Plans = Sequence[tuple[str, Curves]]
"""One or two, each with its label. The last is drawn solid, and the other dashed."""

CHART = "DVHs"
MAX_CURVES = 12  # As many as there are colours, and as the legend has room for.


def one_dvh(
    results: ResultNodes,
    structure: str,
    colour: Colour,
    plans: Plans,
    band: DvhBand | None,
    is_withheld: bool,
) -> Node:
    series = [
        _dvh(label, curves[structure], colour, line)
        for (label, curves), line in zip(plans, _lines(plans), strict=True)
        if structure in curves
    ]
    if band:
        series.insert(0, plots.band(_("80% band"), band.low, band.high, CURVE_PERCENTS, colour))
    title = _("{name}: prediction withheld").format(name=structure) if is_withheld else structure
    return _chart(results, title, series)


def all_dvhs(results: ResultNodes, palette: Mapping[str, Colour], plans: Plans) -> Node:
    """The legend names the solid lines. Of too many structures, an even spread is drawn."""
    names = list(palette)
    drawn = [
        names[i] for i in np.linspace(0, len(names) - 1, min(len(names), MAX_CURVES), dtype=int)
    ]
    series = [
        _dvh(name if line == "Solid" else "", curves[name], palette[name], line)
        for (label, curves), line in zip(plans, _lines(plans), strict=True)
        for name in drawn
        if name in curves
    ]
    labels = [label for label, curves in plans]
    title = _("{1}; {0} dashed").format(*labels) if len(labels) > 1 else "".join(labels)
    if len(drawn) < len(names):
        title += " " + _("({0} of {1})").format(len(drawn), len(names))
    return _chart(results, title, series)


def _dvh(name: str, doses: ArrayLike, colour: Colour, line: plots.Line) -> PlotSeries:
    """It runs on to the axis, since all of a structure gets at least no dose."""
    return PlotSeries(name, np.append(doses, 0), np.append(CURVE_PERCENTS, 100), colour, line)


def _lines(plans: Plans) -> list[plots.Line]:
    lines: list[plots.Line] = ["Dash", "Solid"]
    return lines[len(lines) - len(plans) :]


def _chart(results: ResultNodes, title: str, series: Sequence[PlotSeries]) -> Node:
    axes = _("Dose (Gy)"), _("Volume (%)")
    return plots.chart(results, CHART, *axes, series, title, x_range=(0, None), y_range=(0, 100))
