"""Commands for the images that a plan is made on, and the dose that it gives to moving tissue."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from anatomyrt.cli.case_options import plan_option, reference_dose_option, relative_option
from anatomyrt.cli.common import (
    EXISTING,
    EXISTING_FILE,
    FOLDER,
    job,
    output_folder,
    show_name_option,
    table,
)
from anatomyrt.cli.motion.options import scan_options, target_option, with_options

if TYPE_CHECKING:
    from anatomyrt.motion.management.accumulation import DoseResult
    from anatomyrt.motion.management.images import ImagesResult


def _images_text(result: "ImagesResult") -> str:
    header = ["Phase", "Least Jacobian", "No folding", "Inconsistency p95 mm", "Within a voxel"]
    rows = [
        [f"{d.phase:g}%", d.body_jacobian_min, d.jacobian, d["consistency_p95_mm"], d.consistency]
        for d in result.deformations
    ]
    rtstruct = result.rtstruct and f"{result.rtstruct}, on the {result.plan_on} CT"
    deformations = Path(result.deformations[0].transform).parent
    files = filter(None, (*result.images.values(), rtstruct, deformations, result.report))
    lines = [f"Case: {result.patient}.", table(header, rows), *(f"Wrote {file}" for file in files)]
    return "\n".join([*lines, *(f"Note: {note}" for note in result.notes)])


@click.command()
@scan_options
@target_option
@show_name_option
@click.option(
    "--plan-on",
    type=click.Choice(["average", "mip", "mid-position"]),
    default="average",
    help="The series that the RTSTRUCT refers to.",
)
@output_folder
@job(text=_images_text)
def images(**arguments: Any) -> object:
    """Export the average, MIP and mid-position CT, and the deformation to each phase."""
    from anatomyrt.workflows.motion.images import planning_images

    return planning_images(**with_options(arguments))


def _dose_text(result: "DoseResult") -> str:
    title = f"On {result.reference}, accumulated over {result.over}."
    points = [[name, *doses.values()] for name, doses in result["points"].items()]
    lines = [f"Case: {result.case_id or 'not recorded'}. {title}", f"Dose: {result.dose}."]
    lines += [table(*result.table())]
    lines += [table(["point", "static", "accumulated"], points)] if points else []
    lines += [f"Wrote {result.report}"] if result.report else []
    return "\n".join([*lines, *(f"Note: {note}" for note in result.notes)])


@click.command()
@click.argument("model", type=EXISTING_FILE)
@click.argument("dose", type=EXISTING)
@click.option("--metric", "metrics", multiple=True, help="Such as Dmean, D95% or V20Gy[%].")
@click.option(
    "--gate", type=float, nargs=2, metavar="ON OFF", help="Beam on between these phases: 30 70."
)
@click.option("--session", type=EXISTING, help="The output of 'motion track', to accumulate over.")
@click.option("--gated", is_flag=True, help="Use only the session's frames with the gate open.")
@click.option("--phase", type=float, help="The reference anatomy.  [default: the mid-position]")
@reference_dose_option
@plan_option
@relative_option
@click.option("-o", "--output", type=FOLDER, metavar="DIR", help="Write tables and a report here.")
@job(text=_dose_text, omit=("doses_gy", "static_curve", "accumulated_curve"))
def dose(**arguments: Any) -> object:
    """Accumulate a dose that is fixed in the room over the motion, beside the static dose.

    DOSE is an image in Gy, an RT Dose or a case.
    """
    from anatomyrt.workflows.motion.dose import accumulate_dose

    return accumulate_dose(**arguments)
