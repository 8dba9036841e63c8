"""Whether a past plan may enter a library, and what is flagged about it."""

from collections.abc import Mapping
from datetime import UTC, datetime

from anatomyrt import __version__
from anatomyrt.dose.dvh.goals import Goal
from anatomyrt.dose.dvh.histogram import DvhCurve
from anatomyrt.dose.dvh.metrics import Metric
from anatomyrt.errors import InputError
from anatomyrt.planning.case import Case
from anatomyrt.planning.entry import MAX_UNCOVERED, Entry
from anatomyrt.planning.matching.anatomy import Anatomy
from anatomyrt.planning.names import without_structure_names
from anatomyrt.planning.prediction.labels import library_dvh
from anatomyrt.planning.roles import GIVE_DOSES, Roles

COVERAGE_TOLERANCE = 0.02
"""A plan that would meet its coverage with this much more dose is not flagged. Our choice."""
DEFAULT_COVERAGE = 0.95
"""Of the prescription, for D95% where the protocol sets no coverage limit (ICRU 50's 95%)."""
PLAUSIBLE_TARGET_DOSE = (0.25, 1.5)
"""The highest target's median over its prescription. It rules out one fraction's dose, or cGy."""


def admit(
    case: Case, roles: Roles, anatomy: Anatomy, digest: str, original: str | None = None
) -> tuple[Entry, dict[str, DvhCurve]]:
    """A plan's library entry and its DVHs by role; or the reason why it is rejected."""
    if case.dose is None:
        raise InputError(f"{case.id} has no dose: a library holds finished plans.")
    if case.has_predicted_dose:
        raise InputError(f"The dose of {case.id} is a prediction: a library holds finished plans.")
    if not case.prescription_gy:
        raise InputError(f"{case.id} states no prescription", GIVE_DOSES)
    dvhs = {role: library_dvh(case.structures[n], case.dose) for role, n in roles.names.items()}
    for role, name in roles.targets.items():
        if dvhs[role].uncovered_cc > dvhs[role].covered_cc:
            raise InputError(
                f"The dose of {case.id} misses most of {name}: check that they belong."
            )
    curves = {role: dvh.compact() for role, dvh in dvhs.items() if dvh.covered_cc}
    median_gy = curves[next(iter(roles.targets))].metric("Dmedian")
    low, high = PLAUSIBLE_TARGET_DOSE
    if not low <= median_gy / roles.top_dose_gy <= high:
        raise InputError(
            f"The target of {case.id} gets {median_gy:.3g} Gy against a prescription of "
            f"{roles.top_dose_gy:g} Gy: give the whole course's dose, and its own prescription."
        )
    notes = [*case.notes, *roles.notes]
    notes = [without_structure_names(note, roles.names, case.structures) for note in notes]
    entry = Entry(
        id=case.id,
        digest=digest,
        patient="",
        landmarks=anatomy.landmarks,
        names=roles.names,
        prescription_gy=roles.levels_gy,
        fractions=roles.fractions,
        body=roles.body,
        position=case.position,
        technique=case.technique,
        under_covered=coverage_misses(roles, curves),
        uncovered_cc={
            role: dvh.uncovered_cc
            for role, dvh in dvhs.items()
            if dvh.uncovered_cc > MAX_UNCOVERED * dvh.volume_cc
        },
        provenance={
            "source": "computed" if original else "DICOM" if case.origin else "case folder",
            "added": datetime.now(UTC).isoformat(timespec="seconds"),
            "version": __version__,
        },
        notes=list(dict.fromkeys(notes)),
        original=original,
        synthetic=case.synthetic,
        top_d95_gy=top_d95_gy(roles.levels_gy, curves),
    )
    return entry, curves


def coverage_misses(roles: Roles, dvhs: Mapping[str, DvhCurve]) -> list[str]:
    """The targets' hard coverage limits that a plan clearly fails. `dvhs` is by role."""
    misses = []
    for role, name in roles.targets.items():
        limits = [
            (goal.metric, goal.value if goal.variation is None else goal.variation)
            for goal in roles.goals
            if goal.structure == name and goal.hard and goal.sense == ">=" and _is_coverage(goal)
        ]
        for metric, limit in limits or [("D95%", DEFAULT_COVERAGE * roles.prescription_gy[name])]:
            if not dvhs[role].scaled(1 + COVERAGE_TOLERANCE).metric(metric) >= limit:
                misses.append(
                    f"{role}: {metric} is {dvhs[role].metric(metric):.1f}, not {limit:.4g}"
                )
    return misses


def _is_coverage(goal: Goal) -> bool:
    metric = Metric.parse(goal.metric)
    return not metric.is_index and metric.kind != "CV"


def top_d95_gy(levels_gy: Mapping[str, float], dvhs: Mapping[str, DvhCurve]) -> float:
    """The lowest D95% among the targets of the highest dose. Both arguments are by role."""
    top = [role for role, gy in levels_gy.items() if gy == max(levels_gy.values())]
    return min(float(dvhs[role].metric("D95%")) for role in top)
