"""Building and keeping a library of plans."""

import dataclasses
from collections.abc import Sequence
from concurrent.futures import Executor
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path

from anatomyrt.arguments import checked
from anatomyrt.errors import Hint, InputError, Problem
from anatomyrt.io.cases import CaseSource, Paths, as_paths, find_cases
from anatomyrt.io.library import IdTakenError, Library
from anatomyrt.io.library.database import is_database, is_started
from anatomyrt.io.library.record import Record, digest_of, make_record
from anatomyrt.io.protocol_file import BUILT_IN, read_protocol
from anatomyrt.io.storage.packing import pack
from anatomyrt.io.storage.scratch import require_writable
from anatomyrt.planning.autoplan.patient import WATER_NAME
from anatomyrt.planning.case import Case
from anatomyrt.planning.check import IN_WATER
from anatomyrt.planning.entry import Entry
from anatomyrt.planning.prediction.model import MIN_CASES, stable_sample
from anatomyrt.planning.protocol import Protocol
from anatomyrt.planning.roles import (
    GIVE_DOSES,
    AmbiguousNamesError,
    assign_roles,
    check_answers,
    target_doses,
    with_derived,
)
from anatomyrt.progress import Progress, silent, span
from anatomyrt.results import Result
from anatomyrt.workflows.batch import executor, run_batch
from anatomyrt.workflows.planning.audit import MIN_AUDITED
from anatomyrt.workflows.planning.dose_model import (
    describe_case,
    description_cache,
    dose_model,
    usual_entries,
)
from anatomyrt.workflows.planning.options import CaseOptions

PSEUDONYM_NOTE = "A case folder's name is stored as its id: it is taken to be a pseudonym."
UNLOCKS = {
    0: "planning and checking from the protocol's goals",
    1: "the closest anatomy, and organ objectives from what it achieved",
    MIN_AUDITED: "objectives from the best of three matches, and an audit of the library",
    MIN_CASES: "a dose model, with a predicted 3D dose and a band round each DVH",
}
"""What a library of at least this many comparable plans gives."""


class Rejection(Result):
    """A case that was not added.

    Attributes:
        case: Its id.
        problem: The cause, and the settings that would fix it. `reason` is the same as text.
        questions: The roles that each ambiguous structure name may play.
    """

    case: str
    problem: Problem
    questions: dict[str, list[str]] = field(default_factory=dict)

    @property
    def reason(self) -> str:
        """The problem, as one line."""
        return str(self.problem)


class ImportResult(Result):
    """What an import did.

    Attributes:
        library: The library's file.
        added: The ids of the cases that were stored.
        unchanged: Those whose data the library already held, under any id.
        rejected: Those that cannot be used, with the reasons.
        flags: What is wrong with an added plan, such as poor coverage, by id.
        case_notes: How an added case was read, by id.
        total: The number of cases that the library now holds.
        notes: About the import as a whole.
    """

    library: Path
    added: list[str]
    unchanged: list[str]
    rejected: list[Rejection]
    flags: dict[str, list[str]]
    case_notes: dict[str, list[str]]
    total: int
    notes: list[str]


class StoredPlan(Result):
    """One plan of a library. Its prescription and names are by the protocol's role."""

    case: str
    prescription_gy: dict[str, float]
    fractions: int
    position: str
    technique: str
    names: dict[str, str]
    flags: list[str]
    original: str | None
    """For a computed plan, the case that it replans."""
    notes: list[str]
    synthetic: bool = False
    source: str
    added: str
    """When, in UTC."""
    version: str
    """Of AnatomyRT at that time."""


class LibraryListing(Result):
    protocol: str
    answers: dict[str, str | None]
    """The role that the user gave to each structure name."""
    cases: list[StoredPlan]


class Removal(Result):
    removed: list[str]
    remaining: int


class Growth(Result):
    cases: int
    """The plans that are comparable to the protocol's prescription."""
    available: list[str]
    next: list[str]
    """A line for each thing that more plans would bring, soonest first."""


@dataclass(frozen=True)
class _Job:
    source: CaseSource | Case
    protocol: Protocol
    options: CaseOptions
    stored_digest: str | None
    """Of what the library holds under this id, unless that is to be replaced."""
    describe: bool
    """Whether the dose model will learn from it."""


@checked
def add_cases(
    library: str | Path,
    paths: Paths,
    protocol: str | Path | None = None,
    *,
    case_options: CaseOptions | None = None,
    replace: bool = False,
    scheduler: str | None = None,
    workers: int | None = None,
    progress: Progress = silent,
) -> ImportResult:
    """Import past plans into a library. Run again, it takes up where it stopped.

    Args:
        library: The library's file, which is created if needed.
        paths: Folders of DICOM exports or case folders, searched at any depth; or one case's files.
        protocol: For a new library: a built-in protocol's name, or a protocol file.
        case_options: What the files leave open, for every case of this call. A library holds each
            plan by itself, so `plan` and `sum_plans` are refused.
        replace: Import again the cases whose ids are stored already.
        scheduler: The address of a Dask scheduler, to use instead of local processes.
        workers: The number of local processes. The default is one for each core.
        progress: Called with the fraction done and a message.

    Returns:
        The cases that were added, unchanged and rejected. A rejection never stops the others.
    """
    library, options = Path(library), case_options or CaseOptions()
    if options.plan or options.sum_plans:
        raise InputError("An import takes each plan by itself: name the files of the one to add.")
    chosen = _protocol_for(library, protocol)
    check_answers(options.names, chosen)
    require_writable(library.parent)
    sources = find_cases(as_paths(paths), span(progress, 0, 0.1))
    with executor(scheduler, workers) as pool:
        return _store(library, sources, chosen, options, replace, pool, span(progress, 0.1, 1))


def store_cases(
    library: str | Path,
    cases: Sequence[Case],
    protocol: str | Path | None = None,
    replace: bool = False,
    progress: Progress = silent,
) -> ImportResult:
    """`add_cases` for cases that are in memory."""
    chosen = _protocol_for(Path(library), protocol)
    return _store(Path(library), cases, chosen, CaseOptions(), replace, None, progress)


def list_cases(
    library: str | Path, spellings: bool = False, progress: Progress = silent
) -> LibraryListing:
    """The stored plans, by the protocol's roles.

    `spellings` adds the structures' own names and the answers about them, which may identify
    a patient.
    """
    with Library.open(library) as opened:
        cases = [
            StoredPlan(
                case=entry.id,
                prescription_gy=entry.prescription_gy,
                fractions=entry.fractions,
                position=entry.position,
                technique=entry.technique,
                names=entry.names if spellings else {role: role for role in entry.names},
                flags=entry.flags,
                original=entry.original,
                notes=entry.notes,
                synthetic=entry.synthetic,
                **entry.provenance,
            )
            for entry in opened.all_entries()
        ]
        answers = opened.answers if spellings else {}
        return LibraryListing(protocol=opened.protocol.name, answers=answers, cases=cases)


def matched_case(
    library: str | Path, case: str, shift_mm: Sequence[float], ct: bool = True
) -> Case:
    """A stored case, moved by its ranking's `shift_mm`. Its structures go by their roles."""
    with Library.open(library) as opened:
        stored, entry = opened.case(case, ct), opened.entry(case)
    return dataclasses.replace(
        stored,
        structures={
            role: dataclasses.replace(stored.structures[name].shifted(shift_mm), name=role)
            for role, name in entry.names.items()
        },
        prescription_gy=entry.prescription_gy,
        dose=stored.dose and stored.dose.shifted(shift_mm),
        ct=stored.ct and stored.ct.shifted(shift_mm),
        beams=tuple(dataclasses.replace(beam, isocentre_mm=None) for beam in stored.beams),
    )


def stored_curves(library: Path, case: str) -> dict[str, list[float]]:
    """A stored case's DVHs by role: the dose to each of `CURVE_PERCENTS`."""
    with Library.open(library) as opened:
        return {role: dvh.doses_gy.tolist() for role, dvh in opened.dvhs(case).items()}


def remove_cases(library: str | Path, ids: Sequence[str], progress: Progress = silent) -> Removal:
    """Erase cases, with their computed plans."""
    with Library.open(library) as opened:
        opened.remove(ids)
        return Removal(removed=list(dict.fromkeys(ids)), remaining=len(opened.entries()))


def library_growth(library: str | Path | None = None, progress: Progress = silent) -> Growth:
    """What a library can do at its size, and what more cases would add. It need not exist yet."""
    count = 0
    if library and is_started(Path(library)):
        with Library.open(library) as opened:
            count = len(usual_entries(opened, opened.entries()))
    coming = {needed: what for needed, what in UNLOCKS.items() if needed > count}
    return Growth(
        cases=count,
        available=[what for needed, what in UNLOCKS.items() if needed <= count],
        next=[
            f"{needed - count} more {'plan' if needed - count == 1 else 'plans'}: {what}."
            for needed, what in coming.items()
        ],
    )


def _protocol_for(library: Path, source: str | Path | None) -> Protocol:
    """Also refuses a file that is no library, before any case is read."""
    if is_started(library) and not (source and is_database(library)):
        with Library.open(library) as opened:
            return opened.protocol
    if not source:
        raise InputError(
            "A new library needs a protocol",
            Hint(f"give {', '.join(BUILT_IN)} or a file", "protocol"),
        )
    return read_protocol(source)


def _store(
    path: Path,
    sources: Sequence[CaseSource | Case],
    protocol: Protocol,
    options: CaseOptions,
    replace: bool,
    pool: Executor | None,
    progress: Progress,
) -> ImportResult:
    added: dict[str, Entry] = {}
    unchanged, rejected = [], []
    with ExitStack() as stack:

        def start() -> Library:
            opened = stack.enter_context(Library.create(path, protocol))
            opened.keep_answers(options.names)
            return opened

        # A new library is created only once there is a case to put in it.
        library = start() if is_started(path) else None
        digests = {entry.id: entry.digest for entry in library.entries()} if library else {}
        answered = dataclasses.replace(options, names=library.answers) if library else options
        training = stable_sample({*digests, *(s.id for s in sources if s.id.isprintable())})
        described = set(training) if len(training) >= MIN_CASES else set()
        jobs = [
            _Job(s, protocol, answered, None if replace else digests.get(s.id), s.id in described)
            for s in sources
        ]
        for outcome in run_batch(_prepare, jobs, pool, span(progress, 0, 0.5), "Imported"):
            case, value = outcome.item.source.id, outcome.value
            if outcome.problem:
                value = Rejection(case=case, problem=outcome.problem)
            if isinstance(value, Rejection):
                rejected.append(value)
                continue
            overwrite = replace and case not in added
            try:
                if value and (library := library or start()).add(value, overwrite):
                    added[case] = value.entry
                else:
                    unchanged.append(case)
            except IdTakenError as error:
                rejected.append(Rejection(case=case, problem=error.problem))
        entries = library.entries() if library else []
        if library and added:
            dose_model(library, usual_entries(library, entries), span(progress, 0.5, 1))
    folders = any(isinstance(source, CaseSource) and source.is_case_folder for source in sources)
    return ImportResult(
        library=path,
        added=sorted(added),
        unchanged=sorted(unchanged),
        rejected=sorted(rejected, key=lambda rejection: rejection.case),
        flags={case: added[case].flags for case in sorted(added) if added[case].flags},
        case_notes={case: added[case].notes for case in sorted(added) if added[case].notes},
        total=len(entries),
        notes=[PSEUDONYM_NOTE] if folders else [],
    )


def _prepare(job: _Job) -> Record | Rejection | None:
    """The case ready to store, or the questions about its names; None if it is stored already."""
    case, protocol, options = job.source, job.protocol, job.options
    if not isinstance(case, Case):
        case = case.read(
            ct=job.stored_digest is None,
            need_dose=True,
            prescription_gy=options.prescription_gy,
            fractions=options.fractions,
            relative_gy=options.relative_gy,
        )
    try:
        case = with_derived(case, protocol, options.names)
        if job.stored_digest:
            doses = target_doses(case, protocol, options.names)
            if digest_of(case, doses, case.fractions or protocol.fractions) != job.stored_digest:
                raise IdTakenError(case.id)
            return None
        waived = [name for name in options.not_applicable if name in case.structures]
        roles = assign_roles(case, protocol, options.names, waived)
    except AmbiguousNamesError as error:
        return Rejection(case=case.id, problem=error.problem, questions=error.questions)
    if roles.unprescribed:
        name = roles.unprescribed[0]
        raise InputError(
            f"No dose is prescribed to {name}, which may be a target",
            GIVE_DOSES,
            Hint("say that it has no dose of its own", "names", f"{name}="),
        )
    if WATER_NAME in case.structures:
        case = dataclasses.replace(case, notes=(*case.notes, IN_WATER))
    record = make_record(case, roles, protocol)
    if job.describe:
        description = describe_case(case, roles, protocol)
        record.caches[description_cache(protocol)] = pack(vars(description))
    return record
