"""Validates a motion model: on each phase of its own 4DCT held out, or on a second 4DCT."""

from collections.abc import Sequence
from dataclasses import fields, replace
from pathlib import Path

import numpy as np

from anatomyrt.arguments import checked
from anatomyrt.errors import InputError
from anatomyrt.hashing import fingerprint
from anatomyrt.io.dicom.patient import patient_label
from anatomyrt.io.fourdct.points import read_points, write_points
from anatomyrt.io.model_file import model_id, read_model
from anatomyrt.io.storage.outputs import claim_folder
from anatomyrt.io.tables import write_table
from anatomyrt.io.validation_folder import RECORD, SURFACES, write_validation
from anatomyrt.motion.build import MIN_PHASES, build_model
from anatomyrt.motion.correlation import DEFAULT_VARIANT
from anatomyrt.motion.options import Points
from anatomyrt.motion.results import StructureMotion, describe_model
from anatomyrt.motion.scan import PreparedScan, nearest
from anatomyrt.motion.validation.leave_one_out import (
    METHODS,
    PhasePrediction,
    adaptation_phase,
    leave_one_out,
    on_second_scan,
)
from anatomyrt.motion.validation.results import (
    ContourScore,
    Measures,
    PointErrors,
    ValidatedMotion,
    Validation,
    ValidationResult,
)
from anatomyrt.motion.validation.scoring import SurfaceScore, point_errors, score_structures
from anatomyrt.motion.validation.tolerances import checked_tolerances
from anatomyrt.motion.validation.unedited import without_unedited
from anatomyrt.motion.validation.verdicts import judge_rows, summarise
from anatomyrt.planning.names import standard_name
from anatomyrt.progress import Progress, silent, span
from anatomyrt.verdicts import FAILED, NOT_JUDGED
from anatomyrt.workflows.motion.inputs import DEFAULTS, input_paths, read_inputs
from anatomyrt.workflows.motion.options import FourDCTOptions
from anatomyrt.workflows.motion.review import KIND, write_review_report

FILES = (RECORD, SURFACES, "scores.csv", "points.csv", "report.html")
MEASURES = [field.name for field in fields(Measures)]


@checked
def validate(
    fourdct: Path | str,
    output: Path | str,
    structures: Sequence[Path | str] = (),
    *,
    model: Path | str | None = None,
    true_points: Path | str | None = None,
    tolerances: dict[str, float] | None = None,
    options: FourDCTOptions = DEFAULTS,
    show_name: bool = False,
    report: bool = True,
    progress: Progress = silent,
) -> ValidationResult:
    """Predict each phase from its skin with a model built without it, and score the contours.

    Args:
        fourdct: A DICOM folder, a .seq.nrrd file, or a folder of volumes named by phase.
        output: The folder for the scores and report.html.
        structures: RTSTRUCTs, segmentations or masks. End a path in @50 if it was drawn on phase
            50%. By default, the structure sets in a DICOM folder.
        model: A model from another 4DCT, to test instead. It is adapted to one phase of
            `fourdct`, and predicts the rest.
        true_points: A CSV of the points on other phases. It only scores: no model sees it.
        tolerances: Changes to the limits "centre_mm", "dice" and "hausdorff_mm", or to the
            lungs' own, which start with "lung_".
        options: The targets, points, corrections and other settings.
        show_name: Whether to put the patient's DICOM name and id beside the case id.
        report: Whether to write the report.
        progress: Called with the fraction done and what is being done.

    Returns:
        The verdict, and each structure's scores beside those of assuming no motion.
    """
    output = Path(output)
    tolerances = checked_tolerances(tolerances)
    inputs = [*input_paths(fourdct, structures, options), model, true_points]
    claim = claim_folder(output, KIND, FILES, inputs)
    earlier = read_model(model) if model else None
    earlier_id = model_id(Path(model)) if model else None
    images, settings = read_inputs(fourdct, structures, options, span(progress, 0, 0.1))
    scan = PreparedScan.of(images, settings)
    scan.require_phases(MIN_PHASES + 1, "Validation")
    inherited = earlier.targets.followed if earlier and not options.targets else ()
    if earlier and inherited and earlier.targets.target:
        present = {*scan.drawn_names, *scan.points}
        settings = replace(settings, targets=[name for name in inherited if name in present])
    truth = read_points(Path(true_points), scan.percents.tolist()) if true_points else scan.points
    if true_points and not truth.keys() & {*scan.points, *(earlier.points if earlier else ())}:
        raise InputError(f"{Path(true_points).name} names none of the points that are followed.")

    images, settings = without_unedited(images, settings)
    whole = build_model(images, replace(settings, interior=False), span(progress, 0.1, 0.55))
    scan = PreparedScan.of(images, settings)
    predicting = span(progress, 0.55, 0.7)
    predictions = (
        on_second_scan(earlier, scan, predicting) if earlier else leave_one_out(scan, predicting)
    )
    scores = score_structures(scan, whole, predictions, span(progress, 0.7, 0.9))
    targets = inherited or whole.targets.followed
    rows = [_row(scan, score, score.name in targets) for score in scores]
    judged = judge_rows(rows, tolerances)
    summary = describe_model(whole)
    motions = {
        name: _with_scores(motion, [row for row in rows if row.structure == name])
        for name, motion in summary.structures.items()
    }
    validation = Validation(
        **vars(replace(summary, structures=motions)),
        **vars(summarise(judged, targets)),
        point_errors_mm=_point_summary(predictions, truth),
        judged_targets=list(targets),
        tolerances=tolerances,
        model_id=earlier_id,
        adapted_on=adaptation_phase(earlier, scan).percent if earlier else None,
        patient=patient_label(images.id, images.phases[0].origin, show_name),
        structure_sets=list(images.structure_sets),
        inputs={
            "4DCT": [images.id],
            "Structures": list(images.structure_sets),
            "Points": list(scan.points),
            "Model": [earlier_id] if earlier_id else [],
        },
        voxel_mm=images.phases[0].ct.grid.spacing.tolist(),
        position=scan.position,
        vertices=scan.vertices,
    )
    progress(0.9, "Writing the results")
    with claim.write() as scratch:
        write_validation(scratch, validation, rows, scores, scan, whole)
        _write_tables(scratch, rows, predictions)
        if report:
            write_review_report(scratch)
    return ValidationResult(
        **vars(validation),
        folder=str(output),
        report=str(output / "report.html") if report else None,
        failed=sum(row.verdict == FAILED for row in judged),
        not_judged=sum(row.verdict == NOT_JUDGED for row in judged),
    )


def _row(scan: PreparedScan, score: SurfaceScore, is_target: bool) -> ContourScore:
    # A review stands until the reference is redrawn or the error changes visibly.
    origin = phase = nearest(scan.phases, score.percent)
    if phase not in scan.outlined(score.name):
        origin = nearest(scan.source_phases(score.name), phase.percent)
    visible = round(2 * (score.deviation_mm or 0)), round(score.widest_gap_mm / 2)
    contour = fingerprint(origin.outline_key(score.name), phase.ct_key)
    return ContourScore(
        phase=score.percent,
        structure=score.name,
        is_lung=(standard_name(score.name) or "").startswith("Lung"),
        is_target=is_target,
        source=score.source,
        scored=bool(score.measures),
        **(vars(score.measures[DEFAULT_VARIANT]) if score.measures else {}),
        methods=score.measures,
        deviation_mm=score.deviation_mm,
        worst_spot_mm=score.worst_spot_mm.tolist(),
        gap_end_mm=None if score.gap_end_mm is None else score.gap_end_mm.tolist(),
        contour=contour,
        fingerprint=fingerprint(contour, visible),
    )


def _with_scores(motion: StructureMotion, rows: list[ContourScore]) -> ValidatedMotion:
    scored = [row.methods for row in rows if row.scored]

    def mean_of(method: str) -> Measures:
        return Measures(**{k: float(np.mean([s[method][k] for s in scored])) for k in MEASURES})

    return ValidatedMotion(
        **vars(motion),
        scored_phases=len(scored),
        means={method: mean_of(method) for method in METHODS} if scored else {},
        centre_errors_mm={
            method: [row.methods[method].centre_mm if row.scored else None for row in rows]
            for method in METHODS
        },
    )


def _point_summary(predictions: list[PhasePrediction], truth: Points) -> dict[str, PointErrors]:
    errors = point_errors(predictions, truth)
    summary = {}
    for method in METHODS if errors else ():
        pooled = np.concatenate([phase[method] for phase in errors.values()])
        summary[method] = PointErrors(
            mean=float(pooled.mean()),
            sd=float(pooled.std()),
            max=float(pooled.max()),
            count=len(pooled),
            by_phase=[[percent, float(np.mean(e[method]))] for percent, e in errors.items()],
        )
    return summary


def _write_tables(
    folder: Path, rows: list[ContourScore], predictions: list[PhasePrediction]
) -> None:
    scores = (
        [f"{row.phase:g}", row.structure, row.source, method, *measures.values()]
        for row in rows
        for method, measures in row.methods.items()
    )
    header = "phase", "structure", "reference", "method", *MEASURES
    write_table(folder / "scores.csv", header, scores)
    points = (
        (prediction.percent, name, places[DEFAULT_VARIANT])
        for prediction in predictions
        for name, places in prediction.points.items()
    )
    write_points(folder / "points.csv", points)
