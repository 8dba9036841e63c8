"""`anatomyrt dvh`."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from anatomyrt.cli.case_options import (
    plan_option,
    reference_dose_option,
    relative_option,
    sum_option,
)
from anatomyrt.cli.common import (
    EXISTING,
    FOLDER,
    as_option,
    job,
    show_name_option,
    table,
    workers_option,
)

if TYPE_CHECKING:
    from anatomyrt.dose.dvh.result import DvhResult
    from anatomyrt.workflows.dvh import CohortDvh
    from anatomyrt.workflows.planning.check import CohortCheck


def _text(result: DvhResult | CohortDvh) -> str:
    from anatomyrt.workflows.dvh import CohortDvh

    if isinstance(result, CohortDvh):
        return "\n\n".join([*map(_text, result.cases), cohort_ending(result)])
    patient = f"Patient: {result.patient}" + (" (synthetic phantom)" if result.synthetic else "")
    return "\n".join([patient, table(*result.table()), *result.notes])


def cohort_ending(result: CohortDvh | CohortCheck) -> str:
    lines = [
        f"No result for {each.case}: {each.problem.worded(as_option)}" for each in result.failed
    ]
    lines.append(
        f"{len(result.cases)} of {len(result.cases) + len(result.failed)} cases were read."
    )
    return "\n".join([*lines, *([f"Wrote {result.table}"] if result.table else [])])


@click.command()
@click.argument("paths", nargs=-1, required=True, type=EXISTING)
@click.option(
    "--metric",
    "metrics",
    multiple=True,
    help='Such as Dmean, D95%, D0.1cc, V50Gy[%], CI or R50%; or a goal, such as "V95% >= 98".',
)
@click.option("--structure", "structures", multiple=True, help="Only the structures named.")
@plan_option
@reference_dose_option
@click.option("--fractions", type=click.IntRange(1, 999), help="For EQD2, in place of the plan's.")
@relative_option
@sum_option
@show_name_option
@workers_option
@click.option(
    "-o",
    "--output",
    type=FOLDER,
    metavar="DIR",
    help="Write tables and a report here; for many patients, one table.",
)
@job(text=_text)
def dvh(paths: tuple[Path, ...], sum_plans: bool, workers: int | None, **options: Any) -> object:
    """Dose-volume metrics of one patient's structures, or of many patients'."""
    from anatomyrt.workflows.cohort import one_or_many, refuse_sum
    from anatomyrt.workflows.dvh import cohort_dvh, dose_volume_histograms

    def one() -> DvhResult:
        return dose_volume_histograms(paths, sum_plans=sum_plans, **options)

    def many() -> CohortDvh:
        refuse_sum(sum_plans)
        return cohort_dvh(paths, workers=workers, **options)

    return one_or_many(paths, one, many)
