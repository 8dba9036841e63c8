"""What the motion commands share."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from anatomyrt.cli.case_options import take
from anatomyrt.cli.common import (
    EXISTING,
    EXISTING_FILE,
    FOLDER,
    table,
    together,
)

if TYPE_CHECKING:
    from anatomyrt.motion.results import AdaptResult, BuildResult, ItvResult, MotionResult

structures_option = click.option(
    "--structures",
    type=click.Path(path_type=Path),
    multiple=True,
    help="An RTSTRUCT, segmentation, mask or folder of them. PATH@50 says it is of phase 50%.",
)
phase_table_option = click.option(
    "--phase-table", type=EXISTING_FILE, help="A corrected table from 'inspect'."
)
scan_options = together(
    click.argument("fourdct", metavar="4DCT", type=EXISTING),
    structures_option,
    phase_table_option,
    click.option(
        "--corrections",
        type=click.Path(exists=True, file_okay=False, path_type=Path),
        help="A folder of corrected contours named by phase, such as 30.seg.nrrd.",
    ),
    click.option("--cache", type=FOLDER, help="A folder in which to keep work for the next run."),
    click.option("--vertices", default=1500, help="Vertices in each mesh."),
    click.option("--position", default="", help="HFS, HFP and so on, where the files do not say."),
)
target_option = click.option(
    "--target",
    "targets",
    multiple=True,
    help="A target; the first is gated on.  [default: each GTV, CTV and node, by type, then name]",
)
points_option = click.option(
    "--points", type=EXISTING_FILE, help="Points to follow: phase,point,x_mm,y_mm,z_mm in LPS."
)


def with_options(arguments: dict[str, Any]) -> dict[str, Any]:
    """The command's arguments, with the shared ones gathered into `FourDCTOptions`."""
    from anatomyrt.workflows.motion.options import FourDCTOptions

    options = take(FourDCTOptions, arguments)
    return arguments | {"options": options}


def motion_text(
    result: "BuildResult | AdaptResult | ItvResult", case: str | None, *lines: str
) -> str:
    header = ["Structure", "cc", "LR mm", "AP mm", "SI mm", "Hysteresis mm"]
    rows = [
        [name, s.volume_cc, *s.excursion_mm.values(), s.hysteresis_mm]
        for name, s in result.structures.items()
    ]
    targets = ", ".join(result.targets) or result.target or "none"
    title = f"Case: {case or 'not recorded'}. Targets: {targets}."
    return with_notes([title, table(header, rows), *lines], result)


def with_notes(lines: list[str], result: "MotionResult") -> str:
    """An artefact at a target comes first, and every other note last."""
    from anatomyrt.motion.results import split_notes

    first, rest = split_notes(result.notes)
    return "\n".join([*(f"Warning: {n}" for n in first), *lines, *(f"Note: {n}" for n in rest)])
