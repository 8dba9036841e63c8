"""The sections of a match's report. Plan reports reuse them."""

import math
from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from numpy.typing import ArrayLike

from anatomyrt.dose.dvh.histogram import CURVE_PERCENTS, Dvh
from anatomyrt.formatting import readable
from anatomyrt.geometry.grid import Grid
from anatomyrt.geometry.structure import joint_bounds
from anatomyrt.planning.case import Case
from anatomyrt.planning.matching.ranking import TOP
from anatomyrt.planning.matching.result import MatchResult, RankedCase
from anatomyrt.reports.page import Block, Facts, Picture, Section, Table, Text, Tone
from anatomyrt.reports.plots import COLOURS, View, draw_outline, draw_slice, figure, slice_grid

RULE_NAMES = {
    "default": "the low side of the predicted dose",
    "mimic": "the predicted dose, voxel by voxel",
    "paper": "the best of three matches (the paper's rule)",
    "protocol": "the protocol alone",
}
SOURCE_NAMES = {"paper": "best of 3", "overlap": "target overlap", "override": "set by hand"}
SHOWN_VIEWS: tuple[View, ...] = ("axial", "coronal", "sagittal")
MARGIN_MM, DOSE_MARGIN_MM = 35, 55  # Shown round the targets.
TARGET_AXIS_SHARE, DOSE_AXIS_SHARE = 0.8, 1.14
"""Of a prescription: where a target's DVH axis starts, and the least that any reaches."""
MAX_IDS = 12  # Listed for each reason to leave cases out.


def match_sections(
    result: MatchResult, patient: Case | None = None, matches: Sequence[Case] = ()
) -> list[Section]:
    """`matches` are library cases, by role, and already shifted onto the patient."""
    if not result.library:
        return [summary_section(result), objectives_section(result)]
    pictures = [_overlays(result, patient, matches)] if patient and matches else []
    return [
        summary_section(result),
        objectives_section(result),
        Section("Predicted doses", [*band_pictures(result), prediction_table(result)]),
        Section("Matches", [*pictures, _ranking(result)]),
        exclusions_section(result),
    ]


def summary_section(result: MatchResult, warnings: bool = True) -> Section:
    """Without `warnings` for a report that has already led with them."""
    settings = result.settings
    search = "fast" if settings.search == "bounded" else settings.search
    fallback = "" if result.adequate else " The objectives are the protocol's."
    rule = result.review.rule if result.adequate else "protocol"
    if rule in ("default", "mimic") and "model" not in result.methods.values():
        rule = "paper"
    facts = {
        "Prescription": result.prescription_text(),
        "Library": f"{result.library}: {settings.cases} cases compared",
        "Search": f"{search}, by translation on a {settings.grid_mm:g} mm grid",
        "Objectives": RULE_NAMES[rule],
        "Matches": "chosen " + ("over all organs" if result.review.combined else "by organ"),
        "Computed plans": "counted" if settings.computed else "not counted",
        "Structures": [n if n == role else f"{n} as {role}" for role, n in result.names.items()],
    }
    verdict = Text(result.verdict + fallback, "good" if result.adequate else "bad")
    if not result.library:
        verdict = Text(result.verdict)
        facts = {key: facts[key] for key in ("Prescription", "Structures")}
    first = [Text(line, "warning") for line in result.warnings if warnings]
    notes = [Text(note) for note in result.notes if note not in result.warnings]
    return Section("Summary", [*first, verdict, Facts(facts), *notes])


def objectives_section(result: MatchResult) -> Section:
    rows = [
        [
            row.structure,
            f"{row.metric}\u00a0{row.sense.replace('<=', '≤').replace('>=', '≥')}",
            *(row.value, row.unit, row.protocol, row.paper, row.forced),
            f"{row.weight:g}",
            SOURCE_NAMES.get(row.source, row.source),
            row.cases,
        ]
        for row in result.objectives
    ]
    header = ["Structure", "Aim", "Value", "Unit", "Protocol", "Best of 3 matches", "Overlap limit"]
    caption = (
        "Best of 3 matches: the best that three similar organs achieved, preferring unflagged "
        "plans. Overlap limit: the least that the organ's overlap with the targets allows."
    )
    table = Table([*header, "Weight", "From", "Matches"], rows, caption, decimals=1)
    return Section("Objectives", [table, *objective_warnings(result)])


def objective_warnings(result: MatchResult) -> list[Text]:
    notes = [f"{row.key}: {row.note}" for row in result.objectives if row.note]
    return [Text(note, "warning") for note in (*notes, *result.paper_notes())]


def exclusions_section(result: MatchResult) -> Section:
    rows: list[list[object]] = [
        [row.case, f"{row.decision} by the reviewer", row.reason]
        for row in result.ranking
        if row.decision
    ]
    for reason, cases in result.excluded.items():
        more = [f"and {len(cases) - MAX_IDS} more"] if len(cases) > MAX_IDS else []
        rows.append([cases[:MAX_IDS] + more, "left out", reason])
    block = Table(["Case", "Decision", "Reason"], rows) if rows else Text("No case was left out.")
    return Section("Exclusions and decisions", [block])


def band_pictures(result: MatchResult, plan: Mapping[str, Dvh] | None = None) -> list[Block]:
    """Each structure's predicted DVH, with its matches' and, if given, a plan's."""
    bands = result.bands
    if not bands:
        return []
    columns = min(len(bands), 4)
    rows = math.ceil(len(bands) / columns)
    page, grid = figure(rows, columns, height=2.2, squeeze=False, sharey=True)
    for axes in grid.flat[len(bands) :]:
        axes.set_axis_off()
    for axes, name in zip(grid.flat, bands, strict=False):
        _draw_band(axes, result, name, (plan or {}).get(name))
    labelled: dict[str, Artist] = {}
    for axes in grid.flat:
        handles, labels = axes.get_legend_handles_labels()
        labelled |= dict(zip(labels, handles, strict=True))
    page.legend(handles=labelled.values(), loc="outside upper center", ncols=len(labelled))
    page.supxlabel("Dose (Gy)", fontsize="medium")
    page.supylabel("Volume (%)", fontsize="medium")
    return [Picture.of(page, "Dose-volume histograms, at this patient's prescription.")]


def target_plane(
    view: View, prescription_gy: Mapping[str, float], case: Case, through: ArrayLike | None = None
) -> Grid:
    """Round all the targets, and through a point or else the highest target."""
    if through is None:
        top = max(prescription_gy, key=lambda name: prescription_gy[name])
        inside = case.structures[top].sample(2000)[0]
        through = inside[np.linalg.norm(inside - inside.mean(axis=0), axis=1).argmin()]
    low, high = joint_bounds(case.structures[name] for name in prescription_gy)
    low, high = np.minimum(low, through), np.maximum(high, through)
    middle, reach = (low + high) / 2, (high - low).max() / 2 + DOSE_MARGIN_MM
    return slice_grid(view, through, (middle - reach, middle + reach), 1.5)


def _draw_band(axes: Axes, result: MatchResult, name: str, plan: Dvh | None) -> None:
    band, blue = result.bands[name], COLOURS[1]
    volumes = band.volume_percent
    axes.fill_betweenx(
        volumes, band.low, band.high, color=blue, alpha=0.22, linewidth=0, label="80% band"
    )
    for candidate in result.evidence.candidates:
        if candidate.case in result.chosen[name]:
            doses = candidate.dvhs[name].doses_gy
            axes.plot(doses, CURVE_PERCENTS, color="#8a8a8a", linewidth=0.7, label="Chosen matches")
    axes.plot(band.expected, volumes, color=blue, label="Expected")
    if plan:
        axes.plot(plan.dose_to(volumes), volumes, color=COLOURS[0], label="This plan")
    doses_gy = result.prescription_gy
    coldest, hottest = axes.dataLim.intervalx
    # A target's axis leaves out its cold tail, but never the body of a plan's curve.
    first = TARGET_AXIS_SHARE * doses_gy.get(name, 0)
    if plan and plan.covered_cc and plan.dose_to(90) < first:
        first = coldest
    last = max(DOSE_AXIS_SHARE * max(doses_gy.values()), 1.02 * hottest)
    axes.set(xlim=(first, last), ylim=(0, 102))
    axes.set_title(name[:28])


def prediction_table(result: MatchResult) -> Table:
    rows = [
        [
            name,
            metric,
            *(band.expected, band.low, band.high, band.paper),
            Text("withheld", "warning") if name in result.withheld else result.methods[name],
        ]
        for name, bands in result.predictions.items()
        for metric, band in bands.items()
    ]
    header = ["Structure", "Metric", "Expected", "Low", "High", "Best of 3 matches", "Predicted by"]
    caption = "Doses are in Gy unless a metric says otherwise. Low to high is an 80% interval."
    return Table(header, rows, caption, decimals=1)


def _ranking(result: MatchResult) -> Table:
    organs = result.evidence.personalised

    def cell(row: RankedCase, organ: str) -> Text:
        tone: Tone = "good" if row.case in result.chosen[organ] else "plain"
        return Text(readable(row.organ_dice.get(organ)), tone)

    rows = [
        [
            *(row.case, row.dice, *(cell(row, organ) for organ in organs), row.combined_dice),
            ",\u00a0".join(f"{mm:z.0f}" for mm in row.shift_mm),
            "; ".join(filter(None, [row.decision, *row.flags])),
        ]
        for row in result.ranking[:TOP]
    ]
    caption = (
        "The Dice of each structure after the shift (left, posterior, superior) that lays the case "
        "on the patient. The matches chosen for an organ are marked."
    )
    return Table(["Case", "Target", *organs, "Mean", "Shift (mm)", "Remarks"], rows, caption)


def _overlays(result: MatchResult, patient: Case, matches: Sequence[Case]) -> Picture:
    rows = {row.case: row for row in result.ranking}
    targets = list(result.prescription_gy)
    groups = {"Targets": targets} | {n: [n] for n in result.evidence.personalised}
    low, high = joint_bounds([patient.structures[name] for name in targets])
    centre, reach = (low + high) / 2, (high - low).max() / 2 + MARGIN_MM
    page, grid = figure(len(matches), len(SHOWN_VIEWS), height=3.05, squeeze=False)
    for line, match in zip(grid, matches, strict=True):
        names = rows[match.id].names
        theirs = {label: [names[label]] for label in groups if label in names}
        theirs["Targets"] = list(match.prescription_gy)
        for axes, view in zip(line, SHOWN_VIEWS, strict=True):
            plane = slice_grid(view, centre, (centre - reach, centre + reach), 1.5)
            draw_slice(axes, view, plane, patient.ct)
            for colour, label in zip(COLOURS * len(groups), groups, strict=False):
                for case, own, style in ((patient, groups, "solid"), (match, theirs, "dashed")):
                    if label in own:
                        fill = np.sum([case.structures[n].occupancy(plane) for n in own[label]], 0)
                        named = label if case is patient and axes is grid[0, 0] else ""
                        draw_outline(axes, fill, colour, named, style=style)
        line[0].set_title(f"{match.id}: target Dice {rows[match.id].dice:.2f}", loc="left")
    page.legend(loc="outside upper center", ncols=min(len(groups), 5))
    return Picture.of(page, "The patient (solid) and each match after its shift (dashed).")
