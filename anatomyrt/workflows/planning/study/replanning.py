"""What the planning studies share: each arm's objectives, and plans that are made only once."""

import json
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import fmean

from anatomyrt.dose.dvh.goals import Objective
from anatomyrt.errors import InputError
from anatomyrt.geometry.grid import Volume
from anatomyrt.hashing import fingerprint
from anatomyrt.io.library import Library
from anatomyrt.io.library.record import Record
from anatomyrt.io.storage.atomic import atomic_file
from anatomyrt.io.storage.outputs import Output, claim_folder
from anatomyrt.io.tables import write_table
from anatomyrt.phantoms.pelvis import pelvis_id
from anatomyrt.planning.autoplan.mimic import MIMICKING
from anatomyrt.planning.autoplan.settings import METHOD_VERSION, PlannerSettings
from anatomyrt.planning.autoplan.study import CONTROL, PlanningStudy, Plans
from anatomyrt.planning.autoplan.study.quality import QualityStudy
from anatomyrt.planning.autoplan.study.rules import RuleStudy
from anatomyrt.planning.matching.result import MatchResult
from anatomyrt.planning.review import objectives_of, review
from anatomyrt.progress import Progress
from anatomyrt.workflows.batch import run_batch
from anatomyrt.workflows.planning.review import REPORT_FILE

MAX_PATIENTS = 1000  # Hours of planning.
PLANS_FILE = "plans.csv"
SYNTHETIC_NOTE = "Synthetic: the patients are phantoms, and every plan comes from this optimiser."


@dataclass(frozen=True, eq=False)
class Replan:
    """One patient's plan in one arm."""

    case: str
    arm: str
    objectives: tuple[Objective, ...]
    settings: PlannerSettings
    reference: Volume | None = None
    patient: object = None
    """What else tells this plan from another, such as a checksum of the patient's contours."""


def replan_all(
    plan: Callable[[Replan], dict[str, float]],
    jobs: Sequence[Replan],
    work: Path,
    pool: Executor | None,
    progress: Progress,
    skipped: dict[str, str] | None = None,
) -> Plans:
    """Each plan's measures are kept in `work` as it finishes, for a later run to resume from.

    A plan that fails is an error. With `skipped`, its patient is noted there and left out instead.
    """
    files = {}
    for job in jobs:
        key = fingerprint(METHOD_VERSION, job, MIMICKING if job.reference else None)
        files[job.case, job.arm] = work / f"{job.case}-{key[:10]}-{job.arm}.json"
    waiting, errors = [job for job in jobs if not files[job.case, job.arm].exists()], []
    work.mkdir(parents=True, exist_ok=True)
    for outcome in run_batch(plan, waiting, pool, progress, "Replanned"):
        if outcome.problem and skipped is not None:
            skipped[outcome.item.case] = outcome.problem.cause.rstrip(".") + "."
        elif outcome.error:
            errors.append(outcome.error)
        else:
            with atomic_file(files[outcome.item.case, outcome.item.arm]) as scratch:
                scratch.write_text(json.dumps(outcome.value), encoding="utf-8")
    _require_no_failures(errors)
    plans: Plans = defaultdict(dict)
    for (case, arm), file in files.items():
        if case not in (skipped or ()):
            plans[case][arm] = json.loads(file.read_bytes())
    return dict(plans)


def plan_library(
    library: Library,
    record: Callable[[int], Record],
    patients: int,
    pool: Executor | None,
    progress: Progress,
) -> None:
    """Add the phantoms that it lacks, of the seeds below `patients`."""
    stored = {entry.id for entry in library.entries()}
    seeds = [seed for seed in range(patients) if pelvis_id(seed) not in stored]
    errors = []
    for outcome in run_batch(record, seeds, pool, progress, "Planned"):
        if outcome.value:
            library.add(outcome.value)
        elif outcome.error:
            errors.append(outcome.error)
    _require_no_failures(errors)


def _require_no_failures(errors: Sequence[str]) -> None:
    if errors:
        raise InputError(f"{len(errors)} plans failed: run the study again to retry. {errors[0]}")


class RuleObjectives:
    """The patients' objectives under each rule, and under the control.

    The control is one template for all: the mean of their predicted objectives, role by role.
    """

    def __init__(self, matches: Mapping[str, MatchResult]) -> None:
        self._matches = {case: review(match) for case, match in matches.items()}
        values = defaultdict(list)
        for match in self._matches.values():
            for key, objective in _personal(match).items():
                values[key].append(objective.value)
        self._template = {key: round(fmean(each), 2) for key, each in values.items()}

    @property
    def template(self) -> list[str]:
        """The control's objectives in words."""
        return [f"{role} {metric} <= {value:g}" for (role, metric), value in self._template.items()]

    def of(self, case: str, rule: str) -> tuple[Objective, ...]:
        match = self._matches[case]
        if rule != CONTROL:
            return objectives_of(review(match, rule=rule))
        shared = {o: replace(o, value=self._template[key]) for key, o in _personal(match).items()}
        return tuple(shared.get(objective, objective) for objective in objectives_of(match))


def _personal(match: MatchResult) -> dict[tuple[str, str], Objective]:
    """The objectives that a rule may tighten, by role and metric."""
    roles = {name: role for role, name in match.names.items()}
    return {
        (roles[row.structure], row.key.removeprefix(f"{row.structure} ")): objective
        for row, objective in zip(match.objectives, objectives_of(match), strict=True)
        if row.default is not None
    }


def claim_study(output: Path, kind: str, inputs: Iterable[Path] = ()) -> Output:
    return claim_folder(output, kind, [PLANS_FILE, REPORT_FILE], inputs)


def write_study(claim: Output, study: PlanningStudy | RuleStudy | QualityStudy) -> None:
    plans = study.plans
    names = list(dict.fromkeys(n for own in plans.values() for row in own.values() for n in row))
    rows = [[c, arm, *map(row.get, names)] for c, own in plans.items() for arm, row in own.items()]
    with claim.write() as scratch:
        write_table(scratch / PLANS_FILE, ["case", "arm", *names], rows)
        if study.report:
            from anatomyrt.reports.planning.study import write_study_report

            write_study_report(scratch / REPORT_FILE, study)
