"""The forecast's ridge regressions, each weighted towards moments like the one it forecasts.

A weighted fit needs only weighted sums of each example's products of features. The products are
tabulated once, so the sums of many fits are one matrix product.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from anatomyrt.arrays import Array

# Chosen by trial on recorded lung traces and synthetic ones.
LAGS_S = np.array([0, 0.1, 0.2, 0.3, 0.4, 0.6, 0.8, 1, 1.3, 1.6, 2, 2.5, 3, 3.5, 4, 4.6, 5.2, 6])
PENALTIES = np.append((1 + LAGS_S[:-1] / 0.4) ** 3, 1)
"""On each speed between lags, rising with its age, and on the height above the recent mean."""
RIDGES = np.array([1e-4, 1e-3, 1e-2, 1e-1, 1])
FIRST_MEAN_LAG = 8
"""The recent mean is over this lag, 1.3 s, and the older ones."""
COMPONENTS, SHORT_LAGS = 6, 5
"""So many principal axes are used and, of each but the first, so many of the latest speeds."""
MEMORY_S = 180.0
"""An example's weight falls by a factor of e in this time."""
SIMILAR_SHARE = 0.15
"""It falls to a quarter at this share of the lower quartile of the states' squared distances."""
STATE_PARTS = (slice(2), slice(2, 4), slice(4, 7), slice(-1, None))
"""The features whose means tell the point of the breath: three recent speeds, and the height."""


def features_of(past: Array) -> Array:
    """From the values at LAGS_S before some moments, (moments, features, columns)."""
    speeds = -np.diff(past, axis=1) / np.diff(LAGS_S)[:, None]
    height = past[:, :1] - past[:, FIRST_MEAN_LAG:].mean(axis=1, keepdims=True)
    return np.concatenate([speeds, height], axis=1)


@dataclass(frozen=True, eq=False)
class Examples:
    """Moments, and how the values changed over the horizon that followed each."""

    times_s: Array
    features: Array
    changes: Array

    def __len__(self) -> int:
        return len(self.times_s)

    def __getitem__(self, rows: slice) -> Self:
        return type(self)(self.times_s[rows], self.features[rows], self.changes[rows])

    def __add__(self, later: Self) -> Self:
        pairs = zip(vars(self).values(), vars(later).values(), strict=True)
        return type(self)(*map(np.concatenate, pairs))


class LocalRegressions:
    """Two families of regression, each at every ridge.

    The shared one forecasts each column from its own past, with one filter for all. The joint one
    forecasts it from the main axis of motion and the other axes' latest speeds. The examples given
    first set the axes, the scales and what counts as a glitch; later ones only join the fits.
    """

    def __init__(self, examples: Examples, horizon_s: float, start_s: float) -> None:
        """Ages count from `start_s`, the present, so that no weight overflows after a long gap."""
        sizes = np.linalg.norm(examples.changes, axis=1)
        self._max_change = 5 * np.percentile(sizes, 90)  # Anything larger is a glitch.
        usual = examples.changes[sizes <= self._max_change]
        self._limit = 2 * np.abs(usual).max(axis=0)
        usual = usual - usual.mean(axis=0)
        variances, axes = np.linalg.eigh(usual.T @ usual / len(usual))
        self._axes = axes[:, ::-1][:, :COMPONENTS]
        self._shared_penalties = penalties = PENALTIES * (variances[-1] / horizon_s**2 + 1e-12)
        short = penalties[:SHORT_LAGS]
        # In the order of `_joint_design`: the main axis, the others' latest speeds, a constant.
        self._joint_penalties = np.concatenate(
            [short / 2, penalties[SHORT_LAGS:], np.tile(short, self._axes.shape[1] - 1), [1]]
        )
        self._start_s = start_s
        self._states, self._products = self._tabulate(examples)
        self._spread = self._states.std(axis=1) + 1e-12
        self._latest: tuple[Array, Array] | None = None

    def propose(
        self, times_s: Array, features: Array, refit: Array, later: Examples, known: Array
    ) -> Array:
        """Each regression's change over the horizon, as (moments, regressions, columns).

        A moment may learn from the first `known` of the `later` examples. One that is not marked
        `refit` uses the coefficients of the moment before.
        """
        design = self._joint_design(features)
        refit = refit.copy()
        refit[0] |= self._latest is None
        fits = [] if self._latest is None else [self._latest]
        fit_of_moment = np.cumsum(refit) - 1 + len(fits)
        if refit.any():
            fits.append(self._fit(times_s[refit], _state(design[refit].T), later, known[refit]))
        shared, joint = map(np.concatenate, zip(*fits, strict=True))
        self._latest = shared[-1:], joint[-1:]
        proposals = [
            shared[fit_of_moment, :, :, 0] @ features,
            (design[:, None, None] @ joint[fit_of_moment])[:, :, 0],
        ]
        # A column's forecast is at most twice as large as any change that it has made.
        sizes = 2 * np.abs(later.changes) * self._plausible(later)[:, None]
        limit = np.maximum.accumulate(np.vstack([self._limit, sizes]))[known, None]
        return np.clip(np.concatenate(proposals, axis=1), -limit, limit)

    def _fit(
        self, times_s: Array, states: Array, later: Examples, known: Array
    ) -> tuple[Array, Array]:
        later_states, later_products = self._tabulate(later)
        first = self._states.shape[1]
        distances = np.zeros((len(times_s), first + len(later)))
        past = np.hstack([self._states, later_states])
        for now, then, spread in zip(states, past, self._spread, strict=True):
            distances += np.square(now[:, None] / spread - then / spread)
        near = np.partition(distances[:, :first], first // 4, axis=1)[:, first // 4, None]
        weights = np.exp((self._start_s - times_s[:, None]) / MEMORY_S) / np.square(
            1 + distances / (SIMILAR_SHARE * near + 1e-12)
        )
        weights[:, first:] *= np.arange(len(later)) < known[:, None]
        sums = weights[:, :first] @ self._products.T + weights[:, first:] @ later_products.T
        # The shared family's sums come first: a triangle, and one target for each of its rows.
        split = len(PENALTIES) * (len(PENALTIES) + 1) // 2 + len(PENALTIES)
        return (
            _ridge(sums[:, :split], self._shared_penalties),
            _ridge(sums[:, split:], self._joint_penalties),
        )

    def _tabulate(self, examples: Examples) -> tuple[Array, Array]:
        """Each example's state, and its products for both families, weighted by its age."""
        weights = self._plausible(examples) * np.exp((examples.times_s - self._start_s) / MEMORY_S)
        root = np.sqrt(weights)
        design = self._joint_design(examples.features).T
        along_axes = np.concatenate([examples.features, examples.changes[:, None]], axis=1)
        shared = np.ascontiguousarray((along_axes @ self._axes).transpose(1, 2, 0) * root)
        joint = np.ascontiguousarray(np.vstack([design, examples.changes.T]) * root)
        products = [np.einsum("an,fan->fn", shared[i], shared[i:]) for i in range(len(PENALTIES))]
        products += [joint[i] * joint[i:] for i in range(len(design))]
        return _state(design), np.concatenate(products)

    def _plausible(self, examples: Examples) -> Array:
        return np.asarray(np.linalg.norm(examples.changes, axis=1) <= self._max_change)

    def _joint_design(self, features: Array) -> Array:
        along_axes = features @ self._axes
        short = [along_axes[:, :SHORT_LAGS, n] for n in range(1, self._axes.shape[1])]
        return np.hstack([along_axes[:, :, 0], *short, np.ones((len(features), 1))])


def _state(design: Array) -> Array:
    """From the joint design as (features, moments)."""
    return np.array([design[: len(PENALTIES)][part].mean(axis=0) for part in STATE_PARTS])


def _ridge(sums: Array, penalties: Array) -> Array:
    """Coefficients as (fits, ridges, features, targets).

    A fit's `sums` are the upper triangle of its Gram matrix, each row followed by its targets'.
    """
    count = len(penalties)
    width = (len(sums.T) + count * (count - 1) // 2) // count  # Features and targets together.
    # Which of the sums goes in each place of the symmetric matrix, and of its targets.
    places = np.zeros((count, width), int)
    places[np.triu_indices(count, m=width)] = range(len(sums.T))
    places[:, :count] += np.triu(places[:, :count], 1).T
    systems = np.repeat(sums[:, None, places[:, :count].ravel()], len(RIDGES), axis=1)
    diagonals = systems[:, :, :: count + 1]
    diagonals *= 1 + 1e-12  # Keeps noiseless, repeated columns solvable.
    diagonals += RIDGES[:, None] * penalties
    systems = systems.reshape(len(sums), len(RIDGES), count, count)
    return np.linalg.solve(systems, sums[:, None, places[:, count:]])
