"""What is in a folder: cases, 4DCT phases, and whether each file is used.

These results describe the user's own files, with their paths and labels. They are for showing,
not for storing in a library or report.
"""

from dataclasses import field, replace
from pathlib import Path

from anatomyrt.errors import InputError
from anatomyrt.formatting import as_note
from anatomyrt.io.cases import CaseSource, Paths, Survey, as_paths, survey
from anatomyrt.io.dicom.patient import patient_label
from anatomyrt.io.dicom.scan import DAMAGED
from anatomyrt.io.file_table import FileRow, file_rows
from anatomyrt.io.fourdct import fourdct_from
from anatomyrt.io.fourdct.table import (
    PhaseSummary,
    PhaseTable,
    image_rows,
    series_rows,
    write_phase_table,
)
from anatomyrt.io.grouping import grouped
from anatomyrt.io.images import image_stem
from anatomyrt.io.storage.outputs import claim_file
from anatomyrt.planning.names import possible_names, standard_name
from anatomyrt.progress import Progress, silent, span
from anatomyrt.results import Result


class StructureSummary(Result):
    volume_cc: float
    standard_name: str | None
    """Its TG-263 name. Where there is none, `possible_names` lists the candidates."""
    possible_names: list[str]
    kind: str
    density: float | None
    problem: str


class CaseSummary(Result):
    """The fields of `Case`. Those with defaults are filled only when the case has been read."""

    case: str
    patient: str
    plan: str | None
    structures: dict[str, StructureSummary] = field(default_factory=dict)
    max_dose_gy: float | None = None
    prescription_gy: dict[str, float] = field(default_factory=dict)
    untied_gy: tuple[float, ...] = ()
    fractions: int | None = None
    phase_fractions: tuple[int, ...] = ()
    beams: int | None = None
    position: str = ""
    technique: str = ""
    synthetic: bool = False
    notes: tuple[str, ...] = ()
    error: str | None = None
    """Why the case cannot be read."""


class Inspection(Result):
    cases: list[CaseSummary]
    files: list[FileRow]
    phases: list[PhaseSummary]
    notes: list[str]


def inspect_paths(
    paths: Paths,
    volumes: bool = True,
    phase_table: Path | None = None,
    progress: Progress = silent,
    *,
    show_name: bool = False,
) -> Inspection:
    """`volumes=False` reads headers alone. `phase_table` is a CSV to write, for correcting."""
    paths = as_paths(paths)
    claim = claim_file(phase_table, "phase table", paths) if phase_table else None
    found = survey(paths, span(progress, 0, 0.5))
    found, tables = _with_fourdcts(found)
    phases = [row for table in tables for row in table.rows]
    cases = []
    for count, source in enumerate(found.sources):
        progress(0.5 + 0.5 * count / len(found.sources), f"Reading case {count + 1}")
        cases.append(_describe(source, volumes, show_name))
    _require_something(found, cases, paths)
    if claim:
        if not phases:
            raise InputError("There are no CT series here to put in a phase table.")
        with claim.write() as scratch:
            write_phase_table(scratch, phases)
    fourdcts = [table for table in tables if len(table.phases) > 1]
    rows = [row for table in fourdcts for row in table.rows]
    return Inspection(
        cases=cases,
        files=file_rows(found, rows, paths),
        phases=[row.summary() for row in rows],
        notes=[note for table in fourdcts for note in _phase_notes(table, volumes)],
    )


def _require_something(found: Survey, cases: list[CaseSummary], paths: list[Path]) -> None:
    scan = found.scan
    if cases and all(case.error for case in cases):
        raise InputError(str(cases[0].error))
    if cases or scan.series or scan.doses or scan.plans:
        return
    if damage := [skipped.why for skipped in scan.skipped if skipped.kind == DAMAGED]:
        raise InputError(damage[0])
    if not scan.skipped and not any(map(image_stem, scan.other_files)):
        raise InputError(f"What is at {paths[0]} is not DICOM or an image: check the path.")


def _with_fourdcts(found: Survey) -> tuple[Survey, list[PhaseTable]]:
    """A table for each patient's series, and for images that turn out to be phases, not masks."""
    by_patient = grouped(found.scan.series, lambda series: series.first.patient)
    tables = [PhaseTable(series_rows(series), found.scan) for series in by_patient.values()]
    images = grouped(filter(image_stem, found.scan.other_files), lambda file: file.parent)
    sources = []
    for source in found.sources:
        files = images.get(source.path, []) if source.is_case_folder else list(source.loose.paths)
        table = _image_table(files, found) if files and not source.linked else None
        if table:
            tables.append(table)
        else:
            sources.append(source)
    return replace(found, sources=sources), tables


def _image_table(files: list[Path], found: Survey) -> PhaseTable | None:
    stems = [(image_stem(file) or "dose").lower() for file in files]
    if "dose" in stems or "ct" in stems or files[0].name.lower().endswith(".seg.nrrd"):
        return None
    try:
        table = PhaseTable(image_rows(files), found.scan)
    except InputError:
        return None  # Reading them as a case reports the fault.
    return table if sum(row.image is not None for row in table.rows) > 1 else None


def _phase_notes(table: PhaseTable, read: bool) -> list[str]:
    if problem := table.problem():
        return [as_note(problem), *table.notes()]
    try:
        return list(fourdct_from(table).notes) if read else table.notes()
    except InputError as error:
        return [as_note(error.problem), *table.notes()]


def _describe(source: CaseSource, volumes: bool, show_name: bool) -> CaseSummary:
    linked = source.linked
    summary = CaseSummary(
        case=source.id,
        patient=patient_label(source.id, linked.origin if linked else None, show_name),
        plan=linked.plan.label if linked and linked.plan else None,
    )
    if not volumes:
        return replace(summary, notes=linked.notes if linked else ())
    try:
        try:
            case, notes = source.read(ct=False), []
        except InputError as error:
            case, notes = source.read(ct=False, dose=False), [as_note(error.problem)]
        structures = {
            name: StructureSummary(
                volume_cc=structure.volume_cc,
                standard_name=standard_name(name),
                possible_names=[] if standard_name(name) else list(possible_names(name)),
                kind=structure.kind,
                density=structure.density,
                problem=structure.problem,
            )
            for name, structure in case.structures.items()
        }
    except InputError as error:
        return replace(summary, error=as_note(error.problem))
    return replace(
        summary,
        structures=structures,
        max_dose_gy=float(case.dose.values.max()) if case.dose else None,
        prescription_gy=case.prescription_gy,
        untied_gy=case.untied_gy,
        fractions=case.fractions,
        phase_fractions=case.phase_fractions,
        beams=len(case.beams),
        position=case.position,
        technique=case.technique,
        synthetic=case.synthetic,
        notes=(*notes, *case.notes),
    )
