"""What each module's export step shares: where to, who reviewed, and opening what was written."""

from collections.abc import Callable
from typing import Any, TypeVar

from slicer.i18n import tr as _

from anatomyrt.slicer_support.gui.form import Form
from anatomyrt.slicer_support.gui.step import Step
from anatomyrt.slicer_support.gui.widgets import open_file
from anatomyrt.slicer_support.logic.export import ExportStage
from anatomyrt.slicer_support.logic.jobs import Job
from anatomyrt.slicer_support.logic.settings import Settings

L = TypeVar("L")
S = TypeVar("S", bound=ExportStage[Any])


class BaseExportStep(Step[L, S]):
    main_button, free_buttons = "export", ("open_report", "open_export")

    def add_folder(self, form: Form) -> None:
        tip = _("Each export makes a new folder here, named by its time.")
        form.path(Settings.export_folder, _("Into"), tip)

    def add_destination(self, form: Form) -> None:
        """The folder, and what a report that is signed needs."""
        self.add_folder(form)
        form.text(Settings.reviewer, _("Reviewer"), _("Your name, for the report."))
        tip = _("Exports always carry the case id. This adds the name and Patient ID, from DICOM.")
        form.check(Settings.show_name, _("Show the patient's name"), tip)

    def add_actions(self, form: Form, tip: str, export: Callable[[], Job[Any]]) -> None:
        about = _("One printable page with the pictures, results, settings and your decisions.")
        form.check(Settings.export_report, _("Report"), about)
        form.row(
            form.button("export", _("Export"), tip, export),
            form.button("open_report", _("Open report"), _("In your browser."), self._open_report),
            form.button("open_export", _("Open folder"), _("The last export."), self._open_folder),
        )
        self.summary = form.note("export_summary")

    def blocker(self, button: str) -> str:
        if button not in self.free_buttons:
            return self.stage.missing()
        result = self.stage.result
        return "" if result and (button == "open_export" or result.report) else _("Export first.")

    def _open_report(self) -> None:
        open_file(self.stage.current.report)

    def _open_folder(self) -> None:
        open_file(self.stage.current.folder)
