"""`anatomyrt plan recalculate`."""

from typing import TYPE_CHECKING, Any

import click

from anatomyrt.cli.case_options import (
    ct_curve_option,
    density_option,
    fractions_option,
    plan_option,
    relative_option,
    take,
)
from anatomyrt.cli.common import (
    EXISTING,
    beam_option,
    device_option,
    job,
    output_folder,
    show_name_option,
    table,
)

if TYPE_CHECKING:
    from anatomyrt.planning.recalculation import RecalculationResult


def _text(result: "RecalculationResult") -> str:
    mu = sum(beam.mu for beam in result.beams)
    opening = (
        f"{result.patient}: {len(result.beams)} beams, {mu:.0f} MU, up to {result.max_gy:.2f} Gy."
    )
    parts = ["\n".join([opening, *result.warnings])]
    if found := result.comparison:
        header = ["Gamma", "Passing (%)", f"With an output factor of {found.output_factor:.3f} (%)"]
        rates = [
            [f"{g.percent:g}%/{g.distance_mm:g} mm", g.pass_percent, g.scaled_pass_percent]
            for g in found.gamma
        ]
        parts.append(table(header, rates))
    means = [
        [name, row.recalculated["Dmean"], row.planned and row.planned["Dmean"], row.uncovered_cc]
        for name, row in result.structures.items()
    ]
    parts.append(table(["Structure", "Dmean (Gy)", "Planned", "Beyond a dose grid (cc)"], means))
    parts.append("\n".join([*result.notes, *(f"Wrote {file}" for file in result.files)]))
    return "\n\n".join(parts)


@click.command()
@click.argument("case", nargs=-1, required=True, type=EXISTING)
@output_folder
@plan_option
@beam_option
@click.option(
    "--machine", metavar="NAME|FILE", help="[default: the built-in one with these leaves]"
)
@ct_curve_option
@density_option
@click.option("--body", metavar="STRUCTURE", help="The body contour, if it is not recognised.")
@fractions_option
@click.option("--output-factor", type=float, default=1.0, help="Multiplies the dose.")
@click.option("--spacing", "spacing_mm", type=float, metavar="MM", help="Of the dose grid.")
@relative_option
@show_name_option
@device_option
@job(text=_text)
def recalculate(**arguments: Any) -> object:
    """Compute the dose of an RT Plan, and compare it with the planning system's.

    CASE is a folder, or the plan's files named one by one.
    """
    from anatomyrt.workflows.planning.recalculate import RecalculationOptions, recalculate_plan

    return recalculate_plan(options=take(RecalculationOptions, arguments), **arguments)
