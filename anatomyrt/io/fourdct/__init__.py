"""Reading a 4DCT from DICOM, a `.seq.nrrd`, or a folder of volumes."""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import numpy as np

from anatomyrt.arguments import checked
from anatomyrt.errors import Hint, InputError
from anatomyrt.formatting import as_note
from anatomyrt.geometry.grid import Grid, Volume
from anatomyrt.geometry.structure import Structure
from anatomyrt.io.dicom.images.ct import origin_of, read_ct
from anatomyrt.io.dicom.images.series import Series, typical_step
from anatomyrt.io.dicom.images.stacks import reordered
from anatomyrt.io.fourdct.image_fit import better_phase
from anatomyrt.io.fourdct.order import (
    correct_or_confirm,
    lung_air_cc,
    order_notes,
    require_breathing_order,
)
from anatomyrt.io.fourdct.structures import PhaseStructures, assign_structures
from anatomyrt.io.fourdct.table import Corrections, PhaseRow, PhaseTable, find_phases
from anatomyrt.motion.fourdct import FourDCT, Phase, fourdct_id
from anatomyrt.motion.segmentation.downsampling import AIR_HU
from anatomyrt.motion.targets import is_target
from anatomyrt.planning.names import TARGET_TYPES, standard_name
from anatomyrt.progress import Progress, silent, span
from anatomyrt.synthetic import PHANTOM_LABEL

_MIN_SHARED = 0.5  # Of the extent. Phases that share less are of different scans.
MAX_FILLED_STEPS, MAX_FILLED_MM = 2.5, 6.0  # One lost slice, or a gap no wider than two of 3 mm.


@checked
def read_fourdct(
    path: Path | str,
    structures: Sequence[Path | str] = (),
    phase_table: Corrections = None,
    progress: Progress = silent,
) -> FourDCT:
    """Read a 4DCT, with the contours that were drawn on its phases.

    Args:
        path: A DICOM folder, a `.seq.nrrd`, or a folder with one volume for each phase.
        structures: Structure sets, segmentations, masks or folders of them. A path may end in
            `@50` to say which phase it was drawn on, in `@names` to say that its structures' names
            give their phases, or in `@same-patient` where its patient id differs. Join suffixes
            with `+`. By default, the structure sets in a DICOM folder are used.
        phase_table: Corrects the phases: a CSV with the columns `series` and `phase`, or such a
            mapping. An empty phase leaves a series out, and one like `50!` is accepted despite
            the checks.
        progress: Called with the fraction done and a message.

    Returns:
        The phases in breathing order, on one grid whose axes run nearest to +x, +y and +z.
    """
    table = find_phases(Path(path), phase_table, span(progress, 0, 0.2))
    return fourdct_from(table, structures, span(progress, 0.2, 1))


def fourdct_from(
    table: PhaseTable,
    structures: Sequence[Path | str] = (),
    progress: Progress = silent,
    ask: bool = True,
) -> FourDCT:
    """With `ask=False`, questions become notes, so that a panel can show the images first."""
    if problem := table.problem():
        raise InputError(problem.cause, *problem.hints)
    rows = table.phases
    questions: list[str] = []

    @contextmanager
    def asking() -> Iterator[None]:
        try:
            yield
        except InputError as error:
            if ask:
                raise
            questions.append(as_note(error.problem))

    with asking():
        _require_one_whole_scan(rows)
    drawn = PhaseStructures()
    with asking():
        drawn = assign_structures(table, structures)
    volumes = []
    for count, row in enumerate(rows):
        progress(0.9 * count / len(rows), f"Reading phase {row.percent:g}%")
        if (image := row.image) is not None:
            volumes.append(read_ct(image) if isinstance(image, Series) else reordered(image))
    progress(0.9, "Checking the order of the phases")
    volumes, grid_notes = _on_one_grid(volumes, rows)
    percents, air_cc = [row.percent or 0.0 for row in rows], [lung_air_cc(ct) for ct in volumes]
    with asking():
        require_breathing_order(table, air_cc)
    with asking():
        _require_contours_fit(drawn, dict(zip(percents, volumes, strict=True)))
    series = [row.image if isinstance(row.image, Series) else None for row in rows]
    phases = tuple(
        Phase(p, ct, drawn.by_phase.get(p, {}), _label(row), origin_of(s) if s else None)
        for row, p, ct, s in zip(rows, percents, volumes, series, strict=True)
    )
    notes = [*questions, *order_notes(percents, air_cc), *grid_notes, *table.notes(), *drawn.notes]
    uids = [f"{s.first.frame} {s.first.series} {s.first.uid}".encode() for s in series if s]
    return FourDCT(
        tuple(map(with_organ_types, phases)),
        series[0].first.position if series[0] else "",
        tuple(dict.fromkeys(notes)),
        fourdct_id(uids) if uids else "",
        tuple(drawn.sets),
        drawn.on_average,
        synthetic=any(row.description.startswith(PHANTOM_LABEL) for row in rows),
    )


def with_organ_types(phase: Phase) -> Phase:
    """Mark the untyped contours that have an organ's name, so that none is taken for a tumour."""
    organs = {
        name: replace(structure, kind="ORGAN")
        for name, structure in phase.structures.items()
        if not structure.kind and standard_name(name) not in (None, *TARGET_TYPES)
    }
    return replace(phase, structures=phase.structures | organs)


def _require_contours_fit(drawn: PhaseStructures, cts: dict[float, Volume]) -> None:
    for percent, structures in drawn.by_phase.items():
        for name, structure in structures.items():
            if (percent, name) in drawn.confirmed or not is_target(name, structure.kind):
                continue
            better = better_phase(structure, percent, cts)
            if better is not None and not _is_missorted(structure, percent, cts):
                raise InputError(
                    f"{name} is given on phase {percent:g}%, but fits the image of phase "
                    f"{better:g}% far better",
                    Hint("move it", "structures", f"PATH@{better:g}"),
                    Hint(f"name it like GTV_ph{better:g}", "structures", "PATH@names"),
                    Hint("keep it", "structures", f"PATH@{percent:g}!"),
                    Hint("keep the phase in its name", "structures", "PATH@names!"),
                )


def _is_missorted(structure: Structure, percent: float, cts: dict[float, Volume]) -> bool:
    """An artefact explains a poor fit, and has its own warning. Moving the contour is no fix."""
    from anatomyrt.motion.management.artefacts import at_targets, find_artefacts

    found = find_artefacts([Phase(*each) for each in cts.items()])
    low, high = structure.bounds
    return any(a.phase == percent and a.targets for a in at_targets(found, {"": (low[2], high[2])}))


def _require_one_whole_scan(rows: list[PhaseRow]) -> None:
    series = {row: row.image for row in rows if isinstance(row.image, Series)}
    frames = Counter(s.first.frame for s in series.values())
    # An anonymiser may give every series a frame of its own, which singles out none.
    frames_tell = len(frames) < len(series) or len(series) == 2
    for row, s in series.items():
        if row.confirmed:
            continue
        if frames_tell and frames[s.first.frame] <= len(series) / 2:
            raise InputError(
                f"Phase {row.percent:g}% has another frame of reference than the other phases, so "
                "it may be of another scan",
                correct_or_confirm(row),
            )
        gap, step = np.diff(s.heights).max(), typical_step(s.heights)
        if gap > max(MAX_FILLED_STEPS * step, MAX_FILLED_MM):
            raise InputError(
                f"Phase {row.percent:g}% has no slices over {gap:.0f} mm, too far to fill in",
                correct_or_confirm(row, first_fix="export it again, or "),
            )


def _label(row: PhaseRow) -> str:
    """Not the description itself, which may name the patient."""
    return row.why if row.is_amplitude_bin else f"{row.percent:g}%"


def _on_one_grid(volumes: list[Volume], rows: list[PhaseRow]) -> tuple[list[Volume], list[str]]:
    grids = [volume.grid for volume in volumes]
    usual = max(grids, key=lambda grid: sum(_same(grid, other) for other in grids))
    odd = [f"{r.percent:g}%" for r, grid in zip(rows, grids, strict=True) if not _same(usual, grid)]
    if len({r.image.first.frame for r in rows if isinstance(r.image, Series)}) > 1:
        if odd:
            raise InputError(
                "The phases are in different frames of reference: leave the other scan's series "
                "out of the phase table."
            )
        return volumes, ["The phases share a grid but not a frame of reference."]
    if not odd:
        return [Volume(usual, volume.values) for volume in volumes], []
    shared = _shared_part(usual, grids)
    note = (
        f"Phase {', '.join(odd)} has another grid or extent than the rest. All phases are put on "
        "one grid, cut to the region that they share."
    )
    return [volume.resampled(shared, outside=AIR_HU) for volume in volumes], [note]


def _same(a: Grid, b: Grid) -> bool:
    offset = a.lattice_offset(b)
    return a.shape == b.shape and offset is not None and not offset.any()


def _shared_part(grid: Grid, others: list[Grid]) -> Grid:
    size = np.array(grid.shape[::-1])
    faces = np.array(
        [grid.to_index(g.to_world([(-0.5,) * 3, np.array(g.shape[::-1]) - 0.5])) for g in others]
    )
    first = np.ceil(faces[:, 0].max(axis=0)).astype(int).clip(0)
    end = np.minimum(np.floor(faces[:, 1].min(axis=0)).astype(int) + 1, size)
    if (end - first < _MIN_SHARED * size).any():
        raise InputError(
            "The phases cover different regions, sharing under half of their extent: export the "
            "short phase again, or leave it out of the phase table."
        )
    return grid.window(tuple(map(slice, first[::-1], end[::-1])))
