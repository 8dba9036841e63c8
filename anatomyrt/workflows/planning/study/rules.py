"""Planning a library's new patients by every source of objectives."""

import time
from collections.abc import Mapping, Sequence, Sized
from functools import partial
from pathlib import Path

from anatomyrt.dose.optimisation.arcs import arcs_of
from anatomyrt.errors import InputError
from anatomyrt.hashing import fingerprint
from anatomyrt.io.cases import CaseSource, find_cases
from anatomyrt.io.library import Library
from anatomyrt.planning.autoplan.planner import make_plan
from anatomyrt.planning.autoplan.settings import PlannerSettings
from anatomyrt.planning.autoplan.study.rules import (
    RULE_ARMS,
    SECONDS,
    SPARING,
    RuleStudy,
    compare_arms,
    measure_plan,
)
from anatomyrt.planning.matching.result import MatchResult
from anatomyrt.planning.protocol import Protocol
from anatomyrt.planning.review import review
from anatomyrt.planning.review.expected_dose import require_dose_prediction
from anatomyrt.planning.review.objectives import MIMIC
from anatomyrt.progress import Progress, silent, span
from anatomyrt.workflows.batch import executor
from anatomyrt.workflows.planning.auto import mimicked_dose
from anatomyrt.workflows.planning.basis import as_matched
from anatomyrt.workflows.planning.matcher import Matcher
from anatomyrt.workflows.planning.review import REPORT_FILE
from anatomyrt.workflows.planning.study.replanning import (
    Replan,
    RuleObjectives,
    claim_study,
    replan_all,
    write_study,
)


def rule_study(
    library: Path,
    cases: Sequence[Path],
    output: Path,
    rules: Sequence[str] = (),
    technique: str = "imrt",
    grid_mm: float | None = None,
    scheduler: str | None = None,
    workers: int | None = None,
    report: bool = True,
    progress: Progress = silent,
) -> RuleStudy:
    """Plan each patient by each of the `rules`, or all, with and without extra sparing.

    A patient who cannot be matched, or planned in every arm, is left out and named.
    Run again, it makes only the plans that are missing or whose objectives have changed.
    """
    if unknown := [rule for rule in rules if rule not in RULE_ARMS]:
        raise InputError(f"There is no rule {unknown[0]!r}: choose from {', '.join(RULE_ARMS)}.")
    claim, arcs = claim_study(output, "study of rules", [library, *cases]), arcs_of(technique)
    rules = [rule for rule in RULE_ARMS if rule in rules or not rules]
    arms = [rule + ending for ending in ("", SPARING) for rule in rules]
    sources, matches, references, skipped = find_cases(list(cases)), {}, {}, {}
    if len({source.id for source in sources}) < len(sources):
        raise InputError("Two of the cases have one id: rename a folder.")
    with Library.open(library) as opened:
        matcher, protocol = Matcher(opened), opened.protocol
        for number, source in enumerate(sources):
            progress(0.1 * number / len(sources), f"Matching {source.id}")
            try:
                match = matcher.match(case := source.read(dose=False))
                require_dose_prediction(match)
            except InputError as error:
                skipped[source.id] = error.problem.cause
                continue
            matches[source.id] = match
            if MIMIC in rules:
                references[source.id] = mimicked_dose(opened, case, review(match, rule=MIMIC))[0]
    _require_two(matches, skipped)
    objectives = RuleObjectives(matches)
    jobs = [
        Replan(
            name,
            arm,
            objectives.of(name, rule := arm.removesuffix(SPARING)),
            PlannerSettings(spare_organs=arm != rule, arcs=arcs, spacing_mm=grid_mm),
            references[name] if rule == MIMIC else None,
            fingerprint(protocol.text, match.prescription_gy, match.basis and match.basis.contours),
        )
        for name, match in matches.items()
        for arm in arms
    ]
    plan = partial(_replan, {s.id: s for s in sources}, matches, protocol)
    with executor(scheduler, workers) as pool:
        plans = replan_all(plan, jobs, output / "work", pool, span(progress, 0.1, 0.98), skipped)
    _require_two(plans, skipped)
    result = RuleStudy(
        patients=len(plans),
        protocol=protocol.name,
        grid_mm=grid_mm,
        table=compare_arms(plans, arms),
        tightened=objectives.template,
        plans=plans,
        skipped=skipped,
        synthetic=any(match.synthetic or match.synthetic_matches for match in matches.values()),
        report=str(output / REPORT_FILE) if report else None,
    )
    write_study(claim, result)
    return result


def _require_two(patients: Sized, skipped: Mapping[str, str]) -> None:
    if len(patients) < 2:
        raise InputError(" ".join(["A study needs two patients.", *[*skipped.values()][:1]]))


def _replan(
    sources: Mapping[str, CaseSource],
    matches: Mapping[str, MatchResult],
    protocol: Protocol,
    job: Replan,
) -> dict[str, float]:
    match = matches[job.case]
    case, roles = as_matched(sources[job.case].read(dose=False), match), match.roles()
    start = time.process_time()
    plan = make_plan(
        case,
        roles,
        protocol.beams,
        job.objectives,
        job.settings,
        beams_side=protocol.beams_side,
        reference=job.reference,
    )
    seconds = time.process_time() - start
    return measure_plan(plan, case, roles) | {SECONDS: seconds}
