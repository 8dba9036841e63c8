"""A clinic's machine, from an RT Plan that its planning system exported."""

from dataclasses import replace
from pathlib import Path

import numpy as np
from pydicom import Dataset

from anatomyrt.dose.engine.machines import JAWS, Machine, built_in_machine, machine_with_leaves
from anatomyrt.errors import Hint, InputError
from anatomyrt.io.dicom.beams import JAW_AXES, is_flattened
from anatomyrt.io.dicom.files import code, items, numbers, parsing, read_dataset, text
from anatomyrt.io.dicom.plan import is_treatment

DEVICE_TYPE = "RTBeamLimitingDeviceType"


def machine_of_plan(path: Path, name: str | None = None) -> Machine:
    """The name, leaves, jaws and dose rate are the plan's; the rest, a built-in machine's.

    `name` chooses among several machines, or names the only one.
    """
    with parsing("RT Plan"):
        name, beams = _beams_of_one_machine(read_dataset(path), name)
        devices = [each for beam in beams for each in items(beam, "BeamLimitingDeviceSequence")]
        boundaries = _leaves(devices)
        states_x = any(JAW_AXES.get(code(device, DEVICE_TYPE)) == 0 for device in devices)
        points = [point for beam in beams for point in items(beam, "ControlPointSequence")]
        x_jaws = [
            numbers(device, "LeafJawPositions")
            for point in points
            for device in items(point, "BeamLimitingDevicePositionSequence")
            if JAW_AXES.get(code(device, DEVICE_TYPE)) == 0
        ]
        rates = [
            rate
            for beam in filter(is_flattened, beams)
            for point in items(beam, "ControlPointSequence")
            for rate in numbers(point, "DoseRateSet").tolist()
        ]
    known = machine_with_leaves(boundaries)
    like = known or built_in_machine("millennium-120" if states_x else "agility")
    # RayStation states X jaws for an Agility, which has none, and leaves them wide open.
    x_moves = any(abs(jaws).min(initial=np.inf) < like.field_mm / 2 for jaws in x_jaws)
    source = (
        f"An RT Plan gave the name, leaves and jaws{', and the dose rate' * any(rates)}. The rest "
        f"are those of the built-in {like.name}, "
    )
    source += "which has the same leaves." if known else "WHOSE LEAVES DIFFER: check every number."
    machine = replace(
        like,
        name=name,
        boundaries_mm=boundaries,
        jaws=JAWS[0] if states_x else JAWS[1],
        has_x_jaws=x_moves or (states_x and like.has_x_jaws),
        dose_rate_mu_min=max(rates, default=0) or like.dose_rate_mu_min,
        sources=(source, *like.sources[1:]),
    )
    try:
        machine.check()
    except ValueError as error:
        raise InputError(f"The plan gives no usable machine, as {error}: try another.") from error
    return machine


def _beams_of_one_machine(dataset: Dataset, name: str | None) -> tuple[str, list[Dataset]]:
    by_name: dict[str, list[Dataset]] = {}
    for beam in items(dataset, "BeamSequence"):
        if is_treatment(beam) and code(beam, "RadiationType") in ("", "PHOTON"):
            by_name.setdefault(text(beam, "TreatmentMachineName"), []).append(beam)
    if not by_name:
        raise InputError("The file has no photon beam: give an RT Plan for this machine.")
    if name in by_name:
        return str(name), by_name[str(name)]
    if len(by_name) > 1:
        cause = f"The plan is for several machines, {' and '.join(by_name)}"
        raise InputError(cause, Hint("choose one", "name"))
    ((stated, beams),) = by_name.items()
    if not (name or stated):
        raise InputError("The plan does not name its machine", Hint("name it", "name"))
    return name or stated, beams


def _leaves(devices: list[Dataset]) -> tuple[float, ...]:
    layers = {
        (code(device, DEVICE_TYPE), tuple(numbers(device, "LeafPositionBoundaries").tolist()))
        for device in devices
        if code(device, DEVICE_TYPE) not in JAW_AXES
    }
    if not layers:
        raise InputError("No beam of the plan uses leaves: give an IMRT or VMAT plan.")
    if len(layers) > 1:
        raise InputError(
            "The plan has two layers or sets of leaves, as on a Halcyon or Ethos, which cannot be "
            "modelled: plan for another machine."
        )
    ((kind, boundaries),) = layers
    if kind != "MLCX":
        raise InputError(f"Leaves of type {kind} cannot be planned for: use a machine with MLCX.")
    return boundaries
