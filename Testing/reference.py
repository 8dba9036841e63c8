"""`python -m Testing.reference` writes docs/reference/python.md from the docstrings."""

import ast
import dataclasses
import inspect
import re
import textwrap
import typing
from collections import ChainMap
from itertools import pairwise
from pathlib import Path

import anatomyrt
from anatomyrt.results import Result

PAGE = Path(__file__).parents[1] / "docs" / "reference" / "python.md"
MARKER = "<!-- The rest is written by `python -m Testing.reference`. -->\n"
SECTIONS = {
    "Files": "read_case find_cases read_fourdct read_structures write_case_dicom write_surface",
    "Dose and shapes": "compute_dvh cohort_dvh compare mesh_structure register_surface",
    "Motion management": "check_scan itv planning_images strategies strategy_basis "
    "compare_strategies accumulate_dose",
    "Tracking": "build_model read_model write_model validate adapt track Tracker",
    "Planning": "add_cases match_cases predict_dose review_match export_objectives plan_case "
    "check_plan recalculate_plan check_cohort library_protocol edit_protocol audit_library "
    "make_machine",
}
INNER_CLASSES = {"Structure", "Volume", "Phase", "MatchResult", "RankedCase", "Prediction"}
INNER_CLASSES |= {"DoseComparison"}
INNER_CLASSES |= {"ReviewedObjective", "JudgedGoal", "PlanGoal", "TargetMotion", "Rejection"}
INNER_CLASSES |= {"ValidatedMotion", "Measures", "Goal", "Grid", "Track", "PlannedBeam"}
INNER_CLASSES |= {"StructureVerdict", "PredictedCase", "HotRegion"}
"""The parts of returned objects that scripts commonly read. `help()` describes the others."""
DATA_CLASSES = {"Case", "Grid", "Structure", "Surface", "Volume"}
INTERNALS = {
    "CaseSource": "linked is_case_folder loose no_dose patient identifiers",
    "Dvh": "compact differential surroundings",
    "Goal": "is_upheld_by absolute plain objective",
    "MotionModel": "patches correlations ct ct_phase chosen_targets targets phasic directional "
    "weights centre_errors",
    "Phase": "origin",
    "Track": "at",
    "Volume": "to_arrays window cropped padded",
}
"""What the package's own code needs, and a script does not."""


def parts(thing):
    """A docstring's prose, its described parameters or fields, and what it returns."""
    text = inspect.cleandoc(thing.__doc__ or "")
    if dataclasses.is_dataclass(thing) and text.startswith(f"{thing.__name__}("):
        text = ""
    prose, *rest = re.split(r"^(Args|Attributes|Returns|Raises):\n", text, flags=re.MULTILINE)
    sections = dict(zip(rest[::2], rest[1::2], strict=True))
    entries = sections.get("Args", "") + sections.get("Attributes", "")
    _, *pairs = re.split(r"^ {4}(\w+): ", entries, flags=re.MULTILINE)
    described = dict(zip(pairs[::2], map(line, pairs[1::2]), strict=True))
    if inspect.isclass(thing):
        inherited = [parts(base)[1] for base in thing.__bases__ if dataclasses.is_dataclass(base)]
        described = dict(ChainMap(described, field_docs(thing), *inherited))
        if not dataclasses.is_dataclass(thing) and "__init__" in vars(thing):
            described |= parts(thing.__init__)[1]
    return line(prose), described, line(sections.get("Returns", ""))


def field_docs(cls):
    body = ast.parse(textwrap.dedent(inspect.getsource(cls))).body[0].body
    return {
        field.target.id: line(doc.value.value)
        for field, doc in pairwise(body)
        if isinstance(field, ast.AnnAssign) and isinstance(doc, ast.Expr)
    }


def line(text):
    return " ".join(text.split())


def type_name(hint):
    text = hint if isinstance(hint, str) else inspect.formatannotation(hint)
    text = re.sub(r"\b(?:[a-z_]\w*\.)+(?=\w)", "", text).replace("'", "")
    text = re.sub(r"ndarray\[tuple\[Any, \.\.\.\], dtype\[Any\]\]", "array", text)
    return text.replace("Callable[[float, str], None]", "callable").replace("NoneType", "None")


def table(header, rows):
    rows = [[cell.replace("|", r"\|") for cell in row] for row in rows]
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join(f"| {' | '.join(row)} |" for row in lines) if rows else ""


def parameter_table(thing):
    described, rows = parts(thing)[1], []
    for name, parameter in inspect.signature(thing).parameters.items():
        default = parameter.default
        is_plain = isinstance(default, str | int | float | None)
        shown = "required" if default is parameter.empty else "optional"
        shown = f"`{default!r}`" if is_plain else shown
        rows.append([f"`{name}`", f"`{type_name(parameter.annotation)}`", shown, described[name]])
    return table(["Parameter", "Type", "Default", "Meaning"], rows)


def members(cls, fields=True, methods=True):
    described, rows = parts(cls)[1], []
    for field in dataclasses.fields(cls) if fields and dataclasses.is_dataclass(cls) else ():
        if not field.name.startswith("_"):
            rows.append([field.name, type_name(field.type), described.get(field.name, "")])
    bases = [base for base in cls.__mro__ if base.__module__.startswith("anatomyrt.")]
    for name, member in ChainMap(*(vars(base) for base in bases if base is not Result)).items():
        function = getattr(member, "fget", None) or getattr(member, "func", member)
        if inspect.isfunction(function) and not name.startswith("_"):
            signature = inspect.signature(function)
            call = f"({', '.join(list(signature.parameters)[1:])})" if function is member else ""
            if methods or not call:
                prose, arguments, _ = parts(function)
                prose += "".join(f" `{key}`: {text}" for key, text in arguments.items())
                rows.append([name + call, type_name(signature.return_annotation), prose])
    hidden = INTERNALS.get(cls.__name__, "").split()
    rows = [row for row in rows if row[0].partition("(")[0] not in hidden]
    return "\n".join(f"- `{name}: {kind}` {doc}".rstrip() for name, kind, doc in rows)


def entry(name):
    thing = getattr(anatomyrt, name)
    prose, _, returns = parts(thing)
    names = [*inspect.signature(thing).parameters.values()]
    first = next((i for i, p in enumerate(names) if p.kind is p.KEYWORD_ONLY), None)
    words = [p.name for p in names]
    words = words if first is None else [*words[:first], "*", *words[first:]]
    blocks = [f"### {name}", f"`{name}({', '.join(words)})`", prose, parameter_table(thing)]
    if inspect.isclass(thing):
        return [*blocks, members(thing, fields=False)]
    kind = type_name(inspect.signature(thing).return_annotation)
    return [*blocks, "" if kind == "None" else f"Returns `{kind}`. {returns}".strip()]


def classes_in(hint):
    own = [hint] if inspect.isclass(hint) and hint.__module__.startswith("anatomyrt") else []
    return [*own, *(cls for part in typing.get_args(hint) for cls in classes_in(part))]


def returned_classes():
    functions = [getattr(anatomyrt, n) for names in SECTIONS.values() for n in names.split()]
    hints = [typing.get_type_hints(f).get("return") for f in (*functions, anatomyrt.Tracker.update)]
    level = found = [cls for hint in hints for cls in classes_in(hint)]
    while level:
        hints = [hint for cls in level for hint in typing.get_type_hints(cls).values()]
        level = [cls for hint in hints for cls in classes_in(hint) if cls.__name__ in INNER_CLASSES]
        found = found + level
    return sorted(set(found), key=lambda cls: cls.__name__)


def generated():
    blocks = []
    for title, names in SECTIONS.items():
        blocks += [f"## {title}", *(block for name in names.split() for block in entry(name))]
    listed = {"InputError", *DATA_CLASSES, *" ".join(SECTIONS.values()).split()}
    blocks.append("## Options")
    for name in sorted(set(anatomyrt.__all__) - listed):
        options = getattr(anatomyrt, name)
        blocks += [f"### {name}", parts(options)[0], parameter_table(options)]
    blocks.append("## Results")
    for cls in returned_classes():
        listing = members(cls, methods=not issubclass(cls, Result))
        blocks += [f"### {cls.__name__}", parts(cls)[0], listing]
    return "\n" + "\n\n".join(filter(None, blocks)) + "\n"


def page():
    return PAGE.read_text(encoding="utf-8").partition(MARKER)[0] + MARKER + generated()


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
