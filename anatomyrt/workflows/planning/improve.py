"""A library's self-improvement: each case is replanned against the rest."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from anatomyrt.dose.dvh.goals import Objective
from anatomyrt.errors import Hint, InputError, Problem
from anatomyrt.geometry.grid import Volume
from anatomyrt.hashing import sha256
from anatomyrt.io.beam_files import read_beam
from anatomyrt.io.library import Library
from anatomyrt.planning.autoplan.comparison import ReplanVerdict, clinical_dvhs, judge_replan
from anatomyrt.planning.autoplan.defaults import with_default_objectives
from anatomyrt.planning.autoplan.planner import make_plan
from anatomyrt.planning.autoplan.settings import METHOD_VERSION, PlannerSettings
from anatomyrt.planning.case import Beam, Case
from anatomyrt.planning.names import without_structure_names
from anatomyrt.planning.protocol import Protocol
from anatomyrt.planning.review import objectives_of
from anatomyrt.planning.roles import Roles
from anatomyrt.planning.verdicts import judge_goals
from anatomyrt.progress import Progress, silent, span
from anatomyrt.results import Result, to_json
from anatomyrt.verdicts import NOT_JUDGED
from anatomyrt.workflows.batch import executor, run_batch
from anatomyrt.workflows.planning.basis import volumes_of
from anatomyrt.workflows.planning.matcher import Matcher

CACHE = "replanned"
BATCH_SIZE = 16  # Bounds the patients held in memory.
NOTE = "Computed plans count in a match or plan only where you ask for computed plans."


class Replanned(Result):
    """`outcome` is "improved", "no better" or "skipped". A skipped case has a `problem`."""

    case: str
    outcome: str
    reason: str
    problem: Problem | None = None


class Improvement(Result):
    cases: list[Replanned]
    improved: int
    notes: list[str]


@dataclass(frozen=True)
class _Job:
    case: Case
    roles: Roles
    protocol: Protocol
    objectives: tuple[Objective, ...]
    settings: PlannerSettings

    def anonymous(self, text: str) -> str:
        return without_structure_names(text, self.roles.names, self.case.structures)


def improve_library(
    library: Path,
    cases: Sequence[str] = (),
    beam: Path | None = None,
    scheduler: str | None = None,
    workers: int | None = None,
    progress: Progress = silent,
    not_applicable: Sequence[str] = (),
) -> Improvement:
    """Keep each better plan beside its original. Run again, it resumes."""
    settings = PlannerSettings(read_beam(beam))
    with Library.open(library) as opened, executor(scheduler, workers) as pool:
        settings.require_deliverable(opened.protocol.beams)
        originals = [entry.id for entry in opened.entries()]
        wanted = list(dict.fromkeys(opened.entry(c).original or c for c in cases)) or originals
        key, matcher = _key(opened, settings), Matcher(opened)
        rows = {case: _earlier_outcome(opened, key, case) for case in wanted}
        waiting = [case for case in wanted if not rows[case]]
        for first in range(0, len(waiting), BATCH_SIZE):
            batch, jobs = waiting[first : first + BATCH_SIZE], []
            share = span(progress, first / len(waiting), (first + len(batch)) / len(waiting))
            for case in batch:
                share(0, f"Matching {case}")
                try:
                    jobs.append(_job(opened, matcher, case, settings, not_applicable))
                except InputError as error:
                    anonymous = partial(without_structure_names, names=opened.entry(case).names)
                    rows[case] = _skipped(case, error.problem, anonymous)
            for outcome in run_batch(_replan, jobs, pool, share, "Replanned"):
                case = outcome.item.case.id
                if outcome.problem:
                    rows[case] = _skipped(case, outcome.problem, outcome.item.anonymous)
                elif outcome.value:
                    verdict, dose, beams = outcome.value
                    if verdict.better:
                        note = f"Computed by AnatomyRT: {verdict.reason}."
                        opened.add_computed(case, dose, beams, note)
                    opened.cached(CACHE, f"{key} {case}", partial(to_json, verdict), case)
                    rows[case] = _row(case, verdict)
    listed = [row for row in rows.values() if row]
    improved = sum(row.outcome == "improved" for row in listed)
    return Improvement(cases=listed, improved=improved, notes=[NOTE])


def _key(library: Library, settings: PlannerSettings) -> str:
    """Earlier outcomes hold only for the same library, protocol, beam and optimiser."""
    parts = [library.protocol.text, settings.beam.to_json(), *(e.digest for e in library.entries())]
    return sha256("\n".join([f"{METHOD_VERSION}", *parts]))


def _earlier_outcome(library: Library, key: str, case: str) -> Replanned | None:
    verdict = library.cache(CACHE, f"{key} {case}")
    is_kept = any(entry.original == case for entry in library.all_entries())
    if verdict and (is_kept or not verdict["better"]):
        return _row(case, ReplanVerdict(**verdict))
    return None


def _job(
    library: Library,
    matcher: Matcher,
    name: str,
    settings: PlannerSettings,
    not_applicable: Sequence[str],
) -> _Job:
    case, roles = library.case(name), library.roles(name)
    if case.ct is None and roles.body is None:
        raise InputError("It has no CT or body contour, so a plan of it could not be trusted.")
    roles = with_default_objectives(roles, volumes_of(case, roles))
    roles = replace(roles, not_applicable=(*roles.not_applicable, *not_applicable))
    for goal in roles.missing_goals:
        if goal.hard and goal.structure not in roles.not_applicable:
            raise InputError(
                f"It has no {goal.structure}, so a hard limit could not be judged",
                Hint("if none is needed, waive it", "not_applicable", goal.structure),
            )
    objectives = objectives_of(matcher.match_stored(name))
    return _Job(case, roles, library.protocol, objectives, settings)


def _replan(job: _Job) -> tuple[ReplanVerdict, Volume, tuple[Beam, ...]]:
    plan = make_plan(
        job.case,
        job.roles,
        job.protocol.beams,
        job.objectives,
        job.settings,
        beams_side=job.protocol.beams_side,
    )
    judged = judge_goals(job.roles, plan.dvhs)
    if judged.hard_limits == NOT_JUDGED:
        raise InputError(judged.findings[0])
    personalised = [n for role, n in job.roles.organs.items() if role in job.protocol.personalised]
    verdict = judge_replan(job.roles, personalised, clinical_dvhs(job.case, job.roles), plan.dvhs)
    return replace(verdict, reason=job.anonymous(verdict.reason)), plan.dose, plan.beams


def _row(case: str, verdict: ReplanVerdict) -> Replanned:
    outcome = "improved" if verdict.better else "no better"
    return Replanned(case=case, outcome=outcome, reason=verdict.reason)


def _skipped(case: str, problem: Problem, anonymous: Callable[[str], str]) -> Replanned:
    hints = (Hint(anonymous(h.action), h.setting, anonymous(h.example)) for h in problem.hints)
    problem = Problem(anonymous(problem.cause), tuple(hints))
    return Replanned(case=case, outcome="skipped", reason=str(problem), problem=problem)
