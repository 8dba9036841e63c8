"""Passing a 4DCT, its contours and a dose between a panel and its worker."""

from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from scipy.spatial import KDTree

from anatomyrt.errors import Hint, InputError, Problem
from anatomyrt.geometry.contours import Contours
from anatomyrt.geometry.structure import Structure
from anatomyrt.io.cases import read_case
from anatomyrt.io.dicom.headers import Header, same_patient
from anatomyrt.io.dicom.images.ct import origin_of, read_ct
from anatomyrt.io.dicom.images.series import Series
from anatomyrt.io.dicom.images.stacks import reordered
from anatomyrt.io.dicom.patient import patient_label
from anatomyrt.io.dicom.scan import scan as scan_dicom
from anatomyrt.io.file_table import FileRow
from anatomyrt.io.fourdct import fourdct_from
from anatomyrt.io.fourdct.table import PhaseSummary, find_phases, write_phase_table
from anatomyrt.io.storage.raw import read_raw, read_raw_case, write_raw
from anatomyrt.progress import Progress, silent, span
from anatomyrt.workflows.inspect import inspect_paths
from anatomyrt.workflows.motion.dose import read_planned_dose
from anatomyrt.workflows.scene_copies import SAME_PLACE_MM, copy_files

SAME_DOSE_GY = 1e-4
"""Above the rounding of a dose to 32 bits."""


@dataclass(frozen=True, kw_only=True)
class FourDCTSummary:
    fourdct: Path
    phase_table: Path | None
    """Written only if the user corrected the phases."""
    case_id: str = ""
    percents: list[float]
    bounds_mm: list[list[float]]
    """The CT's lowest and highest corner, in LPS."""
    position: str
    notes: list[str]
    synthetic: bool = False


@dataclass(frozen=True)
class OpenedFourDCT:
    """The tables of phases and files, with either a problem in them or a summary."""

    rows: list[PhaseSummary]
    files: list[FileRow]
    problem: Problem | None = None
    summary: FourDCTSummary | None = None


def open_fourdct(
    fourdct: Path, corrections: dict[str, str], output: Path, raw: Path, progress: Progress = silent
) -> OpenedFourDCT:
    """Write each phase into `raw`, for the scene.

    Questions come back as notes, since the images help to answer them. Building asks them again.
    """
    table = find_phases(fourdct, corrections, span(progress, 0, 0.2))
    rows = [row.summary() for row in table.rows]
    progress(0.2, "Listing the files")
    files = inspect_paths([fourdct], volumes=False).files
    if problem := table.problem():
        return OpenedFourDCT(rows, files, problem)
    scan = fourdct_from(table, (), span(progress, 0.3, 0.9), ask=False)
    progress(0.9, "Passing the phases to the scene")
    for phase in scan.phases:
        write_raw(raw / f"{phase.percent:g}.npz", phase.ct)
    phase_table = output / "phases.csv" if corrections else None
    if phase_table:
        write_phase_table(phase_table, table.rows)
    summary = FourDCTSummary(
        fourdct=fourdct,
        phase_table=phase_table,
        case_id=scan.id,
        percents=[phase.percent for phase in scan.phases],
        bounds_mm=np.array(scan.phases[0].ct.grid.bounds).tolist(),
        position=scan.position,
        notes=list(scan.notes),
        synthetic=scan.synthetic,
    )
    return OpenedFourDCT(rows, files, summary=summary)


def open_series(folders: dict[str, str], raw: Path, progress: Progress = silent) -> None:
    """Write each folder's CT into `raw`, under its key."""
    for count, (name, folder) in enumerate(folders.items()):
        progress(count / len(folders), "Passing the images to the scene")
        (series,) = scan_dicom([Path(folder)]).series
        write_raw(raw / f"{name}.npz", read_ct(series))


def original_contours(raw: Path, file: Path, output: Path) -> Path | None:
    """A copy of the structure set that a scene's contours came from, if they are unchanged.

    The file then stands for them, with its patient, ROI types and references to the phases.
    """
    shown = read_raw_case(raw).structures
    with suppress(InputError):
        stored = read_case(file, ct=False, dose=False).structures
        drawn = {name: each for name, each in stored.items() if each.volume_cc}
        if drawn.keys() == {name for name, each in shown.items() if each.volume_cc} and all(
            _is_same_outline(each, shown[name]) for name, each in drawn.items()
        ):
            copy_files({"RTSTRUCT/contours.dcm": file}, output)
            return output / "RTSTRUCT/contours.dcm"
    return None


def _is_same_outline(one: Structure, other: Structure) -> bool:
    if not (isinstance(one.shape, Contours) and isinstance(other.shape, Contours)):
        return False
    first, second = np.vstack(one.shape.polygons), np.vstack(other.shape.polygons)
    pairs = (first, second), (second, first)
    return all(KDTree(a).query(b)[0].max() < SAME_PLACE_MM for a, b in pairs)


def require_patient(fourdct: Path, phase_table: Path | None, patient_id: str) -> None:
    """Of contours that were loaded from DICOM and then edited, only the patient is still known."""
    images = (row.image for row in find_phases(fourdct, phase_table).phases)
    headers = [image.first for image in images if isinstance(image, Series)]
    if not same_patient([Header(fourdct, "", "", patient_id), *headers]):
        raise InputError(
            "The segmentation was loaded from another patient id than the 4DCT's",
            Hint("give this patient's own contours", "structures"),
            Hint("say that both ids are hers", "structures", "PATH@same-patient"),
        )


def is_original_dose(raw_file: Path, file: Path) -> bool:
    """Whether a scene's dose is still that of its RT Dose, whose frame of reference then holds."""
    with suppress(InputError):
        stored = read_planned_dose(file, None, None, silent).dose
        assert stored is not None
        one, other = reordered(stored), reordered(read_raw(raw_file))
        return (
            one.grid.shape == other.grid.shape
            and np.allclose(one.grid.bounds, other.grid.bounds, 0, SAME_PLACE_MM)
            and np.allclose(one.values, other.values, 0, SAME_DOSE_GY)
        )
    return False


def open_dose(
    dose: Path, relative_gy: float | None, raw_file: Path, progress: Progress = silent
) -> None:
    """Write a planned dose, as `accumulate_dose` reads it, for the scene."""
    planned = read_planned_dose(dose, None, relative_gy, progress).dose
    assert planned is not None
    write_raw(raw_file, planned)


def label_patient(fourdct: Path, phase_table: Path | None, case_id: str, show_name: bool) -> str:
    """For a report. No scene stores the patient's name, and an older one has no `case_id`."""
    table = find_phases(fourdct, phase_table)
    image = table.phases[0].image
    origin = origin_of(image) if isinstance(image, Series) else None
    return patient_label(case_id or fourdct_from(table, ask=False).id, origin, show_name)
