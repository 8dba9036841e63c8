"""Choose a planned dose, and see what the moving structures get of it."""

from typing import ClassVar

from slicer.i18n import tr as _

from anatomyrt.motion.management.accumulation import DoseResult
from anatomyrt.slicer_support.gui.form import Form
from anatomyrt.slicer_support.scene import volumes
from MotionTrackingLib.gui.export_steps import ExportStep
from MotionTrackingLib.logic.dose import DoseStage
from MotionTrackingLib.logic.settings import (
    DATABASE,
    DOSE,
    FILE,
    GATE,
    SCENE,
    TEXTS,
    MotionSettings,
)


class DoseStep(ExportStep[DoseStage]):
    controls: ClassVar = {**ExportStep.controls, "gate": MotionSettings.dose_gate}

    def build(self, form: Form) -> None:
        self._add_sources(form)
        tip = _("What to accumulate the dose over.")
        form.choice(MotionSettings.dose_over, _("Beam on for"), tip, texts=TEXTS)
        tip = _("The phases at which the beam goes on and off, such as 30-70.")
        gate = form.when(MotionSettings.dose_over, GATE)
        gate.text(MotionSettings.dose_gate, _("Gate (%)"), tip, _("That of the chosen strategy"))
        self._session = form.group("of_session")
        tip = _("The folder that “Export a recording” wrote on the treatment day.")
        self._session.path(MotionSettings.session, _("Session"), tip)
        self.add_folder(form)
        tip = _("Sum the dose over the motion. The motion model is built first, if there is none.")
        self.add_actions(form, tip, self.logic.accumulate_dose.job)
        self.buttons["export"].text = _("Accumulate")
        tip = _("Doses are in Gy. Click a row to look at that structure.")
        self._table = form.table("metrics_table", [], tip, max_rows=4)
        self._table.on_select(self._look_at_row)
        self._notes = form.note("notes")
        self._add_advanced(form.folded(_("Advanced"), key="advanced"))

    def _add_sources(self, form: Form) -> None:
        source, tip = (
            MotionSettings.dose_source,
            _("In Gy, planned on this 4DCT or an image of it."),
        )
        form.choice(source, _("Dose from"), tip, texts=TEXTS)
        files = [_("Doses") + " (*.dcm *.nrrd *.nii *.nii.gz *.mha)"]
        form.when(source, FILE).path(MotionSettings.dose_file, _("File"), tip, files)
        form.when(source, DATABASE).dicom(
            MotionSettings.dose_dicom, tip, modalities=("RTDOSE",), series=True
        )
        form.when(source, SCENE).node(MotionSettings.dose_node, _("Volume"), tip, [volumes.VOLUME])

    def _add_advanced(self, form: Form) -> None:
        tip = _(
            "The anatomy of the static dose. For a gated plan, choose the phase that it was on."
        )
        options = self.stage.reference_options
        form.choice(MotionSettings.static_on, _("Static on"), tip, options, texts=TEXTS)
        form.text(MotionSettings.metrics, _("Metrics"), _("TG-263 names, with semicolons between."))
        tip, doses = _("What 100% is, for a metric such as V95%[%]."), ((0, 200), "Gy", 2)
        unset = _("from the files")
        form.number(MotionSettings.prescription_gy, _("Prescription"), tip, *doses, unset)
        tip = _("Only for an RT Dose in relative units: the dose that a value of 1 stands for.")
        form.number(MotionSettings.relative_gy, _("Relative dose"), tip, *doses, _("not relative"))

    def refresh(self) -> None:
        self._session.widget.visible = self.stage.of_session
        result, cells = self.stage.result, []
        for name in self.stage.structures:
            row = self.stage.current.dose.structures[name]
            self._table.set_columns([_("Structure"), _("Dose (Gy)"), *row.static])
            cells += [[name, _("static"), *row.static.values()]]
            cells += [[name, _("moving"), *row.accumulated.values()]]
        self._table.show(cells, ["" if self.stage.done else "muted"] * len(cells))
        self._notes.show("\n".join(result.dose.notes) if result else "", "warn")
        self.summary.show(_describe(result.dose) if result else "")

    def _look_at_row(self, row: int) -> None:
        self.attempt(lambda: self.logic.view.centre(DOSE, self.stage.structures[row // 2]))


def _describe(dose: DoseResult) -> str:
    text = _("{dose}. Static on {anatomy}; moving over {time}.")
    return text.format(dose=dose.dose, anatomy=dose.reference, time=dose.over)
