"""Options for what a case's files may leave open: its prescription, its plan and its names."""

from collections.abc import Callable
from dataclasses import fields
from typing import TYPE_CHECKING, Any, TypeVar

import click

from anatomyrt.cli.common import EXISTING_FILE, together

if TYPE_CHECKING:
    from _typeshed import DataclassInstance

Group = TypeVar("Group", bound="DataclassInstance")


def pairs(convert: Callable[[str], Any], bare: Callable[[str], str] | None = None) -> Any:
    """A callback that turns repeated KEY=VALUE options into a dict; `bare` fixes one with no =."""

    def parse(context: click.Context, option: click.Parameter, texts: tuple[str, ...]) -> Any:
        found = {}
        for text in texts:
            key, _, value = (bare(text) if bare and "=" not in text else text).rpartition("=")
            try:
                if not key:
                    raise ValueError
                found[key] = convert(value.strip())
            except ValueError:
                raise click.BadParameter(f"write {text!r} as {option.metavar}.") from None
        return found

    return parse


def for_whole_plan(dose: str) -> str:
    from anatomyrt.planning.roles import WHOLE_PLAN

    return f"{WHOLE_PLAN}={dose}"


fractions_option = click.option(
    "--fractions", type=click.IntRange(1, 999), help="In place of the plan's."
)
case_options = together(
    click.option(
        "--prescription",
        "prescription_gy",
        multiple=True,
        metavar="[TARGET=]GY",
        callback=pairs(float, for_whole_plan),
        help="A target's dose, in place of the plan's. Repeat for each target.",
    ),
    fractions_option,
    click.option(
        "--name",
        "names",
        multiple=True,
        metavar="SPELLING=ROLE",
        callback=pairs(str),
        help="What a structure is; no ROLE for none. The library remembers it.",
    ),
)
plan_option = click.option(
    "--plan", metavar="LABEL", help="Which of a patient's several plans, by label or case id."
)
reference_dose_option = click.option(
    "--prescription-gy", type=float, help="What 100% is, for metrics such as V95%[%]."
)
sum_option = click.option(
    "--sum", "sum_plans", is_flag=True, help="Add up the doses of a course and its boost."
)
relative_option = click.option(
    "--relative-gy", type=float, help="The Gy that 1 stands for in a relative dose."
)
density_option = click.option(
    "--density",
    "densities",
    multiple=True,
    metavar="STRUCTURE=VALUE",
    callback=pairs(float),
    help="A contour's electron density relative to water, in place of the CT's.",
)
ct_curve_option = click.option(
    "--ct-curve",
    type=EXISTING_FILE,
    help="A table of HU and Density, the electron density relative to water.",
)
not_applicable_option = click.option(
    "--not-applicable",
    multiple=True,
    metavar="ROLE",
    help="A missing or uncovered structure whose limits do not apply, or a likely target that "
    "this plan does not treat.",
)


def take(group: type[Group], arguments: dict[str, Any]) -> Group:
    """Move a command's arguments that are fields of the dataclass `group` into an instance."""
    names = [field.name for field in fields(group) if field.name in arguments]
    return group(**{name: arguments.pop(name) for name in names})
