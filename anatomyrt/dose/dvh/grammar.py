"""Goals as clinics write them, such as "V95% >= 98" or "D2cc < 6500 cGy (6800)"."""

import re
from dataclasses import replace

from anatomyrt.dose.dvh.goals import TABLE, UNIFORM, Goal, Objective
from anatomyrt.dose.dvh.metrics import DOSE_UNIT, NUMBER, Metric, gy_per_unit, tidy
from anatomyrt.dose.dvh.spillage import LIMITS
from anatomyrt.errors import InputError

MAX_VALUE = {"%": 100.0, "Gy": 250.0, "cGy": 25_000.0, "cc": 100_000.0, "": 100.0}
"""Beyond any real dose, patient or index, so a typing error."""
MAX_RELATIVE_DOSE = 300  # Per cent.
MAX_GEUD_A = 100
_VALUE = rf"({NUMBER})({DOSE_UNIT}|cc)?(?:(?<=%)(?:of)?(?:the)?(?:rx|prescription))?"
_VARIATION = rf"[,;(](?:acceptable)?(?:variation|var\.?)?(?:acceptable)?:?([<>])?{_VALUE}\)?"
_GOAL = re.compile(rf"((?:[^<>=(]|\([^<>()]*\))+)([<>=]){_VALUE}(?:{_VARIATION})?")
_TABLED = re.compile(r"(r50|d2cm)%?<rtog0813")
_STANDARD = re.compile(rf"D{NUMBER}(?:%|cc)(?=[<>≤≥])")


def parse_goal(structure: str, text: str, hard: bool = False) -> Goal:
    """A goal in its own units, with any acceptable variation in brackets after it."""
    metric, sense, value, variation = _criterion(text)
    if sense == "=":
        raise InputError("Duniform can be an objective, but not a goal: bound D2% and D98%.")
    metric.require_complete()
    return Goal(structure, _spelled(metric, text), sense, value, hard, variation)


def parse_protocol_goal(structure: str, text: str, hard: bool = False) -> Goal:
    """As `parse_goal`, or "R50% <= RTOG 0813", which `spillage.at_volume` must then complete."""
    if not (found := _TABLED.fullmatch(_plain(text))):
        return parse_goal(structure, text, hard)
    metric = next(name for name in LIMITS if name.lower().startswith(found[1]))
    return Goal(structure, metric, "<=", 0.0, hard, written=TABLE)


def parse_objective(
    structure: str, text: str, weight: float = 1.0, geud_a: float | None = None
) -> Objective:
    """`geud_a` is a gEUD's exponent, where the text has none."""
    metric, sense, value, variation = _criterion(text)
    if variation is not None or metric.is_index:
        raise InputError(f"{text!r} can be a goal, but not an objective: list it under goals.")
    if sense != (only := {"Dmin": ">=", "Dmax": "<="}.get(metric.kind, sense)):
        raise InputError(f"As an objective, {metric.kind} takes {only}: correct {text!r}.")
    name, power = _spelled(metric, text), None
    if sense == "=":
        name = name.replace("Dmean", UNIFORM)
    elif metric.kind == "gEUD":
        if metric.amount and geud_a not in (None, metric.amount):
            raise InputError(f"{text!r} is given two exponents: keep one.")
        name, power = str(replace(metric, amount=0)), metric.amount or geud_a
        replace(metric, amount=power or 0).require_complete()
    return Objective(structure, name, sense, value, weight, power)


def parse_value(text: str, metric: str, prescription_gy: float) -> float:
    """A value such as "4000 cGy" or "95%", in the unit of a metric that is in Gy, % or cc."""
    if not (found := re.fullmatch(_VALUE, tidy(text))):
        raise InputError(f"{text!r} is no value: write it like 40, 40 Gy, 4000 cGy or 95%.")
    own = Metric.parse(metric.replace(UNIFORM, "Dmean"))
    given = own.in_unit(found[2], f"{metric} of {text}")
    if given.alpha_beta_gy or (given != own and not own.is_dose):
        raise InputError(f"{metric} is in {own.unit}: give {text!r} in that unit.")
    return float(found[1]) * (gy_per_unit(given.unit, prescription_gy) if own.is_dose else 1)


def is_goal(text: str) -> bool:
    """Whether it has a sign, which a metric alone lacks."""
    return bool({"<", ">"} & set(_plain(text)))


def has_bare_value(text: str) -> bool:
    """Whether a goal states its unit neither after its value nor in brackets."""
    found = _GOAL.fullmatch(_plain(text))
    return bool(found and not found[4] and "[" not in found[1])


def sign_in_words(text: str) -> bool:
    return _plain(text) != tidy(text)


def _plain(text: str) -> str:
    """As `tidy`, with a sign that is in words as its symbol."""
    return tidy(text).replace("atleast", ">").replace("atmost", "<")


def _criterion(text: str) -> tuple[Metric, str, float, float | None]:
    """A uniform dose is a mean with the sense "="."""
    if not (found := _GOAL.fullmatch(_plain(text))):
        raise InputError(
            f'{text!r} is not a goal: write it like "V45Gy <= 30%", "Dmean < 26 Gy" or, with an '
            'acceptable variation, "D98% >= 95% (93%)".'
        )
    name, sign, number, unit, other_sign, other_number, other_unit = found.groups()
    if (sign == "=") != name.startswith("duniform"):
        signs = "takes =" if sign != "=" else "needs a direction: write <= or >="
        raise InputError(f"{text!r} {signs}.")
    bare = Metric.parse(_as_typed(name.replace("duniform", "dmean"), text))
    metric, sense, value = bare.in_unit(unit, text), sign.rstrip("=") + "=", float(number)
    if "[" in name and metric != bare:
        raise InputError(f"{text!r} states two units: keep one.")
    if metric.kind == "CI" and sense == ">=" and "rtog" not in name:
        raise InputError(f"{text!r} may be either index: write PCI for Paddick's, or CI_RTOG.")
    _require_plausible(metric, value, text)
    if other_number is None:
        return metric, sense, value, None
    variation = float(other_number)
    if metric.in_unit(other_unit, text) != metric:
        raise InputError(f"The variation in {text!r} has another unit: use the goal's.")
    if other_sign not in (None, sign) or (variation < value if sign == "<" else variation > value):
        raise InputError(f"The variation in {text!r} is stricter than the goal: swap the two.")
    _require_plausible(metric, variation, text)
    return metric, sense, value, None if variation == value else variation


def _as_typed(name: str, text: str) -> str:
    """The metric with the user's capitals, for messages."""
    typed = "".join(text.split())[: len(name)]
    return typed if typed.lower() == name else name


def _require_plausible(metric: Metric, value: float, text: str) -> None:
    if metric.kind == "gEUD" and abs(metric.amount) > MAX_GEUD_A:
        raise InputError(f"The exponent in {text!r} must be from -{MAX_GEUD_A} to {MAX_GEUD_A}.")
    dose, unit = value if metric.is_dose else metric.amount, metric.dose_unit
    highest = MAX_RELATIVE_DOSE if unit == "%" else MAX_VALUE[unit]
    if dose > highest:
        raise InputError(f"The dose in {unit} of {text!r} is over {highest:g}: check its unit.")
    if not metric.is_dose and value > MAX_VALUE[metric.unit]:
        what = "percentage" if metric.unit == "%" else "value"
        raise InputError(
            f"The {what} of {text!r} is over {MAX_VALUE[metric.unit]:g}: check its unit."
        )


def _spelled(metric: Metric, text: str) -> str:
    """A name such as D0.10cc stays as written, since overrides and saved matches refer to it."""
    found = _STANDARD.match("".join(text.split()))
    return found[0] if found and Metric.parse(found[0]) == metric else str(metric)
