"""Between rounds of optimisation: raise the weights of what fails, and spare organs further.

This is our own stand-in for a planner's trial and error. Hard upper limits outrank coverage, which
outranks other goals, which outrank organ objectives. Misses and shifts are shares of a dose.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from anatomyrt.arrays import Array
from anatomyrt.dose.dvh.goals import Criterion, Goal, Objective
from anatomyrt.dose.dvh.histogram import Dvh
from anatomyrt.dose.engine.operator import DoseOperator
from anatomyrt.dose.optimisation.objectives import (
    Region,
    Term,
    bounded_dose,
    is_maximum,
    sign_of,
    worst_dose,
)
from anatomyrt.dose.optimisation.settings import ADAPTATION, Patience

Readings = Sequence[Mapping[str, Dvh]]
"""One plan's DVHs, once for each way that a planning system may compute them."""


@dataclass(frozen=True, eq=False)
class Trial:
    """One fluence's dose at the sample points."""

    dose: Array
    dvhs: dict[str, Dvh]
    operator: DoseOperator
    open_beamlets: Array


@dataclass(eq=False)
class _Constraint:
    """A criterion, and the term whose weight and level are adapted until it holds."""

    criterion: Criterion
    term: Term
    max_weight: float
    max_shift: float
    hard: bool = False
    bias_gy: float = 0.0
    """The criterion's dose on the full grid, less its dose at the sample points."""
    pace: float = 1.0
    """Halved by each conflict, so that two terms do not win from each other in turn."""

    def sampled_gy(self, trial: Trial) -> float:
        if is_maximum(self.criterion):
            return float(trial.dose[self.term.region.places].max())
        return bounded_dose(self.criterion, trial.dvhs[self.criterion.structure])

    def miss(self, trial: Trial) -> float:
        """Negative where the criterion holds."""
        dose_gy = self.sampled_gy(trial) + self.bias_gy
        return self.term.sign * (dose_gy - self.criterion.dose_gy) / self._scale_gy

    def adapt(self, miss: float, conflict: float, patience: Patience) -> None:
        """Tighten the level by the miss, or relax it half as fast.

        The weight at most doubles, or twice for a hard limit missed by far. A conflict lowers it.
        """
        term, limit, margin = self.term, self.criterion.dose_gy, ADAPTATION.margin_share
        shift = term.sign * (limit - term.level_gy) / self._scale_gy
        shift += ADAPTATION.shift_gain * max(miss + margin, (miss + margin) / 2)
        term.level_gy = limit - term.sign * min(max(shift, 0), self.max_shift) * self._scale_gy
        doublings, cap = _ramp(miss / margin + 0.5), self.max_weight
        if self.hard:  # A shift moves the whole structure's dose, so weight is the better means.
            doublings = max(doublings, _ramp(2 * shift / ADAPTATION.hard_shift_share - 1))
            doublings += (term.sign > 0) * _ramp(miss / ADAPTATION.far_miss_share - 1)
        else:
            unreachable = _ramp(2 * miss / patience.unreachable_share - 1)
            cap = max(cap / ADAPTATION.unreachable_weight_divisor**unreachable, term.weight)
        cut = conflict if self.hard else conflict * self.pace**0.5
        change = self.pace * doublings * (1 - conflict) - cut
        term.weight = min(term.weight * 2**change, cap)
        self.pace = min(self.pace * 2 ** (ADAPTATION.pace_recovery * (1 - conflict) - conflict), 1)

    @property
    def _scale_gy(self) -> float:
        return max(self.criterion.dose_gy, 1)


class AdaptiveTerms:
    """All the terms of one plan. `spared` organs are lowered.

    `fixed` terms never gain weight. Nor do `yielding` ones, which give way to any hard goal,
    or `optional` ones, which also give way to any other goal that is within reach.
    `peaks` replace some `regions` in goals on a maximum.
    """

    def __init__(
        self,
        regions: Mapping[str, Region],
        targets: Sequence[str],
        fixed: Sequence[Term],
        organ_objectives: Sequence[Objective],
        goals: Sequence[Goal],
        spared: Mapping[str, Region],
        yielding: Sequence[Term] = (),
        optional: Sequence[Term] = (),
        peaks: Mapping[str, Region] | None = None,
    ) -> None:
        self._regions, self._targets, self._fixed = regions, targets, fixed
        self._goals = {goal: _goal_constraint(goal, regions, peaks or {}) for goal in goals}
        self._constraints = [*self._goals.values()]
        self._constraints += [_organ_constraint(o, regions[o.structure]) for o in organ_objectives]
        self._sparing = [Term.of(Objective(n, "Dmax", "<=", 0, 0), r) for n, r in spared.items()]
        self._sparing_limits: Array | None = None
        self._yielding, self._optional = [*yielding, *optional], optional
        adapted = [each.term for each in self._constraints]
        self.terms = [*fixed, *self._yielding, *adapted, *self._sparing]

    def trial(self, operator: DoseOperator, fluence: Array) -> Trial:
        dose = operator.forward(fluence)
        dvhs = {name: region.dvh(dose) for name, region in self._regions.items()}
        return Trial(dose, dvhs, operator, fluence > 0)

    def calibrate(self, trial: Trial, readings: Readings) -> None:
        """Measure how far the sample points are from the DVHs that the plan will be judged by."""
        for each in self._constraints:
            each.bias_gy = worst_dose(each.criterion, readings) - each.sampled_gy(trial)

    def adapt(self, trial: Trial, patience: Patience) -> None:
        """Raise the weight of what fails, and lower it for terms that conflict with a hard goal."""
        misses = {constraint: constraint.miss(trial) for constraint in self._constraints}
        # Each is a number of halvings of a term's weight, from 0 to 1.
        soft_cuts, hard_cuts = dict.fromkeys(self.terms, 0.0), dict.fromkeys(self.terms, 0.0)
        sparing_cut = 0.0
        for goal in self._goals.values():
            failing, weight = _ramp(misses[goal] / ADAPTATION.margin_share), goal.term.weight
            rescalings = misses[goal] / ADAPTATION.max_rescaling_share
            if goal.hard and (urgency := failing * _ramp(weight / patience.conflict_weight - 1)):
                # Coverage yields only to an upper limit that neither weight nor rescaling can meet.
                blocked = _ramp(2 * weight / goal.max_weight - 0.5) * (goal.term.sign > 0)
                blocked *= _ramp(rescalings)
                for term, strength in self._conflicts(goal, trial).items():
                    soft_cuts[term] = max(soft_cuts[term], urgency * _ramp(2 * strength))
                    if term.objective.sense != "<=":
                        hard_cuts[term] = max(hard_cuts[term], blocked * _ramp(2 * strength))
            if not goal.hard:
                # These mostly oppose it through a target's coverage, which no probe would show.
                within_reach = _ramp(2 - misses[goal] / ADAPTATION.reachable_share)
                pressed = _ramp(weight / goal.max_weight / ADAPTATION.pressed_share - 1)
                for term in self._optional:
                    soft_cuts[term] = max(soft_cuts[term], failing * within_reach * pressed)
            near_miss = ADAPTATION.max_sparing_halvings * (failing * _ramp(2 - rescalings))
            sparing_cut = max(sparing_cut, near_miss * weight / goal.max_weight)
        for constraint, miss in misses.items():
            cuts = hard_cuts if constraint.hard else soft_cuts
            constraint.adapt(miss, cuts[constraint.term], patience)
        for term in self._fixed:
            term.weight /= 2 ** hard_cuts[term]
        for term in self._yielding:
            least = term.objective.weight / ADAPTATION.yielding_weight_divisor
            term.weight = max(term.weight / 2 ** soft_cuts[term], min(least, term.weight))
        for term in self._sparing:
            term.weight /= 2 ** max(soft_cuts[term], sparing_cut)

    def spare_organs(self, trial: Trial) -> None:
        """Raise the organs' weights while goals and homogeneity stay near the first call's."""
        misses = np.array([goal.miss(trial) for goal in self._goals.values()])
        targets = [trial.dvhs[name] for name in self._targets]
        spreads = np.array([np.ptp(dvh.dose_to([2, 98])) / dvh.mean_gy for dvh in targets])
        if self._sparing_limits is None:
            self._sparing_limits = np.r_[
                2 * misses.clip(0) + ADAPTATION.margin_share,
                spreads + ADAPTATION.homogeneity_cost_share,
            ]
        room = (self._sparing_limits - np.r_[misses, spreads]).min() / ADAPTATION.margin_share
        factor = 2 ** float(np.clip(room, -ADAPTATION.max_sparing_halvings, 1))
        for term in self._sparing:
            weight = term.weight * factor or ADAPTATION.initial_sparing_weight
            term.weight = min(weight, ADAPTATION.max_sparing_weight)

    def describe_conflicts(self, goal: Goal, trial: Trial) -> list[str]:
        strengths = self._conflicts(self._goals[goal], trial)
        names = [
            f"{term.objective.structure} {term.objective}"
            for term in sorted(strengths, key=lambda term: -strengths[term])
            if strengths[term] > ADAPTATION.min_reported_conflict and term not in self._sparing
        ]
        return list(dict.fromkeys(names))[: ADAPTATION.max_reported_conflicts]

    def _conflicts(self, constraint: _Constraint, trial: Trial) -> dict[Term, float]:
        """How much each penalty rises along this constraint's steepest descent; the most is 1."""
        own, dose_gy = constraint.term, constraint.sampled_gy(trial)
        level_gy = dose_gy - own.sign * ADAPTATION.probe_share * max(dose_gy, 1)
        slopes = np.zeros_like(trial.dose)
        slopes[own.region.places] = replace(own, level_gy=level_gy, weight=1).penalty(trial.dose)[1]
        change = -trial.operator.forward(trial.operator.adjoint(slopes) * trial.open_beamlets)
        rises = {
            term: float(term.forces @ change[term.region.places])
            for term in self.terms
            if term.forces is not None
            and (term.objective.structure, term.sign) != (own.objective.structure, own.sign)
        }
        return {term: rise / max(rises.values()) for term, rise in rises.items() if rise > 0}


def best_scale(goals: Sequence[Goal], readings: Readings) -> float:
    """The MU factor nearest to one that meets the most hard limits, then coverage, then goals."""
    if not goals:
        return 1.0
    margin, clearance = ADAPTATION.margin_share, ADAPTATION.min_clearance_share
    at_limit = np.array([g.dose_gy / max(worst_dose(g, readings), 1e-6) for g in goals])
    signs = np.array([sign_of(goal) for goal in goals])
    factors = np.r_[1, at_limit * (1 - signs * margin / 4), at_limit * (1 - signs * 2 * clearance)]
    factors = factors[abs(factors - 1) <= ADAPTATION.max_rescaling_share]
    room = signs * (at_limit - factors[:, None])
    # The scores only rank: by class of goal met, then goals met with room, then nearness to one.
    ranks = np.where([goal.hard for goal in goals], np.where(signs > 0, 1e6, 1e3), 1)
    with_room = (room > margin / 5).sum(axis=1)
    scores = (room > clearance) @ ranks + 0.01 * with_room - 0.1 * abs(factors - 1)
    return float(factors[scores.argmax()])


def goals_in_reach(goals: Sequence[Goal], readings: Readings, scale: float) -> list[Goal]:
    """The hard goals that fail at this scale, and the others that are missed only narrowly."""
    misses = {
        goal: sign_of(goal) * (scale * worst_dose(goal, readings) / max(goal.dose_gy, 1e-6) - 1)
        for goal in goals
    }
    return [
        goal
        for goal, miss in misses.items()
        if miss > 0 and (goal.hard or miss < ADAPTATION.max_rescaling_share)
    ]


def _goal_constraint(
    goal: Goal, regions: Mapping[str, Region], peaks: Mapping[str, Region]
) -> _Constraint:
    is_peak = is_maximum(goal) and goal.structure in peaks
    region = (peaks if is_peak else regions)[goal.structure]
    hard = ADAPTATION.coverage if goal.sense == ">=" else ADAPTATION.hard_limit
    weights, divisor = hard if goal.hard else ADAPTATION.soft_goal, _weight_divisor(goal)
    first, most = ADAPTATION.dmax_weight_factors if goal.metric == "Dmax" else (1, 1)
    factor = region.emphasis / divisor
    aim = goal.objective(region.volume_cc, factor * first * weights.initial)
    assert aim is not None, "The planner turns an index into plain goals."
    max_shift = max(weights.max_shift_share, ADAPTATION.mean_shift_share if divisor > 1 else 0)
    if goal.sense == "<=":
        max_shift = max(max_shift, min(ADAPTATION.min_shift_gy / max(goal.dose_gy, 1), 0.5))
    if is_peak and not goal.hard:
        max_shift *= ADAPTATION.dmax_shift_factor
    max_weight = factor * most * weights.maximum
    return _Constraint(goal, Term.of(aim, region), max_weight, max_shift, goal.hard)


def _organ_constraint(objective: Objective, region: Region) -> _Constraint:
    term = Term.of(objective, region)
    term.weight *= region.emphasis / _weight_divisor(objective)
    max_weight = term.weight * ADAPTATION.objective_weight_factor
    return _Constraint(objective, term, max_weight, ADAPTATION.objective_shift_share)


def _weight_divisor(criterion: Criterion) -> float:
    return ADAPTATION.mean_weight_divisor if criterion.metric.startswith(("Dmean", "gEUD")) else 1


def _ramp(value: float) -> float:
    """Clipped to 0 to 1. With a sharp threshold, a rounding error could give another plan."""
    return min(max(value, 0), 1)
