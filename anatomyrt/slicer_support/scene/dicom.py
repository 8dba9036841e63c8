"""Slicer's DICOM database, and what its DICOM module notes on the nodes that it loads."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from slicer.i18n import tr as _

from anatomyrt.errors import InputError
from anatomyrt.slicer_support import desktop
from anatomyrt.slicer_support.desktop import Node

MODALITIES = ("CT", "RTSTRUCT", "SEG", "RTPLAN", "RTDOSE", "REG", "MR", "PT")
"""Those that the readers use. MR and PET give the thickness of contours drawn on them."""
HIERARCHY_KEYWORDS = (
    *("PatientName", "PatientID", "PatientBirthDate", "PatientSex"),
    *("StudyInstanceUID", "StudyID", "StudyDate", "StudyTime"),
)
"""Attributes of a patient's or study's item, after "DICOM."."""


@dataclass(frozen=True)
class DicomChoice:
    """By UID, as a patient's number in one database is another's in the next."""

    study: str
    whole_patient: bool = False
    """Every study of this one's patient."""
    series: str = ""
    """Only this one."""


def choice_of(uid: str) -> DicomChoice:
    """The study or series of that UID."""
    database = desktop.dicom_database()
    if database and (study := database.studyForSeries(uid)):
        return DicomChoice(study, series=uid)
    if database and database.patientForStudy(uid):
        return DicomChoice(uid)
    raise InputError(_("No study or series in the DICOM database has that UID: import it first."))


def series_of(choice: DicomChoice, modalities: Sequence[str] = MODALITIES) -> list[str]:
    if not (database := desktop.dicom_database()):
        return []
    studies = [choice.study]
    if choice.whole_patient:
        studies = database.studiesForPatient(database.patientForStudy(choice.study))
    return sorted(
        series
        for study in studies
        for series in database.seriesForStudy(study)
        if choice.series in ("", series)
        and database.fieldForSeries("Modality", series) in modalities
    )


def files_of(choice: DicomChoice) -> dict[str, Path]:
    """By a name for its copy, which identifies nobody, and cannot be read as a phase."""
    database = desktop.dicom_database()
    return {
        f"{count}-{database.fieldForSeries('Modality', series)}/{number:05}.dcm": Path(file)
        for count, series in enumerate(series_of(choice), start=1)
        for number, file in enumerate(sorted(database.filesForSeries(series)), start=1)
    }


def files_behind(node: Node) -> list[Path]:
    """That a node or a sequence's frames were loaded from. It may have been changed since."""
    if not (database := desktop.dicom_database()):
        return []
    count = node.GetNumberOfDataNodes() if node.IsA("vtkMRMLSequenceNode") else 0
    parts = [node, *(node.GetNthDataNode(index) for index in range(count))]
    uids = " ".join(part.GetAttribute("DICOM.instanceUIDs") or "" for part in parts).split()
    files = [database.fileForInstance(uid) for uid in dict.fromkeys(uids)]
    hierarchy = desktop.scene().GetSubjectHierarchyNode()
    if not uids and (item := hierarchy.GetItemByDataNode(node)):  # SlicerRT notes only the series.
        files = database.filesForSeries(hierarchy.GetItemUID(item, "DICOM"))
    return [Path(file) for file in files if Path(file).is_file()]


def attributes_above(node: Node) -> dict[str, str]:
    """Of the patient and study that a node lies under. A saved scene keeps them."""
    hierarchy, found = desktop.scene().GetSubjectHierarchyNode(), {}
    item = hierarchy.GetItemByDataNode(node)
    while item and item != hierarchy.GetSceneItemID():
        for keyword in HIERARCHY_KEYWORDS:
            if value := hierarchy.GetItemAttribute(item, f"DICOM.{keyword}"):
                found[keyword] = value
        item = hierarchy.GetItemParent(item)
    return found if "StudyInstanceUID" in found else {}
