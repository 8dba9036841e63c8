"""Comparing plans of one patient, always at equal target coverage."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from anatomyrt.dose.dvh import sampled_dvh
from anatomyrt.dose.dvh.histogram import Dvh, DvhCurve
from anatomyrt.planning.case import Case
from anatomyrt.planning.check import EQUAL_COVERAGE, MIN_GAIN
from anatomyrt.planning.roles import Roles
from anatomyrt.planning.verdicts import judge_goals
from anatomyrt.verdicts import PASSED

Curves = Mapping[str, DvhCurve]
"""By the patient's own structure names."""

MAX_LOSS = 0.03
"""Of any one objective's protocol value, and of the homogeneity index. Our choice, not tuned."""


@dataclass(frozen=True)
class ReplanVerdict:
    better: bool
    reason: str


def homogeneity(dvh: Dvh | DvhCurve, prescription_gy: float) -> float:
    """The anatomy-match paper's homogeneity index (Methods, "Plan data analysis")."""
    return (dvh.metric("D2%") - dvh.metric("D98%")) / prescription_gy


def clinical_dvhs(case: Case, roles: Roles) -> dict[str, Dvh]:
    """The case's own dose over whole volumes, as for a new plan; a library's may use voxels."""
    assert case.dose is not None
    body = case.structures[roles.body] if roles.body else None
    return {n: sampled_dvh(case.structures[n], case.dose, body) for n in roles.names.values()}


def clinical_curves(case: Case, roles: Roles) -> dict[str, DvhCurve]:
    return compacted(clinical_dvhs(case, roles))


def at_coverage(curves: Curves, target: str, metric: str, dose_gy: float) -> dict[str, DvhCurve]:
    """The plan scaled so that the target's `metric` is that dose."""
    factor = dose_gy / curves[target].metric(metric)
    return {name: curve.scaled(factor) for name, curve in curves.items()}


def compacted(dvhs: Mapping[str, Dvh]) -> dict[str, DvhCurve]:
    """Those that the dose reaches."""
    return {name: dvh.compact() for name, dvh in dvhs.items() if dvh.covered_cc}


def judge_replan(
    roles: Roles, personalised: Sequence[str], original: Mapping[str, Dvh], dvhs: Mapping[str, Dvh]
) -> ReplanVerdict:
    """Better means: safe, no goal lost, and the personalised organs spared at little cost."""
    before = {goal.goal(): goal for goal in judge_goals(roles, original).goals}
    for goal in judge_goals(roles, dvhs).goals:
        text, was = f"{goal.structure} {goal}", before.get(goal.goal())
        if goal.hard and goal.passed is False:
            return ReplanVerdict(False, f"it fails the hard limit {text}")
        if was and was.passed and goal.outcome not in (PASSED, was.outcome):
            return ReplanVerdict(False, f"it misses {text}, which the original meets")
    old, new = compacted(original), compacted(dvhs)
    top = next(iter(roles.targets.values()))
    new = at_coverage(new, top, EQUAL_COVERAGE, old[top].metric(EQUAL_COVERAGE))
    level = roles.prescription_gy[top]
    if homogeneity(new[top], level) > homogeneity(old[top], level) + MAX_LOSS:
        return ReplanVerdict(False, f"its dose in {top} is less even")
    gains = {}
    for o in roles.objectives:
        if o.structure in {*personalised} & {*old} & {*new} and o.sense == "<=":
            metric = "Dmean" if o.metric == "gEUD" else o.metric
            gain = old[o.structure].metric(metric) - new[o.structure].metric(metric)
            if np.isfinite(gain):
                gains[f"{o.structure} {metric}"] = gain / max(o.value, 1)
    if worse := [name for name, gain in gains.items() if gain < -MAX_LOSS]:
        return ReplanVerdict(False, f"it is worse in {', '.join(worse)}")
    mean = float(np.mean(list(gains.values()) or [0]))
    if mean < MIN_GAIN:
        return ReplanVerdict(False, "it spares the organs no better")
    return ReplanVerdict(
        True, f"it lowers the organs by {mean:.0%} of the protocol's values on average"
    )
