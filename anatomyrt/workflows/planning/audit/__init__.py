"""Audits a library: every patient predicted from the others."""

from dataclasses import replace
from functools import partial
from pathlib import Path

from anatomyrt import __version__
from anatomyrt.arguments import checked
from anatomyrt.errors import InputError
from anatomyrt.hashing import fingerprint
from anatomyrt.io.library import Library
from anatomyrt.io.storage.outputs import Output, claim_folder
from anatomyrt.io.tables import write_table
from anatomyrt.planning.audit import summary
from anatomyrt.planning.audit.result import AuditResult, FlaggedCase, UnauditedCase
from anatomyrt.planning.audit.trial import METHODS, PatientTrial
from anatomyrt.planning.entry import Entry
from anatomyrt.planning.names import without_structure_names
from anatomyrt.planning.prediction.features import FEATURES_VERSION
from anatomyrt.planning.prediction.model import (
    LARGE_LIBRARY,
    MIN_CASES,
    MODEL_VERSION,
    stable_sample,
)
from anatomyrt.progress import Progress, silent, span
from anatomyrt.results import from_json, to_json
from anatomyrt.workflows.batch import executor, run_batch
from anatomyrt.workflows.planning.audit.trials import Group, GroupTrials, try_group
from anatomyrt.workflows.planning.dose_model import dose_model, usual_entries

GROUPS = 10
"""A small library's dose model is tested by ten-fold cross-validation."""
MAX_PLOTTED = 20
"""Patients in the plot of Dice, as in the anatomy-match paper's Figure 3."""
MIN_AUDITED = 3
CACHE = f"audit-{__version__}-{FEATURES_VERSION}-{MODEL_VERSION}"
FILES = ("audit.csv", "report.html")
COLUMNS = ("structure", "metric", "unit", "achieved", "low", "high")


@checked
def audit_library(
    library: str | Path,
    output: str | Path | None = None,
    exact: bool = False,
    scheduler: str | None = None,
    workers: int | None = None,
    report: bool = True,
    progress: Progress = silent,
) -> AuditResult:
    """Predict each of a library's patients from the others, and compare that with their plan.

    Finished work is kept in the library, so an interrupted audit resumes.

    Args:
        library: The library's file.
        output: A folder for `audit.csv`, which holds every value, and `report.html`.
        exact: Refit the dose model without each patient alone, rather than without a share of
            the patients at a time. It takes longer.
        scheduler: A Dask scheduler's address. Its workers must see the library at the same path.
        workers: How many local processes to use; by default one for each core, up to 16.
        report: Whether `output` gets the report as well as the table.
        progress: Called with the share that is done, from 0 to 1, and a message.

    Returns:
        Each method's accuracy, the outliers, and the plans that could be better.
    """
    library = Path(library)
    claim = output and claim_folder(Path(output), "library audit", FILES, [library])
    with Library.open(library) as opened:
        entries, protocol = opened.entries(), opened.protocol
        if len(entries) < MIN_AUDITED:
            raise InputError(
                f"An audit needs {MIN_AUDITED} cases, and {library} has {len(entries)}: add more."
            )
        groups = _run_groups(opened, exact, scheduler, workers, progress)
        failures = sorted(failure for group in groups for failure in group.failures.items())
        skipped = [
            UnauditedCase(case=case, reason=_anonymous(reason, opened.entry(case), library))
            for case, reason in failures
        ]
    trials = sorted((trial for group in groups for trial in group.trials), key=lambda t: t.case)
    if not trials:
        raise InputError(skipped[0].reason)
    values = [value for trial in trials for value in trial.values]
    scored = [value for value in values if value.is_scored]
    methods = summary.accuracy_by_method(scored)
    result = AuditResult(
        protocol=protocol.name,
        cases=len(entries),
        audited=len(trials),
        exact=exact,
        synthetic=any(entry.synthetic for entry in entries),
        methods=methods,
        band_coverage=summary.band_coverage(scored),
        structures=summary.accuracy_by_metric(values),
        dice=summary.dice_summary(trials),
        outliers=summary.outliers(trials),
        could_be_better=summary.could_be_better(trials),
        flagged=[FlaggedCase(case=entry.id, flags=entry.flags) for entry in entries if entry.flags],
        skipped=skipped,
        notes=_notes(len(entries), len(trials) + len(skipped), "model" in methods, exact),
    )
    return _write(claim, result, trials, report) if claim else result


def _run_groups(
    library: Library, exact: bool, scheduler: str | None, workers: int | None, progress: Progress
) -> list[GroupTrials]:
    """Each group's trials, from the library's cache or else worked out and put there."""
    plans = {entry.id: entry.digest for entry in library.entries()}
    cases = stable_sample(plans)
    plotted = stable_sample(cases, MAX_PLOTTED)
    groups = [
        Group(library.path.resolve(), part, tuple(c for c in part if c in plotted), exact)
        for first in range(GROUPS)
        if (part := tuple(cases[first::GROUPS]))
    ]
    state = fingerprint(library.protocol, exact, plans)
    keys = {group: fingerprint(state, group.cases) for group in groups}
    done = {group: from_json(GroupTrials, library.cache(CACHE, keys[group])) for group in groups}
    waiting = [group for group in groups if done[group] is None]
    if waiting and not exact and len(plans) > LARGE_LIBRARY:  # Or every worker would fit it.
        dose_model(library, usual_entries(library, library.entries()), span(progress, 0, 0))
    progress(0, "Predicting each patient from the others")
    with executor(scheduler, workers) as pool:
        for outcome in run_batch(try_group, waiting, pool, span(progress, 0, 0.95), "Group"):
            group = outcome.item
            if outcome.value is None:
                done[group] = GroupTrials([], dict.fromkeys(group.cases, str(outcome.error)))
            else:
                stored = library.cached(CACHE, keys[group], partial(to_json, outcome.value))
                done[group] = from_json(GroupTrials, stored)
    return list(done.values())


def _anonymous(error: str, entry: Entry, library: Path) -> str:
    """An error may quote ROI names and folders, and those may hold a patient's name."""
    return without_structure_names(error.replace(str(library.resolve()), library.name), entry.names)


def _notes(cases: int, tried: int, has_model: bool, exact: bool) -> list[str]:
    notes = []
    if tried < cases:
        notes.append(f"A sample of {tried} of the {cases} cases was audited.")
    if not has_model:
        notes.append(
            f"The dose model needs {MIN_CASES} other patients, so the band is from the matches."
        )
    elif cases > LARGE_LIBRARY:
        notes.append(
            "The dose model is refitted without each patient, with a small library's networks."
            if exact
            else "Each patient is predicted by the one network that did not see her. A new patient "
            "gets the mean of all, which errs a little less."
        )
    elif not exact:
        notes.append(
            "Matches leave out one patient at a time. The dose model is refitted without a tenth "
            "of the audited patients at a time, which includes the one predicted."
        )
    return notes


def _write(
    claim: Output, result: AuditResult, trials: list[PatientTrial], report: bool
) -> AuditResult:
    rows = [
        [trial.case, *(getattr(value, key) for key in COLUMNS), *map(value.predicted.get, METHODS)]
        for trial in trials
        for value in trial.values
    ]
    with claim.write() as scratch:
        write_table(scratch / "audit.csv", ["case", *COLUMNS, *METHODS], to_json(rows))
        if report:
            from anatomyrt.reports.planning.audit import write_audit_report

            write_audit_report(scratch / "report.html", result, trials)
    return replace(result, report=claim.folder / "report.html") if report else result
