"""The report of a dose accumulated over the motion."""

from pathlib import Path

import numpy as np

from anatomyrt.motion.management.accumulation import DoseResult
from anatomyrt.reports.motion.plots import note_blocks
from anatomyrt.reports.page import Facts, Picture, Section, Table, write_report
from anatomyrt.reports.plots import COLOURS, figure


def write_dose_report(path: Path, result: DoseResult) -> None:
    names = list(result.structures)
    pictures = [
        _histograms(result, names[first : first + len(COLOURS)])
        for first in range(0, len(names), len(COLOURS))
    ]
    if result.target and (row := result.structures.get(result.target)):
        is_whole = np.minimum(row.static_curve, row.accumulated_curve) > 99.9
        lowest_gy = result.doses_gy[is_whole].max(initial=0)
        pictures.insert(0, _histograms(result, [result.target], 0.98 * lowest_gy))
    facts = {
        "Case": result.case_id,
        "Motion model": result.model_id,
        "Planned dose": result.dose,
        "Reference anatomy": result.reference.capitalize(),
        "Accumulated over": result.over.capitalize(),
    }
    columns, rows = result.table()
    metrics = Table(
        ["Structure", "Dose", "Volume (cc)", *columns[3:]],
        rows,
        "Doses are in Gy unless a unit is given.",
    )
    points = Table(
        ["Point", "Static (Gy)", "Accumulated (Gy)"],
        [[name, *doses.values()] for name, doses in result["points"].items()],
    )
    sections = [
        Section("Case", [Facts(facts), *note_blocks(result.notes)]),
        Section("Histograms", pictures),
        Section("Metrics", [metrics]),
        Section("Points", [points] if result.points else []),
    ]
    write_report(path, "Dose with motion", sections, synthetic=result.synthetic)


def _histograms(result: DoseResult, names: list[str], from_gy: float = 0) -> Picture:
    page, axes = figure(height=4.2 if len(names) > 1 else 3)
    shown, lines = result.doses_gy >= from_gy, []
    for name, colour in zip(names, COLOURS, strict=False):
        row, doses_gy = result.structures[name], result.doses_gy[shown]
        axes.plot(doses_gy, row.static_curve[shown], color=colour, linestyle="dashed")
        lines += axes.plot(doses_gy, row.accumulated_curve[shown], color=colour)
    axes.set(xlabel="Dose (Gy)", ylabel="Volume (%)", xlim=(from_gy, None), ylim=(0, 101))
    page.legend(lines, names, loc="outside right upper")
    return Picture.of(page, "Solid: accumulated. Dashed: static.")
