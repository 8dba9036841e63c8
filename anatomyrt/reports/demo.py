"""The page that links the demo's reports."""

from collections.abc import Sequence
from pathlib import Path

from anatomyrt.reports.page import Link, Section, Table, write_report
from anatomyrt.results import Result


class Finding(Result):
    """One report of the demo, its result in a sentence, and the command that makes such reports."""

    title: str
    text: str
    report: Path
    command: str


def write_demo_page(
    path: Path, folder: Path, motion: Sequence[Finding], planning: Sequence[Finding]
) -> None:
    """The links are relative to `folder`, where the page will lie."""

    def table(findings: Sequence[Finding]) -> Table:
        rows = [[Link(f.title, f.report.relative_to(folder)), f.text, f.command] for f in findings]
        return Table(["Report", "Result", "Command"], rows)

    sections = [
        Section("A lung tumour that moves with breathing", [table(motion)]),
        Section("A new cervix patient", [table(planning)]),
    ]
    write_report(path, "AnatomyRT demo", sections, synthetic=True)
