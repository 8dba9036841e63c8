"""Predictions and objectives from a match and a reviewer's decisions. No library is needed."""

from collections.abc import Mapping, Sequence
from dataclasses import fields, replace
from typing import Any

from anatomyrt.dose.dvh.goals import Objective
from anatomyrt.errors import InputError
from anatomyrt.planning.matching.best_of_three import combined_dice, most_similar
from anatomyrt.planning.matching.evidence import Evidence
from anatomyrt.planning.matching.result import MatchResult, ReviewDecisions
from anatomyrt.planning.review.expected_dose import ExpectedDose
from anatomyrt.planning.review.objectives import RULES, personalised_objectives
from anatomyrt.planning.review.overrides import (
    by_key,
    overridden,
    require_hard_limits_kept,
    with_added,
)


def review(
    result: MatchResult | Mapping[str, Any],
    rejected: Mapping[str, str] | None = None,
    pinned: Mapping[str, str] | None = None,
    overrides: Mapping[str, float | str] | None = None,
    rule: str = "default",
    combined: bool = False,
    added: Sequence[str] = (),
) -> MatchResult:
    """Predict and set objectives again under these decisions, which replace any earlier ones.

    Args:
        result: A match, or its JSON.
        rejected: The reason for leaving out each of these matches, by case id.
        pinned: The reason for always counting each of these matches, by case id.
        overrides: A value for an objective, by its key, such as "Rectum V45Gy[%]".
        rule: Where organ objectives come from: "default", "mimic", "paper" or "protocol".
        combined: Choose matches by their Dice over all organs together, not organ by organ.
        added: New objectives, such as "Rectum V40Gy <= 30%".

    Returns:
        A new match. `result` is unchanged.
    """
    match = as_match(result)
    evidence, rejected, pinned = match.evidence, dict(rejected or {}), dict(pinned or {})
    decisions = ReviewDecisions(
        rejected=rejected,
        pinned=pinned,
        rule=rule,
        combined=combined,
        added=tuple(dict.fromkeys(added)),
    )
    _check(evidence, decisions)
    doses = {
        name: ExpectedDose(
            evidence, name, most_similar(evidence, name, rejected, pinned, combined), pinned
        )
        for name in evidence.volumes_cc
    }
    objectives = personalised_objectives(
        evidence, doses, "protocol" if evidence.inadequacy(rejected) else rule
    )
    objectives = with_added(objectives, decisions.added, match)
    decisions = replace(decisions, overrides=by_key(overrides or {}, objectives, match))
    overall = combined_dice(evidence)
    decided = dict.fromkeys(rejected, "rejected") | dict.fromkeys(pinned, "pinned")
    reviewed = replace(
        match,
        review=decisions,
        files=match.files if decisions == match.review else [],
        ranking=[
            replace(
                row,
                combined_dice=overall.get(row.case),
                decision=decided.get(row.case, ""),
                reason=(rejected | pinned).get(row.case, ""),
            )
            for row in match.ranking
        ],
        chosen={name: [c.case for c in dose.sources] for name, dose in doses.items()},
        paper_from_flagged=[name for name, dose in doses.items() if dose.all_flagged],
        methods={name: "model" if dose.learned else "matches" for name, dose in doses.items()},
        withheld={name: dose.withheld for name, dose in doses.items() if dose.withheld},
        predictions={
            name: {metric: doses[name].prediction(metric) for metric in metrics}
            for name, metrics in evidence.metrics.items()
        },
        objectives=overridden(objectives, decisions.overrides),
        bands={name: band for name, dose in doses.items() if (band := dose.curves())},
    )
    require_hard_limits_kept(reviewed)
    return reviewed


def objectives_of(result: Mapping[str, Any]) -> tuple[Objective, ...]:
    """The objectives of a match or a plan, without their origins.

    Args:
        result: A match or a plan, or the JSON of either.

    Returns:
        The objectives, under the patient's own structure names.
    """
    names = [field.name for field in fields(Objective)]
    return tuple(Objective(**{name: row[name] for name in names}) for row in result["objectives"])


def as_match(result: MatchResult | Mapping[str, Any]) -> MatchResult:
    if "evidence" not in result:
        raise InputError("This is not a whole match: use one from `match_cases`, or a saved one.")
    return MatchResult.from_json(result)


def _check(evidence: Evidence, decisions: ReviewDecisions) -> None:
    if decisions.rule not in RULES:
        raise InputError(f"There is no rule {decisions.rule!r}: choose from {', '.join(RULES)}.")
    top = {candidate.case for candidate in evidence.candidates}
    for case in (*decisions.rejected, *decisions.pinned):
        if case not in top:
            raise InputError(f"{case} is not among the top matches: choose one from the ranking.")
        if case in decisions.rejected and case in decisions.pinned:
            raise InputError(f"{case} is both rejected and pinned: choose one.")
