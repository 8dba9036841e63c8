"""An unapproved RT Plan with a case's prescription and open beams."""

from pathlib import Path

from pydicom import Dataset, uid

from anatomyrt.io.dicom.export.images import ORIENTATIONS
from anatomyrt.io.dicom.export.study import (
    RESEARCH_USE,
    Study,
    decimals,
    item,
    reference,
    save,
    short_text,
    uid_from,
)
from anatomyrt.planning.case import Beam, Case
from anatomyrt.planning.roles import WHOLE_PLAN

SOURCE_AXIS_MM = 1000  # Of C-arm linacs.
_OPEN_JAWS_MM = [-200, 200]  # Their largest field.


def plan_dataset(case: Case, study: Study, structure_set_uid: str) -> Dataset:
    """Beams are numbered from 1 in the case's order, each with a first and a last control point.

    To add segments, replace a beam's ControlPointSequence, keeping the geometry of its first item.
    """
    dataset = study.dataset(uid.RTPlanStorage, "RTPLAN", structure_set_uid)
    dataset.RTPlanLabel = "RESEARCH"
    dataset.RTPlanDescription = f"{RESEARCH_USE}. Not for treatment. Case {short_text(case.id)}."
    dataset.RTPlanDate = dataset.RTPlanTime = ""
    dataset.PlanIntent, dataset.ApprovalStatus = "RESEARCH", "UNAPPROVED"
    dataset.RTPlanGeometry = "PATIENT"
    dataset.ReferencedStructureSetSequence = [
        reference(uid.RTStructureSetStorage, structure_set_uid)
    ]
    if case.prescription_gy:
        dataset.DoseReferenceSequence = [
            _dose_reference(number, name, case)
            for number, name in enumerate(case.prescription_gy, 1)
        ]
    group = item(
        FractionGroupNumber=1,
        NumberOfFractionsPlanned=case.fractions,
        NumberOfBeams=len(case.beams),
        NumberOfBrachyApplicationSetups=0,
    )
    dataset.FractionGroupSequence = [group]
    if case.position in ORIENTATIONS:
        dataset.PatientSetupSequence = [item(PatientSetupNumber=1, PatientPosition=case.position)]
    if case.beams:
        numbered = list(enumerate(case.beams, start=1))
        group.ReferencedBeamSequence = [item(ReferencedBeamNumber=number) for number, _ in numbered]
        dataset.BeamSequence = [_beam(number, beam) for number, beam in numbered]
        for beam in dataset.BeamSequence if "PatientSetupSequence" in dataset else ():
            beam.ReferencedPatientSetupNumber = 1
    return dataset


def write_plan(path: Path, dataset: Dataset) -> str:
    """Write it under a UID that follows from its final content, and return that UID."""
    dataset.SOPInstanceUID = uid_from(dataset.to_json())
    dataset.SeriesInstanceUID = uid_from("series", dataset.SOPInstanceUID)
    save(path, dataset)
    return str(dataset.SOPInstanceUID)


def _dose_reference(number: int, name: str, case: Case) -> Dataset:
    target = item(
        DoseReferenceNumber=number,
        DoseReferenceStructureType="SITE",
        DoseReferenceDescription=short_text("Prescription" if name == WHOLE_PLAN else name),
        DoseReferenceType="TARGET",
        TargetPrescriptionDose=decimals(case.prescription_gy[name])[0],
    )
    if name in case.structures:
        target.DoseReferenceStructureType = "VOLUME"
        target.ReferencedROINumber = list(case.structures).index(name) + 1
    return target


def _beam(number: int, beam: Beam) -> Dataset:
    jaws = ("ASYMX", "ASYMY")
    first = item(
        ControlPointIndex=0,
        CumulativeMetersetWeight=0,
        BeamLimitingDevicePositionSequence=[
            item(RTBeamLimitingDeviceType=jaw, LeafJawPositions=_OPEN_JAWS_MM) for jaw in jaws
        ],
        GantryAngle=decimals(beam.gantry_deg % 360)[0],
        GantryRotationDirection="NONE",
        BeamLimitingDeviceAngle=decimals(beam.collimator_deg % 360)[0],
        BeamLimitingDeviceRotationDirection="NONE",
        PatientSupportAngle=decimals(beam.couch_deg % 360)[0],
        PatientSupportRotationDirection="NONE",
        TableTopEccentricAngle=0,
        TableTopEccentricRotationDirection="NONE",
        TableTopVerticalPosition=None,
        TableTopLongitudinalPosition=None,
        TableTopLateralPosition=None,
        IsocenterPosition=None if beam.isocentre_mm is None else decimals(beam.isocentre_mm),
    )
    if beam.energy_mv is not None:
        first.NominalBeamEnergy = decimals(beam.energy_mv)[0]
    return item(
        BeamNumber=number,
        BeamName=f"G{beam.gantry_deg % 360:.0f}",
        BeamType="STATIC",
        RadiationType="PHOTON",
        TreatmentDeliveryType="TREATMENT",
        TreatmentMachineName="GENERIC",
        PrimaryDosimeterUnit="MU",
        SourceAxisDistance=SOURCE_AXIS_MM,
        BeamLimitingDeviceSequence=[
            item(RTBeamLimitingDeviceType=jaw, NumberOfLeafJawPairs=1) for jaw in jaws
        ],
        NumberOfWedges=0,
        NumberOfCompensators=0,
        NumberOfBoli=0,
        NumberOfBlocks=0,
        FinalCumulativeMetersetWeight=1,
        NumberOfControlPoints=2,
        ControlPointSequence=[first, item(ControlPointIndex=1, CumulativeMetersetWeight=1)],
    )
