"""Predicting patients' 3D doses, from paths to images, an RT Dose and a report."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import field, replace
from pathlib import Path

import numpy as np

from anatomyrt.arguments import checked
from anatomyrt.errors import InputError
from anatomyrt.geometry.grid import Grid, Volume
from anatomyrt.io.cases import CaseSource, Paths, as_paths, choose_case
from anatomyrt.io.cases.folder import UNCERTAINTY_FILE
from anatomyrt.io.dicom import export
from anatomyrt.io.dicom.patient import patient_label
from anatomyrt.io.images import write_volume
from anatomyrt.io.library import Library
from anatomyrt.io.match_file import match_file, read_match
from anatomyrt.io.storage.outputs import Output, claim_folder
from anatomyrt.planning.case import PREDICTION_LABEL, Case
from anatomyrt.planning.entry import MAX_UNCOVERED
from anatomyrt.planning.matching.eligibility import NoMatchError
from anatomyrt.planning.matching.result import MatchResult, Prediction
from anatomyrt.planning.prediction.volume import PredictedDose
from anatomyrt.planning.review.expected_dose import dose_withheld, predicted_dose
from anatomyrt.progress import Progress, silent, span
from anatomyrt.results import Result
from anatomyrt.workflows.planning.basis import as_matched, require_current
from anatomyrt.workflows.planning.dose_volume import forecast_dose
from anatomyrt.workflows.planning.match import one_of_several
from anatomyrt.workflows.planning.matcher import Matcher
from anatomyrt.workflows.planning.options import CaseOptions, SearchOptions, require_unchanged
from anatomyrt.workflows.planning.review import REPORT_FILE
from anatomyrt.workflows.planning.source import is_library

DOSE_FILE = "dose.nrrd"
DOSE_FILES = (DOSE_FILE, UNCERTAINTY_FILE, export.DOSE_FILE)
MIN_NOTED_CC = 1.0


class PredictedCase(Result):
    """One patient's predicted dose, or why there is none.

    Attributes:
        case: The patient's case id.
        withheld: Why no dose is predicted; empty if one is. Then there are no files.
        prescription_gy: Each target's dose.
        predictions: For each structure and metric, the predicted value and its 80% interval.
        warnings: What to know before reading any number.
        notes: Remarks on reading the case and on its names.
        dose_file: The dose in Gy, for the whole course. It is zero where nothing is predicted.
        uncertainty_file: The half width of each voxel's 80% interval, in Gy.
        files: All that was written.
    """

    case: str
    withheld: str = ""
    prescription_gy: dict[str, float] = field(default_factory=dict)
    predictions: dict[str, dict[str, Prediction]] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    dose_file: str | None = None
    uncertainty_file: str | None = None
    files: list[str] = field(default_factory=list)


class DosePredictions(Result):
    """The predicted doses of several patients.

    Attributes:
        cases: One for each patient, in order.
    """

    cases: list[PredictedCase]


@checked
def predict_dose(
    library: str | Path,
    cases: Paths,
    output: str | Path,
    match: MatchResult | str | Path | None = None,
    *,
    case_options: CaseOptions | None = None,
    search: SearchOptions | None = None,
    report: bool = True,
    show_name: bool = False,
    progress: Progress = silent,
) -> DosePredictions:
    """Predict the dose in every voxel of each patient, with its uncertainty.

    Nothing is learned from a patient's own plans. If her files hold a dose, only its grid is used.

    Args:
        library: The library's file.
        cases: One folder or file for each patient.
        output: Gets a subfolder for each patient, named by the case id.
        match: For one patient, a saved match or its folder, whose review is followed. It fixes the
            search, the prescription and the names. None matches each patient now.
        case_options: What the patients' files leave open.
        search: Which of the library's plans are learned from.
        report: Write report.html.
        show_name: Put each patient's DICOM name and id in the report.
        progress: Called with the fraction done and a message.

    Returns:
        The files of each patient, or why her dose is withheld, under `cases`.
    """
    paths, options = as_paths(cases), case_options or CaseOptions()
    saved = match_file(match) if match else None
    if saved:
        require_unchanged(options, search)
        if len(paths) > 1:
            raise InputError("A saved match is of one patient: give her alone.")
    if not is_library(library):
        raise InputError("A protocol alone predicts no dose: give a library of past plans.")
    claim_folder(Path(output), "dose prediction", (), [library, *paths])
    with Library.open(library) as opened:
        sources = []
        for number, path in enumerate(paths, 1):
            with one_of_several(number, len(paths)):
                sources.append(choose_case([path], options.plan, False, False, silent)[0])
        claims = _claims(Path(output), sources, [library, saved, *paths])
        matcher, results = Matcher(opened, search), []
        for number, (source, claim) in enumerate(zip(sources, claims, strict=True), 1):
            share = span(progress, (number - 1) / len(paths), number / len(paths))
            with one_of_several(number, len(paths)):
                case = source.read(dose=False)
                found = _matched(matcher, case, saved, options, span(share, 0, 0.3))
                if isinstance(found, str):
                    results.append(_withheld(claim, case, found))
                    continue
                forecast = forecast_dose(opened, case, found, span(share, 0.3, 0.8))
                case = as_matched(case, found)
                predicted = _on_own_grid(predicted_dose(forecast, found), source, case, found)
            share(0.8, "Writing the predicted dose")
            results.append(_write(claim, case, found, predicted, report, show_name))
    return DosePredictions(cases=results)


def write_predicted_dose(folder: Path, case: Case, predicted: PredictedDose) -> None:
    """`DOSE_FILES`, into scratch space."""
    write_volume(folder / DOSE_FILE, predicted.dose, f"{PREDICTION_LABEL}. In Gy.")
    about = f"{PREDICTION_LABEL}. Half the width of its 80% interval, in Gy."
    write_volume(folder / UNCERTAINTY_FILE, predicted.uncertainty, about)
    export.write_predicted_rtdose(folder / export.DOSE_FILE, case, predicted.dose)


def _claims(
    output: Path, sources: Sequence[CaseSource], inputs: Sequence[str | Path | None]
) -> list[Output]:
    (name, count), *_ = Counter(source.id.casefold() for source in sources).most_common()
    if count > 1:
        raise InputError(f"{count} of the cases are called {name}: predict them apart.")
    files = (*DOSE_FILES, REPORT_FILE)
    return [claim_folder(output / each.id, "dose prediction", files, inputs) for each in sources]


def _matched(
    matcher: Matcher, case: Case, saved: Path | None, options: CaseOptions, progress: Progress
) -> MatchResult | str:
    """The patient's match, or why it predicts no dose."""
    if saved:
        match = require_current(read_match(saved), case, matcher.library, options.not_applicable)
    else:
        try:
            match = matcher.match(case, options, progress=progress)
        except NoMatchError as error:
            return f"{error.reason}."
    return " ".join(dose_withheld(match)) or match


def _withheld(claim: Output, case: Case, reason: str) -> PredictedCase:
    if claim.folder.exists():
        with claim.write():  # An earlier prediction would pass for this one.
            pass
    return PredictedCase(case=case.id, withheld=reason)


def _on_own_grid(
    predicted: PredictedDose, source: CaseSource, case: Case, match: MatchResult
) -> PredictedDose:
    """On the grid of the case's own dose, if it has one that holds the targets."""
    try:
        own = source.read(ct=False, relative_gy=1.0).dose
    except InputError:
        return predicted
    if own is None or any(
        own.grid.contains(case.structures[name].sample(2000)[0]).mean() < 1 - MAX_UNCOVERED
        for name in match.prescription_gy
    ):
        return predicted
    grid, notes = predicted.region.grid, predicted.notes
    beyond = ~own.grid.contains(grid.centres(predicted.region.values))
    if (cc := beyond.sum() * grid.voxel_mm3 / 1000) >= MIN_NOTED_CC:
        notes += (
            f"The prediction is on the patient's dose grid, which cuts off {cc:.0f} cc of it.",
        )
    return replace(_resampled(predicted, own.grid), notes=notes)


def _resampled(predicted: PredictedDose, grid: Grid) -> PredictedDose:
    """The zeros beyond the region are no doses, so they are not interpolated into it."""
    known = Volume(predicted.region.grid, predicted.region.values.astype(np.float32))
    weights = known.resampled(grid, outside=0).values
    region = weights >= 0.5
    dose, uncertainty = (
        Volume(grid, image.resampled(grid, outside=0).values * region / weights.clip(0.5))
        for image in (predicted.dose, predicted.uncertainty)
    )
    return replace(predicted, dose=dose, uncertainty=uncertainty, region=Volume(grid, region))


def _write(
    claim: Output,
    case: Case,
    match: MatchResult,
    predicted: PredictedDose,
    report: bool,
    show_name: bool,
) -> PredictedCase:
    warnings = list(dict.fromkeys([*match.user_warnings(), *predicted.notes]))
    with claim.write() as scratch:
        write_predicted_dose(scratch, case, predicted)
        if report:
            from anatomyrt.reports.planning.prediction import write_prediction_report

            label = patient_label(case.id, case.origin, show_name)
            write_prediction_report(scratch / REPORT_FILE, match, case, predicted, warnings, label)
    return PredictedCase(
        case=case.id,
        prescription_gy=match.prescription_gy,
        predictions=match.predictions,
        warnings=warnings,
        notes=[note for note in match.notes if note not in warnings],
        dose_file=str(claim.folder / DOSE_FILE),
        uncertainty_file=str(claim.folder / UNCERTAINTY_FILE),
        files=[str(claim.folder / file) for file in (*DOSE_FILES, *[REPORT_FILE] * report)],
    )
