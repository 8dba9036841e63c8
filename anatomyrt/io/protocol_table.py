"""A protocol as rows of goals: a clinic's spreadsheet, and the panel's editor."""

import re
import tomllib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from anatomyrt.arguments import checked
from anatomyrt.dose.dvh.grammar import parse_protocol_goal
from anatomyrt.dose.dvh.metrics import Metric, tidy
from anatomyrt.errors import Hint, InputError
from anatomyrt.io.protocol_file import (
    Mistake,
    Mistakes,
    ProtocolError,
    find_slips,
    level_dose,
    objective_of,
    parse_protocol,
    protocol_text,
    require_sensible,
    role_tables,
    whole_fractions,
)
from anatomyrt.io.tables import CsvTable, column_key, read_table
from anatomyrt.planning.definitions import implied_definition, operands, parse_definition
from anatomyrt.planning.names import standard_name
from anatomyrt.planning.protocol import Protocol
from anatomyrt.planning.roles import BODY, WHOLE_PLAN
from anatomyrt.planning.roles.likely_targets import doses_in, names_other_dose
from anatomyrt.planning.slips import TARGET_WORD, first_part, is_target_like

PRIORITIES = {"Hard": "hard_limits", "Goal": "goals", "Objective": "objectives"}
_PRIORITY_WORDS = {
    "Hard": "hard hardlimit hardconstraint mandatory required",
    "Goal": "goal soft softconstraint optimal ideal aim",
    "Objective": "objective",
}
_COLUMNS = {
    "structure": "structure",
    "goal": "goal",
    "priority": "priority",
    "variation": "(?:acceptable|minor)?(?:variation|deviation)(?:acceptable)?|acceptable",
    "definition": "definition|definedas|derivedfrom",
    "prescription": "(?:prescription|rx)(?:gy)?",
    "weight": "weight",
}


@checked
@dataclass(frozen=True)
class GoalRow:
    """One row of a protocol's table. Every cell is text, as it was typed."""

    structure: str
    """Its name. One such as "Lungs - GTV" or "PTV = CTV + 7 mm" also defines it."""
    goal: str = ""
    """Such as "V95% >= 98%". It may be empty where the row only defines or prescribes."""
    priority: str = "Goal"
    """"Hard", "Goal", or "Objective" for a term of the optimiser."""
    variation: str = ""
    """A looser value that is still acceptable."""
    definition: str = ""
    """How the structure is made for a patient who lacks it, such as "CTV + 7 mm"."""
    prescription: str = ""
    """A dose level's dose, in Gy unless it says cGy. It makes the structure a target."""
    weight: str = ""
    """An objective's."""


def read_goal_table(
    path: Path, prescription_gy: Mapping[str, float], fractions: int | None
) -> Protocol:
    """A protocol named after the file. Columns that play no part are listed in a comment."""
    table = read_table(path, ["Structure", "Goal"])
    rows, found = table_rows(table), _columns(table)
    places = [f"line {line}" for line in table.lines]
    document = _document(rows, prescription_gy, fractions, {"name": path.stem}, places, path.name)
    unread = " ".join(", ".join(c for c in table.columns if c and c not in found.values()).split())
    comment = f"# Columns that were not read: {unread!r}\n" if unread else ""
    return parse_protocol(comment + protocol_text(document), path.name)


def table_rows(table: CsvTable) -> list[GoalRow]:
    """A spreadsheet's rows as they were typed, with any mistakes."""
    cells = {key: table.text(column) for key, column in _columns(table).items() if column}
    rows = [
        GoalRow(**{key: " ".join(column[n].split()) for key, column in cells.items()})
        for n in range(len(table.rows))
    ]
    for n in range(1, len(rows)):  # Merged cells are saved as one name, then empty cells.
        rows[n] = replace(rows[n], structure=rows[n].structure or rows[n - 1].structure)
    return rows


def rows_of(protocol: Protocol) -> list[GoalRow]:
    """Its goals, objectives and definitions, as its file spells them."""
    document, rows = tomllib.loads(protocol.text), []
    definitions = dict(document.get("structures", {}))
    for name, role in role_tables(document).items():
        own = [
            _row(name, priority, item)
            for priority, key in PRIORITIES.items()
            for item in role.get(key, ())
        ]
        first, *others = own or [GoalRow(name)]
        dose = f"{role['dose_gy']:g}" if "dose_gy" in role else ""
        rows += [replace(first, definition=definitions.pop(name, ""), prescription=dose), *others]
    return rows + [GoalRow(name, definition=text) for name, text in definitions.items()]


def protocol_of(
    rows: Sequence[GoalRow],
    prescription_gy: Mapping[str, float],
    fractions: int | None,
    name: str = "",
    base: Protocol | None = None,
) -> Protocol:
    """`base` gives what a table has no place for: beams, rings, aliases and the match's grid."""
    kept = tomllib.loads(base.text) if base else {}
    kept["name"] = name or kept.get("name", "protocol")
    places = [f"row {n + 1}" for n in range(len(rows))]
    document = _document(rows, prescription_gy, fractions, kept, places, kept["name"])
    protocol = parse_protocol(protocol_text(document), kept["name"])
    return base if base and protocol == base else protocol


def _columns(table: CsvTable) -> dict[str, str | None]:
    return {
        key: next((c for c in table.columns if re.fullmatch(pattern, column_key(c))), None)
        for key, pattern in _COLUMNS.items()
    }


def _row(name: str, priority: str, item: Any) -> GoalRow:
    if isinstance(item, dict):
        aim = item["aim"]
        aim = re.sub(r"(?i)eud(?!\s*\()", rf"\g<0>(a={item['a']:g})", aim) if "a" in item else aim
        return GoalRow(name, aim, priority, weight=f"{item.get('weight', 1):g}")
    if found := re.fullmatch(r"(.*(?:[<>≤≥]|at least|at most).*\S) \(([^()]*)\)", item):
        return GoalRow(name, found[1], priority, found[2])
    return GoalRow(name, item, priority)


def _document(
    rows: Sequence[GoalRow],
    prescription_gy: Mapping[str, float],
    fractions: int | None,
    kept: dict[str, Any],
    places: Sequence[str],
    source: str,
) -> dict[str, Any]:
    """What the protocol's file holds; or every mistake in the rows."""
    if (fractions := fractions or kept.get("fractions")) is None:
        raise InputError("A table of goals states no fractions", Hint("give them", "fractions"))
    mistakes = Mistakes()
    with mistakes.noted():
        whole_fractions(fractions)
    used = _named(rows)
    definitions: dict[str, str] = {}
    doses: dict[str, float] = {}
    for n, row in used.items():
        with mistakes.noted(places[n], n):
            _take_structure(row, definitions, doses)
    names = list(dict.fromkeys(row.structure for row in used.values() if row.structure))
    with_goals = [
        name for name in names if any(r.goal for r in used.values() if r.structure == name)
    ]
    try:
        known = doses = _levels(names, definitions, doses, prescription_gy)
    except InputError:
        if not mistakes and not _has_mistakes(used):
            raise
        # The rows' own mistakes are listed first, and any dose will do to find them.
        known, doses = {}, {name: 1 for name in names if TARGET_WORD.match(name)}
    earlier = role_tables(kept)
    roles: dict[str, dict[str, Any]] = {
        name: {"dose_gy": gy} | _carried(earlier, name, "aliases") for name, gy in doses.items()
    }
    for name in (n for n in names if n not in doses and (n in with_goals or n not in definitions)):
        roles[name] = _carried(earlier, name, "aliases", "personalised", "level")
        if name not in earlier or roles[name].get("level", next(iter(doses), "")) not in doses:
            level = _shared_level(name, definitions, doses)
            is_spared = not is_target_like(name, definitions) and standard_name(name) != BODY
            roles[name] = {"level": level} if level else {"personalised": is_spared}
    rows_with: dict[tuple[str, str], int] = {}
    for n, row in used.items():
        if row.structure and (row.goal or row.variation):
            with mistakes.noted(f"{places[n]}, {row.structure}", n):
                text = _take_goal(row, roles.setdefault(row.structure, {}), definitions)
                rows_with.setdefault((row.structure, text), n)
    settings = {k: v for k, v in kept.items() if k not in ("structures", "targets", "organs")}
    tables = {
        "structures": definitions,
        "targets": {name: roles[name] for name in doses},
        "organs": {name: role for name, role in roles.items() if name not in doses},
    }
    document = settings | {"fractions": fractions} | {k: t for k, t in tables.items() if t}
    for name, text, error in find_slips(document) if known else ():
        n = rows_with[name, text]
        mistakes.append(Mistake(f"{places[n]}, {name}: {error}", n))
    if mistakes:
        raise ProtocolError(source, sorted(mistakes, key=lambda mistake: mistake.row or 0))
    return document


def _named(rows: Sequence[GoalRow]) -> dict[int, GoalRow]:
    """By place, without empty rows, and with one spelling of each name."""
    spellings: dict[str, str] = {}
    named = {}
    for n, row in enumerate(rows):
        name, _, inline = (part.strip() for part in row.structure.partition("="))
        if name or row.goal.strip() or row.definition.strip():
            name = spellings.setdefault(name.casefold(), name)
            definition = row.definition.strip() or inline
            named[n] = replace(row, structure=name, goal=row.goal.strip(), definition=definition)
    return named


def _take_structure(row: GoalRow, definitions: dict[str, str], doses: dict[str, float]) -> None:
    name = row.structure
    if not name:
        raise ValueError("it names no structure")
    if row.definition:
        if name in operands(parse_definition(row.definition)):
            raise ValueError(f"{name} is defined by itself: give the result another name")
        if definitions.setdefault(name, row.definition) != row.definition:
            raise ValueError(f"{name} has two definitions: keep one")
    if row.prescription.strip():
        found = re.fullmatch(r"(\d+\.?\d*)(gy|cgy)?", tidy(row.prescription))
        dose_gy = level_dose(found and float(found[1]) / (100 if found[2] == "cgy" else 1), name)
        if doses.setdefault(name, dose_gy) != dose_gy:
            raise ValueError(f"{name} has two prescriptions: keep one")


def _take_goal(row: GoalRow, role: dict[str, Any], definitions: Mapping[str, str]) -> str:
    word = column_key(row.priority) or "goal"
    priority = next((p for p, words in _PRIORITY_WORDS.items() if word in words.split()), None)
    variation = "" if column_key(row.variation) in ("", "na", "none") else row.variation.strip(" -")
    text = f"{row.goal} ({variation})" if variation else row.goal
    item: Any = text
    if priority == "Objective":
        item = {"aim": text, "weight": float(tidy(row.weight) or 1)}
    criterion = objective_of("", item) if priority == "Objective" else parse_protocol_goal("", text)
    if priority is None:
        raise ValueError(f"write the priority {row.priority!r} as Hard or Goal")
    is_target = "dose_gy" in role or "level" in role
    if not is_target and is_target_like(row.structure, definitions):
        if criterion.sense == "=" or Metric.parse(criterion.metric).needs_prescription:
            raise ValueError("it may share any target's dose: put that dose in its name, or use Gy")
    else:
        require_sensible(criterion, is_target)
    role.setdefault(PRIORITIES[priority], []).append(item)
    return text


def _has_mistakes(rows: Mapping[int, GoalRow]) -> bool:
    mistakes = Mistakes()
    for row in (row for row in rows.values() if row.goal):
        with mistakes.noted():
            _take_goal(row, {"dose_gy": 1}, {})
    return bool(mistakes)


def _carried(earlier: Mapping[str, Any], name: str, *keys: str) -> dict[str, Any]:
    return {key: earlier[name][key] for key in keys if key in earlier.get(name, ())}


def _levels(
    names: Sequence[str],
    definitions: Mapping[str, str],
    stated: Mapping[str, float],
    prescription_gy: Mapping[str, float],
) -> dict[str, float]:
    """Each target's dose: what the user gives, then the table's column, then a PTV's name."""
    spellings = {name.casefold(): name for name in names}
    given = {spellings.get(name.casefold(), name): gy for name, gy in prescription_gy.items()}
    whole = given.pop(WHOLE_PLAN, None)
    doses = {**stated, **given}
    ptvs = [n for n in names if standard_name(n) == "PTV" and not implied_definition(n)]
    # A PTV that is made from another, such as one cropped from the skin, is no level of its own.
    ptvs = [n for n in ptvs if n not in doses and first_part(n, definitions) not in {*ptvs} - {n}]
    if whole is None and doses:
        return doses | {n: doses_in(n)[-1] for n in ptvs if _is_other_level(n, doses)}
    ask = Hint("give each target's dose", "prescription_gy", f"{(ptvs or ['PTV'])[-1]}=GY")
    if whole is None:
        raise InputError(
            "The table states no prescription", Hint("give it", "prescription_gy"), ask
        )
    doses |= {
        n: doses_in(n)[-1] if names_other_dose(n, whole) else whole for n in ptvs if doses_in(n)
    }
    unnamed = [name for name in ptvs if name not in doses]
    if len(unnamed) > 1 or (unnamed and whole in doses.values()):
        raise InputError(f"The table leaves open the dose of {' and '.join(unnamed)}", ask)
    doses |= dict.fromkeys(unnamed or ([] if doses else ["PTV"]), whole)
    if whole not in doses.values():
        raise InputError(f"No target's name agrees with {whole:g} Gy: {', '.join(doses)}", ask)
    return doses


def _is_other_level(name: str, doses: Mapping[str, float]) -> bool:
    return all(names_other_dose(name, gy) for gy in doses.values())


def _shared_level(name: str, definitions: Mapping[str, str], doses: Mapping[str, float]) -> str:
    """The one level that a target-like structure belongs to; empty if that is open."""
    if not is_target_like(name, definitions):
        return ""
    part = first_part(name, definitions)

    def suffix(text: str) -> str:
        return column_key(TARGET_WORD.sub("", text))

    for fitting in (
        [level for level in doses if level == part],
        [level for level in doses if first_part(level, definitions) == part],
        [level for level, gy in doses.items() if doses_in(part) and not names_other_dose(part, gy)],
        [level for level in doses if suffix(level) == suffix(part)],
        [level for level in doses if suffix(level) and suffix(part).startswith(suffix(level))],
        [level for level, gy in doses.items() if not names_other_dose(part, gy)],
    ):
        if len({doses[level] for level in fitting}) == 1:
            return fitting[0]
    return ""
