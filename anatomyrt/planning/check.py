"""A finished plan against its goals, its prediction, and what its matches achieved."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from anatomyrt.dose.dvh.histogram import Dvh
from anatomyrt.dose.dvh.metrics import Metric
from anatomyrt.planning.admission import top_d95_gy
from anatomyrt.planning.case import Case
from anatomyrt.planning.entry import MAX_COVERING_DOSE
from anatomyrt.planning.matching.best_of_three import higher_is_better
from anatomyrt.planning.matching.evidence import Evidence
from anatomyrt.planning.matching.result import MatchResult, Prediction
from anatomyrt.planning.prediction.hot_regions import HotRegion, hot_regions_verdict
from anatomyrt.planning.roles import Roles
from anatomyrt.planning.slips import is_target_like
from anatomyrt.planning.verdicts import Judgement, judge_goals
from anatomyrt.results import Result, to_json
from anatomyrt.verdicts import FAILED

EQUAL_COVERAGE = "D95%"
"""Plans are compared after scaling them to agree on this, in the highest target."""
MIN_GAIN = 0.01
"""The mean gain over the matches that counts, as a share of the protocol's values. Our choice."""
DECIMALS = 1
"""Reports show this many places. Values that look equal there are neither better nor worse."""
IN_WATER = (
    "This dose was computed in assumed water, with no CT or body contour: it is only indicative."
)
PASSES, FAILS = "Passes as a library candidate", "Fails as a library candidate"


class CheckedPrediction(Prediction):
    """A prediction beside the plan's value.

    Attributes:
        achieved: The plan's value.
        verdict: "as predicted", "better" or "worse". None where there is no interval.
    """

    achieved: float | None
    verdict: str | None


class MatchComparison(Result):
    """One personalised objective's metric, in the plan and in its matches.

    Attributes:
        structure: The organ.
        metric: The objective's metric.
        achieved: The plan's value.
        matches: Each chosen match's value, scaled to the plan's target coverage.
        gain: How much lower the plan is than their mean, as a share of the protocol's value.
    """

    structure: str
    metric: str
    achieved: float
    matches: dict[str, float]
    gain: float


class CheckResult(Judgement):
    """A finished plan's verdicts.

    Attributes:
        case: The patient's case id.
        protocol: The protocol's name.
        prescription_gy: Each target's dose.
        names: The patient's structure for each of the protocol's roles.
        fractions: The number of fractions.
        assumed: What the protocol supplied because the case did not state it.
        not_applicable: The roles and structures that the user set aside.
        warnings: Those two, as sentences.
        predictions: Each metric against its predicted interval. Empty without a match.
        matches: Each personalised objective against the matches. Empty without a match.
        hotter: The regions that are clearly hotter than the predicted 3D dose, the worst first.
            None where no 3D dose is predicted.
        hotter_verdict: That in words, or why no 3D dose is predicted. Empty without a match.
        adequate: Whether the library has cases like this one.
        beats_matches: Whether it meets the hard limits and spares the organs better than they do.
        deserves_adding: Whether the plan would improve the library.
        verdict: `deserves_adding` in words, with the reason.
        notes: Remarks on reading the case, on its names and on the match.
        synthetic: Whether the patient is a phantom.
        report: The report's path, if one was written.
    """

    case: str
    protocol: str
    prescription_gy: dict[str, float]
    names: dict[str, str]
    fractions: int
    assumed: tuple[str, ...]
    not_applicable: tuple[str, ...]
    warnings: list[str]
    predictions: dict[str, dict[str, CheckedPrediction]]
    matches: list[MatchComparison]
    hotter: list[HotRegion] | None = None
    hotter_verdict: str = ""
    adequate: bool
    beats_matches: bool
    deserves_adding: bool
    verdict: str
    notes: list[str]
    synthetic: bool
    report: str | None = None


def judge_plan(
    case: Case, protocol: str, roles: Roles, dvhs: Mapping[str, Dvh], match: MatchResult | str
) -> CheckResult:
    """`match` is the case's own match, or why it has none. Only the goals are judged then."""
    judged = judge_goals(roles, dvhs)
    notes = list(dict.fromkeys([*case.notes, *roles.notes]))
    if isinstance(match, str):
        predictions, comparisons, adequate, verdict = {}, [], False, match
    else:
        predictions = {
            name: {m: _against_band(match.evidence, dvhs, name, m, b) for m, b in bands.items()}
            for name, bands in match.predictions.items()
        }
        comparisons, adequate, verdict = _against_matches(match, dvhs), match.adequate, ""
        notes += [] if adequate else [match.verdict]
    shortfall = _shortfall(comparisons, predictions)
    if not verdict:
        targets = {role: dvhs[name].compact() for role, name in roles.targets.items()}
        covering = top_d95_gy(roles.levels_gy, targets) / roles.top_dose_gy
        verdict = _library_verdict(judged, covering, adequate, bool(comparisons), shortfall)
    return CheckResult(
        **vars(judged),
        case=case.id,
        protocol=protocol,
        prescription_gy=roles.prescription_gy,
        names=roles.names,
        fractions=roles.fractions,
        assumed=roles.assumed,
        not_applicable=roles.not_applicable,
        warnings=roles.warnings,
        predictions=predictions,
        matches=comparisons,
        adequate=adequate,
        beats_matches=judged.hard_limits_met and not shortfall,
        deserves_adding=verdict.startswith(PASSES),
        verdict=verdict,
        notes=notes,
        synthetic=case.synthetic,
    )


def with_hot_regions(check: CheckResult, regions: list[HotRegion]) -> CheckResult:
    """A region in an organ also keeps the plan from the library. One elsewhere may be a beam's."""
    check = replace(check, hotter=regions, hotter_verdict=hot_regions_verdict(regions))
    treated = {name for role, name in check.names.items() if is_target_like(role, {})}
    named = (name for region in regions for name in region.structures)
    organs = dict.fromkeys(name for name in named if name not in {*treated, *check.prescription_gy})
    if not (organs and check.deserves_adding):
        return check
    verdict = f"{FAILS}: it is hotter than predicted in {', '.join(organs)}."
    return replace(check, deserves_adding=False, verdict=verdict)


def _library_verdict(
    judged: Judgement, covering: float, adequate: bool, is_compared: bool, shortfall: str
) -> str:
    """`covering` is the highest target's D95%, over its prescription."""
    if judged.hard_limits == FAILED:
        return f"{FAILS}: a hard limit is not met."
    if not judged.hard_limits_met:
        return "Not judged as a library candidate: not every hard limit could be judged."
    if covering > MAX_COVERING_DOSE:  # A library would leave it out of every match.
        return f"{FAILS}: its target's D95% is {covering:.0%} of the prescription."
    if not adequate:
        return f"{PASSES}: it meets the hard limits, and the library has nothing like it."
    if not is_compared:
        return f"{PASSES}: it meets the hard limits, and no match has an organ dose to beat."
    if shortfall:
        return f"{FAILS}: {shortfall}."
    return f"{PASSES}: it meets the hard limits and beats its matches."


def _shortfall(
    rows: Sequence[MatchComparison], predictions: Mapping[str, Mapping[str, CheckedPrediction]]
) -> str:
    """Why the plan does not beat its matches; empty if it does."""
    if not rows or np.mean([row.gain for row in rows]) < MIN_GAIN:
        return "it spares the organs no better than its matches did"
    bands = [(row.structure, predictions[row.structure].get(row.metric)) for row in rows]
    worse = dict.fromkeys(name for name, band in bands if band and band.verdict == "worse")
    return f"{', '.join(worse)} got more than predicted" if worse else ""


def _against_band(
    evidence: Evidence, dvhs: Mapping[str, Dvh], name: str, metric: str, band: Prediction
) -> CheckedPrediction:
    achieved, verdict = dvhs[name].metric(metric, evidence.level_gy(name)), None
    if band.low is not None and band.high is not None and math.isfinite(achieved):
        low, value, high = (round(float(v), DECIMALS) for v in (band.low, achieved, band.high))
        is_good = (value > high) == higher_is_better(evidence, name, metric)
        if value > high and Metric.parse(metric).unit == "Gy":  # Coverage, up to an overdose.
            is_good &= value <= MAX_COVERING_DOSE * evidence.level_gy(name)
        verdict = "as predicted" if low <= value <= high else "better" if is_good else "worse"
    return CheckedPrediction(**vars(band), achieved=to_json(achieved), verdict=verdict)


def _against_matches(match: MatchResult, dvhs: Mapping[str, Dvh]) -> list[MatchComparison]:
    top = max(match.prescription_gy, key=match.prescription_gy.__getitem__)
    coverage = dvhs[top].metric(EQUAL_COVERAGE)
    candidates = {candidate.case: candidate.dvhs for candidate in match.evidence.candidates}
    rows = []
    for objective in match.objectives:
        name, metric = objective.structure, objective.metric
        if not objective.achieved or math.isnan(value := dvhs[name].metric(metric)):
            continue
        theirs = {}
        for case in objective.achieved:
            own = candidates[case].get(top)
            if own is not None and (level := own.metric(EQUAL_COVERAGE)) > 0:
                theirs[case] = candidates[case][name].scaled(coverage / level).metric(metric)
        if theirs:
            gain = (float(np.mean(list(theirs.values()))) - value) / max(objective.protocol, 1.0)
            rows.append(
                MatchComparison(
                    structure=name, metric=metric, achieved=value, matches=theirs, gain=gain
                )
            )
    return rows
