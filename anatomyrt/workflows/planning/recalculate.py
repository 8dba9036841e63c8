"""Recalculating an RT Plan, from paths to a dose, its comparison and a report."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from anatomyrt.arguments import checked
from anatomyrt.arrays import Device
from anatomyrt.dose.engine.delivery import ControlPoints, delivered_fluences
from anatomyrt.dose.engine.heterogeneity import DoseEngine
from anatomyrt.dose.engine.kernels import BeamModel
from anatomyrt.dose.engine.machines import Machine, generic_machine, machine_with_leaves
from anatomyrt.errors import Hint, InputError
from anatomyrt.geometry.grid import Volume
from anatomyrt.io.beam_files import read_beam, read_ct_curve
from anatomyrt.io.cases import CaseSource, Paths, as_paths, choose_case
from anatomyrt.io.dicom.beams import TreatmentBeam, read_beams
from anatomyrt.io.dicom.patient import patient_label
from anatomyrt.io.dicom.plan import Plan
from anatomyrt.io.dicom.scan import scan
from anatomyrt.io.images import write_volume
from anatomyrt.io.machine_file import read_machine
from anatomyrt.io.storage.outputs import claim_folder
from anatomyrt.planning.autoplan.density import with_densities
from anatomyrt.planning.autoplan.patient import ASSUMED_BODY, ASSUMED_POSITION, NO_CT, WATER_NAME
from anatomyrt.planning.case import Case
from anatomyrt.planning.recalculation import (
    RecalculatedBeam,
    RecalculationResult,
    checked_paths,
    compare,
    histograms,
    output_warnings,
    structure_row,
    technique_of,
    tissue_for,
)
from anatomyrt.planning.roles.organs import find_body
from anatomyrt.progress import Progress, silent, span

DOSE_FILE, DIFFERENCE_FILE, GAMMA_FILE = "dose.nrrd", "difference.nrrd", "gamma.nrrd"
REPORT_FILE = "report.html"
SPACINGS_MM, OUTPUT_FACTORS = (1.0, 5.0), (0.5, 2.0)  # What may be asked for.


@checked
@dataclass(frozen=True, kw_only=True)
class RecalculationOptions:
    """How a plan is recalculated.

    Attributes:
        plan: The label of one of the patient's several plans.
        beam: A beam fitted to your commissioning tables. None is the generic 6 MV beam.
        machine: A built-in machine's name or a machine's file, for the leaves' transmission and
            offset. None takes the built-in machine that has the plan's leaves.
        ct_curve: A table of `HU` and `Density`, the electron density relative to water. None is a
            generic scanner's.
        densities: Electron densities relative to water, by contour, in place of the CT's.
        body: The body contour, where its name and type do not show it.
        fractions: The number of fractions, in place of the plan's.
        output_factor: Multiplies the dose, for a linac calibrated otherwise than the beam model.
        spacing_mm: Of the dose grid, from 1 to 5. None follows the planning system's.
        relative_gy: The dose that 1 stands for, in a dose of relative units.
        device: "cpu", or "cuda" to run the dose engine on a GPU.
    """

    plan: str | None = None
    beam: str | Path | None = None
    machine: str | Path | None = None
    ct_curve: str | Path | None = None
    densities: Mapping[str, float] = field(default_factory=dict)
    body: str | None = None
    fractions: int | None = None
    output_factor: float = 1.0
    spacing_mm: float | None = None
    relative_gy: float | None = None
    device: str = "cpu"


@checked
def recalculate_plan(
    case: Paths,
    output: str | Path,
    *,
    options: RecalculationOptions | None = None,
    report: bool = True,
    show_name: bool = False,
    progress: Progress = silent,
) -> RecalculationResult:
    """Compute the dose of a case's RT Plan, and compare it with the planning system's.

    Args:
        case: The plan's folder, or its files named one by one.
        output: The folder for dose.nrrd and the report. If the case has a dose, it also gets
            difference.nrrd and gamma.nrrd.
        options: The beam model, the machine, the CT curve and the like.
        report: Write report.html.
        show_name: Put the patient's DICOM name and id in the report.
        progress: Called with the fraction done and a message.

    Returns:
        The beams, the gamma pass rates with the fitted output factor, and each structure's doses.
    """
    options, paths, output = options or RecalculationOptions(), as_paths(case), Path(output)
    given = options.beam, options.ct_curve, options.machine
    beam, curve, machine_file = (Path(file) if file else None for file in given)
    files = [DOSE_FILE, DIFFERENCE_FILE, GAMMA_FILE, REPORT_FILE]
    inputs = [*paths, beam, curve, machine_file]
    claim = claim_folder(output, "recalculation", files, inputs)
    _require_usual(options)
    model, device, ct_curve = read_beam(beam), Device(options.device), read_ct_curve(curve)
    own_machine = read_machine(options.machine) if options.machine else None
    progress(0, "Reading the plan")
    patient, beams, warnings = _read(paths, options, model)
    machines, unknown = _machines(beams, own_machine, model)
    warnings += unknown

    progress(0.1, "Modelling the patient")
    body = _body(patient, options.body)
    points = [b.points for b in beams]
    tissue, computed = tissue_for(patient, points, body, ct_curve, options.spacing_mm)
    alike: dict[tuple[Machine, str, int], list[ControlPoints]] = {}
    for each, machine in zip(beams, machines, strict=True):
        alike.setdefault((machine, each.position, each.fractions), []).append(each.points)
    groups = [
        group
        for (machine, position, fractions), own in alike.items()
        for group in delivered_fluences(own, machine, position, model.sad_mm, fractions)
    ]
    warnings += checked_paths(groups, tissue, patient)
    engine = DoseEngine(model, tissue.density, tissue.body, computed, device)
    dose = engine.dose(groups, span(progress, 0.15, 0.8))
    dose = Volume(dose.grid, dose.values * np.float32(options.output_factor)).window(tissue.scanned)

    progress(0.8, "Comparing the doses")
    inside = Volume(tissue.density.grid, tissue.body)
    comparison, maps = compare(dose, patient.dose, inside) if patient.dose else (None, None)
    dvhs = histograms(patient, dose)
    notes = tissue.notes
    if patient.ct is None:
        has_outline = body not in (None, WATER_NAME)
        warnings.insert(0, f"{NO_CT} Add the CT, if there is one." if has_outline else ASSUMED_BODY)
        notes = notes[1:]
    if beam is None:
        notes = ["The generic 6 MV beam is not commissioned for this linac.", *notes]
    result = RecalculationResult(
        case=patient.id,
        patient=patient_label(patient.id, patient.origin, show_name),
        beam=model.name,
        beams=list(map(_beam_row, beams, machines)),
        spacing_mm=dose.grid.spacing.tolist(),
        applied_factor=options.output_factor,
        max_gy=float(dose.values.max()),
        comparison=comparison,
        structures={name: structure_row(patient.structures[name], dvhs[name]) for name in dvhs},
        warnings=[*output_warnings(comparison), *warnings],
        notes=[*notes, *patient.notes],
        synthetic=patient.synthetic,
        files=[],
    )
    with claim.write() as scratch:
        write_volume(scratch / DOSE_FILE, dose)
        if maps:
            for name, image in (DIFFERENCE_FILE, maps.difference), (GAMMA_FILE, maps.gamma):
                write_volume(scratch / name, Volume(image.grid, np.nan_to_num(image.values)))
        if report:
            from anatomyrt.reports.planning.recalculation import write_recalculation_report

            progress(0.9, "Writing the report")
            write_recalculation_report(
                scratch / REPORT_FILE, result, patient, dose, maps, dvhs, inside
            )
        written = sorted(str(output / path.name) for path in scratch.iterdir())
    return replace(result, files=written)


def _require_usual(options: RecalculationOptions) -> None:
    for name, what, value, (low, high) in (
        ("spacing_mm", "grid spacing", options.spacing_mm, SPACINGS_MM),
        ("output_factor", "output factor", options.output_factor, OUTPUT_FACTORS),
    ):
        if value is not None and not low <= value <= high:
            hint = Hint(f"give {low:g} to {high:g}", name)
            raise InputError(f"The {what} cannot be {value:g}", hint)


def _read(
    paths: list[Path], options: RecalculationOptions, model: BeamModel
) -> tuple[Case, list[TreatmentBeam], list[str]]:
    """The case, the beams that its dose is for with their positions and fractions, and warnings."""
    found = scan(paths, silent).plans
    if not found:
        raise InputError("There is no whole RT Plan here: add the one to recalculate.")
    # A lone plan that cannot be modelled is refused first, whatever else is missing.
    read = {plan.path: _modelled(read_beams(plan.path), model) for plan in found if len(found) == 1}
    source, notes = choose_case(paths, options.plan, False, False, silent, need_plan=True)
    beams, warnings, fraction_groups = [], [], 0
    for plan in _plans(source, found):
        own = read.get(plan.path) or _modelled(read_beams(plan.path), model)
        in_dose = _in_dose(own, plan, source)
        beams += in_dose
        fraction_groups += len({beam.group for beam in in_dose})
        warnings += [
            f"Beam {number} has no monitor units, so it was left out as a set-up field."
            for number in sorted(plan.beam_numbers - {beam.number for beam in own})
        ]
    case = source.read(fractions=options.fractions, relative_gy=options.relative_gy)
    case = _with_used_boluses(with_densities(case, options.densities), beams, options.densities)
    if options.fractions and not _is_session(source):
        if fraction_groups > 1:
            raise InputError(
                f"The beams are in {fraction_groups} fraction groups, so one number of fractions "
                "cannot replace theirs: leave it out."
            )
        beams = [replace(beam, fractions=options.fractions) for beam in beams]
    if not all(beam.fractions > 0 for beam in beams):
        raise InputError("The plan states no number of fractions", Hint("give it", "fractions"))
    if _is_session(source):
        notes.append("The case's dose is one session's, so one fraction was calculated.")
    if not all(beam.position or case.position for beam in beams):
        notes.append(ASSUMED_POSITION)
    if not all(beam.energy_mv for beam in beams):
        warnings.append(
            f"Not every beam states its energy, so the beam model's {model.energy_mv:g} MV was "
            "assumed."
        )
    beams = [replace(beam, position=beam.position or case.position or "HFS") for beam in beams]
    return replace(case, notes=(*case.notes, *notes)), beams, warnings


def _plans(source: CaseSource, found: Sequence[Plan]) -> Sequence[Plan]:
    linked = source.linked
    plans = linked.plans if linked else source.loose.plans or found
    if not plans:
        raise InputError("No RT Plan here belongs to these structures: add theirs.")
    dose_files = linked.dose.files if linked and linked.dose else ()
    summed = {uid for file in dose_files for uid in file.plans}
    if len(plans) > 1 and summed != {plan.uid for plan in plans}:
        raise InputError(f"There are {len(plans)} RT Plans here: name the files of one.")
    if summed - {plan.uid for plan in plans}:
        raise InputError(
            "The dose includes a plan that is not here: add it, or leave the dose out."
        )
    if linked and any(plan.frame not in ("", linked.frame) for plan in plans):
        raise InputError(
            "The RT Plan is in another frame of reference than the dose or the structures: export "
            "them together."
        )
    return plans


def _is_session(source: CaseSource) -> bool:
    dose = source.linked and source.linked.dose
    return bool(dose and dose.files[0].summation.endswith("SESSION"))


def _in_dose(beams: list[TreatmentBeam], plan: Plan, source: CaseSource) -> list[TreatmentBeam]:
    """A dose may be of some fraction groups or beams, or of one session."""
    dose = source.linked and source.linked.dose
    if not dose or not dose.partial or dose.problem:
        return beams
    groups = {group for file in dose.files for group in file.groups} or plan.fraction_groups
    numbers = {number for file in dose.files for number in file.beams} or plan.beam_numbers
    kept = [beam for beam in beams if beam.group in groups and beam.number in numbers]
    if not kept:
        raise InputError("The dose is of none of the plan's beams: export the plan's total dose.")
    return [replace(beam, fractions=1) for beam in kept] if _is_session(source) else kept


def _modelled(beams: list[TreatmentBeam], model: BeamModel) -> list[TreatmentBeam]:
    kinds = {True: "flattened", False: "unflattened (FFF)"}
    for beam in beams:
        for theirs, ours in (
            (beam.energy_mv and f"{beam.energy_mv:g} MV", f"{model.energy_mv:g} MV"),
            (kinds[beam.is_flattened], kinds[model.is_flattened]),
            (beam.sad_mm and f"at {beam.sad_mm:.0f} mm SAD", f"at {model.sad_mm:.0f} mm SAD"),
        ):
            if theirs and theirs != ours:
                raise InputError(
                    f"Beam {beam.number} is {theirs}, but the beam model is {ours}",
                    Hint("give one fitted to that energy and linac", "beam"),
                )
    return beams


def _with_used_boluses(
    case: Case, beams: Sequence[TreatmentBeam], assigned: Collection[str]
) -> Case:
    """A bolus counts where the beams have it, or the user has `assigned` it a density.

    It is modelled as part of the patient, so every beam must have it.
    """
    if len({beam.boluses for beam in beams}) > 1:
        raise InputError("Only some beams have a bolus, which cannot be modelled: split the plan.")
    count = len(beams[0].boluses)
    dense = [n for n, s in case.structures.items() if s.kind == "BOLUS" and s.density is not None]
    if count > len(dense):
        raise InputError(
            "The beams have a bolus, but no contour of type BOLUS gives its density",
            Hint("assign it one", "densities", "NAME=VALUE"),
        )
    unused = [name for name in dense if name not in assigned] if count < len(dense) else []
    if len(dense) - len(unused) < count:
        raise InputError(
            f"The beams have only {count} of the boluses {', '.join(dense)}",
            Hint("assign a density to each that they have", "densities", "NAME=VALUE"),
        )
    left_out = {name: replace(case.structures[name], density=None) for name in unused}
    notes = [f"No beam has the bolus {name}, so it was left out." for name in unused]
    return replace(case, structures=case.structures | left_out, notes=(*case.notes, *notes))


def _body(case: Case, named: str | None) -> str | None:
    if named and (named not in case.structures or case.structures[named].volume_cc <= 0):
        raise InputError(f"There is no contour {named!r}", Hint("name the body's", "body"))
    assumed = WATER_NAME if WATER_NAME in case.structures else None  # By an automatic plan.
    return named or find_body(case, list(case.structures), {}) or assumed


def _machines(
    beams: Sequence[TreatmentBeam], given: Machine | None, model: BeamModel
) -> tuple[list[Machine], list[str]]:
    """Each beam's machine, and a warning if its leaves are unknown."""
    generic, machines, warnings = generic_machine(model), [], []
    for beam in beams:
        leaves = beam.points.boundaries_mm
        if given and beam.has_leaves and not given.has_boundaries(leaves):
            raise InputError(
                f"The leaves of beam {beam.number} are not those of {given.name}",
                Hint("give the plan's own machine, or none,", "machine"),
            )
        known = generic if beam.machine == generic.name else machine_with_leaves(leaves)
        machines.append(given or known or generic)
        if beam.has_leaves and not (given or known):
            warnings = [
                "No built-in machine has the plan's leaves, so they were taken to transmit "
                f"{generic.transmission:.1%} and to have square ends: give your machine's file."
            ]
    return machines, warnings


def _beam_row(beam: TreatmentBeam, machine: Machine) -> RecalculatedBeam:
    points = beam.points
    ends = points.gantry_deg[[0, -1] if np.ptp(points.gantry_deg) else [0]]
    return RecalculatedBeam(
        number=beam.number,
        technique=technique_of(points),
        gantry_deg=(ends.round(3) % 360).round(3).tolist(),
        turn_deg=float(points.gantry_deg[-1] - points.gantry_deg[0]),
        collimator_deg=float(points.collimator_deg[0] % 360),
        couch_deg=float(points.couch_deg[0] % 360),
        control_points=len(points.mu),
        mu=float(points.mu[-1]),
        fractions=beam.fractions,
        machine=machine.name,
        leaf_transmission=machine.transmission,
        leaf_offset_mm=machine.leaf_offset_mm,
    )
