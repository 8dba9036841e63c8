"""Every source of objectives on the same patients: each plan's measures, and paired differences."""

from collections.abc import Sequence
from itertools import compress
from statistics import fmean

import numpy as np
from scipy import stats

from anatomyrt.dose.dvh import sampled_dvh
from anatomyrt.errors import InputError
from anatomyrt.planning.autoplan.comparison import at_coverage, homogeneity
from anatomyrt.planning.autoplan.planner import AutoPlan
from anatomyrt.planning.autoplan.study import CONTROL, Plans
from anatomyrt.planning.case import Case
from anatomyrt.planning.check import EQUAL_COVERAGE
from anatomyrt.planning.roles import Roles
from anatomyrt.planning.verdicts import judge_goals
from anatomyrt.results import Result

RULE_ARMS = {
    "protocol": "Protocol",
    CONTROL: "Tightened template",
    "paper": "Best of 3 matches",
    "default": "Predicted DVHs",
    "mimic": "Mimicking",
}
SPARING = "+sparing"
"""Ends the name of an arm that spares the organs beyond their objectives."""
COMPARED_WITH = ("protocol", CONTROL, "default")
DIFFERENCE_COLUMNS = (
    *("Arm", "Mean", "Against the protocol", "Against the tightened template"),
    *("Against the predicted DVHs", "Against no sparing"),
)
ORGANS_MEAN = "Organs Dmean"
SECONDS = "Processor seconds"
CONFIDENCE = 0.95


class Difference(Result):
    """An arm less another in the same patients: the mean, its 95% interval, and how often lower."""

    mean: float
    low: float
    high: float
    lower: int

    def __str__(self) -> str:
        return f"{self.mean:+z.2f} ({self.low:z.2f} to {self.high:z.2f})"


class ArmMeasure(Result):
    """One measure in one arm, over the patients who have it. `less` is by the other arm."""

    measure: str
    arm: str
    patients: int
    mean: float
    less: dict[str, Difference]


class RuleStudy(Result):
    """`plans` holds measures by patient and arm; `tightened`, the control arm's objectives."""

    patients: int
    protocol: str
    grid_mm: float | None
    """Of the dose, if not an automatic plan's own."""
    table: list[ArmMeasure]
    tightened: list[str]
    plans: Plans
    skipped: dict[str, str]
    """Why a patient was left out."""
    synthetic: bool
    report: str | None


def difference_table(study: RuleStudy, measure: str) -> tuple[list[str], list[list[str]]]:
    """One measure's header and rows, with no column for an arm that was not planned."""
    rows = [
        [
            arm_title(row.arm),
            f"{row.mean:.2f}",
            *(str(row.less.get(other, "")) for other in _compared_with(row.arm)),
        ]
        for row in study.table
        if row.measure == measure
    ]
    kept = [any(column) for column in zip(*rows, strict=True)]
    return list(compress(DIFFERENCE_COLUMNS, kept)), [list(compress(row, kept)) for row in rows]


def _compared_with(arm: str) -> list[str]:
    """The usual arms with the same sparing, and itself without."""
    ending = SPARING * arm.endswith(SPARING)
    return [*(other + ending for other in COMPARED_WITH), arm.removesuffix(SPARING)]


def arm_title(arm: str) -> str:
    return RULE_ARMS[arm.removesuffix(SPARING)] + " + sparing" * arm.endswith(SPARING)


def measure_plan(plan: AutoPlan, case: Case, roles: Roles) -> dict[str, float]:
    """Goals are as planned. For the rest, the least covered target's D95% is its prescription."""
    curves = {name: dvh.compact() for name, dvh in plan.dvhs.items() if dvh.covered_cc}
    levels = roles.prescription_gy
    least = min(levels, key=lambda name: curves[name].metric(EQUAL_COVERAGE) / levels[name])
    equal = at_coverage(curves, least, EQUAL_COVERAGE, levels[least])
    factor, top = equal[least].mean_gy / curves[least].mean_gy, max(levels, key=levels.__getitem__)
    organs = {role: name for role, name in roles.organs.items() if name in equal}
    organs = {role: name for role, name in organs.items() if name != roles.body}
    if not organs:
        raise InputError("It has none of the protocol's organs to compare.")
    near_maxima = [
        np.fmax(equal[n].metric("D0.1cc"), equal[n].metric("Dmin")) for n in organs.values()
    ]
    body = sampled_dvh(case.structures[roles.body], plan.dose) if roles.body else None
    judged = judge_goals(roles, plan.dvhs).goals
    values = {
        ORGANS_MEAN: fmean(equal[name].mean_gy for name in organs.values()),
        "Organs D0.1cc": fmean(near_maxima),
        **({"Body Dmean": factor * body.mean_gy} if body else {}),
        "Target HI[%]": 100 * homogeneity(equal[top], levels[top]),
        "Goals failed": sum(goal.passed is False for goal in judged),
        "Hard limits failed": sum(goal.hard and goal.passed is False for goal in judged),
        "MU": factor * sum(float(points.mu[-1]) for points in plan.control_points),
    }
    for role, name in organs.items():
        for metric in dict.fromkeys(o.metric for o in roles.objectives if o.structure == name):
            if metric not in ("Duniform", "gEUD"):
                values[f"{role} {metric}"] = equal[name].metric(metric)
    return {name: float(value) for name, value in values.items() if np.isfinite(value)}


def compare_arms(plans: Plans, arms: Sequence[str]) -> list[ArmMeasure]:
    rows = []
    for name in dict.fromkeys(name for own in plans.values() for name in own[arms[0]]):
        patients = [own for own in plans.values() if all(name in own[arm] for arm in arms)]
        values = {arm: [own[arm][name] for own in patients] for arm in arms}
        for arm in arms if len(patients) > 1 else ():
            others = [other for other in _compared_with(arm) if other in arms and other != arm]
            less = {other: paired(values[arm], values[other]) for other in others}
            mean = fmean(values[arm])
            rows.append(
                ArmMeasure(measure=name, arm=arm, patients=len(patients), mean=mean, less=less)
            )
    return rows


def paired(first: Sequence[float], second: Sequence[float]) -> Difference:
    """With Student's interval."""
    differences = np.subtract(first, second)
    count, mean = len(differences), float(differences.mean())
    half = float(stats.t.ppf((1 + CONFIDENCE) / 2, count - 1) * stats.sem(differences))
    return Difference(mean=mean, low=mean - half, high=mean + half, lower=int(sum(differences < 0)))
