"""Minimises a sum of objective terms by primal-dual steps (Chambolle and Pock, 2011).

Each point of each term keeps a multiplier, which becomes its penalty's gradient. The steps come
from a bound on the curvature, with no line search and no history of gradients. In a quasi-Newton
method those magnify a rounding error, within a hundred iterations, into another plan.
"""

from collections.abc import Sequence
from typing import Protocol, Self, TypeVar

import numpy as np

from anatomyrt.arrays import Array
from anatomyrt.dose.engine.operator import DoseOperator
from anatomyrt.dose.optimisation.objectives import Term, power_mean
from anatomyrt.dose.optimisation.settings import DEFAULT_STEPS, SOLVER, Steps


class Variables(Protocol):
    """What is optimised. Raising any of the values must raise the fluence."""

    @property
    def values(self) -> Array: ...

    @property
    def units(self) -> Array:
        """For each value, a change of about equal effect. No step is longer."""

    def at(self, values: Array) -> Self:
        """With other values, whether or not they can be delivered."""

    def constrained(self) -> Self:
        """With the nearest values that can be."""

    def fluence(self) -> Array: ...

    def gradient(self, by_beamlet: Array) -> Array:
        """From a gradient by fluence, that by the values."""

    def roughness(self) -> tuple[Array | float, float]:
        """The gradient of a penalty on the values themselves, and a bound on its curvature."""


V = TypeVar("V", bound=Variables)
MEANS = ("Dmean", "gEUD")


class Solver:
    """Keeps its multipliers from one call to the next, while the terms are adapted."""

    def __init__(self, terms: Sequence[Term]) -> None:
        self._multipliers = [
            (_MeanMultiplier if term.objective.metric in MEANS else _PointMultipliers)(term)
            for term in terms
        ]

    def minimise(
        self, operator: DoseOperator, variables: V, iterations: int, boldness: Steps = DEFAULT_STEPS
    ) -> V:
        for multiplier in self._multipliers:
            multiplier.start(boldness)
        dose = previous = operator.forward(variables.fluence())
        before = variables.values
        for number in range(iterations):
            if number:
                dose, previous = operator.forward(variables.fluence()), dose
            if number % SOLVER.iterations_per_bound == 0:
                steps = self._steps(operator, variables, dose)
            ahead = 2 * dose - previous
            for multiplier in self._multipliers:
                multiplier.term.forces = multiplier.update(ahead)
            by_beamlet = operator.adjoint(self._slopes(dose))
            gradient = variables.gradient(by_beamlet) + variables.roughness()[0]
            units = variables.units
            change = (steps * gradient).clip(-units, units)
            values = variables.values
            change -= boldness.momentum * (values - before)
            variables, before = variables.at(values - change).constrained(), values
        return variables

    def _slopes(self, dose: Array) -> Array:
        slopes = np.zeros_like(dose)
        for term in (multiplier.term for multiplier in self._multipliers):
            if term.forces is not None and term.forces.any():
                slopes[term.region.places] += term.forces
        return slopes

    def _steps(self, operator: DoseOperator, variables: Variables, dose: Array) -> Array:
        """The Jacobian has no negative entry, so its row sums bound the curvature."""
        stiffness = np.zeros_like(dose)
        for multiplier in self._multipliers:
            stiffness[multiplier.term.region.places] += multiplier.prepare(dose)
        values, units = variables.values, variables.units
        more, less = (variables.at(values + sign * units / 2).fluence() for sign in (1, -1))
        rise = operator.forward(more) - operator.forward(less)
        by_beamlet = operator.adjoint(stiffness * rise)
        # A tip also meets another gradient as it moves. Unless that is counted, it chatters.
        by_beamlet += SOLVER.bending * abs(operator.adjoint(self._slopes(dose)))
        bound = variables.gradient(by_beamlet) * units
        bound = (bound + SOLVER.damping * bound.mean()) / units**2 + variables.roughness()[1]
        return np.asarray(SOLVER.step / bound.clip(1e-20))


class _Multipliers:
    """A term's force, which builds up over many steps."""

    def __init__(self, term: Term, count: int) -> None:
        self.term, self._weight, self._values = term, term.weight, np.zeros(count, np.float32)

    def start(self, boldness: Steps) -> None:
        """Before a round. A lowered weight lowers the force at once, not over many rounds."""
        # How fast it follows a miss. A heavier term takes longer to build up its force.
        self._rate = 2 * float(np.sqrt(self.term.weight * boldness.stiffness))
        self._reselection = boldness.reselection
        if self.term.weight < self._weight:
            self._values *= self.term.weight / self._weight
        self._weight = self.term.weight


class _PointMultipliers(_Multipliers):
    """Of a term that penalises each point's own dose."""

    def __init__(self, term: Term) -> None:
        super().__init__(term, len(term.region.places))
        self._is_uniform = term.objective.kind == "uniform"
        self._counted: Array | None = None

    def prepare(self, dose: Array) -> Array:
        """Fix which points count until the next call. Returns each one's stiffness."""
        term, shares = self.term, self.term.region.shares
        misses = term.sign * (dose[term.region.places] - np.float32(term.level_gy))
        counted = np.ones_like(shares)
        if term.percent is not None:
            allowed = term.percent / 100 if term.sign > 0 else 1 - term.percent / 100
            order = np.argsort(-misses)
            blend = SOLVER.blended_share * min(allowed, 1 - allowed) + 1e-9
            beyond = np.cumsum(shares[order], dtype=float) - shares[order] / 2 - allowed
            counted[order] = (beyond / blend + 0.5).clip(0, 1)
            if self._counted is not None:
                counted += (1 - self._reselection) * (self._counted - counted)
            self._counted = counted
        nearness = 1 + misses / (SOLVER.near_share * np.maximum(np.float32(term.level_gy), 1))
        nearness = 1 if self._is_uniform else nearness.clip(SOLVER.far_stiffness, 1)
        self._rates = self._rate * shares * nearness * np.sqrt(counted)
        curvatures = 2 * term.weight * shares * counted
        self._kept = curvatures / (curvatures + self._rates + 1e-30)
        return np.asarray(self._rates * 2 * self._kept / (1 + self._kept))

    def update(self, dose: Array) -> Array:
        """The force on each of the term's points."""
        term, values = self.term, self._values
        values += self._rates * (dose.take(term.region.places) - np.float32(term.level_gy))
        values *= self._kept
        if not self._is_uniform:
            (np.maximum if term.sign > 0 else np.minimum)(values, 0, out=values)
        return values


class _MeanMultiplier(_Multipliers):
    """Of a term that penalises a mean dose or a gEUD."""

    def __init__(self, term: Term) -> None:
        super().__init__(term, 1)
        self._power = (term.objective.metric == "gEUD" and term.objective.geud_a) or 1.0

    def prepare(self, dose: Array) -> Array:
        mean, slopes = self._mean(dose)
        bending = self._values * abs(self._power - 1) / max(mean, 1)
        return slopes * (self._rate * float(slopes.sum()) + bending)

    def update(self, dose: Array) -> Array:
        term, (mean, slopes) = self.term, self._mean(dose)
        rate, curvature = self._rate, 2 * term.weight
        value = self._values + rate * term.sign * (mean - term.level_gy)
        value *= curvature / (curvature + rate + 1e-30)
        self._values = value.clip(0, curvature * SOLVER.max_mean_miss_gy)
        return np.asarray(term.sign * self._values * slopes)

    def _mean(self, dose: Array) -> tuple[float, Array]:
        return power_mean(dose[self.term.region.places], self.term.region.shares, self._power)
