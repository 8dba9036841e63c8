"""Where the goals come from, a protocol alone or a library of past plans."""

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, TypeVar

from slicer.i18n import tr as _

from anatomyrt.errors import InputError
from anatomyrt.io.protocol_file import is_goal_table
from anatomyrt.io.protocol_table import GoalRow
from anatomyrt.slicer_support import desktop, fingerprints
from anatomyrt.slicer_support.logic.jobs import Job
from anatomyrt.slicer_support.logic.settings import Stored, required
from anatomyrt.slicer_support.logic.stage import Stage
from anatomyrt.workflows.planning.library import (
    LibraryListing,
    StoredPlan,
    library_growth,
    list_cases,
)
from anatomyrt.workflows.planning.protocols import library_protocol
from anatomyrt.workflows.planning.source import is_library
from KnowledgePlanningLib.logic import protocol
from KnowledgePlanningLib.logic.protocol import ProtocolTable
from KnowledgePlanningLib.logic.settings import LIBRARY, OWN_GOALS, typed_values
from KnowledgePlanningLib.logic.view import PlanningView

T = TypeVar("T")


@dataclass(frozen=True)
class OpenedLibrary:
    summary: str
    size: int
    growth: str = ""
    """What more plans would bring."""
    protocol_file: Path | None = None
    """The working copy of a protocol that is used with no library."""


@dataclass(frozen=True)
class Cases:
    """A record is parsed once, where a bare list would be at every refresh."""

    rows: list[StoredPlan]


def _as_record(stored: Any) -> Any:
    """Version 0.1 stored the bare list."""
    return {"rows": stored} if isinstance(stored, list) else stored


class LibraryStage(Stage[OpenedLibrary]):
    key, title = "library", _("Choose the library or goals")
    result_type = OpenedLibrary
    is_changing = False
    """While a job writes to the library's file."""
    _draft = Stored[ProtocolTable](ProtocolTable, "library.draft")
    """Edits to a library's protocol, until they are stored in it."""
    _cases = Stored[Cases](Cases, "library.cases", _as_record)
    _contents = Stored[str](str, "library.contents")
    _table = Stored[ProtocolTable](ProtocolTable, "library.protocol")
    _table_of = Stored[str](str, "library.protocol_of")
    """The fingerprint of the choices that the table was opened with."""

    def __init__(self, view: PlanningView) -> None:
        super().__init__(view.state)
        self.view, self.settings = view, view.settings

    @property
    def file(self) -> Path:
        return required(self.settings.library_file, _("The library"))

    @property
    def protocol_file(self) -> Path | None:
        """The protocol in use, where there is no library."""
        return self.result.protocol_file if self.result else None

    @property
    def source(self) -> Path:
        """The library or the protocol, for a workflow."""
        return self.protocol_file or self.file

    @property
    def is_library(self) -> bool:
        """Whether a library is open."""
        return self.done and not self.protocol_file

    @property
    def is_spreadsheet(self) -> bool:
        settings = self.settings
        return settings.goals_from == OWN_GOALS and is_goal_table(settings.library_file or "")

    @property
    def table(self) -> ProtocolTable | None:
        """The protocol of the present choice, once that has been opened."""
        if self._table_of != fingerprints.of_value(self._choice()):
            return None
        return self.draft or self._table

    @property
    def draft(self) -> ProtocolTable | None:
        """Only in the library's own task, since the others use what the library holds."""
        return self._draft if self.is_library and self.settings.task == LIBRARY else None

    @property
    def can_edit(self) -> bool:
        return bool(self.table) and (self.settings.task == LIBRARY or not self.is_library)

    @property
    def cases(self) -> list[StoredPlan]:
        return self._cases.rows if self.done and self._cases else []

    @property
    def destination(self) -> Path:
        """The library that takes new plans."""
        if not self.protocol_file:
            return self.file
        name = re.sub(r"[^\w -]", "_", required(self._table, _("The protocol")).name)
        return self.settings.new_library or desktop.documents_folder() / f"{name}.library"

    def inputs(self) -> object:
        return [*self._choice(), self._contents]

    def missing(self) -> str:
        is_chosen = self.settings.library_file or self.settings.goals_from != OWN_GOALS
        return "" if is_chosen else _("Choose a file or a built-in protocol, or load the sample.")

    def open(self) -> Job[list[StoredPlan]]:
        """Returns the library's plans; none for a protocol."""
        yield from self.begin()
        return (yield from self.reopen())

    def reopen(self) -> Job[list[StoredPlan]]:
        """`open`, as part of another stage's job."""
        settings, choice = self.settings, self._choice()
        chosen = self.file if settings.goals_from == OWN_GOALS else settings.goals_from
        if self.is_spreadsheet or not is_library(chosen):
            doses = typed_values(settings.table_prescription) if self.is_spreadsheet else {}
            fractions = settings.table_fractions if self.is_spreadsheet else 0
            table = protocol.opened(chosen, self._copies, doses, fractions or None)
            self._forget_cases()
            self._use(table)
            self.view.show()
            return []
        listing = yield from self.call(list_cases, chosen)
        if self._choice() == choice:  # The user may have chosen another meanwhile.
            self._forget_cases()
            self._contents = fingerprints.of_value(listing.cases)
            self._set_table(protocol.of_library(self.file))
            self.finish(self._listed(listing))
            self.view.show()
        return listing.cases

    def list_again(self) -> None:
        """After a plan was added. What was matched against the library stays valid."""
        self.finish(self._listed(list_cases(self.file)), self.fingerprint)

    def edit(self, rows: Sequence[GoalRow], fractions: int | None = None) -> ProtocolTable:
        """Use these rows from now on. While they have mistakes, later steps wait.

        A library takes them only from `store_protocol`.
        """
        table = required(self.table, _("The protocol"))
        if not self.can_edit:
            message = _(
                "A library keeps its own protocol: switch to the library's task to edit it."
            )
            raise InputError(message)
        table = replace(table, base=self.file) if self.is_library else table
        edited = protocol.edited(table, rows, fractions or table.fractions, self._copies)
        if self.is_library:
            self._draft = edited
        else:
            self._use(edited)
        return required(self.table, _("The protocol"))

    def store_protocol(self) -> Job[None]:
        """Replace the library's protocol by the edited one."""
        yield from self.begin()
        if not (self.draft and self.draft.file):
            raise InputError(_("Edit the library's protocol first, and correct any mistakes."))
        yield from self.changing(self.call(library_protocol, self.file, self.draft.file))
        yield from self.open()
        self.message = _("The library now has the edited protocol.")

    def save_protocol(self) -> Path:
        if not self.done or (self.draft and self.draft.mistakes):
            raise InputError(_("There is no protocol to save: open one, and correct its mistakes."))
        copy = required(self.settings.protocol_copy, _("The file to save as"))
        copy = copy if copy.suffix else copy.with_suffix(".toml")
        library_protocol((self.draft and self.draft.file) or self.source, output=copy)
        self.message = _("The protocol is saved as {file}").format(file=copy)
        return copy

    def changing(self, job: Job[T]) -> Job[T]:
        self.is_changing = True
        try:
            return (yield from job)
        finally:
            self.is_changing = False

    @property
    def _copies(self) -> Path:
        return self.work_folder / "protocols"

    def _choice(self) -> list[object]:
        """A library is known by its path, and a protocol also by what its file holds."""
        settings, file = self.settings, self.settings.library_file
        if settings.goals_from != OWN_GOALS:
            return [settings.goals_from]
        if self.is_spreadsheet:
            given = settings.table_prescription.strip(), settings.table_fractions
            return [fingerprints.of_path(file), *given]
        with suppress(OSError):  # Opening the file reports that it cannot be read.
            if file and not is_library(file):
                return [fingerprints.of_path(file)]
        return [file]

    def _listed(self, listing: LibraryListing) -> OpenedLibrary:
        computed = sum(bool(case.original) for case in listing.cases)
        count = len(listing.cases) - computed
        summary = _("Protocol {name}; cases: {count}.").format(name=listing.protocol, count=count)
        if computed:
            summary += " " + _("Computed plans: {count}.").format(count=computed)
        self._cases = Cases(listing.cases)
        return OpenedLibrary(summary, len(listing.cases), growth_text(self.file))

    def _forget_cases(self) -> None:
        del self._cases, self._draft

    def _set_table(self, table: ProtocolTable) -> None:
        self._table, self._table_of = table, fingerprints.of_value(self._choice())
        self.settings.protocol_fractions = table.fractions or 0

    def _use(self, table: ProtocolTable) -> None:
        self._set_table(table)
        self._contents = fingerprints.of_value(table.file)
        if table.file:
            self.finish(OpenedLibrary(table.summary, 0, growth_text(None), table.file))
        else:
            self.discard()


def flag_texts(flags: Sequence[str]) -> list[str]:
    return [_("Flagged: {why}.").format(why=flag.rstrip(".")) for flag in flags]


def growth_text(library: Path | None) -> str:
    coming = library_growth(library).next
    return "\n".join([_("What more accepted plans would bring:"), *coming]) if coming else ""
