"""Choose the model to track with, and adapt it to the day's CT."""

from typing import ClassVar

from slicer.i18n import tr as _

from anatomyrt.errors import InputError
from anatomyrt.slicer_support.gui.form import Form
from anatomyrt.slicer_support.gui.table import VERDICT_TINTS
from MotionTrackingLib.gui.motion_step import CONTOUR_FILES, VERDICTS, MotionStep, describe_case
from MotionTrackingLib.logic.day import DayStage
from MotionTrackingLib.logic.review import describe_rejected
from MotionTrackingLib.logic.settings import MotionSettings


class DayStep(MotionStep[DayStage]):
    controls: ClassVar = {"structures": MotionSettings.day_contours}

    def build(self, form: Form) -> None:
        self._model = form.note("day_model")
        self._inputs = form = form.group("day_inputs")
        tip = _("An exported or adapted model. Left empty, the one built in this scene is used.")
        form.path(MotionSettings.model_file, _("Model file"), tip, [_("Models") + " (*.model)"])
        tip = _("Only if the anatomy has changed: a folder with today's CT, cone-beam CT or 4DCT.")
        form.path(MotionSettings.day, _("Today's CT"), tip)
        self._contours = form.group("of_day")
        tip = _("Optional. Structures that are not in them are registered from the model's CT.")
        self._contours.path(MotionSettings.day_contours, _("Its contours"), tip, CONTOUR_FILES)
        adapt = _("Fit the model to today's anatomy, and track with the result.")
        sample = _("Make a synthetic thorax, its model and a camera's recording. Works offline.")
        form.row(
            form.button("adapt", _("Adapt to today's CT"), adapt, self.logic.adapt.job),
            form.button("track_sample", _("Load sample"), sample, self.logic.track_sample.job),
        )

    def blocker(self, button: str) -> str:
        return self.stage.missing_to_adapt() if button == "adapt" else ""

    def refresh(self) -> None:
        settings = self.logic.settings
        self._inputs.widget.visible = not self.logic.tracking.is_running
        self.buttons["track_sample"].visible = not self.stage.model_path  # It would replace hers.
        self._contours.widget.visible = bool(settings.day or settings.day_contours)
        self._model.show(*self._describe_model())

    def _describe_model(self) -> tuple[str, str]:
        if missing := self.stage.missing():
            return missing, "muted"
        try:
            model = self.stage.read_model()
        except InputError as error:
            return self.worded(error.problem), "bad"
        names = _("It tracks {names}.").format(names=", ".join([*model.structures, *model.points]))
        case, review = describe_case(model.case_id, model.synthetic), self.logic.review
        if self.logic.settings.model_file:
            source, tint = _("The model is that of the file."), ""
        elif not review.done or review.lacks_baseline:
            source, tint = _("This scene's model has not been validated."), "warn"
        else:
            verdict = review.verdicts.verdict
            source = _("Validation of this scene's model: {verdict}.")
            source, tint = source.format(verdict=VERDICTS[verdict]), VERDICT_TINTS[verdict]
        lines = [f"{case} {names}".strip(), source]
        if not self.logic.settings.model_file and (rejected := review.rejected()):
            lines.append(describe_rejected(rejected))
            tint = "bad"
        return "\n".join(lines), tint
