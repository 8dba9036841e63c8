"""Commands that follow and forecast breathing."""

from typing import TYPE_CHECKING, Any

import click

from anatomyrt.cli.case_options import take
from anatomyrt.cli.common import (
    EXISTING,
    EXISTING_FILE,
    job,
    output_file,
    output_folder,
    table,
)

if TYPE_CHECKING:
    from anatomyrt.motion.results import TrackResult


def _track_text(result: "TrackResult") -> str:
    lines = [
        f"Case: {result.case_id or 'not recorded'}. Target: {result.target}.",
        *([f"Camera: {result.camera.summary}"] if result.camera else []),
        result.reference.summary if result.reference else "No reference was captured.",
        f"Tracked {result.tracked} of {result.frames} frames.",
    ]
    if result.excursion_mm and result.median_uncertainty_mm:
        moved = "{:.1f} mm LR, {:.1f} mm AP and {:.1f} mm SI".format(*result.excursion_mm)
        lines += [f"Moved {moved}. Median 95% radius {result.median_uncertainty_mm:.1f} mm."]
    if result.duty_cycle is not None:
        duty = f"duty cycle {result.duty_cycle:.0%} after start-up"
        lines += [f"Gated on phase {result.gate_percent:g}%: {duty}."]
    states = result.frames_by_state.items()
    lines += [table(["State", "Frames"], states), *(check.summary for check in result.xrays)]
    files = result.trajectory, result.transform, result.contours, result.report
    lines += [f"Wrote {file}" for file in files if file]
    return "\n".join([*lines, *(f"Note: {note}" for note in result.notes)])


@click.command()
@click.argument("model", type=EXISTING_FILE)
@click.argument("frames", type=EXISTING)
@output_folder
@click.option("--target", help="The structure or point to gate on.  [default: the model's]")
@click.option(
    "--reference-at",
    type=float,
    metavar="SECONDS",
    help="When imaging showed the target in its planned place. The next breaths become the "
    "session's reference and, with no --transform, give the camera's units and pose.",
)
@click.option("--latency-ms", default=0.0, help="How far ahead to forecast.")
@click.option("--gate-radius-mm", default=3.0, help="The gate's window around its centre.")
@click.option("--gate-percent", type=float, help="The phase to gate on.  [default: end-exhale]")
@click.option("--gate-margin-mm", default=1.5, help="How far the 95% radius may pass the window.")
@click.option("--late-ms", default=300.0, help="A longer wait for a frame closes the gate.")
@click.option("--skin-tolerance-mm", default=1.5, help="A worse fit to the skin stops tracking.")
@click.option("--transform", type=EXISTING_FILE, help="Camera to patient: 4 x 4 text, .tfm or .h5.")
@click.option("--xray", type=EXISTING_FILE, help="The target's time_s, x_mm, y_mm, z_mm by X-ray.")
@click.option("--variant", type=click.Choice(["SurMod", "SurphaMod", "RoiMod"]), default="SurMod")
@click.option(
    "--contours-every",
    type=click.IntRange(min=0),
    default=0,
    help="Write the contours of every Nth frame; 0 for none.",
)
@job(text=_track_text, omit=("points_mm", "heights_mm"))
def track(latency_ms: float, late_ms: float, **arguments: Any) -> object:
    """Follow the tumour and lungs through a recording of the skin.

    FRAMES is a folder of point clouds or meshes, with a times.csv of file and time_s.
    """
    from anatomyrt.motion.estimate import TrackerSettings
    from anatomyrt.workflows.motion.track import track

    arguments |= {"latency_s": latency_ms / 1000, "late_s": late_ms / 1000}
    settings = take(TrackerSettings, arguments)
    return track(settings=settings, **arguments)


@click.command()
@click.argument("trace", type=EXISTING_FILE)
@click.option("--horizon-ms", type=float, required=True, help="How far ahead to forecast.")
@output_file
@click.option("--time-column", default="time_s", help="The column of times.")
@click.option("--ticks-per-second", default=1.0, help="Its unit: 1000 for ms, 60 for 60 Hz frames.")
@click.option("--column", "columns", multiple=True, help="A column to forecast.  [default: all]")
@job
def forecast(**arguments: Any) -> object:
    """Forecast every column of a breathing trace, each row from the rows up to it."""
    from anatomyrt.workflows.motion import forecast

    return forecast.forecast(**arguments)
