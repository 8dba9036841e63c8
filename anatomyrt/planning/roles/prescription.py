"""Which of a patient's structures are the targets, and the dose of each."""

from collections.abc import Mapping
from itertools import permutations

from anatomyrt.errors import Hint, InputError
from anatomyrt.planning.case import Case
from anatomyrt.planning.names import TARGET_TYPES, standard_name
from anatomyrt.planning.protocol import Protocol
from anatomyrt.planning.roles.likely_targets import lies_within, names_other_dose, share_inside
from anatomyrt.planning.roles.organs import AmbiguousNamesError, Answers, spelled_as

WHOLE_PLAN = "(plan)"
"""The key of a prescription that names no target."""
MAX_SHARED = 0.25
"""Of a target's volume, with another of its level. More may be two drafts of one. Our choice."""
GIVE_DOSES = Hint("give each target's dose", "prescription_gy", "NAME=GY")


def target_doses(case: Case, protocol: Protocol, answers: Answers) -> dict[str, float]:
    """The dose of each target, under the patient's names."""
    doses = {name: float(gy) for name, gy in _doses_by_target(case, protocol, answers).items()}
    _require_consistent(case, doses)
    return doses


def doses_text(prescription_gy: Mapping[str, float]) -> str:
    return ", ".join(f"{name} {gy:g} Gy" for name, gy in prescription_gy.items())


def _doses_by_target(case: Case, protocol: Protocol, answers: Answers) -> dict[str, float]:
    stated = _moved_to_derived(case, protocol)
    whole = stated.pop(WHOLE_PLAN, None)
    doses = {name: gy for name, gy in stated.items() if name in case.structures}
    others = [name for name in case.structures if name not in doses]
    levels = {role.name: role.dose_gy for role in protocol.targets}
    if unknown := [name for name in stated if name not in doses and name not in levels]:
        raise InputError(
            f"{case.id} has no {unknown[0]} to prescribe to",
            Hint(f"choose from {', '.join(case.structures)}", "prescription_gy"),
        )
    for name in doses:
        if problem := case.structures[name].problem:
            raise InputError(f"The target {name} of {case.id} cannot be read: {problem}")
    if empty := [name for name in doses if case.structures[name].volume_cc <= 0]:
        raise InputError(f"The target {empty[0]} of {case.id} is empty: contour it first.")

    if stated and len(doses) == len(stated):
        return doses
    named = _find_targets(case, others, protocol, answers, sole=not doses)
    if stated:
        doses |= {name: stated[role] for name, role in named.items() if role in stated}
    elif whole is None:
        for name, role in named.items():
            _refuse_other_dose(name, levels[role])
            doses[name] = levels[role]
    elif len(set(named.values())) > 1:
        raise InputError(
            f"{case.id} has one prescription for {' and '.join(named)}",
            Hint("give each its own", "prescription_gy", "NAME=GY"),
        )
    else:
        doses = dict.fromkeys(named, whole)
    if not doses:
        raise InputError(
            f"{case.id} has no target such as {' or '.join(levels)}, or it is empty",
            Hint("name the target and its dose", "prescription_gy", "NAME=GY"),
        )
    return doses


def _moved_to_derived(case: Case, protocol: Protocol) -> dict[str, float]:
    """A dose stated for a CTV, GTV or ITV is the dose of the PTV that was made round it.

    Of several within one PTV, the lowest is the PTV's, and the others are boosts.
    """
    stated = dict(case.prescription_gy)
    made = [case.structures.get(level.name) for level in protocol.targets]
    for target in (each for each in made if each and each.definition):
        inner = [n for n in stated if n in case.structures and standard_name(n) in TARGET_TYPES[1:]]
        for name in sorted(inner, key=stated.__getitem__):
            if target.name not in stated and lies_within(case.structures[name], [target]):
                stated[target.name] = stated.pop(name)
    return stated


def _require_consistent(case: Case, prescription_gy: Mapping[str, float]) -> None:
    """The protocol may stand in only where the files state nothing else."""
    stated, used = ({round(gy, 2) for gy in d} for d in (case.untied_gy, prescription_gy.values()))
    if stated and (case.prescription_gy or stated != used):
        raise InputError(
            f"The files of {case.id} state {', '.join(f'{gy:g}' for gy in case.untied_gy)} Gy, but "
            "not for which target",
            GIVE_DOSES,
        )
    ranges = () if stated or case.prescription_gy else case.target_ranges_gy
    for low, high in ranges:
        if not any(round(low, 2) <= gy <= round(high, 2) for gy in used):
            raise InputError(
                f"The plan of {case.id} states no prescription, and its bounds on a target's dose "
                f"suggest {low:.3g} to {high:.3g} Gy, not the protocol's "
                f"{doses_text(prescription_gy)}",
                GIVE_DOSES,
            )
    if case.fractions is None and case.phase_fractions:
        raise InputError(
            f"The files of {case.id} state {' and '.join(map(str, case.phase_fractions))} "
            "fractions, which may not be the whole course",
            Hint("give its number", "fractions"),
        )


def _find_targets(
    case: Case, names: list[str], protocol: Protocol, answers: Answers, sole: bool
) -> dict[str, str]:
    """Each target's level, by name; failing that, and if `sole`, the patient's only PTV.

    Several targets share a level if each has one of its names and none overlaps another.
    """
    drawn = [name for name in names if case.structures[name].volume_cc > 0]
    found = {role.name: spelled_as(drawn, role, answers) for role in protocol.targets}
    apart = [role for role, own in found.items() if _are_apart(case, own)]
    if sole and not any(found.values()):
        apart = []
        found[protocol.targets[0].name] = [
            name for name in drawn if name not in answers and standard_name(name) == "PTV"
        ]
    several = {role: own for role, own in found.items() if len(own) > 1 and role not in apart}
    if questions := {name: [role] for role, own in several.items() for name in own}:
        raise AmbiguousNamesError(questions)
    return {name: role for role, own in found.items() for name in own}


def _are_apart(case: Case, names: list[str]) -> bool:
    pairs = permutations([case.structures[name] for name in names], 2)
    return all(share_inside(first, [second]) < MAX_SHARED for first, second in pairs)


def _refuse_other_dose(name: str, dose_gy: float) -> None:
    """PTV45 must not silently be given a protocol's 50 Gy."""
    if names_other_dose(name, dose_gy):
        raise InputError(
            f"{name} has no prescription, and its name disagrees with the protocol's "
            f"{dose_gy:g} Gy",
            Hint("give its dose", "prescription_gy", f"{name}=GY"),
        )
