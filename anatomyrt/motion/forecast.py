"""Forecasting a breathing signal from its own past, learning as the samples arrive.

Each forecast is a ridge regression on the last six seconds, fitted to earlier moments and weighted
towards those at the same point of the breath. Several such regressions are averaged by their
recent success, so there is nothing to tune for a patient, a unit or a frame rate.

Samples may come one by one or many at once. The forecasts are the same, but for rounding.
"""

from collections import deque
from dataclasses import dataclass

import numpy as np

from anatomyrt.arrays import Array
from anatomyrt.errors import InputError
from anatomyrt.motion.history import History
from anatomyrt.motion.local_regression import (
    LAGS_S,
    RIDGES,
    Examples,
    LocalRegressions,
    features_of,
)

MAX_HORIZON_S = 2.0
MAX_GAP_S = 2.0
"""After a longer gap the recent samples are forgotten, but not what was learnt."""
CLOCK_ROUNDING_S = 1e-6
# Chosen by trial on recorded lung traces and synthetic ones.
MAX_EXAMPLES, MIN_EXAMPLES = 1500, 10
MIN_HISTORY_S = 1.0
"""A moment with less before it is no example."""
LOSS_POWER = 10
"""A regression's weight falls with this power of its squared errors."""
SPACING_S = 0.07
"""The least time between two examples, and between two fits."""
RENEWAL_S_PER_EXAMPLE, MAX_RENEWAL_S = 0.01, 10.0
"""The regressions' axes and scales are renewed when there are about a tenth more examples."""


@dataclass(frozen=True, eq=False)
class _Pending:
    """A forecast whose outcome is not yet known."""

    time_s: float
    values: Array
    features: Array
    proposals: Array
    change: Array


class Forecaster:
    def __init__(self, horizon_s: float, columns: int) -> None:
        if not 0 <= horizon_s <= MAX_HORIZON_S:
            raise InputError(f"Forecast between 0 and {MAX_HORIZON_S * 1000:g} ms ahead.")
        self.horizon_s = horizon_s
        self.misses: deque[Array] = deque(maxlen=100)
        """The errors of the latest forecasts whose time has come."""
        self._history = History(LAGS_S[-1] + horizon_s, columns)
        self._pending: list[_Pending] = []
        none = Examples(np.empty(0), np.empty((0, len(LAGS_S), columns)), np.empty((0, columns)))
        self._before_renewal = self._since_renewal = none
        self._regressions: LocalRegressions | None = None
        self._renewal_s = self._last_fit_s = -np.inf
        self._losses = np.zeros((2 * len(RIDGES) + 1, columns))

    def update(self, time_s: float, values: Array) -> Array:
        """Take a sample later than the last, and give the values expected a horizon after it."""
        return np.asarray(self.extend(np.array([time_s]), np.array([values]))[0])

    def extend(self, times_s: Array, values: Array) -> Array:
        """The same for many samples. No forecast depends on a later sample."""
        forecasts = np.array(values, float)
        after_gaps = np.flatnonzero(np.diff(times_s, append=np.inf) > MAX_GAP_S) + 1
        start = 0
        while self.horizon_s and start < len(times_s):
            if times_s[start] - self._history.last_s > MAX_GAP_S:
                self._history.clear()
                self._pending = []
            if times_s[start] >= self._renewal_s:
                self._renew(times_s[start])
            end = min(np.searchsorted(times_s, self._renewal_s), after_gaps[after_gaps > start][0])
            rows = slice(start, max(int(end), start + 1))
            forecasts[rows] += self._changes(times_s[rows], values[rows])
            start = rows.stop
        return forecasts

    def _renew(self, time_s: float) -> None:
        examples = (self._before_renewal + self._since_renewal)[-MAX_EXAMPLES:]
        self._before_renewal, self._since_renewal = examples, examples[:0]
        if len(examples) >= MIN_EXAMPLES:
            self._regressions = LocalRegressions(examples, self.horizon_s, time_s)
        wait_s = min(RENEWAL_S_PER_EXAMPLE * len(examples), MAX_RENEWAL_S)
        self._renewal_s = time_s + wait_s - CLOCK_ROUNDING_S

    def _changes(self, times_s: Array, values: Array) -> Array:
        """The change expected after each of some samples, which span no gap and no renewal."""
        self._history.extend(times_s, values)
        features = features_of(self._history.at(times_s[:, None] - LAGS_S))
        spaced = self._spaced(times_s)
        has_past = times_s - self._history.times[0] >= MIN_HISTORY_S
        # Each pending forecast holds views of these two, which are filled in below.
        proposals = np.zeros((len(times_s), *self._losses.shape))
        changes = np.zeros(values.shape)
        self._pending += [
            _Pending(times_s[row], values[row].copy(), features[row], proposals[row], changes[row])
            for row in np.flatnonzero(spaced & has_past)
        ]
        earlier = len(self._since_renewal)
        due, known = self._learn(times_s)
        outcomes = self._since_renewal.changes[earlier:]
        if self._regressions is not None:  # The first proposal stays at no change.
            proposals[:, 1:] = self._regressions.propose(
                times_s, features, spaced, self._since_renewal, earlier + known
            )
        shares = self._shares(due, outcomes)[known]
        changes[:] = (shares * proposals).sum(axis=1) / shares.sum(axis=1)
        self.misses.extend(each.change - out for each, out in zip(due, outcomes, strict=True))
        return changes

    def _learn(self, times_s: Array) -> tuple[list[_Pending], Array]:
        """Make examples of the forecasts that fall due. Returns them, and how many by each time."""
        ends_s = np.array([each.time_s for each in self._pending]) + self.horizon_s
        known = np.searchsorted(ends_s, times_s + CLOCK_ROUNDING_S, side="right")
        due, self._pending = self._pending[: known[-1]], self._pending[known[-1] :]
        if due:
            learned_s = times_s[np.searchsorted(known, range(len(due)), side="right")]
            reached = self._history.at(np.minimum(ends_s[: len(due)], learned_s))
            self._since_renewal += Examples(
                np.array([each.time_s for each in due]),
                np.array([each.features for each in due]),
                reached - [each.values for each in due],
            )
        return due, known

    def _shares(self, due: list[_Pending], outcomes: Array) -> Array:
        """Score the proposals. Returns their weights before these outcomes, and after each."""
        losses = [self._losses]
        for each, outcome in zip(due, outcomes, strict=True):
            losses.append(losses[-1] * (1 - 1 / MAX_EXAMPLES) + (each.proposals - outcome) ** 2)
        self._losses, floored = losses[-1], np.array(losses) + 1e-30
        return np.asarray((floored.min(axis=1, keepdims=True) / floored) ** LOSS_POWER)

    def _spaced(self, times_s: Array) -> Array:
        """Which samples come at least SPACING_S after the last that did."""
        spaced = np.zeros(len(times_s), bool)
        for row, time_s in enumerate(times_s.tolist()):
            if time_s - self._last_fit_s >= SPACING_S:
                spaced[row], self._last_fit_s = True, time_s
        return spaced
