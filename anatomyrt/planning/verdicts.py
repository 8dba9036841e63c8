"""The one judge of goals and hard limits: each is passed, failed or not judged."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import fields
from typing import TypeVar

import numpy as np

from anatomyrt.dose.dvh.goals import Goal
from anatomyrt.dose.dvh.histogram import Dvh
from anatomyrt.dose.dvh.metrics import Metric
from anatomyrt.planning.entry import MAX_UNCOVERED
from anatomyrt.planning.roles import Roles
from anatomyrt.results import Result
from anatomyrt.verdicts import FAILED, NOT_JUDGED, PASSED

VARIATION = "variation accepted"


class JudgedGoal(Result, Goal):
    """A goal, and how one plan fares.

    Attributes:
        achieved: The plan's value of the metric, or None where it has none.
        uncovered_cc: How much of the structure lies beyond the dose grid.
        verdict: "passed", "failed" or "not judged".
        reason: Why it is not judged.
        within_variation: Whether it passed only by its acceptable variation.
    """

    achieved: float | None
    uncovered_cc: float | None
    verdict: str
    reason: str
    within_variation: bool = False

    @property
    def passed(self) -> bool | None:
        """None where the goal is not judged."""
        return None if self.verdict == NOT_JUDGED else self.verdict == PASSED

    @property
    def outcome(self) -> str:
        """The verdict as tables show it: "variation accepted" where that is why it passed."""
        return VARIATION if self.within_variation else self.verdict

    def goal(self) -> Goal:
        return Goal(**{field.name: getattr(self, field.name) for field in fields(Goal)})


class Judgement(Result):
    """One plan against its protocol.

    Attributes:
        goals: Every goal and hard limit that applies to the patient.
        hard_limits: The verdict on the hard limits together: "passed", "failed" or "not judged".
        findings: A line for each goal that did not pass or needed its variation, worst first.
    """

    goals: Sequence[JudgedGoal]
    hard_limits: str
    findings: list[str]

    @property
    def goals_passed(self) -> int:
        """How many of `goals` passed."""
        return sum(goal.verdict == PASSED for goal in self.goals)

    @property
    def hard_limits_met(self) -> bool:
        """True only if every hard limit was judged and passed."""
        return self.hard_limits == PASSED


AnyJudgedGoal = TypeVar("AnyJudgedGoal", bound=JudgedGoal)


def judge_goals(roles: Roles, dvhs: Mapping[str, Dvh]) -> Judgement:
    """Every goal of the protocol that applies to this patient, against one plan.

    A goal is left out only if it cannot be judged and the user says that it does not apply.

    Args:
        roles: From `assign_roles`, or from a match.
        dvhs: By the patient's structure names.
    """
    goals = [_judge(goal, roles, dvhs.get(goal.structure)) for goal in roles.goals]
    goals += [_judge(goal, roles, None) for goal in roles.missing_goals]
    waived = {roles.names.get(role, role) for role in roles.not_applicable}
    if not roles.other_prescription:
        goals = [g for g in goals if g.verdict != NOT_JUDGED or g.structure not in waived]
    hard = {goal.verdict for goal in goals if goal.hard}
    if roles.unprescribed or roles.other_prescription:
        hard.add(NOT_JUDGED)
    overall = next((verdict for verdict in (FAILED, NOT_JUDGED) if verdict in hard), PASSED)
    return Judgement(goals=goals, hard_limits=overall, findings=_findings(goals, roles))


def judge_alone(goal: Goal, dvh: Dvh) -> str:
    """The outcome of one absolute goal that belongs to no protocol."""
    roles = Roles(targets={}, organs={}, prescription_gy={}, fractions=0)
    return _judge(goal, roles, dvh).outcome


def worst_first(goals: Sequence[AnyJudgedGoal]) -> list[AnyJudgedGoal]:
    """Hard limits that failed, then those not judged, then other goals alike, then the passed."""
    order = (FAILED, NOT_JUDGED, VARIATION, PASSED)
    return sorted(goals, key=lambda g: (g.outcome == PASSED, not g.hard, order.index(g.outcome)))


def headline(judged: Judgement) -> str:
    """One line to open a report with."""
    verdicts = [goal.outcome for goal in judged.goals]
    words = {FAILED: FAILED, NOT_JUDGED: NOT_JUDGED, VARIATION: "within variation", PASSED: PASSED}
    counts = [f"{verdicts.count(v)} {word}" for v, word in words.items() if v in verdicts]
    has_limits = any(goal.hard for goal in judged.goals)
    opening = {
        PASSED: "Every hard limit passed." if has_limits else "No hard limit applies.",
        FAILED: "A hard limit failed.",
        NOT_JUDGED: "Not every hard limit could be judged.",
    }[judged.hard_limits]
    if judged.hard_limits_met and any(g.hard and g.within_variation for g in judged.goals):
        opening = "A hard limit is met only within its acceptable variation."
    return f"{opening} Goals and hard limits: {', '.join(counts) or 'none'}."


def _judge(goal: Goal, roles: Roles, dvh: Dvh | None) -> JudgedGoal:
    achieved = dvh.metric(goal.metric) if dvh else math.nan
    if reason := roles.other_prescription or roles.unjudged.get(goal.structure):
        verdict = NOT_JUDGED
    elif goal in roles.missing_goals:
        verdict, reason = NOT_JUDGED, f"No {goal.structure} was found."
    elif dvh is None or not dvh.covered_cc:
        verdict, reason = NOT_JUDGED, f"{goal.structure} lies beyond the dose grid."
    elif others := _sharing_isodose(goal, roles):
        verdict = NOT_JUDGED
        reason = f"Its isodose also surrounds {others}: set this goal for their union."
    else:
        verdict, reason = _verdict(goal, dvh, achieved)
    return JudgedGoal(
        **vars(goal),
        achieved=None if math.isnan(achieved) else achieved,
        uncovered_cc=dvh.uncovered_cc if dvh else None,
        verdict=verdict,
        reason=reason,
        within_variation=verdict == PASSED and not goal.is_met(achieved),
    )


def _sharing_isodose(goal: Goal, roles: Roles) -> str:
    """The other targets of one level, which an index of this one alone would count against it."""
    metric, doses = Metric.parse(goal.metric), roles.prescription_gy
    if not metric.is_index or metric.kind in ("HI", "GI") or goal.structure not in doses:
        return ""
    return ", ".join(n for n in doses if n != goal.structure and doses[n] == doses[goal.structure])


def _verdict(goal: Goal, dvh: Dvh, achieved: float) -> tuple[str, str]:
    """Any part beyond the dose grid gets at least 0 Gy, so an upper limit can still fail."""
    name, is_partial = goal.structure, dvh.uncovered_cc > MAX_UNCOVERED * dvh.volume_cc
    metric = Metric.parse(goal.metric)
    if metric.is_index and not is_partial:
        if math.isnan(achieved):
            return NOT_JUDGED, f"The dose grid does not hold the isodoses of {goal.metric}."
        return PASSED if goal.is_acceptable(achieved) else FAILED, ""
    if math.isnan(achieved) and not is_partial:
        return NOT_JUDGED, f"{name} is too small for {goal.metric}."
    lowest = _with_no_dose_beyond(dvh).metric(goal.metric) if dvh.uncovered_cc else achieved
    bounds_dose = goal.sense == (">=" if metric.kind == "CV" else "<=") and not metric.is_index
    if bounds_dose and not math.isnan(lowest) and not goal.is_acceptable(lowest):
        return FAILED, ""
    if is_partial or goal.is_acceptable(achieved) != goal.is_acceptable(lowest):
        return NOT_JUDGED, f"{dvh.uncovered_cc:.2f} cc of {name} is beyond the dose grid."
    return PASSED if goal.is_acceptable(achieved) else FAILED, ""


def _with_no_dose_beyond(dvh: Dvh) -> Dvh:
    doses, volumes = np.r_[0, 0, dvh.doses_gy], np.r_[dvh.uncovered_cc, 0, dvh.volumes_cc]
    return Dvh(doses, volumes, voxel_cc=dvh.voxel_cc)


def _findings(goals: Sequence[JudgedGoal], roles: Roles) -> list[str]:
    lines = [f"Nothing is judged. {roles.other_prescription}"] if roles.other_prescription else []
    lines += [f"Not judged: {name}, a target with no prescription." for name in roles.unprescribed]
    for goal in [] if roles.other_prescription else worst_first(goals):
        text = f"{'hard limit' if goal.hard else 'goal'} {goal.structure} {goal}"
        if goal.verdict == FAILED and goal.achieved is None:
            lines.append(f"Failed: {text}, even with no dose beyond the dose grid.")
        elif goal.verdict == FAILED or goal.within_variation:
            value = f"{goal.achieved:.2f} {goal.unit}".strip()
            lines.append(f"{goal.outcome.capitalize()}: {text}, at {value}.")
        elif goal.verdict == NOT_JUDGED:
            lines.append(f"Not judged: {text}. {goal.reason}")
    return lines
