"""An automatic plan as DICOM: its control points in an unapproved research RT Plan."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from pydicom import Dataset

from anatomyrt.arrays import Array
from anatomyrt.dose.engine.delivery import ControlPoints
from anatomyrt.dose.engine.machines import Machine
from anatomyrt.io.cases import read_case
from anatomyrt.io.dicom.export import write_case_dicom
from anatomyrt.io.dicom.export.study import MAX_DESCRIPTION_BYTES, decimals, item, short_text
from anatomyrt.io.storage.scratch import scratch_for
from anatomyrt.planning.autoplan.planner import AutoPlan
from anatomyrt.planning.case import Case

FLATTENED = {"FluenceMode": "STANDARD"}
UNFLATTENED = {"FluenceMode": "NON_STANDARD", "FluenceModeID": "FFF"}


def as_exported(case: Case, folder: Path) -> Case:
    """The case with the contours that a reader of its export will find.

    Masks become outlines on the CT's slices. The trial export is made in `folder`, and deleted.
    """
    drawn = {name: each for name, each in case.structures.items() if each.volume_cc > 0}
    trial = replace(case, structures=drawn, dose=None, beams=(), prescription_gy={})
    with scratch_for(folder) as scratch:
        write_case_dicom(scratch / "dicom", trial)
        found = read_case(scratch / "dicom", ct=False, dose=False).structures.values()
    exported = {n: replace(drawn[n], shape=s.shape) for n, s in zip(drawn, found, strict=True)}
    return replace(case, structures=case.structures | exported)


def write_plan_dicom(folder: Path, case: Case, plan: AutoPlan, remarks: Sequence[str] = ()) -> None:
    """`case` must state its prescription and fractions."""
    model, machine = plan.settings.beam, plan.settings.linac
    mode = FLATTENED if model.is_flattened else UNFLATTENED
    # The monitor units allow for these, and a planning system counts only those that a beam names.
    numbered = enumerate(case.structures.values(), start=1)
    boluses = [n for n, each in numbered if each.kind == "BOLUS" and each.density is not None]

    def add_control_points(dataset: Dataset) -> None:
        dataset.RTPlanName = "Research plan, not for treatment"
        words = dataset.RTPlanDescription, f"Uncommissioned beam model: {model.name}.", *remarks
        dataset.RTPlanDescription = short_text(" ".join(words), MAX_DESCRIPTION_BYTES)
        references = dataset.FractionGroupSequence[0].ReferencedBeamSequence
        beams = zip(plan.control_points, dataset.BeamSequence, references, strict=True)
        for points, beam, reference in beams:
            reference.BeamMeterset = decimals(round(points.mu[-1], 4))[0]
            beam.SourceAxisDistance = decimals(model.sad_mm)[0]
            beam.PrimaryFluenceModeSequence = [item(**mode)]
            beam.NumberOfBoli = len(boluses)
            if boluses:
                beam.ReferencedBolusSequence = [item(ReferencedROINumber=n) for n in boluses]
            _describe(beam, points, machine)

    planned = replace(case, dose=plan.dose, beams=plan.beams, position=plan.position)
    write_case_dicom(folder, planned, add_control_points)


def _describe(beam: Dataset, points: ControlPoints, machine: Machine) -> None:
    """As Eclipse does: after the first control point, only what changes is stated."""
    turn = points.gantry_deg[-1] - points.gantry_deg[0]
    beam.BeamName, beam.TreatmentMachineName = points.name, machine.name
    beam.BeamType = "DYNAMIC" if turn else "STATIC"
    beam.BeamLimitingDeviceSequence = [
        *(item(RTBeamLimitingDeviceType=jaw, NumberOfLeafJawPairs=1) for jaw in machine.jaws),
        item(
            RTBeamLimitingDeviceType="MLCX",
            NumberOfLeafJawPairs=len(points.boundaries_mm) - 1,
            LeafPositionBoundaries=decimals(points.boundaries_mm),
        ),
    ]
    first = beam.ControlPointSequence[0]
    first.DoseRateSet = decimals(machine.dose_rate_mu_min)[0]
    stated = dict(zip(("ASYMX", "ASYMY"), points.jaws_mm[0].reshape(2, 2), strict=True))
    jaws = [_position(jaw, stated[jaw]) for jaw in machine.jaws]
    sequence = [first, *(Dataset() for _ in points.mu[1:])]
    for index, point in enumerate(sequence):
        leaves = _position("MLCX", points.leaves_mm[index])
        point.ControlPointIndex = index
        point.CumulativeMetersetWeight = decimals(round(points.mu[index] / points.mu[-1], 8))[0]
        point.BeamLimitingDevicePositionSequence = [leaves] if index else [*jaws, leaves]
        if turn:
            point.GantryAngle = decimals(round(points.gantry_deg[index] % 360, 2))[0]
            point.GantryRotationDirection = "CW" if turn > 0 else "CC"
    if turn:
        sequence[-1].GantryRotationDirection = "NONE"
    beam.ControlPointSequence = sequence
    beam.NumberOfControlPoints = len(sequence)


def _position(device: str, positions_mm: Array) -> Dataset:
    return item(RTBeamLimitingDeviceType=device, LeafJawPositions=decimals(positions_mm))
