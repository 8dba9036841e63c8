"""The rounds of optimisation. Their numbers were set by trial, as the optimiser's settings were."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TypeVar

import numpy as np

from anatomyrt.arrays import Array
from anatomyrt.dose.engine.delivery import ControlPoints
from anatomyrt.dose.engine.operator import DoseOperator, FluenceGrid
from anatomyrt.dose.optimisation.apertures import StepAndShoot
from anatomyrt.dose.optimisation.arc_apertures import ArcApertures
from anatomyrt.dose.optimisation.beamlets import Beamlets
from anatomyrt.dose.optimisation.settings import (
    ARCS,
    DEFAULT_PATIENCE,
    DEFAULT_STEPS,
    Patience,
    Steps,
)
from anatomyrt.dose.optimisation.solver import Solver, Variables
from anatomyrt.geometry.grid import Volume
from anatomyrt.planning.autoplan.final_dose import PatientDose
from anatomyrt.planning.autoplan.problem import PlanningProblem
from anatomyrt.planning.case import Beam
from anatomyrt.progress import Progress

V = TypeVar("V", bound=Variables)
A = TypeVar("A", StepAndShoot, ArcApertures)
SMOOTHING_WEIGHT = 100.0  # On squared steps between beamlets, over the mean fluence.
SHORT_STEPS = Steps(stiffness=2.0)


@dataclass(frozen=True)
class Schedule:
    """Rounds are counted from one in each stage. Weights are adapted after each."""

    iterations: int = 20  # In each round.
    first_rounds: int = 8  # On fluences.
    rounds_before_sparing: int = 3
    corrected_rounds: tuple[int, ...] = (2,)  # After these, the final dose corrects the operator.
    coarse_rounds: int = 0  # Then on arcs with few fields,
    checked_coarse_round: int = 4  # with a correction and a check after this one.
    checked_rounds: tuple[int, int] = (3, 7)  # Then on the deliverable beams.
    extra_checks: int = 2  # At most, while a goal is within reach; twice as many for a hard one,
    extra_rounds: int = 2  # each after this many more.
    steps: Steps = DEFAULT_STEPS  # On the deliverable beams.
    last_steps: Steps = SHORT_STEPS
    """In the extra rounds for soft goals. Longer ones undo the correction that the check made."""
    patience: Patience = DEFAULT_PATIENCE  # Until the second check; then hard goals come first.


class Rounds:
    """Minimising and adapting in turn, with a pencil beam that the final dose corrects."""

    def __init__(
        self,
        problem: PlanningProblem,
        schedule: Schedule,
        beams: Sequence[Beam],
        progress: Progress,
    ) -> None:
        self._problem, self._schedule, self._beams = problem, schedule, beams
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
        for number in range(1, schedule.first_rounds + 1):
            beamlets = self._minimise(beamlets, "Optimising the fluences", DEFAULT_STEPS)
            fluence = beamlets.fluence()
            if number in schedule.corrected_rounds:
                self.correct(fluence, self._engine.final(self._grid, fluence))
            problem.evaluate(self.operator, fluence)
            problem.adapt(schedule.patience, number >= schedule.rounds_before_sparing)
        return beamlets.fluence()

    def shape(self, arcs: ArcApertures) -> ArcApertures:
        """The cheap rounds of arcs with few fields, in which the leaves do most of their moving."""
        problem, schedule = self._problem, self._schedule
        for number in range(1, schedule.coarse_rounds + 1):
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
        checks = list(schedule.checked_rounds)
        checks += [
            checks[-1] + schedule.extra_rounds * (n + 1) for n in range(2 * schedule.extra_checks)
        ]
        steps = schedule.steps
        for number in range(1, checks[-1] + 1):
            if number == checks[0]:
                shapes = shapes.settled()
            shapes = self._minimise(shapes, message, steps)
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
                if number >= checks[1]:
                    steps = schedule.steps if any(g.hard for g in missed) else schedule.last_steps
            problem.adapt(schedule.patience if number < checks[1] else DEFAULT_PATIENCE)
        scaled = Volume(dose.grid, dose.values * np.float32(scale))
        return replace(shapes, mu=shapes.mu * scale), scaled

    def control_points(self, shapes: StepAndShoot | ArcApertures) -> tuple[ControlPoints, ...]:
        angles = [(b.gantry_deg, b.couch_deg, b.collimator_deg) for b in self._beams]
        isocentre = np.array(self._problem.patient.isocentre_mm)
        return shapes.control_points(isocentre, np.array(angles), self._problem.fractions)

    def _minimise(self, variables: V, message: str, steps: Steps) -> V:
        schedule = self._schedule
        rounds = schedule.first_rounds + schedule.coarse_rounds + schedule.checked_rounds[-1]
        self._progress(min(self._done / rounds, 1), message)
        self._done += 1
        return self._solver.minimise(self.operator, variables, schedule.iterations, steps)
