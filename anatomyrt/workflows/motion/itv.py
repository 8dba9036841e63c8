"""Exports each target's ITV and mid-position contour, with its trajectory."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from anatomyrt.arguments import checked
from anatomyrt.errors import Hint, InputError
from anatomyrt.geometry.structure import Structure
from anatomyrt.io.dicom.export import CT_FOLDER, STRUCTURES_FILE, write_case_dicom
from anatomyrt.io.dicom.patient import patient_label
from anatomyrt.io.images import write_segmentation
from anatomyrt.io.storage.outputs import claim_folder
from anatomyrt.io.tables import write_table
from anatomyrt.motion.fourdct import FourDCT
from anatomyrt.motion.management.artefacts import artefact_notes, scan_artefacts
from anatomyrt.motion.management.itv import phase_shapes, shapes_between, target_structures
from anatomyrt.motion.model import PROPAGATED, Track
from anatomyrt.motion.propagation.phase import PreparedPhase
from anatomyrt.motion.propagation.tracks import (
    propagation_sources,
    registration_notes,
    require_distinct_targets,
    structure_track,
)
from anatomyrt.motion.results import ItvResult, TargetMotion, describe_track
from anatomyrt.motion.scan import PreparedScan
from anatomyrt.motion.warnings import structure_warnings
from anatomyrt.planning.case import Case
from anatomyrt.progress import Progress, silent, span
from anatomyrt.workflows.motion.inputs import (
    DEFAULTS,
    chosen_phase,
    describe_sources,
    input_paths,
    read_inputs,
)
from anatomyrt.workflows.motion.options import FourDCTOptions

SEGMENTATION, TRAJECTORY, REPORT = "itv.seg.nrrd", "trajectory.csv", "report.html"
FILES = (STRUCTURES_FILE, f"{CT_FOLDER}/*.dcm", SEGMENTATION, TRAJECTORY, REPORT)
FEW_PHASES = 6  # Our limit; scanners usually give eight or ten.


@checked
def itv(
    fourdct: Path | str,
    output: Path | str,
    structures: Sequence[Path | str] = (),
    *,
    phase: float | None = None,
    options: FourDCTOptions = DEFAULTS,
    show_name: bool = False,
    report: bool = True,
    progress: Progress = silent,
) -> ItvResult:
    """Export each target's ITV, with no margin, and its mid-position contour.

    Args:
        fourdct: A DICOM folder, a .seq.nrrd file, or a folder of volumes named by phase.
        output: The folder for RS.dcm, itv.seg.nrrd, trajectory.csv and report.html.
        structures: RTSTRUCTs, segmentations or masks. End a path in @50 if it was drawn on phase
            50%. By default, the structure sets in a DICOM folder.
        phase: The phase whose CT the RTSTRUCT refers to, in percent. By default, the one on which
            the first target was drawn.
        options: The targets, points, corrections and other settings.
        show_name: Whether to put the patient's DICOM name and id beside the case id.
        report: Whether to write the report.
        progress: Called with the fraction done and what is being done.

    Returns:
        Each target's volumes, excursion and hysteresis, with notes on what to check.
    """
    output = Path(output)
    claim = claim_folder(output, "ITV export", FILES, input_paths(fourdct, structures, options))
    images, settings = read_inputs(fourdct, structures, options, span(progress, 0, 0.2))
    scan = PreparedScan.of(images, settings)
    scan.require_phases(2, "An ITV")
    names = contoured_targets(scan)
    reference = scan.source_phases(names[0])[0] if phase is None else chosen_phase(scan, phase)
    tracks = follow_targets(scan, span(progress, 0.2, 0.85))
    artefacts = scan_artefacts(scan, tracks)
    progress(0.85, "Writing the contours")
    grid = reference.original.ct.grid
    described: dict[str, TargetMotion] = {}
    exported: dict[str, Structure] = {}
    for name, track in tracks.items():
        union, middle = target_structures(scan, name, track, grid)
        exported |= {union.name: union, middle.name: middle}
        described[name] = TargetMotion(
            **vars(describe_track(track, scan.percents)),
            itv=union.name,
            itv_cc=union.volume_cc,
            mid_position=middle.name,
            volumes_cc=[shape.volume_cc for shape in phase_shapes(scan, name, track)],
        )
    result = ItvResult(
        phases=scan.percents.tolist(),
        case_id=images.id,
        target=scan.targets.target,
        targets=names,
        notes=[*artefact_notes(artefacts), *tracking_notes(scan, tracks)],
        artefacts=artefacts,
        synthetic=images.synthetic,
        structures=described,
        reference_phase=reference.percent,
        patient=patient_label(images.id, images.phases[0].origin, show_name),
        structure_sets=list(images.structure_sets),
        rtstruct=str(output / STRUCTURES_FILE),
        segmentation=str(output / SEGMENTATION),
        trajectory=str(output / TRAJECTORY),
        report=str(output / REPORT) if report else None,
    )
    with claim.write() as scratch:
        _write(scratch, images, reference, exported, result)
        if report:
            from anatomyrt.reports.motion.itv import write_itv_report

            write_itv_report(scratch / REPORT, result, scan, tracks, exported)
    return result


def contoured_targets(scan: PreparedScan) -> list[str]:
    drawn, targets = scan.drawn_names, scan.targets
    if not drawn:
        raise InputError("There is no target", Hint("give its contour on one phase", "structures"))
    if targets.target and not targets.names:
        raise InputError(
            f"{targets.target} already holds the motion",
            Hint("give the GTV or CTV on one phase", "structures"),
            Hint("name it as the target", "targets"),
        )
    names = [name for name in targets.names if name not in scan.points]
    if not names or not {*names} <= {*drawn}:
        raise InputError(
            "The target is unclear", Hint(f"name one of {', '.join(drawn)}", "targets")
        )
    return names


def follow_targets(scan: PreparedScan, progress: Progress = silent) -> dict[str, Track]:
    """Each target that gets an ITV, through the phases."""
    names = contoured_targets(scan)
    steps = np.linspace(0, 1, len(names) + 1)
    tracks = {
        name: structure_track(scan, name, span(progress, *steps[i : i + 2]))
        for i, name in enumerate(names)
    }
    require_distinct_targets(scan, tracks)
    return tracks


def tracking_notes(scan: PreparedScan, tracks: dict[str, Track]) -> list[str]:
    notes = [*scan.notes, *scan.target_notes]
    for name, track in tracks.items():
        notes += structure_warnings(name, track, scan.percents, scan.phases[0].ct.grid)
        if shapes_between(track, scan.percents):
            notes.append(f"{name} moves far for its size, so its ITV also holds its path.")
    if propagated := [name for name, track in tracks.items() if PROPAGATED in track.sources]:
        notes.append(f"Check each phase of what was propagated: {', '.join(propagated)}.")
    for source in propagation_sources(replace(scan, points={}), list(tracks))[:1]:
        notes += registration_notes(scan, source)
    if len(scan.phases) < FEW_PHASES:
        notes.append(f"With {len(scan.phases)} phases, the ITV may miss the ends of the motion.")
    return notes


def _write(
    folder: Path,
    images: FourDCT,
    reference: PreparedPhase,
    exported: dict[str, Structure],
    result: ItvResult,
) -> None:
    ct = reference.original.ct
    case = Case(
        images.id,
        exported,
        ct=ct,
        position=images.position,
        origin=reference.original.origin,
        synthetic=images.synthetic,
    )
    write_case_dicom(folder, case, description=describe_sources(images))
    write_segmentation(folder / SEGMENTATION, exported.values(), ct.grid, images.id)
    rows = (
        [f"{percent:g}", name, *centre, source, images.id]
        for name, motion in result.structures.items()
        for percent, centre, source in zip(
            result.phases, motion.centres_mm, motion.sources, strict=True
        )
    )
    header = "phase", "structure", "x_mm", "y_mm", "z_mm", "source", "case_id"
    write_table(folder / TRAJECTORY, header, rows)
