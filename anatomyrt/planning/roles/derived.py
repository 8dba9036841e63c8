"""The structures that a protocol defines, made from one patient's contours."""

from collections.abc import Mapping
from dataclasses import replace
from functools import reduce

from anatomyrt.errors import Hint, InputError
from anatomyrt.geometry.margins import combined, with_margin
from anatomyrt.geometry.structure import Structure
from anatomyrt.planning.case import Case
from anatomyrt.planning.definitions import (
    Combination,
    Expression,
    Margin,
    operands,
    parse_definition,
)
from anatomyrt.planning.names import TARGET_TYPES, sides_of, standard_name
from anatomyrt.planning.protocol import Protocol, Role
from anatomyrt.planning.roles.levels import level_of, pair_levels
from anatomyrt.planning.roles.organs import (
    BODY,
    AmbiguousNamesError,
    Answers,
    find_body,
    find_organs,
    spelled_as,
)
from anatomyrt.planning.roles.prescription import target_doses


def with_derived(case: Case, protocol: Protocol, answers: Answers | None = None) -> Case:
    """The case with every structure that the protocol defines and the patient's files lack.

    One whose parts are missing is left out, with a note, so its goals are not judged. A second
    call changes nothing. A pair such as Lungs needs no definition: it is made from its two sides.
    """
    pairs = [organ.name for organ in protocol.organs if sides_of(organ.name)]
    if not protocol.derived and not pairs:
        return case
    known = {name: role or None for name, role in (answers or {}).items()}
    maker = _Maker(case, protocol, {n: role for n, role in known.items() if n in case.structures})
    for name in (*maker.definitions, *pairs):
        maker.find(name)
    return replace(maker.case, notes=tuple(dict.fromkeys([*case.notes, *maker.notes])))


class _MissingError(Exception):
    pass


class _Maker:
    def __init__(self, case: Case, protocol: Protocol, answers: Answers) -> None:
        self.case, self._protocol, self._answers = case, protocol, answers
        self.definitions: Mapping[str, str] = {d.name: d.expression for d in protocol.derived}
        self.notes: list[str] = []
        self._roles = {role.name: role for role in (*protocol.targets, *protocol.organs)}
        self._levels = [level.name for level in protocol.targets]
        self._found: dict[str, list[Structure]] = {}
        self._depth_in_targets = 0

    def find(self, name: str) -> list[Structure]:
        """The structures that together are `name`; none if the patient lacks it."""
        if name not in self._found:
            self._found[name] = []  # While it is made, so that nothing is made from itself.
            self._found[name] = self._drawn_or_made(name)
        return self._found[name]

    def _drawn_or_made(self, name: str) -> list[Structure]:
        is_level, definition = name in self._levels, self.definitions.get(name)
        drawn = self._level(name, bool(definition)) if is_level else self._drawn(name)
        if not definition:
            sides = () if drawn else sides_of(name)
            if not (sides and all(self.find(side) for side in sides)):
                return drawn
            definition = " + ".join(sides)
        if drawn:
            if not drawn[0].definition and definition != name:
                self.notes.append(f"{name} is taken as drawn, not made as {definition}.")
            return drawn
        definition = self._less_drawn_tumour(name, definition)
        self._depth_in_targets += is_level
        try:
            made = self._evaluate(parse_definition(definition))
        except _MissingError as error:
            if is_level and not self._is_prescribed_without(name):
                raise InputError(
                    f"{self.case.id} has no {name}, and no {error} to make it from",
                    Hint(
                        f"say which of {', '.join(self.case.structures)} it is",
                        "names",
                        f"NAME={error}",
                    ),
                    Hint("name the target and its dose", "prescription_gy", "NAME=GY"),
                ) from None
            self.notes.append(f"{name} cannot be made: no {error} was found.")
            return []
        finally:
            self._depth_in_targets -= is_level
        structure = Structure(name, made.shape, "PTV" if is_level else "", definition=definition)
        self.case = replace(self.case, structures=self.case.structures | {name: structure})
        how = "" if definition == name else f" as {definition}"
        self.notes.append(f"{name} was made{how}: {structure.volume_cc:.1f} cc.")
        return [structure] if structure.volume_cc else []

    def _less_drawn_tumour(self, name: str, definition: str) -> str:
        """An organ less a missing CTV or ITV is taken less the GTV, so no hot part is left out."""
        role = self._roles.get(name)
        if not role or role.dose_gy or role.level:
            return definition
        match parse_definition(definition):
            case Combination(str(organ), "-", str(tumour)) if standard_name(tumour) in (
                "CTV",
                "ITV",
            ):
                if (
                    standard_name(organ) in TARGET_TYPES
                    or self.find(tumour)
                    or not self.find("GTV")
                ):
                    return definition
                self.notes.append(f"There is no {tumour}, so {name} leaves out only the GTV.")
                return f'"{organ}" - GTV' if set(organ) & set("+-&") else f"{organ} - GTV"
        return definition

    def _evaluate(self, expression: Expression) -> Structure:
        if isinstance(expression, str):
            if not (parts := self.find(expression)):
                raise _MissingError(expression)
            return reduce(lambda a, b: combined(a, "+", b), parts)
        if isinstance(expression, Margin):
            return with_margin(self._evaluate(expression.of), expression.margins_mm)
        first = self._evaluate(expression.first)
        operator, second = expression.operator, expression.second
        if operator != "&" and all(
            n in self._levels and not self.find(n) for n in operands(second)
        ):
            return first  # This patient has no such boost.
        return combined(first, operator, self._evaluate(second))

    def _is_prescribed_without(self, name: str) -> bool:
        """Whether the stated prescription is for other targets, so this level does not apply."""
        stated = self.case.prescription_gy
        return name not in stated and any(target in self.case.structures for target in stated)

    def _level(self, name: str, is_defined: bool) -> list[Structure]:
        """A level's targets: those prescribed its dose, or else those with its name."""
        structures = self.case.structures
        if is_defined or self._depth_in_targets:
            doses = {n: gy for n, gy in self.case.prescription_gy.items() if n in structures}
            # A dose stated for a CTV is the dose of the PTV that the protocol makes from it.
            doses = {n: gy for n, gy in doses.items() if standard_name(n) not in TARGET_TYPES[1:]}
        else:
            for level in self._levels:
                if level in self.definitions:
                    self.find(level)
            structures = self.case.structures
            doses = target_doses(self.case, self._protocol, self._answers)
        fractions = self.case.fractions or self._protocol.fractions
        levels = pair_levels(doses, fractions, self._protocol)[0] if doses else {}
        own = [n for n, role in levels.items() if level_of(role.name) == name]
        drawn = [n for n, each in structures.items() if n not in doses and each.volume_cc]
        own = own or spelled_as(drawn, self._roles[name], self._answers)
        return [structures[n] for n in own]

    def _drawn(self, name: str) -> list[Structure]:
        case, role = self.case, self._roles.get(name, Role(name))
        names = [n for n, each in case.structures.items() if n == name or not each.definition]
        if name in names and case.structures[name].definition:
            return [case.structures[name]] if case.structures[name].volume_cc else []
        if standard_name(name) == BODY:
            body = find_body(case, names, self._answers)
            return [case.structures[body]] if body else []
        try:
            found = list(find_organs(case, names, [role], self._answers).values())
        except AmbiguousNamesError as error:
            found = list(error.questions)
            # Several structures are one operand only where the user says so of each.
            if not all(self._answers.get(each) == name for each in found):
                raise
        return [case.structures[each] for each in found]
