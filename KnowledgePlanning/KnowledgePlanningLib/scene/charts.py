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
from anatomyrt.slicer_support.scene.colours import DISTINCT, Colour
from anatomyrt.slicer_support.scene.plots import PlotSeries

Curves = Mapping[str, ArrayLike]
"""By structure, the dose to each of `CURVE_PERCENTS`."""
Plans = Sequence[tuple[str, Curves]]
"""One or two, each with its label. The last is drawn solid, and the other dashed."""

CHART = "DVHs"
MAX_CURVES = len(DISTINCT)  # Which is also what the legend has room for.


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
    return plots.dvh_chart(results, CHART, series, title)


def all_dvhs(results: ResultNodes, palette: Mapping[str, Colour], plans: Plans) -> Node:
    """The legend names the solid lines. Of too many structures, one of each colour is drawn."""
    names = list(palette)
    alike = (names[colour::MAX_CURVES] for colour in range(min(len(names), MAX_CURVES)))
    drawn = [each[len(each) * colour // MAX_CURVES] for colour, each in enumerate(alike)]
    series = [
        _dvh(name if line == "Solid" else "", curves[name], palette[name], line)
        for (label, curves), line in zip(plans, _lines(plans), strict=True)
        for name in drawn
        if name in curves
    ]
    labels = [label for label, curves in plans]
    title = _("{1}; {0} dashed").format(*labels) if len(labels) > 1 else "".join(labels)
    count = _("{0} of {1} structures").format(len(drawn), len(names))
    return plots.dvh_chart(
        results, CHART, series, title, f"; {count}" if len(drawn) < len(names) else ""
    )


def _dvh(name: str, doses: ArrayLike, colour: Colour, line: plots.Line) -> PlotSeries:
    """It runs on to the axis, since all of a structure gets at least no dose."""
    return PlotSeries(name, np.append(doses, 0), np.append(CURVE_PERCENTS, 100), colour, line)


def _lines(plans: Plans) -> list[plots.Line]:
    lines: list[plots.Line] = ["Dash", "Solid"]
    return lines[len(lines) - len(plans) :]
