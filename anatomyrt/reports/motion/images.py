"""The report of the images to plan on, and of the deformations behind them."""

from pathlib import Path

import numpy as np

from anatomyrt.geometry.grid import Volume
from anatomyrt.geometry.structure import Structure
from anatomyrt.io.dicom.export.planning_images import LABELS
from anatomyrt.motion.management.images import ImagesResult
from anatomyrt.motion.propagation.mid_position import MidPosition
from anatomyrt.motion.targets import CTV, GTV, ITV, holds_motion
from anatomyrt.reports.motion.plots import note_blocks
from anatomyrt.reports.page import Facts, Picture, Section, Table, Text, Tone, write_report
from anatomyrt.reports.plots import (
    COLOURS,
    LUNG_WINDOW_HU,
    View,
    draw_outline,
    draw_slice,
    figure,
    slice_grid,
)
from anatomyrt.verdicts import FAILED, PASSED

TONES: dict[str, Tone] = {PASSED: "good", FAILED: "bad"}
VIEWS: tuple[View, ...] = ("coronal", "sagittal")


def write_images_report(
    path: Path,
    result: ImagesResult,
    images: dict[str, Volume],
    structures: dict[str, Structure],
    middle: MidPosition,
) -> None:
    facts = {
        "Patient": result.patient,
        "Phases (%)": ", ".join(f"{percent:g}" for percent in result.phases),
        "Structure set": f"On the {LABELS[result.plan_on]} CT" if result.rtstruct else "None",
    }
    header = ["Phase (%)", "Jacobian in the lungs", "Least in the body", "No folding"]
    header += ["Inconsistency, mean (mm)", "95th percentile", "Maximum", "Within a voxel"]
    rows = [
        [
            *(f"{d.phase:g}", f"{d.lung_jacobian_min:.2f} to {d.lung_jacobian_max:.2f}"),
            *(d.body_jacobian_min, _verdict(d.jacobian)),
            *(d["consistency_mean_mm"], d["consistency_p95_mm"], d["consistency_max_mm"]),
            _verdict(d.consistency),
        ]
        for d in result.deformations
    ]
    caption = (
        "The checks of AAPM TG-132. The Jacobian is a tissue's volume on the phase over that at "
        f"the mid-position. Inconsistency is how far lung on phase {result.source_phase:g}% misses "
        "its start when registered to the phase and, separately, back. Its 95th percentile is "
        f"judged against {result.deformations[0].consistency_limit_mm:.3g} mm."
    )
    volumes = Table(["Structure", "Volume (cc)"], list(result.structures.items()))
    sections = [
        Section("Case", [Facts(facts), *note_blocks(result.notes)]),
        Section("Images", [_picture(images, structures, middle)]),
        Section("Structure set", [volumes] if structures else []),
        Section("Deformations", [Table(header, rows, caption)]),
    ]
    write_report(path, "Images to plan on", sections, synthetic=result.synthetic)


def _verdict(verdict: str) -> Text:
    return Text(verdict.capitalize(), TONES.get(verdict, "plain"))


def _picture(
    images: dict[str, Volume], structures: dict[str, Structure], middle: MidPosition
) -> Picture:
    targets = [s for s in structures.values() if s.kind in (GTV, CTV, ITV)]
    targets.sort(key=lambda target: holds_motion(target.name, target.kind))
    through = np.percentile(middle.grid.centres(middle.lungs), (25, 50, 50), axis=0).diagonal()
    if targets:
        through = np.mean(targets[0].bounds, axis=0)
    page, rows = figure(len(VIEWS), len(images), height=2.9)
    for view, row in zip(VIEWS, rows, strict=True):
        grid = slice_grid(view, through, middle.grid.bounds)
        outlines = [target.occupancy(grid) for target in targets]
        for axes, (kind, image) in zip(row, images.items(), strict=True):
            draw_slice(axes, view, grid, image, LUNG_WINDOW_HU)
            axes.set_title(LABELS[kind])
            for target, outline, colour in zip(targets, outlines, COLOURS, strict=False):
                draw_outline(axes, outline, colour, target.name)
    if targets:
        page.legend(*rows[0][0].get_legend_handles_labels(), loc="outside lower center", ncols=4)
    return Picture.of(page, f"Through {targets[0].name if targets else 'the right lung'}.")
