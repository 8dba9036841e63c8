"""Choose a 4DCT, and check and correct its phase table."""

from typing import Any

from slicer.i18n import tr as _

from anatomyrt.slicer_support.gui.form import Form
from anatomyrt.slicer_support.gui.inspection import InspectionTable
from anatomyrt.slicer_support.logic.jobs import Job
from anatomyrt.slicer_support.scene import sequences, volumes
from MotionTrackingLib.gui.motion_step import MotionStep, describe_case
from MotionTrackingLib.logic.scan import ScanStage
from MotionTrackingLib.logic.settings import (
    DATABASE,
    FOURDCT_FILE,
    FOURDCT_FOLDER,
    MANAGE,
    SCENE,
    TEXTS,
    MotionSettings,
)

COLUMNS = (_("Phase (%)"), _("Slices"), _("Description"), _("Read from"))
PHASE_COLUMN = 0


class LoadStep(MotionStep[ScanStage]):
    main_button = "load_fourdct"

    def build(self, form: Form) -> None:
        self._add_sources(form)
        load = _("Sort and show the phases.")
        sample = _(
            "Make a synthetic breathing thorax, and take it through this task. Works offline."
        )
        form.row(
            form.button("load_fourdct", _("Load"), load, self.logic.load.job),
            form.button("load_sample", _("Load sample"), sample, self._load_sample),
        )
        self._case = form.note("load_case")
        tip = _(
            "Double-click a phase to correct it, empty it to leave that image out, or add ! to "
            "confirm one that was questioned. Then Load."
        )
        self._phases = form.table("phases", COLUMNS, tip, max_rows=6)
        self._phases.on_edit([PHASE_COLUMN], self._correct)
        self._notes = form.note("load_notes")
        form = form.folded(_("Files"), key="files")
        self._files = InspectionTable(form, "files")
        tip = _("Keeps the model and intermediate files. A saved scene refers to them.")
        form.path(MotionSettings.work_folder, _("Working folder"), tip)

    def _add_sources(self, form: Form) -> None:
        source = MotionSettings.fourdct_source
        form.choice(source, _("From"), _("Where the 4DCT is."), texts=TEXTS)
        tip = _("The folder as the scanner wrote it, or a folder of volumes named by phase.")
        form.when(source, FOURDCT_FOLDER).path(MotionSettings.fourdct_folder, _("Folder"), tip)
        tip = _("The study with the 4DCT. Its structure sets come with it.")
        form.when(source, DATABASE).dicom(MotionSettings.fourdct_dicom, tip, modalities=("CT",))
        tip, files = _("A sequence of volumes, one for each phase."), [_("Sequences") + " (*.nrrd)"]
        form.when(source, FOURDCT_FILE).path(MotionSettings.fourdct_file, _("File"), tip, files)
        tip = _("A sequence, or any one phase: volumes of its size in its study are taken with it.")
        classes = [sequences.SEQUENCE, volumes.VOLUME]
        form.when(source, SCENE).node(MotionSettings.fourdct_node, _("4DCT"), tip, classes)

    def refresh(self) -> None:
        tables, cells = self.stage.tables, []
        for row in tables.rows:
            found = "" if row.phase is None else f"{row.phase:g}"
            phase = tables.corrections.get(row.series, found)
            cells.append([phase, row.slices, row.description, row.why])
        self._phases.show(cells, ["" if row[PHASE_COLUMN] else "muted" for row in cells])
        self._files.show(tables.files)
        if loaded := self.stage.result if self.stage.done else None:
            phases = _("{count} phases.").format(count=len(loaded.percents))
            self._case.show(f"{describe_case(loaded.case_id, loaded.synthetic)} {phases}".strip())
        else:
            self._case.show("")
        self._notes.show("\n".join(loaded.notes if loaded else []), "warn")

    def _load_sample(self) -> Job[Any]:
        logic = self.logic
        return (logic.compare_sample if logic.settings.task == MANAGE else logic.load_sample).job()

    def _correct(self, row: int, column: int, text: str) -> None:
        tables = self.stage.tables
        self.stage.correct_phases(tables.corrections | {tables.rows[row].series: text.strip()})
