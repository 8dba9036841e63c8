"""The report of a motion-management decision."""

from collections.abc import Iterator, Mapping
from pathlib import Path

import numpy as np

from anatomyrt.geometry.grid import Volume
from anatomyrt.geometry.structure import Structure, joint_bounds
from anatomyrt.io.dicom.patient import series_label
from anatomyrt.motion.management.basis import StrategyBasis
from anatomyrt.motion.management.drawn_itv import missed_part
from anatomyrt.motion.management.images import MIP, planning_image
from anatomyrt.motion.management.results import ItvComparison, StrategiesResult, Strategy
from anatomyrt.motion.results import AXES, split_notes
from anatomyrt.motion.scan import PreparedScan
from anatomyrt.reports.motion.plots import (
    Overlay,
    box_round,
    draw_view,
    every_phase_picture,
    motion_table,
    note_blocks,
    slices_picture,
    trajectory_picture,
    with_notes,
)
from anatomyrt.reports.motion.quality import quality_blocks
from anatomyrt.reports.page import Block, Facts, Picture, Section, Table, Text, write_report
from anatomyrt.reports.plots import COLOURS, figure
from anatomyrt.verdicts import NOT_JUDGED

PTV_COLOUR, INNER_COLOUR, DRAWN_COLOUR = COLOURS[0], COLOURS[3], COLOURS[5]
BLANK = "_" * 32
METHOD = (
    "Each margin is van Herk's 2.5 Σ + β (√(σ² + σp²) − σp), where β follows from the isodose. Σ "
    "combines the systematic and delineation errors, and σ the random error with the motion that "
    "the inner contour does not hold: all of it for the mid-position; for an ITV or a gate, what "
    "the trace shows beyond it. The recipe assumes many fractions. A gate's ITV holds the target "
    "from beam-on to beam-off, with no allowance for latency."
)
WITH_TRACE = (
    "Duty cycle and residual motion (its central 95%) follow the trace, taking the target to move "
    "in step and in proportion with it."
)
WITHOUT_TRACE = "Duty cycle and residual motion take every breath to be the scanned one."


def write_strategies_report(
    path: Path,
    result: StrategiesResult,
    scan: PreparedScan,
    basis: StrategyBasis,
    planning_ct: Volume,
    structures: Mapping[str, Structure],
    drawn: Mapping[str, Structure],
) -> None:
    mip, (alarms, notes) = planning_image(scan, MIP), split_notes(result.notes)
    first = np.array(next(iter(result.structures.values())).mid_position_mm)
    sections = [
        Section("Decision", with_notes(_decision(result, planning_ct, structures), alarms)),
        Section("Patient and images", list(_inputs(result, scan))),
        Section("Scan quality", list(quality_blocks(result.check, scan, basis.breaths, first))),
        Section("Motion", list(_motion(result, scan, basis, mip, structures))),
        Section("Strategies", list(_strategies(result, planning_ct, structures))),
        *(
            Section(
                f"{c.name} against our ITV",
                list(_comparison(c, result, basis.internal(c.target).exported, drawn[c.name], mip)),
            )
            for c in result.comparisons
        ),
        Section("To check before signing", note_blocks(notes)),
        Section("Signature", [_signature(result)]),
    ]
    title = "Motion management"
    write_report(path, title, sections, result.patient, result.reviewer, result.synthetic)


def _decision(
    result: StrategiesResult, ct: Volume, structures: Mapping[str, Structure]
) -> Iterator[Block]:
    chosen = [row for row in result.strategies if row.strategy == result.chosen]
    facts: dict[str, object] = {}
    if chosen:
        facts["Strategy"] = (
            f"{chosen[0].label}, with the beam on {chosen[0].duty_cycle:.0%} of the time"
        )
    else:
        yield Text("No strategy has been chosen. All four are exported for comparison.", "warning")
    for row in chosen:
        margins = ", ".join(f"{axis} {mm:.1f}" for axis, mm in row.margin_mm.items())
        facts[row.ptv] = f"{row.ptv_cc:.1f} cc: {row.internal} grown by {margins} mm"
    check, breathing = result.check, result.check.breathing
    facts |= {
        "Structure set exported on": result.planned_on,
        "Check for sorting artefacts": check.sorting,
        "Regular breathing": breathing.regular if breathing else NOT_JUDGED,
        "Typical scanned breath": breathing.typical if breathing else NOT_JUDGED,
    }
    yield Facts(facts | ({"Reason": result.reason} if result.reason else {}))
    for row in chosen:
        ptv, inner = structures[row.ptv], structures[row.internal]
        outlines: list[Overlay] = [(ptv.name, ptv, PTV_COLOUR), (inner.name, inner, INNER_COLOUR)]
        centre = np.mean(inner.bounds, axis=0)
        caption = f"The exported contours. {result.planned_on}."
        yield slices_picture(ct, centre, box_round(centre, ptv.bounds), outlines, caption)


def _inputs(result: StrategiesResult, scan: PreparedScan) -> Iterator[Block]:
    grid = scan.phases[0].original.ct.grid
    size = " × ".join(map(str, grid.shape[::-1]))
    series = [
        f"{phase.percent:g}%: {series_label(phase.original.origin)}"
        for phase in scan.phases
        if phase.original.origin
    ]
    yield Facts(
        {
            "Patient": result.patient,
            "Position": scan.position or "not stated",
            "4DCT": f"{len(scan.phases)} phases of {size} voxels, "
            f"each {' × '.join(f'{mm:.3g}' for mm in grid.spacing)} mm",
            "Series": "; ".join(series) or "image files, not DICOM",
            "Contours": result.structure_sets or "corrections only",
        }
    )


def _motion(
    result: StrategiesResult,
    scan: PreparedScan,
    basis: StrategyBasis,
    mip: Volume,
    structures: Mapping[str, Structure],
) -> Iterator[Block]:
    yield motion_table(result.structures)
    domes = (
        f"{side} {'not seen whole' if mm is None else f'{mm:.1f} mm'}"
        for side, mm in result.diaphragm_mm.items()
    )
    yield Facts({"Diaphragm excursion": list(domes), "End-exhale": f"phase {result.end_exhale:g}%"})
    for name, motion in result.structures.items():
        union, centre = structures[f"ITV_{name}"], np.array(motion.mid_position_mm)
        box = box_round(centre, union.bounds)
        caption = f"The ITV of {name} on the maximum intensity projection (MIP) over the phases."
        yield slices_picture(mip, centre, box, [(union.name, union, INNER_COLOUR)], caption)
        yield every_phase_picture(scan, name, basis.targets[name].track, union, box)
        yield trajectory_picture(name, result.phases, motion)


def _strategies(
    result: StrategiesResult, ct: Volume, structures: Mapping[str, Structure]
) -> Iterator[Block]:
    header = (
        *("Strategy", "Duty cycle (%)", "Residual LR, AP, SI (mm)", "Inner contour (cc)"),
        *("Margin LR, AP, SI (mm)", "PTV (cc)", "Lung in PTV (cc)"),
    )
    for name in result.structures:
        rows = [row for row in result.strategies if row.target == name]
        cells = [
            [
                Text(f"{r.label} (chosen)", "good") if r.strategy == result.chosen else r.label,
                *(round(100 * r.duty_cycle), list(r.residual_mm.values()), r.internal_cc),
                *(list(r.margin_mm.values()), r.ptv_cc, r.lung_cc),
            ]
            for r in rows
        ]
        source = WITH_TRACE if result.check.breathing else WITHOUT_TRACE
        yield Table(header, cells, f"For {name}. {source} The lung excludes the tumour.", 1)
        yield _side_by_side(rows, ct, structures, result.planned_on)
    settings = result.settings
    errors = {
        "Systematic set-up": settings.systematic_mm,
        "Delineation": settings.delineation_mm,
        "Random set-up": settings.random_mm,
    }
    yield Table(
        ("Error (mm, 1 SD)", *AXES),
        [[what, *np.full(3, mm, float).tolist()] for what, mm in errors.items()],
        f"Penumbra σp {settings.penumbra_mm:g} mm; the {settings.isodose_percent:g}% isodose.",
        1,
    )
    yield Text(METHOD)


def _side_by_side(
    rows: list[Strategy], ct: Volume, structures: Mapping[str, Structure], image: str
) -> Picture:
    bounds = joint_bounds(structures[row.ptv] for row in rows)
    centre = np.mean(bounds, axis=0)
    page, axes = figure(1, len(rows), 2.6)
    for panel, row in zip(axes, rows, strict=True):
        outlines: list[Overlay] = [
            ("", structures[row.ptv], PTV_COLOUR),
            ("", structures[row.internal], INNER_COLOUR),
        ]
        draw_view(panel, "sagittal", ct, centre, box_round(centre, bounds, 10), outlines)
        panel.set_title(f"{row.label}\n{row.ptv_cc:.1f} cc")
    return Picture.of(page, f"Each PTV (red) round its inner contour (orange). {image}.")


def _comparison(
    c: ItvComparison, result: StrategiesResult, itv: Volume, drawn: Structure, mip: Volume
) -> Iterator[Block]:
    yield Facts(
        {
            "Volumes": f"{c.name} {c.drawn_cc:.1f} cc; ITV of {c.target} {c.itv_cc:.1f} cc",
            "Dice": c.dice,
            f"Missed by {c.name}": f"{c.missed_cc:.1f} cc, by up to {c.missed_by_mm:.1f} mm",
            f"Only in {c.name}": f"{c.extra_cc:.1f} cc",
        }
    )
    shares = [[f"{c.target} inside (%)", *(round(100 * share) for share in c.covered)]]
    yield Table(("Phase", *(f"{percent:g}%" for percent in result.phases)), shares)
    ours = Structure("", itv)
    outlines: list[Overlay] = [("Our ITV", ours, INNER_COLOUR), (c.name, drawn, DRAWN_COLOUR)]
    centre = np.mean(ours.bounds, axis=0)
    through = np.array(c.worst_spot_mm or centre)
    outlines.append(("Missed", Structure("", missed_part(itv, drawn)), COLOURS[10]))
    caption = "On the MIP" + (", through the furthest miss." if c.worst_spot_mm else ".")
    yield slices_picture(mip, through, box_round(centre, ours.bounds, 15), outlines, caption)


def _signature(result: StrategiesResult) -> Facts:
    return Facts({"Physicist": result.reviewer or BLANK, "Signature": BLANK, "Date": BLANK})
