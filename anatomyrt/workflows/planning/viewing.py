"""The planning workflows for the panel: each also passes it the images and curves to show."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from anatomyrt.dose.dvh import compute_dvh
from anatomyrt.errors import InputError, Problem
from anatomyrt.geometry.grid import Volume
from anatomyrt.geometry.structure import Structure
from anatomyrt.io.cases import read_case
from anatomyrt.io.file_table import FileRow
from anatomyrt.io.images import read_volume
from anatomyrt.io.library import Library
from anatomyrt.io.storage.outputs import claim_file
from anatomyrt.io.storage.packing import pack, unpack, volume_to_plain
from anatomyrt.io.storage.raw import write_raw, write_raw_case
from anatomyrt.planning.autoplan.result import curves
from anatomyrt.planning.case import Case
from anatomyrt.planning.check import CheckResult
from anatomyrt.planning.matching.result import DvhBand
from anatomyrt.planning.prediction.volume import DoseForecast, Footprint, PredictedDose
from anatomyrt.planning.recalculation import RecalculationResult, histograms
from anatomyrt.planning.review.expected_dose import dose_withheld
from anatomyrt.planning.roles import BODY, AmbiguousNamesError, assign_roles
from anatomyrt.progress import Progress, silent, span
from anatomyrt.workflows.inspect import inspect_paths
from anatomyrt.workflows.planning.check import checked_plan
from anatomyrt.workflows.planning.dose_volume import forecast_dose
from anatomyrt.workflows.planning.found_contours import needs_ct
from anatomyrt.workflows.planning.match import match_cases
from anatomyrt.workflows.planning.options import CaseOptions, SearchOptions
from anatomyrt.workflows.planning.recalculate import (
    DOSE_FILE,
    RecalculationOptions,
    recalculate_plan,
)
from anatomyrt.workflows.planning.source import is_library, open_source, prepared

CHECKED_DOSE, HOT_REGIONS, PREDICTION = "dose.npz", "hot.npz", "prediction"


@dataclass(frozen=True)
class StructureRow:
    name: str
    volume_cc: float
    prescription_gy: float | None
    role: str = ""
    asked: list[str] = field(default_factory=list)
    """The roles that an ambiguous name may play."""
    unprescribed: bool = False
    """Whether it looks like a target but has no prescription."""


@dataclass(frozen=True)
class LoadedPatient:
    case: str
    path: Path
    reading: CaseOptions
    """How later workflows must read `path`."""
    prescription_gy: dict[str, float]
    fractions: int
    has_dose: bool
    notes: list[Problem | str]
    names: list[str]
    """The structures that play a role, are derived, or were named by the user."""
    box: list[list[float]]
    """The targets' lowest and highest corner."""
    synthetic: bool = False
    dvhs: dict[str, list[float]] = field(default_factory=dict)
    """In the patient's own dose, if there is one."""

    @property
    def top_gy(self) -> float:
        return max(self.prescription_gy.values())


@dataclass(frozen=True)
class PatientReading:
    """Has a `patient` or a `problem`. The tables help the user to fix the problem."""

    files: list[FileRow]
    structures: list[StructureRow]
    patient: LoadedPatient | None = None
    problem: Problem | None = None


@dataclass(frozen=True)
class Recalculation:
    result: RecalculationResult
    dvhs: dict[str, list[float]]
    planned_dvhs: dict[str, list[float]]
    """In the planning system's dose. Empty without one."""
    box: list[list[float]]
    """Round the voxels with over half of the highest dose."""
    peak_mm: list[float]


@dataclass(frozen=True)
class CheckedCurves:
    dvhs: dict[str, list[float]]
    bands: dict[str, DvhBand]


def box_round(structures: Sequence[Structure]) -> list[list[float]]:
    corners = np.concatenate([each.bounds for each in structures])
    return [corners.min(axis=0).tolist(), corners.max(axis=0).tolist()]


def open_patient(
    source: Path, path: Path, raw: Path, options: CaseOptions, progress: Progress = silent
) -> PatientReading:
    """Read a patient and assign the roles. Unless there is a problem, `raw` gets the case."""
    files = inspect_paths([path], volumes=False, progress=span(progress, 0, 0.2)).files
    rows: dict[str, StructureRow] = {}
    try:
        progress(0.2, "Reading the patient")
        case, dose_problems = _with_dose_if_usable(path, options)
        rows = _rows(case)
        with open_source(source) as opened:
            case = prepared(case, opened, options)
            rows = _rows(case)
            roles = assign_roles(case, opened.protocol, opened.answers)
    except InputError as error:
        if isinstance(error, AmbiguousNamesError):
            rows |= {name: replace(rows[name], asked=a) for name, a in error.questions.items()}
        return PatientReading(files, _unused_last(rows), problem=error.problem)
    for role, name in (roles.names | ({BODY: roles.body} if roles.body else {})).items():
        rows[name] = replace(rows[name], role=role, prescription_gy=roles.prescription_gy.get(name))
    rows |= {name: replace(rows[name], unprescribed=True) for name in roles.unprescribed}
    progress(0.8, "Passing the patient to the scene")
    derived = [name for name, each in case.structures.items() if each.definition]
    named = [name for name, role in options.names.items() if role and role != BODY]
    shown = [name for name in (*derived, *named) if name in rows and rows[name].volume_cc]
    used = {name: case.structures[name] for name in (*roles.names.values(), *shown)}
    write_raw_case(raw, replace(case, structures=used))
    body = case.structures[roles.body] if roles.body else None
    dvhs = {name: compute_dvh(each, case.dose, body) for name, each in used.items() if case.dose}
    patient = LoadedPatient(
        case=case.id,
        path=path,
        reading=replace(options, names={}) if is_library(source) else options,  # It stored them.
        prescription_gy=dict(roles.prescription_gy),
        fractions=roles.fractions,
        has_dose=case.dose is not None,
        notes=[*case.notes, *dose_problems, *roles.notes],
        names=list(used),
        box=box_round([used[name] for name in roles.prescription_gy]),
        synthetic=case.synthetic,
        dvhs=curves(dvhs),
    )
    return PatientReading(files, _unused_last(rows), patient)


def open_match(
    source: Path,
    path: Path,
    output: Path,
    forecast_file: Path,
    options: CaseOptions,
    search: SearchOptions,
    progress: Progress = silent,
) -> Path | None:
    """`match_cases`, and then what a review needs for the 3D dose.

    Returns `forecast_file`, or None where no 3D dose is predicted.
    """
    claim = claim_file(forecast_file, "dose forecast")
    matching = span(progress, 0, 0.6)
    (match,) = match_cases(
        source, [path], output, case_options=options, search=search, report=False, progress=matching
    ).cases
    if dose_withheld(match):
        return None
    with Library.open(source) as library:
        # The match's body or lungs may have been found on the CT, and must be found again.
        with_ct = not match.body or needs_ct(library.protocol.structure_names)
        case = read_case(path, plan=options.plan, ct=with_ct, dose=False)
        forecast = forecast_dose(library, case, match, span(progress, 0.6, 1))
    footprints = {name: vars(each) for name, each in forecast.footprints.items()}
    with claim.write() as scratch:
        scratch.write_bytes(pack([_plain(forecast.raw), footprints]))
    return forecast_file


def read_forecast(file: Path) -> DoseForecast:
    try:
        raw, footprints = unpack(file.read_bytes())
    except (OSError, ValueError) as error:
        raise InputError(f"{file} is missing or damaged: match the patient again.") from error
    return DoseForecast(_predicted(*raw), {n: Footprint(**each) for n, each in footprints.items()})


def open_check(
    source: Path, path: Path, raw: Path, options: CaseOptions, progress: Progress = silent
) -> tuple[CheckResult, CheckedCurves]:
    """`check_plan`, with the DVHs. `raw` gets the dose, the prediction and the hot regions."""
    checked = checked_plan(source, path, options, progress)
    assert checked.case.dose
    write_raw(raw / CHECKED_DOSE, checked.case.dose)
    if checked.predicted:
        (raw / PREDICTION).write_bytes(pack(_plain(checked.predicted)))
    if checked.hot_regions:
        write_raw(raw / HOT_REGIONS, checked.hot_regions)
    bands = checked.match.bands if checked.match else {}
    return checked.result, CheckedCurves(curves(checked.dvhs), bands)


def read_prediction(raw: Path) -> PredictedDose | None:
    """From the folder that `open_check` filled."""
    file = raw / PREDICTION
    return _predicted(*unpack(file.read_bytes())) if file.exists() else None


def _plain(predicted: PredictedDose) -> list[object]:
    images = predicted.dose, predicted.uncertainty, predicted.region
    return [[volume_to_plain(image) for image in images], predicted.notes]


def _predicted(images: list[dict[str, Any]], notes: list[str]) -> PredictedDose:
    dose, uncertainty, region = map(Volume.from_arrays, images)
    return PredictedDose(dose, uncertainty, region, tuple(notes))


def scaled_dose(dose: Volume, factor: float) -> Volume:
    return Volume(dose.grid, dose.values * np.float32(factor))


def dose_difference(dose: Volume, reference: Volume) -> Volume:
    """On the reference's grid. It is zero wherever either has no dose, as outside its body."""
    values = dose.resampled(reference.grid, outside=0).values
    both = (values > 0) & (reference.values > 0)
    return Volume(reference.grid, np.where(both, values - reference.values, 0).astype(np.float32))


def open_recalculation(
    case: Path,
    output: Path,
    raw: Path,
    options: RecalculationOptions,
    report: bool = False,
    progress: Progress = silent,
) -> Recalculation:
    """`recalculate_plan`, with the DVHs. `raw` gets the case, with the planning system's dose."""
    result = recalculate_plan(
        case, output, options=options, report=report, progress=span(progress, 0, 0.9)
    )
    progress(0.9, "Passing the doses to the scene")
    patient = read_case(
        case, plan=options.plan, fractions=options.fractions, relative_gy=options.relative_gy
    )
    dose = read_volume(output / DOSE_FILE)
    dvhs = histograms(patient, dose)
    write_raw_case(raw, replace(patient, structures={n: patient.structures[n] for n in dvhs}))
    high = dose.grid.centres(dose.values >= result.max_gy / 2)
    return Recalculation(
        result,
        curves({name: both[0] for name, both in dvhs.items()}),
        curves({name: both[1] for name, both in dvhs.items() if patient.dose}),
        [high.min(axis=0).tolist(), high.max(axis=0).tolist()],
        dose.grid.centres(dose.values == dose.values.max())[0].tolist(),
    )


def _rows(case: Case) -> dict[str, StructureRow]:
    return {
        name: StructureRow(name, each.volume_cc, case.prescription_gy.get(name))
        for name, each in case.structures.items()
    }


def _unused_last(rows: dict[str, StructureRow]) -> list[StructureRow]:
    return sorted(rows.values(), key=lambda row: not (row.role or row.asked or row.unprescribed))


def _with_dose_if_usable(path: Path, options: CaseOptions) -> tuple[Case, list[Problem]]:
    """A new patient's own dose is only for comparison, so a fault in it is only a warning."""
    doses = dict(options.prescription_gy)
    read = partial(
        read_case, path, plan=options.plan, prescription_gy=doses, fractions=options.fractions
    )
    try:
        return read(relative_gy=options.relative_gy), []
    except InputError as error:
        cause = f"The patient's own dose is left out. {error.problem.cause}"
        return read(dose=False), [replace(error.problem, cause=cause)]
