"""Exporting a match: its objectives in one file, or the whole review in one folder."""

import json
import shutil
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from glob import escape
from pathlib import Path
from typing import Any

from anatomyrt.arguments import checked
from anatomyrt.errors import InputError
from anatomyrt.io.cases import read_case
from anatomyrt.io.dicom.export import CT_FOLDER, STRUCTURES_FILE, write_case_dicom
from anatomyrt.io.library import Library
from anatomyrt.io.match_file import (
    MATCH_FILE,
    match_file,
    read_match,
    require_latest_review,
    write_match,
)
from anatomyrt.io.objectives.export import SUFFIXES, check_format, write_objectives
from anatomyrt.io.storage.outputs import claim_file, claim_folder
from anatomyrt.planning.autoplan.export_terms import ExportTerms, export_terms, short_names
from anatomyrt.planning.autoplan.mimic import asks_the_same
from anatomyrt.planning.autoplan.patient import WATER_NAME
from anatomyrt.planning.autoplan.planner import plan_terms
from anatomyrt.planning.case import Case
from anatomyrt.planning.matching.result import MatchResult
from anatomyrt.planning.review import as_match, objectives_of
from anatomyrt.planning.review.expected_dose import dose_withheld, predicted_dose
from anatomyrt.progress import Progress, silent, span
from anatomyrt.results import Result
from anatomyrt.workflows.planning.auto import DICOM_FOLDER, write_plan_report
from anatomyrt.workflows.planning.basis import as_matched
from anatomyrt.workflows.planning.dose_volume import forecast_dose
from anatomyrt.workflows.planning.predict import DOSE_FILES, write_predicted_dose
from anatomyrt.workflows.planning.review import (
    PLAN_FILE,
    REPORT_FILE,
    current_match,
    label_and_id,
    read_patient,
    write_match_report,
)

PREDICTION_FOLDER = "prediction"
STRUCTURES_SUFFIX = "-structures"
"""After the objectives' name, for the folder of their structure set."""
STRUCTURE_FILES = (STRUCTURES_FILE, f"{CT_FOLDER}/*.dcm")
IMPORT_FIRST = "Import {} first: it has the patient's contours, and the helper structures."
NO_HELPERS = (
    "The rings and other helper structures are left out, since a match holds no contours: "
    "export with the patient's files to get them."
)


class ExportResult(Result):
    """An exported file of objectives.

    Attributes:
        case: The patient's case id.
        file: The file that was written.
        objectives: How many objectives it holds.
        notes: What to check before using it.
        structures: The RT Structure Set that goes with it. None without the patient's contours.
    """

    case: str
    file: str
    objectives: int
    notes: list[str]
    structures: str | None = None


class ExportedFolder(Result):
    case: str
    folder: str
    report: str | None
    notes: list[str]


@checked
def export_objectives(
    result: MatchResult | dict[str, Any] | str | Path,
    format: str,
    path: str | Path,
    existing: int = 0,
    *,
    case: str | Path | None = None,
    library: str | Path | None = None,
    show_name: bool = False,
    patient_id: str = "",
    progress: Progress = silent,
) -> ExportResult:
    """Write a match's objectives for a planning system, or as a table.

    With `case`, or from a plan's folder, the helper structures are exported too: NAME.xml gets
    NAME-structures/RS.dcm beside it.

    Args:
        result: A match, or a saved match's folder or file. A match is refused if its folder has
            been reviewed since.
        format: "eclipse", "raystation", "pinnacle", "monaco", "csv" or "json".
        path: The file to write.
        existing: How many objectives the Pinnacle trial has already.
        case: The patient's files, for the helper structures. The match is refused if they have
            changed.
        library: The library's file. The match is refused if its protocol or its matches have
            changed.
        show_name: Put the patient's DICOM name and id in the file. Needs `case`.
        patient_id: The Patient ID, with which a script refuses to run on any other patient.
        progress: Called with the fraction done and a message.

    Returns:
        The file, and what to check before using it.
    """
    check_format(format)
    saved = match_file(result) if isinstance(result, str | Path) else None
    claim = claim_file(Path(path), "export of objectives", [saved, case, library])
    match = read_match(result) if isinstance(result, str | Path) else as_match(result)
    if not saved:
        require_latest_review(match)
    patient = read_patient(case, match)
    match = current_match(match, patient, library)
    label, known_id = label_and_id(match, patient, show_name)
    progress(0, "Making the helper structures")
    home = saved or next(map(Path, match.files), None)
    contoured = as_matched(patient, match) if patient else home and _planned(home.parent, match)
    folder = Path(path).with_name(Path(path).stem + STRUCTURES_SUFFIX)
    terms, structures, advice = export_terms(match), None, NO_HELPERS
    with ExitStack() as outputs:
        if contoured:
            kind, inputs = "structures for objectives", [saved, case, library]
            beside = claim_folder(folder, kind, STRUCTURE_FILES, inputs)
            terms = _write_structures(outputs.enter_context(beside.write()), contoured, match)
            structures = str(folder / STRUCTURES_FILE)
            advice = IMPORT_FIRST.format(structures)
        scratch, patient_id = outputs.enter_context(claim.write()), patient_id or known_id
        notes = write_objectives(scratch, format, match, existing, label, patient_id, terms)
    return ExportResult(
        case=match.case,
        file=str(path),
        objectives=len(terms.objectives),
        notes=[*notes, advice],
        structures=structures,
    )


def export_review(
    match: Path,
    case: Path,
    output: Path,
    formats: Sequence[str] = ("csv",),
    existing: int = 0,
    planned: Path | None = None,
    plan: str | None = None,
    reviewer: str = "",
    report: bool = True,
    progress: Progress = silent,
    library: Path | None = None,
    show_name: bool = False,
    patient_id: str = "",
    prediction: bool = False,
) -> ExportedFolder:
    """`planned` is the folder of an automatic plan made from this match.

    `prediction` adds the predicted 3D dose, if `library` predicts one.
    """
    names = {}
    for each in formats:
        check_format(each)
        stem = "objectives" if each in ("csv", "json") else f"objectives-{each}"
        names[each] = stem + SUFFIXES[each]
    files = [MATCH_FILE, REPORT_FILE, *names.values()]
    folder = f"objectives{STRUCTURES_SUFFIX}"
    files += [f"{folder}/{pattern}" for pattern in STRUCTURE_FILES]
    files += [f"{PREDICTION_FOLDER}/{name}" for name in DOSE_FILES]
    if planned:
        copied = [file for file in planned.rglob("[!.]*") if file.is_file()]
        files += [escape(file.relative_to(planned).as_posix()) for file in copied]
    inputs = [match_file(match), case, planned, library]
    claim = claim_folder(output, "planning export", files, inputs)
    patient = read_case(case, plan=plan, dose=False)
    result, notes = current_match(read_match(match), patient, library), []
    if planned and not asks_the_same(read_match(planned), result):
        raise InputError("The plan was made from other objectives than this match's: plan again.")
    label, known_id = label_and_id(result, patient, show_name)
    with claim.write() as scratch:
        if planned:
            shutil.copytree(
                planned, scratch, ignore=shutil.ignore_patterns(".*"), dirs_exist_ok=True
            )
        write_match(scratch / MATCH_FILE, result)
        contoured = (planned and _planned(planned, result)) or as_matched(patient, result)
        terms = _write_structures(scratch / folder, contoured, result)
        for each, name in names.items():
            notes += write_objectives(
                scratch / name, each, result, existing, label, patient_id or known_id, terms
            )
        if prediction and library and (reasons := dose_withheld(result)):
            notes.append(" ".join(["No predicted dose is exported.", *reasons]))
        elif prediction and library:
            with Library.open(library) as opened:
                predicted = predicted_dose(forecast_dose(opened, patient, result), result)
            (scratch / PREDICTION_FOLDER).mkdir()
            write_predicted_dose(scratch / PREDICTION_FOLDER, contoured, predicted)
        if report and planned:
            write_plan_report(scratch, case, reviewer, plan, span(progress, 0.2, 1), show_name)
        elif report:
            page = scratch / REPORT_FILE
            write_match_report(result, page, patient, reviewer, progress, library, show_name)
    return ExportedFolder(
        case=result.case,
        folder=str(output),
        report=str(output / REPORT_FILE) if report else None,
        notes=[*dict.fromkeys(notes), IMPORT_FIRST.format(f"{folder}/{STRUCTURES_FILE}")],
    )


def _planned(folder: Path, match: MatchResult) -> Case | None:
    """The contours that the plan in `folder` was made on, if they tell where the body is."""
    if not ((folder / PLAN_FILE).is_file() and (folder / DICOM_FOLDER / STRUCTURES_FILE).is_file()):
        return None
    try:
        made = json.loads((folder / PLAN_FILE).read_bytes()).get("made_structures", {})
    except ValueError as error:
        raise InputError(f"{folder / PLAN_FILE} is damaged: plan the case again.") from error
    case, used = read_case(folder / DICOM_FOLDER, dose=False), [*match.volumes_cc, match.body]
    structures = {
        name: replace(structure, definition=made.get(name, ""))
        for name, structure in case.structures.items()
        if name in used or name not in made
    }
    has_body = match.body or case.ct or WATER_NAME in made
    return replace(case, structures=structures) if has_body else None


def _write_structures(folder: Path, case: Case, match: MatchResult) -> ExportTerms:
    """Into scratch space. Returns the terms, under the names that were written."""
    terms = plan_terms(case, match.roles(), objectives_of(match))
    structures = case.structures | terms.structures
    for name in match.prescription_gy:
        structures[name] = replace(structures[name], kind=structures[name].kind or "PTV")
    names = short_names([name for name, each in structures.items() if each.definition], structures)
    renamed = {names.get(name, name): each for name, each in structures.items()}
    bare = replace(case, structures=renamed, dose=None, beams=(), prescription_gy={})
    write_case_dicom(folder, bare)
    return export_terms(match, terms).renamed(names)
