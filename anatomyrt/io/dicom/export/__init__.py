"""Whole cases and 4DCTs as DICOM folders."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import numpy as np
from pydicom import Dataset

from anatomyrt.arguments import checked
from anatomyrt.geometry.grid import Volume
from anatomyrt.io.dicom.export.images import write_ct, write_rtdose
from anatomyrt.io.dicom.export.plan import plan_dataset, write_plan
from anatomyrt.io.dicom.export.structures import write_rtstruct
from anatomyrt.io.dicom.export.study import RESEARCH_USE, Study, uid_from
from anatomyrt.io.storage.outputs import claim_folder
from anatomyrt.motion.fourdct import FourDCT
from anatomyrt.planning.case import PREDICTION_LABEL, Case
from anatomyrt.planning.names import standard_name
from anatomyrt.synthetic import PHANTOM_LABEL

STRUCTURES_FILE = "RS.dcm"
PLAN_FILE = "RP.dcm"
DOSE_FILE = "RD.dcm"
CT_FOLDER = "CT"
CASE_FILES = (STRUCTURES_FILE, PLAN_FILE, DOSE_FILE, f"{CT_FOLDER}/*.dcm")


@checked
def write_case_dicom(
    folder: Path | str,
    case: Case,
    edit_plan: Callable[[Dataset], None] | None = None,
    description: str = "",
) -> None:
    """Write a case as an RT Structure Set, with an unapproved RT Plan and RT Dose if it has them.

    Args:
        folder: Where to write. Only an earlier, unedited export is replaced.
        case: One that was read from DICOM keeps its patient, study and frame of reference, and
            refers to its original CT. Any other gets a new study under its id, with its CT.
        edit_plan: Called with the RT Plan before it is saved, to add segments for example.
        description: Added to the structure set's description.
    """
    folder = Path(folder)
    sources = (case.origin.header_file, *case.origin.image_files) if case.origin else ()
    # Any other DICOM file there would be read as part of the case.
    output = claim_folder(folder, "DICOM case", (*CASE_FILES, "*.dcm"), sources)
    study = _study_of(case)
    structures = dict(case.structures)
    for name in case.prescription_gy.keys() & structures.keys():
        if not structures[name].kind and standard_name(name) is None:
            structures[name] = replace(structures[name], kind="PTV")
    with output.write() as scratch:
        if case.ct and not study.series:
            study = write_ct(scratch / CT_FOLDER, case.ct, study, case.position)
        structure_set = write_rtstruct(
            scratch / STRUCTURES_FILE, structures, study, case.synthetic, case.id, description
        )
        if case.dose or case.beams or case.prescription_gy:
            plan = plan_dataset(case, study, structure_set)
            if edit_plan:
                edit_plan(plan)
            plan_uid = write_plan(scratch / PLAN_FILE, plan)
            if case.dose:
                write_rtdose(scratch / DOSE_FILE, case.dose, study, plan_uid, case.position)


def write_predicted_rtdose(path: Path, case: Case, dose: Volume) -> None:
    """In the study and frame of reference that `write_case_dicom` gives the case.

    An RT Dose must refer to a plan. This one's does not exist, so it joins none of the patient's.
    """
    study = _study_of(case)
    comment = f"{PREDICTION_LABEL}. {RESEARCH_USE}"
    write_rtdose(path, dose, study, uid_from(PREDICTION_LABEL, study.frame), case.position, comment)


def _study_of(case: Case) -> Study:
    if case.origin:
        return Study.of(case.origin)
    if case.ct:
        return Study.new(case.id, case.ct.values)
    drawn = [each for each in case.structures.values() if not each.definition]
    return Study.new(case.id, *(np.append(each.bounds, each.volume_cc) for each in drawn))


def write_fourdct_dicom(folder: Path, fourdct: FourDCT, name: str = "phantom") -> None:
    """A phantom, labelled as one: a series for each phase, with its structure set if any."""
    output = claim_folder(folder, "DICOM 4DCT", ["phase_*/*.dcm"])
    study = Study.new(name, *(phase.ct.values for phase in fourdct.phases))
    with output.write() as scratch:
        for number, phase in enumerate(fourdct.phases, start=1):
            own = scratch / f"phase_{phase.percent:02g}"
            description = f"{PHANTOM_LABEL}, Gated, {phase.percent:.1f}%"
            scanned = write_ct(own, phase.ct, study, fourdct.position, description, number)
            if phase.structures:
                write_rtstruct(own / STRUCTURES_FILE, phase.structures, scanned)
