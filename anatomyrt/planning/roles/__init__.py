"""Which of a patient's structures play the protocol's roles, and the limits that result."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TypeVar

from anatomyrt.dose.dvh.goals import TABLE, Criterion, Goal, Objective
from anatomyrt.dose.dvh.spillage import at_volume
from anatomyrt.errors import Hint, InputError
from anatomyrt.planning.case import Case
from anatomyrt.planning.names import standard_name
from anatomyrt.planning.protocol import TARGETS, Protocol, Ring, Role
from anatomyrt.planning.roles.derived import with_derived
from anatomyrt.planning.roles.levels import level_of, pair_levels
from anatomyrt.planning.roles.likely_targets import account_for_targets, names_other_dose
from anatomyrt.planning.roles.organs import (
    BODY,
    AmbiguousNamesError,
    Answers,
    check_answers,
    find_body,
    find_organs,
    spelled_as,
    unreadable_organs,
)
from anatomyrt.planning.roles.prescription import GIVE_DOSES, WHOLE_PLAN, doses_text, target_doses

__all__ = [
    "BODY",
    "GIVE_DOSES",
    "WHOLE_PLAN",
    "AmbiguousNamesError",
    "Answers",
    "Roles",
    "apply_protocol",
    "assign_roles",
    "check_answers",
    "check_not_applicable",
    "doses_text",
    "level_of",
    "require_prescribed",
    "target_doses",
    "with_derived",
]

AnyCriterion = TypeVar("AnyCriterion", bound=Criterion)


@dataclass(frozen=True)
class Roles:
    """A protocol as it applies to one patient, under the patient's own structure names."""

    targets: dict[str, str]
    """The structure name of each target role, highest dose first."""
    organs: dict[str, str]
    """The structure name of each organ role that was found."""
    prescription_gy: dict[str, float]
    """By structure name."""
    fractions: int
    body: str | None = None
    objectives: tuple[Objective, ...] = ()
    """The protocol's. A target's doses are scaled to the prescription; an organ's never are."""
    goals: tuple[Goal, ...] = ()
    rings: tuple[Ring, ...] = ()
    notes: tuple[str, ...] = ()
    missing_goals: tuple[Goal, ...] = ()
    """The goals of roles that no structure plays, under the roles' names."""
    other_prescription: str = ""
    """Why none of the protocol's limits holds for this prescription, if so."""
    unjudged: dict[str, str] = field(default_factory=dict)
    """The same for one target whose dose is none of the protocol's, or one unreadable organ."""
    unprescribed: tuple[str, ...] = ()
    """Structures that look like targets, and that the prescription does not account for."""
    not_applicable: tuple[str, ...] = ()
    """Roles or structures whose limits the user sets aside where they cannot be judged."""
    assumed: tuple[str, ...] = ()
    """Warnings for every output: what the protocol supplies, is scaled to, or may have wrong."""
    shared_gy: dict[str, float] = field(default_factory=dict)
    """The prescription of each structure that shares a level's, such as a CTV."""

    @property
    def names(self) -> dict[str, str]:
        """The structure name of each target and organ role."""
        return self.targets | self.organs

    @property
    def warnings(self) -> list[str]:
        """What was assumed, and what the user set aside."""
        waived = f"Not applicable, as the user states: {', '.join(self.not_applicable)}."
        return [*self.assumed, waived] if self.not_applicable else list(self.assumed)

    @property
    def levels_gy(self) -> dict[str, float]:
        """The prescription by target role."""
        return {role: self.prescription_gy[name] for role, name in self.targets.items()}

    @property
    def has_protocol_levels(self) -> bool:
        return self.unjudged.keys().isdisjoint(self.prescription_gy)

    @property
    def top_dose_gy(self) -> float:
        return max(self.prescription_gy.values())


def assign_roles(
    case: Case,
    protocol: Protocol,
    answers: Answers | None = None,
    not_applicable: Sequence[str] = (),
) -> Roles:
    """The targets are the prescribed structures; organs are found by name.

    A case with no prescription takes the protocol's, which `assumed` and the notes then say.
    """
    known = answers or {}
    answers = {name: known[name] or None for name in case.structures if name in known}
    check_not_applicable(not_applicable, [*protocol.role_names, *case.structures])
    prescription = target_doses(case, protocol, answers)
    others = [name for name in case.structures if name not in prescription]
    organs = find_organs(case, others, protocol.organs, answers)
    outlines = [organ.name for organ in protocol.organs if standard_name(organ.name) == BODY]
    others = [n for n in others if n not in {organs[o] for o in organs if o not in outlines}]
    body = find_body(case, others, answers)
    organs = dict.fromkeys(outlines[:1], body) | organs if body else organs
    volumes_cc = {n: case.structures[n].volume_cc for n in (*prescription, *organs.values())}
    fractions = case.fractions or protocol.fractions
    roles = apply_protocol(protocol, prescription, organs, fractions, body, volumes_cc=volumes_cc)
    assumed = []
    if not case.prescription_gy and not case.untied_gy:
        doses = doses_text(roles.prescription_gy)
        assumed.append(f"The case states no prescription, so the protocol's is used: {doses}.")
    if case.fractions is None:
        assumed.append(
            f"The case states no fractions, so the protocol's {protocol.fractions} apply."
        )
    assumed += roles.assumed
    # A level that a stated prescription leaves out does not apply. Any other must be found.
    expected = [
        t for t in protocol.targets if t.name in case.prescription_gy or not case.prescription_gy
    ]
    lacking = [t for t in expected if t.name not in {*roles.targets, *prescription}]
    likely, notes = account_for_targets(case, others, prescription, protocol)
    # An answer may date from another patient, so it is shown with what the user set aside.
    waived = [*not_applicable, *(name for name in likely if answers.get(name, name) is None)]
    notes += [f"No {o.name} was found." for o in protocol.organs if o.name not in organs]
    # A library stores the notes, which must not outlast a correction of its protocol.
    about_case = [note for note in assumed if note not in _slip_warnings(protocol)]
    return replace(
        roles,
        notes=(*about_case, *notes),
        missing_goals=(*(goal for t in lacking for goal in t.goals), *roles.missing_goals),
        unjudged=roles.unjudged | unreadable_organs(case, protocol, organs, answers),
        unprescribed=tuple(name for name in likely if name not in waived),
        not_applicable=tuple(dict.fromkeys(waived)),
        assumed=tuple(assumed),
    )


def apply_protocol(
    protocol: Protocol,
    prescription_gy: Mapping[str, float],
    organs: Mapping[str, str],
    fractions: int,
    body: str | None = None,
    targets: Mapping[str, str] | None = None,
    volumes_cc: Mapping[str, float] | None = None,
) -> Roles:
    """The protocol for a patient whose targets and organs are known.

    `targets` gives the structure name of each target role, where that was settled earlier.
    An objective on a cold volume in cc, or a goal from a table, is left out unless `volumes_cc`
    has its structure.
    """
    levels, unmatched = pair_levels(prescription_gy, fractions, protocol)
    if targets:
        by_name = {level.name: level for level in protocol.targets}
        levels = {
            name: replace(by_name.get(role) or by_name[level_of(role)], name=role)
            for role, name in targets.items()
        }
    top = max(prescription_gy, key=prescription_gy.__getitem__)
    by_level = {role.name: name for name, role in levels.items()}
    present = [o for o in protocol.organs if o.name in organs]
    # The target whose prescription each structure shares. An organ's limits are never scaled.
    shared = {name: name for name in levels}
    shared |= {organs[o.name]: by_level[o.level] for o in present if o.level in by_level}
    applying = [o for o in protocol.organs if not o.level or o.level in by_level]
    # A CTV that is prescribed is the target, and keeps its own goals too.
    places = {o.name: n for o in applying if o.level for n in spelled_as([*levels], o, {})}
    places.update(organs)
    played = [*levels.items(), *((places[o.name], o) for o in applying if o.name in places)]

    def own(criterion: AnyCriterion, name: str) -> AnyCriterion:
        dose_gy = prescription_gy[shared.get(name, top)]
        factor = dose_gy / levels[shared[name]].dose_gy if name in shared else 1.0
        return replace(criterion.scaled(factor).absolute(dose_gy, fractions), structure=name)

    objectives = [own(o, name) for name, role in played for o in role.objectives]
    volumes = volumes_cc or {}
    goals = [
        own(at_volume(goal, volumes.get(name, 0)), name)
        for name, role in played
        for goal in role.goals
        if name in volumes or goal.written != TABLE
    ]
    ring_scale = prescription_gy[top] / protocol.targets[0].dose_gy
    other_prescription = ""
    if len(unmatched) == len(prescription_gy):
        other_prescription = (
            f"The protocol's limits are for {levels[top].dose_gy:g} Gy in {protocol.fractions} "
            f"fractions, not for {prescription_gy[top]:g} Gy in {fractions}."
        )
    return Roles(
        targets={role.name: name for name, role in levels.items()},
        organs=dict(organs),
        prescription_gy={name: float(prescription_gy[name]) for name in levels},
        fractions=fractions,
        body=body,
        objectives=tuple(filter(None, (o.plain(volumes.get(o.structure, 0)) for o in objectives))),
        goals=tuple(goals),
        rings=tuple(
            replace(ring, max_gy=ring.max_gy * ring_scale)
            if ring.around == TARGETS
            else replace(ring, around=organs[ring.around])
            for ring in protocol.rings
            if ring.around in (TARGETS, *organs)
        ),
        missing_goals=tuple(g for o in applying if o.name not in places for g in o.goals),
        shared_gy={n: prescription_gy[target] for n, target in shared.items() if n != target},
        other_prescription=other_prescription,
        unjudged={
            name: f"The protocol has no level for the {prescription_gy[target]:g} Gy of {target}."
            for name, target in shared.items()
            if target in unmatched
        },
        assumed=(*_slip_warnings(protocol), *_target_warnings(prescription_gy, levels)),
    )


def _slip_warnings(protocol: Protocol) -> list[str]:
    return [f"Check the protocol's goal for {slip}" for slip in protocol.slips]


def _target_warnings(
    prescription_gy: Mapping[str, float], levels: Mapping[str, Role]
) -> Iterator[str]:
    for name, level in levels.items():
        dose_gy = prescription_gy[name]
        if not math.isclose(dose_gy, level.dose_gy):
            yield (
                f"The protocol's limits and objectives for {name} are scaled from "
                f"{level.dose_gy:g} Gy to {dose_gy:g} Gy."
            )
        if names_other_dose(name, dose_gy):
            yield f"{name} is prescribed {dose_gy:g} Gy, although its name states another dose."


def require_prescribed(roles: Roles) -> None:
    """Ask about a structure that may be a target, since the answer changes the plan."""
    if roles.unprescribed:
        name, known = roles.unprescribed[0], doses_text(roles.prescription_gy)
        raise InputError(
            f"No dose is prescribed to {' or '.join(roles.unprescribed)}, which may be a target",
            Hint(f"give its dose, and repeat {known},", "prescription_gy", f"{name}=GY"),
            Hint("say that this plan gives it no dose of its own", "not_applicable", name),
        )


def check_not_applicable(not_applicable: Sequence[str], known: Sequence[str]) -> None:
    for name in not_applicable:
        if name not in known:
            raise InputError(
                f"{name} is no role or structure, so it cannot be set aside as not applicable: "
                f"choose from {', '.join(dict.fromkeys(known))}."
            )
