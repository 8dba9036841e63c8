"""Objectives as penalties on a sample of dose points."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np

from anatomyrt.arrays import Array
from anatomyrt.dose.dvh.goals import Criterion, Objective
from anatomyrt.dose.dvh.histogram import Dvh
from anatomyrt.dose.dvh.metrics import MIN_GEUD_DOSE_GY
from anatomyrt.dose.optimisation.settings import SOLVER

SEQUENCE_STEPS = np.array([0.5497004779, 0.6710436067, 0.8191725134])
"""Powers of the root of x⁴ = x + 1, which spread any share of a lattice's voxels evenly."""


@dataclass(frozen=True, eq=False)
class Region:
    """The sample points in a structure, and the volume that each stands for."""

    places: Array
    volumes_cc: Array
    emphasis: float = 1.0
    """A factor on its goals' weights. Without it, a small excess in a whole body is lost."""

    @cached_property
    def volume_cc(self) -> float:
        return float(self.volumes_cc.sum())

    @cached_property
    def shares(self) -> Array:
        return (self.volumes_cc / self.volume_cc).astype(np.float32)

    def dvh(self, dose: Array) -> Dvh:
        return Dvh.of_samples(dose[self.places], self.volumes_cc)


@dataclass(frozen=True, eq=False)
class Sample:
    """A subset of the voxels, each weighted by the volume that it represents."""

    chosen: Array
    volumes_cc: Array

    @classmethod
    def thinned(cls, index: Array, voxel_cc: float, quotas: Iterable[tuple[Array, int]]) -> Self:
        """From voxels at (n, 3) lattice indices, keep about `count` for each (mask, count)."""
        probability = np.zeros(len(index), np.float32)
        for mask, count in quotas:
            share = min(count / max(int(mask.sum()), 1), 1)
            probability[mask] = np.maximum(probability[mask], share)
        chosen = np.flatnonzero((index @ SEQUENCE_STEPS) % 1 < probability)
        return cls(chosen, voxel_cc / probability[chosen].astype(float))

    def region(self, occupancy: Array) -> Region:
        volumes = self.volumes_cc * occupancy[self.chosen]
        return Region(np.flatnonzero(volumes), volumes[volumes > 0])


@dataclass(eq=False)
class Term:
    """An objective's penalty: a weighted mean square in Gy. Its level and weight are adapted."""

    objective: Objective
    region: Region
    level_gy: Any
    """A number or, for a ceiling that is never adapted, one for each point."""
    weight: float
    percent: float | None
    forces: Array | None = None
    """The solver's last multipliers: the gradient at the region's points, once it converges."""

    @classmethod
    def of(cls, objective: Objective, region: Region) -> Self:
        percent = objective.volume_percent(region.volume_cc)
        return cls(objective, region, objective.dose_gy, objective.weight, percent)

    @property
    def sign(self) -> int:
        return sign_of(self.objective)

    def penalty(self, dose: Array) -> tuple[float, Array]:
        """The value, and its gradient at the region's points."""
        doses, shares = dose[self.region.places], self.region.shares
        form = self.objective.kind.split("_")[-1]
        if form in ("mean", "geud"):
            power = 1.0 if form == "mean" else self.objective.geud_a or 1.0
            mean, slopes = power_mean(doses, shares, power)
            miss = max(self.sign * (mean - self.level_gy), 0)
            capped_gy = min(miss, SOLVER.max_mean_miss_gy)
            value = self.weight * capped_gy * (2 * miss - capped_gy)
            return value, 2 * self.sign * self.weight * capped_gy * slopes
        misses = doses - np.float32(self.level_gy)
        if form != "uniform":
            misses = np.maximum(misses, 0) if self.sign > 0 else np.minimum(misses, 0)
        if self.percent is not None:
            allowed = self.percent / 100 if self.sign > 0 else 1 - self.percent / 100
            shares = _without_allowed_volume(misses, shares, allowed)
        weighted = misses * shares
        return self.weight * float(weighted @ misses), np.float32(2 * self.weight) * weighted


def sign_of(criterion: Criterion) -> int:
    """1 where more dose is worse, -1 where less is."""
    return -1 if criterion.sense == ">=" else 1


def is_maximum(criterion: Criterion) -> bool:
    """Whether it is an upper limit on a structure's hottest point."""
    return (criterion.metric, criterion.sense) == ("Dmax", "<=")


def power_mean(doses: Array, shares: Array, power: float) -> tuple[float, Array]:
    """The generalised equivalent uniform dose, and its gradient."""
    if power == 1:
        return float(doses @ shares), shares
    doses = np.maximum(doses.astype(float), MIN_GEUD_DOSE_GY)
    scale = doses.max() if power > 0 else doses.min()
    mean = float(scale * ((doses / scale) ** power @ shares) ** (1 / power))
    return mean, shares * (doses / mean) ** (power - 1)


def bounded_dose(criterion: Criterion, dvh: Dvh) -> float:
    """The dose that a criterion bounds: for V45Gy[%] <= 30 it is D30%, to compare with 45 Gy."""
    if criterion.metric == "gEUD":
        power = getattr(criterion, "geud_a", None) or 1.0
        return power_mean(dvh.doses_gy, dvh.volumes_cc / dvh.covered_cc, power)[0]
    if criterion.metric == "Duniform":
        return dvh.mean_gy
    if criterion.unit == "Gy" and np.isfinite(dose_gy := dvh.metric(criterion.metric)):
        return dose_gy
    return float(dvh.dose_to(criterion.volume_percent(dvh.covered_cc) or 0))


def worst_dose(criterion: Criterion, readings: Iterable[Mapping[str, Dvh]]) -> float:
    """The least favourable bounded dose among several sets of DVHs of one plan."""
    doses = [bounded_dose(criterion, dvhs[criterion.structure]) for dvhs in readings]
    return float(np.nanmin(doses) if criterion.sense == ">=" else np.nanmax(doses))


def achieved(criterion: Criterion, dvhs: Mapping[str, Dvh]) -> float:
    """A criterion's metric in its own unit; for a uniform dose, the mean."""
    dvh = dvhs[criterion.structure]
    return bounded_dose(criterion, dvh) if criterion.unit == "Gy" else dvh.metric(criterion.metric)


def _without_allowed_volume(misses: Array, shares: Array, allowed: float) -> Array:
    """A dose-volume objective lets a share of its structure miss: leave out the worst points."""
    missing = np.flatnonzero(misses)
    counted = np.zeros_like(shares)
    if shares[missing].sum() > allowed:
        order = missing[np.argsort(-np.abs(misses[missing]))]
        counted[order] = np.clip(np.cumsum(shares[order]) - allowed, 0, shares[order])
    return counted
