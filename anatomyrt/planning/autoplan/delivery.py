"""Deliverable beams for a planning problem: step-and-shoot segments, or arcs."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import TypeVar

import numpy as np

from anatomyrt.arrays import Array
from anatomyrt.dose.engine.delivery import ControlPoints
from anatomyrt.dose.engine.fields import Field
from anatomyrt.dose.engine.operator import DoseOperator, FluenceGrid
from anatomyrt.dose.optimisation.apertures import StepAndShoot
from anatomyrt.dose.optimisation.arc_sequencing import Sectors
from anatomyrt.dose.optimisation.arcs import ArcApertures, ArcLayout
from anatomyrt.dose.optimisation.beamlets import Beamlets, FieldTooSmall, open_beamlets
from anatomyrt.dose.optimisation.sequencing import Segments, sequence, split_columns
from anatomyrt.dose.optimisation.settings import ARCS, CAUTIOUS, PROMPT, Patience, Steps
from anatomyrt.dose.optimisation.solver import Solver, Variables
from anatomyrt.errors import Hint
from anatomyrt.geometry.grid import Volume
from anatomyrt.planning.autoplan.beams import metal_in_front
from anatomyrt.planning.autoplan.density import metal_error
from anatomyrt.planning.autoplan.final_dose import PatientDose
from anatomyrt.planning.autoplan.patient import PatientModel
from anatomyrt.planning.autoplan.problem import PlanningProblem
from anatomyrt.planning.autoplan.settings import PlannerSettings
from anatomyrt.planning.case import Beam
from anatomyrt.progress import Progress, span

V = TypeVar("V", bound=Variables)
A = TypeVar("A", StepAndShoot, ArcApertures)


@dataclass(frozen=True)
class Schedule:
    """The rounds of optimisation. Weights are adapted after each."""

    iterations: int = 20  # In each round.
    first_rounds: int = 8  # On fluences.
    rounds_before_sparing: int = 3
    corrected_rounds: tuple[int, ...] = (1,)  # After these, the final dose corrects the operator.
    coarse_rounds: int = 0  # Then on arcs with few fields,
    checked_coarse_round: int = 3  # with a correction and a check after this one.
    shaping_rounds: int = 2  # Then on the deliverable beams, before the first check,
    refining_rounds: int = 5  # and before the second.
    extra_checks: int = 2  # At most, while a goal is within reach; twice as many for a hard one,
    extra_rounds: int = 2  # each after this many more.
    steps: Steps = CAUTIOUS  # On the deliverable beams.
    patience: Patience = PROMPT  # Until the second check. After it, hard goals come first.


STEP_AND_SHOOT = Schedule()
VMAT = Schedule(
    corrected_rounds=(),
    coarse_rounds=14,
    shaping_rounds=1,
    steps=ARCS.steps,
    patience=ARCS.patience,
)
SMOOTHING_WEIGHT = 100.0  # On squared steps between beamlets, over the mean fluence.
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
    rounds = _Rounds(problem, STEP_AND_SHOOT, setup, span(progress, 0.1, 0.95))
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
    rounds = _Rounds(problem, VMAT, setup, span(progress, 0.05, 0.95))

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


class _Rounds:
    """Minimising and adapting in turn, with a pencil beam that the final dose corrects."""

    def __init__(
        self, problem: PlanningProblem, schedule: Schedule, setup: BeamSetup, progress: Progress
    ) -> None:
        self._problem, self._schedule, self._setup = problem, schedule, setup
        self._solver, self._progress, self._done = Solver(problem.terms), progress, 0

    def use(self, engine: PatientDose, grid: FluenceGrid) -> None:
        self._engine, self._grid = engine, grid
        fresh = engine.operator(grid, self._problem.points)
        self.operator: DoseOperator = fresh.scaled_like(self.operator) if self._done else fresh

    def correct(self, fluence: Array, dose: Volume) -> None:
        self.operator = self._engine.corrected(self.operator, self._problem.points, fluence, dose)

    def fluences(self, usable: Array) -> Array:
        """The first rounds, which also find how far the organs can be spared."""
        problem, schedule = self._problem, self._schedule
        mu = problem.initial_scale(self.operator, usable)
        beamlets = Beamlets.uniform(usable, mu, SMOOTHING_WEIGHT)
        for number in range(schedule.first_rounds):
            beamlets = self._minimise(beamlets, "Optimising the fluences", CAUTIOUS)
            fluence = beamlets.fluence()
            if number in schedule.corrected_rounds:
                self.correct(fluence, self._engine.final(self._grid, fluence))
            problem.evaluate(self.operator, fluence)
            problem.adapt(schedule.patience, number + 1 >= schedule.rounds_before_sparing)
        return beamlets.fluence()

    def shape(self, arcs: ArcApertures) -> ArcApertures:
        """The cheap rounds of arcs with few fields, in which the leaves do most of their moving."""
        problem, schedule = self._problem, self._schedule
        for number in range(schedule.coarse_rounds):
            arcs = self._minimise(arcs, "Shaping the arcs", ARCS.coarse_steps)
            fluence, dose = arcs.fluence(), None
            if number == schedule.checked_coarse_round:
                self.correct(fluence, dose := self._engine.final(self._grid, fluence))
            problem.evaluate(self.operator, fluence)
            if dose:
                problem.check(dose)
            problem.adapt(schedule.patience)
        return arcs

    def refine(self, shapes: A, message: str) -> tuple[A, Volume]:
        """The last rounds, checked against the dose of the control points. Returns that too."""
        problem, schedule = self._problem, self._schedule
        checks = [schedule.shaping_rounds + 1, schedule.refining_rounds - 1]
        checks = np.cumsum(checks + [schedule.extra_rounds] * 2 * schedule.extra_checks).tolist()
        for number in range(1, checks[-1] + 1):
            if number == checks[0]:
                shapes = shapes.settled()
            shapes = self._minimise(shapes, message, schedule.steps)
            if number in checks:
                beams = self.control_points(shapes)
                dose = self._engine.delivered(beams, shapes.reach.machine, problem.fractions)
                self.correct(shapes.fluence(), dose)
            problem.evaluate(self.operator, shapes.fluence())
            if number in checks:
                scale, missed = problem.check(dose)
                allowed = schedule.extra_checks * max((1 + g.hard for g in missed), default=0)
                if checks.index(number) > allowed:
                    break
            problem.adapt(schedule.patience if number < checks[1] else PROMPT)
        scaled = Volume(dose.grid, dose.values * np.float32(scale))
        return replace(shapes, mu=shapes.mu * scale), scaled

    def control_points(self, shapes: StepAndShoot | ArcApertures) -> tuple[ControlPoints, ...]:
        angles = [(b.gantry_deg, b.collimator_deg, b.couch_deg) for b in self._setup.beams]
        isocentre = np.array(self._problem.patient.isocentre_mm)
        return shapes.control_points(isocentre, np.array(angles), self._problem.fractions)

    def _minimise(self, variables: V, message: str, steps: Steps) -> V:
        schedule = self._schedule
        rounds = schedule.first_rounds + schedule.coarse_rounds
        rounds += schedule.shaping_rounds + schedule.refining_rounds
        self._progress(min(self._done / rounds, 1), message)
        self._done += 1
        return self._solver.minimise(self.operator, variables, schedule.iterations, steps)
