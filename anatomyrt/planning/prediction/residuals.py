"""What the networks get wrong: the trend in a DVH, and the scatter of DVHs and voxels."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from anatomyrt.arrays import Array

# Chosen by cross-validation within the OpenKBP library.
BIAS_SHRINKAGE = 5
"""The median error is shrunk as if this many more plans had none."""
TREND_VARIANCE = 0.8
"""As a share of the scatter's."""
TREND_DECAY = 1.2
"""Two structures' covariance falls as exp(-this x their mean squared standardised difference)."""
MAX_ERROR = 0.03
"""Larger errors, as shares of the prescription, are clipped so that no one plan sets the trend."""
NEAREST_PEERS = 60
BAND_QUANTILES = (0.1, 0.9)
SPREAD_GROUPS = 12


@dataclass(frozen=True, eq=False)
class ErrorTrend:
    """A Gaussian process on summaries of the anatomy, about the median error.

    Rasmussen and Williams, Gaussian Processes for Machine Learning, Eq. 2.25 and 5.12.
    """

    bias: Array
    centre: Array
    scale: Array
    points: Array
    coefficients: Array
    left_out: Array
    """The trend at each structure that it learned from, with that one left out."""

    @classmethod
    def fit(cls, summaries: Array, importance: Array, errors: Array) -> Self:
        bias = np.median(errors, axis=0) * len(errors) / (len(errors) + BIAS_SHRINKAGE)
        centre = summaries.mean(axis=0)
        scale = importance / np.linalg.norm(importance) / (summaries.std(axis=0) + 0.01)
        points = (summaries - centre) * scale
        inverse = np.linalg.inv(_covariance(points, points) + np.eye(len(points)))
        clipped = np.clip(errors - bias, -MAX_ERROR, MAX_ERROR)
        coefficients = inverse @ clipped
        left_out = bias + clipped - coefficients / np.diag(inverse)[:, None]
        return cls(bias, centre, scale, points, coefficients, left_out)

    def at(self, summary: Array) -> Array:
        point = (summary - self.centre) * self.scale
        return np.asarray(self.bias + _covariance(point[None], self.points)[0] @ self.coefficients)


def band_ends(expected: Array, peers_expected: Array, peers_errors: Array) -> Array:
    """The band's ends at each anchor, from the peers expected to get the most similar dose."""
    differences = np.abs(peers_expected - expected)
    nearest = np.argsort(differences, axis=0, kind="stable")[:NEAREST_PEERS]
    errors = np.take_along_axis(peers_errors, nearest, axis=0)
    # Ranks out of n + 1, so that the band holds its share of the next patient's values.
    return np.asarray(np.quantile(errors, BAND_QUANTILES, axis=0, method="weibull"))


def voxel_margins(spreads: Array, errors: Array) -> Array:
    """(2, n): a network's likely error at a point, and the margin that held its share of errors.

    A network judges its errors by the plans that it saw, so these come from those that it did not.
    """
    groups = np.array_split(np.argsort(spreads), SPREAD_GROUPS)
    share = BAND_QUANTILES[1] - BAND_QUANTILES[0]
    table = np.array(
        [(np.median(spreads[g]), np.quantile(np.abs(errors[g]), share)) for g in groups]
    )
    return np.vstack([table, 100 * table[-1]]).T  # Beyond the last group, in proportion.


def _covariance(a: Array, b: Array) -> Array:
    squared = (a * a).sum(axis=1)[:, None] + (b * b).sum(axis=1) - 2 * a @ b.T
    return np.asarray(TREND_VARIANCE * np.exp(-TREND_DECAY * squared))
