"""The control points of an RT Plan's beams (PS3.3 C.8.8.14), and what cannot be modelled."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from pydicom import Dataset

from anatomyrt.arrays import Array
from anatomyrt.dose.engine.delivery import ControlPoints
from anatomyrt.dose.engine.machines import Machine
from anatomyrt.errors import InputError
from anatomyrt.io.dicom.files import (
    code,
    integers,
    items,
    number_or_zero,
    numbers,
    parsing,
    read_dataset,
    text,
)
from anatomyrt.io.dicom.plan import is_treatment

JAW_AXES = {"X": 0, "ASYMX": 0, "Y": 1, "ASYMY": 1}
ACCESSORIES = {
    "a wedge": ("NumberOfWedges", "WedgeSequence"),
    "a compensator": ("NumberOfCompensators", "CompensatorSequence"),
    "a block": ("NumberOfBlocks", "BlockSequence"),
    "an applicator or cone": ("", "ApplicatorSequence"),
}
TILTS = {
    "a pitched couch": "TableTopPitchAngle",
    "a rolled couch": "TableTopRollAngle",
    "an eccentric couch rotation": "TableTopEccentricAngle",
    "a pitched gantry": "GantryPitchAngle",
}
TABLE_MOVES = [f"TableTop{axis}Position" for axis in ("Vertical", "Longitudinal", "Lateral")]
ROUNDING = 0.05  # In degrees or mm: what a planning system's decimals can explain.
MAX_POSITION_MM = 500.0  # Of a leaf or jaw: beyond any linac's.


@dataclass(frozen=True, eq=False)
class TreatmentBeam:
    """A beam that delivers dose, in one fraction group."""

    number: int
    group: int
    fractions: int
    """Zero where the plan does not say."""
    points: ControlPoints
    machine: str
    has_leaves: bool
    energy_mv: float | None
    sad_mm: float | None
    is_flattened: bool
    position: str
    boluses: frozenset[int]
    """By ROI number."""


def read_beams(path: Path) -> list[TreatmentBeam]:
    """Set-up and imaging fields are left out. A beam that cannot be modelled is refused."""
    with parsing("RT Plan"):
        dataset = read_dataset(path)
        for what, keyword in (
            ("protons or ions", "IonBeamSequence"),
            ("brachytherapy", "ApplicationSetupSequence"),
        ):
            if items(dataset, keyword):
                raise InputError(f"The plan uses {what}: only photon beams can be recalculated.")
        found = list(_planned_beams(dataset))
    if not found:
        raise InputError("The plan has no beam with monitor units: export it with its MU.")
    return found


def is_flattened(beam: Dataset) -> bool:
    modes = items(beam, "PrimaryFluenceModeSequence")
    return all(code(mode, "FluenceMode") != "NON_STANDARD" for mode in modes)


def _planned_beams(dataset: Dataset) -> Iterator[TreatmentBeam]:
    beams = {int(beam.BeamNumber): beam for beam in items(dataset, "BeamSequence")}
    setups = items(dataset, "PatientSetupSequence")
    positions = {code(s, "PatientSetupNumber"): code(s, "PatientPosition") for s in setups}
    for place, group in enumerate(items(dataset, "FractionGroupSequence"), start=1):
        for reference in items(group, "ReferencedBeamSequence"):
            beam = beams[number := int(reference.ReferencedBeamNumber)]
            meterset = numbers(reference, "BeamMeterset")
            # Eclipse may label a set-up field TREATMENT, but gives it no meterset and no dose.
            is_plain = len(items(beam, "ControlPointSequence")) <= 2
            is_set_up = is_plain and not number_or_zero(reference, "BeamDose")
            if not is_treatment(beam) or (not meterset.any() and (meterset.size or is_set_up)):
                continue
            if unmodelled := list(_unmodelled(beam)):
                raise InputError(
                    f"Beam {number} has {' and '.join(unmodelled)}, which cannot be modelled: "
                    "recalculate this plan in another system."
                )
            if not meterset.size:
                raise InputError(f"Beam {number} has no monitor units: export the plan with them.")
            setup = code(beam, "ReferencedPatientSetupNumber")
            if setup and "PatientSetupSequence" not in dataset:  # It follows the beams in the file.
                raise EOFError
            yield TreatmentBeam(
                number=number,
                group=int(group.get("FractionGroupNumber") or place),
                fractions=int(group.get("NumberOfFractionsPlanned") or 0),
                points=_control_points(beam, number, float(meterset[0])),
                machine=text(beam, "TreatmentMachineName"),
                has_leaves=bool(_leaf_layers(beam)),
                energy_mv=next(iter(_stated(beam, "NominalBeamEnergy").ravel().tolist()), None),
                sad_mm=number_or_zero(beam, "SourceAxisDistance") or None,
                is_flattened=is_flattened(beam),
                position=positions.get(setup) or next(iter(positions.values()), ""),
                boluses=frozenset(
                    integers(items(beam, "ReferencedBolusSequence"), "ReferencedROINumber")
                    or range(int(number_or_zero(beam, "NumberOfBoli")))
                ),
            )


def _unmodelled(beam: Dataset) -> Iterator[str]:
    if (radiation := code(beam, "RadiationType")) not in ("", "PHOTON"):
        yield f"{radiation.lower()}s"
    layers = _leaf_layers(beam)
    if len(layers) > 1:
        yield "two layers of leaves, as on a Halcyon or Ethos"
    elif layers and (kind := code(layers[0], "RTBeamLimitingDeviceType")) not in ("MLCX", "MLCY"):
        yield f"a collimator of type {kind}"
    elif not items(beam, "BeamLimitingDeviceSequence"):
        yield "no jaws or leaves that the standard describes"
    for name, (count, sequence) in ACCESSORIES.items():
        if items(beam, sequence) or (count and number_or_zero(beam, count)):
            yield name
    for name, keyword in TILTS.items():
        if (abs((_stated(beam, keyword) + 180) % 360 - 180) > ROUNDING).any():
            yield name
    for name, keywords in (
        ("a moving couch or isocentre", ["IsocenterPosition", *TABLE_MOVES]),
        ("a changing energy", ["NominalBeamEnergy"]),
    ):
        stated = (_stated(beam, keyword) for keyword in keywords)
        if any((abs(values - values[:1]) > ROUNDING).any() for values in stated):
            yield name
    if code(beam, "PrimaryDosimeterUnit") not in ("", "MU"):
        yield "a meterset in minutes, as on a cobalt or tomotherapy unit"


def _leaf_layers(beam: Dataset) -> list[Dataset]:
    devices = items(beam, "BeamLimitingDeviceSequence")
    return [each for each in devices if code(each, "RTBeamLimitingDeviceType") not in JAW_AXES]


def _stated(beam: Dataset, keyword: str) -> Array:
    """A row for each control point that states it."""
    points = items(beam, "ControlPointSequence")
    return np.array([v for point in points if (v := _values(point, keyword)).size])


def _values(point: Dataset, keyword: str) -> Array:
    if keyword.endswith(("PitchAngle", "RollAngle")):  # These alone are stored as binary numbers.
        return np.array([point.get(keyword) or 0.0])
    return numbers(point, keyword)


def _held(rows: list[Array], number: int, what: str) -> Array:
    """A control point states only what changes."""
    if not rows[0].size:
        raise InputError(f"Beam {number} does not state its {what}: export the whole plan again.")
    latest = np.maximum.accumulate([place * bool(row.size) for place, row in enumerate(rows)])
    return np.array([rows[place] for place in latest])


def _control_points(beam: Dataset, number: int, meterset: float) -> ControlPoints:
    points = items(beam, "ControlPointSequence")
    if len(points) < 2 or len(points) != (beam.get("NumberOfControlPoints") or len(points)):
        raise EOFError

    def held(keyword: str, what: str) -> Array:
        return _held([numbers(point, keyword) for point in points], number, what)

    weights = held("CumulativeMetersetWeight", "meterset weights")[:, 0]
    total = number_or_zero(beam, "FinalCumulativeMetersetWeight") or weights[-1]
    rises = np.diff(weights).min() >= 0 and total > 0 and meterset > 0
    if not (rises and np.allclose(weights[[0, -1]] / total, (0, 1), atol=1e-3)):
        raise InputError(
            f"The monitor units of beam {number} do not rise from zero to its total: export the "
            "plan again."
        )
    boundaries, leaves, jaws, turn_deg = _collimation(beam, number)
    collimator = held("BeamLimitingDeviceAngle", "collimator angle")[:, 0] + turn_deg
    found = ControlPoints(
        name=f"Beam {number}",
        isocentre_mm=held("IsocenterPosition", "isocentre")[0].reshape(3),
        gantry_deg=held("GantryAngle", "gantry angle")[:, 0],
        collimator_deg=np.unwrap(collimator, period=360),
        couch_deg=np.unwrap(held("PatientSupportAngle", "couch angle")[:, 0], period=360),
        jaws_mm=jaws,
        leaves_mm=leaves,
        boundaries_mm=boundaries,
        mu=weights * meterset / total,
    )
    return replace(found, gantry_deg=_unwrapped(found.gantry_deg, points))


def _unwrapped(gantry_deg: Array, points: list[Dataset]) -> Array:
    """Each step turns the way that the plan says. Two equal points make a whole turn."""
    angles, way = [gantry_deg[0]], 0
    for point, step in zip(points, np.diff(gantry_deg), strict=False):
        way = {"CW": 1, "CC": -1, "NONE": 0}.get(code(point, "GantryRotationDirection"), way)
        shortest = (step + 180) % 360 - 180
        is_whole = len(points) == 2 and abs(shortest) <= ROUNDING
        angles.append(angles[-1] + shortest + 360 * way * (is_whole or way * shortest < -ROUNDING))
    return np.array(angles)


def _collimation(beam: Dataset, number: int) -> tuple[Array, Array, Array, float]:
    """Leaf boundaries, leaves, jaws, and the turn of the collimator that makes leaves run in X."""
    stated = [
        {
            code(device, "RTBeamLimitingDeviceType"): numbers(device, "LeafJawPositions")
            for device in items(point, "BeamLimitingDevicePositionSequence")
        }
        for point in items(beam, "ControlPointSequence")
    ]
    widest = np.tile([-Machine.field_mm / 2, Machine.field_mm / 2], (len(stated), 1))
    jaws, kind = [widest, widest], ""
    boundaries = np.array([-MAX_POSITION_MM, MAX_POSITION_MM])
    leaves = np.tile(boundaries, (len(stated), 1))
    for device in items(beam, "BeamLimitingDeviceSequence"):
        name = code(device, "RTBeamLimitingDeviceType")
        held = _held([at.get(name, np.empty(0)) for at in stated], number, f"{name} positions")
        if name in JAW_AXES:
            jaws[JAW_AXES[name]] = held.reshape(-1, 2)
        else:
            kind, leaves, boundaries = name, held, numbers(device, "LeafPositionBoundaries")
    leaves = leaves.reshape(len(stated), 2, len(boundaries) - 1)
    if (
        np.diff(boundaries).min() <= 0
        or min(np.diff(jaws).min(), np.diff(leaves, axis=1).min()) < -ROUNDING
        or max(np.abs(jaws).max(), abs(leaves).max(), abs(boundaries).max()) > MAX_POSITION_MM
    ):
        raise InputError(f"Beam {number} has leaves or jaws that cross or lie too far: check it.")
    if kind == "MLCY":
        return -boundaries[::-1], leaves[..., ::-1], np.c_[jaws[1], -jaws[0][:, ::-1]], 90.0
    return boundaries, leaves, np.hstack(jaws), 0.0
