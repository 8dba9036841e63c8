"""Protocol files (TOML); docs/reference/protocols.md describes the format."""

import json
import re
import tomllib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from graphlib import CycleError, TopologicalSorter
from importlib import resources
from pathlib import Path
from typing import Any

from anatomyrt.dose.dvh.goals import Criterion, Objective
from anatomyrt.dose.dvh.grammar import MAX_GEUD_A, parse_objective, parse_protocol_goal
from anatomyrt.dose.dvh.metrics import Metric
from anatomyrt.errors import InputError
from anatomyrt.planning.case import Beam
from anatomyrt.planning.definitions import implied_definition, operands, parse_definition
from anatomyrt.planning.protocol import TARGETS, Derived, Protocol, Ring, Role
from anatomyrt.planning.slips import GoalSetting, require_meant

BUILT_IN = ("cervix", "cervix-nodal-boost", "head-and-neck", "lung-sbrt", "prostate")
MAX_FILE_BYTES = 1_000_000
MAX_DEFINITIONS = 100  # Bounds the depth to which one is made from others.
MAX_LISTED_MISTAKES = 50
_FORMAT_1_GOAL = re.compile(
    r"(Dmin|Dmax|Dmean|Duniform|gEUD|D[\d.]+(%|cc)|V[\d.]+Gy\[(%|cc)\])[<>≤≥]?=?[\d.]+"
)
"""The first release's only notation, less its spaces. A value had no unit, and a dose was in Gy."""


@dataclass(frozen=True)
class Mistake:
    text: str
    row: int | None = None
    """Its place among a table's rows, from 0."""


class ProtocolError(InputError):
    """`mistakes` holds everything that is wrong with one protocol."""

    def __init__(self, source: str, mistakes: Sequence[Mistake]) -> None:
        texts = [f"{m.text.rstrip('.')}." for m in mistakes[:MAX_LISTED_MISTAKES]]
        if len(mistakes) > 1:
            texts = [f"({n}) {text}" for n, text in enumerate(texts, 1)]
        places = f" in {len(mistakes)} places" if len(mistakes) > 1 else ""
        super().__init__(f"The protocol {source} needs correcting{places}: {' '.join(texts)}")
        self.args, self.mistakes = (source, mistakes), list(mistakes)  # Pickling uses `args`.


class Mistakes(list[Mistake]):
    @contextmanager
    def noted(self, where: str = "", row: int | None = None) -> Iterator[None]:
        """Keep the block's error, and go on after it."""
        try:
            yield
        except (ValueError, InputError) as error:
            self.append(Mistake(f"{where}: {error}" if where else str(error), row))


def read_protocol(source: str | Path) -> Protocol:
    """Read a built-in protocol by name, or a protocol file.

    A likely slip is refused, unless the first release could have opened the file.
    """
    if str(source) in BUILT_IN:
        file = resources.files("anatomyrt") / "data" / "protocols" / f"{source}.toml"
        return parse_protocol(file.read_text(encoding="utf-8"), str(source))
    path = Path(source)
    if not path.is_file() or path.stat().st_size > MAX_FILE_BYTES:
        raise InputError(f"{path} is no protocol: give {', '.join(BUILT_IN)} or a protocol file.")
    if is_goal_table(path):
        raise InputError(
            f"{path.name} is a table: import it as a protocol first, with its prescription and "
            "fractions (library protocol)."
        )
    try:
        protocol = parse_protocol(path.read_text(encoding="utf-8-sig"), str(path))
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 text: save it as UTF-8.") from error
    if protocol.slips and not _is_format_1(tomllib.loads(protocol.text)):
        raise ProtocolError(str(path), [Mistake(slip) for slip in protocol.slips])
    return protocol


def is_goal_table(source: str | Path) -> bool:
    return Path(source).suffix.lower() in (".csv", ".tsv", ".xlsx", ".xls")


def is_protocol(source: str | Path) -> bool:
    """Whether this is a built-in protocol's name, or a protocol file under any name."""
    if str(source) in BUILT_IN or Path(source).suffix.lower() == ".toml":
        return True
    try:
        read_protocol(source)
    except InputError:
        return False
    return True


def parse_protocol(text: str, source: str) -> Protocol:
    """Likely slips are only listed, so that what a library or a match has stored always opens."""
    mistakes = Mistakes()
    try:
        document = tomllib.loads(text)
        protocol = _protocol(document, text, mistakes)
    except (ValueError, RecursionError) as error:
        raise ProtocolError(source, [*mistakes, Mistake(str(error))]) from error
    if mistakes:
        raise ProtocolError(source, mistakes)
    slips = tuple(f"{name}: {error}" for name, _, error in find_slips(document))
    return replace(protocol, slips=slips)


def find_slips(document: Mapping[str, Any]) -> Iterator[tuple[str, str, InputError]]:
    """The structure and text of each well-formed goal that was likely meant otherwise, and why."""
    levels = {name: table["dose_gy"] for name, table in document["targets"].items()}
    definitions = {name: str(text) for name, text in document.get("structures", {}).items()}
    for name, table in role_tables(document).items():
        criteria = _criteria_by_text(name, table)
        setting = GoalSetting(
            levels_gy=list(levels.values()),
            fractions=document["fractions"],
            own_gy=levels.get(table.get("level", name)),
            name=name,
            criteria=list(criteria.values()),
            definitions=definitions,
        )
        for text, criterion in criteria.items():
            try:
                require_meant(text, criterion, setting)
            except InputError as error:
                yield name, text, error


def role_tables(document: Mapping[str, Any]) -> dict[str, Any]:
    """Each target's table, and then each organ's."""
    return {**document.get("targets", {}), **document.get("organs", {})}


def _criteria_by_text(name: str, table: Mapping[str, Any]) -> dict[str, Criterion]:
    objectives: dict[str, Criterion] = {
        item["aim"] if isinstance(item, dict) else item: objective_of(name, item)
        for item in table.get("objectives", ())
    }
    goals = (*table.get("hard_limits", ()), *table.get("goals", ()))
    return objectives | {text: parse_protocol_goal(name, text) for text in goals}


def _is_format_1(document: Mapping[str, Any]) -> bool:
    texts = [text for role in role_tables(document).items() for text in _criteria_by_text(*role)]
    has_later_keys = "source" in document or "structures" in document
    return not has_later_keys and all(_FORMAT_1_GOAL.fullmatch("".join(t.split())) for t in texts)


def protocol_text(document: Mapping[str, Any], path: Sequence[str] = ()) -> str:
    """TOML for what `tomllib` would read from a protocol file."""
    tables = {key: value for key, value in document.items() if isinstance(value, dict)}
    lines = [f"{_key(k)} = {_value(v)}\n" for k, v in document.items() if k not in tables]
    header = f"\n[{'.'.join(map(_key, path))}]\n" if path and (lines or not tables) else ""
    return "".join([header, *lines, *(protocol_text(t, [*path, k]) for k, t in tables.items())])


def require_sensible(criterion: Criterion, is_target: bool) -> None:
    """Refuse what an organ can never be asked for."""
    if is_target or criterion.sense == "=":
        return
    metric = Metric.parse(criterion.metric)
    only = {"Dmin": ">=", "Dmax": "<="}.get(metric.kind, criterion.sense)
    if criterion.sense != only:
        raise ValueError(f"{metric.kind} of an organ takes {only}")
    if metric.is_index:
        raise ValueError(f"{criterion.metric} describes a target: list it under one")


def _key(key: str) -> str:
    return key if re.fullmatch(r"[A-Za-z0-9_-]+", key) else _value(key)


def _value(value: Any) -> str:
    if isinstance(value, dict):
        return "{ " + ", ".join(f"{_key(k)} = {_value(v)}" for k, v in value.items()) + " }"
    if isinstance(value, list):
        return f"[{', '.join(map(_value, value))}]"
    return json.dumps(value, ensure_ascii=False)


def _protocol(document: dict[str, Any], text: str, mistakes: Mistakes) -> Protocol:
    with mistakes.noted():
        keys = "name source fractions grid_mm beams structures targets organs rings"
        _allow(document, "the file", keys)
    targets = [_role(*item, True, mistakes) for item in _tables(document, "targets", mistakes)]
    organs = [_role(*item, False, mistakes) for item in _tables(document, "organs", mistakes)]
    if not targets or not isinstance(document.get("name"), str):
        mistakes.append(Mistake('it needs a name = "..." and a [targets.NAME] table'))
    names = [role.name.casefold() for role in targets + organs]
    if len(set(names)) < len(names):
        mistakes.append(Mistake("two targets or organs share a name"))
    for organ in organs:
        if organ.level not in ("", *(target.name for target in targets)):
            mistakes.append(Mistake(f"the level of {organ.name} must be one of the targets"))
    beams: tuple[Beam, ...] = ()
    rings, side, fractions, grid_mm = [], "", 1, 2.0
    for name, table in _tables(document, "rings", mistakes):
        with mistakes.noted():
            rings.append(_ring(name, table, organs))
    with mistakes.noted():
        fractions = whole_fractions(document.get("fractions"))
    with mistakes.noted():
        grid_mm = _number(document.get("grid_mm", 2), "grid_mm", 1, 10)
    with mistakes.noted():
        beams, side = _beams(_typed(document, "beams", dict))
    return Protocol(
        name=document.get("name", ""),
        fractions=fractions,
        targets=tuple(sorted(targets, key=lambda role: -role.dose_gy)),
        organs=tuple(organs),
        beams=beams,
        rings=tuple(rings),
        grid_mm=grid_mm,
        derived=_derived(_typed(document, "structures", dict), organs, mistakes),
        beams_side=side,
        source=str(document.get("source", "")),
        text=text,
    )


def whole_fractions(value: Any) -> int:
    if not (fractions := _number(value, "fractions", 1, 100)).is_integer():
        raise ValueError("fractions must be a whole number")
    return int(fractions)


def level_dose(value: Any, name: str) -> float:
    return _number(value, f"dose_gy of {name}", 0.1, 200)


def _role(name: str, table: dict[str, Any], target: bool, mistakes: Mistakes) -> Role:
    def listed(key: str) -> list[Any]:
        with mistakes.noted(name):
            return list(_typed(table, key, list))
        return []

    with mistakes.noted():
        own = "dose_gy" if target else "personalised level"
        _allow(table, name, f"{own} aliases objectives goals hard_limits")
    level, goals, objectives = str(table.get("level", "")), [], []
    for key in ("hard_limits", "goals"):
        for line in listed(key):
            with mistakes.noted(name):
                goals.append(parse_protocol_goal(name, str(line), hard=key == "hard_limits"))
                require_sensible(goals[-1], target or bool(level))
    for item in listed("objectives"):
        with mistakes.noted(name):
            objectives.append(objective_of(name, item))
            require_sensible(objectives[-1], target or bool(level))
    dose_gy, personalised = 0.0, False
    with mistakes.noted():
        dose_gy = level_dose(table.get("dose_gy"), name) if target else 0.0
        personalised = _typed(table, "personalised", bool)
    aliases = tuple(map(str, listed("aliases")))
    return Role(name, aliases, tuple(objectives), tuple(goals), dose_gy, personalised, level)


def objective_of(name: str, item: Any) -> Objective:
    table = item if isinstance(item, dict) else {"aim": item}
    _allow(table, "an objective", "aim weight a")
    weight = _number(table.get("weight", 1), "a weight", 1e-6, 1e6)
    a = _number(table["a"], "gEUD's a", -MAX_GEUD_A, MAX_GEUD_A) if "a" in table else None
    return parse_objective(name, str(table.get("aim")), weight, a)


def _derived(table: dict[str, Any], organs: list[Role], mistakes: Mistakes) -> tuple[Derived, ...]:
    implied = {organ.name: text for organ in organs if (text := implied_definition(organ.name))}
    definitions, uses = implied | {name: str(text) for name, text in table.items()}, {}
    for name, text in definitions.items():
        with mistakes.noted(name):
            uses[name] = operands(parse_definition(text))
    try:
        TopologicalSorter(uses).prepare()
    except CycleError as error:
        name = error.args[1][0]
        mistakes.append(Mistake(f"{name} is defined by itself: give the result another name"))
    if len(definitions) > MAX_DEFINITIONS:
        mistakes.append(Mistake(f"it may define at most {MAX_DEFINITIONS} structures"))
    return tuple(Derived(*item) for item in definitions.items())


def _ring(name: str, table: dict[str, Any], organs: list[Role]) -> Ring:
    _allow(table, f"ring {name}", "around inner_mm outer_mm max_gy weight")
    around = str(table.get("around", TARGETS))
    if around not in (TARGETS, *(organ.name for organ in organs)):
        raise ValueError(f'ring {name} must be around "{TARGETS}" or one of the organs')
    inner = _number(table.get("inner_mm", 0), f"inner_mm of {name}", 0, 200)
    return Ring(
        name,
        around,
        inner,
        _number(table.get("outer_mm"), f"outer_mm of {name}", inner + 1, 500),
        _number(table.get("max_gy"), f"max_gy of {name}", 0, 250),
        _number(table.get("weight", 1), f"weight of {name}", 1e-6, 1e6),
    )


def _beams(table: dict[str, Any]) -> tuple[tuple[Beam, ...], str]:
    _allow(table, "beams", "gantry_deg energy_mv side")
    energy = _number(table.get("energy_mv", 6), "energy_mv", 1, 25)
    angles = [_number(a, "a gantry angle", 0, 360) for a in _typed(table, "gantry_deg", list)]
    if (side := str(table.get("side", "")).lower()) not in ("", "left", "right"):
        raise ValueError('side must be "left" or "right": that of the target the beams are for')
    return tuple(Beam(angle, energy_mv=energy) for angle in angles), side


def _tables(
    document: dict[str, Any], key: str, mistakes: Mistakes
) -> Iterator[tuple[str, dict[str, Any]]]:
    for name, table in _typed(document, key, dict).items():
        if isinstance(table, dict):
            yield name, table
        else:
            mistakes.append(Mistake(f"{name} must be a table"))


def _typed(table: dict[str, Any], key: str, kind: type) -> Any:
    value = table.get(key, kind())
    if not isinstance(value, kind):
        wanted = {dict: "a table", list: "a list in [brackets]", bool: "true or false"}[kind]
        raise ValueError(f"{key} must be {wanted}")
    return value


def _allow(table: dict[str, Any], where: str, keys: str) -> None:
    if unknown := ", ".join(map(repr, sorted(set(table) - set(keys.split())))):
        raise ValueError(f"{where} has {unknown}, but takes only {', '.join(keys.split())}")


def _number(value: Any, what: str, low: float, high: float) -> float:
    if type(value) not in (int, float) or not low <= value <= high:
        raise ValueError(f"{what} must be a number from {low:g} to {high:g}")
    return float(value)
