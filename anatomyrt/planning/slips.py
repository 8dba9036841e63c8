"""Goals that are well formed, but were more likely meant with the other sign or another unit."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from anatomyrt.dose.dvh.goals import UNIFORM, Criterion, Goal
from anatomyrt.dose.dvh.grammar import MAX_RELATIVE_DOSE, has_bare_value, sign_in_words
from anatomyrt.dose.dvh.metrics import Metric, gy_per_unit
from anatomyrt.errors import InputError
from anatomyrt.planning.definitions import implied_definition, operands, parse_definition
from anatomyrt.planning.names import TARGET_TYPES, standard_name

TARGET_WORD = re.compile(r"(?i)^(?:[zx]|opt|eval)?[\W_]*i?[pcgi]tv")
TREATED = (
    *TARGET_TYPES,
    *("Breast", "Cervix", "Chestwall", "Prostate", "SeminalVes", "TumorBed", "Uterus", "Vagina"),
)
"""Of the standard names, those of what a plan usually covers."""
MIN_RELATIVE_DOSE = 10  # In a target. Its dose in cGy for Gy, or 0.95% for 95%, is about 1.
MIN_COVERAGE_PERCENT = 85  # Of the volume or the prescription: under any usual coverage goal.
MAX_HOT_VOLUME = 20  # In per cent or cc: above any usual limit on a hot spot.
MAX_COVERAGE_SHARE = 1.05  # Of the prescription: above any usual coverage goal outside SBRT.
MAX_DOSE_SHARE = 1.15  # Above any usual maximum outside SBRT.
MAX_SBRT_SHARE = 1 / 0.6  # RTOG 0813 prescribes to an isodose of 60% or more.
MIN_SBRT_FRACTION_GY = 5  # The usual definition.
MAX_VARIATION_RATIO = 20  # A spreadsheet's 0.95 for 95%, or cGy for Gy, gives about 100.


@dataclass(frozen=True)
class GoalSetting:
    """What a structure's goals are read against."""

    levels_gy: Sequence[float]
    """Every prescription of the protocol."""
    fractions: int
    own_gy: float | None
    """The prescription that the structure has or shares."""
    name: str
    criteria: Sequence[Criterion]
    """All of the structure's."""
    definitions: Mapping[str, str] = field(default_factory=dict)

    @property
    def is_target(self) -> bool:
        return bool(self.own_gy) or is_target_like(self.name, self.definitions)


def require_meant(text: str, criterion: Criterion, setting: GoalSetting) -> None:
    """Refuse a likely slip. A sign in words is taken as meant, and so is a plausible unit."""
    metric = Metric.parse(criterion.metric.replace(UNIFORM, "Dmean"))
    if has_bare_value(text):
        _require_clear_unit(text, criterion, metric, setting)
    if setting.own_gy and not (metric.is_index or metric.alpha_beta_gy):
        percent = 100 * _dose_gy(criterion, metric, setting) / setting.own_gy
        if not MIN_RELATIVE_DOSE <= percent <= MAX_RELATIVE_DOSE:
            raise InputError(
                f"{text!r} is at {round(percent, 2):g}% of the prescription, {setting.own_gy:g} "
                "Gy: check its unit, and that both are for the whole course."
            )
    if isinstance(criterion, Goal) and criterion.variation is not None:
        low, high = sorted((criterion.value, criterion.variation))
        if 0 < MAX_VARIATION_RATIO * low < high and (metric.is_dose or criterion.sense == ">="):
            raise InputError(f"The variation in {text!r} is far from the goal: check its unit.")
    if not sign_in_words(text) and (what := _reversed(criterion, metric, setting)):
        other, words = ("<=", "at least") if criterion.sense == ">=" else (">=", "at most")
        raise InputError(
            f'{text!r} asks for {what}: write {other} or, if that is meant, "{words}" for the sign.'
        )


def first_part(name: str, definitions: Mapping[str, str]) -> str:
    """The structure that a definition starts from; the name itself if it has none."""
    definition = definitions.get(name) or implied_definition(name)
    return operands(parse_definition(definition))[0] if definition else name


def is_target_like(name: str, definitions: Mapping[str, str]) -> bool:
    """True of a CTV, or a level less its boost; not of a ring."""
    definition = definitions.get(name) or implied_definition(name)
    is_ring = re.search(r"(?i)ring|shell", name) or re.search(r"[mc]m\s*\)\s*[-−–]", definition)
    return bool(TARGET_WORD.match(first_part(name, definitions)) and not is_ring)


def _require_clear_unit(
    text: str, criterion: Criterion, metric: Metric, setting: GoalSetting
) -> None:
    value, highest_gy = criterion.value, max(setting.levels_gy)
    if metric.kind in ("V", "CV") and criterion.sense == ">=" and 0 < value <= 1:
        raise InputError(f"{text!r} may mean {100 * value:g}% or {value:g}%: add the unit.")
    # Such a value is too low for a target's maximum in per cent, so it is in Gy.
    is_maximum = setting.own_gy == highest_gy and _is_peak(criterion, metric) and value < 100
    max_gy = MAX_DOSE_SHARE * highest_gy
    if setting.is_target and criterion.sense == ">=" and _is_coverage(criterion, metric):
        max_gy = MAX_COVERAGE_SHARE * (setting.own_gy or highest_gy)
    elif is_maximum or (setting.is_target and _is_sbrt(setting) and value <= 100):
        max_gy = MAX_SBRT_SHARE * highest_gy
    is_high = metric.is_dose and value >= MIN_COVERAGE_PERCENT and value > max_gy
    if is_high or (metric.kind == "D2cm" and value >= highest_gy):
        raise InputError(
            f"{text!r} may mean {value:g}%, {value:g} cGy or {value:g} Gy: add the unit."
        )


def _reversed(criterion: Criterion, metric: Metric, setting: GoalSetting) -> str:
    """What it asks for, where that is the opposite of what a plan is after."""
    if criterion.sense == "=":
        return ""
    wants_more = (criterion.sense == ">=") != (metric.kind == "CV")
    if metric.is_index:
        is_worse = metric.kind != "CI" and wants_more != (metric.kind == "PCI")
        return "a worse index" if is_worse and not _is_in_range(criterion, setting.criteria) else ""
    dose_gy = _dose_gy(criterion, metric, setting)
    if not setting.is_target:
        return "more dose in an organ" if wants_more and _spares(criterion, metric, setting) else ""
    if _is_in_range(criterion, setting.criteria):
        return ""
    if not wants_more:
        is_cold = dose_gy <= (setting.own_gy or min(setting.levels_gy))
        return "poor coverage of a target" if is_cold and _is_coverage(criterion, metric) else ""
    is_hot = _is_peak(criterion, metric) and dose_gy > max(setting.levels_gy)
    return "a hot spot" if is_hot and not _is_sbrt(setting) else ""


def _spares(criterion: Criterion, metric: Metric, setting: GoalSetting) -> bool:
    """Whether the structure is one to spare. Where its name does not tell, the goal's form does."""
    part = first_part(setting.name, setting.definitions)
    covering_gy = MIN_COVERAGE_PERCENT / 100 * min(setting.levels_gy)
    is_full_dose = _dose_gy(criterion, metric, setting) >= covering_gy
    if name := standard_name(part):
        if not name.startswith(TREATED):  # It is still the target of a whole-organ treatment.
            return not (is_full_dose and _is_coverage(criterion, metric))
    elif re.search(r"(?i)[pcgi]tv|tumou?r|target|boost", part):
        return False
    is_treated = is_full_dose and metric.kind in ("Dmean", "Dmedian", "gEUD")
    return not (is_treated or _is_coverage(criterion, metric))


def _is_coverage(criterion: Criterion, metric: Metric) -> bool:
    if metric.kind == "V":
        return metric.unit == "%" and criterion.value >= MIN_COVERAGE_PERCENT
    is_most = metric.amount_unit == "%" and metric.amount >= MIN_COVERAGE_PERCENT
    return metric.kind == "Dmin" or (metric.kind == "D" and is_most)


def _is_peak(criterion: Criterion, metric: Metric) -> bool:
    volume = criterion.value if metric.kind == "V" else metric.amount
    return metric.kind in ("Dmax", "D", "V") and volume <= MAX_HOT_VOLUME


def _is_in_range(criterion: Criterion, criteria: Sequence[Criterion]) -> bool:
    """Whether it is one end of a range, such as a normalisation's."""
    return any(
        other.metric == criterion.metric
        and other.sense != criterion.sense
        and other.value != criterion.value
        and other.is_met(criterion.value)
        for other in criteria
    )


def _dose_gy(criterion: Criterion, metric: Metric, setting: GoalSetting) -> float:
    dose = criterion.value if metric.is_dose else metric.amount
    return dose * gy_per_unit(metric.dose_unit, setting.own_gy or max(setting.levels_gy))


def _is_sbrt(setting: GoalSetting) -> bool:
    return max(setting.levels_gy) / setting.fractions >= MIN_SBRT_FRACTION_GY
