"""How a protocol defines a structure from others, such as "CTV + 7 mm (posterior 5)"."""

import re
from dataclasses import dataclass
from functools import lru_cache

from anatomyrt.errors import InputError
from anatomyrt.geometry.margins import DIRECTIONS

MAX_MARGIN_MM = 100  # Above any clinical margin.
CLEAR_MARGINS_MM = (1, 30)
"""A direction's bare number takes the margin's unit. Outside these, it suits the other as well."""
MAX_LENGTH = 500  # Bounds the nesting.
_DISTANCE = r"(\d+(?:[.,]\d+)?)\s*"
_MARGIN = re.compile(rf"\s*{_DISTANCE}([mc]m)\b(?:\s*\(([^()]*)\))?", re.IGNORECASE)
_NAME = re.compile(r"""\s*(?:"([^"]+)"|'([^']+)'|([^-+&()"'=]*[^-+&()"'=\s]))""")
_OPERATOR = re.compile(r"\s*([-+&])")
_SIGNS = str.maketrans("−–—∪∩", "---+&")
_AXES = {"lateral": (0, 1), "lr": (0, 1), "ap": (2, 3), "si": (4, 5), "axial": (0, 1, 2, 3)}
_SYNONYMS = {"cranial": "superior", "caudal": "inferior"}


@dataclass(frozen=True)
class Margin:
    of: "Expression"
    margins_mm: tuple[float, ...]
    """In the order of DIRECTIONS; negative to shrink."""


@dataclass(frozen=True)
class Combination:
    first: "Expression"
    operator: str
    second: "Expression"


Expression = str | Margin | Combination


@lru_cache(maxsize=256)
def parse_definition(text: str) -> Expression:
    """Read from left to right: + joins or adds a margin, - subtracts, and & intersects."""
    if len(text) > MAX_LENGTH:
        raise InputError(f"A definition has at most {MAX_LENGTH} characters: name its parts.")
    expression, rest = _expression(text.translate(_SIGNS), text)
    if rest.strip():
        raise _unreadable(text)
    return expression


def operands(expression: Expression) -> list[str]:
    """The names of the structures that it uses."""
    if isinstance(expression, str):
        return [expression]
    if isinstance(expression, Margin):
        return operands(expression.of)
    return operands(expression.first) + operands(expression.second)


def implied_definition(name: str) -> str:
    """What a name such as "Lungs - GTV", "Lungs-GTV" or TG-263's "SpinalCord_PRV05" defines."""
    if found := re.fullmatch(r"(\w+?)_PRV(\d\d?)(_[LR])?", name):
        return f"{found[1]}{found[3] or ''} + {int(found[2])} mm"
    if re.search(
        r"[+&−∪∩]|\s[-–—]\s*(?![LR]$|left$|right$)\S|[-–]\s*I?[PCGI]TV", name, re.IGNORECASE
    ):
        try:
            parse_definition(name)
        except InputError:
            return ""
        return name
    return ""


def _expression(rest: str, text: str) -> tuple[Expression, str]:
    result, rest = _term(rest, text)
    last, has_margin = "", isinstance(result, Margin)
    while found := _OPERATOR.match(rest):
        operator, rest = found[1], rest[found.end() :]
        margin = _MARGIN.match(rest) if operator != "&" else None
        # "A + B + 5 mm" widens both, but "A + 10 mm + B + 5 mm" could widen A once or twice.
        if margin and (last in ("-", "&") or (last and has_margin)):
            raise InputError(
                f"The margin in {text!r} may belong to the last structure or to the whole: write "
                f'"A {last} (B + 5 mm)" or "(A {last} B) + 5 mm".'
            )
        if margin:
            sign = 1 if operator == "+" else -1
            result = Margin(result, tuple(sign * mm for mm in _margins(margin, text)))
            rest, has_margin = rest[margin.end() :], True
        else:
            second, rest = _term(rest, text)
            result, last = Combination(result, operator, second), operator
    return result, rest


def _term(rest: str, text: str) -> tuple[Expression, str]:
    if rest.lstrip().startswith("("):
        inner, rest = _expression(rest.lstrip()[1:], text)
        if not rest.lstrip().startswith(")"):
            raise _unreadable(text)
        return inner, rest.lstrip()[1:]
    found = _NAME.match(rest)
    if not found or re.fullmatch(rf"{_DISTANCE}(?:[mc]m.*)?", found[3] or "x"):
        raise _unreadable(text)
    return found[1] or found[2] or found[3], rest[found.end() :]


def _margins(found: re.Match[str], text: str) -> list[float]:
    def millimetres(number: str, unit: str) -> float:
        mm = float(number.replace(",", ".")) * (10 if unit.lower() == "cm" else 1)
        if mm > MAX_MARGIN_MM:
            raise InputError(f"A margin in {text!r} is over {MAX_MARGIN_MM} mm: check its unit.")
        return mm

    margins = [millimetres(found[1], found[2])] * 6
    for part in re.split(r";|,(?!\d)|(?<!\d),", found[3].lower()) if found[3] else ():
        distance = re.search(rf"{_DISTANCE}([mc]m\b)?", part)
        words = re.findall(r"[^\s/:=]+", part.replace(distance[0], " ")) if distance else []
        if not distance or not words:
            raise _unreadable(text)
        mm, (low, high) = millimetres(distance[1], distance[2] or found[2]), CLEAR_MARGINS_MM
        if not distance[2] and (mm >= high if found[2].lower() == "cm" else 0 < mm < low):
            raise InputError(f"{part.strip()!r} in {text!r} may be in mm or cm: add the unit.")
        for word in set(words) - {"and"}:
            for side in _sides(word.removesuffix("ly"), text):
                margins[side] = mm
    return margins


def _sides(word: str, text: str) -> tuple[int, ...]:
    named = [n for n, side in enumerate(DIRECTIONS) if side.startswith(_SYNONYMS.get(word, word))]
    if word not in _AXES and len(named) != 1:
        raise InputError(f"{word!r} in {text!r} is no direction: use {', '.join(DIRECTIONS)}.")
    return _AXES.get(word) or tuple(named)


def _unreadable(text: str) -> InputError:
    return InputError(
        f'{text!r} defines no structure: write it like "Lungs - GTV", "Lung_L + Lung_R" or '
        '"CTV + 7 mm (posterior 5)".'
    )
