"""The study of a cervix library whose plans vary in quality."""

from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache, partial
from pathlib import Path

from anatomyrt.dose.dvh.goals import Objective
from anatomyrt.errors import InputError
from anatomyrt.geometry.grid import Volume
from anatomyrt.io.library import Library
from anatomyrt.io.library.record import Record, make_record
from anatomyrt.io.protocol_file import read_protocol
from anatomyrt.phantoms.pelvis import pelvis_case, pelvis_id
from anatomyrt.phantoms.pelvis.plans import PLANNED_NOTE, PROTOCOL
from anatomyrt.planning.autoplan.comparison import clinical_curves
from anatomyrt.planning.autoplan.planner import make_plan
from anatomyrt.planning.autoplan.settings import METHOD_VERSION, PlannerSettings
from anatomyrt.planning.autoplan.study import PRESCRIPTION_GY, TARGET, measure
from anatomyrt.planning.autoplan.study.quality import (
    BEST,
    LAX,
    ORGANS,
    PLANNER,
    QUALITY_ARMS,
    QualityStudy,
    audit_counts,
    laxness,
    recoveries,
)
from anatomyrt.planning.autoplan.study.rules import RULE_ARMS
from anatomyrt.planning.case import Case
from anatomyrt.planning.matching.evidence import target_overlaps
from anatomyrt.planning.prediction.model import MIN_CASES
from anatomyrt.planning.review import review
from anatomyrt.planning.review.objectives import MIMIC
from anatomyrt.planning.roles import assign_roles
from anatomyrt.progress import Progress, silent, span
from anatomyrt.workflows.batch import executor
from anatomyrt.workflows.planning.audit import audit_library
from anatomyrt.workflows.planning.auto import mimicked_dose
from anatomyrt.workflows.planning.matcher import Matcher
from anatomyrt.workflows.planning.review import REPORT_FILE
from anatomyrt.workflows.planning.study.replanning import (
    MAX_PATIENTS,
    SYNTHETIC_NOTE,
    Replan,
    RuleObjectives,
    claim_study,
    plan_library,
    replan_all,
    write_study,
)

GRID_MM = 5.0
QUICK_NOTE = f"Plans are made in water, on a {GRID_MM:g} mm grid."


def quality_study(
    output: Path,
    patients: int = 48,
    replanned: int = 16,
    scheduler: str | None = None,
    workers: int | None = None,
    report: bool = True,
    progress: Progress = silent,
) -> QualityStudy:
    """Make and audit the library, then plan new phantoms from it by each rule. It resumes."""
    if not (MIN_CASES <= patients <= MAX_PATIENTS and 2 <= replanned <= MAX_PATIENTS):
        raise InputError(
            f"Ask for {MIN_CASES} to {MAX_PATIENTS} patients, and replan 2 to {MAX_PATIENTS}."
        )
    claim = claim_study(output, "study of plan quality")
    work = output / f"work-{patients}-v{METHOD_VERSION}"
    work.mkdir(parents=True, exist_ok=True)
    file, jobs = work / "phantoms.library", []
    seeds = {pelvis_id(seed): seed for seed in range(MAX_PATIENTS, MAX_PATIENTS + replanned)}
    with (
        Library.create(file, read_protocol(PROTOCOL)) as library,
        executor(scheduler, workers) as pool,
    ):
        plan_library(library, _planners_record, patients, pool, span(progress, 0, 0.4))
        matcher, matches, references = Matcher(library), {}, {}
        for number, (name, seed) in enumerate(seeds.items()):
            progress(0.4 + 0.1 * number / replanned, f"Matching {name}")
            matches[name] = review(matcher.match(case := _phantom(seed)), rule=MIMIC)
            references[name] = mimicked_dose(library, case, matches[name])[0]
        objectives = RuleObjectives(matches)
        for name in seeds:
            for arm in QUALITY_ARMS:
                asked = objectives.of(name, arm) if arm in RULE_ARMS else ()
                reference = references[name] if arm == MIMIC else None
                jobs.append(Replan(name, arm, asked, _settings(), reference))
        plans = replan_all(partial(_replan, seeds), jobs, work, pool, span(progress, 0.5, 0.9))
    audit = audit_library(file, None, False, scheduler, workers, progress=span(progress, 0.9, 1))
    laxnesses = {pelvis_id(seed): laxness(seed) for seed in range(patients)}
    result = QualityStudy(
        patients=patients,
        replanned=replanned,
        table=recoveries(plans),
        audit=audit_counts(laxnesses, {each.case for each in audit.could_be_better}),
        tightened=objectives.template,
        plans=plans,
        notes=[SYNTHETIC_NOTE, QUICK_NOTE],
        report=str(output / REPORT_FILE) if report else None,
    )
    write_study(claim, result)
    return result


def _phantom(seed: int) -> Case:
    return replace(pelvis_case(seed, with_ct=False), dose=None, notes=(PLANNED_NOTE,))


def _settings() -> PlannerSettings:
    return PlannerSettings(spare_organs=False, spacing_mm=GRID_MM)


def _dose(case: Case, objectives: Sequence[Objective], reference: Volume | None = None) -> Volume:
    protocol, settings = read_protocol(PROTOCOL), _settings()
    roles = assign_roles(case, protocol)
    return make_plan(case, roles, protocol.beams, objectives, settings, reference=reference).dose


@lru_cache(1)
def _best_and_lax(seed: int) -> tuple[Volume, Volume]:
    """One plan asks for the doses that the overlaps alone would give. The other has only goals."""
    case = _phantom(seed)
    stated = assign_roles(case, read_protocol(PROTOCOL)).objectives
    others, limits = [o for o in stated if o.structure not in ORGANS], []
    for objective in (o for o in stated if o.structure in ORGANS):
        share = target_overlaps(case, objective.structure, [TARGET])[TARGET]
        limits.append(replace(objective, value=round(100 * share, 2)))
        limits.append(replace(objective, metric="Dmean", value=round(PRESCRIPTION_GY * share, 2)))
    return _dose(case, others + limits), _dose(case, others)


def _mixture(seed: int, lax_share: float) -> Case:
    """Dose is linear in fluence, so this is the dose of the two plans' mixed fluences."""
    best, lax = _best_and_lax(seed)
    values = best.values + lax_share * (lax.values - best.values)
    return replace(_phantom(seed), dose=Volume(best.grid, values))


def _planners_record(seed: int) -> Record:
    case, protocol = _mixture(seed, laxness(seed)), read_protocol(PROTOCOL)
    return make_record(case, assign_roles(case, protocol), protocol)


def _replan(seeds: dict[str, int], job: Replan) -> dict[str, float]:
    seed = seeds[job.case]
    if job.arm in RULE_ARMS:
        case = _phantom(seed)
        case = replace(case, dose=_dose(case, job.objectives, job.reference))
    else:
        case = _mixture(seed, {BEST: 0.0, LAX: 1.0, PLANNER: laxness(seed)}[job.arm])
    return measure(clinical_curves(case, assign_roles(case, read_protocol(PROTOCOL))))
