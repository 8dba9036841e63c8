"""The objectives that follow from goals, where a protocol gives a structure none."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

from anatomyrt.dose.dvh.goals import NEAR_END_PERCENT, Criterion, Goal, Objective
from anatomyrt.planning.autoplan.constraints import plain_goals
from anatomyrt.planning.autoplan.settings import DEFAULTS, REFERENCE_ISODOSE, SHAPING
from anatomyrt.planning.roles import Roles

MIN_COVER_PERCENT = 90  # A goal on at least this much of a target is about its coverage.


def with_default_objectives(roles: Roles, volumes_cc: Mapping[str, float]) -> Roles:
    """`volumes_cc` has every target and organ. A structure that has objectives keeps them."""
    goals = [goal for each in plain_goals(roles, volumes_cc).values() for goal in each]
    ceiling = ceiling_gy(roles, [*goals, *roles.objectives], volumes_cc)
    stated, objectives = {o.structure for o in roles.objectives}, list(roles.objectives)
    for name in dict.fromkeys(roles.names.values()):
        if name in stated:
            continue
        own, cc = [goal for goal in goals if goal.structure == name], volumes_cc[name]
        if name in roles.prescription_gy:
            objectives += _target_objectives(name, roles, own, cc, ceiling)
        else:
            objectives += [_organ_objective(goal, cc) for goal in own]
    return replace(roles, objectives=tuple(objectives))


def is_stereotactic(roles: Roles) -> bool:
    return roles.top_dose_gy / roles.fractions >= DEFAULTS.stereotactic_fraction_gy


def ceiling_gy(
    roles: Roles, criteria: Sequence[Criterion], volumes_cc: Mapping[str, float]
) -> float:
    """The dose above which any point is a hot spot. It allows all that the criteria allow."""
    top, share = roles.top_dose_gy, SHAPING.hot_spot_share
    hottest = {name for name, gy in roles.prescription_gy.items() if gy == top} | {roles.body}
    limits = [
        c.dose_gy * (1 if _hottest_percent(c, volumes_cc) <= 1 else DEFAULTS.tail_factor)
        for c in criteria
        if c.sense == "<=" and c.structure in hottest and c.structure in volumes_cc
    ]
    asked = max([top, *(c.dose_gy for c in criteria if c.sense != "<=")])
    if is_stereotactic(roles) and max([0, *limits]) <= top:
        limits.append(DEFAULTS.stereotactic_ceiling_share * top)
    return max([share * asked, *limits])


def covering_gy(goals: Sequence[Goal], cc: float, prescription_gy: float) -> float:
    """The isodose that one target's plain goals ask to enclose it."""
    covering = (
        goal
        for goal in goals
        if goal.sense == ">=" and _hottest_percent(goal, {goal.structure: cc}) >= MIN_COVER_PERCENT
    )
    return max(_doses(covering), default=REFERENCE_ISODOSE * prescription_gy)


def _target_objectives(
    name: str, roles: Roles, goals: Sequence[Goal], cc: float, ceiling: float
) -> Iterator[Objective]:
    """The goals themselves, and a window of doses in which they all hold."""
    dose_gy, top = roles.prescription_gy[name], roles.top_dose_gy
    lower, upper = ([goal for goal in goals if goal.sense == sense] for sense in (">=", "<="))
    percents = {goal: _hottest_percent(goal, {name: cc}) for goal in goals}
    limits = _doses(g for g in upper if percents[g] <= NEAR_END_PERCENT)
    cover, room = covering_gy(goals, cc, dose_gy), DEFAULTS.room_share * dose_gy
    aims = [("Dmin", ">=", min(cover + room, max(cover, dose_gy)), DEFAULTS.floor_weight)]
    highest = ceiling * dose_gy / top
    if ceiling <= DEFAULTS.max_uniform_ceiling_share * top:
        middle = max([dose_gy, cover + room, *_doses(g for g in lower if percents[g] == 50)])
        weight = DEFAULTS.uniform_weights[dose_gy < top]
        aims.append(("Duniform", "=", middle, weight))
        highest = middle + DEFAULTS.spread_share * dose_gy
    highest = max([min([highest, *limits]) - room / 2, *(gy + room for gy in _doses(lower))])
    aims.append(("Dmax", "<=", highest, DEFAULTS.ceiling_weight))
    for metric, sense, value, weight in aims:
        yield Objective(name, metric, sense, round(value, 2), weight)
    for goal in goals:
        if (goal.metric, goal.sense) not in (("Dmin", ">="), ("Dmax", "<=")):
            weight = DEFAULTS.floor_weight if goal in lower else DEFAULTS.ceiling_weight
            yield _objective(goal, cc, weight)


def _organ_objective(goal: Goal, cc: float) -> Objective:
    """A penalty is zero at its level, so an upper limit is aimed at from a little below."""
    objective = _objective(goal, cc, DEFAULTS.organ_weights[goal.hard])
    if goal.sense == ">=":
        return replace(objective, weight=DEFAULTS.floor_weight)
    return replace(objective, value=round(objective.value * (1 - DEFAULTS.organ_room_share), 2))


def _objective(goal: Goal, cc: float, weight: float) -> Objective:
    objective = goal.objective(cc, weight)
    assert objective is not None
    return objective


def _hottest_percent(criterion: Criterion, volumes_cc: Mapping[str, float]) -> float:
    """Where on the DVH a criterion acts; a mean counts as the middle."""
    percent = criterion.hottest_percent(volumes_cc[criterion.structure])
    return 50.0 if percent is None else percent


def _doses(criteria: Iterable[Criterion]) -> list[float]:
    return [criterion.dose_gy for criterion in criteria]
