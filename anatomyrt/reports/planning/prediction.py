"""The report of a predicted dose, and the pictures of where a plan exceeds it."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from anatomyrt.arrays import Array
from anatomyrt.geometry.grid import Grid, Volume
from anatomyrt.planning.case import Case
from anatomyrt.planning.matching.result import MatchResult
from anatomyrt.planning.prediction.hot_regions import (
    DISTANCE_MM,
    MIN_EXCESS_SHARE,
    MIN_VOLUME_CC,
    UNCERTAINTIES,
    HotRegion,
    excess_dose,
    next_hottest,
)
from anatomyrt.planning.prediction.volume import PredictedDose
from anatomyrt.reports.page import Block, Picture, Section, Table, Text, write_report
from anatomyrt.reports.planning.match import (
    SHOWN_VIEWS,
    band_pictures,
    prediction_table,
    summary_section,
    target_plane,
)
from anatomyrt.reports.plots import View, draw_outline, draw_slice, figure, slice_grid

NOT_A_PLAN = (
    "This dose is a prediction from the library's past plans. No beams deliver it, and it is not "
    "for treatment."
)
OUTLINES = "Targets are outlined, and organs dotted."
HIGHEST_SHARE, EXCESS_SHARE = 1.1, 0.3  # Of the prescription: the least that the scales reach.
PICTURED_REGIONS = 3
REGION_REACH_MM = 70.0  # From the middle of its pictures to their edges.


def write_prediction_report(
    path: Path,
    match: MatchResult,
    case: Case,
    predicted: PredictedDose,
    warnings: Sequence[str],
    label: str,
) -> None:
    first = [Text(line, "warning") for line in (NOT_A_PLAN, *warnings)]
    sections = [
        Section("Predicted dose", [*first, _dose_picture(match, case, predicted)]),
        Section("Predicted DVHs", [*band_pictures(match), prediction_table(match)]),
        Section("The match", summary_section(match, warnings=False).blocks),
    ]
    subtitle = f"{label}, {match.protocol} protocol: {match.prescription_text()}"
    synthetic = match.synthetic or match.synthetic_matches
    write_report(path, "Dose prediction", sections, subtitle, match.reviewer or "", synthetic)


def hot_region_blocks(
    regions: Sequence[HotRegion],
    numbered: Volume,
    match: MatchResult,
    case: Case,
    predicted: PredictedDose,
) -> list[Block]:
    """`case.dose` is the plan's. The last pictures are of the hottest place that is no region."""
    assert case.dose is not None
    top_gy, excess = max(match.prescription_gy.values()), excess_dose(case.dose, predicted)
    shown = [
        (f"Region {n}", np.array(each.position_mm))
        for n, each in enumerate(regions[:PICTURED_REGIONS], 1)
    ]
    if len(regions) < PICTURED_REGIONS:
        title = "Next hottest" if regions else "Hottest place"
        shown.append((title, next_hottest(case.dose, predicted, numbered, top_gy)))
    page, grid = figure(len(shown), len(SHOWN_VIEWS), height=2.8, squeeze=False)
    limit, inside = EXCESS_SHARE * top_gy, Volume(numbered.grid, numbered.values > 0)
    for row, (title, through) in zip(grid, shown, strict=True):
        for axes, view in zip(row, SHOWN_VIEWS, strict=True):
            plane = slice_grid(
                view, through, (through - REGION_REACH_MM, through + REGION_REACH_MM)
            )
            values = _known_values(excess, predicted.region, plane)
            wash = _draw(axes, view, plane, case, match, values, "RdBu_r", (-limit, limit), "0.4")
            draw_outline(axes, inside.resampled(plane, 0).values, "#ffd500")
            axes.set_title(f"{title}, {view}")
    page.colorbar(wash, ax=grid, label="Plan less prediction (Gy)", shrink=0.85, extend="both")
    rule = (
        f"A region (yellow) has at least {MIN_VOLUME_CC:g} cc in which the plan exceeds the "
        f"prediction by {UNCERTAINTIES:g} times the uncertainty, and by {MIN_EXCESS_SHARE:.0%} of "
        f"the prescription, even {DISTANCE_MM:g} mm away. Other beams than the library's can also "
        "cause one, and a smaller excess is not listed. Each picture is centred on its place."
    )
    rows = [
        [
            *(n, r.place, r.volume_cc, r.dose_gy, r.predicted_gy, r.uncertainty_gy),
            *(r.excess_gy, r.max_excess_gy, r.position_mm),
        ]
        for n, r in enumerate(regions, 1)
    ]
    header = ["Region", "Where", "Volume (cc)", "Plan", "Predicted", "Uncertainty", "Excess"]
    header += ["Greatest excess", "At LPS (mm)"]
    table = Table(header, rows, "Doses are in Gy, and are means over the region.", decimals=1)
    return [Picture.of(page, f"{rule} {OUTLINES}"), *[table] * bool(rows)]


def _dose_picture(match: MatchResult, case: Case, predicted: PredictedDose) -> Picture:
    region, top_gy = predicted.region, max(match.prescription_gy.values())
    widest = float(np.ceil(np.percentile(predicted.uncertainty.values[region.values], 99)))
    hottest = max(HIGHEST_SHARE * top_gy, float(predicted.dose.values.max()))
    images = {
        "Predicted dose": (predicted.dose, "turbo", hottest),
        "Uncertainty": (predicted.uncertainty, "viridis", widest),
    }
    page, grid = figure(len(images), len(SHOWN_VIEWS), height=2.8)
    for row, (title, (image, colours, highest)) in zip(grid, images.items(), strict=True):
        for axes, view in zip(row, SHOWN_VIEWS, strict=True):
            plane = target_plane(view, match.prescription_gy, case)
            values = _known_values(image, region, plane)
            wash = _draw(axes, view, plane, case, match, values, colours, (0, highest), "white")
            axes.set_title(f"{title}, {view}")
        page.colorbar(wash, ax=row, label="Gy", shrink=0.85)
    caption = "A plan's dose should lie within the uncertainty in four voxels out of five."
    return Picture.of(page, f"{caption} {OUTLINES}")


def _known_values(image: Volume, region: Volume, plane: Grid) -> Array:
    """Interpolated among the voxels of `region` that have a value; NaN elsewhere."""
    is_known = region.values & np.isfinite(image.values)
    known = Volume(image.grid, is_known).resampled(plane, 0).values
    values = Volume(image.grid, np.where(is_known, image.values, 0)).resampled(plane).values
    return np.asarray(values / np.where(known >= 0.5, known, np.nan))


def _draw(
    axes: Axes,
    view: View,
    plane: Grid,
    case: Case,
    match: MatchResult,
    values: Array,
    colours: str,
    limits: tuple[float, float],
    outline: str,
) -> Any:
    """A colour wash on the CT, under the structures. Returns it, for a colour bar."""
    draw_slice(axes, view, plane, case.ct)
    low, high = limits
    wash = axes.imshow(values[0], cmap=colours, vmin=low, vmax=high, alpha=0.8 if case.ct else 1)
    for name in match.names.values():
        style = "solid" if name in match.prescription_gy else "dotted"
        draw_outline(axes, case.structures[name].occupancy(plane), outline, style=style)
    return wash
