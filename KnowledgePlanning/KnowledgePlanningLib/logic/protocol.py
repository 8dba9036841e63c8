"""The protocol on show, as a table. Edits go to a working copy, never to its source."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from slicer.i18n import tr as _

from anatomyrt.io.protocol_file import Mistake, ProtocolError, is_goal_table
from anatomyrt.io.protocol_table import GoalRow, table_rows
from anatomyrt.io.tables import read_table
from anatomyrt.planning.roles import doses_text
from anatomyrt.slicer_support import fingerprints
from anatomyrt.workflows.planning.protocols import ProtocolText, edit_protocol, library_protocol


@dataclass(frozen=True)
class ProtocolTable:
    name: str
    rows: list[GoalRow]
    fractions: int | None
    base: Path | None = None
    """The protocol as it was opened. None for a spreadsheet, whose rows are all there is."""
    prescription_gy: dict[str, float] = field(default_factory=dict)
    """As given for a spreadsheet that could not be imported."""
    mistakes: list[Mistake] = field(default_factory=list)
    file: Path | None = None
    """The working copy. None while there are mistakes, and for a library's own protocol."""
    summary: str = ""
    edited: bool = False


def of_library(library: Path) -> ProtocolTable:
    stored = library_protocol(library)
    return ProtocolTable(stored.protocol, stored.rows, stored.fractions)


def opened(
    source: str | Path, folder: Path, prescription_gy: dict[str, float], fractions: int | None
) -> ProtocolTable:
    """A spreadsheet with mistakes still gives its rows, so that they can be fixed in the table."""
    try:
        read = library_protocol(source, prescription_gy=prescription_gy, fractions=fractions)
    except ProtocolError as error:
        if not is_goal_table(source):
            raise
        rows, name = table_rows(read_table(Path(source), ["Structure", "Goal"])), Path(source).stem
        return ProtocolTable(name, rows, fractions, None, prescription_gy, error.mistakes)
    file = _copy_for(read, folder)
    if not file.exists():
        library_protocol(source, None, file, prescription_gy=prescription_gy, fractions=fractions)
    summary, opening = _summary(read), read.text.partition("\n")[0]
    if is_goal_table(source) and opening.startswith("#"):  # The columns that were not read.
        summary += opening.removeprefix("#")
    return ProtocolTable(read.protocol, read.rows, read.fractions, file, file=file, summary=summary)


def edited(
    table: ProtocolTable, rows: Sequence[GoalRow], fractions: int | None, folder: Path
) -> ProtocolTable:
    def check(output: Path | None = None) -> ProtocolText:
        return edit_protocol(
            rows,
            output,
            base=table.base,
            name=table.name,
            prescription_gy=table.prescription_gy,
            fractions=fractions,
        )

    read = check()
    file = None if read.mistakes else _copy_for(read, folder)
    if file and not file.exists():
        check(file)
    return replace(
        table,
        rows=list(rows),
        fractions=fractions,
        mistakes=read.mistakes,
        file=file,
        summary=_summary(read) if file else "",
        edited=True,
    )


def _copy_for(protocol: ProtocolText, folder: Path) -> Path:
    """Named after its contents, so an edit never changes what a match or a plan was made from."""
    return folder / f"{fingerprints.of_value(protocol.text)}.toml"


def _summary(protocol: ProtocolText) -> str:
    doses = doses_text(protocol.prescription_gy)
    text = _("Protocol {name}, with no library: {doses} in {count} fractions.")
    return text.format(name=protocol.protocol, doses=doses, count=protocol.fractions)
