"""Recalculate a clinical RT Plan, and compare the dose with the planning system's."""

import math
from typing import ClassVar

from slicer.i18n import tr as _

from anatomyrt.planning.recalculation import METRICS, RecalculatedStructure, RecalculationResult
from anatomyrt.slicer_support.gui.form import Form
from anatomyrt.slicer_support.gui.step import Step
from anatomyrt.slicer_support.gui.widgets import open_file
from anatomyrt.workflows.planning.recalculate import REPORT_FILE
from KnowledgePlanningLib.logic import KnowledgePlanningLogic
from KnowledgePlanningLib.logic.recalculation import RecalculationStage
from KnowledgePlanningLib.logic.settings import DATABASE, FOLDER
from KnowledgePlanningLib.logic.settings import PlanningSettings as S
from KnowledgePlanningLib.steps.patient import SOURCES


class RecalculationStep(Step[KnowledgePlanningLogic, RecalculationStage]):
    main_button, free_buttons = "recalculate", ("open_comparison", "open_recalculation")
    controls: ClassVar = {
        "plan": S.recalculation_plan,
        "body": S.recalculation_body,
        "fractions": S.recalculation_fractions,
        "densities": S.recalculation_densities,
        "spacing_mm": _("on the command line"),
    }

    def build(self, form: Form) -> None:
        stage = self.stage
        texts = SOURCES | {FOLDER: _("A folder of DICOM files")}
        form.choice(S.recalculation_source, _("From"), _("Where the plan is."), texts=texts)
        tip = _(
            "One patient's RT Plan and structure set, with the CT and RT Dose if there are any."
        )
        form.when(S.recalculation_source, FOLDER).path(S.recalculation_folder, _("Folder"), tip)
        form.when(S.recalculation_source, DATABASE).dicom(S.recalculation_dicom, tip, ("RTPLAN",))
        tip = _(
            "With the machine, beam and CT curve below. In place of the generic machine, it "
            "takes the built-in one that has the plan's leaves."
        )
        form.row(
            form.button("recalculate", _("Recalculate"), tip, self.logic.recalculate.job),
            form.button("open_comparison", _("Open report"), _("In your browser."), self._report),
            form.button("open_recalculation", _("Open folder"), _("With the doses."), self._folder),
        )
        self._outcome = form.note("recalculation_outcome")
        self._key = form.note("recalculated_key")
        tip = _("Select a structure to plot it.")
        columns = [
            _("Structure"),
            *(_("{metric} (Gy)").format(metric=metric) for metric in METRICS),
        ]
        self._table = form.table("recalculated", columns, tip, max_rows=4)
        self._table.on_select(lambda row: self.attempt(lambda: stage.show(stage.structures()[row])))
        self._assumed = form.group("assumed_rows")
        self._notes = self._assumed.folded(_("Assumptions"), "notes").note("recalculation_notes")
        options = form.folded(_("Options"), "options")
        options.text(
            S.recalculation_plan, _("Plan"), _("Which of several plans, by its label or id.")
        )
        options.text(
            S.recalculation_body, _("Body"), _("The body's contour."), _("by its name or type")
        )
        tip, unset = _("In place of the plan's."), _("from the plan")
        options.number(S.recalculation_fractions, _("Fractions"), tip, (0, 99), unset=unset)
        tip = _("Electron densities relative to water, for contours such as implants: Hip_L=3.7.")
        options.text(S.recalculation_densities, _("Densities"), tip, _("from the CT"))
        tip = _(
            "Multiplies the dose, for a linac that is calibrated otherwise than the beam model."
        )
        options.number(S.output_factor, _("Output factor"), tip, (0.5, 2), decimals=3)
        options.check(
            S.recalculation_report, _("Report"), _("One printable page with the pictures.")
        )

    def blocker(self, button: str) -> str:
        if button == self.main_button:
            return self.stage.missing()
        found = self.stage.result
        has_report = found and any(file.endswith(REPORT_FILE) for file in found.result.files)
        return "" if (has_report if button == "open_comparison" else found) else _("Run it first.")

    def done_mark(self) -> str:
        return ""

    def refresh(self) -> None:
        stage = self.stage
        result = stage.current.result if stage.done else None
        self._outcome.show(*_outcome(result) if result else ("",))
        key = _("The planning system's doses are in brackets.")
        self._key.show(key if result and result.comparison else "")
        self._assumed.widget.visible = bool(result and result.notes)
        names = stage.structures()
        self._table.show([[n, *_doses(result.structures[n])] for n in names] if result else [])
        self._notes.show("\n".join(result.notes) if result else "")

    def _report(self) -> None:
        open_file(self.stage.current.folder / REPORT_FILE)

    def _folder(self) -> None:
        open_file(self.stage.current.folder)


def _outcome(result: RecalculationResult) -> tuple[str, str]:
    """Never green: the clinic's own tolerance decides whether a pass rate is enough."""
    beams = result.beams
    kinds = ", ".join(dict.fromkeys(f"{beam.technique}, {beam.machine}" for beam in beams))
    text = _("{patient}. Beams: {count} ({kinds}), {mu:.0f} MU.")
    mu = sum(beam.mu for beam in beams)
    lines = [text.format(patient=result.patient, count=len(beams), kinds=kinds, mu=mu)]
    if (factor := result.applied_factor) != 1:
        lines.append(_("Every dose includes your output factor of {0:g}.").format(factor))
    if compared := result.comparison:
        text = _(
            "Gamma {percent:g}%/{distance_mm:g} mm: {pass_percent:.1f}% pass; "
            "{scaled_pass_percent:.1f}% with a fitted factor of {factor:.3f}."
        )
        lines += [text.format(**vars(r), factor=compared.output_factor) for r in compared.gamma]
    else:
        lines.append(_("There is no RT Dose to compare with."))
    return "\n".join([*lines, *result.warnings]), "warn" if result.warnings else "muted"


def _doses(row: RecalculatedStructure) -> list[str]:
    def text(gy: float | None) -> str:
        return "–" if gy is None or math.isnan(gy) else f"{gy:.1f}"

    planned = {metric: f" ({text(gy)})" for metric, gy in (row.planned or {}).items()}
    return [text(row.recalculated[metric]) + planned.get(metric, "") for metric in METRICS]
