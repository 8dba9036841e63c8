"""What the slices, the 3D view and the plot show in each mode."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from slicer.i18n import tr as _

from anatomyrt.arrays import Array
from anatomyrt.motion.cycle import in_window, nearest_phases, window_middle
from anatomyrt.motion.management.results import ItvComparison, Strategy
from anatomyrt.motion.model import SKIN, MotionModel
from anatomyrt.motion.results import Artefact
from anatomyrt.motion.validation.results import JudgedContour
from anatomyrt.results import to_json
from anatomyrt.slicer_support.desktop import Node
from anatomyrt.slicer_support.logic.settings import required
from anatomyrt.slicer_support.logic.view import CAMERA as CAMERA_VIEWPOINT
from anatomyrt.slicer_support.logic.view import View
from anatomyrt.slicer_support.scene import colours, sequences, views, volumes
from MotionTrackingLib.layout import LAYOUT
from MotionTrackingLib.logic import anatomy_nodes, charts
from MotionTrackingLib.logic.anatomy_nodes import WORST_SPOT, set_visible
from MotionTrackingLib.logic.check import CheckStage
from MotionTrackingLib.logic.dose import PLANNED_DOSE, DoseStage
from MotionTrackingLib.logic.export import ITV, MotionExportStage
from MotionTrackingLib.logic.images import ImagesStage
from MotionTrackingLib.logic.model import ModelStage
from MotionTrackingLib.logic.review import ReviewStage
from MotionTrackingLib.logic.settings import (
    BUILD,
    CONTOURS,
    CT_ONLY,
    DOSE,
    IMAGE_KINDS,
    LIVE,
    LOOP,
    MANAGE,
    PHASES,
    SCAN_CHECK,
    STRATEGY,
    TRACKING,
    TREAT,
)
from MotionTrackingLib.logic.strategies import StrategyStage
from MotionTrackingLib.logic.tracking import CAMERA, MODEL_CT, TrackingStage

OF_MODEL = CONTOURS, LOOP, TRACKING, DOSE
# The width of the slice views, chosen by eye: round a structure, a worst spot and a moving target.
MIN_FIELD_MM, SPOT_FIELD_MM, LIVE_FIELD_MM = 150, 130, 220
THORAX_FIELD_MM = 300


class MotionView(View):
    layout = LAYOUT

    def __init__(
        self,
        model: ModelStage,
        review: ReviewStage,
        export: MotionExportStage,
        checking: CheckStage,
        strategies: StrategyStage,
        images: ImagesStage,
        dose: DoseStage,
        live: TrackingStage,
    ) -> None:
        super().__init__(model.state)
        self._scan, self._settings = model.scan, model.settings
        self._model, self._review, self._export, self._live = model, review, export, live
        self._checking, self._strategies = checking, strategies
        self._images, self._dose = images, dose

    def modes(self) -> list[str]:
        """Those of the chosen task that have something to show, in the order of the work."""
        built = self._model.results.names()
        by_task: dict[str, dict[str, object]] = {
            MANAGE: {
                SCAN_CHECK: self._checking.result,
                STRATEGY: self._strategies.result,
                DOSE: self._dose.result,
            },
            BUILD: {CONTOURS: built, LOOP: built, TRACKING: self._review.results.names()},
            TREAT: {CONTOURS: built, LIVE: self._live.results.names()},
        }
        return [CT_ONLY, *(mode for mode, made in by_task[self._settings.task].items() if made)]

    def images(self) -> list[str]:
        made = self._images.results.find
        return [PHASES, *(k for k in IMAGE_KINDS if self._settings.task == MANAGE and made(k))]

    def has_content(self) -> bool:
        return bool(self._scan.browser or self._live.results.names())

    def default_field(self) -> tuple[Array, float] | None:
        if not self._scan.result:
            return None
        low, high = np.array(self._scan.result.bounds_mm)
        return (low + high) / 2, max(high[2] - low[2], THORAX_FIELD_MM)

    def show(self, mode: str = "", structure: str = "") -> None:
        """The 3D view turns to the target or to the whole thorax, whichever the mode is about."""
        settings = self._settings
        settings.structure = self._known(structure or settings.structure)
        settings.mode = mode = mode or settings.mode
        self.redraw()
        if mode == STRATEGY and self._strategies.shown_motion:
            self._turn_to(self._strategies.viewpoint())
        elif mode in OF_MODEL and self._model.viewpoint:
            self._turn_to(self._model.viewpoint)

    def centre(self, mode: str = "", structure: str = "") -> None:
        """Like `show`, with the slices on the structure or, with none, on the whole CT."""
        self.show(mode, structure)
        if self._settings.mode == STRATEGY:
            motion = self._strategies.shown_motion
        else:
            motion = self._model.motion.get(self._settings.structure)
        if motion:
            self.centre_slices(motion.mid_position_mm, max(2.5 * motion.side_mm, MIN_FIELD_MM))
        elif field := self.default_field():
            self.centre_slices(*field)

    def show_worst_spot(self, row: JudgedContour) -> None:
        self.show(TRACKING, row.structure)
        sequences.select_phase(self._scan.browser, row.phase)
        self.centre_slices(row.worst_spot_mm, SPOT_FIELD_MM)
        anatomy_nodes.mark_worst_spot(self._review.results, row.worst_spot_mm)

    def show_artefact(self, artefact: Artefact) -> None:
        """On the slice above the seam, through a followed target that it touches."""
        self._settings.image = PHASES
        self.show(SCAN_CHECK)
        sequences.select_phase(self._scan.browser, artefact.phase)
        point, field_mm = required(self.default_field(), _("The 4DCT"))
        followed = self._strategies.motion
        if touched := [followed[name] for name in artefact.targets if name in followed]:
            point, field_mm = np.array(touched[0].mid_position_mm), LIVE_FIELD_MM
        ct = volumes.volume_of(required(self._scan.ct, _("The 4DCT")))
        point[2] = artefact.z_mm + ct.grid.spacing[2] / 2
        self.centre_slices(point, field_mm)
        anatomy_nodes.mark_worst_spot(self._checking.results, point.tolist())

    def show_beam_on(self, row: Strategy) -> None:
        """A gate's PTV does not hold the target on the phases outside it, so leave those."""
        if not (row.window_percent and (browser := self._scan.browser)):
            return
        start, end = row.window_percent
        percents = np.array(self._scan.percents)
        if not in_window(np.array(sequences.selected_phase(browser)), (start, end)):
            middle = np.array([window_middle((start, end))])
            sequences.select_phase(browser, percents[nearest_phases(percents, middle)[0]])

    def show_missed(self, comparison: ItvComparison) -> None:
        """Where a drawn IGTV misses most, on the phase of which it holds least."""
        self._settings.image = PHASES
        self.centre(STRATEGY)
        percent = self._scan.percents[int(np.argmin(comparison.covered))]
        sequences.select_phase(self._scan.browser, percent)
        if comparison.worst_spot_mm:
            self.centre_slices(comparison.worst_spot_mm, SPOT_FIELD_MM)

    def show_live(self, model: MotionModel, gate_centre_mm: list[float]) -> None:
        self.show(LIVE)
        self.centre_slices(gate_centre_mm, LIVE_FIELD_MM)
        self.look_at(*anatomy_nodes.viewpoint(model))

    def draw(self) -> None:
        mode, structure = self._settings.mode, self._known(self._settings.structure)
        image = self._settings.image
        planning_ct = self._images.results.find(image) if image in self.images() else None
        if ct := planning_ct or self._scan.ct:
            views.show_volumes(ct, self._dose.results.find(PLANNED_DOSE) if mode == DOSE else None)
        browser = self._scan.browser
        edited = sequences.selected_phase(browser) if browser and mode == CT_ONLY else None
        self._model.corrections.hide(but=edited)
        self._draw_model(mode)
        self._draw_review(mode)
        is_itv_shown = (self._settings.task, mode) == (BUILD, CONTOURS)
        set_visible(self._export.results, [ITV], is_itv_shown and self._export.is_of_this_model)
        self._draw_live(mode)
        self._draw_management(mode)
        views.show_chart(self._chart(mode, structure))

    def _turn_to(self, viewpoint: Sequence[Any]) -> None:
        """Once: after that, the camera is the user's."""
        if self.state[CAMERA_VIEWPOINT] != to_json([*viewpoint]):
            self.look_at(*viewpoint)

    def _known(self, structure: str) -> str:
        names = self._model.motion
        return structure if structure in names else next(iter(names), "")

    def _chart(self, mode: str, structure: str) -> Node | None:
        model, strategies, percents = self._model, self._strategies, self._scan.percents
        if mode in (CONTOURS, LOOP) and model.result:
            plot = charts.trajectory if mode == CONTOURS else charts.hysteresis
            return plot(model.results, structure, percents, model.motion[structure])
        if mode == TRACKING and (validation := self._review.result):
            variants = self._settings.show_variants
            return charts.errors(self._review.results, validation, structure, variants)
        if mode == STRATEGY and (motion := strategies.shown_motion):
            return charts.trajectory(strategies.results, strategies.shown_target, percents, motion)
        if mode == DOSE and (moving := self._dose.result):
            return charts.dvhs(self._dose.results, moving.dose, model.structures, structure)
        if mode == SCAN_CHECK:
            return self._checking.results.find(charts.BREATHING)
        return self._live.results.find(charts.SIGNAL) if mode == LIVE else None

    def _draw_model(self, mode: str) -> None:
        model, shown = self._model, mode in OF_MODEL
        # The 3D view has room for one colour bar, and tracking errors have their own.
        set_visible(model.results, [SKIN], mode in (CONTOURS, LOOP))
        for node in set_visible(model.results, model.structures, shown):
            node.GetDisplayNode().SetVisibility3D(mode != TRACKING)
        if mode == TRACKING:  # The outline that was scored takes the mesh's place.
            find = self._review.results.find
            replaced = [name for name in model.structures if find(anatomy_nodes.scored(name))]
            set_visible(model.results, replaced, False)

    def _draw_review(self, mode: str) -> None:
        results = self._review.results
        if validation := self._review.result:
            for kind in (anatomy_nodes.tracked, anatomy_nodes.scored):
                set_visible(results, map(kind, validation.structures), mode == TRACKING)
            set_visible(results, [WORST_SPOT], False)

    def _draw_management(self, mode: str) -> None:
        set_visible(self._checking.results, [WORST_SPOT], False)
        set_visible(self._strategies.results, self._strategies.drawn_names, mode == STRATEGY)
        for wash in set_visible(self._dose.results, [PLANNED_DOSE], mode == DOSE):
            colours.legend(wash, "Gy", views.slice_ids(["Red"])).SetVisibility(mode == DOSE)

    def _draw_live(self, mode: str) -> None:
        results = self._live.results
        contours = [name for name in results.names() if name.endswith(" live")]
        set_visible(results, [CAMERA, *contours], mode == LIVE)
        if mode == LIVE and self._live.shows_own_ct:
            views.show_volumes(results.find(MODEL_CT))
