"""The last few seconds of a signal that is sampled at uneven times."""

import numpy as np
from numpy.typing import ArrayLike

from anatomyrt.arrays import Array


class History:
    def __init__(self, keep_s: float, columns: int) -> None:
        self.keep_s = keep_s
        self.times: Array = np.empty(0)
        self.values: Array = np.empty((0, columns))

    @property
    def last_s(self) -> float:
        return float(self.times[-1]) if self.times.size else -np.inf

    def add(self, time_s: float, values: Array) -> None:
        self.extend(np.array([time_s]), values)

    def extend(self, times_s: Array, values: Array) -> None:
        """Add later samples, keeping `keep_s` before the first of them."""
        first = max(int(np.searchsorted(self.times, times_s[0] - self.keep_s)) - 1, 0)
        self.times = np.append(self.times[first:], times_s)
        self.values = np.vstack([self.values[first:], values])

    def clear(self) -> None:
        self.times, self.values = self.times[:0], self.values[:0]

    def at(self, times_s: ArrayLike) -> Array:
        """Interpolated linearly, and held beyond the ends."""
        place = np.interp(np.asarray(times_s), self.times, np.arange(len(self.times)))
        before = place.astype(int)
        after = np.minimum(before + 1, len(self.times) - 1)
        share = (place - before)[..., None]
        return np.asarray(self.values[before] * (1 - share) + self.values[after] * share)

    def gap_at(self, time_s: float) -> float:
        """The time between the samples on either side; infinite outside the history."""
        after = int(np.searchsorted(self.times, time_s))
        if after < len(self.times) and self.times[after] == time_s:
            return 0.0
        inside = 0 < after < len(self.times)
        return float(self.times[after] - self.times[after - 1]) if inside else np.inf


class RunningMean:
    """The plain mean at first, and then one that forgets over `memory_s`."""

    def __init__(self, memory_s: float) -> None:
        self.value: Array = np.zeros(())
        self.count = 0
        self._memory_s, self._time_s = memory_s, -np.inf

    def add(self, time_s: float, value: ArrayLike) -> None:
        self.count += 1
        share = max(1 / self.count, min(time_s - self._time_s, 1) / self._memory_s)
        self.value, self._time_s = self.value + share * (np.asarray(value) - self.value), time_s
