"""Compares ITV, mid-position and gating on a 4DCT, and exports the chosen one."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from anatomyrt.arguments import checked
from anatomyrt.errors import Hint, InputError
from anatomyrt.geometry.grid import Volume
from anatomyrt.geometry.structure import Structure
from anatomyrt.io.dicom.export import CT_FOLDER, STRUCTURES_FILE
from anatomyrt.io.dicom.export.images import write_ct
from anatomyrt.io.dicom.export.planning_images import LABELS, study_of, write_planning_image
from anatomyrt.io.dicom.export.structures import write_rtstruct
from anatomyrt.io.fourdct.order import MIN_BREATH_CC, lung_air_cc
from anatomyrt.io.images import write_segmentation
from anatomyrt.io.storage.outputs import claim_folder
from anatomyrt.io.storage.raw import write_raw_case
from anatomyrt.io.strategy_file import write_basis
from anatomyrt.io.tables import plain_number, write_table
from anatomyrt.motion.cycle import window_middle
from anatomyrt.motion.fourdct import FourDCT
from anatomyrt.motion.management.artefacts import MIN_PHASES, scan_artefacts
from anatomyrt.motion.management.basis import StrategyBasis, make_basis
from anatomyrt.motion.management.diaphragm import diaphragm_excursions
from anatomyrt.motion.management.drawn_itv import compare_drawn, comparison_notes, missed_part
from anatomyrt.motion.management.images import AVERAGE, IMAGES, MID_POSITION, planning_image
from anatomyrt.motion.management.itv import require_whole_path
from anatomyrt.motion.management.margins import StrategySettings
from anatomyrt.motion.management.results import MotionFindings, StrategiesResult, Strategy
from anatomyrt.motion.management.strategies import (
    DEFAULT_SETTINGS,
    STRATEGIES,
    WHOLE_BREATH,
    compare_strategies,
)
from anatomyrt.motion.propagation.phase import PreparedPhase
from anatomyrt.motion.results import AXES, describe_track, split_notes
from anatomyrt.motion.scan import PreparedScan, nearest
from anatomyrt.motion.targets import is_drawn_itv
from anatomyrt.planning.case import Case
from anatomyrt.progress import Progress, silent, span
from anatomyrt.workflows.motion.check import (
    TRACE_DEFAULTS,
    TraceOptions,
    judge_scan,
    read_breathing,
)
from anatomyrt.workflows.motion.inputs import (
    DEFAULTS,
    chosen_phase,
    describe_sources,
    input_paths,
    read_inputs,
)
from anatomyrt.workflows.motion.itv import follow_targets, tracking_notes
from anatomyrt.workflows.motion.options import FourDCTOptions

SEGMENTATION, TABLE, REPORT = "strategies.seg.nrrd", "strategies.csv", "report.html"
MISSED_BY = "Missed by "
FILES = (STRUCTURES_FILE, f"{CT_FOLDER}/*.dcm", SEGMENTATION, TABLE, REPORT)


@dataclass(frozen=True, eq=False)
class _Examined:
    images: FourDCT
    scan: PreparedScan
    basis: StrategyBasis
    drawn: dict[str, Structure]
    findings: MotionFindings


@checked
def strategies(
    fourdct: Path | str,
    output: Path | str,
    structures: Sequence[Path | str] = (),
    *,
    trace: Path | str | None = None,
    settings: StrategySettings = DEFAULT_SETTINGS,
    choose: str | None = None,
    plan_on: str | float | None = None,
    igtvs: Sequence[str] = (),
    reviewer: str = "",
    reason: str = "",
    trace_options: TraceOptions = TRACE_DEFAULTS,
    options: FourDCTOptions = DEFAULTS,
    show_name: bool = False,
    report: bool = True,
    progress: Progress = silent,
) -> StrategiesResult:
    """Compare ITV, mid-position and gating for each target, and export the chosen one's PTV.

    Args:
        fourdct: A DICOM folder, a .seq.nrrd file, or a folder of volumes named by phase.
        output: The folder for RS.dcm, its CT if that is new, the table and report.html.
        structures: RTSTRUCTs, segmentations or masks. End a path in @50 if it was drawn on phase
            50%. By default, the structure sets in a DICOM folder.
        trace: A Varian RPM .vxp, a DICOM respiratory waveform, or a table of time_s and values.
        settings: The set-up errors and the gates.
        choose: "itv", "mid-position", "phase-gating" or "amplitude-gating". With none, all four
            are exported for comparison, and the report records no decision.
        plan_on: "average", "mip", "mid-position" or a phase in percent. By default, the average
            for an ITV, the mid-position for that, and the phase in the middle of a gate.
        igtvs: The drawn contours to compare with our ITV. By default, each IGTV and ITV.
        reviewer: Who made the decision, for the report.
        reason: Why, for the report.
        trace_options: When the scan ran, which way is inhale, and whose trace it is.
        options: The targets, corrections and other settings.
        show_name: Whether to put the patient's DICOM name and id beside the case id.
        report: Whether to write the report.
        progress: Called with the fraction done and what is being done.

    Returns:
        Each strategy's PTV, lung, residual motion and duty cycle, with the scan's check.
    """
    output = Path(output)
    if choose is not None and choose not in STRATEGIES:
        fix = Hint(f"name one of {', '.join(STRATEGIES)}", "choose")
        raise InputError(f"There is no strategy {choose}", fix)
    image_or_phase = _image_or_phase(plan_on)
    inputs = [*input_paths(fourdct, structures, options), trace]
    claim = claim_folder(output, "strategy export", FILES, inputs)
    phase = None if isinstance(image_or_phase, str) else image_or_phase
    found = _examine(
        *(fourdct, structures, trace, trace_options, options, igtvs, show_name),
        progress=span(progress, 0, 0.75),
        needs_phase=phase,
    )
    comparison = compare_strategies(found.basis, settings)
    rows = [row for row in comparison.strategies if choose in (None, row.strategy)]
    exported = {n: comparison.structures[n] for row in rows for n in (row.internal, row.ptv)}
    base = _base(found.scan, image_or_phase, rows[0], choose)
    if isinstance(base, str):
        planned_on = f"{LABELS[base]} CT"
        ct = planning_image(found.scan, base, span(progress, 0.75, 0.9))
    else:
        planned_on, ct = base.label.capitalize(), base.original.ct
    result = StrategiesResult(
        **vars(found.findings),
        strategies=comparison.strategies,
        settings=settings,
        chosen=choose,
        planned_on=planned_on,
        reviewer=reviewer,
        reason=reason,
        rtstruct=str(output / STRUCTURES_FILE),
        segmentation=str(output / SEGMENTATION),
        table=str(output / TABLE),
        report=str(output / REPORT) if report else None,
    )
    progress(0.9, "Writing the contours and the report")
    with claim.write() as scratch:
        _write(scratch, found.images, base, ct, exported, result)
        if report:
            from anatomyrt.reports.motion.strategies import write_strategies_report

            contours = comparison.structures, found.drawn
            write_strategies_report(
                scratch / REPORT, result, found.scan, found.basis, ct, *contours
            )
    return result


@checked
def strategy_basis(
    fourdct: Path | str,
    structures: Sequence[Path | str] = (),
    *,
    trace: Path | str | None = None,
    trace_options: TraceOptions = TRACE_DEFAULTS,
    options: FourDCTOptions = DEFAULTS,
    progress: Progress = silent,
) -> tuple[StrategyBasis, MotionFindings]:
    """Do the slow part of `strategies` once, so that `compare_strategies` can try many settings.

    Args:
        fourdct: A DICOM folder, a .seq.nrrd file, or a folder of volumes named by phase.
        structures: RTSTRUCTs, segmentations or masks, as for `strategies`.
        trace: A Varian RPM .vxp, a DICOM respiratory waveform, or a table of time_s and values.
        trace_options: When the scan ran, which way is inhale, and whose trace it is.
        options: The targets, corrections and other settings.
        progress: Called with the fraction done and what is being done.

    Returns:
        The basis, and all that no setting changes: the scan's check, the motion, and the notes.
    """
    found = _examine(fourdct, structures, trace, trace_options, options, (), False, progress)
    return found.basis, found.findings


def store_basis(
    fourdct: Path,
    basis_file: Path,
    raw: Path,
    structures: Sequence[Path] = (),
    igtvs: Sequence[str] = (),
    trace: Path | None = None,
    trace_options: TraceOptions = TRACE_DEFAULTS,
    options: FourDCTOptions = DEFAULTS,
    progress: Progress = silent,
) -> MotionFindings:
    """`strategy_basis` for a panel's worker.

    `raw` gets each drawn IGTV with what it misses, as a raw case. The basis is for `read_basis`.
    """
    claim = claim_folder(basis_file.parent, "basis of strategies", [basis_file.name])
    found = _examine(fourdct, structures, trace, trace_options, options, igtvs, False, progress)
    shown = dict(found.drawn)
    for each in found.findings.comparisons:
        missed = missed_part(found.basis.internal(each.target).exported, found.drawn[each.name])
        name = f"{MISSED_BY}{each.name}"
        shown[name] = Structure(name, missed)
    write_raw_case(raw, Case("", shown))
    with claim.write() as scratch:
        write_basis(scratch / basis_file.name, found.basis)
    return found.findings


def _examine(
    fourdct: Path | str,
    structures: Sequence[Path | str],
    trace: Path | str | None,
    trace_options: TraceOptions,
    options: FourDCTOptions,
    igtvs: Sequence[str],
    show_name: bool,
    progress: Progress,
    needs_phase: float | None = None,
) -> _Examined:
    if recording := read_breathing(trace, trace_options):
        recording.require_sign()
    images, model_options = read_inputs(fourdct, structures, options, span(progress, 0, 0.2))
    if recording:
        recording.require_patient(images)
    scan = PreparedScan.of(images, model_options)
    scan.require_phases(MIN_PHASES, "A comparison of strategies")
    if needs_phase is not None:
        chosen_phase(scan, needs_phase)
    drawn = _drawn_itvs(images, scan, igtvs)
    tracks = follow_targets(scan, span(progress, 0.2, 0.7))
    for name, track in tracks.items():
        require_whole_path(name, track, images.phases[0].ct.grid)
    scan.segment(span(progress, 0.7, 0.85))
    progress(0.85, "Measuring the motion")
    air_cc = np.array([lung_air_cc(phase.ct) for phase in images.phases])
    breaths = recording.breaths if recording else None
    basis = make_basis(scan, tracks, air_cc if np.ptp(air_cc) >= MIN_BREATH_CC else None, breaths)
    check = judge_scan(images, scan_artefacts(scan, tracks), recording, (), show_name)
    comparisons = [compare_drawn(contour, basis) for contour in drawn.values()]
    missed = comparison_notes(comparisons, scan.percents)
    findings = MotionFindings(
        case_id=images.id,
        notes=[*check.notes, *missed, *tracking_notes(scan, tracks)],
        synthetic=images.synthetic,
        check=check,
        phases=scan.percents.tolist(),
        end_exhale=basis.exhale_percent,
        structures={name: describe_track(track, scan.percents) for name, track in tracks.items()},
        comparisons=comparisons,
        diaphragm_mm=diaphragm_excursions(scan.phases),
        patient=check.patient,
        structure_sets=list(images.structure_sets),
    )
    return _Examined(images, scan, basis, drawn, findings)


def _drawn_itvs(images: FourDCT, scan: PreparedScan, names: Sequence[str]) -> dict[str, Structure]:
    """Such a contour holds the whole motion, so the image that it was drawn on does not matter."""
    sets = images.on_average, *(phase.contours for phase in scan.phases)
    drawn = {n: replace(s, name=n) for each in sets for n, s in each.items() if s.volume_cc > 0}
    if missing := [name for name in names if name not in drawn]:
        fix = Hint(f"name one of {', '.join(drawn)}", "igtvs")
        raise InputError(f"There is no {missing[0]} to compare", fix)
    usual = (n for n, s in drawn.items() if is_drawn_itv(n, s.kind) and n not in scan.chosen)
    return {name: drawn[name] for name in names or usual}


def _image_or_phase(plan_on: str | float | None) -> str | float | None:
    if not isinstance(plan_on, str) or plan_on in IMAGES:
        return plan_on
    if (percent := plain_number(plan_on.removesuffix("%"))) is None:
        fix = Hint(f"name {', '.join(IMAGES)} or a phase in percent", "plan_on")
        raise InputError(f"There is no image {plan_on}", fix)
    return percent


def _base(
    scan: PreparedScan, asked: str | float | None, row: Strategy, chosen: str | None
) -> str | PreparedPhase:
    """The image that the RTSTRUCT refers to."""
    if asked is not None:
        return asked if isinstance(asked, str) else chosen_phase(scan, asked)
    if chosen is None:
        return scan.source_phases(row.target)[0]
    if row.window_percent:
        return nearest(scan.phases, window_middle(row.window_percent))
    return AVERAGE if chosen == WHOLE_BREATH else MID_POSITION


def _write(
    folder: Path,
    images: FourDCT,
    base: str | PreparedPhase,
    ct: Volume,
    exported: dict[str, Structure],
    result: StrategiesResult,
) -> None:
    if isinstance(base, str):
        study = write_planning_image(folder / CT_FOLDER, images, base, ct)
    elif not (study := study_of(images, base.original)).series:
        study = write_ct(folder / CT_FOLDER, ct, study, images.position)
    labels = (row.label for row in result.strategies if row.strategy == result.chosen)
    remarks = [f"Strategy: {next(labels, 'none chosen')}.", *split_notes(result.notes)[0]]
    description = " ".join([*remarks, describe_sources(images)]).rstrip()
    rtstruct = folder / STRUCTURES_FILE
    write_rtstruct(rtstruct, exported, study, images.synthetic, images.id, description)
    write_segmentation(folder / SEGMENTATION, exported.values(), ct.grid, images.id)
    plain = "target", "strategy", "label", "duty_cycle", "internal_cc", "ptv", "ptv_cc", "lung_cc"
    by_axis = (f"{key}_{axis}_mm" for key in ("residual", "margin") for axis in AXES)
    rows = (
        [
            *(row[key] for key in plain),
            *row.residual_mm.values(),
            *row.margin_mm.values(),
            images.id,
        ]
        for row in result.strategies
    )
    write_table(folder / TABLE, [*plain, *by_axis, "case_id"], rows)
