"""Planning one patient, from paths to a dose, DICOM and a report."""

import json
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import count
from pathlib import Path

from anatomyrt.arguments import checked
from anatomyrt.arrays import Device
from anatomyrt.dose.dvh.histogram import CURVE_PERCENTS, Dvh
from anatomyrt.dose.optimisation.arcs import arcs_of, typed_arcs
from anatomyrt.errors import InputError
from anatomyrt.geometry.grid import Volume
from anatomyrt.io.beam_files import read_beam, read_ct_curve
from anatomyrt.io.cases import read_case
from anatomyrt.io.dicom.export import CT_FOLDER, STRUCTURES_FILE
from anatomyrt.io.dicom.export.segments import as_exported, write_plan_dicom
from anatomyrt.io.dicom.patient import patient_label
from anatomyrt.io.images import read_volume, write_volume
from anatomyrt.io.library import Library
from anatomyrt.io.machine_file import read_machine
from anatomyrt.io.match_file import (
    MATCH_FILE,
    MATCH_KIND,
    REVIEW_KIND,
    is_unreviewed_match,
    match_file,
    read_match,
    write_match,
)
from anatomyrt.io.objectives.export import write_objectives
from anatomyrt.io.storage.atomic import atomic_file, is_interrupted
from anatomyrt.io.storage.outputs import Output, claim_folder
from anatomyrt.io.tables import write_table
from anatomyrt.planning.autoplan.density import with_densities
from anatomyrt.planning.autoplan.export_terms import export_terms
from anatomyrt.planning.autoplan.mimic import is_mimicked, reference_dose
from anatomyrt.planning.autoplan.planner import AutoPlan, make_plan
from anatomyrt.planning.autoplan.problem import DvhCallback
from anatomyrt.planning.autoplan.result import PlanResult, curves, summarise
from anatomyrt.planning.autoplan.settings import PlannerSettings
from anatomyrt.planning.case import Case
from anatomyrt.planning.matching.result import MatchResult
from anatomyrt.planning.review import objectives_of
from anatomyrt.planning.review.expected_dose import dose_withheld, predicted_dose
from anatomyrt.planning.review.objectives import MIMIC
from anatomyrt.planning.verdicts import headline
from anatomyrt.progress import Progress, silent, span
from anatomyrt.results import Result, to_json
from anatomyrt.workflows.planning.basis import as_matched, require_current
from anatomyrt.workflows.planning.dose_volume import forecast_dose
from anatomyrt.workflows.planning.matcher import matcher_of
from anatomyrt.workflows.planning.options import (
    CaseOptions,
    PredictionOptions,
    SearchOptions,
    require_unchanged,
)
from anatomyrt.workflows.planning.review import PLAN_FILE, REPORT_FILE
from anatomyrt.workflows.planning.source import Source, open_source, prepared

DOSE_FILE, DICOM_FOLDER = "dose.nrrd", "dicom"
OBJECTIVES_FILE, DVH_FILE = "objectives.csv", "dvh.csv"
PLAN_KIND = "automatic plan"
OWN_PRESCRIPTION = (
    "This plan has the prescription in the patient's files. For the protocol's, plan again and "
    "state its dose and fractions."
)


@checked
@dataclass(frozen=True, kw_only=True)
class PlanOptions:
    """How a plan is made.

    Attributes:
        rule: Where organ objectives come from, as in `PredictionOptions`. None is "default".
        beam: A beam fitted to your commissioning tables. None is the generic 6 MV beam.
        segments: The most segments for one field, up to 50.
        spare_organs: Go on lowering the organs' doses once their objectives hold.
        densities: Electron densities relative to water, by contour, in place of the CT's.
        device: "cpu", or "cuda" to run the dose engine on a GPU.
        ct_curve: A table of `HU` and `Density`, the electron density relative to water. None is a
            generic scanner's.
        technique: "imrt" for step and shoot, or "vmat" for arcs.
        machine: "millennium-120", "hd-120", "agility", or a file from `make_machine`. None has
            the beam's equal leaves, and is no real linac.
        arcs: For "vmat": a number of full arcs, or each one's gantry angles as "START:STOP".
            None is two full arcs. Full arcs are cut short where they would enter through metal.
    """

    rule: str | None = None
    beam: str | Path | None = None
    segments: int = PlannerSettings.segments
    spare_organs: bool = True
    densities: Mapping[str, float] = field(default_factory=dict)
    device: str = "cpu"
    ct_curve: str | Path | None = None
    technique: str = "imrt"
    machine: str | Path | None = None
    arcs: int | Sequence[str] | None = None


@checked
@dataclass(frozen=True, kw_only=True)
class PlanOutputs:
    """What is written besides the dose, the DICOM and the tables.

    Attributes:
        report: Write report.html.
        reviewer: Who reviewed, for the report.
        show_name: Put the patient's DICOM name and id beside the case id.
        live: A JSON file that is rewritten with the DVHs after every round of optimisation.
    """

    report: bool = True
    reviewer: str = ""
    show_name: bool = False
    live: str | Path | None = None


class PlanReport(Result):
    report: str


@checked
def plan_case(
    library: str | Path,
    case: str | Path,
    output: str | Path,
    match: MatchResult | str | Path | None = None,
    *,
    options: PlanOptions | None = None,
    case_options: CaseOptions | None = None,
    search: SearchOptions | None = None,
    outputs: PlanOutputs | None = None,
    progress: Progress = silent,
) -> PlanResult:
    """Make a step-and-shoot or VMAT plan for one patient, for research only.

    The goals come from the protocol, as do any objectives, rings and beams that it has; the rest
    are derived. With a library, a match tightens the organs' objectives, and the rule "mimic"
    also holds the plan under the predicted 3D dose.
    The case's own dose is read only afterwards, for comparison.

    Args:
        library: A library of past plans, or a protocol alone: its file or a built-in one's name.
        case: The patient's DICOM folder or case folder.
        output: The folder for the dose, the DICOM export, the tables and the report.
        match: A saved match, or its folder, whose reviewed objectives are used. It fixes the
            rule, the search, the prescription and the names. None matches the case now.
        options: The beam, the segments, assigned densities and the like.
        case_options: What the case's files leave open. Plans cannot be summed here.
        search: Which of the library's plans are searched.
        outputs: Whether a report is written, and whom it names.
        progress: Called with the fraction done and a message.

    Returns:
        The plan, also when goals fail: read `hard_limits_met`, and each of `goals`.
    """
    library, case, output = Path(library), Path(case), Path(output)
    options, outputs = options or PlanOptions(), outputs or PlanOutputs()
    reading, search = case_options or CaseOptions(), search or SearchOptions()
    beam, machine = (Path(file) if file else None for file in (options.beam, options.machine))
    match = match_file(match) if match else None
    curve = Path(options.ct_curve) if options.ct_curve else None
    claim = _claim(output, case, match, library, beam, curve, machine)
    if match:
        require_unchanged(reading, search, options.rule)
    if reading.sum_plans:
        raise InputError("A course and its boost are not planned as one: plan each in turn.")
    start = time.perf_counter()
    settings = PlannerSettings(
        read_beam(beam),
        options.segments,
        options.spare_organs,
        Device(options.device),
        read_ct_curve(curve),
        read_machine(machine) if machine else None,
        arcs_of(options.technique, options.arcs),
        has_stated_arcs=isinstance(typed_arcs(options.arcs), Sequence),
    )
    with open_source(library) as source:
        protocol = source.protocol
        settings.require_deliverable(protocol.beams)
        progress(0, "Reading the case")
        stated = read_case(case, plan=reading.plan, dose=False)
        if match:
            saved = read_match(match)
            patient = as_matched(stated, saved)
            matched = require_current(saved, patient, source, reading.not_applicable)
        else:
            matcher = matcher_of(source, search)
            patient = prepared(stated, source, reading)
            # With the contours that were made, so that they are not made again.
            stated = replace(stated, structures=patient.structures, notes=patient.notes)
            rule = PredictionOptions(rule=options.rule or "default")
            matched = matcher.match(stated, reading, rule, span(progress, 0.05, 0.2))
        reference, remarks = mimicked_dose(source, patient, matched, span(progress, 0.2, 0.25))
    patient = with_densities(patient, options.densities)
    exported = as_exported(patient, output)
    planning = time.perf_counter()
    roles, objectives = matched.roles(), objectives_of(matched)
    share, on_round = span(progress, 0.25, 0.85), _live_writer(outputs.live)
    plan = make_plan(
        exported,
        roles,
        protocol.beams,
        objectives,
        settings,
        share,
        on_round,
        protocol.beams_side,
        reference=reference,
    )
    seconds = {"match": planning - start, "plan": time.perf_counter() - planning}

    progress(0.85, "Writing the plan")
    clinical, notes = _clinical_dose(case, reading)
    label = patient_label(patient.id, patient.origin, outputs.show_name)
    result = summarise(plan, replace(exported, dose=clinical), patient.structures, matched, label)
    result = replace(result, notes=result.notes + notes, seconds=seconds)
    result = replace(result, warnings=list(dict.fromkeys([*result.warnings, *remarks])))
    if roles.other_prescription and not (reading.prescription_gy or match):
        result = replace(result, warnings=[OWN_PRESCRIPTION, *result.warnings])
    patient = replace(patient, structures=patient.structures | plan.terms.structures)
    terms = export_terms(matched, plan.terms)
    with claim.write() as scratch:
        _write_plan(scratch, result, plan, patient)
        write_objectives(scratch / OBJECTIVES_FILE, "csv", matched, label=label, terms=terms)
        if MATCH_FILE in claim.patterns:
            write_match(scratch / MATCH_FILE, matched)
        if outputs.report:
            progress(0.93, "Writing the report")
            compared = replace(patient, dose=clinical)
            _report(scratch, result, matched, compared, plan.dose, outputs.reviewer)
        files = sorted(str(output / path.name) for path in scratch.iterdir())
    return replace(result, files=files)


def write_plan_report(
    output: Path,
    case: Path,
    reviewer: str = "",
    plan: str | None = None,
    progress: Progress = silent,
    show_name: bool = False,
) -> PlanReport:
    """Write the report of the plan in `output` again, without planning again."""
    claim = claim_folder(output, PLAN_KIND, [REPORT_FILE], [case])
    matched = read_match(output)
    try:
        saved = json.loads((output / PLAN_FILE).read_text(encoding="utf-8"))
    except ValueError as error:
        raise InputError(f"{output / PLAN_FILE} is damaged: plan the case again.") from error
    patient = read_case(case, plan=plan, dose=False, progress=progress)
    require_current(matched, patient := as_matched(patient, matched))
    if (
        "hard_limits" not in saved
        or objectives_of(saved) != objectives_of(matched)
        or saved["settings"].get("mimicked", False) != is_mimicked(matched)
    ):
        raise InputError(f"The plan in {output} is out of date: plan the case again.")
    label = patient_label(patient.id, patient.origin, show_name)
    result = replace(PlanResult.from_json(saved), patient=label)
    if result.made_structures:
        exported = read_case(output / DICOM_FOLDER / STRUCTURES_FILE, ct=False, dose=False)
        patient = replace(patient, structures=exported.structures | patient.structures)
    patient = replace(patient, dose=_clinical_dose(case, CaseOptions(plan=plan))[0])
    with claim.write() as scratch:
        _report(scratch, result, matched, patient, read_volume(output / DOSE_FILE), reviewer)
    return PlanReport(report=str(output / REPORT_FILE))


def mimicked_dose(
    source: Source, patient: Case, match: MatchResult, progress: Progress = silent
) -> tuple[Volume | None, Sequence[str]]:
    """The dose to mimic, if any, and what the user should know about it."""
    if match.review.rule != MIMIC:
        return None, []
    if reasons := dose_withheld(match):
        return None, [" ".join(["No dose is mimicked.", *reasons])]
    if not isinstance(source, Library):
        raise InputError("This match mimics a predicted dose: plan it with its library.")
    predicted = predicted_dose(forecast_dose(source, patient, match, progress), match)
    return reference_dose(predicted, match, patient.structures), predicted.notes


def _write_plan(folder: Path, result: PlanResult, plan: AutoPlan, patient: Case) -> None:
    write_volume(folder / DOSE_FILE, plan.dose)
    write_table(
        folder / DVH_FILE,
        ["volume_percent", *(f"{name} (Gy)" for name in result.dvhs)],
        zip(result.volume_percent, *result.dvhs.values(), strict=True),
    )
    planned = replace(patient, prescription_gy=result.prescription_gy, fractions=result.fractions)
    remarks = [*result.warnings, headline(result), *result.findings]
    write_plan_dicom(folder / DICOM_FOLDER, planned, plan, remarks)
    (folder / PLAN_FILE).write_text(json.dumps(result, allow_nan=False), encoding="utf-8")


def _claim(output: Path, case: Path, match: Path | None, *inputs: Path | None) -> Output:
    """A plan may be written into its own match's folder; the match file is then left alone."""
    dicom = output / DICOM_FOLDER
    is_plan = (output / PLAN_FILE).exists() or is_interrupted(output)
    if case.resolve().is_relative_to(dicom.resolve()) or (dicom.exists() and not is_plan):
        raise InputError(f"A plan in {output} would overwrite other data: choose another folder.")
    is_beside = match is not None and match.resolve() == (output / MATCH_FILE).resolve()
    files = [DOSE_FILE, PLAN_FILE, OBJECTIVES_FILE, DVH_FILE, REPORT_FILE]
    files += [f"{DICOM_FOLDER}/*.dcm", f"{DICOM_FOLDER}/{CT_FOLDER}/*.dcm"]
    return claim_folder(
        output,
        PLAN_KIND,
        files if is_beside else [*files, MATCH_FILE],
        [case, match, *inputs],
        supersedes=[MATCH_KIND, REVIEW_KIND] if is_beside else [MATCH_KIND],
        is_ours=is_unreviewed_match,
    )


def _clinical_dose(case: Path, options: CaseOptions) -> tuple[Volume | None, list[str]]:
    """Read only once the plan is made, for comparison."""
    try:
        clinical = read_case(case, plan=options.plan, ct=False, relative_gy=options.relative_gy)
    except InputError as error:
        return None, [f"The case's own dose is not compared. {error}"]
    if clinical.has_predicted_dose:
        return None, ["The case's own dose is not compared, since it is a prediction."]
    return clinical.dose, []


def _live_writer(live: str | Path | None) -> DvhCallback:
    rounds = count(1)

    def write(dvhs: dict[str, Dvh]) -> None:
        if live:
            # Windows refuses while a reader has the file open; the next round will do.
            with suppress(PermissionError), atomic_file(Path(live)) as scratch:
                axes = {"volume_percent": to_json(CURVE_PERCENTS), "dvhs": curves(dvhs)}
                text = json.dumps({"round": next(rounds), **axes})
                scratch.write_text(text, encoding="utf-8")

    return write


def _report(
    folder: Path, result: PlanResult, match: MatchResult, case: Case, dose: Volume, reviewer: str
) -> None:
    from anatomyrt.reports.planning.plan import write_auto_plan_report

    reviewer = reviewer or match.reviewer or ""
    write_auto_plan_report(folder / REPORT_FILE, result, match, case, dose, reviewer)
