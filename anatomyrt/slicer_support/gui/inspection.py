"""The table of what was found in the input folders, used and skipped."""

from collections.abc import Sequence

from slicer.i18n import tr as _

from anatomyrt.io.file_table import FileRow
from anatomyrt.slicer_support.gui.form import Form

COLUMNS = (_("Status"), _("Kind"), _("Files"), _("Why"), _("Path"))


class InspectionTable:
    def __init__(self, form: Form, key: str) -> None:
        tip = _("Every file or series that was found, whether it was used, and why.")
        self._table = form.table(key, COLUMNS, tip, max_rows=6)

    def show(self, files: Sequence[FileRow]) -> None:
        self._table.show(
            [[row.status, row.kind, row.files or "", row.why, row.path] for row in files],
            ["" if row.status == "used" else "muted" for row in files],
        )
