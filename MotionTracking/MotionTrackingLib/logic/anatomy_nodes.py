"""The model's contours and skin, and the tracked contours, as sequences of model nodes."""

from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np
from slicer.i18n import tr as _

from anatomyrt.arrays import Array
from anatomyrt.geometry.surface import Surface
from anatomyrt.motion.model import SKIN, MotionModel
from anatomyrt.slicer_support import desktop
from anatomyrt.slicer_support.desktop import Node
from anatomyrt.slicer_support.result_nodes import ResultNodes
from anatomyrt.slicer_support.scene import colours, models, sequences, space, views
from anatomyrt.workflows.motion.review import load_surfaces

TRACKED_COLOUR, SKIN_COLOUR = (1.0, 0.92, 0.1), (0.95, 0.75, 0.65)
MOTION, ERROR = "Patch motion (mm)", "Error (mm)"
WORST_SPOT = "Worst spot"
ORGAN_OPACITY, SKIN_OPACITY = 0.35, 0.7


def add_anatomy(
    results: ResultNodes, browser: Node, model: MotionModel, names: Sequence[str]
) -> None:
    """`names` are in the order of their colours; the first, the tumour, is opaque."""
    phases = list(enumerate(model.percents))
    for index, name in enumerate(names):
        meshes = ((p, models.polydata_of(model.structures[name].on_phase(j))) for j, p in phases)
        node = sequences.add_models(results, browser, name, meshes)
        models.set_look(node, colours.distinct(index), ORGAN_OPACITY if index else 1, outline=2)
    motion = {MOTION: model.patch_motion_mm[model.patches.of_vertex]}
    meshes = ((p, models.polydata_of(model.skin.on_phase(j), **motion)) for j, p in phases)
    skin = sequences.add_models(results, browser, SKIN, meshes)
    scale = colours.scale(results, "Motion colours", colours.PALE_TO_RED)
    _colour_in_3d(skin, MOTION, scale, _round_top(motion[MOTION].max()), SKIN_OPACITY, SKIN_COLOUR)
    _add_colour_bar(skin, _("Skin\nmotion\n(mm)"))


def add_tracked(
    results: ResultNodes,
    browser: Node,
    folder: Path,
    percents: Sequence[float],
    names: Sequence[str],
) -> None:
    """On a phase that could not be held out, the node has no surface."""
    found = {name: [load_surfaces(folder, p, name) for p in percents] for name in names}
    errors = np.concatenate([each.errors_mm for phases in found.values() for each in phases])
    scale = colours.scale(results, "Error colours", colours.COLD_TO_HOT)
    top_mm = _round_top(np.percentile(errors, 99))
    for index, name in enumerate(names):
        meshes = [
            models.polydata_of(
                each.tracked or Surface(each.reference.vertices[:1]),
                **{ERROR: each.errors_mm if each.tracked else np.zeros(1)},
            )
            for each in found[name]
        ]
        node = sequences.add_models(
            results, browser, tracked(name), zip(percents, meshes, strict=True)
        )
        _colour_in_3d(node, ERROR, scale, top_mm, 0.5 if index else 1, TRACKED_COLOUR)
        outlines = (models.polydata_of(each.reference) for each in found[name])
        outline = sequences.add_models(
            results, browser, scored(name), zip(percents, outlines, strict=True)
        )
        models.set_look(outline, colours.distinct(index), outline=2).SetVisibility3D(False)
        if index == 0:
            _add_colour_bar(node, _("Error\n(mm)"))


def mark_worst_spot(results: ResultNodes, point_lps: Sequence[float]) -> None:
    spot = results.node(WORST_SPOT, "vtkMRMLMarkupsFiducialNode")
    spot.RemoveAllControlPoints()
    spot.AddControlPoint(space.to_ras(point_lps), "")
    spot.SetLocked(True)
    spot.CreateDefaultDisplayNodes()
    display = views.confine(spot.GetDisplayNode())
    display.SetGlyphType(display.Cross2D)
    display.SetGlyphScale(6)
    display.SetSelectedColor(1, 0.2, 1)
    display.SetPointLabelsVisibility(False)
    display.SetVisibility(True)


def tracked(name: str) -> str:
    return f"{name} tracked"


def scored(name: str) -> str:
    """The outline that the tracked contour was scored against."""
    return f"{name} reference"


def set_visible(results: ResultNodes, names: Iterable[str], visible: bool) -> list[Node]:
    """Returns the nodes that the user has not deleted."""
    nodes = list(filter(None, map(results.find, names)))
    for node in nodes:
        for index in range(node.GetNumberOfDisplayNodes()):
            node.GetNthDisplayNode(index).SetVisibility(visible)
    return nodes


def _add_colour_bar(node: Node, title: str) -> None:
    """Clear of the orientation marker."""
    bar = colours.legend(node, title, views.three_d_ids())
    bar.SetPosition(0.98, 0.65)
    bar.SetSize(0.13, 0.6)


def _round_top(millimetres: float) -> float:
    """The top of a colour scale, whose five labels then fall on half millimetres."""
    return colours.round_top(millimetres, 2)


def _colour_in_3d(
    node: Node, array: str, scale: Node, top: float, opacity: float, outline: Sequence[float]
) -> None:
    """A second display node keeps the outline in the slices one plain colour."""
    display = models.set_look(node, outline, opacity)
    display.SetAmbient(0.35)
    display.SetDiffuse(0.65)
    colours.colour_by(display, array, scale, (0, top))
    flat = views.confine(desktop.scene().AddNewNodeByClass("vtkMRMLModelDisplayNode"))
    node.AddAndObserveDisplayNodeID(flat.GetID())
    flat.SetColor(*outline)
    flat.SetVisibility3D(False)
    flat.SetVisibility2D(True)


def viewpoint(model: MotionModel) -> tuple[Array, float, Array]:
    """For `look_at`: from the camera's side, turned a little so that the skin shows its shape."""
    skin = model.skin.reference.vertices
    middle, size = (skin.min(axis=0) + skin.max(axis=0)) / 2, np.ptp(skin, axis=0).max()
    side = model.up + 0.5 * np.cross(model.up, [0, 0, 1]) + [0, 0, -0.3]
    return middle - 0.1 * size * model.up, 1.45 * size, side
