"""Quantities over one breath, whose phases may be unevenly spaced and wrap at 100%."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike
from scipy.interpolate import CubicSpline

from anatomyrt.arrays import Array

DIRECTION_LAG_PERCENT = 10.0
"""The directional field is a difference over one of the paper's ten phases."""


def cycle_weights(percents: Array, at: ArrayLike) -> Array:
    """Weights on the phases, (..., phases), that interpolate smoothly to other times."""
    order = np.argsort(percents % 100)
    times = (percents % 100)[order]
    identity = np.eye(len(percents))[[*order, order[0]]]
    return np.asarray(CubicSpline([*times, times[0] + 100], identity, bc_type="periodic")(at))


def time_shares(percents: Array) -> Array:
    """The share of the breath that each phase stands for."""
    ahead = (percents[None] - percents[:, None]) % 100 + 100 * np.eye(len(percents))
    return np.asarray(ahead.min(axis=0) + ahead.min(axis=1)) / 200


def is_window(window: ArrayLike) -> bool:
    """Whether it is two percentages at least 1 apart, which fractions such as 0.3 0.7 are not."""
    ends = np.ravel(window)
    is_pair = len(ends) == 2 and ends.dtype.kind in "iuf" and ((ends >= 0) & (ends <= 100)).all()
    return bool(is_pair and (ends[1] - ends[0]) % 100 >= 1)


def in_window(percents: ArrayLike, window: Sequence[float]) -> Array:
    """Whether each time lies from the window's start to its end, which may wrap past 100%."""
    start, end = window
    return np.asarray(np.subtract(percents, start) % 100 <= (end - start) % 100)


def window_middle(window: Sequence[float]) -> float:
    """The time halfway from a window's start to its end, which may wrap past 100%."""
    start, end = window
    return (start + (end - start) % 100 / 2) % 100


def nearest_phases(percents: Array, times: Array) -> Array:
    """The index of the phase that stands for each time."""
    return np.asarray(phase_distance(times[:, None], percents).argmin(axis=1))


def window_shares(percents: Array, window: Sequence[float]) -> Array:
    """The share of the breath that each phase stands for within a gate. They sum to its duty."""
    times = (np.arange(2000) + 0.5) / 20
    gated = nearest_phases(percents, times[in_window(times, window)])
    return np.bincount(gated, minlength=len(percents)) / len(times)


def phase_distance(first: ArrayLike, second: ArrayLike) -> Array:
    return np.asarray(np.abs((np.subtract(first, second) + 50) % 100 - 50))


def directional_fields(percents: Array, phasic: Array) -> Array:
    """A_j of Eq. 3: each phase's field less the field a tenth of a breath earlier."""
    earlier = cycle_weights(percents, percents - DIRECTION_LAG_PERCENT)
    return np.asarray(phasic - np.tensordot(earlier, phasic, 1))


def hysteresis_mm(percents: Array, centres: Array) -> float:
    """The widest gap between the paths in and out, at equal progress along the main axis."""
    path = cycle_weights(percents, np.linspace(0, 100, 200, endpoint=False)) @ centres
    along = path @ np.linalg.svd(path - path.mean(axis=0), full_matrices=False)[2][0]
    start = -along.argmin()
    path, along = np.roll(path, start, axis=0), np.roll(along, start)
    turn, levels = along.argmax(), np.linspace(along.min(), along.max(), 50)
    halves = np.arange(turn + 1), np.r_[0, len(path) - 1 : turn - 1 : -1]
    out, back = (
        np.array([np.interp(levels, np.maximum.accumulate(along[h]), axis) for axis in path[h].T])
        for h in halves
    )
    return float(np.linalg.norm(out - back, axis=0).max())
