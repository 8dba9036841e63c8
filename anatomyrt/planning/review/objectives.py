"""The protocol's objectives, tightened for the personalised organs."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import replace

from anatomyrt.planning.matching.best_of_three import achieved
from anatomyrt.planning.matching.evidence import Evidence
from anatomyrt.planning.matching.result import ReviewedObjective
from anatomyrt.planning.review.expected_dose import ExpectedDose
from anatomyrt.results import to_json

MIMIC = "mimic"
"""The default objectives, and in a plan the predicted 3D dose too."""
RULES = ("default", MIMIC, "paper", "protocol")
TOWARDS_LOW_END = 0.5
"""How far the default objective goes from the expected value to the band's low end. Our choice."""
SCATTER_SHARE = 0.02
"""Of the highest prescription: about what closed leaves transmit, and so no plan can steer."""


def scatter_gy(evidence: Evidence) -> float:
    """The least dose that is asked for. A library's doses may be cut to zero beyond the field."""
    return round(SCATTER_SHARE * max(evidence.prescription_gy.values()), 2)


def personalised_objectives(
    evidence: Evidence, doses: Mapping[str, ExpectedDose], rule: str
) -> list[ReviewedObjective]:
    rows, seen, rule = [], Counter[str](), "default" if rule == MIMIC else rule
    for objective in evidence.objectives:
        key = f"{objective.structure} {objective.metric}"
        seen[key] += 1
        key = key if seen[key] == 1 else f"{key} ({seen[key]})"
        row = ReviewedObjective(**vars(objective), key=key, protocol=objective.value)
        if row.structure in evidence.personalised and row.sense == "<=" and row.metric != "gEUD":
            row = _tightened(row, evidence, doses[row.structure], rule)
        rows.append(row)
    return rows


def _tightened(
    row: ReviewedObjective, evidence: Evidence, dose: ExpectedDose, rule: str
) -> ReviewedObjective:
    """Never above the protocol's value and, within that, never below the overlap or scatter."""
    limit, band = row.protocol, dose.prediction(row.metric)
    best = None if dose.all_flagged else band.paper
    predicted = None
    if band.expected is not None and band.low is not None:
        predicted = band.expected + TOWARDS_LOW_END * (band.low - band.expected)
    wanted = {"default": predicted if dose.learned else best, "paper": best, "protocol": limit}
    forced = to_json(evidence.overlap_dvh(row.structure).metric(row.metric))
    scatter = scatter_gy(evidence) if row.unit == "Gy" else 0.0
    floor, aim = forced or 0.0, wanted[rule]

    def bounded(value: float | None) -> float:
        return limit if value is None else min(max(value, floor, scatter), limit)

    source, note = "prediction" if rule == "default" and dose.learned else "paper", ""
    if floor > limit:
        note = "The overlap with the target forces more than the protocol's value."
    elif aim is None:
        note = "No usable match has this organ."
    elif max(aim, floor) < scatter < limit:
        note = "Raised to what scatter and leakage give."
    elif aim < floor:
        source, note = "overlap", "Raised to what the overlap with the target forces."
    elif band.low is not None and band.low > limit:
        note = "The protocol's value is below the predicted band, so it may be out of reach."
    return replace(
        row,
        value=bounded(aim),
        source=source if bounded(aim) < limit else "protocol",
        default=bounded(wanted["default"]),
        paper=band.paper,
        forced=forced,
        cases=[candidate.case for candidate in dose.sources],
        achieved=achieved(evidence, dose.sources, row.structure, row.metric),
        note=note,
    )
