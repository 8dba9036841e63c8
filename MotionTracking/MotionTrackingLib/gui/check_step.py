"""Choose the contours and the breathing trace, and check the scan."""

from typing import ClassVar

from slicer.i18n import tr as _

from anatomyrt.motion.management.results import MotionFindings, ScanCheck
from anatomyrt.motion.results import Artefact, split_notes
from anatomyrt.slicer_support.gui.form import Form
from anatomyrt.slicer_support.gui.table import VERDICT_TINTS
from MotionTrackingLib.gui.contour_step import ContourStep
from MotionTrackingLib.gui.motion_step import VERDICTS, by_axis
from MotionTrackingLib.logic.check import CheckStage
from MotionTrackingLib.logic.settings import TEXTS, MotionSettings

COLUMNS = (_("Phase"), _("Slice"), _("z (mm)"), _("Strength"), _("At the level of"))
DOMES = {"left": _("{mm:.0f} mm on the left"), "right": _("{mm:.0f} mm on the right")}


class CheckStep(ContourStep[CheckStage]):
    shares_settings, main_button = True, "run"
    controls: ClassVar = {
        **ContourStep.controls,
        "same_patient": _("with “This trace is this patient's” in “Check the scan”, Advanced"),
    }

    def build(self, form: Form) -> None:
        self.add_contour_inputs(form)
        tip = _("A trace, if there is one: Varian RPM, a DICOM waveform, or a table.")
        files = [_("Traces") + " (*.vxp *.dcm *.csv)"]
        form.path(MotionSettings.trace, _("Breathing"), tip, files)
        tip = _("Look for sorting artefacts, and judge the breathing.")
        self.add_actions(form, form.button("run", _("Check the scan"), tip, self.logic.check.job))
        self._verdict = form.note("verdict")
        tip = _("Each seam between two slices. Click a row to go to its phase and slice.")
        self._table = form.table("artefacts", COLUMNS, tip, max_rows=3)
        self._table.on_visit(self._go_to)
        self._motion, self._notes = form.note("motion"), form.note("notes")
        self._add_advanced(form.folded(_("Advanced"), key="advanced"))

    def _add_advanced(self, form: Form) -> None:
        tip = _("When the scan began and ended, in seconds from the start of the trace.")
        form.text(MotionSettings.scanned_s, _("Scanned (s)"), tip, _("As the file marks it"))
        tip = _(
            "Which way the file's signal goes on breathing in. The plot must show inhale as up."
        )
        form.choice(MotionSettings.inhale, _("Inhale goes"), tip, texts=TEXTS)
        text = _("This trace is this patient's")
        tip = _(
            "For a trace whose Patient ID differs, once you have checked. It holds for this file."
        )
        form.row(form.button("confirm_trace", text, tip, self.stage.confirm_trace))
        self.add_answers(form)

    def blocker(self, button: str) -> str:
        if button != "confirm_trace":
            return super().blocker(button)
        is_open = self.logic.settings.trace and not self.stage.is_trace_confirmed
        return "" if is_open else _("There is no trace to confirm.")

    def refresh(self) -> None:
        super().refresh()
        result, loaded = self.stage.result, self.logic.scan.result
        artefacts = result.artefacts if result else []
        self._table.show([*map(_cells, artefacts)], ["bad" if a.targets else "" for a in artefacts])
        compared = self.logic.strategies
        self._motion.show(_describe_motion(compared.current.findings) if compared.done else "")
        if not result or not loaded:
            self._verdict.show("")
            self._notes.show("")
            return
        first, rest = split_notes([note for note in result.notes if note not in loaded.notes])
        tint = VERDICT_TINTS[result.verdict] if self.stage.done else "muted"
        self._verdict.show("\n".join([*first, *_verdicts(result)]), tint)
        self._notes.show("\n".join(rest), "warn")

    def done_mark(self) -> str:
        return self.mark_of(self.stage.current.verdict)

    def _go_to(self, row: int) -> None:
        self.attempt(lambda: self.logic.view.show_artefact(self.stage.current.artefacts[row]))


def _verdicts(result: ScanCheck) -> list[str]:
    sorting = _("Sorting: {verdict}.").format(verdict=VERDICTS[result.sorting])
    if not (breathing := result.breathing):
        return [sorting + " " + _("Breathing: not judged, as there is no trace.")]
    judged = _("Regular breathing: {regular}. Typical scanned breath: {typical}.").format(
        regular=VERDICTS[breathing.regular], typical=VERDICTS[breathing.typical]
    )
    measured = _("{count} breaths of {period:.1f} s ± {spread:.0%}; depth varies by {depth:.0%}.")
    return [
        f"{sorting} {judged}",
        measured.format(
            count=breathing.breaths,
            period=breathing.period_s,
            spread=breathing.period_cv,
            depth=breathing.depth_cv,
        ),
    ]


def _cells(artefact: Artefact) -> list[str]:
    place = f"{artefact.phase:g}%", str(artefact.slice), f"{artefact.z_mm:z.1f}"
    return [*place, f"{artefact.strength:.1f}", ", ".join(artefact.targets)]


def _describe_motion(findings: MotionFindings) -> str:
    lines = [
        _("{name} moves {distances}.").format(name=name, distances=by_axis(motion.excursion_mm))
        for name, motion in findings.structures.items()
    ]
    domes = [
        DOMES[side].format(mm=mm) for side, mm in findings.diaphragm_mm.items() if mm is not None
    ]
    if domes:
        lines.append(_("The diaphragm moves {distances}.").format(distances=", ".join(domes)))
    return " ".join([*lines, _("End-exhale is at {phase:g}%.").format(phase=findings.end_exhale)])
