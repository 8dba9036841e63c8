"""A case in the scene: its CT, dose, isodose lines and contours."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import cycle, islice
from typing import Any

import numpy as np
from slicer.i18n import tr as _

from anatomyrt.arrays import Array
from anatomyrt.geometry.grid import Grid, Volume
from anatomyrt.geometry.isosurface import isosurface
from anatomyrt.geometry.overlap import boundary
from anatomyrt.geometry.structure import Structure
from anatomyrt.geometry.surface import Surface
from anatomyrt.planning.prediction.volume import PredictedDose
from anatomyrt.slicer_support import desktop, view_guard
from anatomyrt.slicer_support.desktop import Node
from anatomyrt.slicer_support.result_nodes import ResultNodes
from anatomyrt.slicer_support.scene import colours, segmentations, space, views, volumes
from anatomyrt.slicer_support.scene.colours import Colour

HOT_LINE = {_("pink"): (1, 0.3, 1)}
LEVEL_LINES = {
    _("red"): (1, 0.3, 0.2),
    _("green"): (0.3, 0.9, 0.3),
    _("cyan"): (0.2, 1, 0.9),
    _("violet"): (0.65, 0.5, 1),
    _("orange"): (1, 0.55, 0.1),
}
LOW_LINES = {_("yellow"): (1, 0.8, 0.2), _("blue"): (0.3, 0.7, 1)}
BLUE_TO_RED = ((0, 0.25, 1), (0.45, 0.75, 1), (1, 1, 1), (1, 0.65, 0.4), (1, 0, 0))
DARK_TO_BRIGHT = ((0.1, 0, 0.4), (0.55, 0.1, 0.7), (1, 0.35, 0.4), (1, 0.7, 0.1), (1, 1, 0.5))
CLEAR_SHARE = 0.1
"""Of a difference's scale. Smaller differences are left clear."""
MARKER: Colour = (1, 1, 1)
MARKER_RADIUS_MM = 8
# Chosen by eye: the top of the colour wash over the prescription, and the view round the targets.
WASH_TOP, WASH_OPACITY, FILL, MARGIN_MM = 1.1, 0.45, 0.3, 50
PEAKED = 1.2
"""Of the prescription. A wash goes on to a highest dose beyond this, as that of SBRT is."""
MAX_GAMMA, MAX_UNCERTAINTY = 2.0, 0.15  # Twice the pass mark; a share of the prescription.
PREDICTED_DOSE, UNCERTAINTY = "Predicted dose", "Uncertainty of the prediction"
AIR_HU = -1000
NO_CT, OVER_BLACK = "AnatomyRT.NoCT", 1.8
"""The attribute of a black image in place of a CT, and how much stronger colours are on it."""


def palette(names: Sequence[str]) -> dict[str, Colour]:
    return {name: colours.distinct(index) for index, name in enumerate(names)}


def set_ct(results: ResultNodes, name: str, ct: Volume | None, box: Sequence[Any]) -> None:
    """Without a CT, a black image over the box, which gives the views something to scroll."""
    node = results.node(name, volumes.VOLUME)
    node.SetAttribute(NO_CT, "" if ct else "1")
    if ct is None:
        grid = Grid.covering(np.subtract(box[0], MARGIN_MM), np.add(box[1], MARGIN_MM), 3)
        ct = Volume(grid, np.full(grid.shape, AIR_HU, np.int16))
    volumes.set_ct(node, ct)


def _opacity(usual: float, ct: Node) -> float:
    return usual * OVER_BLACK if ct and ct.GetAttribute(NO_CT) else usual


def set_dose(results: ResultNodes, name: str, dose: Volume, prescription_gy: float) -> None:
    scale = _scale(results, "Dose colours", colours.COLD_TO_HOT)
    highest_gy = float(np.nanmax(dose.values))
    is_peaked = highest_gy > PEAKED * prescription_gy
    top_gy = highest_gy if is_peaked else WASH_TOP * prescription_gy
    volumes.set_dose(results.node(name, volumes.VOLUME), dose, scale, top_gy)


def share_scale(*doses: Node) -> None:
    """Side by side, one colour must mean one dose."""
    top_gy = max(dose.GetDisplayNode().GetWindowLevelMax() for dose in doses)
    for dose in doses:
        volumes.set_window(dose, 0, top_gy)


def set_prediction(results: ResultNodes, predicted: PredictedDose | None, top_gy: float) -> None:
    if not predicted:
        results.remove(PREDICTED_DOSE)
        results.remove(UNCERTAINTY)
        return
    set_dose(results, PREDICTED_DOSE, predicted.dose, top_gy)
    scale = _scale(results, "Uncertainty colours", DARK_TO_BRIGHT)
    most_gy = colours.round_top(MAX_UNCERTAINTY * top_gy, 4)
    _set_map(results, UNCERTAINTY, predicted.uncertainty, scale, (0, most_gy))


def set_gamma(results: ResultNodes, name: str, gamma: Volume) -> None:
    _set_map(results, name, gamma, _scale(results, "Gamma colours", BLUE_TO_RED), (0, MAX_GAMMA))


def set_difference(results: ResultNodes, name: str, difference: Volume, most_gy: float) -> None:
    """Blue below zero and red above."""
    scale = _scale(results, "Difference colours", BLUE_TO_RED)
    for level in np.flatnonzero(np.abs(np.linspace(-1, 1, colours.LEVELS)) < CLEAR_SHARE):
        scale.GetLookupTable().SetTableValue(level, 1, 1, 1, 0)
    most_gy = colours.round_top(most_gy, 2)
    _set_map(results, name, difference, scale, (-most_gy, most_gy))


def _set_map(
    results: ResultNodes, name: str, values: Volume, scale: Node, limits: tuple[float, float]
) -> None:
    node = volumes.set_volume(results.node(name, volumes.VOLUME), values)
    display = volumes.set_window(node, *limits)
    display.SetAndObserveColorNodeID(scale.GetID())
    if limits[0] == 0:  # Which is where there is no value.
        display.SetThreshold(np.finfo(np.float32).eps, np.finfo(np.float32).max)
        display.ApplyThresholdOn()


def _scale(results: ResultNodes, name: str, stops: Sequence[Sequence[float]]) -> Node:
    return results.find(name) or colours.scale(results, name, stops)


def isodose_colours(labels: Sequence[str]) -> dict[str, tuple[str, Colour]]:
    """Each line's colour and its name. The labels are in the order of a plan's `isodoses_gy`."""
    levels = islice(cycle(LEVEL_LINES.items()), len(labels) - len(HOT_LINE) - len(LOW_LINES))
    return dict(zip(labels, [*HOT_LINE.items(), *levels, *LOW_LINES.items()], strict=True))


def isodose_key(labels: Sequence[str]) -> str:
    return ", ".join(f"{label} {line[0]}" for label, line in isodose_colours(labels).items())


def set_marker(results: ResultNodes, name: str, point_lps: Sequence[float]) -> None:
    """A sphere round a point, which slice views show as a circle."""
    reach = 2 * MARKER_RADIUS_MM
    grid = Grid.covering(np.subtract(point_lps, reach), np.add(point_lps, reach), 1)
    depth = MARKER_RADIUS_MM - np.linalg.norm(grid.centres() - point_lps, axis=-1)
    _set_lines(results, name, {name: isosurface(Volume(grid, depth), 0)}, {name: MARKER})


def set_outline(results: ResultNodes, name: str, mask: Volume) -> None:
    surface = boundary(Structure(name, Volume(mask.grid, mask.values > 0)))
    _set_lines(results, name, {name: surface}, {name: MARKER})


def set_isodoses(
    results: ResultNodes, name: str, dose: Volume, levels_gy: Mapping[str, float]
) -> None:
    surfaces = {
        label: isosurface(dose, gy) for label, gy in levels_gy.items() if gy < dose.values.max()
    }
    lines = isodose_colours(list(levels_gy))
    _set_lines(results, name, surfaces, {label: line[1] for label, line in lines.items()})


def _set_lines(
    results: ResultNodes,
    name: str,
    surfaces: Mapping[str, Surface],
    colour_of: Mapping[str, Colour],
) -> None:
    node = results.node(name, segmentations.SEGMENTATION)
    segmentations.set_surfaces(node, surfaces, colour_of)
    segmentations.set_look(node, outline=2)
    _hide(node.GetDisplayNode())


def set_contours(
    results: ResultNodes,
    name: str,
    structures: Mapping[str, Structure],
    colour_of: Mapping[str, Colour],
    is_patient: bool = True,
) -> None:
    """The patient's own have thick outlines, and a match's thin ones."""
    node = results.node(name, segmentations.SEGMENTATION)
    if is_patient:
        coloured = [
            replace(s, colour=colours.as_bytes(colour_of[n])) for n, s in structures.items()
        ]
        segmentations.set_structures(node, coloured)
    else:
        segmentations.set_surfaces(node, {n: boundary(s) for n, s in structures.items()}, colour_of)
    _hide(segmentations.set_look(node, outline=2 if is_patient else 1))


def set_filled(node: Node, is_filled: bool, ct: Node) -> None:
    """Filled contours are told apart from lines, and outlines leave a wash its colours."""
    _hide(segmentations.set_look(node, *((0, _opacity(FILL, ct)) if is_filled else (2, 0))))


def show_contours(node: Node, tag: str) -> None:
    """In this slice view too."""
    display = node.GetDisplayNode()
    others = {*display.GetViewNodeIDs()} - {view_guard.NO_VIEW}
    view_guard.set_views(display, sorted({*others, *views.slice_ids([tag])}))
    display.SetVisibility(True)


def show_slice(tag: str, label: str, ct: Node, wash: Node, unit: str) -> None:
    """A wash that is in several views has its legend in the last."""
    views.show_volumes(ct, wash, _opacity(WASH_OPACITY, ct), [tag])
    for view in map(desktop.scene().GetNodeByID, views.slice_ids([tag])):
        view.SetLayoutLabel(label.replace("<", "("))  # Qt would take a tag for rich text.
    if wash:
        legend = colours.legend(wash, unit.center(6), views.slice_ids([tag]))
        legend.SetLabelFormat("%5g")  # Slicer enlarges a shorter text to fill the width.


def set_planes(tags: Sequence[str], planes: Sequence[str]) -> None:
    """Where that turns any of these views, all then pass through the first one's centre."""
    nodes = [desktop.scene().GetNodeByID(each) for each in views.slice_ids(tags)]
    turned = [
        pair for pair in zip(nodes, planes, strict=False) if pair[0].GetOrientation() != pair[1]
    ]
    for node, plane in turned:
        node.SetOrientation(plane)
    if turned:
        centre_ras = [nodes[0].GetSliceToRAS().GetElement(row, 3) for row in range(3)]
        views.centre_slices(space.to_ras(centre_ras), tags=tags)  # It also turns RAS into LPS.


def hide(results: ResultNodes) -> None:
    """All of a stage's contours and legends."""
    for node in results.nodes():
        if node.IsA(segmentations.SEGMENTATION):
            _hide(node.GetDisplayNode())
        elif node.IsA(volumes.VOLUME):
            # Removed, since a view shows no legend that is older than itself, as in a saved scene.
            for display in [*map(node.GetNthDisplayNode, range(node.GetNumberOfDisplayNodes()))]:
                if display and display.IsA("vtkMRMLColorLegendDisplayNode"):
                    desktop.scene().RemoveNode(display)


def _hide(display: Node) -> None:
    view_guard.set_views(display, [])
    display.SetVisibility(False)


def field_round(box: Sequence[Any]) -> tuple[Array, float]:
    """For `centre_slices`."""
    low, high = np.array(box)
    return (low + high) / 2, (high - low).max() + 2 * MARGIN_MM
