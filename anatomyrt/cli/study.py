"""`anatomyrt study`."""

from typing import TYPE_CHECKING, Any

import click

from anatomyrt.cli.common import (
    EXISTING,
    EXISTING_FILE,
    job,
    output_folder,
    scheduler_option,
    table,
    voxel_option,
    workers_option,
)
from anatomyrt.formatting import readable

if TYPE_CHECKING:
    from anatomyrt.motion.validation.statistics import MotionStudy
    from anatomyrt.planning.autoplan.study import ArmStatistics, PlanningStudy
    from anatomyrt.planning.autoplan.study.quality import QualityStudy
    from anatomyrt.planning.autoplan.study.rules import RuleStudy


@click.group()
def study() -> None:
    """Repeat the papers' studies on phantoms, or compare the objectives on your patients."""


def _planning_text(result: "PlanningStudy") -> str:
    def cell(arm: "ArmStatistics") -> str:
        return f"{arm.mean:.1f} +/- {arm.sd:.1f}" + ("" if arm.p is None else f" (p {arm.p:.3f})")

    header = list(result.table[0])
    rows = [[r.structure, r.metric, *(cell(r.arm(a)) for a in header[2:])] for r in result.table]
    return "\n".join([table(header, rows), *result.notes, f"Wrote {result.report}"])


@study.command()
@output_folder
@click.option("--patients", type=int, default=81, help="Phantoms in the library.")
@click.option("--replanned", type=int, default=20, help="How many of them to replan.")
@click.option("--technique", type=click.Choice(["imrt", "vmat"], False), default="imrt")
@scheduler_option
@workers_option
@job(text=_planning_text)
def planning(**arguments: Any) -> object:
    """Repeat the anatomy-match paper's study on phantoms, with a control."""
    from anatomyrt.workflows.planning.study import planning_study

    return planning_study(**arguments)


def _rules_text(result: "RuleStudy") -> str:
    from anatomyrt.planning.autoplan.study import rules

    return "\n".join(
        [
            f"The organs' mean dose in Gy at equal coverage, in {result.patients} patients:",
            table(*rules.difference_table(result, rules.ORGANS_MEAN)),
            *(f"{case} is left out. {why}" for case, why in result.skipped.items()),
            f"Wrote {result.report}",
        ]
    )


@study.command()
@click.argument("library", type=EXISTING_FILE)
@click.argument("cases", nargs=-1, required=True, type=EXISTING)
@output_folder
@click.option(
    "--rule",
    "rules",
    multiple=True,
    type=click.Choice(["protocol", "tightened", "paper", "default", "mimic"]),
    help="Plan by only these.",
)
@click.option("--technique", type=click.Choice(["imrt", "vmat"], False), default="imrt")
@click.option(
    "--grid", "grid_mm", type=click.FloatRange(2, 6), metavar="MM", help="A quicker dose grid."
)
@scheduler_option
@workers_option
@job(text=_rules_text)
def rules(**arguments: Any) -> object:
    """Plan CASES by every source of objectives, with and without extra sparing, and compare."""
    from anatomyrt.workflows.planning.study.rules import rule_study

    return rule_study(**arguments)


def _quality_text(result: "QualityStudy") -> str:
    from anatomyrt.planning.autoplan.study.quality import RECOVERY_COLUMNS, recovery_rows

    audit = [f"The audit flags {a.flagged} of {a.plans} {a.quality} plans." for a in result.audit]
    rows = table(list(RECOVERY_COLUMNS), recovery_rows(result))
    return "\n".join([rows, *audit, *result.notes, f"Wrote {result.report}"])


@study.command()
@output_folder
@click.option("--patients", type=int, default=48, help="Phantoms in the library.")
@click.option("--replanned", type=int, default=16, help="Other phantoms to plan from it.")
@scheduler_option
@workers_option
@job(text=_quality_text)
def quality(**arguments: Any) -> object:
    """Measure what each rule and the audit gain from a library whose plans vary in quality."""
    from anatomyrt.workflows.planning.study.quality import quality_study

    return quality_study(**arguments)


def _motion_text(result: "MotionStudy") -> str:
    parts = result.goals, result.cycles + result.traces
    tables = [
        table(list(rows[0]), [[readable(v, 3) for v in r.values()] for r in rows]) for rows in parts
    ]
    return "\n\n".join([*tables, f"All on a synthetic phantom. Report: {result.report}"])


@study.command("motion")
@output_folder
@click.argument("traces", type=EXISTING_FILE, nargs=-1)
@click.option("--trace-seconds", default=300.0, help="How much of each trace to follow.")
@click.option("--all-contours", is_flag=True, help="Contour all ten phases, as the paper did.")
@voxel_option
@job(text=_motion_text)
def motion_study(**arguments: Any) -> object:
    """Compare the three variants on the thorax phantom, within and between fractions.

    Each of the TRACES, if any, also drives the phantom through irregular breathing.
    """
    from anatomyrt.workflows.motion import study

    return study.motion_study(**arguments)
