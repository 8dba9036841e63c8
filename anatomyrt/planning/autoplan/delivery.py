"""Deliverable beams for a planning problem: step-and-shoot segments, or arcs."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np

from anatomyrt.arrays import Array
from anatomyrt.dose.engine.delivery import ControlPoints
from anatomyrt.dose.engine.fields import Field
from anatomyrt.dose.optimisation.apertures import StepAndShoot
from anatomyrt.dose.optimisation.arc_apertures import ArcLayout
from anatomyrt.dose.optimisation.arc_sequencing import Sectors
from anatomyrt.dose.optimisation.beamlets import FieldTooSmall, open_beamlets
from anatomyrt.dose.optimisation.sequencing import Segments, sequence, split_columns
from anatomyrt.dose.optimisation.settings import ARCS
from anatomyrt.errors import Hint
from anatomyrt.geometry.grid import Volume
from anatomyrt.planning.autoplan.beams import metal_in_front
from anatomyrt.planning.autoplan.density import metal_error
from anatomyrt.planning.autoplan.final_dose import PatientDose
from anatomyrt.planning.autoplan.patient import PatientModel
from anatomyrt.planning.autoplan.problem import PlanningProblem
from anatomyrt.planning.autoplan.rounds import Rounds, Schedule
from anatomyrt.planning.autoplan.settings import PlannerSettings
from anatomyrt.planning.case import Beam
from anatomyrt.progress import Progress, span

STEP_AND_SHOOT = Schedule()
VMAT = Schedule(
    corrected_rounds=(),
    coarse_rounds=14,
    checked_rounds=(2, 6),
    steps=ARCS.steps,
    last_steps=ARCS.steps,
    patience=ARCS.patience,
)
COLUMNS_PER_BEAMLET = 2  # The fluence's resolution while leaves move,
FINAL_SUBDIVISIONS = 5  # and how much finer it is for the dose of stored segments.
MIN_SEGMENT_MU = 2.0  # In each fraction; a usual linac minimum, not tuned.
MU_HEADROOM = 1.05  # On a minimum; more than the final rescaling can take away.


@dataclass(frozen=True, eq=False)
class Delivery:
    beams: tuple[Beam, ...]
    """Those that deliver anything. An arc is given by where it starts."""
    control_points: tuple[ControlPoints, ...]
    """Of each beam."""
    segments: Segments | None
    """The optimiser's own, of every field. None for arcs."""
    dose: Volume
    """Computed from the control points."""


class BeamSetup:
    """Beams aimed at the middle of the targets, and the dose that segments through them give."""

    def __init__(
        self, patient: PatientModel, beams: Sequence[Beam], settings: PlannerSettings
    ) -> None:
        self.patient, model, isocentre = patient, settings.beam, patient.isocentre_mm
        targets = patient.density.grid.centres(patient.mask(*patient.targets))
        self.beams = tuple(
            replace(beam, isocentre_mm=isocentre, energy_mv=model.energy_mv) for beam in beams
        )
        fields = _fields(patient, beams, settings)
        self.beamlets, self.usable = open_beamlets(fields, targets, settings.linac)
        _refuse_implants(patient, beams, bool(settings.arcs))
        self.engine = PatientDose(patient, fields, settings, is_arc=bool(settings.arcs))

    def dose(self, segments: Segments) -> Volume:
        fine = segments.split(FINAL_SUBDIVISIONS)
        return self.engine.final(fine.grid, fine.fluence())


def _refuse_implants(patient: PatientModel, beams: Sequence[Beam], is_arc: bool) -> None:
    """A CT cannot tell titanium from steel, which takes twice as much out of a beam."""
    for beam in beams:
        if len(crossed := metal_in_front(patient, beam)):
            subject = f"{'An arc' if is_arc else 'The beam'} at gantry {beam.gantry_deg % 360:.0f}"
            hints = [Hint("end the arcs short of it", "arcs", "START:STOP")] * is_arc
            raise metal_error(subject, crossed, *hints)


def deliver(
    problem: PlanningProblem, beams: Sequence[Beam], settings: PlannerSettings, progress: Progress
) -> Delivery:
    """The arcs of `settings` or, if it has none, step-and-shoot `beams`."""
    progress(0, "Tracing the beams")
    if settings.arcs:
        return _arcs(problem, settings, progress)
    return _step_and_shoot(problem, beams, settings, progress)


def _step_and_shoot(
    problem: PlanningProblem, beams: Sequence[Beam], settings: PlannerSettings, progress: Progress
) -> Delivery:
    """Optimise the fluences, sequence them, and refine the segments."""
    setup, machine = BeamSetup(problem.patient, beams, settings), settings.linac
    rounds = Rounds(problem, STEP_AND_SHOOT, setup.beams, span(progress, 0.1, 0.95))
    rounds.use(setup.engine, setup.beamlets)
    fluence = rounds.fluences(setup.usable)

    swept = sequence(fluence, setup.usable, setup.beamlets, settings.segments, machine)
    min_mu = MU_HEADROOM * MIN_SEGMENT_MU * problem.fractions
    shapes = StepAndShoot.of(swept.split(COLUMNS_PER_BEAMLET), setup.usable, machine, min_mu)
    rounds.use(setup.engine, shapes.grid)
    shapes, dose = rounds.refine(shapes, "Refining the segments")
    planned = tuple(setup.beams[n] for n in np.flatnonzero(shapes.segments.is_open.any(axis=1)))
    return Delivery(planned, rounds.control_points(shapes), shapes.segments, dose)


def _arcs(problem: PlanningProblem, settings: PlannerSettings, progress: Progress) -> Delivery:
    """Optimise the sectors' fluences, sequence them, and refine the leaves' paths."""
    patient, machine = problem.patient, settings.linac
    layout, coarse = ArcLayout(settings.arcs), ArcLayout(settings.arcs, ARCS.coarse_intervals)
    setup = _arc_setup(patient, layout, settings)
    grid = split_columns(setup.beamlets, COLUMNS_PER_BEAMLET)
    rounds = Rounds(problem, VMAT, setup.beams, span(progress, 0.05, 0.95))

    def engine(gantry_deg: Array) -> PatientDose:
        beams = [replace(setup.beams[0], gantry_deg=angle) for angle in gantry_deg]
        return PatientDose(patient, _fields(patient, beams, settings), settings, is_arc=True)

    sectors = Sectors(layout, setup.beamlets, setup.usable)
    rounds.use(engine(sectors.gantry_deg), setup.beamlets)
    course = problem.fractions, problem.fraction_gy
    shapes = sectors.sequenced(rounds.fluences(sectors.usable), machine, *course)

    shapes = replace(shapes, layout=coarse, grid=grid)
    rounds.use(engine(coarse.gantry_deg), grid)
    factor = problem.initial_scale(rounds.operator, shapes.fluence())
    shapes = replace(rounds.shape(shapes.scaled(factor, *course, MU_HEADROOM)), layout=layout)
    rounds.use(setup.engine, grid)
    shapes, dose = rounds.refine(shapes, "Refining the arcs")
    beams = tuple(replace(setup.beams[0], gantry_deg=arc.start_deg) for arc in settings.arcs)
    return Delivery(beams, rounds.control_points(shapes), None, dose)


def _arc_setup(patient: PatientModel, layout: ArcLayout, settings: PlannerSettings) -> BeamSetup:
    """At the first collimator angle at which the targets fit."""

    def turned(collimator_deg: float) -> BeamSetup:
        beams = [Beam(angle, 0, collimator_deg) for angle in layout.gantry_deg.tolist()]
        return BeamSetup(patient, beams, settings)

    for angle in ARCS.collimators_deg[:-1]:
        with suppress(FieldTooSmall):
            return turned(angle)
    return turned(ARCS.collimators_deg[-1])


def _fields(patient: PatientModel, beams: Sequence[Beam], settings: PlannerSettings) -> list[Field]:
    place = patient.position, settings.beam.sad_mm
    return [
        Field.aimed(patient.isocentre_mm, b.gantry_deg, b.couch_deg, b.collimator_deg, *place)
        for b in beams
    ]
