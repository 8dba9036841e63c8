"""Exports the images to plan on, their structure set, and the deformation to each phase."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from typing import Any

from anatomyrt.arguments import checked
from anatomyrt.geometry.grid import Volume
from anatomyrt.geometry.structure import Structure
from anatomyrt.io.dicom.export import STRUCTURES_FILE
from anatomyrt.io.dicom.export.planning_images import write_planning_image, write_registration
from anatomyrt.io.dicom.export.structures import write_rtstruct
from anatomyrt.io.dicom.patient import patient_label
from anatomyrt.io.images import write_sequence
from anatomyrt.io.images.transforms import write_transform
from anatomyrt.io.storage.outputs import claim_folder
from anatomyrt.io.tables import write_table
from anatomyrt.motion.cache import in_threads
from anatomyrt.motion.management.artefacts import artefact_notes, scan_artefacts
from anatomyrt.motion.management.images import (
    AVERAGE,
    IMAGES,
    MID_POSITION,
    ImagesResult,
    PhaseDeformation,
    at_mid_position,
    check_image,
    mid_position_ct,
    planning_image,
)
from anatomyrt.motion.management.itv import target_structures
from anatomyrt.motion.propagation.mid_position import MidPosition, find_mid_position
from anatomyrt.motion.propagation.quality import (
    deformation_quality,
    jacobian,
    quality_notes,
)
from anatomyrt.motion.propagation.tracks import registration_notes
from anatomyrt.motion.scan import PreparedScan, mid_breath
from anatomyrt.motion.targets import holds_motion
from anatomyrt.progress import Progress, silent, span
from anatomyrt.workflows.motion.inputs import DEFAULTS, describe_sources, input_paths, read_inputs
from anatomyrt.workflows.motion.itv import follow_targets, tracking_notes
from anatomyrt.workflows.motion.options import FourDCTOptions

FOLDER, TABLE, REPORT = "deformations", "deformations.csv", "report.html"
JACOBIANS = "jacobians.seq.nrrd"
FILES = (
    *(f"{kind}/CT*.dcm" for kind in IMAGES),
    *(f"{FOLDER}/{name}" for name in ("phase_*.h5", "phase_*.dcm")),
    *(STRUCTURES_FILE, JACOBIANS, TABLE, REPORT),
)


@checked
def planning_images(
    fourdct: Path | str,
    output: Path | str,
    structures: Sequence[Path | str] = (),
    *,
    plan_on: str = AVERAGE,
    options: FourDCTOptions = DEFAULTS,
    show_name: bool = False,
    report: bool = True,
    progress: Progress = silent,
) -> ImagesResult:
    """Export the average, MIP and mid-position CT, with the deformation to each phase.

    Args:
        fourdct: A DICOM folder, a .seq.nrrd file, or a folder of volumes named by phase.
        output: The folder for average/, mip/, mid-position/, RS.dcm, deformations/,
            deformations.csv, jacobians.seq.nrrd and report.html.
        structures: RTSTRUCTs, segmentations or masks. End a path in @50 if it was drawn on phase
            50%. By default, the structure sets in a DICOM folder.
        plan_on: The series that RS.dcm refers to: "average", "mip" or "mid-position".
        options: The targets, corrections and other settings.
        show_name: Whether to put the patient's DICOM name and id beside the case id.
        report: Whether to write the report.
        progress: Called with the fraction done and what is being done.

    Returns:
        The files, each deformation's Jacobian and inverse consistency, and notes on what to check.
    """
    output = Path(output)
    check_image(plan_on)
    inputs = input_paths(fourdct, structures, options)
    claim = claim_folder(output, "export of planning images", FILES, inputs)
    scanned, settings = read_inputs(fourdct, structures, options, span(progress, 0, 0.1))
    scan = PreparedScan.of(scanned, settings)
    scan.require_phases(2, "A mid-position")
    tracks = follow_targets(scan, span(progress, 0.1, 0.3)) if scan.targets.names else {}
    grid = scanned.phases[0].ct.grid
    exported: dict[str, Structure] = {}
    for name, track in tracks.items():
        exported |= {each.name: each for each in target_structures(scan, name, track, grid)}
    middle = find_mid_position(scan, span(progress, 0.3, 0.5))
    others = [name for name in scan.drawn_names if name not in tracks]
    moved = {name: _other_structure(scan, middle, name) for name in others}
    on_average = {} if plan_on == MID_POSITION else scanned.on_average
    exported = _together(on_average, moved, exported)
    qualities = in_threads(
        lambda index: deformation_quality(scan, middle, index),
        range(len(scan.phases)),
        span(progress, 0.5, 0.7),
        "Checking the deformations",
    )
    images = {kind: planning_image(scan, kind) for kind in IMAGES if kind != MID_POSITION}
    images[MID_POSITION] = mid_position_ct(scan, middle, images[AVERAGE], span(progress, 0.7, 0.85))
    notes = [
        *artefact_notes(scan_artefacts(scan, tracks)),
        *quality_notes(qualities),
        *tracking_notes(scan, tracks),
        *registration_notes(scan, middle.source),
    ]
    if propagated := [name for name, structure in moved.items() if structure.propagated]:
        notes.append(f"Check what was moved to the mid-position: {', '.join(propagated)}.")
    if plan_on == MID_POSITION and scanned.on_average:
        notes.append(f"Drawn on the average, and so left out: {', '.join(scanned.on_average)}.")
    if not exported:
        notes.append("Nothing is contoured, so there is no structure set.")
    elif not tracks:
        notes.append("No GTV or CTV is recognised on a phase, so there is no ITV: name the target.")
    if not scanned.phases[0].origin:
        notes.append("The 4DCT is not DICOM, so the series are in a new study under the case id.")
    result = ImagesResult(
        case_id=scanned.id,
        patient=patient_label(scanned.id, scanned.phases[0].origin, show_name),
        phases=scan.percents.tolist(),
        images={kind: str(output / kind) for kind in IMAGES},
        plan_on=plan_on,
        rtstruct=str(output / STRUCTURES_FILE) if exported else None,
        structures={name: structure.volume_cc for name, structure in exported.items()},
        source_phase=middle.source.percent,
        deformations=[PhaseDeformation(**vars(q), **_files(output, q.phase)) for q in qualities],
        jacobians=str(output / JACOBIANS),
        notes=list(dict.fromkeys(notes)),
        synthetic=scanned.synthetic,
        report=str(output / REPORT) if report else None,
    )
    # DICOM stays on this thread: silencing pydicom's warnings is not safe in two at once.
    with claim.write() as scratch, ThreadPoolExecutor(1) as beside:
        for_slicer = beside.submit(_write_for_slicer, scratch, middle, result.phases)
        progress(0.85, "Writing the images")
        series = {k: write_planning_image(scratch / k, scanned, k, images[k]) for k in IMAGES}
        if exported:
            labels = scanned.synthetic, scanned.id, describe_sources(scanned)
            write_rtstruct(scratch / STRUCTURES_FILE, exported, series[plan_on], *labels)
        for index, percent in enumerate(result.phases):
            progress(0.9 + 0.1 * index / len(scan.phases), "Writing the deformations")
            field, files = middle.to_phase(index), _files(scratch, percent)
            write_registration(
                Path(files["registration"]), scanned, index, series[MID_POSITION], field
            )
        rows = ([*quality.values(), scanned.id] for quality in qualities)
        write_table(scratch / TABLE, [*qualities[0], "case_id"], rows)
        if report:
            from anatomyrt.reports.motion.images import write_images_report

            write_images_report(scratch / REPORT, result, images, exported, middle)
        for_slicer.result()
    return result


def _write_for_slicer(folder: Path, middle: MidPosition, percents: list[float]) -> None:
    """Each phase's transform, and their Jacobians."""
    maps = []
    for index, percent in enumerate(percents):
        field = middle.to_phase(index)
        write_transform(Path(_files(folder, percent)["transform"]), field)
        maps.append(Volume(field.grid, jacobian(field)))
    write_sequence(folder / JACOBIANS, maps, [f"{percent:g}" for percent in percents])


def _other_structure(scan: PreparedScan, middle: MidPosition, name: str) -> Structure:
    """An organ moves to the mid-position. An ITV or a PTV holds the motion already, and stays."""
    phase = mid_breath([phase for phase in scan.phases if name in phase.contours])
    drawn = phase.contours[name]
    if holds_motion(name, drawn.kind):
        return drawn
    to_phase = middle.to_phase(scan.phases.index(phase))
    mask = at_mid_position(drawn, to_phase, phase.original.ct.grid)
    return replace(drawn, shape=mask, propagated=True)


def _together(*groups: dict[str, Structure]) -> dict[str, Structure]:
    """The user's own contours come first, and keep their names where ours would clash."""
    joined: dict[str, Structure] = {}
    for group in groups:
        for name, structure in group.items():
            while name in joined:
                name += "_4D"
            joined[name] = replace(structure, name=name)
    return joined


def _files(folder: Path, percent: float) -> dict[str, Any]:
    stem = folder / FOLDER / f"phase_{percent:02g}"
    return {"transform": f"{stem}.h5", "registration": f"{stem}.dcm"}
