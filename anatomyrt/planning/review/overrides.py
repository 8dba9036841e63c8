"""Objectives that a reviewer sets by hand, which must stay within the hard limits."""

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from statistics import median

from anatomyrt.dose.dvh.goals import NEAR_END_PERCENT, Criterion, Goal
from anatomyrt.dose.dvh.grammar import MAX_VALUE, parse_objective, parse_value
from anatomyrt.errors import Hint, InputError
from anatomyrt.planning.matching.result import MatchResult, ReviewedObjective
from anatomyrt.planning.slips import GoalSetting, require_meant

_WEIGHT = re.compile(r"(?i)[,;\s]+weight\s*=?\s*(\d+\.?\d*)\s*$")


def with_added(
    objectives: Sequence[ReviewedObjective], added: Sequence[str], match: MatchResult
) -> list[ReviewedObjective]:
    """A new objective weighs as much as its structure's heaviest, or else as the median of all."""
    rows = list(objectives)
    for text in added:
        stated = _WEIGHT.search(text)
        name, aim = _split(_WEIGHT.sub("", text), match)
        own = [row.weight for row in objectives if row.structure == name]
        usual = max(own) if own else median([row.weight for row in objectives] or [1.0])
        written = parse_objective(name, aim, float(stated[1]) if stated else usual)
        level_gy = match.scope.shared_gy.get(name) or match.prescription_gy.get(name)
        levels_gy = list(match.prescription_gy.values())
        require_meant(aim, written, GoalSetting(levels_gy, match.fractions, level_gy, name, ()))
        new = written.absolute(_level_gy(match, name), match.fractions)
        if not new.weight or not (plain := new.plain(match.volumes_cc[name])):
            raise InputError(f"{text!r} asks for nothing: check its weight and its volume.")
        key = f"{name} {plain.metric}"
        if twins := sum(f"{row.structure} {row.metric}" == key for row in rows):
            key = f"{key} ({twins + 1})"
        row = ReviewedObjective(**vars(plain), key=key, protocol=plain.value, source="override")
        rows.append(replace(row, note="Added in review."))
    return rows


def by_key(
    overrides: Mapping[str, float | str],
    objectives: Sequence[ReviewedObjective],
    match: MatchResult,
) -> dict[str, float]:
    """Each under its objective's own key and in its unit, however the two were written."""
    rows, values = {row.key: row for row in objectives}, {}
    for key, value in overrides.items():
        if not (row := rows.get(key) or _meant_by(key, objectives, match)):
            raise InputError(
                f"There is no objective {key!r}",
                Hint(f"choose from {', '.join(rows)}", "overrides"),
                Hint("add it", "added"),
            )
        level_gy = _level_gy(match, row.structure)
        is_text = isinstance(value, str)
        values[row.key] = parse_value(str(value), row.metric, level_gy) if is_text else float(value)
    return values


def _meant_by(
    key: str, objectives: Sequence[ReviewedObjective], match: MatchResult
) -> ReviewedObjective | None:
    """For "PTV V100%" or "Rectum V4500cGy <", the one objective on that metric."""
    for sense in ("<=", ">="):
        with suppress(InputError):
            name, aim = _split(key.rstrip("<> "), match)
            meant = parse_objective(name, f"{aim} {sense} 1")
            metric = meant.absolute(_level_gy(match, name), match.fractions).metric
            own = [row for row in objectives if (row.structure, row.metric) == (name, metric)]
            if (sign := key.rstrip()[-1]) in "<>":
                own = [row for row in own if sign in row.sense]
            # A bare number would be read in another unit than the key's.
            return own[0] if len(own) == 1 and meant.unit == own[0].unit else None
    return None


def _level_gy(match: MatchResult, name: str) -> float:
    """What 100% is for a structure."""
    return match.scope.shared_gy.get(name) or match.evidence.level_gy(name)


def _split(text: str, match: MatchResult) -> tuple[str, str]:
    """The structure that the text starts with, by its own name or its role, and the rest."""
    names = match.names | {name: name for name in match.volumes_cc}
    starts = [name for name in names if text.casefold().startswith(f"{name.casefold()} ")]
    if not starts:
        raise InputError(f"Start {text!r} with one of {', '.join(match.volumes_cc)}.")
    start = max(starts, key=len)
    return names[start], text[len(start) :].strip()


def overridden(
    objectives: Sequence[ReviewedObjective], overrides: Mapping[str, float]
) -> list[ReviewedObjective]:
    rows = {row.key: row for row in objectives}
    for key, value in overrides.items():
        row = rows[key]
        highest = MAX_VALUE[row.unit]
        if not 0 <= value <= highest:
            raise InputError(f"{key} is in {row.unit}: give a value from 0 to {highest:g}.")
        is_looser = row.sense != "=" and not replace(row, value=row.protocol).is_met(value)
        note = "Looser than the protocol's." if is_looser else ""
        if value < (row.forced or 0):
            note = "Less than the overlap with the target forces."
        rows[key] = replace(row, value=float(value), source="override", note=note)
    return list(rows.values())


def require_hard_limits_kept(match: MatchResult) -> None:
    """Refuse an override that would let, or make, an optimiser go beyond a hard limit."""
    for new in (row for row in match.objectives if row.source == "override"):
        old, cc = replace(new, value=new.protocol), match.volumes_cc[new.structure]
        limits = [g.plain(cc) for g in match.goals if g.hard and g.structure == new.structure]
        for limit in filter(None, limits):
            if new.sense == limit.sense and old.is_met(new.value):
                continue
            drops_limit = limit.is_upheld_by(old, cc) and not limit.is_upheld_by(new, cc)
            if drops_limit or _breaks(new, limit, cc):
                raise InputError(
                    f"The override {new.key}={new.value:g} goes beyond the hard limit {limit}: "
                    "override it with a value within the limit, or change the protocol."
                )


def _breaks(objective: Criterion, limit: Goal, structure_cc: float) -> bool:
    """Whether a plan fails `limit` if it achieves exactly the objective's value.

    A DVH never rises, so V30Gy <= 50% also bounds V40Gy at 50%, and D60% at 30 Gy.
    """
    if objective.metric == limit.metric:
        return not limit.is_met(objective.value)
    percent, bound = (c.hottest_percent(structure_cc) for c in (objective, limit))
    sign = 1 if limit.sense == "<=" else -1
    if bound is None:  # The mean is at least the area that one point encloses under the DVH.
        least = objective.dose_gy * (percent or 0) / 100
        return limit.metric == "Dmean" and sign > 0 and least > limit.value
    more_dose = sign * (objective.dose_gy - limit.dose_gy)
    if percent is None:  # A mean, a gEUD or a uniform dose lies between the DVH's two ends.
        return more_dose > 0 and (bound if sign > 0 else 100 - bound) <= NEAR_END_PERCENT
    more_volume = sign * (percent - bound)
    excess = more_dose if objective.unit == "Gy" else more_volume
    return excess > 0 and min(more_dose, more_volume) >= 0
