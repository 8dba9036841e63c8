"""Load the patient, and settle the structures' roles and the prescription."""

from typing import Any

from slicer.i18n import tr as _

from anatomyrt.slicer_support.gui.form import Form
from anatomyrt.slicer_support.gui.inspection import InspectionTable
from anatomyrt.slicer_support.gui.step import Step
from anatomyrt.slicer_support.logic.settings import Field, typed_names
from anatomyrt.slicer_support.scene.segmentations import SEGMENTATION
from anatomyrt.slicer_support.scene.volumes import VOLUME
from anatomyrt.workflows.planning.viewing import LoadedPatient
from KnowledgePlanningLib.logic import KnowledgePlanningLogic
from KnowledgePlanningLib.logic.patient import PatientStage
from KnowledgePlanningLib.logic.settings import DATABASE, FOLDER, SCENE, typed_number
from KnowledgePlanningLib.logic.settings import PlanningSettings as S

COLUMNS = [_("Structure"), _("Volume (cc)"), _("Role"), _("Prescription (Gy)")]
ROLE_COLUMN, DOSE_COLUMN = 2, 3
SOURCES = {
    FOLDER: _("A folder (DICOM or masks)"),
    DATABASE: _("Slicer's DICOM database"),
    SCENE: _("The scene"),
}
CONTROLS: dict[str, Field[Any] | str] = {
    "names": _("in the patient's “{column}” column").format(column=COLUMNS[ROLE_COLUMN]),
    "prescription_gy": _("in the patient's “{column}” column").format(column=COLUMNS[DOSE_COLUMN]),
    "fractions": S.fractions,
    "plan": S.plan_label,
}


class PatientStep(Step[KnowledgePlanningLogic, PatientStage]):
    main_button, controls = "load_patient", CONTROLS

    def build(self, form: Form) -> None:
        form.choice(
            S.patient_source, _("From"), _("Where the patient's contours are."), texts=SOURCES
        )
        tip = _("The folder as the planning system wrote it, or one mask for each structure.")
        form.when(S.patient_source, FOLDER).path(S.patient_folder, _("Folder"), tip)
        tip = _("The patients that you have imported with contours.")
        form.when(S.patient_source, DATABASE).dicom(S.patient_dicom, tip, ("RTSTRUCT", "SEG"))
        scene = form.when(S.patient_source, SCENE)
        scene.node(S.patient_segmentation, _("Contours"), _("Targets and organs."), [SEGMENTATION])
        scene.node(S.patient_ct, _("CT"), _("Without one, the body is water."), [VOLUME])
        scene.node(S.patient_dose, _("Dose"), _("A plan in Gy to compare with, if any."), [VOLUME])
        tip = _("Read and show the patient.")
        form.row(form.button("load_patient", _("Load"), tip, self.logic.load_patient.job))
        tip = _("Double-click a role or a dose to change it, then Load. A library remembers roles.")
        self._table = form.table("structures", COLUMNS, tip, max_rows=5)
        self._table.on_edit(
            [ROLE_COLUMN, DOSE_COLUMN],
            lambda r, c, text: self.attempt(lambda: self._edit(r, c, text.strip())),
        )
        self._case, self._notes = form.note("patient_case"), form.note("patient_notes")
        tip = _(
            "Roles or structures, with semicolons between, whose limits do not apply: an organ "
            "that the patient lacks, or a target that this plan does not treat. A limit that can "
            "be judged always is. Reports list them."
        )
        form.text(S.not_applicable, _("Not applicable"), tip, _("Every limit applies"))
        self._files = InspectionTable(
            form.folded(_("Files used and skipped"), "files"), "patient_files"
        )
        stated = form.folded(_("Plan and fractions"), "stated")
        stated.text(S.plan_label, _("Plan"), _("Which of several plans, by its label or id."))
        tip, unset = _("In place of the plan's."), _("from the plan")
        stated.number(S.fractions, _("Fractions"), tip, (0, 99), unset=unset)

    def refresh(self) -> None:
        settings, tables = self.logic.settings, self.stage.tables
        rows, tints, waived = [], [], typed_names(settings.not_applicable)
        for row in tables.structures:
            asked = " / ".join(row.asked)
            role = tables.names.get(row.name, row.role or (asked and f"{asked}?"))
            dose = tables.prescription_gy.get(row.name)
            needs_dose = not dose and row.unprescribed and row.name not in waived
            gy = f"{dose:g}" if dose else "?" if needs_dose else ""
            rows.append([row.name, f"{row.volume_cc:.1f}", role, gy])
            is_question = role.endswith("?") or needs_dose
            tints.append("warn" if is_question else "" if role or dose else "muted")
        self._table.show(rows, tints)
        self._files.show(tables.files)
        patient = self.stage.result if self.stage.done else None
        self._case.show(_describe(patient) if patient else "")
        self._notes.show("\n".join(map(self.worded, patient.notes if patient else [])), "warn")

    def _edit(self, row: int, column: int, text: str) -> None:
        tables = self.stage.tables
        name = tables.structures[row].name
        if column == ROLE_COLUMN:
            self.stage.set_roles({name: text.removesuffix("?")})
        else:
            dose = typed_number(text) if text else None
            self.stage.set_prescription({**tables.prescription_gy, name: dose})


def _describe(patient: LoadedPatient) -> str:
    text = _("Patient {id}: {count} fractions.").format(id=patient.case, count=patient.fractions)
    return f"{text} " + _("A synthetic phantom.") if patient.synthetic else text
