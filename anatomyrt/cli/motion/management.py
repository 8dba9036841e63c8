"""Commands that lead from a 4DCT to a motion-management decision."""

from typing import TYPE_CHECKING, Any

import click

from anatomyrt.cli.case_options import take
from anatomyrt.cli.common import (
    EXISTING,
    EXISTING_FILE,
    Decorator,
    job,
    output_folder,
    show_name_option,
    table,
    together,
)
from anatomyrt.cli.motion.options import (
    motion_text,
    phase_table_option,
    scan_options,
    structures_option,
    target_option,
    with_notes,
    with_options,
)
from anatomyrt.formatting import readable

if TYPE_CHECKING:
    from anatomyrt.motion.management.results import ScanCheck, StrategiesResult
    from anatomyrt.motion.results import ItvResult


def _itv_text(result: "ItvResult") -> str:
    volumes = [f"{s.itv}: {s.itv_cc:.1f} cc" for s in result.structures.values()]
    files = result.rtstruct, result.segmentation, result.trajectory, result.report
    return motion_text(result, result.patient, *volumes, *(f"Wrote {file}" for file in files))


@click.command()
@scan_options
@target_option
@show_name_option
@click.option("--phase", type=float, help="The phase whose CT the RTSTRUCT refers to.")
@output_folder
@job(text=_itv_text)
def itv(**arguments: Any) -> object:
    """Export the ITV and the mid-position contour, with excursion and hysteresis."""
    from anatomyrt.workflows.motion.itv import itv

    return itv(**with_options(arguments))


def _check_lines(check: "ScanCheck") -> list[str]:
    lines = [f"Sorting: {check.sorting}."]
    if rows := [[f"{a.phase:g}%", a.z_mm, a.slice, a.strength, a.targets] for a in check.artefacts]:
        lines.append(table(["Phase", "z mm", "Below slice", "Strength", "Level with"], rows))
    if b := check.breathing:
        depth = f"{b.depth:.3g} {b.unit}".strip()
        lines += [
            f"{b.breaths} breaths of {b.period_s:.1f} s ± {b.period_cv:.0%}, "
            f"{depth} ± {b.depth_cv:.0%} deep.",
            f"Regular breathing: {b.regular}. Typical scanned breath: {b.typical}.",
        ]
    return lines


def _check_text(check: "ScanCheck") -> str:
    return with_notes([f"Check of {check.patient}: {check.verdict}.", *_check_lines(check)], check)


def _strategies_text(result: "StrategiesResult") -> str:
    header = (
        "Target",
        "Strategy",
        "Duty",
        "Residual mm",
        "Margin LR, AP, SI mm",
        "PTV cc",
        "Lung cc",
    )
    rows = [
        [
            *(s.target, s.label, f"{s.duty_cycle:.0%}", s.residual_3d_mm),
            *(list(s.margin_mm.values()), s.ptv_cc, s.lung_cc),
        ]
        for s in result.strategies
    ]
    domes = ", ".join(f"{side} {readable(mm, 1)}" for side, mm in result.diaphragm_mm.items())
    files = result.rtstruct, result.segmentation, result.table, result.report
    lines = [
        f"Case: {result.patient}.",
        *_check_lines(result.check),
        table(header, rows),
        f"Diaphragm excursion (mm): {domes}.",
        *(
            f"{c.name} misses {c.missed_cc:.1f} cc of our {c.itv_cc:.1f} cc."
            for c in result.comparisons
        ),
        f"Chosen: {result.chosen or 'none, so all are exported'}. Image: {result.planned_on}.",
        *(f"Wrote {file}" for file in files),
    ]
    return with_notes(lines, result)


def _errors(_: click.Context, __: click.Parameter, text: str) -> tuple[float, ...]:
    try:
        return tuple(map(float, text.split(",")))
    except ValueError:
        raise click.BadParameter("give one number, or three like 1,1,2.") from None


def _error_option(name: str, default: str, what: str) -> Decorator:
    words = f"The {what} error's SD: one value, or LR,AP,SI."
    return click.option(name, default=default, metavar="MM", callback=_errors, help=words)


trace_options = together(
    click.option(
        "--trace", type=EXISTING_FILE, help="Breathing: an RPM .vxp, a DICOM waveform or a table."
    ),
    click.option(
        "--scanned-s",
        type=(float, float),
        metavar="START END",
        help="When the scan ran, from the trace's start.  [default: a .vxp's own marks]",
    ),
    click.option(
        "--inhale",
        type=click.Choice(["up", "down"]),
        help="Which way the trace goes on inhaling.  [default: from the file, or its shape]",
    ),
    click.option(
        "--same-patient", is_flag=True, help="The trace is this patient's, despite its Patient ID."
    ),
)


def _with_trace(arguments: dict[str, Any]) -> dict[str, Any]:
    from anatomyrt.workflows.motion.check import TraceOptions

    options = take(TraceOptions, arguments)
    return arguments | {"trace_options": options}


@click.command()
@click.argument("fourdct", metavar="4DCT", type=EXISTING)
@structures_option
@phase_table_option
@trace_options
@show_name_option
@job(text=_check_text)
def check(**arguments: Any) -> object:
    """Find sorting artefacts, and judge how regular the breathing was."""
    from anatomyrt.workflows.motion.check import check_scan

    return check_scan(**_with_trace(arguments))


@click.command()
@scan_options
@target_option
@trace_options
@_error_option("--systematic-mm", "1", "systematic set-up")
@_error_option("--random-mm", "1", "random set-up")
@_error_option("--delineation-mm", "2", "delineation")
@click.option("--penumbra-mm", default=6.4, help="The SD of the dose's fall-off.")
@click.option("--isodose-percent", default=95.0, help="The isodose that must cover the target.")
@click.option(
    "--phase-gate",
    type=(float, float),
    metavar="ON OFF",
    help="The gate's phases, in percent.  [default: end-exhale ± 20]",
)
@click.option("--amplitude-gate-percent", default=30.0, help="Gate below this share of a breath.")
@click.option(
    "--igtv", "igtvs", multiple=True, help="A contour to compare.  [default: each I(G)TV]"
)
@click.option(
    "--choose",
    type=click.Choice(["itv", "mid-position", "phase-gating", "amplitude-gating"]),
    help="The strategy to export.  [default: all, with no decision]",
)
@click.option(
    "--plan-on",
    metavar="IMAGE",
    help="average, mip, mid-position or a phase in percent.  [default: the strategy's own]",
)
@click.option("--reviewer", default="", help="Who decided, for the report.")
@click.option("--reason", default="", help="Why, for the report.")
@show_name_option
@output_folder
@job(text=_strategies_text)
def strategies(**arguments: Any) -> object:
    """Compare ITV, mid-position and gating, and export the chosen one's PTV."""
    from anatomyrt.motion.management.margins import StrategySettings
    from anatomyrt.workflows.motion.strategies import strategies

    settings = take(StrategySettings, arguments)
    return strategies(settings=settings, **with_options(_with_trace(arguments)))
