"""A library whose plans vary in quality: how much each rule recovers, and what an audit finds.

The anatomy-match paper's premise is that some planners did better than others.
"""

from collections.abc import Collection, Mapping

import numpy as np

from anatomyrt.planning.autoplan.study import TARGET, V50, Plans
from anatomyrt.planning.autoplan.study.rules import CONFIDENCE, RULE_ARMS
from anatomyrt.results import Result

BEST, LAX, PLANNER = "best", "lax", "planner"
QUALITY_ARMS = {LAX: "Goals alone", PLANNER: "Planner", **RULE_ARMS, BEST: "Best plan"}
ORGANS = ("Rectum", "Bladder")
METRICS = ("Dmean", "V45Gy[%]", V50)
HOMOGENEITY = f"{TARGET} HI[%]"
RECOVERY_COLUMNS = (
    *("Arm", HOMOGENEITY),
    *(text for m in METRICS for text in (m + "[Gy]" * (m == "Dmean"), "Gap closed")),
)
# These were fixed before any result was seen.
LAXNESS_BETA = (1, 2)
"""Planners' scores are skewed: most are near the best, with a long tail of poor ones."""
GOOD_LAXNESS, POOR_LAXNESS = 0.25, 0.5
RESAMPLES = 2000


class Recovery(Result):
    """One measure in one arm, as the mean of the rectum's and the bladder's.

    `share` is how much of the gap from the planners' plans to the best it closes, with a 95%
    bootstrap interval.
    """

    metric: str
    arm: str
    mean: float
    share: float | None
    low: float | None
    high: float | None


class AuditCount(Result):
    """The library's plans of one quality, and how many the audit says could be better."""

    quality: str
    plans: int
    flagged: int


class QualityStudy(Result):
    """`plans` holds measures by patient and arm; `tightened`, the control arm's objectives."""

    patients: int
    replanned: int
    table: list[Recovery]
    audit: list[AuditCount]
    tightened: list[str]
    plans: Plans
    notes: list[str]
    report: str | None


def laxness(seed: int) -> float:
    """How far this phantom's plan lies from the best, towards one for the goals alone."""
    return float(np.random.default_rng([seed, 2012]).beta(*LAXNESS_BETA))


def recoveries(plans: Plans) -> list[Recovery]:
    count, rows = len(plans), []
    samples = np.random.default_rng(0).integers(count, size=(RESAMPLES, count))
    for metric in METRICS:
        values = {
            arm: np.mean([[own[arm][f"{o} {metric}"] for o in ORGANS] for own in plans.values()], 1)
            for arm in QUALITY_ARMS
        }
        gap = values[PLANNER] - values[BEST]
        for arm, own in values.items():
            gain, shares = values[PLANNER] - own, [None] * 3
            if (gaps := gap[samples].mean(axis=1)).min() > 0:
                ends = (1 - CONFIDENCE) / 2, (1 + CONFIDENCE) / 2
                interval = np.quantile(gain[samples].mean(axis=1) / gaps, ends)
                shares = np.r_[gain.mean() / gap.mean(), interval].tolist()
            share, low, high = shares
            mean = float(own.mean())
            rows.append(
                Recovery(metric=metric, arm=arm, mean=mean, share=share, low=low, high=high)
            )
    return rows


def recovery_rows(study: QualityStudy) -> list[list[str]]:
    """A row for each arm, under `RECOVERY_COLUMNS`."""
    rows = {
        arm: [title, f"{np.mean([own[arm][HOMOGENEITY] for own in study.plans.values()]):.1f}"]
        for arm, title in QUALITY_ARMS.items()
    }
    for each in study.table:
        is_shown = each.share is not None and each.arm in RULE_ARMS
        share = f"{each.share:z.0%} ({each.low:z.0%} to {each.high:z.0%})" if is_shown else ""
        rows[each.arm] += [f"{each.mean:.1f}", share]
    return list(rows.values())


def audit_counts(laxnesses: Mapping[str, float], flagged: Collection[str]) -> list[AuditCount]:
    grades = {case: int(x >= GOOD_LAXNESS) + int(x > POOR_LAXNESS) for case, x in laxnesses.items()}
    rows = []
    for grade, quality in enumerate(("good", "middling", "poor")):
        cases = [case for case in grades if grades[case] == grade]
        found = sum(case in flagged for case in cases)
        rows.append(AuditCount(quality=quality, plans=len(cases), flagged=found))
    return rows
