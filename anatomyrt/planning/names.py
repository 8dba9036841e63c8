"""From a clinic's spelling of a structure to its TG-263 name.

A spelling is accepted only when every word of it is accounted for. Whatever is merely likely
becomes a question for the user.
"""

import difflib
import re
import tomllib
import unicodedata
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cache, lru_cache
from importlib import resources
from itertools import permutations

TARGET_TYPES = ("PTV", "CTV", "GTV", "ITV")
"""The PTV is first, and the rest lie within one."""
_COPY_NUMBERS = ("1", "2")  # A higher number is as often a margin in millimetres.
_JOINED_SIDES = {"left": "L", "right": "R", "lt": "L", "rt": "R", "l": "L", "r": "R"}
_SIDE_ONLY_AT_END = ("der", "sin")  # Elsewhere they are German "the" and Spanish "without".
_AID_MARKS = re.compile(r"[+&!<>=]|^\s*_")
_AMBIGUOUS_MARKS = re.compile(r"[~*#?]|^\s*-|-\s*$")  # TG-263 marks a partial organ with ~.
_MAX_WORDS_REORDERED = 4  # More words have too many orders to try.
_TYPO_SIMILARITY = 0.84  # Just admits one wrong letter in seven.
_MIN_STEM = 4  # A shorter word among others starts too many names.


@dataclass(frozen=True)
class NameMap:
    found: dict[str, list[str]]
    """The spellings of each wanted name: one for an organ, any number for a target."""
    questions: dict[str, tuple[str, ...]]
    """Spellings that only the user can settle, with the wanted names that each might mean."""


def standard_name(spelling: str) -> str | None:
    """The TG-263 name, where it is certain. Targets give their type, such as PTV."""
    return _interpret(spelling)[0]


def possible_names(spelling: str) -> tuple[str, ...]:
    """What an uncertain spelling might mean. Planning aids, such as rings, mean nothing."""
    return _interpret(spelling)[1]


def sides_of(name: str) -> tuple[str, ...]:
    """Lung_L and Lung_R for Lungs; nothing for a name that is no pair."""
    pairs = [base for base, both in _vocabulary().both.items() if both == standard_name(name)]
    return tuple(f"{base}_{side}" for base in pairs for side in "LR")


def repeated_name(name: str, roi_number: int) -> str:
    """What the second of two structures with one name is called. Both have the same claim."""
    return f"{name} (ROI {roi_number})"


def without_repeat(name: str) -> str:
    """The name that `repeated_name` was given."""
    return re.sub(r" \(ROI \d+\)$", "", name)


def without_structure_names(text: str, names: Mapping[str, str], others: Iterable[str] = ()) -> str:
    """A structure's name may hold the patient's, so it gives way to its role or standard name.

    `names` has the structure of each role, and `others` any more of the patient's.
    """
    role_of = {name: role for role, name in names.items()}
    spellings = sorted(filter(None, {*role_of, *others}), key=len, reverse=True)

    def neutral(found: re.Match[str]) -> str:
        return role_of.get(found[0]) or standard_name(found[0]) or "(another structure)"

    return re.sub(rf"(?<!\w)(?:{'|'.join(map(re.escape, spellings))})(?!\w)", neutral, text)


def map_names(
    spellings: Iterable[str], wanted: Iterable[str], answers: Mapping[str, str | None] | None = None
) -> NameMap:
    """Find the wanted names among one case's spellings.

    `answers` holds the user's earlier decisions: a name, or None for "none of these".
    """
    answers, spellings = answers or {}, list(spellings)
    unanswered = [s for s in spellings if s not in answers]
    found: dict[str, list[str]] = {}
    questions: dict[str, tuple[str, ...]] = {}
    for name in wanted:
        standard = standard_name(name) or name
        answered = [s for s in spellings if answers.get(s) in (name, standard)]
        exact = [s for s in unanswered if _as_written(s) == _as_written(name)]
        certain = [s for s in unanswered if standard_name(s) == standard]
        ambiguous = [s for s in unanswered if standard in possible_names(s)]
        if name in TARGET_TYPES:
            chosen = answered + certain
        else:
            chosen = answered or exact or ([] if standard in TARGET_TYPES else certain)
            if len(chosen) == 1:
                ambiguous = []
            elif chosen:
                chosen, ambiguous = [], chosen
        if chosen:
            found[name] = chosen
        for spelling in ambiguous:
            questions[spelling] = (*questions.get(spelling, ()), name)
    taken = {s for chosen in found.values() for s in chosen}
    return NameMap(found, {s: names for s, names in questions.items() if s not in taken})


@dataclass(frozen=True)
class _Vocabulary:
    words: dict[str, frozenset[str]]
    single: dict[str, str]
    paired: dict[str, str]
    both: dict[str, str]
    stand_ins: dict[str, list[str]]
    hints: dict[str, str]
    """Words that suggest an organ without naming it."""
    phrases: dict[tuple[str, ...], str]
    """The words of every spelling, with the organ's name less its side."""


@cache
def _vocabulary() -> _Vocabulary:
    file = resources.files("anatomyrt") / "data" / "structure_names.toml"
    data = tomllib.loads(file.read_text(encoding="utf-8"))

    def by_key(spellings: dict[str, list[str]]) -> dict[str, str]:
        return {"".join(_words(s)): name for name, rest in spellings.items() for s in (name, *rest)}

    both = {name: entry["both"] for name, entry in data["paired"].items() if "both" in entry}
    paired = {name: entry["spellings"] for name, entry in data["paired"].items()}
    return _Vocabulary(
        words={kind: frozenset(words) for kind, words in data["words"].items()},
        single=by_key({name: [] for name in both.values()} | data["single"]),
        paired=by_key(paired),
        both=both,
        stand_ins=data["stand_ins"],
        hints=by_key(data["hints"]),
        phrases={
            tuple(_words(spelling)): name
            for name, rest in (data["single"] | paired).items()
            for spelling in (name, *rest)
        },
    )


def _words(spelling: str) -> list[str]:
    """Lower-case words and numbers, split at separators and at capitals inside a word."""
    letters = unicodedata.normalize("NFKD", spelling)
    plain = "".join(c for c in letters if not unicodedata.combining(c))
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z]{2})", " ", plain)
    return re.findall(r"[^\W\d_]+|\d+", spaced.casefold())


@lru_cache(maxsize=4096)
def _as_written(spelling: str) -> tuple[list[str], list[str]]:
    """Equal for spellings that differ only in case and separators."""
    marks = _AID_MARKS.findall(spelling) + _AMBIGUOUS_MARKS.findall(spelling)
    return _words(without_repeat(spelling)), marks


def _look_up(words: list[str], table: dict[str, str]) -> str | None:
    orders = permutations(words) if len(words) <= _MAX_WORDS_REORDERED else [tuple(words)]
    return next((table[key] for order in orders if (key := "".join(order)) in table), None)


@lru_cache(maxsize=4096)
def _interpret(spelling: str) -> tuple[str | None, tuple[str, ...]]:
    """The certain name, and the possible ones."""
    if _AID_MARKS.search(spelling):
        return None, ()
    name, possible = _interpret_words(without_repeat(spelling))
    if name and _AMBIGUOUS_MARKS.search(spelling):
        return None, (name, *possible)
    return name, possible


def _interpret_words(spelling: str) -> tuple[str | None, tuple[str, ...]]:
    vocabulary = _vocabulary()
    spelling = re.sub(r"^i(?=GTV|CTV)", "I", spelling)
    words = _words(re.sub(r"(?i)^(i?[pcgi]tv)(?=[a-z]{2})", r"\1 ", spelling))
    if not words:
        return None, ()
    if any(re.fullmatch(r"i?[pcgi]tv[pn]?", word) for word in words):
        return _interpret_target(spelling, words)
    kept = [w for w in words if w not in vocabulary.words["filler"]]
    copy = len(kept) > 1 and kept[-1] in _COPY_NUMBERS and not re.search(r"-\s*\d", spelling)
    name = _organ(words) or _organ(kept[:-1] if copy else kept)
    if name:
        return name, tuple(n for n, others in vocabulary.stand_ins.items() if name in others)
    if any(w in vocabulary.words["derived"] or w.startswith("0") for w in words):
        return None, ()
    letters = [w for w in kept if not w.isdigit()]
    return None, tuple(dict.fromkeys(_resembling(letters) + _abbreviated(letters)))


def _interpret_target(spelling: str, words: list[str]) -> tuple[str | None, tuple[str, ...]]:
    known = _vocabulary().words
    first = re.fullmatch(r"(i?)([pcgi]tv)[pn]?", words[0])
    rest = [w for w in words[1:] if not w.isdigit()]
    unknown = [w for w in rest if w not in known["target"] | known["left"] | known["right"]]
    subtracts = any(
        word.casefold() in ("ptv", "ctv", "gtv", "itv") or _resembling(_words(word))
        for word in re.findall(r"[-–]\s*([^\W\d_]+)", spelling)
    )
    if subtracts or known["derived"].intersection(rest):
        return None, ()
    if not first:
        aid = words[0] in known["derived"] or _resembling(words)
        return None, () if aid else tuple(t for t in TARGET_TYPES if t.lower() in words)
    name = "ITV" if first[1] else first[2].upper()
    # TG-263 writes PTV-03 for 3 mm off the skin, and PTV56-70 may be one level less another.
    cropped = re.search(r"-\s*0?\d\s*$|\d\d\s*(?i:gy)?\s*-\s*\d\d", spelling)
    return (None, (name,)) if unknown or cropped else (name, ())


def _split_side(words: list[str]) -> tuple[set[str], list[str]]:
    """The sides named (L, R, both), and the other words."""
    known = _vocabulary().words
    sides = {"L": known["left"], "R": known["right"], "both": known["both"]}
    side_of = {word: side for side, spellings in sides.items() for word in spellings}
    named, rest = set(), []
    for place, word in enumerate(words, start=1):
        if word in side_of and (place == len(words) or word not in _SIDE_ONLY_AT_END):
            named.add(side_of[word])
        else:
            rest.append(word)
    return named, rest


def _organ(words: list[str]) -> str | None:
    vocabulary = _vocabulary()
    sides, rest = _split_side(words)
    if not sides and (name := _look_up(words, vocabulary.single)):
        return name
    base = _look_up(rest, vocabulary.paired)
    if sides == {"both"}:
        return vocabulary.both.get(base) if base else _look_up(rest, vocabulary.single)
    if base:
        return f"{base}_{sides.pop()}" if len(sides) == 1 else None
    key = "".join(words)
    for letters, side in () if sides else _JOINED_SIDES.items():
        for remainder in {key.removeprefix(letters), key.removesuffix(letters)} - {key}:
            if remainder in vocabulary.paired:
                return f"{vocabulary.paired[remainder]}_{side}"
    return None


def _resembling(words: list[str]) -> tuple[str, ...]:
    """Organs that the words misspell or mention, on the side that they state."""
    vocabulary = _vocabulary()
    sides, rest = _split_side(words)
    runs = ["".join(rest[i:j]) for i in range(len(rest)) for j in range(i + 1, len(rest) + 1)]
    known = vocabulary.hints | vocabulary.paired | vocabulary.single
    close = difflib.get_close_matches("".join(rest), known, 2, _TYPO_SIMILARITY)
    return _with_sides([known[key] for key in runs + close if key in known], sides)


def _abbreviated(words: list[str]) -> tuple[str, ...]:
    """Organs that the words may be short for, as in SC, B stem, SVs, LFH or thoracic esoph."""
    sides, rest = _split_side(words)
    whole = "".join(rest)
    readings = [(short, sides) for short in (whole, whole.removesuffix("s"))]
    readings += [(word, sides) for word in rest if len(word) >= _MIN_STEM]
    for letters, side in () if sides else _JOINED_SIDES.items():
        remainders = {whole.removeprefix(letters), whole.removesuffix(letters)} - {whole}
        readings += [(short, {side}) for short in sorted(remainders)]
    vocabulary = _vocabulary()
    names: list[str] = []
    for short, own_sides in readings:
        if short in rest and (short in vocabulary.single or short in vocabulary.paired):
            continue
        organs = [
            name
            for phrase, name in vocabulary.phrases.items()
            if (own_sides == sides or name in vocabulary.paired.values())
            and len(short) + len(own_sides) > 1
            and _is_short_for(short, phrase)
        ]
        names += _with_sides(organs, own_sides)
    return tuple(dict.fromkeys(names))


def _is_short_for(short: str, phrase: tuple[str, ...]) -> bool:
    """Whether it is the start of each word in turn, or the phrase less some of its vowels."""
    if not short or short[0] != phrase[0][0]:
        return False
    starts = "".join(f"(?:{'|'.join(w[:n] for n in range(len(w), 0, -1))})" for w in phrase)
    contracted = re.sub("[aeiou]", r"\g<0>?", "".join(phrase))
    return any(re.fullmatch(pattern, short) for pattern in (starts, contracted))


def _with_sides(organs: list[str], sides: set[str]) -> tuple[str, ...]:
    """The organs' full names, on each side that does not contradict the stated ones."""
    vocabulary = _vocabulary()
    lateral = sides - {"both"}
    names: list[str] = []
    for organ in organs:
        if organ not in vocabulary.paired.values():
            names += [organ] * (not lateral or organ not in vocabulary.both.values())
            continue
        if len(lateral) == 1 or not sides:
            names += [f"{organ}_{side}" for side in "LR" if side in sides or not sides]
        if organ in vocabulary.both and len(lateral) != 1:
            names.append(vocabulary.both[organ])
    return tuple(dict.fromkeys(names))
