"""What checking a scan and building a model share: choosing the contours, and correcting them."""

from slicer.i18n import tr as _

from anatomyrt.motion.model import SKIN
from anatomyrt.slicer_support import desktop
from anatomyrt.slicer_support.gui.form import Form
from anatomyrt.slicer_support.gui.widgets import Widget
from anatomyrt.slicer_support.logic.jobs import Job
from anatomyrt.slicer_support.scene import segmentations, sequences
from MotionTrackingLib.gui.motion_step import CONTOUR_FILES, MotionStep, S
from MotionTrackingLib.logic.settings import (
    DATABASE,
    FILE,
    FOLDER,
    SCENE,
    TEXTS,
    WITH_4DCT,
    MotionSettings,
)


class ContourStep(MotionStep[S]):
    def add_contour_inputs(self, form: Form) -> None:
        source = MotionSettings.contours_source
        tip = _("The tumour on one phase is enough. The skin and lungs are found automatically.")
        form.choice(source, _("Contours"), tip, texts=TEXTS)
        tip = _("One structure set or segmentation.")
        form.when(source, DATABASE).dicom(
            MotionSettings.contours_dicom, tip, modalities=("RTSTRUCT", "SEG"), series=True
        )
        tip = _("An RT Structure Set, a Slicer segmentation or a mask.")
        form.when(source, FILE).path(MotionSettings.contours_file, _("File"), tip, CONTOUR_FILES)
        tip = _("A folder of structure sets, segmentations or masks.")
        form.when(source, FOLDER).path(MotionSettings.contours_folder, _("Folder"), tip)
        tip = _("Every segment is followed through the breath.")
        form.when(source, SCENE).node(
            MotionSettings.contours_node, _("Segmentation"), tip, [segmentations.SEGMENTATION]
        )
        tip = _("The phase that these contours were drawn on, where their files do not say.")
        phases = self.logic.modelling.contours.phase_options
        form.choice(MotionSettings.contours_phase, _("Drawn on"), tip, phases, texts=TEXTS)
        tip = _("Names, with semicolons between. Each gets an ITV, and the gate follows the first.")
        form.text(MotionSettings.targets, _("Targets"), tip, _("Each GTV and CTV"))

    def add_actions(self, form: Form, main_button: Widget) -> None:
        edit = _("In Segment Editor, correct a contour on the phase shown, or draw a new one.")
        undo = _("Go back to the uncorrected contours on the phase shown.")
        form.row(
            main_button,
            form.button("correct", _("Edit this phase"), edit, self._correct),
            form.button("uncorrect", _("Undo its edits"), undo, self._uncorrect),
        )
        self._corrected, self._new_series = form.note("corrected"), form.note("new_series")

    def add_answers(self, form: Form) -> None:
        text = _("Same patient, though the contours' id differs")
        form.check(
            MotionSettings.same_patient, text, _("Only once you have checked that they are.")
        )
        tip = _("Keep that phase though the files or images suggest another. Not for an average.")
        form.check(MotionSettings.insist_on_phase, _("Trust “Drawn on” over the files"), tip)
        tip = _("How the patient lay. It decides which side of the skin a camera would see.")
        form.choice(MotionSettings.position, _("Patient position"), tip, texts=TEXTS)

    def blocker(self, button: str) -> str:
        if button == "uncorrect":
            return "" if self._changed() else _("Nothing is corrected.")
        return self.logic.modelling.missing() if button == "correct" else self.stage.missing()

    def refresh(self) -> None:
        is_own = self.logic.settings.contours_source == WITH_4DCT
        text = _(
            "The DICOM database has changed for this patient. To use a newer structure set, "
            "choose it under Contours."
        )
        self._new_series.show(text if is_own and self.logic.scan.has_new_series else "", "warn")
        changed = "; ".join(
            _("{names} on {phase:g}%").format(names=", ".join(names), phase=percent)
            for percent, names in self._changed().items()
        )
        self._corrected.show(changed and _("Corrected by you: {list}.").format(list=changed))

    def _changed(self) -> dict[float, dict[str, str]]:
        return self.logic.modelling.corrections.changed()

    def _correct(self) -> Job[None]:
        scan = self.logic.scan
        percent = sequences.selected_phase(scan.browser)
        sequences.select_phase(scan.browser, percent)  # Stops the playback.
        node = yield from self.logic.edit_contours.job(percent)
        if self.panel.entered:
            desktop.open_segment_editor(node, scan.ct, self.logic.settings.structure or SKIN)
            self.logic.view.layout.show()  # The user's own may have no slices to paint in.
        else:
            self.stage.message = _(
                "Segment Editor was not opened, as you had left: press Edit again."
            )

    def _uncorrect(self) -> None:
        percent = sequences.selected_phase(self.logic.scan.browser)
        if percent in self._changed():
            self.logic.undo_corrections(percent)
        else:
            text = _("Nothing is corrected on {phase:g}%: move to that phase.")
            self.stage.message = text.format(phase=percent)
