"""All that another optimiser needs to reach a match's goals, as objectives with fixed weights.

Our planner raises weights until the goals hold. A planning system does not, so each goal is
exported as a heavy objective a little inside its limit.
"""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import count

import numpy as np

from anatomyrt.arrays import Array
from anatomyrt.dose.dvh.goals import Goal, Objective
from anatomyrt.planning.autoplan.constraints import BEYOND, ISODOSE, plain_goals
from anatomyrt.planning.autoplan.mimic import MIMICKING, is_mimicked, overridden_structures
from anatomyrt.planning.autoplan.shaping import DISTANT, NEAR, TISSUE, FallOff, PlanTerms
from anatomyrt.planning.matching.result import MatchResult
from anatomyrt.planning.review.objectives import MIMIC, TOWARDS_LOW_END, scatter_gy

# These were set by reading back the exports of phantoms.
ORGAN_WEIGHT, TARGET_WEIGHT, HARD_WEIGHT = 1500.0, 5000.0, 10_000.0
NEAR_MARGIN, FAR_MARGIN = 0.02, 0.05
"""Shares of a goal's dose: where that is near a prescription or above, and where it is lower."""
NEAR_SHARE = 0.85  # Of the lowest prescription.
LINE_PERCENTS = (100, 85, 70, 55, 40, 30, 20, 10, 5, 0)
GENERIC_FALL_OFF = FallOff(high_share=1.0, low_share=0.5, distance_mm=25, weight=1000)
"""Where the contours are not at hand. The prostate plans of dicom/raystation-scripts are close."""
MAX_NAME = 16  # TG-263's limit: some planning systems take no more.
NO_MIMICKING = (
    "Not exported: the mimicked dose of each voxel, since no objective can hold it. Each organ's "
    "predicted DVH stands for it. A system that mimics doses can use the RT Dose of the prediction."
)


@dataclass(frozen=True)
class ExportedObjective:
    roi: str
    kind: str
    """As `Objective.kind`."""
    dose_gy: float
    volume_percent: float | None
    weight: float
    a: float | None
    """The gEUD exponent; 1 for a mean."""
    source: str
    """That of a reviewed objective; or "goal", "hard limit", "planner" or "line"."""
    origin: Objective | Goal
    """What it stands for."""

    @classmethod
    def of(cls, objective: Objective, volume_cc: float, source: str) -> "ExportedObjective":
        percent = objective.volume_percent(volume_cc)
        return cls(
            objective.structure,
            objective.kind,
            round(objective.dose_gy, 3),
            None if percent is None else round(percent, 3),
            objective.weight,
            1.0 if objective.metric == "Dmean" else objective.geud_a,
            source,
            objective,
        )


@dataclass(frozen=True)
class ExportTerms:
    objectives: tuple[ExportedObjective, ...]
    targets: frozenset[str]
    """The targets, and the helper structures that are parts of them."""
    fall_off: FallOff | None
    fall_off_roi: str | None
    """The body or, without its contour, the tissue outside the targets."""
    top_gy: float
    """What the fall-off's shares are of."""
    left_out: tuple[str, ...]
    """A sentence on each objective or goal that is not exported."""

    def renamed(self, names: Mapping[str, str]) -> "ExportTerms":
        return replace(
            self,
            objectives=tuple(replace(o, roi=names.get(o.roi, o.roi)) for o in self.objectives),
            targets=frozenset(names.get(name, name) for name in self.targets),
            fall_off_roi=self.fall_off_roi and names.get(self.fall_off_roi, self.fall_off_roi),
        )


def export_terms(match: MatchResult, terms: PlanTerms | None = None) -> ExportTerms:
    """`terms` are the planner's for this match. Without them there are no helper structures."""
    places = _Places(match, terms)
    rows, left_out = [], []
    for objective in match.objectives:
        if roi := places.of(objective):
            row = places.row(replace(_bare(objective), structure=roi), objective.source)
            rows.append(replace(row, origin=objective))
        else:
            left_out.append(_not_exported(objective, places.why_not(objective)))
    plain = plain_goals(match.roles(), match.volumes_cc)
    every = [each for goals in plain.values() for each in goals]
    for goal in match.goals:
        own = [*filter(None, (places.goal_row(each, every) for each in plain.get(goal, [])))]
        rows += [replace(row, origin=goal) for row in own]
        if not own:
            reasons = [places.why_not(each) for each in plain.get(goal, [])]
            left_out.append(_not_exported(goal, [*reasons, "no objective can ask for it"][0]))
    left_out += [_not_exported(g, "there is no such structure") for g in match.scope.missing_goals]
    left_out += [NO_MIMICKING] * is_mimicked(match)
    if terms:
        stated = {replace(_bare(o), structure=places.of(o) or "") for o in match.objectives}
        rows += [places.row(o, "planner") for o in terms.objectives if o not in stated]
    return ExportTerms(
        objectives=(*rows, *_lines(match)),
        targets=frozenset([*match.prescription_gy, *(terms.parts.values() if terms else ())]),
        fall_off=terms.fall_off if terms else GENERIC_FALL_OFF,
        fall_off_roi=match.body or places.helper(TISSUE),
        top_gy=max(match.prescription_gy.values()),
        left_out=tuple(dict.fromkeys(left_out)),
    )


def short_names(made: Collection[str], taken: Collection[str]) -> dict[str, str]:
    """New names for those of the structures that we `made` whose own are too long."""
    names: dict[str, str] = {}
    for name in (name for name in made if len(name) > MAX_NAME):
        tight = "".join(c for c in name.replace(" mm", "") if c not in " ()")
        used = {each.casefold() for each in (*taken, *names.values())}
        ends = ("" if number == 1 else f"~{number}" for number in count(1))
        options = (tight[: MAX_NAME - len(end)] + end for end in ends)
        names[name] = next(option for option in options if option.casefold() not in used)
    return names


class _Places:
    """The structure that each objective or plain goal is exported on."""

    def __init__(self, match: MatchResult, terms: PlanTerms | None) -> None:
        self._match, self._terms = match, terms
        helpers = terms.structures if terms else {}
        self.volumes_cc = match.volumes_cc | {n: s.volume_cc for n, s in helpers.items()}

    def row(self, objective: Objective, source: str) -> ExportedObjective:
        return ExportedObjective.of(objective, self.volumes_cc[objective.structure], source)

    def goal_row(self, goal: Goal, goals: Sequence[Goal]) -> ExportedObjective | None:
        """`goals` are all the plain ones. The margins of opposite goals never meet."""
        if not (roi := self.of(goal)):
            return None
        levels, sign = self._match.prescription_gy, 1 if goal.sense == ">=" else -1
        is_target = sign > 0 or goal.structure in {*levels, *self._match.scope.shared_gy}
        weight = HARD_WEIGHT if goal.hard else TARGET_WEIGHT if is_target else ORGAN_WEIGHT
        if roi in (self.helper(DISTANT), self.helper(NEAR), self._match.body):
            # As in the planner: a mean square over a large region is small, however much spills.
            weight *= round(self.volumes_cc[roi] / sum(self.volumes_cc[n] for n in levels)) or 1
        aim = replace(goal, structure=roi).objective(self.volumes_cc[roi], weight)
        assert aim is not None, "A plain goal is always an objective."
        is_near = sign > 0 or goal.dose_gy >= NEAR_SHARE * min(levels.values())
        opposite = (g for g in goals if g.structure == goal.structure and g.sense != goal.sense)
        gaps = (sign * (other.dose_gy - goal.dose_gy) for other in opposite)
        margin_gy = goal.dose_gy * (NEAR_MARGIN if is_near else FAR_MARGIN)
        if goal.structure.startswith(BEYOND):  # Its helper starts up to half a voxel further out.
            margin_gy *= 2
        margin_gy = min([margin_gy, *(gap / 3 for gap in gaps if gap >= 0)])
        row = self.row(aim, "hard limit" if goal.hard else "goal")
        return replace(row, dose_gy=round(goal.dose_gy + sign * margin_gy, 2))

    def helper(self, name: str) -> str | None:
        """The planner numbers a helper whose name the case has already."""
        helpers = self._terms.structures if self._terms else ()
        return next((each for each in helpers if each.rstrip("0123456789") == name), None)

    def of(self, criterion: Objective | Goal) -> str | None:
        name, terms = criterion.structure, self._terms
        if name.startswith((ISODOSE, BEYOND)):
            # A least dose would make a planning system take the tissue for a target.
            around = self.helper(NEAR if name.startswith(ISODOSE) else DISTANT)
            return around if criterion.sense == "<=" else None
        if terms and isinstance(criterion, Objective) and name in self._match.prescription_gy:
            bare = _bare(criterion)
            return terms.parts.get(bare, name if bare in terms.objectives else None)
        if criterion.sense == ">=" or not self._may_hold_boost(name):
            return name
        if not terms:
            return None
        ceilings = [(o.structure, o.sense, part) for o, part in terms.parts.items()]
        ceilings += [(o.structure, o.sense, o.structure) for o in terms.objectives]
        is_target = name in self._match.prescription_gy
        own = {sense: roi for of, sense, roi in ceilings if is_target and of == name}
        return own.get("<=") or own.get("=")

    def why_not(self, criterion: Objective | Goal) -> str:
        if not criterion.structure.startswith((ISODOSE, BEYOND)):
            return "it could hold down a higher dose level"
        if criterion.sense == "<=" and not self._terms:
            return "it needs a helper structure"
        return "no objective can ask for it"

    def _may_hold_boost(self, name: str) -> bool:
        """Of a target, or a structure such as a CTV that shares its prescription."""
        levels = self._match.prescription_gy
        if name in levels:
            return levels[name] < max(levels.values())
        own_gy = self._match.scope.shared_gy.get(name, np.inf)
        overlaps = self._match.evidence.overlaps.get(name, {})
        return any(share and levels[target] > own_gy for target, share in overlaps.items())


def _lines(match: MatchResult) -> Iterator[ExportedObjective]:
    """A whole DVH for each personalised organ, by the same rule as its default objectives.

    Where the dose is mimicked, every organ gets one.
    """
    if not match.adequate or match.review.rule not in ("default", MIMIC):
        return
    weights = {
        name: min(own)
        for name in match.evidence.personalised
        if (own := [o.weight for o in match.objectives if o.structure == name])
    }
    if is_mimicked(match):
        weights = dict.fromkeys(match.roles().organs.values(), MIMICKING.organ_weight) | weights
    for name in weights:
        aim = _line_gy(match, name)
        if aim is None or name in {*overridden_structures(match), match.body}:
            continue
        evidence, weight = match.evidence, weights[name] / len(LINE_PERCENTS)
        forced = (
            evidence.overlap_dvh(name).dose_to(LINE_PERCENTS) if name in evidence.overlaps else 0
        )
        doses = np.maximum(aim, forced).clip(scatter_gy(evidence)).round(2)
        for percent, dose_gy in zip(LINE_PERCENTS, doses.tolist(), strict=True):
            point = Objective(name, f"D{percent}%", "<=", dose_gy, weight)
            yield ExportedObjective.of(point, match.volumes_cc[name], "line")


def _line_gy(match: MatchResult, name: str) -> Array | None:
    """The dose to each of `LINE_PERCENTS`. Without a dose model, it is the best of the matches'."""
    if match.methods[name] != "model":
        chosen = [c for c in match.evidence.candidates if c.case in match.chosen[name]]
        doses = [candidate.dvhs[name].dose_to(LINE_PERCENTS) for candidate in chosen]
        return np.min(doses, axis=0) if doses else None
    if not (band := match.bands.get(name)):
        return None
    aim = band.expected + TOWARDS_LOW_END * (np.asarray(band.low) - band.expected)
    return np.interp(LINE_PERCENTS, band.volume_percent, aim)


def _bare(objective: Objective) -> Objective:
    return Objective(**{key: getattr(objective, key) for key in Objective.__dataclass_fields__})


def _not_exported(criterion: Objective | Goal, why: str) -> str:
    what = "goal" if isinstance(criterion, Goal) else "objective"
    return f"Not exported: the {what} {criterion.structure} {criterion}, since {why}."
