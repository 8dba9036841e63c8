"""Write the objectives, the plan, the predicted dose and the report into a new folder."""

from slicer.i18n import tr as _

from anatomyrt.slicer_support.gui.export import BaseExportStep
from anatomyrt.slicer_support.gui.form import Form
from KnowledgePlanningLib.logic import KnowledgePlanningLogic
from KnowledgePlanningLib.logic.export import ReviewExportStage
from KnowledgePlanningLib.logic.settings import NO_SYSTEM
from KnowledgePlanningLib.logic.settings import PlanningSettings as S


class ExportStep(BaseExportStep[KnowledgePlanningLogic, ReviewExportStage]):
    def build(self, form: Form) -> None:
        self.add_destination(form)
        tip = _(
            "The objectives are also written for this system, under the patient's own ROI names."
        )
        form.choice(
            S.system, _("Planning system"), tip, texts={NO_SYSTEM: _("None (CSV and JSON)")}
        )
        self._script = form.group("script_row")
        tip = _(
            "The script then runs on this patient only. DICOM patients are recognised without it."
        )
        self._script.text(S.patient_id, _("Patient ID"), tip, _("As in the planning system"))
        self._pinnacle = form.group("pinnacle_row")
        tip = _("How many objectives the trial has already. The script adds ours after them.")
        self._pinnacle.number(S.existing, _("Objectives in the trial"), tip, (0, 999))
        tip = _("RTPLAN, RTDOSE and RTSTRUCT, unapproved and marked as research.")
        form.check(S.export_plan, _("The automatic plan, as DICOM"), tip)
        tip = _("An RT Dose that is marked as a prediction, and NRRD files with its uncertainty.")
        self._prediction = form.check(S.export_prediction, _("The predicted dose"), tip)
        self.add_actions(form, _("The objectives are always included."), self.stage.write)

    def refresh(self) -> None:
        system, result = self.logic.settings.system, self.stage.result
        self._prediction.visible = not self.logic.matches.no_dose
        self._pinnacle.widget.visible = system == "Pinnacle"
        self._script.widget.visible = system in ("RayStation", "Pinnacle")
        lines = (
            [_("Written to {folder}").format(folder=result.folder), *result.notes] if result else []
        )
        self.summary.show("\n".join(lines))
