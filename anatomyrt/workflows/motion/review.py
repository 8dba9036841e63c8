"""Reviewing a validation: looking at its surfaces, and signing a report."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from glob import escape
from pathlib import Path
from typing import Any

from anatomyrt.errors import InputError
from anatomyrt.io.storage.outputs import claim_folder
from anatomyrt.io.validation_folder import SurfacePair, read_comparison, read_record
from anatomyrt.motion.validation.results import ReviewDecision
from anatomyrt.motion.validation.tolerances import checked_tolerances
from anatomyrt.motion.validation.verdicts import judge_rows, summarise
from anatomyrt.progress import Progress, silent
from anatomyrt.results import Result

KIND = "motion validation"


class ReviewReport(Result):
    report: str


def load_surfaces(folder: Path, phase: float, structure: str) -> SurfacePair:
    for index, row in enumerate(read_record(folder).rows):
        if (row.phase, row.structure) == (phase, structure):
            return read_comparison(folder, index)
    raise InputError(f"The validation has no {structure} on phase {phase:g}%: run it again.")


def write_review_report(
    folder: Path | str,
    reviewer: str = "",
    decisions: Sequence[Mapping[str, Any]] = (),
    tolerances: dict[str, float] | None = None,
    output: Path | str | None = None,
    *,
    patient: str = "",
    progress: Progress = silent,
) -> ReviewReport:
    """Each decision is a `ReviewDecision` or its JSON. `patient` replaces the stored label."""
    from anatomyrt.reports.motion.validation import write_validation_report

    folder = Path(folder)
    path = Path(output or folder / "report.html")
    kind = "reviewed motion validation" if reviewer or decisions else KIND
    claim = claim_folder(path.parent, kind, [escape(path.name)], supersedes=[KIND])
    progress(0, "Drawing the report")
    record = read_record(folder)
    limits = checked_tolerances(record.tolerances | (tolerances or {}))
    judged = judge_rows(record.rows, limits)
    verdicts = summarise(judged, record.judged_targets)
    record = replace(record, **vars(verdicts), tolerances=limits, patient=patient or record.patient)
    review = [ReviewDecision.from_json(decision) for decision in decisions]
    with claim.write() as scratch:
        write_validation_report(scratch / path.name, folder, record, judged, reviewer, review)
    return ReviewReport(report=str(path))
