"""What both modules' exports share."""

from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from slicer.i18n import tr as _

from anatomyrt.io.storage.atomic import dated_folder
from anatomyrt.slicer_support import desktop
from anatomyrt.slicer_support.logic.jobs import Job
from anatomyrt.slicer_support.logic.settings import Settings
from anatomyrt.slicer_support.logic.stage import Stage


@dataclass(frozen=True)
class Exported:
    folder: Path
    report: Path | None


R = TypeVar("R", bound=Exported)


class ExportStage(Stage[R]):
    key, title = "export", _("Export")

    def missing(self) -> str:
        is_chosen = Settings.export_folder.read(self.state)
        return "" if is_chosen else _("Choose a folder to export into.")

    def begin(self, check: bool = True) -> Job[None]:
        yield from super().begin(check)
        if Settings.export_report.read(self.state):
            desktop.ensure_report_libraries()

    def new_folder(self, kind: str, case_id: str | None) -> Path:
        parent = Settings.export_folder.read(self.state) or self.work_folder
        return dated_folder(parent, f"{kind} {case_id}" if case_id else kind)
