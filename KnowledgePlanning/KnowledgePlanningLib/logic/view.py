"""What the views show: one image in three planes, or two side by side over their difference."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from slicer.i18n import tr as _

from anatomyrt.arrays import Array
from anatomyrt.planning.matching.result import DvhBand
from anatomyrt.slicer_support.desktop import Node
from anatomyrt.slicer_support.logic.stage import Stage
from anatomyrt.slicer_support.logic.view import View
from anatomyrt.slicer_support.scene import views, volumes
from anatomyrt.slicer_support.scene.colours import Colour
from anatomyrt.workflows.planning.viewing import dose_difference
from KnowledgePlanningLib.layout import LAYOUT, LEFT, LOWER, RIGHT, SLICES
from KnowledgePlanningLib.logic.settings import PLANES, RECALCULATE, PlanningSettings
from KnowledgePlanningLib.scene import case_nodes, charts

R = TypeVar("R")

# What a slice view can show. These keys are stored in saved scenes.
PREDICTED, CLINICAL, AUTOMATIC, MATCH = "Predicted", "Clinical", "Automatic", "Match"
PLANNED, RECALCULATED, GAMMA = "Planned", "Recalculated", "Gamma"
LIBRARY_CASE, ANATOMY, UNCERTAINTY, NOTHING = "Library case", "Anatomy", "Uncertainty", "Nothing"
LABELS = {
    PREDICTED: _("Predicted"),
    CLINICAL: _("Clinical plan"),
    AUTOMATIC: _("Automatic"),
    MATCH: _("Match"),
    PLANNED: _("Planned"),
    RECALCULATED: _("Recalculated"),
    GAMMA: _("Gamma"),
    LIBRARY_CASE: _("Library case"),
    ANATOMY: _("Anatomy"),
    UNCERTAINTY: _("Uncertainty"),
    NOTHING: _("Nothing"),
}
"""In the order of the choices."""
REFERENCES = {
    MATCH: (PREDICTED, ANATOMY),
    AUTOMATIC: (PREDICTED, CLINICAL),
    CLINICAL: (PREDICTED,),
    RECALCULATED: (PLANNED,),
}
"""What each is compared with by default: the first of these that exists."""
ALL_STRUCTURES = "All structures"
DIFFERENCE, MARKER = "Difference", "Marker"
VIEW_GROUP = LAYOUT.id + 1  # Any number that no other module's views use.
MARKED_FIELD_MM = 200
# The ends of the difference's scale, as shares of the dose's. Chosen by eye.
PLAN_DIFFERENCE, ENGINE_DIFFERENCE = 0.2, 0.07


@dataclass(frozen=True)
class Layer:
    """What one slice view can show."""

    ct: Node
    contours: Sequence[Node]
    wash: Node = None
    """A dose, its uncertainty or gamma, in colour over the CT."""
    case: str = ""
    """The id, where it is a library's case."""

    @property
    def dose(self) -> Node:
        return self.wash if self.wash and volumes.is_dose(self.wash) else None


class PlanningView(View):
    layout = LAYOUT

    def __init__(self, settings: PlanningSettings) -> None:
        super().__init__(settings.state)
        self.settings = settings
        self.stages: list[ShownStage[Any]] = []
        self._made_from: dict[str, object] = {}
        """By the name of each node that is made from doses, the state of those."""

    def layers(self) -> dict[str, Layer]:
        """Those of the present task. A later stage's layer replaces an earlier one's."""
        found = {key: layer for stage in self._shown() for key, layer in stage.layers().items()}
        return {key: found[key] for key in LABELS if key in found}

    def left_options(self) -> list[str]:
        """A match is another patient, and the difference lies on the left one's CT."""
        return [key for key in self.layers() if key != MATCH]

    def right_options(self) -> list[str]:
        return [NOTHING, *(key for key in self.layers() if key != self.left)]

    def structures(self) -> list[str]:
        return [ALL_STRUCTURES, *self._palette()]

    @property
    def left(self) -> str:
        return _chosen(self.settings.left, self.left_options())

    @property
    def right(self) -> str:
        return _chosen(self.settings.right, self.right_options())

    @property
    def structure(self) -> str:
        return _chosen(self.settings.structure, self.structures())

    def show(
        self, left: str | None = None, right: str | None = None, structure: str | None = None
    ) -> None:
        """Change what is shown, and bring it up to date."""
        self.settings.update(left=left, right=right, structure=structure)
        for stage in self._shown():
            stage.update_nodes()
        self.redraw()

    def compare(self, key: str, structure: str | None = None) -> None:
        """Show a layer beside its reference, or alone if it has none."""
        self.results.remove(MARKER)
        layers = self.layers()
        reference = next((each for each in REFERENCES.get(key, ()) if each in layers), None)
        self.show(reference or key, key if reference else NOTHING, structure)

    def show_latest(self) -> None:
        """The present task's last result, beside what it is best compared with."""
        latest = (key for key in (AUTOMATIC, MATCH, RECALCULATED, CLINICAL) if key in self.layers())
        key = next(latest, self.left)
        self.compare(key)
        self.recentre()

    def keep(self, key: str, structure: str | None = None) -> None:
        """As `compare`, unless the layer is on show already."""
        if key in (self.left, self.right):
            self.show(structure=structure)
        else:
            self.compare(key, structure)

    def mark(self, point_lps: Sequence[float]) -> None:
        """Centre the views on a point, and draw a circle round it."""
        case_nodes.set_marker(self.results, MARKER, point_lps)
        self.redraw()
        self.centre_slices(point_lps, MARKED_FIELD_MM)

    def recentre(self) -> None:
        if field := self.default_field():
            self.centre_slices(*field)

    def has_content(self) -> bool:
        return any(stage.results.names() for stage in self.stages)

    def default_field(self) -> tuple[Array, float] | None:
        box = next(filter(None, (stage.box for stage in self._shown())), None)
        return case_nodes.field_round(box) if box else None

    def draw(self) -> None:
        layers, shown = self.layers(), {}
        for stage in (self, *self.later):
            case_nodes.hide(stage.results)
        if left := layers.get(self.left):
            shown = self._arranged(left, layers.get(self.right))
        plane = self.settings.plane
        others = [each for each in PLANES if each != plane]
        is_alone, has_difference = self.right == NOTHING, bool(self.results.find(DIFFERENCE))
        planes = [plane, *others] if is_alone else [plane, plane, others[0]]
        case_nodes.set_planes(SLICES, [plane] * 3 if has_difference else planes)
        views.link_slices(SLICES, VIEW_GROUP)
        for tag in SLICES:
            key, label, layer = shown.get(tag, ("", " ", Layer(None, ())))
            unit = {GAMMA: _("Gamma"), UNCERTAINTY: "± Gy"}.get(key, "Gy")
            case_nodes.show_slice(tag, label, layer.ct, layer.wash, unit)
            for node in filter(None, (*layer.contours, self.results.find(MARKER))):
                case_nodes.show_contours(node, tag)
        self.plot()

    def plot(self, live: tuple[str, charts.Curves] | None = None) -> None:
        """The DVHs of the doses on show. A `live` label and DVHs replace the right one's."""
        stages, structure = self._shown(), self.structure
        curves = {key: each for stage in stages for key, each in stage.curves().items()}
        bands = {name: band for stage in stages for name, band in stage.bands().items()}
        keys = [self.left] * (self.left != AUTOMATIC) if live else [self.left, self.right]
        if GAMMA in keys:
            keys = [PLANNED, RECALCULATED]
        if PREDICTED in curves and not {PREDICTED, CLINICAL} & set(keys):
            keys = [PREDICTED, *keys]  # Matches alone predict DVHs, but no 3D dose.
        plans = [(LABELS[key], curves[key]) for key in keys if curves.get(key)]
        plans = [*plans, live][-2:] if live else plans[-2:]
        if structure == ALL_STRUCTURES:
            chart = charts.all_dvhs(self.results, self._palette(), plans)
        else:
            colour, band = self._palette()[structure], bands.get(structure)
            withheld = any(structure in stage.withheld() for stage in stages)
            chart = charts.one_dvh(self.results, structure, colour, plans, band, withheld)
        views.show_chart(chart if plans else None)

    def _shown(self) -> list["ShownStage[Any]"]:
        return [stage for stage in self.stages if stage.offered]

    def _palette(self) -> Mapping[str, Colour]:
        return next(filter(None, (stage.palette for stage in self._shown())), {})

    def _arranged(self, left: Layer, right: Layer | None) -> dict[str, tuple[str, str, Layer]]:
        """By view, the key, label and layer that it shows."""
        doses = [left.dose, right and right.dose]
        left, right = self._as_lines(LEFT, left), right and self._as_lines(RIGHT, right)
        own = left.contours[0]
        is_filled = not any(each and each.wash and own in each.contours for each in (left, right))
        if own:
            case_nodes.set_filled(own, is_filled, left.ct)
        if all(doses):
            case_nodes.share_scale(*doses)
        else:
            self.results.remove(DIFFERENCE)
        first = self.left, left.case or LABELS[self.left], left
        if not right:
            return dict.fromkeys(SLICES, first)
        second = self.right, f"{LABELS[self.right]} {right.case}".strip(), right
        both = [*left.contours, *right.contours]
        if not all(doses):  # Both patients' outlines, on the left one's CT.
            first = *first[:2], Layer(left.ct, both, left.wash)
            return {LEFT: first, RIGHT: second, LOWER: first}
        label = f"{LABELS[self.right]} − {LABELS[self.left]}"
        difference = Layer(left.ct, () if is_filled else both, self._difference(*doses))
        return {LEFT: first, RIGHT: second, LOWER: (DIFFERENCE, label, difference)}

    def _difference(self, left: Node, right: Node) -> Node:
        if self._is_new(DIFFERENCE, left, right):
            share = ENGINE_DIFFERENCE if self.settings.task == RECALCULATE else PLAN_DIFFERENCE
            difference = dose_difference(volumes.volume_of(right), volumes.volume_of(left))
            most_gy = share * left.GetDisplayNode().GetWindowLevelMax()
            case_nodes.set_difference(self.results, DIFFERENCE, difference, most_gy)
        return self.results.find(DIFFERENCE)

    def _as_lines(self, tag: str, layer: Layer) -> Layer:
        """With isodose lines in place of its wash, if they are wanted."""
        levels = next(filter(None, (stage.isodoses_gy for stage in self._shown())), None)
        if not (self.settings.isodoses and levels and layer.dose):
            return layer
        name = "Left isodoses" if tag == LEFT else "Right isodoses"
        if self._is_new(name, layer.dose, levels=levels):
            case_nodes.set_isodoses(self.results, name, volumes.volume_of(layer.dose), levels)
        return Layer(layer.ct, [*layer.contours, self.results.find(name)])

    def _is_new(self, name: str, *doses: Node, levels: object = None) -> bool:
        """Whether the node of this name has yet to be made from these doses."""
        before = self._made_from.get(name)
        self._made_from[name] = [levels, *(dose.GetImageData().GetMTime() for dose in doses)]
        return before != self._made_from[name] or not self.results.find(name)


class ShownStage(Stage[R]):
    """A stage that has something for the views."""

    def __init__(self, view: PlanningView, *needs: Stage[Any]) -> None:
        super().__init__(view.state, *needs)
        self.view, self.settings = view, view.settings
        view.stages.append(self)

    @property
    def box(self) -> Sequence[Sequence[float]] | None:
        """The corners of what the views should centre on."""
        return None

    @property
    def palette(self) -> Mapping[str, Colour]:
        """The structures' colours, if this stage draws them."""
        return {}

    @property
    def isodoses_gy(self) -> Mapping[str, float]:
        return {}

    def layers(self) -> dict[str, Layer]:
        raise NotImplementedError

    def curves(self) -> dict[str, charts.Curves]:
        """The DVHs of its layers."""
        raise NotImplementedError

    def bands(self) -> Mapping[str, DvhBand]:
        return {}

    def withheld(self) -> Sequence[str]:
        """The structures that get no prediction."""
        return ()

    def update_nodes(self) -> None:
        """Bring nodes up to date that follow the user's decisions."""


def _chosen(wanted: str, options: Sequence[str]) -> str:
    return wanted if wanted in options else [*options, ""][0]
