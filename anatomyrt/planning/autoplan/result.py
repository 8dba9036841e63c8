"""A finished automatic plan in numbers, beside the clinical plan where there is one."""

from collections.abc import Mapping, Sequence
from dataclasses import field

import numpy as np

from anatomyrt.dose.dvh import compute_dvh, sampled_dvh
from anatomyrt.dose.dvh.goals import Objective
from anatomyrt.dose.dvh.histogram import CURVE_PERCENTS, Dvh
from anatomyrt.dose.engine.delivery import ControlPoints
from anatomyrt.dose.engine.machines import Machine
from anatomyrt.dose.optimisation.complexity import aperture_complexity, beam_seconds, plan_seconds
from anatomyrt.dose.optimisation.objectives import achieved
from anatomyrt.geometry.grid import Volume
from anatomyrt.geometry.margins import combined
from anatomyrt.geometry.structure import Structure
from anatomyrt.planning.autoplan.comparison import homogeneity
from anatomyrt.planning.autoplan.hot_spots import HotSpot, isodose_levels
from anatomyrt.planning.autoplan.mimic import is_mimicked
from anatomyrt.planning.autoplan.patient import ASSUMED_BODY, NO_CT
from anatomyrt.planning.autoplan.planner import AutoPlan
from anatomyrt.planning.autoplan.settings import REFERENCE_ISODOSE
from anatomyrt.planning.case import Beam, Case
from anatomyrt.planning.entry import MAX_UNCOVERED
from anatomyrt.planning.matching.result import MatchResult, ReviewedObjective
from anatomyrt.planning.review import objectives_of
from anatomyrt.planning.roles import Roles
from anatomyrt.planning.verdicts import NOT_JUDGED, JudgedGoal, Judgement, judge_goals
from anatomyrt.results import Result, to_json

TARGET_DOSES = ("D98%", "D95%", "D50%", "D2%")  # As ICRU 83 reports a target.
CONFORMITY = f"PCI{REFERENCE_ISODOSE:.0%}"
IN_WATER = "These verdicts hold only in assumed water, not in the patient."


class PlanGoal(JudgedGoal):
    """A goal judged on the automatic plan, and on the case's own dose.

    Attributes:
        clinical: The metric in the case's own dose, if it has one.
        clinical_passed: Whether that meets the goal; None where it is not judged.
        clinical_verdict: The same in words; None where the case has no dose.
        conflicts: For a failed goal, its overlap with the targets and the terms that oppose it.
    """

    clinical: float | None
    clinical_passed: bool | None
    clinical_verdict: str | None
    conflicts: list[str]


class PlanObjective(ReviewedObjective):
    """An objective of the match, and the plan's value of its metric."""

    achieved_value: float | None
    passed: bool | None
    part: str = ""
    """The helper structure that it was applied to and read in, if not the whole target."""


class PlannedBeam(Result, Beam):
    """A beam of an automatic plan."""

    segments: int
    """How many it has; for an arc, the intervals between its control points."""
    mu: float
    """The monitor units of one fraction."""
    stop_deg: float | None = None
    """The gantry angle at which an arc ends; it starts at `gantry_deg`."""
    seconds: float | None = None
    """To deliver it, at the machine's highest speeds and dose rate."""
    area_cm2: float | None = None
    """Its apertures' area, averaged by MU."""
    edge_per_mm: float | None = None
    """Likewise their leaves' exposed sides over their area, which rises with complexity."""


class RecordedSettings(Result):
    """The beam model's and machine's names, and the options; `push` is `spare_organs`."""

    beam: str
    segments: int
    push: bool
    technique: str = "imrt"
    machine: str = "GENERIC"
    mimicked: bool = False
    """Whether the predicted dose was a ceiling on every voxel outside the targets."""


class PlanResult(Judgement):
    """An automatic plan, judged by its protocol. Doses are for the whole course.

    Attributes:
        goals: Each goal and hard limit, for this plan and the clinical one.
        case: The case's id.
        patient: How the report names the patient.
        protocol: The protocol's name.
        prescription_gy: Each target's dose.
        fractions: The number of fractions.
        position: The patient position, such as "HFS".
        synthetic: Whether the patient is a phantom.
        adequate: Whether there is a library, and it holds patients like this one.
        verdict: The same as a sentence.
        notes: What was noticed in reading and matching the case.
        assumed: What the files left open and the protocol supplied.
        not_applicable: The structures whose limits were waived.
        warnings: What to know before reading any number.
        assumptions: How the dose engine modelled the patient.
        objectives: What was asked of the optimiser, and what it reached.
        targets: For each target: "D98%", "D95%", "D50%" and "D2%" in Gy, "homogeneity" as
            (D2% - D98%) / prescription, and Paddick's "conformity" at the 95% isodose.
        clinical_targets: The same for the case's own dose, if it has one.
        highest_gy: The maximum dose in the body.
        hot_spots: The regions above the prescription outside the targets, then those above 107%
            (or a stereotactic protocol's limit) inside them.
        isodoses_gy: The isodose lines to show, by label. Every dose level has one.
        made_structures: How each derived structure, ring and other helper is defined. All are in
            the exported structure set.
        beams: Each beam, with its segments and MU.
        mu: The monitor units of one fraction.
        delivery_seconds: To deliver one, with the gantry's turns between the beams.
        grid_mm: The dose grid's spacing.
        volume_percent: The volumes at which the DVHs are given.
        dvhs: Each structure's dose in Gy to each of those volumes.
        clinical_dvhs: The same for the case's own dose, if it has one.
        settings: What the plan was made with.
        seconds: The time taken by "match" and "plan".
        files: What was written.
    """

    goals: Sequence[PlanGoal]
    case: str
    patient: str
    protocol: str
    prescription_gy: dict[str, float]
    fractions: int
    position: str
    synthetic: bool = False
    adequate: bool
    verdict: str
    notes: list[str]
    assumed: Sequence[str]
    not_applicable: Sequence[str]
    warnings: list[str]
    assumptions: list[str]
    objectives: list[PlanObjective]
    targets: dict[str, dict[str, float]]
    clinical_targets: dict[str, dict[str, float]] | None
    highest_gy: float
    hot_spots: list[HotSpot] = field(default_factory=list)
    isodoses_gy: dict[str, float] = field(default_factory=dict)
    made_structures: dict[str, str] = field(default_factory=dict)
    beams: list[PlannedBeam]
    mu: float
    delivery_seconds: float | None = None
    grid_mm: list[float]
    volume_percent: list[float]
    dvhs: dict[str, list[float]]
    clinical_dvhs: dict[str, list[float]] | None
    settings: RecordedSettings
    seconds: dict[str, float] = field(default_factory=dict)
    files: list[str] = field(default_factory=list)


def summarise(
    plan: AutoPlan, case: Case, drawn: Mapping[str, Structure], match: MatchResult, label: str
) -> PlanResult:
    """`case` has the exported contours, and the clinical dose if any. `label` names the patient.

    That dose is read in the structures as they were `drawn`, as a check of it reads it.
    """
    roles, clinical, prescription = match.roles(), case.dose, match.prescription_gy
    body = drawn[roles.body] if roles.body else None
    own = {n: compute_dvh(drawn[n], clinical, body) for n in plan.dvhs} if clinical else {}
    judged = judge_goals(roles, plan.dvhs)
    clinical_goals = {each.goal(): each for each in judge_goals(roles, own).goals if clinical}
    goals = []
    for goal in judged.goals:
        other = clinical_goals.get(goal.goal())
        goals.append(
            PlanGoal(
                **vars(goal),
                clinical=other.achieved if other else None,
                clinical_passed=other.passed if other else None,
                clinical_verdict=(other.outcome if other else NOT_JUDGED) if clinical else None,
                conflicts=plan.conflicts.get(goal.goal(), []) if goal.passed is False else [],
            )
        )
    made = case.structures | plan.terms.structures
    in_water = [note for note in plan.assumptions if note in (ASSUMED_BODY, NO_CT)]
    settings, machine = plan.settings, plan.settings.linac
    beams = [_planned(*each, machine) for each in zip(plan.beams, plan.control_points, strict=True)]
    return PlanResult(
        goals=goals,
        hard_limits=judged.hard_limits,
        findings=[IN_WATER] * (ASSUMED_BODY in in_water) + judged.findings,
        case=match.case,
        patient=label,
        protocol=match.protocol,
        prescription_gy=prescription,
        fractions=match.fractions,
        position=plan.position,
        synthetic=case.synthetic,
        adequate=match.adequate,
        verdict=match.verdict,
        notes=list(match.notes),
        assumed=match.assumed,
        not_applicable=match.not_applicable,
        warnings=in_water + match.user_warnings(),
        assumptions=list(plan.assumptions),
        objectives=[
            _reached(row, plan, objective)
            for row, objective in zip(match.objectives, objectives_of(match), strict=True)
        ],
        targets=_targets(case.structures, roles, plan.dose, plan.dvhs),
        clinical_targets=_targets(drawn, roles, clinical, own) if clinical else None,
        highest_gy=plan.highest_gy,
        hot_spots=plan.hot_spots,
        isodoses_gy=isodose_levels(prescription),
        made_structures={name: each.definition for name, each in made.items() if each.definition},
        beams=beams,
        mu=sum(beam.mu for beam in beams),
        delivery_seconds=plan_seconds(plan.control_points, machine),
        grid_mm=plan.dose.grid.spacing.round(5).tolist(),
        volume_percent=to_json(CURVE_PERCENTS),
        dvhs=curves(plan.dvhs),
        clinical_dvhs=curves(own) or None,
        settings=RecordedSettings(
            beam=settings.beam.name,
            segments=settings.segments,
            push=settings.spare_organs,
            technique="vmat" if settings.arcs else "imrt",
            machine=machine.name,
            mimicked=is_mimicked(match),
        ),
    )


def delivery_text(result: PlanResult) -> str:
    """Such as "2 arcs, 640 MU and 3.1 min a fraction"."""
    count, unit = len(result.beams), "arc"
    if result.settings.technique != "vmat":
        count, unit = sum(beam.segments for beam in result.beams), "segment"
    time = f" and {result.delivery_seconds / 60:.1f} min" if result.delivery_seconds else ""
    return f"{count} {unit}{'s' * (count != 1)}, {result.mu:.0f} MU{time} a fraction"


def _planned(beam: Beam, points: ControlPoints, machine: Machine) -> PlannedBeam:
    area_cm2, edge_per_mm = aperture_complexity(points)
    return PlannedBeam(
        **vars(beam),
        segments=int(np.count_nonzero(np.diff(points.mu))),
        mu=float(points.mu[-1]),
        stop_deg=float(points.gantry_deg[-1] % 360) if np.ptp(points.gantry_deg) else None,
        seconds=beam_seconds(points, machine),
        area_cm2=area_cm2,
        edge_per_mm=edge_per_mm,
    )


def curves(dvhs: Mapping[str, Dvh]) -> dict[str, list[float]]:
    """The dose to each of `CURVE_PERCENTS`."""
    covered = {name: dvh for name, dvh in dvhs.items() if dvh.covered_cc}
    return {name: to_json(dvh.dose_to(CURVE_PERCENTS).round(3)) for name, dvh in covered.items()}


def _reached(row: ReviewedObjective, plan: AutoPlan, objective: Objective) -> PlanObjective:
    """A structure beyond the dose has no value, and a uniform dose neither passes nor fails."""
    dvh, value, passed = plan.dvhs.get(objective.structure), None, None
    if part := plan.terms.parts.get(objective, ""):
        dvh = compute_dvh(plan.terms.structures[part], plan.dose)
    if dvh is not None and dvh.uncovered_cc <= MAX_UNCOVERED * dvh.volume_cc:
        value = achieved(objective, {objective.structure: dvh})
        passed = None if objective.sense == "=" else bool(objective.is_met(value))
    return PlanObjective(**vars(row), achieved_value=value, passed=passed, part=part)


def _targets(
    structures: Mapping[str, Structure], roles: Roles, dose: Volume, dvhs: Mapping[str, Dvh]
) -> dict[str, dict[str, float]]:
    """Conformity is Paddick's (2000), of each level's isodose to the targets at or above it."""
    prescription_gy, body = roles.prescription_gy, structures.get(roles.body or "")
    rows = {}
    for name, level in prescription_gy.items():
        whole = structures[name]
        for other, gy in prescription_gy.items():
            if other != name and gy >= level:
                whole = combined(whole, "+", structures[other])
        dvh = dvhs[name] if whole is structures[name] else sampled_dvh(whole, dose, body)
        rows[name] = {metric: dvhs[name].metric(metric) for metric in TARGET_DOSES} | {
            "homogeneity": homogeneity(dvhs[name], level),
            "conformity": dvh.metric(CONFORMITY, level),
        }
    return rows
