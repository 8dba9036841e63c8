"""The plots of breathing, motion, error and dose."""

from collections.abc import Sequence

import numpy as np
from slicer.i18n import tr as _

from anatomyrt.arrays import Array
from anatomyrt.motion.correlation import DEFAULT_VARIANT
from anatomyrt.motion.management.accumulation import DoseResult
from anatomyrt.motion.management.breathing import Breaths
from anatomyrt.motion.results import StructureMotion
from anatomyrt.motion.validation.leave_one_out import NO_MOTION
from anatomyrt.motion.validation.results import ValidationResult
from anatomyrt.slicer_support.desktop import Node
from anatomyrt.slicer_support.result_nodes import ResultNodes
from anatomyrt.slicer_support.scene.colours import distinct
from anatomyrt.slicer_support.scene.plots import PlotSeries, chart, dvh_chart
from anatomyrt.workflows.motion.live import LiveGate

BREATHING, SIGNAL = "Breathing trace", "Live signal"
DIRECTIONS = (_("Left"), _("Posterior"), _("Superior"))
PHASE, OFFSET, TIME = _("Phase (%)"), _("Offset (mm)"), _("Time (s)")
GREY, PALE_BLUE, OPEN_COLOUR = (0.45, 0.45, 0.45), (0.6, 0.75, 0.9), (0.1, 0.7, 0.2)
STEP_MM = 5
"""The live plot's axis ends on a multiple of this, so that it does not change with every frame."""


def trajectory(
    results: ResultNodes, name: str, percents: Sequence[float], motion: StructureMotion
) -> Node:
    offsets = np.subtract(motion.centres_mm, motion.mid_position_mm)
    series = [
        PlotSeries(direction, percents, offsets[:, axis], distinct(axis), marker="Circle")
        for axis, direction in enumerate(DIRECTIONS)
    ]
    reach = np.ceil(1.05 * np.abs(offsets).max()) or 1.0
    title = _("{name} about its mid-position").format(name=name)
    return chart(results, "Trajectory", PHASE, OFFSET, series, title, y_range=(-reach, reach))


def hysteresis(
    results: ResultNodes, name: str, percents: Sequence[float], motion: StructureMotion
) -> Node:
    """The axis that moves most, against each of the other two."""
    offsets = np.subtract(motion.centres_mm, motion.mid_position_mm)
    loop, main = np.vstack([offsets, offsets[:1]]).T, int(np.ptp(offsets, axis=0).argmax())
    others = [axis for axis in range(3) if axis != main]
    series = [
        PlotSeries(DIRECTIONS[a], loop[a], loop[main], distinct(a), marker="Circle") for a in others
    ]
    first = _("Phase {phase:g}%").format(phase=percents[0])
    series.append(PlotSeries(first, loop[others, 0], loop[[main, main], 0], GREY, "None", "Square"))
    title = _("{name}: hysteresis loop").format(name=name)
    return chart(results, "Hysteresis", OFFSET, f"{DIRECTIONS[main]} (mm)", series, title)


def breathing(results: ResultNodes, breaths: Breaths) -> Node:
    times, values = breaths.times_s, breaths.values
    series = [PlotSeries("", times, values, distinct(1), width=1)]
    if breaths.scanning is not None:
        during = times[breaths.scanning]
        level = np.full(len(during), values.min() - 0.1 * np.ptp(values))
        series.append(PlotSeries(_("Scanning"), during, level, distinct(0), "None", "Square"))
    height = _("Inhale is up") + (f" ({breaths.unit})" if breaths.unit else "")
    return chart(results, BREATHING, TIME, height, series, _("Breathing trace"))


def dvhs(results: ResultNodes, dose: DoseResult, contoured: Sequence[str], chosen: str) -> Node:
    """`contoured` is in the order of the contours' colours. The chosen one's curves are bold."""
    series, levels = [], np.array(dose.doses_gy)
    for name, row in dose.structures.items():
        colour = distinct(contoured.index(name)) if name in contoured else GREY
        width = 3 if name == chosen else 1.5
        series += [
            PlotSeries("", levels, row.static_curve, colour, "Dash", width=width),
            PlotSeries(name, levels, row.accumulated_curve, colour, width=width),
        ]
    return dvh_chart(results, "DVH", series, _("DVHs: moving, and static (dashed)"))


def errors(results: ResultNodes, result: ValidationResult, chosen: str, variants: bool) -> Node:
    """Of every structure, or of each variant for the chosen one; and its error with no motion.

    The first structure with an independent reference stands in for a chosen one with none.
    """
    scored = {n: t.centre_errors_mm for n, t in result.structures.items() if t.scored_phases}
    chosen = chosen if chosen in scored else next(iter(scored), chosen)
    methods = dict(scored.get(chosen, {}))
    still = methods.pop(NO_MOTION, None)
    if variants:
        title = _("{name}: the three model variants").format(name=chosen)
        curves = {name: (distinct(i), values) for i, (name, values) in enumerate(methods.items())}
    else:
        title = _("Tracking error by phase")
        curves = {
            name: (distinct(index), scored[name][DEFAULT_VARIANT])
            for index, name in enumerate(result.structures)
            if name in scored
        }
    series = [
        PlotSeries(name, result.phases, np.array(values, float), colour, marker="Circle")
        for name, (colour, values) in curves.items()
    ]
    if still:
        label = _("{name}, no motion").format(name=chosen)
        series.append(PlotSeries(label, result.phases, np.array(still, float), GREY, "Dash"))
    height = _("Centre error (mm)")
    return chart(results, "Error by phase", PHASE, height, series, title, y_range=(0, None))


def live_signal(
    results: ResultNodes, gate: LiveGate, axis: int, history: Array, span_s: float
) -> Node:
    """Each row of `history` is a time, the offset along `axis`, the 95% radius, and 1 if open."""
    times, offsets, radii, opened = history.T
    end = max(times.max(initial=0), times[0] + span_s if len(times) else span_s)
    start, edge, gap = end - span_s, gate.radius_mm, [np.nan]
    window = [start, end, *gap, start, end], [edge, edge, *gap, -edge, -edge]
    limits = np.r_[times, gap, times], np.r_[offsets + radii, gap, offsets - radii]
    series = [
        PlotSeries(_("Gate window"), *window, GREY, "Dash", width=1),
        PlotSeries(_("95% radius"), *limits, PALE_BLUE, width=1),
        PlotSeries(gate.target, times, offsets, distinct(1)),
        PlotSeries(_("Gate open"), times, np.where(opened, offsets, np.nan), OPEN_COLOUR, width=5),
    ]
    heights = np.nanmin(np.r_[limits[1], -edge]), np.nanmax(np.r_[limits[1], edge])
    y_range = STEP_MM * np.floor(heights[0] / STEP_MM), STEP_MM * (heights[1] // STEP_MM + 1)
    height = f"{DIRECTIONS[axis]} (mm)"
    return chart(results, SIGNAL, TIME, height, series, _("Live signal"), (start, end), y_range)
