"""Accounting for the structures that look like targets and have no prescription."""

import re
from collections.abc import Mapping, Sequence

import numpy as np

from anatomyrt.geometry.structure import Structure
from anatomyrt.planning.case import Case
from anatomyrt.planning.names import TARGET_TYPES, possible_names, standard_name
from anatomyrt.planning.protocol import Protocol

MIN_SHARE_INSIDE = 0.9
"""A structure with this share of its volume in others lies within them. It allows for a PTV that
is cropped from the skin, and for the voxels of a mask."""
MIN_AID_SHARE_INSIDE = 0.5
"""A planning aid with less of its volume in the prescribed targets was made from another one."""
SAMPLES = 2000  # Measure a share to about 1%.
HELPER_KINDS = ("CONTROL", "AVOIDANCE")
"""The RT ROI Interpreted Types of a structure that is drawn only for an optimiser."""
_TARGET_WORD = re.compile(
    r"(?i)[pcgi]tv|(?<![a-z])(?:[pcgi][\W_]t[\W_]v|[tz]v(?![a-z])|target|ziel|doelvol|cible)"
)
_AID_PREFIX = re.compile(r"(?i)^(?:z+|x+|opti?|eval)[\W_]*")
_SURROUNDS = re.compile(r"(?i)(?:(?<![a-y])|(?<=tv))(?:ring|rind|shell|avoid|anillo|anneau|anello)")
_EXCLUDES = re.compile(
    r"(?i)(?:[a-z]{2}[\s_]*[-–]|!|minus|sub|not?|non|out|outside|ohne|sans|hors|excl?)[\s_]*$"
)
_MARGIN = re.compile(r"(?i)\+|\d[\s_]*[mc]m|exp|margin|plus|prv")
_NUMBER = re.compile(r"(?i)(?<![\d.,])(?<!ROI )(\d+(?:[.,p]\d+)?)(?![\d.,]|\s*(?:mm|cm|%))")
_PHASE = re.compile(r"_c\d0$")  # A breathing phase, as TCIA's 4D-Lung names its contours.
_BOOST = re.compile(r"(?i)boost|(?<![a-z])sib(?![a-z])")


def account_for_targets(
    case: Case,
    names: Sequence[str],
    prescription_gy: Mapping[str, float],
    protocol: Protocol,
) -> tuple[list[str], list[str]]:
    """Those of `names` that may need a dose of their own, and a note on every likely target."""
    spellings = {s.casefold() for level in protocol.targets for s in (level.name, *level.aliases)}
    unprescribed: list[str] = []
    others: list[str] = []
    within = []
    for name in names:
        structure = case.structures[name]
        kind = "PTV" if name.casefold() in spellings else _target_type(structure)
        is_made = structure.definition or structure.kind in HELPER_KINDS
        if not kind or (is_made and name.casefold() not in spellings):
            continue
        if kind == "aid":
            is_target = structure.volume_cc and _is_of_another_target(case, name, prescription_gy)
            (unprescribed if is_target else others).append(name)
        elif not (structure.volume_cc or structure.problem):
            others.append(name)
        elif not structure.problem and _is_prescribed_for(case, structure, kind, prescription_gy):
            within.append(name)
        else:
            unprescribed.append(name)
    notes = [
        f"{name} has no prescription, so it is not a target." for name in (*unprescribed, *others)
    ]
    if within:
        notes.append(
            f"Within the prescribed targets, with no dose of their own: {', '.join(within)}."
        )
    return unprescribed, notes


def names_other_dose(name: str, dose_gy: float) -> bool:
    """Whether a name such as PTV45 or PTV_4500 states a dose, and not this one."""
    doses = doses_in(name)
    return bool(doses) and not any(abs(gy - dose_gy) < 0.5 for gy in doses)


def doses_in(name: str) -> list[float]:
    """In Gy. A margin, a percentage, a phase or a repeated name's ROI number is no dose."""
    numbers = [float(re.sub("[,pP]", ".", n)) for n in _NUMBER.findall(_PHASE.sub("", name))]
    doses = [n / 100 if n >= 1000 else n / 10 if n > 200 else n for n in numbers]
    return [gy for gy in doses if 10 <= gy <= 200]


def _target_type(structure: Structure) -> str:
    """PTV, CTV, GTV or ITV; "aid" for a name that only mentions a target; otherwise empty."""
    name = structure.name
    meanings = [standard_name(name), *possible_names(name)]
    if kind := next((each for each in meanings if each in TARGET_TYPES), None):
        return kind
    if re.search("(?i)[pcgi]tv", name):
        return "aid"
    if _BOOST.search(name):
        return "PTV"
    if structure.kind in TARGET_TYPES:
        return structure.kind
    return "aid" if _TARGET_WORD.search(name) else ""


def _is_of_another_target(case: Case, name: str, prescription_gy: Mapping[str, float]) -> bool:
    """Whether a name such as zPTV_4800 or PTV_LN_opt stands for a target with no prescription."""
    structure, before = case.structures[name], _AID_PREFIX.sub("", _TARGET_WORD.split(name)[0])
    if _SURROUNDS.search(name) or _EXCLUDES.search(before):
        return False
    if organ := standard_name(before):  # Rectum_PTV is part of the rectum; Prostate_PTV is not.
        drawn = [each for other, each in case.structures.items() if standard_name(other) == organ]
        if lies_within(structure, drawn):
            return False
    share = share_inside(structure, [case.structures[target] for target in prescription_gy])
    if _MARGIN.search(name):
        return not share
    is_other_dose = all(names_other_dose(name, gy) for gy in prescription_gy.values())
    return is_other_dose or share < MIN_AID_SHARE_INSIDE


def _is_prescribed_for(
    case: Case, structure: Structure, kind: str, prescription_gy: Mapping[str, float]
) -> bool:
    """Whether the prescription leaves no doubt about this structure's dose."""
    targets = {name: case.structures[name] for name in prescription_gy}
    if doses := doses_in(structure.name):
        # In a name such as Tumour_40, a number that is below the dose round it is a label.
        is_dose = kind == "PTV" or _TARGET_WORD.search(structure.name)
        if is_dose and all(names_other_dose(structure.name, gy) for gy in prescription_gy.values()):
            return False
        enough = [t for name, t in targets.items() if prescription_gy[name] > min(doses) - 0.5]
        return lies_within(structure, enough)
    if not lies_within(structure, list(targets.values())):
        return False
    if kind != "PTV" and not _BOOST.search(structure.name):
        return True
    # A PTV inside another may be a boost, unless it is only a copy or the sum of prescribed ones.
    parts = [target for target in targets.values() if lies_within(target, [structure])]
    return lies_within(structure, parts)


def lies_within(structure: Structure, others: Sequence[Structure]) -> bool:
    return share_inside(structure, others) >= MIN_SHARE_INSIDE


def share_inside(structure: Structure, others: Sequence[Structure]) -> float:
    """Of the structure's volume, in the union of the others."""
    points, volumes = structure.sample(SAMPLES)
    inside = np.zeros(len(points), bool)
    for other in others:
        inside |= other.contains(points)
    return float(volumes[inside].sum() / volumes.sum()) if len(points) else 0.0
