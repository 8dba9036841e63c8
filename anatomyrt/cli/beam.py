"""`anatomyrt beam`."""

from typing import Any

import click

from anatomyrt.cli.common import EXISTING_FILE, FOLDER, job, output_file


@click.group()
def beam() -> None:
    """Model a treatment beam or machine."""


@beam.command()
@click.argument("tables", type=FOLDER)
@output_file
@click.option("--name", help="What plans call the beam.  [default: the folder's name]")
@click.option(
    "--gy-per-mu",
    type=click.FloatRange(0.001, 0.1),
    help="The 10 cm field's dose at the isocentre, at the reference depth.",
)
@click.option("--leaf-width", "leaf_width_mm", type=click.FloatRange(2, 20), default=5.0, help="mm")
@click.option("--leaf-transmission", type=click.FloatRange(0, 0.1), default=0.005, help="A share.")
@job
def fit(**arguments: Any) -> object:
    """Fit a beam to the folder TABLES: tpr.dat, of.dat, params.dat and primflu.dat."""
    from anatomyrt.workflows.beam import fit_beam_tables

    return fit_beam_tables(**arguments)


@beam.command()
@click.argument("plan", type=EXISTING_FILE)
@output_file
@click.option("--name", help="Which machine, or its new name.  [default: the plan's]")
@job
def machine(**arguments: Any) -> object:
    """Describe a linac from PLAN, any RT Plan file that was exported for it."""
    from anatomyrt.workflows.machine import make_machine

    return make_machine(**arguments)
