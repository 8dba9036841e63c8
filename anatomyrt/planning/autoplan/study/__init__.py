"""The anatomy-match paper's Table 4: each plan's measures, and paired tests between arms."""

from collections.abc import Mapping, Sequence

import numpy as np
from scipy import stats

from anatomyrt.arrays import Array
from anatomyrt.planning.autoplan.comparison import Curves, at_coverage, homogeneity
from anatomyrt.results import Result

TARGET, PRESCRIPTION_GY, COVERAGE = "PTV", 50.0, "D96%"  # The paper's Table 1.
V50 = "V50Gy[%]"
MEASURES = (
    *((TARGET, metric) for metric in (V50, "HI[%]", "D98%", "D95%", "D2%")),
    *((organ, m) for organ in ("Rectum", "Bladder") for m in (V50, "V45Gy[%]", "Dmean")),
    *((organ, V50) for organ in ("Femur_Head_L", "Femur_Head_R", "Bowel_Small")),
    *((organ, "Dmax") for organ in ("Bowel_Small", "SpinalCord")),
)
BASELINE, CONTROL = "template", "tightened"
ARMS = {
    "paper": "Best of 3 matches",
    "default": "Prediction",
    CONTROL: "Tightened template",
    "pushed": "Prediction + sparing",
}
Plans = dict[str, dict[str, dict[str, float]]]
"""Each plan's measures, by patient and arm."""


class ArmStatistics(Result):
    """One arm's mean and SD, and the p of paired t-tests against the template and the control."""

    mean: float
    sd: float
    p: float | None
    p_control: float | None


class StudyRow(Result):
    """One measure in every arm."""

    structure: str
    metric: str
    template: ArmStatistics
    paper: ArmStatistics
    default: ArmStatistics
    tightened: ArmStatistics
    pushed: ArmStatistics

    def arm(self, name: str) -> ArmStatistics:
        statistics: ArmStatistics = getattr(self, name)
        return statistics


class PlanningStudy(Result):
    """`plans` holds measures by patient and arm; `tightened`, the control arm's objectives."""

    patients: int
    replanned: int
    table: list[StudyRow]
    tightened: list[str]
    plans: Plans
    notes: list[str]
    report: str | None


def measure(curves: Curves) -> dict[str, float]:
    """The target's V50 is as planned. For the rest, 96% of the target gets exactly 50 Gy."""
    equal = at_coverage(curves, TARGET, COVERAGE, PRESCRIPTION_GY)
    values = {}
    for name, metric in MEASURES:
        if metric == "HI[%]":
            value = 100 * homogeneity(equal[name], PRESCRIPTION_GY)
        else:
            value = (curves if (name, metric) == (TARGET, V50) else equal)[name].metric(metric)
        values[f"{name} {metric}"] = value
    return values


def table_4(patients: Sequence[Mapping[str, Mapping[str, float]]]) -> list[StudyRow]:
    """Each patient gives her measures by arm. Every arm is tested against template and control."""
    rows = []
    for name, metric in MEASURES:
        columns = {
            arm: np.array([patient[arm][f"{name} {metric}"] for patient in patients])
            for arm in (BASELINE, *ARMS)
        }
        cells = {
            arm: ArmStatistics(
                mean=float(values.mean()),
                sd=float(values.std(ddof=1)),
                p=_paired(values, columns[BASELINE]),
                p_control=_paired(values, columns[CONTROL]),
            )
            for arm, values in columns.items()
        }
        rows.append(StudyRow(structure=name, metric=metric, **cells))
    return rows


def _paired(first: Array, second: Array) -> float | None:
    """The two-sided p; None where the differences do not vary."""
    varies = np.ptp(first - second) > 1e-9
    return float(stats.ttest_rel(first, second).pvalue) if varies else None
