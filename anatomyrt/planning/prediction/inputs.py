"""Features as the networks take them, in terms of the kinds of structure in a library."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from anatomyrt.arrays import Array
from anatomyrt.planning.prediction.features import (
    BODY_BEAM_COLUMNS,
    BODY_POINT_COLUMNS,
    Description,
    Samples,
)

ABSENT_MM = 40
"""The distance to a kind of structure that a patient lacks."""
WHITENING_FLOOR, WHITENING_STRUCTURES = 0.1, 1000
"""Combinations of the standardised features with less variance than the floor are amplified no
further; it is from cross-validation on OpenKBP. With fewer structures than this the floor rises in
proportion, or a small library's networks would learn how its contours were stored."""
MIN_SPREAD = 0.02
"""Added to each feature's standard deviation, so that one that barely varies stays small."""
MAX_INPUT = 6.0
"""In standard deviations."""
SAMPLED = 40
"""Every such point of a library gives the features' means and covariances."""


def kind_of(role: str) -> str:
    """The left and right of a pair are one kind."""
    return re.sub(r"_[LR]$", "", role)


class Inputs(NamedTuple):
    points: Array
    """(point, feature). The last is 1 where the body is known."""
    beams: Array
    """(point, beam, feature)."""
    guess: Array
    """As shares of the highest prescription: the networks learn the rest."""

    def hide_body(self, where: Array | slice) -> None:
        self.points[where, -BODY_POINT_COLUMNS - 1 :] = 0
        self.beams[where, :, -BODY_BEAM_COLUMNS:] = 0


@dataclass(frozen=True, eq=False)
class Scaling:
    """Holds features within the library's range, where there was data, and decorrelates them.

    Many are nearly alike, and the networks then learn more in the same steps.
    """

    kinds: Array
    points: Array
    """This and the next are rows of minima, maxima and means, then a matrix."""
    beams: Array

    @classmethod
    def fit(cls, plans: Sequence[Description], kinds: Array) -> Self:
        points, beams = [], []
        for plan in plans:
            samples = plan.samples()
            features = _with_closeness(samples, plan.roles, kinds)
            points.append((features.min(axis=0), features.max(axis=0), features[::SAMPLED].copy()))
            low, step = plan.beam_ranges
            beams.append((low, low + 255 * step, np.concatenate(samples.beams[::SAMPLED])))
        structures = sum(len(plan.roles) for plan in plans)
        floor = WHITENING_FLOOR * max(1, WHITENING_STRUCTURES / structures)
        outlined = [plan.has_body for plan in plans]
        return cls(
            kinds,
            _scaling(points, outlined, BODY_POINT_COLUMNS, floor),
            _scaling(beams, outlined, BODY_BEAM_COLUMNS, floor),
        )

    def inputs(self, samples: Samples, roles: Array, with_body: bool) -> Inputs:
        points = _scaled(_with_closeness(samples, roles, self.kinds), self.points)
        beams = _scaled(samples.beams.reshape(-1, samples.beams.shape[2]), self.beams)
        inputs = Inputs(
            np.column_stack([points, np.ones(len(points), np.float32)]),
            beams.reshape(samples.beams.shape),
            samples.points[:, 0].copy(),
        )
        if not with_body:
            inputs.hide_body(slice(None))
        return inputs


def _with_closeness(samples: Samples, roles: Array, kinds: Array) -> Array:
    """The points' features, after their closeness to each kind of structure."""
    nearest = np.full((len(kinds), len(samples.points)), ABSENT_MM, np.float32)
    for row, kind in np.argwhere(np.array([*map(kind_of, roles)])[:, None] == kinds):
        nearest[kind] = np.minimum(nearest[kind], samples.distances_mm[:, row])
    closeness = np.exp(-np.maximum(nearest, 0) / 10) + np.tanh(np.maximum(-nearest, 0) / 8)
    return np.column_stack([closeness.T, samples.points])


def _scaling(
    cases: list[tuple[Array, Array, Array]], outlined: list[bool], body_columns: int, floor: float
) -> Array:
    """From each case's minima, maxima and sample. The body's columns mix with no others."""
    columns = len(cases[0][0])
    scaling = np.zeros((3 + columns, columns), np.float32)
    with_body = [case for case, has_body in zip(cases, outlined, strict=True) if has_body]
    for chosen, block in ((cases, slice(-body_columns)), (with_body, slice(-body_columns, None))):
        if chosen:
            low, high, sample = (np.vstack(part)[:, block] for part in zip(*chosen, strict=True))
            sample = sample.astype(float)
            scaling[:3, block] = low.min(axis=0), high.max(axis=0), sample.mean(axis=0)
            scale = 1 / (sample.std(axis=0) + MIN_SPREAD)
            variances, axes = np.linalg.eigh(np.cov(sample * scale, rowvar=False))
            whitening = (axes / np.sqrt(variances + floor)) @ axes.T
            scaling[3:][block, block] = scale[:, None] * whitening
    return scaling


def _scaled(values: Array, scaling: Array) -> Array:
    low, high, mean = scaling[:3]
    return np.asarray(
        ((np.clip(values, low, high) - mean) @ scaling[3:]).clip(-MAX_INPUT, MAX_INPUT)
    )
