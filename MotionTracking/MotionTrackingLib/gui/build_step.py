"""Choose the contours, build the model, and correct contours in Segment Editor."""

from collections import Counter

from slicer.i18n import tr as _

from anatomyrt.motion.model import source_label
from anatomyrt.motion.results import BuildResult, StructureMotion, split_notes
from anatomyrt.slicer_support.gui.form import Form
from MotionTrackingLib.gui.contour_step import ContourStep
from MotionTrackingLib.logic.model import ModelStage
from MotionTrackingLib.logic.settings import CONTOURS, LOOP, MotionSettings

COLUMNS = (
    _("Structure"),
    _("Volume\n(cc)"),
    _("LR\n(mm)"),
    _("AP\n(mm)"),
    _("SI\n(mm)"),
    _("Hysteresis\n(mm)"),
    _("Contours"),
)


class BuildStep(ContourStep[ModelStage]):
    main_button = "build_model"

    def build(self, form: Form) -> None:
        self.add_contour_inputs(form)
        tip = _(
            "Find the skin and lungs, propagate the contours to every phase, and fit the model."
        )
        self.add_actions(
            form, form.button("build_model", _("Build model"), tip, self.logic.build.job)
        )
        self._alarm = form.note("build_alarm")
        tip = _("Each centre's range of motion over the breath. Click a row to look at it.")
        self._table = form.table("motion", COLUMNS, tip, max_rows=4)
        self._table.on_select(self._look_at_row)
        self._target, self._notes = form.note("build_target"), form.note("build_notes")
        self._add_advanced(form.folded(_("Advanced"), key="advanced"))

    def _add_advanced(self, form: Form) -> None:
        self.add_answers(form)
        tip = _("Points to follow: a table of phase, point, x_mm, y_mm and z_mm, in LPS.")
        form.path(MotionSettings.points, _("Points"), tip, [_("Tables") + " (*.csv)"])
        form.number(MotionSettings.vertices, _("Vertices"), _("On each surface."), (300, 15000))
        tip = _("Register the phases even when every contour is drawn. Slower.")
        form.check(MotionSettings.interior, _("Learn the motion inside the lungs"), tip)

    def refresh(self) -> None:
        super().refresh()
        stage, motion, chosen = self.stage, self.stage.motion, self.logic.settings.structure
        self.buttons["build_model"].text = _("Rebuild") if stage.stale else _("Build model")
        self._table.show([_cells(name, each) for name, each in motion.items()])
        self._table.highlight(list(motion).index(chosen) if chosen in motion else None)
        self._target.show(*_describe_targets(stage.result.summary) if stage.result else ("",))
        said = stage.scan.result.notes if stage.scan.result else []
        notes = stage.result.summary.notes if stage.result else []
        first, rest = split_notes([note for note in notes if note not in said])
        self._alarm.show("\n".join(first), "bad")
        self._notes.show("\n".join(rest), "warn")

    def _look_at_row(self, row: int) -> None:
        mode = LOOP if self.logic.settings.mode == LOOP else CONTOURS
        self.attempt(lambda: self.logic.view.centre(mode, list(self.stage.motion)[row]))


def _describe_targets(summary: BuildResult) -> tuple[str, str]:
    targets = ", ".join(summary.targets)
    itv = targets and " " + _("An ITV is made for {names}.").format(names=targets)
    if summary.target:
        return _("The gate follows {name}.").format(name=summary.target) + itv, ""
    if candidates := _(" or ").join(summary.target_candidates):
        question = _("Should the gate follow {names}? Say under Targets.")
        return question.format(names=candidates) + itv, "warn"
    return _("No target was found: give its contour, name it under Targets, or draw it."), "warn"


def _cells(name: str, motion: StructureMotion) -> list[str]:
    numbers = [motion.volume_cc, *motion.excursion_mm.values(), motion.hysteresis_mm]
    counts = sorted(Counter(map(source_label, motion.sources)).items())
    sources = ", ".join(f"{count} {source}" for source, count in counts)
    return [name, *("–" if value is None else f"{value:.1f}" for value in numbers), sources]
