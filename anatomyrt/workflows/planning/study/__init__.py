"""The anatomy-match paper's planning study (Table 4, Figure 6), repeated on phantoms."""

from functools import partial
from pathlib import Path

import numpy as np

from anatomyrt.dose.optimisation.arcs import Arc, arcs_of
from anatomyrt.errors import InputError
from anatomyrt.io.library import Library
from anatomyrt.io.library.record import Record, make_record
from anatomyrt.io.protocol_file import read_protocol
from anatomyrt.phantoms.pelvis import pelvis_case, pelvis_id
from anatomyrt.phantoms.pelvis.plans import PROTOCOL, with_template_plan
from anatomyrt.planning.autoplan.comparison import clinical_curves
from anatomyrt.planning.autoplan.planner import make_plan
from anatomyrt.planning.autoplan.settings import METHOD_VERSION, PlannerSettings
from anatomyrt.planning.autoplan.study import (
    ARMS,
    BASELINE,
    PlanningStudy,
    measure,
    table_4,
)
from anatomyrt.planning.roles import assign_roles
from anatomyrt.progress import Progress, silent, span
from anatomyrt.workflows.batch import executor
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


def planning_study(
    output: Path,
    patients: int = 81,
    replanned: int = 20,
    scheduler: str | None = None,
    workers: int | None = None,
    report: bool = True,
    progress: Progress = silent,
    technique: str = "imrt",
) -> PlanningStudy:
    """Plan a library from the template, then replan some of it in each arm, leaving each out.

    The default numbers are the paper's. Run again with the same ones, it resumes.
    """
    if not 2 <= replanned <= patients <= MAX_PATIENTS:
        raise InputError(f"Replan from 2 patients up to all, of at most {MAX_PATIENTS}.")
    arcs = arcs_of(technique)
    claim = claim_study(output, "planning study")
    work = output / f"work-{patients}-{replanned}-{technique}-v{METHOD_VERSION}"
    work.mkdir(parents=True, exist_ok=True)
    chosen = sorted(np.random.default_rng(0).choice(patients, replanned, replace=False).tolist())
    seeds = {pelvis_id(seed): seed for seed in chosen}
    with (
        Library.create(work / "phantoms.library", read_protocol(PROTOCOL)) as library,
        executor(scheduler, workers) as pool,
    ):
        record = partial(_template_record, arcs)
        plan_library(library, record, patients, pool, span(progress, 0, 0.45))
        matcher, matches = Matcher(library), {}
        for number, name in enumerate(seeds):
            progress(0.45 + 0.1 * number / len(seeds), f"Matching {name}")
            matches[name] = matcher.match_stored(name)
        objectives = RuleObjectives(matches)
        jobs = [
            Replan(
                name,
                arm,
                objectives.of(name, "default" if arm == "pushed" else arm),
                PlannerSettings(spare_organs=arm == "pushed", arcs=arcs),
            )
            for name in seeds
            for arm in ARMS
        ]
        plans = replan_all(partial(_replan, seeds), jobs, work, pool, span(progress, 0.55, 0.98))
        for name in seeds:
            curves = clinical_curves(library.case(name, ct=False), library.roles(name))
            plans[name] = {BASELINE: measure(curves)} | plans[name]
    result = PlanningStudy(
        patients=patients,
        replanned=replanned,
        table=table_4(list(plans.values())),
        tightened=objectives.template,
        plans=plans,
        notes=[SYNTHETIC_NOTE, *["Every plan has two full arcs."] * bool(arcs)],
        report=str(output / REPORT_FILE) if report else None,
    )
    write_study(claim, result)
    return result


def _template_record(arcs: tuple[Arc, ...], seed: int) -> Record:
    case, protocol = with_template_plan(pelvis_case(seed), arcs), read_protocol(PROTOCOL)
    return make_record(case, assign_roles(case, protocol), protocol)


def _replan(seeds: dict[str, int], job: Replan) -> dict[str, float]:
    case, protocol = pelvis_case(seeds[job.case]), read_protocol(PROTOCOL)
    roles = assign_roles(case, protocol)
    plan = make_plan(case, roles, protocol.beams, job.objectives, job.settings)
    return measure({name: dvh.compact() for name, dvh in plan.dvhs.items()})
