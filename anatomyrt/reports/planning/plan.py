"""The report of an automatic plan."""

from dataclasses import replace
from itertools import cycle
from pathlib import Path

import numpy as np

from anatomyrt.dose.dvh.histogram import Dvh
from anatomyrt.geometry.grid import Volume
from anatomyrt.planning.autoplan.hot_spots import isodose_levels
from anatomyrt.planning.autoplan.result import PlanGoal, PlanObjective, PlanResult
from anatomyrt.planning.autoplan.shaping import DISTANT, NEAR, TISSUE
from anatomyrt.planning.case import Case
from anatomyrt.planning.matching.result import MatchResult
from anatomyrt.planning.roles import doses_text
from anatomyrt.planning.verdicts import worst_first
from anatomyrt.reports.page import Block, Facts, Picture, Section, Table, Text, write_report
from anatomyrt.reports.planning.check import verdict_cell, verdict_section
from anatomyrt.reports.planning.match import (
    SHOWN_VIEWS,
    SOURCE_NAMES,
    band_pictures,
    exclusions_section,
    objective_warnings,
    summary_section,
    target_plane,
)
from anatomyrt.reports.plots import COLOURS, draw_outline, draw_slice, figure

ISODOSE_COLOURS = ("#ff4dff", "#ff4d3d", "#ff9a3d", "#ffe23d", "#4be36b", "#3de8e0", "#4d8dff")
MET = {True: Text("met", "good"), False: Text("not met", "warning"), None: ""}


def write_auto_plan_report(
    path: Path, result: PlanResult, match: MatchResult, case: Case, dose: Volume, reviewer: str
) -> None:
    """`case.dose` is the clinical plan's, where there is one."""
    objectives: list[Block] = [_objectives(result, bool(match.library)), *objective_warnings(match)]
    summary = summary_section(replace(match, notes=result.notes), False)
    sections = [
        verdict_section(result, result.warnings),
        Section("Goals", _goals(result)),
        Section("Dose", [_isodoses(result, case, dose), _histograms(result), _targets(result)]),
        Section("Hot spots", [_hot_spots(result)]),
        Section("Objectives", [*objectives, *band_pictures(match, _as_dvhs(result))]),
        Section("Derived structures and rings", _made_structures(result, case)),
        Section("Beams", _beams(result)),
        Section("Assumptions", [Text(text, "warning") for text in result.assumptions]),
        Section("The match" if match.library else "The case", summary.blocks),
    ]
    sections += [exclusions_section(match)] if match.library else []
    unit = "fraction" if result.fractions == 1 else "fractions"
    course = f"{doses_text(result.prescription_gy)} in {result.fractions} {unit}"
    subtitle = f"{result.patient}, {result.protocol} protocol: {course}"
    synthetic = result.synthetic or match.synthetic_matches
    write_report(path, "Automatic plan", sections, subtitle, reviewer, synthetic)


def _aim(row: PlanGoal | PlanObjective) -> str:
    sense = {"<=": "≤", ">=": "≥"}.get(row.sense, "=")
    aim = f"{row.metric} {sense} {row.value:.4g} {row.unit}".strip().replace(" ", "\u00a0")
    if isinstance(row, PlanObjective):
        return f"{aim} (a = {row.geud_a:g})" if row.geud_a else aim
    aim += f" ({row.written})" if row.written else ""
    return aim if row.variation is None else f"{aim}, variation {row.variation:.4g}"


def _goals(result: PlanResult) -> list[Block]:
    goals, compared = worst_first(result.goals), result.clinical_targets is not None
    header = ["Structure", "Goal", "Hard", "This plan", "Result"]
    header += ["Clinical", "Clinical result"] * compared
    rows = [
        [g.structure, _aim(g), g.hard, g.achieved, verdict_cell(g.outcome)]
        + ([g.clinical, verdict_cell(g.clinical_verdict)] if g.clinical_verdict else [])
        for g in goals
    ]
    failures = [
        Text(f"{g.structure} {_aim(g)} conflicts with: {'; '.join(g.conflicts)}.", "warning")
        for g in goals
        if g.conflicts
    ]
    warning = (
        f"A research plan on an uncommissioned beam ({result.settings.beam}), not for "
        "treatment. Read the assumptions below."
    )
    engines = (
        "Each plan is read as a plan check reads it. A clinical plan has its own dose engine and "
        "grid, so small differences mean little."
    )
    return [Text(warning, "warning"), Table(header, rows, engines * compared), *failures]


def _hot_spots(result: PlanResult) -> Table:
    rows = [
        [
            spot.place,
            spot.in_target,
            spot.dose_gy,
            f"{spot.volume_cc:.2f}",
            spot.threshold_gy,
            spot.position_mm,
        ]
        for spot in result.hot_spots
    ]
    header = ["Where", "In a target", "Maximum (Gy)", "Volume (cc)", "Above (Gy)", "LPS (mm)"]
    caption = (
        "The hottest connected regions: above the highest prescription outside the targets, and "
        "inside them above 107% of it, or above a stereotactic protocol's limit. A plan with "
        "neither shows its maximum."
    )
    return Table(header, rows, caption, decimals=1)


def _made_structures(result: PlanResult, case: Case) -> list[Block]:
    made = {name: case.structures[name] for name in result.made_structures}
    page, grid = figure(1, len(SHOWN_VIEWS), height=3.6)
    drawn = [name for name in made if not name.startswith((TISSUE, DISTANT, NEAR))]
    for axes, view in zip(grid, SHOWN_VIEWS, strict=True):
        draw_slice(axes, view, plane := target_plane(view, result.prescription_gy, case), case.ct)
        for name in result.prescription_gy.keys() - made.keys():
            draw_outline(axes, case.structures[name].occupancy(plane), "white")
        for name, colour in zip(drawn, cycle(COLOURS)):
            label = name if axes is grid[0] else ""
            draw_outline(axes, made[name].occupancy(plane), colour, label)
        axes.set_title(view.capitalize())
    if drawn:
        page.legend(loc="outside lower center", ncols=4)
    rows = [[name, result.made_structures[name], each.volume_cc] for name, each in made.items()]
    table = Table(["Structure", "Definition", "Volume (cc)"], rows, decimals=1)
    return [
        Picture.of(page, "All are in the exported structure set. Drawn targets are white."),
        table,
    ]


def _isodoses(result: PlanResult, case: Case, dose: Volume) -> Picture:
    prescription = result.prescription_gy
    lines = isodose_levels(prescription)
    plans = {"This plan": dose} | ({"Clinical": case.dose} if case.dose else {})
    page, grid = figure(len(plans), len(SHOWN_VIEWS), height=3.3, squeeze=False)
    for column, view in zip(grid.T, SHOWN_VIEWS, strict=True):
        plane = target_plane(view, result.prescription_gy, case)
        fills = {name: case.structures[name].occupancy(plane) for name in result.dvhs}
        for axes, (title, shown) in zip(column, plans.items(), strict=True):
            draw_slice(axes, view, plane, case.ct)
            for name, fill in fills.items():
                style = "solid" if name in prescription else "dotted"
                draw_outline(axes, fill, "white", style=style)
            values = shown.resampled(plane, outside=0).values
            for (name, level), colour in zip(lines.items(), cycle(ISODOSE_COLOURS)):
                label = f"{level:.1f} Gy ({name})" if axes is grid[0, 0] else ""
                draw_outline(axes, values, colour, label, level)
            axes.set_title(f"{title}, {view}")
    page.legend(loc="outside lower center", ncols=4)
    return Picture.of(page, "Isodose lines. Targets are outlined in white, and organs dotted.")


def _histograms(result: PlanResult) -> Picture:
    page, axes = figure(height=4.2)
    clinical, lines = result.clinical_dvhs or {}, []
    volumes = [*result.volume_percent, 100]  # Each curve runs back to 0 Gy.
    for (name, doses), colour in zip(result.dvhs.items(), cycle(COLOURS)):
        lines += axes.plot([*doses, 0], volumes, color=colour)
        if name in clinical:
            axes.plot([*clinical[name], 0], volumes, "--", color=colour, linewidth=1)
    axes.set(xlabel="Dose (Gy)", ylabel="Volume (%)", xlim=(0, None), ylim=(0, 101))
    page.legend(lines, list(result.dvhs), loc="outside right upper")
    dashed = " The clinical plan is dashed." if clinical else ""
    return Picture.of(page, f"Dose-volume histograms, computed from the control points.{dashed}")


def _as_dvhs(result: PlanResult) -> dict[str, Dvh]:
    """Even samples of the stored curves."""
    even = np.linspace(0, 100, 1001)
    return {
        name: Dvh.of_voxels(np.interp(even, result.volume_percent, doses), 1)
        for name, doses in result.dvhs.items()
    }


def _targets(result: PlanResult) -> Table:
    plans = {"This plan": result.targets, "Clinical": result.clinical_targets}
    rows = [
        [name, title, *targets[name].values()]
        for name in result.targets
        for title, targets in plans.items()
        if targets
    ]
    header = ["Target", "Plan", "D98%", "D95%", "D50%", "D2%", "Homogeneity", "Conformity"]
    caption = (
        "Doses are in Gy. Homogeneity is (D2% − D98%) / prescription, and 0 is best. Conformity is "
        "Paddick's index at 95% of the prescription, and 1 is best. The hottest point in the body "
        f"gets {result.highest_gy:.1f} Gy."
    )
    return Table(header, rows, caption)


def _objectives(result: PlanResult, has_library: bool) -> Table:
    header = ["Structure", "Objective", *["From", "Protocol", "Best of 3 matches"] * has_library]
    header += ["This plan", "Result"]
    rows = []
    for o in result.objectives:
        source, met = SOURCE_NAMES.get(o.source, o.source), MET[o.passed]
        origin = [source, o.protocol, o.paper] * has_library
        rows.append([o.part or o.structure, _aim(o), *origin, o.achieved_value, met])
    caption = "Objectives are weighed against each other, so a good plan need not meet them all."
    return Table(header, rows, caption, decimals=1)


def _beams(result: PlanResult) -> list[Block]:
    is_vmat = result.settings.technique == "vmat"
    rows: list[list[object]] = [
        [
            f"{b.gantry_deg:g}\u00a0to\u00a0{b.stop_deg:g}" if is_vmat else f"{b.gantry_deg:g}",
            *(f"{b.couch_deg:g}", f"{b.collimator_deg:g}", b.segments + is_vmat),
            *(b.mu, b.seconds, b.area_cm2),
            b.edge_per_mm and f"{b.edge_per_mm:.2f}",
        ]
        for b in result.beams
    ]
    count = sum(beam.segments + is_vmat for beam in result.beams)
    rows.append(["All", "", "", count, result.mu, result.delivery_seconds, "", ""])
    facts = {
        "Beam model": result.settings.beam,
        "Machine": result.settings.machine,
        "Delivery": "VMAT" if is_vmat else "step and shoot",
        "Position": result.position,
        "Isocentre (LPS mm)": result.beams[0].isocentre_mm,
        "Dose grid (mm)": result.grid_mm,
        "Organs spared beyond their objectives": result.settings.push,
        "Predicted dose mimicked": result.settings.mimicked,
    }
    header = ["Gantry (°)", "Couch (°)", "Collimator (°)"]
    header += ["Control points" if is_vmat else "Segments", "MU per fraction", "Time (s)"]
    header += ["Mean aperture (cm²)", "Edge metric (1/mm)"]
    caption = (
        "Times are at the machine's highest speeds, and the total includes the gantry's turns "
        "between beams. The edge metric rises as apertures get narrower and more ragged."
    )
    return [Facts(facts), Table(header, rows, caption, decimals=0)]
