"""Judging a finished plan by its protocol, its prediction and its matches."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from anatomyrt.arguments import checked
from anatomyrt.dose.dvh import compute_dvh
from anatomyrt.dose.dvh.histogram import Dvh
from anatomyrt.errors import InputError
from anatomyrt.geometry.grid import Volume
from anatomyrt.io.cases import CaseSource, Paths, as_paths, read_case
from anatomyrt.io.dicom.patient import patient_label
from anatomyrt.io.library import Library
from anatomyrt.io.storage.outputs import claim_folder
from anatomyrt.planning.autoplan.patient import WATER_NAME
from anatomyrt.planning.case import Case
from anatomyrt.planning.check import IN_WATER, CheckResult, judge_plan, with_hot_regions
from anatomyrt.planning.matching.eligibility import NoMatchError
from anatomyrt.planning.matching.result import MatchResult
from anatomyrt.planning.prediction.hot_regions import hot_regions
from anatomyrt.planning.prediction.volume import PredictedDose
from anatomyrt.planning.review.expected_dose import dose_withheld, predicted_dose
from anatomyrt.planning.roles import assign_roles, check_answers, require_prescribed
from anatomyrt.progress import Progress, silent, span
from anatomyrt.results import Result
from anatomyrt.workflows.cohort import (
    FailedCase,
    claim_table,
    for_each_case,
    refuse_sum,
    write_cohort_table,
)
from anatomyrt.workflows.planning.dose_volume import forecast_dose
from anatomyrt.workflows.planning.found_contours import needs_ct
from anatomyrt.workflows.planning.matcher import Matcher
from anatomyrt.workflows.planning.options import CaseOptions
from anatomyrt.workflows.planning.review import REPORT_FILE
from anatomyrt.workflows.planning.source import Source, open_source, prepared

COHORT_COLUMNS = (
    *("case", "patient", "hard_limits", "role", "structure", "metric", "sense", "limit"),
    *("variation", "unit", "hard", "achieved", "verdict", "within_variation", "note"),
)


@dataclass(frozen=True, eq=False)
class CheckedPlan:
    """A check, with what its pictures need."""

    result: CheckResult
    case: Case
    dvhs: dict[str, Dvh]
    match: MatchResult | None = None
    predicted: PredictedDose | None = None
    hot_regions: Volume | None = None
    """Numbered from 1, as in `result.hotter`."""


class CohortCheck(Result):
    """Many plans against one protocol.

    Attributes:
        cases: Each plan's verdicts, in the order of the paths.
        failed: The cases that could not be read or judged, with the reasons.
        table: The CSV's path, if one was written.
    """

    cases: list[CheckResult]
    failed: list[FailedCase]
    table: str | None


@checked
def check_plan(
    source: str | Path,
    case: Paths,
    output: str | Path | None = None,
    *,
    case_options: CaseOptions | None = None,
    report: bool = True,
    show_name: bool = False,
    progress: Progress = silent,
) -> CheckResult:
    """Judge a finished plan by its goals and, given a library, by its prediction and matches.

    Args:
        source: A library, a protocol file, or the name of a built-in protocol.
        case: The plan's folder, or its files named one by one.
        output: A folder for the report.
        case_options: What the plan's files leave open.
        report: False writes nothing, even with `output`.
        show_name: Put the patient's DICOM name and id in the report.
        progress: Called with the fraction done and a message.

    Returns:
        Each goal's verdict, where the plan is hotter than predicted, and whether it would improve
        the library.
    """
    options, inputs = case_options or CaseOptions(), [Path(source), *as_paths(case)]
    claim = None
    if output and report:
        claim = claim_folder(Path(output), "plan check", [REPORT_FILE], inputs)
    plan = checked_plan(source, case, options, span(progress, 0, 0.9))
    if not claim:
        return plan.result
    with claim.write() as scratch:
        write_report_of(plan, scratch / REPORT_FILE, show_name)
    return replace(plan.result, report=str(claim.folder / REPORT_FILE))


def checked_plan(
    source: str | Path, case: Paths, options: CaseOptions, progress: Progress = silent
) -> CheckedPlan:
    """`check_plan`, with nothing written."""
    with open_source(source) as opened:
        check_answers(options.names, opened.protocol)
        progress(0, "Reading the plan")
        read = partial(read_case, case, plan=options.plan, sum_plans=options.sum_plans)
        return _check(opened, read, options, span(progress, 0.2, 1))


def write_report_of(plan: CheckedPlan, path: Path, show_name: bool) -> None:
    """Into scratch space."""
    from anatomyrt.reports.planning.check import write_check_report
    from anatomyrt.reports.planning.prediction import hot_region_blocks

    result, match, case, hot = plan.result, plan.match, plan.case, []
    if match and plan.predicted and plan.hot_regions:
        hot = hot_region_blocks(result.hotter or [], plan.hot_regions, match, case, plan.predicted)
    label = patient_label(case.id, case.origin, show_name)
    write_check_report(path, result, match, plan.dvhs, label, hot)


@checked
def check_cohort(
    source: str | Path,
    cases: Paths,
    output: str | Path | None = None,
    *,
    case_options: CaseOptions | None = None,
    show_name: bool = False,
    workers: int | None = None,
    progress: Progress = silent,
) -> CohortCheck:
    """Judge many patients' finished plans, in parallel.

    Args:
        source: A library, a protocol file, or the name of a built-in protocol.
        cases: Folders of DICOM exports or case folders, searched at any depth.
        output: A folder for cohort.csv, which has a row for each case and goal.
        case_options: What the files leave open, for every case. `sum_plans` is refused.
        show_name: Put each patient's DICOM name and id beside the case id.
        workers: The number of local processes. The default is one for each core.
        progress: Called with the fraction done and a message.

    Returns:
        Each plan's verdicts. A case that cannot be read or judged never stops the others.
    """
    options = case_options or CaseOptions()
    refuse_sum(options.sum_plans)
    claim = claim_table(output, "cohort check table", [source, *as_paths(cases)])
    with open_source(source) as opened:
        opened.keep_answers(options.names)
    job = partial(_check_source, source, options, show_name)
    checks, failed = for_each_case(job, cases, options.plan, workers, progress)
    rows = [row for label, check in checks for row in _table_rows(label, check)]
    table = write_cohort_table(claim, COHORT_COLUMNS, rows, failed)
    return CohortCheck(cases=[check for _, check in checks], failed=failed, table=table)


def _table_rows(label: str, check: CheckResult) -> Iterator[list[object]]:
    role_of = {name: role for role, name in check.names.items()}
    for g in check.goals:
        note = " ".join([g.reason, *check.warnings]).strip()
        yield [
            *(check.case, label, check.hard_limits, role_of.get(g.structure, g.structure)),
            *(g.structure, g.metric, g.sense, g.value, g.variation, g.unit, g.hard),
            *(g.achieved, g.verdict, g.within_variation, note),
        ]


def _check_source(
    source: str | Path, options: CaseOptions, show_name: bool, case: CaseSource
) -> tuple[str, CheckResult]:
    with open_source(source) as opened:
        plan = _check(opened, case.read, options, silent, in_cohort=True)
    return patient_label(plan.case.id, plan.case.origin, show_name), plan.result


def _check(
    source: Source,
    read: Callable[..., Case],
    options: CaseOptions,
    progress: Progress,
    in_cohort: bool = False,
) -> CheckedPlan:
    protocol = source.protocol
    stated = read(
        ct=needs_ct(protocol.structure_names),
        need_dose=True,
        prescription_gy=options.prescription_gy,
        fractions=options.fractions,
        relative_gy=options.relative_gy,
    )
    if stated.has_predicted_dose:
        raise InputError(f"The dose of {stated.id} is a prediction: give a finished plan's.")
    if in_cohort:  # A structure that is set aside may be another patient's.
        known = (*protocol.role_names, *stated.structures)
        options = replace(options, not_applicable=[n for n in options.not_applicable if n in known])
    planned = prepared(stated, source, options)
    roles = assign_roles(planned, protocol, source.answers, options.not_applicable)
    require_prescribed(roles)
    if WATER_NAME in planned.structures:
        roles = replace(roles, assumed=(IN_WATER, *roles.assumed))
    match: MatchResult | str = "There is no library, so only the goals are judged."
    if isinstance(source, Library):
        try:
            match = Matcher(source).match(planned, options, progress=span(progress, 0, 0.5))
        except NoMatchError as error:
            match = f"{error.reason}, so only the goals are judged."
    assert planned.dose is not None
    body = planned.structures[roles.body] if roles.body else None
    dvhs = {n: compute_dvh(planned.structures[n], planned.dose, body) for n in roles.names.values()}
    result = judge_plan(planned, protocol.name, roles, dvhs, match)
    if isinstance(match, str):
        return CheckedPlan(result, planned, dvhs)
    if reasons := dose_withheld(match):
        verdict = " ".join(["It is not compared with a predicted 3D dose.", *reasons])
        return CheckedPlan(replace(result, hotter_verdict=verdict), planned, dvhs, match)
    if planned.ct is None:
        with suppress(InputError):  # It only finds the body, and lies under the pictures.
            planned = replace(planned, ct=read(dose=False).ct)
    assert isinstance(source, Library) and planned.dose is not None
    predicted = predicted_dose(forecast_dose(source, planned, match, span(progress, 0.5, 1)), match)
    structures = {name: planned.structures[name] for name in dvhs if name != roles.body}
    regions, numbered = hot_regions(planned.dose, predicted, structures, roles.top_dose_gy)
    notes = list(dict.fromkeys([*result.notes, *predicted.notes]))
    result = with_hot_regions(replace(result, notes=notes), regions)
    return CheckedPlan(result, planned, dvhs, match, predicted, numbered)
