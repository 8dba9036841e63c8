"""Adding past plans to a library, or starting one with them."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from slicer.i18n import tr as _

from anatomyrt.errors import Hint, InputError
from anatomyrt.io.file_table import FileRow
from anatomyrt.slicer_support import desktop
from anatomyrt.slicer_support.logic.jobs import Job
from anatomyrt.slicer_support.logic.settings import Stored, required, typed_names
from anatomyrt.slicer_support.logic.stage import Stage
from anatomyrt.workflows.inspect import inspect_paths
from anatomyrt.workflows.planning.library import (
    ImportResult,
    Rejection,
    add_cases,
)
from anatomyrt.workflows.planning.options import CaseOptions
from KnowledgePlanningLib.logic.library import LibraryStage
from KnowledgePlanningLib.logic.settings import FROM_FILE, OWN_GOALS, typed_values

NO_ROLE = "no"
MAX_NOTES = 4  # As many as the summary has room for.


@dataclass(frozen=True)
class LastImport:
    summary: str
    rejected: list[Rejection]

    @property
    def questions(self) -> dict[str, list[str]]:
        """The roles that each ambiguous structure name may play."""
        return {name: roles for row in self.rejected for name, roles in row.questions.items()}


def _with_problems(last: Any) -> Any:
    """Version 0.1 stored each reason as text alone."""
    rejected = [{"problem": {"cause": row["reason"]}} | row for row in last["rejected"]]
    return last | {"rejected": rejected}


class ImportStage(Stage[None]):
    key, title = "import", _("Add past plans")
    answers = Stored[dict[str, str]](dict[str, str], "import.answers")
    """The user's role for each ambiguous name, until the library has stored it."""
    last_import = Stored[LastImport](LastImport, "import.last", _with_problems)
    inspected = Stored[list[FileRow]](list[FileRow], "import.files")

    def __init__(self, library: LibraryStage) -> None:
        super().__init__(library.state)
        self.library, self.settings = library, library.settings

    def missing(self) -> str:
        return "" if self.settings.plans_folder else _("Choose a folder of plans.")

    def answer(self, names: Mapping[str, str | None]) -> None:
        """A role, or None for no role. An empty text withdraws an answer."""
        new = {name: NO_ROLE if role is None else role.strip() for name, role in names.items()}
        self.answers = {name: role for name, role in ((self.answers or {}) | new).items() if role}

    def inspect(self) -> Job[None]:
        yield from self.begin()
        folder = required(self.settings.plans_folder, _("The folder of plans"))
        self.inspected = (yield from self.call(inspect_paths, [folder], volumes=False)).files

    def add(self) -> Job[ImportResult]:
        yield from self.begin()
        settings, library = self.settings, self.library
        folder = required(settings.plans_folder, _("The folder of plans"))
        opened = library.protocol_file if library.done else None
        if opened:  # It starts a library, or must be that of the library which is there.
            settings.update(protocol=FROM_FILE, protocol_file=opened)
            settings.update(library_file=library.destination, goals_from=OWN_GOALS)
        elif settings.goals_from != OWN_GOALS or library.is_spreadsheet:
            raise InputError(_("A library starts from a protocol: open this one first."))
        if not settings.library_file:
            settings.library_file = desktop.documents_folder() / "plans.library"
        first = settings.protocol_file if settings.protocol == FROM_FILE else settings.protocol
        if library.file.exists():
            first = opened
        elif not first:
            raise InputError(_("A new library needs a protocol"), Hint(_("choose one"), "protocol"))
        answers = (self.answers or {}) | dict.fromkeys(typed_names(settings.not_targets), NO_ROLE)
        options = CaseOptions(
            prescription_gy=typed_values(settings.plans_prescription),
            fractions=settings.plans_fractions or None,
            names={name: "" if r.casefold() == NO_ROLE else r for name, r in answers.items()},
        )
        adding = self.call(add_cases, library.file, [folder], first, case_options=options)
        result = yield from library.changing(adding)
        self.last_import = LastImport(_summary(result), result.rejected)
        del self.inspected
        if result.total:
            del self.answers
            yield from library.reopen()
        return result


def _summary(result: ImportResult) -> str:
    counts = len(result.added), len(result.unchanged), len(result.rejected)
    notes = list(dict.fromkeys(note for each in result.case_notes.values() for note in each))
    if len(notes) > MAX_NOTES:
        notes[MAX_NOTES:] = [_("Select a case for its own notes.")]
    summary = _("{0} added, {1} in the library already, {2} not added.").format(*counts)
    return " ".join([summary, *result.notes, *notes])
