"""The steps that write files: a model, a decision, planning images and a tracked recording."""

from typing import Any, TypeVar

from slicer.i18n import tr as _

from anatomyrt.formatting import readable
from anatomyrt.motion.management.images import PhaseDeformation
from anatomyrt.motion.results import split_notes
from anatomyrt.slicer_support.gui.export import BaseExportStep
from anatomyrt.slicer_support.gui.form import Form
from anatomyrt.slicer_support.logic.export import ExportStage
from anatomyrt.verdicts import FAILED, PASSED
from MotionTrackingLib.gui.motion_step import VERDICTS, MotionStep
from MotionTrackingLib.logic import MotionTrackingLogic
from MotionTrackingLib.logic.decision import DecisionStage
from MotionTrackingLib.logic.export import MotionExportStage
from MotionTrackingLib.logic.images import ImagesStage
from MotionTrackingLib.logic.recording import RecordingStage
from MotionTrackingLib.logic.review import describe_rejected
from MotionTrackingLib.logic.settings import TEXTS, MotionSettings

S = TypeVar("S", bound=ExportStage[Any])
DEFORMATION_COLUMNS = (
    _("Phase"),
    _("Lung\nJacobian"),
    _("No folding"),
    _("Round trip\n95% (mm)"),
    _("Consistency"),
)


class ExportStep(MotionStep[S], BaseExportStep[MotionTrackingLogic, S]):
    shares_settings = True


class ModelExportStep(ExportStep[MotionExportStage]):
    shares_settings = False

    def build(self, form: Form) -> None:
        self.add_destination(form)
        tip = _("The tumour's ITV and mid-position contour, as RTSTRUCT and a segmentation.")
        form.check(MotionSettings.export_itv, _("ITV, RTSTRUCT and trajectory"), tip)
        self.add_actions(form, _("The model file is always included."), self.logic.export.job)
        self._warning = form.note("export_warning")

    def refresh(self) -> None:
        self._warning.show(describe_rejected(self.logic.review.rejected()), "warn")
        self.summary.show(self.stage.result.summary if self.stage.result else "")


class DecisionStep(ExportStep[DecisionStage]):
    def build(self, form: Form) -> None:
        self._decision = form.note("chosen")
        tip = _(
            "The CT that the structure set refers to. What suits is the average for an ITV, the "
            "mid-position for that, and the middle phase of a gate."
        )
        form.choice(
            MotionSettings.plan_on, _("Plan on"), tip, self.stage.image_options, texts=TEXTS
        )
        form.text(MotionSettings.reason, _("Reason"), _("Why you chose it, for the report."))
        self.add_destination(form)
        tip = _(
            "The chosen PTV and its inner contour as RTSTRUCT, their CT, and the report to sign."
        )
        self.add_actions(form, tip, self.logic.export_decision.job)

    def refresh(self) -> None:
        rows, text = self.logic.strategies.chosen, _("Chosen strategy: {name}.")
        self._decision.show(text.format(name=rows[0].label) if rows else "")
        self.summary.show(self.stage.result.summary if self.stage.result else "")


class ImagesStep(ExportStep[ImagesStage]):
    def build(self, form: Form) -> None:
        tip = _("The image that the ITV and the other contours are exported on.")
        form.choice(MotionSettings.contours_on, _("Contours on"), tip, texts=TEXTS)
        self.add_folder(form)
        tip = _("The average, MIP and mid-position CT as DICOM, and the deformation to each phase.")
        self.add_actions(form, tip, self.logic.export_images.job)
        self._shown, view = form.group("shown"), self.logic.view
        tip = _("The CT under the contours.")
        self._shown.choice(
            MotionSettings.image, _("Show"), tip, view.images, view.show, texts=TEXTS
        )
        self._alarm = form.note("alarm")
        tip = _("TG-132's checks: no tissue may fold, and a round trip must return within a voxel.")
        self._table = form.table("deformations", DEFORMATION_COLUMNS, tip, max_rows=4)
        self._notes = form.note("notes")

    def done_mark(self) -> str:
        return self.mark_of(FAILED if any(map(_fails, self.stage.current.deformations)) else PASSED)

    def refresh(self) -> None:
        result = self.stage.result
        self._shown.widget.visible = bool(result)
        rows = result.deformations if result else []
        tints = ["bad" if _fails(row) else "" for row in rows]
        self._table.show([*map(_deformation_cells, rows)], tints)
        first, rest = split_notes(result.notes if result else [])
        self._alarm.show("\n".join(first), "bad")
        self._notes.show("\n".join(rest), "warn")
        text = _("Added to the scene, and written to {folder}")
        self.summary.show(text.format(folder=result.folder) if result else "")


class RecordingStep(ExportStep[RecordingStage]):
    def build(self, form: Form) -> None:
        self.add_folder(form)
        tip = _("Track every frame, with the reference and X-rays of the recording's last replay.")
        self.add_actions(form, tip, self.logic.track.job)

    def blocker(self, button: str) -> str:
        if button == self.main_button and self.logic.tracking.is_running:
            return _("Stop tracking first.")
        return super().blocker(button)

    def refresh(self) -> None:
        self.summary.show(self.stage.result.summary if self.stage.result else "")


def _fails(row: PhaseDeformation) -> bool:
    return FAILED in (row.jacobian, row.consistency)


def _deformation_cells(row: PhaseDeformation) -> list[str]:
    jacobians = f"{readable(row.lung_jacobian_min)}–{readable(row.lung_jacobian_max)}"
    folding, round_trip = VERDICTS[row.jacobian], readable(row.consistency_p95_mm, 1)
    return [f"{row.phase:g}%", jacobians, folding, round_trip, VERDICTS[row.consistency]]
