"""The report of a recalculated plan."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.colors import LinearSegmentedColormap

from anatomyrt.dose.dvh.gamma import MAX_GAMMA
from anatomyrt.dose.dvh.histogram import Dvh
from anatomyrt.geometry.grid import Volume
from anatomyrt.planning.case import Case
from anatomyrt.planning.recalculation import (
    METRICS,
    MIN_COMPARED,
    ComparisonMaps,
    DoseComparison,
    RecalculatedBeam,
    RecalculationResult,
)
from anatomyrt.reports.page import Block, Facts, Picture, Section, Table, Text, write_report
from anatomyrt.reports.plots import COLOURS, VIEWS, draw_outline, draw_slice, figure, slice_grid

GAMMA_COLOURS = LinearSegmentedColormap.from_list(
    "gamma", [(0, "#1b4f8a"), (0.5, "#cfe6f5"), (0.5, "#ffb14e"), (1, "#c1121f")]
)
SHOWN_DIFFERENCE = 0.1  # Of the maximum dose, at each end of the colour scale.


def write_recalculation_report(
    path: Path,
    result: RecalculationResult,
    case: Case,
    dose: Volume,
    maps: ComparisonMaps | None,
    dvhs: Mapping[str, Sequence[Dvh]],
    body: Volume,
) -> None:
    warnings = [Text(line, "warning") for line in result.warnings]
    facts = {
        "Beam model": result.beam,
        "Output factor applied": f"{result.applied_factor:g}",
        "Dose grid (mm)": " × ".join(f"{mm:.3g}" for mm in result.spacing_mm),
    }
    sections = [
        Section("Agreement", [*warnings, *_agreement(result.comparison, result.max_gy)]),
        Section("Dose", [_slices(result, case, dose, maps, body)]),
        Section("Structures", [*_histograms(dvhs, result), _metrics(result)]),
        Section("Beams", [_beams(result)]),
        Section("Assumptions", [Facts(facts), *map(Text, result.notes)]),
    ]
    write_report(path, "Recalculated plan", sections, result.patient, synthetic=result.synthetic)


def _agreement(comparison: DoseComparison | None, max_gy: float) -> list[Block]:
    if comparison is None:
        return [Text(f"The case has no dose to compare with. Ours peaks at {max_gy:.2f} Gy.")]
    facts = {
        "Fitted output factor": f"{comparison.output_factor:.3f}",
        "Maximum, planning system (Gy)": f"{comparison.max_gy:.2f}",
        "Maximum, recalculated (Gy)": f"{max_gy:.2f}",
        "Mean difference (Gy)": f"{comparison.mean_difference_gy:+z.2f}",
        "Largest difference (Gy)": f"{comparison.max_difference_gy:+z.2f}",
    }
    rows = [
        [f"{g.percent:g}% / {g.distance_mm:g} mm", g.pass_percent, g.scaled_pass_percent]
        for g in comparison.gamma
    ]
    caption = (
        f"Global gamma, at the {comparison.points:,} voxels in the body that get "
        f"{MIN_COMPARED:.0%} or more of the planning system's maximum. The fitted factor is used "
        "only where it is named."
    )
    header = ["Gamma", "Passing as calculated (%)", "Passing with the fitted factor (%)"]
    return [Table(header, rows, caption), Facts(facts)]


def _slices(
    result: RecalculationResult, case: Case, dose: Volume, maps: ComparisonMaps | None, body: Volume
) -> Picture:
    top = max(result.max_gy, result.comparison.max_gy if result.comparison else 0)
    rows: list[tuple[str, Volume, Any, float, float]] = [
        ("Recalculated (Gy)", dose, "turbo", 0, top)
    ]
    if maps and case.dose and result.comparison:
        span, first = SHOWN_DIFFERENCE * top, result.comparison.gamma[0]
        gamma = f"Gamma {first.percent:g}% / {first.distance_mm:g} mm"
        rows += [
            ("Planning system (Gy)", case.dose, "turbo", 0, top),
            ("Recalculated − planned (Gy)", maps.difference, "RdBu_r", -span, span),
            (gamma, maps.gamma, GAMMA_COLOURS, 0, MAX_GAMMA),
            ("Gamma, with the fitted factor", maps.scaled_gamma, GAMMA_COLOURS, 0, MAX_GAMMA),
        ]
    hot = dose.grid.centres(dose.values >= 0.8 * result.max_gy)
    through = hot[np.linalg.norm(hot - hot.mean(axis=0), axis=1).argmin()]
    low, high = Volume(dose.grid, dose.values >= MIN_COMPARED * top).cropped(4).grid.bounds
    middle, reach = (low + high) / 2, (high - low).max() / 2
    page, grid = figure(len(rows), len(VIEWS), height=2.7, squeeze=False)
    for row, (label, shown, colours, least, most) in zip(grid, rows, strict=True):
        is_dose = colours == "turbo"
        for axes, view in zip(row, VIEWS, strict=True):
            plane = slice_grid(view, through, (middle - reach, middle + reach))
            draw_slice(axes, view, plane, case.ct)
            values = shown.resampled(plane, order=int(is_dose)).values[0]
            visible = np.where(is_dose & (values < MIN_COMPARED * top), np.nan, values)
            opacity = 0.7 if is_dose and case.ct else 1.0
            image = axes.imshow(visible, cmap=colours, vmin=least, vmax=most, alpha=opacity)
            if not case.ct:
                draw_outline(axes, body.resampled(plane, outside=0).values, "grey")
            axes.set_title(view.capitalize() if row[0] is grid[0, 0] else "")
        page.colorbar(image, ax=row, label=label)
    place = ", ".join(f"{mm:.0f}" for mm in through)
    outline = "" if case.ct else " The grey line encloses what was taken to be the patient."
    return Picture.of(page, f"Through the high dose, at LPS ({place}) mm.{outline}")


def _histograms(dvhs: Mapping[str, Sequence[Dvh]], result: RecalculationResult) -> list[Picture]:
    top = max(result.max_gy, result.comparison.max_gy if result.comparison else 0)
    doses_gy, pictures = np.linspace(0, 1.02 * top, 300), []
    names = [name for name, row in result.structures.items() if row.uncovered_cc < row.volume_cc]
    caption = "Solid: recalculated." + " Dashed: the planning system." * bool(result.comparison)
    for first in range(0, len(names), len(COLOURS)):
        page, axes = figure(height=4.2)
        shown, lines = names[first : first + len(COLOURS)], []
        for name, colour in zip(shown, COLOURS, strict=False):
            ours, *theirs = dvhs[name]
            lines += axes.plot(doses_gy, ours.curve(doses_gy), color=colour)
            for dvh in theirs:
                axes.plot(doses_gy, dvh.curve(doses_gy), color=colour, linestyle="dashed")
        axes.set(xlabel="Dose (Gy)", ylabel="Volume (%)", xlim=(0, None), ylim=(0, 101))
        page.legend(lines, shown, loc="outside right upper")
        pictures.append(Picture.of(page, caption))
    return pictures


def _metrics(result: RecalculationResult) -> Table:
    kinds = ("", ", planned") if result.comparison else ("",)
    header = ["Structure", "Volume (cc)", *(m + kind for m in METRICS for kind in kinds)]
    rows = [
        [name, row.volume_cc]
        + [each[m] for m in METRICS for each in (row.recalculated, row.planned) if each]
        + [row.uncovered_cc]
        for name, row in result.structures.items()
    ]
    return Table([*header, "Beyond a dose grid (cc)"], rows, "Doses are in Gy.")


def _gantry(beam: RecalculatedBeam) -> str:
    way = " CW" if beam.turn_deg > 0 else " CCW" if beam.turn_deg < 0 else ""
    return " to ".join(f"{angle:g}" for angle in beam.gantry_deg) + way


def _beams(result: RecalculationResult) -> Table:
    header = ["Beam", "Technique", "Gantry (°)", "Collimator (°)", "Couch (°)", "Control points"]
    rows = [
        [
            *(b.number, b.technique, _gantry(b)),
            *(b.collimator_deg, b.couch_deg, b.control_points, b.mu, b.fractions),
        ]
        for b in result.beams
    ]
    leaves = dict.fromkeys(
        f"Leaves of {b.machine}: {b.leaf_transmission:.1%} transmission, "
        f"{b.leaf_offset_mm:g} mm offset."
        for b in result.beams
    )
    return Table([*header, "MU", "Fractions"], rows, " ".join(leaves), decimals=1)
