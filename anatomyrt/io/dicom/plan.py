"""What an RT Plan says about prescription, fractions and beams."""

from collections.abc import Iterator
from dataclasses import dataclass
from math import isclose
from pathlib import Path

from pydicom import Dataset, uid

from anatomyrt.io.dicom.files import code, items, number_or_zero, numbers, referenced_uids, text
from anatomyrt.io.dicom.headers import Header, identity
from anatomyrt.planning.case import Beam

SAME_DOSE = 0.005
"""The relative difference that rounding each beam's or fraction's dose to 1 cGy can explain."""
MIN_FRACTION_GY = 0.5
"""The smallest fraction in ordinary use, for benign disease."""
USUAL_TARGET_RANGE = (0.9, 1.15)
"""A target's minimum and maximum dose over its prescription: a margin round ICRU 50's 95-107%."""


@dataclass(frozen=True)
class DoseReference:
    gy: float
    roi_number: int | None
    description: str
    is_point: bool


@dataclass(frozen=True, eq=False, repr=False)
class Plan(Header):
    label: str
    structure_sets: tuple[str, ...]
    references: tuple[DoseReference, ...]
    target_ranges_gy: tuple[tuple[float, float], ...]
    """As `Case.target_ranges_gy`."""
    beam_total_gy: float
    """The beams' doses at their specification points, over all fractions; 0 if not stated."""
    fraction_groups: dict[int, int]
    """The number of fractions by group number, 0 where it is not stated."""
    beams: tuple[Beam, ...]
    beam_numbers: frozenset[int]
    """Of the beams that deliver dose; set-up fields are left out of both."""
    position: str
    technique: str
    is_ion: bool
    approval: str
    not_for_treatment: str
    """Why, such as "was rejected"; empty for a plan that may be treated."""
    versions: frozenset[str]
    """Its UID, and those of the plans that it was derived from or is an alternative to."""

    @classmethod
    def of(cls, path: Path, dataset: Dataset) -> "Plan":
        groups = items(dataset, "FractionGroupSequence")
        all_beams = items(dataset, "BeamSequence") + items(dataset, "IonBeamSequence")
        listed = items(dataset, "FractionGroupSequence", "ReferencedBeamSequence")
        metersets = {int(b.ReferencedBeamNumber): b.get("BeamMeterset") for b in listed}
        if all_beams and not metersets.keys() <= {int(beam.BeamNumber) for beam in all_beams}:
            raise EOFError
        treating = [
            beam
            for beam in all_beams
            if is_treatment(beam) and (not metersets or metersets.get(int(beam.BeamNumber), 0) != 0)
        ]
        setups = items(dataset, "PatientSetupSequence")
        return cls(
            *identity(path, dataset),
            label=text(dataset, "RTPlanLabel"),
            structure_sets=referenced_uids(dataset, "ReferencedStructureSetSequence"),
            references=tuple(_dose_references(dataset)),
            target_ranges_gy=tuple(_target_ranges(dataset)),
            beam_total_gy=_beam_total_gy(groups),
            fraction_groups={
                int(group.get("FractionGroupNumber") or place): _fractions(group)
                for place, group in enumerate(groups, start=1)
            },
            beams=tuple(_beam(beam) for beam in treating),
            beam_numbers=frozenset(
                [int(beam.BeamNumber) for beam in treating]
                or [number for number, meterset in metersets.items() if meterset != 0]
            ),
            position=code(setups[0], "PatientPosition") if setups else "",
            technique=_technique(treating),
            is_ion=code(dataset, "SOPClassUID") == uid.RTIonPlanStorage,
            approval=code(dataset, "ApprovalStatus"),
            not_for_treatment=_not_for_treatment(dataset),
            versions=frozenset(
                [code(dataset, "SOPInstanceUID"), *_related(dataset, "PREDECESSOR", "ALTERNATIVE")]
            ),
        )

    @property
    def fractions(self) -> int | None:
        """Groups may run in turn or together, so several of them give no one number."""
        counts = list(self.fraction_groups.values())
        return counts[0] if len(counts) == 1 and counts[0] > 0 else None


def is_treatment(beam: Dataset) -> bool:
    return code(beam, "TreatmentDeliveryType") in ("", "TREATMENT", "CONTINUATION")


def _related(dataset: Dataset, *relationships: str) -> list[str]:
    """The UIDs of the plans with one of these RT Plan Relationships (PS3.3 C.8.8.9)."""
    return [
        code(item, "ReferencedSOPInstanceUID")
        for item in items(dataset, "ReferencedRTPlanSequence")
        if code(item, "RTPlanRelationship") in relationships
    ]


def _not_for_treatment(dataset: Dataset) -> str:
    intent = code(dataset, "PlanIntent")
    if code(dataset, "ApprovalStatus") == "REJECTED":
        return "was rejected"
    if intent in ("VERIFICATION", "MACHINE_QA", "SERVICE") or _related(dataset, "VERIFIED_PLAN"):
        return "is for verification or machine checks"
    return ""


def _fractions(group: Dataset) -> int:
    return int(group.get("NumberOfFractionsPlanned") or 0)


def _beam_total_gy(groups: list[Dataset]) -> float:
    """Beam Dose is for one fraction (PS3.3 C.8.8.13)."""
    doses = [
        _fractions(group) * number_or_zero(beam, "BeamDose")
        for group in groups
        for beam in items(group, "ReferencedBeamSequence")
    ]
    return round(float(sum(doses)), 2)


def _prescribed_gy(item: Dataset) -> float:
    return max(number_or_zero(item, "TargetPrescriptionDose"), 0)


def _dose_references(dataset: Dataset) -> Iterator[DoseReference]:
    """One for each dose of a target, from the RT Prescription module or the fraction groups."""
    groups = items(dataset, "FractionGroupSequence")
    in_groups: dict[int | None, list[tuple[float, int]]] = {}
    for group in groups:
        for item in items(group, "ReferencedDoseReferenceSequence"):
            if gy := _prescribed_gy(item):
                number = item.get("ReferencedDoseReferenceNumber")
                in_groups.setdefault(number, []).append((gy, _fractions(group)))
    listed = [(i.get("DoseReferenceNumber"), i) for i in items(dataset, "DoseReferenceSequence")]
    listed += [(number, Dataset()) for number in in_groups.keys() - dict(listed).keys()]
    for number, item in listed:
        if code(item, "DoseReferenceType") == "ORGAN_AT_RISK":
            continue
        for gy in _readings(_prescribed_gy(item), in_groups.get(number, []), groups):
            yield DoseReference(
                gy=gy,
                roi_number=int(roi) if (roi := code(item, "ReferencedROINumber")) else None,
                description=text(item, "DoseReferenceDescription"),
                is_point=code(item, "DoseReferenceStructureType") in ("POINT", "COORDINATES"),
            )


def _target_ranges(dataset: Dataset) -> Iterator[tuple[float, float]]:
    """The prescriptions that each target's minimum and maximum dose allow (PS3.3 C.8.8.10)."""
    in_groups = items(dataset, "FractionGroupSequence", "ReferencedDoseReferenceSequence")
    for item in items(dataset, "DoseReferenceSequence"):
        number = item.get("DoseReferenceNumber")
        parts = [part for part in in_groups if part.get("ReferencedDoseReferenceNumber") == number]
        low, high, delivered = (
            number_or_zero(item, tag) or sum(number_or_zero(part, tag) for part in parts)
            for tag in ("TargetMinimumDose", "TargetMaximumDose", "DeliveryMaximumDose")
        )
        high = high or delivered
        if (low or high) and code(item, "DoseReferenceType") != "ORGAN_AT_RISK":
            yield low or high / USUAL_TARGET_RANGE[1], high or low / USUAL_TARGET_RANGE[0]


def _readings(
    plan_gy: float, by_group: list[tuple[float, int]], groups: list[Dataset]
) -> list[float]:
    """A reference's total dose; or two, where the plan leaves open which is meant.

    A group's dose is for all of its fractions, but a value that fits one fraction may be that.
    """
    if not by_group:
        return [plan_gy] if plan_gy else []
    total = round(sum(gy for gy, _ in by_group), 6)
    multiplied = round(sum(gy * fractions for gy, fractions in by_group), 6)
    if plan_gy:
        agree = any(isclose(plan_gy, gy, rel_tol=SAME_DOSE) for gy in (total, multiplied))
        is_part = len(by_group) < len(groups) and total < plan_gy
        return [plan_gy] if agree or is_part else [plan_gy, total]
    is_small = any(gy < MIN_FRACTION_GY * fractions for gy, fractions in by_group)
    if is_small or isclose(multiplied, _beam_total_gy(groups), rel_tol=SAME_DOSE):
        return [total, multiplied]
    return [total]


def _control_points(beam: Dataset) -> list[Dataset]:
    return items(beam, "ControlPointSequence") + items(beam, "IonControlPointSequence")


def _beam(beam: Dataset) -> Beam:
    first = next(iter(_control_points(beam)), Dataset())
    isocentre, energy = numbers(first, "IsocenterPosition"), numbers(first, "NominalBeamEnergy")
    return Beam(
        gantry_deg=number_or_zero(first, "GantryAngle"),
        couch_deg=number_or_zero(first, "PatientSupportAngle"),
        collimator_deg=number_or_zero(first, "BeamLimitingDeviceAngle"),
        isocentre_mm=tuple(isocentre.tolist()) if isocentre.size == 3 else None,
        energy_mv=float(energy[0]) if energy.size else None,
    )


def _technique(beams: list[Dataset]) -> str:
    radiations = {code(beam, "RadiationType") for beam in beams} - {"", "PHOTON"}
    points = [p for beam in beams if (p := _control_points(beam))]
    if radiations or not points:
        return "+".join(sorted(radiations))
    if any(code(p[0], "GantryRotationDirection") in ("CW", "CC") for p in points):
        return "VMAT"
    if any(len(p) > 2 for p in points):
        return "IMRT"
    devices = [d for p in points for d in items(p[0], "BeamLimitingDevicePositionSequence")]
    shaped = any(code(device, "RTBeamLimitingDeviceType").startswith("MLC") for device in devices)
    return "3DCRT" if shaped else ""
