"""Open a library of past plans or a protocol, and show its goals."""

from typing import ClassVar

from slicer.i18n import tr as _

from anatomyrt.slicer_support.gui.form import Form
from anatomyrt.slicer_support.gui.step import Step
from KnowledgePlanningLib.logic import KnowledgePlanningLogic
from KnowledgePlanningLib.logic.library import LibraryStage
from KnowledgePlanningLib.logic.settings import OWN_GOALS
from KnowledgePlanningLib.logic.settings import PlanningSettings as S
from KnowledgePlanningLib.steps import protocol_editor


class LibraryStep(Step[KnowledgePlanningLogic, LibraryStage]):
    main_button = "open_library"
    controls: ClassVar = {"prescription_gy": S.table_prescription, "fractions": S.table_fractions}

    def build(self, form: Form) -> None:
        tip = _("Your own file, or a built-in protocol.")
        texts = {OWN_GOALS: _("A library, protocol or spreadsheet")}
        form.choice(S.goals_from, _("From"), tip, texts=texts)
        tip = _(
            "A library of past plans, a protocol file, or a CSV with the columns Structure and "
            "Goal. To start a library, type its name and add past plans."
        )
        files = [_("Libraries and goals") + " (*.library *.toml *.csv)"]
        form.when(S.goals_from, OWN_GOALS).path(S.library_file, _("File"), tip, files)
        self._spreadsheet = sheet = form.group("spreadsheet_rows")
        tip = _("The target's dose in Gy, or each target's, as PTV1=70; PTV2=56.")
        sheet.text(S.table_prescription, _("Prescription"), tip, _("Gy, unless the table has it"))
        tip, unset = _("That the goals are for."), _("not given")
        sheet.number(S.table_fractions, _("Fractions"), tip, (0, 99), unset=unset)
        afresh = _("Read it afresh, without any edits.")
        sample = _("Make a library of synthetic cervix plans, and one more patient. Works offline.")
        form.row(
            form.button("open_library", _("Open"), afresh, self.stage.open),
            form.button("load_sample", _("Load sample"), sample, self.logic.open_sample.job),
        )
        self._summary = form.note("library_summary")
        self._editor = protocol_editor.ProtocolEditor(self, form)
        tip = _("Keeps matches and plans until they are exported. A saved scene refers to them.")
        form.folded(_("Working folder"), "work").path(S.work_folder, _("Folder"), tip)

    def next_button(self) -> str:
        """Never Open while edits are under way, as that would undo them."""
        table = self.stage.table
        return "" if table and table.mistakes else self.main_button

    def blocker(self, button: str) -> str:
        if button in protocol_editor.BUTTONS:
            return self._editor.blocker(button)
        return super().blocker(button)

    def refresh(self) -> None:
        stage, table = self.stage, self.stage.table
        edited = [_("Edited here.")] if table and table.edited and not stage.draft else []
        self._summary.show(" ".join([stage.current.summary, *edited]) if stage.done else "")
        self._spreadsheet.widget.visible = stage.is_spreadsheet
        self._editor.refresh()
