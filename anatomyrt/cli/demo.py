"""`anatomyrt demo`."""

from typing import TYPE_CHECKING, Any

import click

from anatomyrt.cli.common import FOLDER, job, table

if TYPE_CHECKING:
    from anatomyrt.workflows.demo import Demo


def _summary(demo: "Demo") -> str:
    findings = [*demo.motion.findings, *demo.planning.findings]
    lines = table(["Synthetic patients", ""], [[f"  {f.title}", f.text] for f in findings])
    return f"{lines}\n\nOpen {demo.page.resolve().as_uri()} for the reports."


@click.command()
@click.option("-o", "--output", type=FOLDER, default="demo", metavar="DIR", help="Where to write.")
@job(text=_summary)
def demo(**arguments: Any) -> object:
    """Run both jobs on synthetic patients, and write a page that links their reports."""
    from anatomyrt.workflows.demo import run_demo

    return run_demo(**arguments)
