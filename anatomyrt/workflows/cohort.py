"""One job for each of many patients, gathered into one tidy table."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TypeVar

from anatomyrt.errors import InputError, Problem
from anatomyrt.io.cases import CaseSource, Paths, SeveralPatientsError, as_paths, find_cases
from anatomyrt.io.grouping import grouped
from anatomyrt.io.storage.outputs import Inputs, Output, claim_file
from anatomyrt.io.tables import write_table
from anatomyrt.progress import Progress, span
from anatomyrt.results import Result
from anatomyrt.workflows.batch import executor, run_batch

TABLE_FILE = "cohort.csv"
One = TypeVar("One")
Many = TypeVar("Many")


class FailedCase(Result):
    """A case that gave no result.

    Attributes:
        case: Its id.
        problem: The cause, and the settings that would fix it. `reason` is the same as text.
    """

    case: str
    problem: Problem

    @property
    def reason(self) -> str:
        """The problem, as one line."""
        return str(self.problem)


def one_or_many(paths: Paths, one: Callable[[], One], many: Callable[[], Many]) -> One | Many:
    """For a command that takes either one patient's files or many patients."""
    folders = {path.resolve() for path in as_paths(paths)}
    if len(folders) > 1 and all(folder.is_dir() for folder in folders):
        # One patient's folder may be all that is readable. The others must not vanish.
        unreadable = [source.path.resolve() for source in find_cases(paths) if source.problem]
        if not folders.isdisjoint(unreadable):
            return many()
    try:
        return one()
    except SeveralPatientsError:
        return many()


def refuse_sum(sum_plans: bool) -> None:
    if sum_plans:
        raise InputError("Plans are summed for one patient at a time: give one patient's files.")


def claim_table(output: str | Path | None, kind: str, inputs: Inputs) -> Output | None:
    return claim_file(Path(output) / TABLE_FILE, kind, inputs) if output else None


def for_each_case(
    job: Callable[[CaseSource], One],
    paths: Paths,
    plan: str | None,
    workers: int | None,
    progress: Progress,
) -> tuple[list[One], list[FailedCase]]:
    """In the order of the paths. It fails only if every case does."""
    sources = _planned(find_cases(paths, span(progress, 0, 0.1)), plan)
    with executor(None, workers) as pool:
        outcomes = {o.item: o for o in run_batch(job, sources, pool, span(progress, 0.1, 1))}
    ordered = [outcomes[source] for source in sources]
    failed = [FailedCase(case=o.item.id, problem=o.problem) for o in ordered if o.problem]
    if len(failed) == len(sources):
        first = failed[0]
        cause = (
            f"None of the {len(failed)} cases gave a result. {first.case}: {first.problem.cause}"
        )
        raise InputError(cause, *first.problem.hints)
    return [outcome.value for outcome in ordered if outcome.value is not None], failed


def write_cohort_table(
    claim: Output | None,
    header: Sequence[str],
    rows: Iterable[Sequence[object]],
    failed: Sequence[FailedCase],
) -> str | None:
    """The header runs from the case to a note. A failed case gets a row with those two alone."""
    if not claim:
        return None
    lost = [[each.case, *[None] * (len(header) - 2), each.reason] for each in failed]
    with claim.write() as scratch:
        write_table(scratch, header, [*rows, *lost])
    return str(claim.folder / claim.name)


def _planned(sources: Sequence[CaseSource], plan: str | None) -> list[CaseSource]:
    """Of each patient, the plans with that label, or else those that have a dose."""
    chosen = []
    for own in grouped(sources, lambda source: source.patient).values():
        if plan is None:
            chosen += [s for s in own if not s.linked or s.linked.dose] or own
        else:
            missing = replace(own[0], problem=own[0].problem or f"It has no plan called {plan!r}.")
            chosen += [s for s in own if plan.casefold() in s.identifiers] or [missing]
    return chosen
