"""The report of a motion model's validation, with the reviewer's decisions."""

import math
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.patches import Rectangle

from anatomyrt.io.validation_folder import Overview, read_comparison, read_overview
from anatomyrt.motion.correlation import DEFAULT_VARIANT
from anatomyrt.motion.model import AUTOMATIC, PROPAGATED, source_label
from anatomyrt.motion.patches import COLUMNS, ROWS
from anatomyrt.motion.validation.leave_one_out import METHODS
from anatomyrt.motion.validation.results import (
    ContourScore,
    JudgedContour,
    ReviewDecision,
    ValidationRecord,
)
from anatomyrt.reports.motion.plots import (
    Overlay,
    motion_table,
    slices_picture,
    slices_through,
    trajectory_picture,
    with_notes,
)
from anatomyrt.reports.page import Block, Facts, Picture, Section, Table, Text, Tone, write_report
from anatomyrt.reports.plots import COLOURS, figure
from anatomyrt.verdicts import FAILED, NOT_JUDGED, PASSED

METHOD_COLOURS = (*COLOURS[:3], "0.55")
PLOTTED = 6
METHOD_KEY = (
    "SurMod, the default, reads the whole skin and which way it is moving. SurphaMod reads the "
    "whole skin's position only, and RoiMod ten patches of it. With no motion, a contour drawn "
    "once stays where it was drawn, and any other stays at its mid-position."
)
TONES: dict[str, Tone] = {PASSED: "good", FAILED: "bad", NOT_JUDGED: "warning"}
TOLERANCE_NAMES = {"centre_mm": "centre (mm)", "dice": "Dice", "hausdorff_mm": "Hausdorff (mm)"}


def write_validation_report(
    path: Path,
    folder: Path,
    record: ValidationRecord,
    judged: Sequence[JudgedContour],
    reviewer: str,
    decisions: Sequence[ReviewDecision],
) -> None:
    target = _pictured_target(record)
    trajectory = trajectory_picture(target, record.phases, record.structures[target])
    overview = read_overview(folder)
    sections = [
        Section("Summary", with_notes(_verdict(record, judged, decisions), record.notes)),
        Section("Accuracy", list(_accuracy(record))),
        Section("Worst phase of each structure", list(_worst_phases(folder, record))),
        Section("Motion", [motion_table(record.structures), trajectory]),
        Section(
            "Skin and lungs", [_anatomy(folder, record, overview), _skin_motion(record, overview)]
        ),
        Section("Every contour, worst first", [_review_table(judged, decisions)]),
        Section("Exclusions", [Text(text) for text in _exclusions(record, decisions)]),
        Section("Inputs and settings", [_settings(record)]),
    ]
    second = record.adapted_on is not None
    design = "One 4DCT's model on a second 4DCT" if second else "Leave one phase out"
    subtitle = ". ".join(filter(None, (record.patient, design)))
    write_report(path, "Motion model validation", sections, subtitle, reviewer, record.synthetic)


def _pictured_target(record: ValidationRecord) -> str:
    names = [record.target, *record.judged_targets, *record.structures]
    return str(next(name for name in names if name in record.structures))


def _verdict(
    record: ValidationRecord, judged: Sequence[JudgedContour], decisions: Sequence[ReviewDecision]
) -> Iterator[Text]:
    yield Text(f"Validation {record.verdict}.", TONES[record.verdict])
    for line in record.lines:
        # A structure's pass is green only if the whole validation passed.
        is_plain = line.verdict == PASSED and record.verdict != PASSED
        yield Text(line.text, "plain" if is_plain else TONES[line.verdict])
    if decisions:
        made = [decision.decision for decision in decisions]
        counts = ", ".join(f"{made.count(kind)} {kind}" for kind in dict.fromkeys(made))
        yield Text(f"Reviewed {len(made)} of {len(judged)} contours: {counts}.")
    if record.adapted_on is None:
        yield Text(
            "Each phase was predicted from its skin by a model built without it. That tests the "
            "breath that was scanned; the patient may breathe otherwise on another day."
        )
    else:
        yield Text(
            f"The model was adapted to phase {record.adapted_on:g}% of this 4DCT, and the "
            "other phases were predicted from their skin."
        )


def _accuracy(record: ValidationRecord) -> Iterator[Block]:
    header = ("Structure", "Method", "Centre (mm)", "Dice", "Percent error (%)", "Hausdorff (mm)")
    rows = [
        [name, method, m.centre_mm, f"{m.dice:.3f}", 100 * m.percent_error, m.hausdorff_mm]
        for name, structure in record.structures.items()
        for method, m in structure.means.items()
    ]
    yield Table(header, rows, "Means over the scored phases.")
    points = record.point_errors_mm
    if points:
        rows = [[m, e.mean, e.sd, e.max, e.count] for m, e in points.items()]
        yield Table(("Method", "Mean", "SD", "Largest", "Positions"), rows, "Point errors in mm.")
    elif record.points:
        yield Text(
            "The predicted points are in points.csv. With no true positions, none is scored."
        )
    yield Text(METHOD_KEY)
    curves: dict[str, dict[str, Any]] = {
        name: {m: (record.phases, np.array(e, float)) for m, e in s.centre_errors_mm.items()}
        for name, s in record.structures.items()
        if s.means
    }
    if points:
        curves = {"Points": {m: np.transpose(e.by_phase) for m, e in points.items()}} | curves
    if shown := list(curves.items())[:PLOTTED]:
        columns = min(len(shown), 3)
        page, axes = figure(math.ceil(len(shown) / columns), columns, 2.8, squeeze=False)
        for panel, (name, methods) in zip(axes.ravel(), shown, strict=False):
            for method, colour in zip(METHODS, METHOD_COLOURS, strict=True):
                panel.plot(*methods[method], "o-", color=colour, label=method, markersize=3)
            panel.set(title=name, xlabel="Phase (%)", ylabel="Error (mm)", ylim=(0, None))
        for panel in axes.ravel()[len(shown) :]:
            panel.set_axis_off()
        page.legend(*axes[0, 0].get_legend_handles_labels(), loc="outside lower center", ncols=4)
        yield Picture.of(page, "Error of the centre on each predicted phase.")


def _worst_phases(folder: Path, record: ValidationRecord) -> Iterator[Picture]:
    for index in record.pictured_rows:
        row = record.rows[index]
        shown = read_comparison(folder, index)
        if shown.ct is None or shown.tracked is None:
            continue
        outlines: list[Overlay] = [
            (f"{source_label(row.source).capitalize()} contour", shown.reference, COLOURS[2]),
            (f"Tracked from the skin ({DEFAULT_VARIANT})", shown.tracked, COLOURS[10]),
        ]
        spot = np.array(row.worst_spot_mm)
        caption = f"{row.structure} on phase {row.phase:g}%. "
        caption += (
            _describe_gap(row)
            if row.scored
            else "Agreement with a propagated contour shows consistency, not accuracy."
        )
        through, box = slices_through(shown.reference, spot), shown.ct.grid.bounds
        ringed = spot if row.scored else None
        yield slices_picture(shown.ct, through, box, outlines, caption, outlines[1][0], ringed)


def _describe_gap(row: ContourScore) -> str:
    def place(point: list[float]) -> str:
        return f"({', '.join(f'{x:z.0f}' for x in point)})"

    text = f"The widest gap, {row.hausdorff_mm:.1f} mm, runs from the ring at LPS "
    text += place(row.worst_spot_mm)
    if row.gap_end_mm:
        text += f" to the {source_label(row.source)} contour at {place(row.gap_end_mm)}"
    return f"{text}."


def _anatomy(folder: Path, record: ValidationRecord, overview: Overview) -> Picture:
    rows = [(i, r) for i, r in enumerate(record.rows) if r.phase == overview.percent]
    outlines: list[Overlay] = [
        (row.structure, read_comparison(folder, index).reference, colour)
        for (index, row), colour in zip(rows[:PLOTTED], COLOURS, strict=False)
    ]
    outlines.append(("Skin", overview.body, "#d4c400"))
    through = np.array(record.structures[_pictured_target(record)].mid_position_mm)
    caption = f"End-exhale: phase {overview.percent:g}%."
    return slices_picture(overview.ct, through, overview.ct.grid.bounds, outlines, caption)


def _skin_motion(record: ValidationRecord, overview: Overview) -> Picture:
    page, (axes, lungs) = figure(1, 2, width_ratios=(2, 3), gridspec_kw={"wspace": 0.1})
    curves = (
        (lungs, overview.lungs_cc, "Lungs (cc)"),
        (lungs.twinx(), overview.skin_mm, "Skin rise in the red box (mm)"),
    )
    for (panel, values, label), colour in zip(curves, COLOURS[1::-1], strict=True):
        panel.plot(record.phases, values, "o-", color=colour, markersize=3)
        panel.set_ylabel(label, color=colour)
        panel.grid(panel is lungs)
    lungs.set_xlabel("Phase (%)")
    image = axes.imshow(overview.patch_motion_mm.reshape(ROWS, COLUMNS), origin="lower", vmin=0)
    row, column = np.divmod(overview.roi, COLUMNS)
    corner, size = (column.min() - 0.5, row.min() - 0.5), (np.ptp(column) + 1, np.ptp(row) + 1)
    axes.add_patch(Rectangle(corner, *size, fill=False, color="red", linewidth=1.5))
    axes.set_xticks((0, COLUMNS - 1), overview.sides)
    axes.set_yticks((0, ROWS - 1), ("Feet", "Head"))
    axes.grid(False)
    page.colorbar(image, label="Peak-to-peak motion (mm)")
    return Picture.of(
        page, "Left: the skin's patches from above, with RoiMod's in red. Right: one breath."
    )


def _review_table(judged: Sequence[JudgedContour], decisions: Sequence[ReviewDecision]) -> Table:
    decided = {(d.phase, d.structure): (d.decision, d.comment) for d in decisions}
    header = ["Structure", "Phase", "Reference", "Centre (mm)", "Dice", "Hausdorff (mm)", "Verdict"]
    rows = []
    for row in judged:
        dice = f"{row.dice:.3f}" if row.scored else None
        cells = [row.structure, f"{row.phase:g}%", source_label(row.source), row.centre_mm, dice]
        review = decided.get((row.phase, row.structure), (None, "")) if decisions else ()
        tone = "plain" if row.passed and not row.is_evidence else TONES[row.verdict]
        verdict = Text(": ".join(filter(None, (row.verdict, row.reason))), tone)
        rows.append([*cells, row.hausdorff_mm, verdict, *review])
    return Table([*header, *(["Decision", "Comment"] if decisions else [])], rows)


def _exclusions(record: ValidationRecord, decisions: Sequence[ReviewDecision]) -> Iterator[str]:
    for name in record.structures:
        rows = [row for row in record.rows if row.structure == name]
        unpredicted = [f"{row.phase:g}%" for row in rows if row.deviation_mm is None]
        if unpredicted:
            phases = ", ".join(unpredicted)
            yield f"{name} is not scored on {phases}, which the model did not predict."
        propagated = [r.deviation_mm for r in rows if r.source == PROPAGATED and r.deviation_mm]
        if propagated:
            yield (
                f"{name} is not scored on the {len(propagated)} phases where it was propagated. "
                f"Its tracked and propagated centres lie {np.mean(propagated):.1f} mm apart on "
                "average."
            )
        if any(row.source == AUTOMATIC for row in rows):
            yield f"{name} is scored against each phase's automatic outline, not a drawn one."
    if any(decision.decision.startswith("reject") for decision in decisions):
        yield "Rejected contours still count in every mean."


def _settings(record: ValidationRecord) -> Facts:
    limits = record.tolerances

    def tolerances(prefix: str) -> str:
        return ", ".join(
            f"{text} {limits[prefix + key]:g}" for key, text in TOLERANCE_NAMES.items()
        )

    return Facts(
        {
            "Case": record.patient or "not recorded",
            "Structure sets": record.structure_sets or "none",
            "Targets": record.judged_targets or record.target or "none",
            **({"Model": record.model_id} if record.model_id else {}),
            "Phases (%)": [f"{percent:g}" for percent in record.phases],
            "Voxels (mm)": record.voxel_mm,
            "Patient position": record.position or "not stated",
            "Vertices in each mesh": record.vertices,
            "Modes": [f"{name} {variant.modes}" for name, variant in record.variants.items()],
            "Tolerances": tolerances(""),
            "Lung tolerances": tolerances("lung_"),
        }
    )
