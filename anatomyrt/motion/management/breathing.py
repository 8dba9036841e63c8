"""A breathing trace, cut into breaths: how regular they are, and whether the scan's were usual."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import signal

from anatomyrt.arrays import Array
from anatomyrt.errors import Hint, InputError
from anatomyrt.motion.management.results import BreathingSummary
from anatomyrt.verdicts import FAILED, NOT_JUDGED, PASSED

# Our choices.
RATE_HZ, SMOOTHING_SAMPLES = 25.0, 15
MIN_PERIOD_S, MAX_GAP_S, MAX_DURATION_S = 1.0, 1.0, 6 * 3600.0
MIN_PROMINENCE = 0.3
"""Of a breath, as a share of the signal's usual range within `RANGE_S`."""
RANGE_S = 20.0
MIN_BREATHS = 3
MAX_SPREAD = 0.2
"""Of the period, the depth and end-exhale in regular breathing, as a share of the mean breath."""
MAX_DIFFERENCE = 0.2
"""Between the scanned breaths' median and the others', where the scan is typical."""
ODD_RATIO = 1.5
"""Between one breath and the median, such as a sigh or a pause."""
MAX_RESTING_LEVEL = 0.6
"""Of the median, from exhale to inhale. It is 0.22 to 0.39 in five patients' external traces."""


def rises_on_inhale(values: Array, limit: float = 0.5) -> bool:
    """People rest longest near end-exhale, which tells which way is inhale."""
    low, middle, high = np.percentile(values, [10, 50, 90])
    return bool(middle - low <= limit * (high - low))


def _parts(values: Array) -> list[Array]:
    """Stretches that are short enough for drift to spare each."""
    return np.array_split(values, max(round(len(values) / RATE_HZ / RANGE_S), 1))


def _without_drift(values: Array) -> Array:
    return np.concatenate([signal.detrend(part) for part in _parts(values)])


@dataclass(frozen=True, eq=False)
class Breaths:
    times_s: Array
    """Even steps from the start of the recording."""
    values: Array
    """Rising on inhaling."""
    spans: Array
    """(breaths, 2): the samples from each end-inhale to the next."""
    scanning: Array | None
    """Whether the scan ran at each sample, where that is known."""
    unit: str = ""

    @classmethod
    def of(
        cls,
        times_s: Array,
        values: Array,
        inhale_up: bool | None = None,
        scanning: Array | None = None,
        unit: str = "",
    ) -> Self:
        """Breaths in which the signal was lost are left out."""
        too_few = InputError(
            f"The trace holds fewer than {MIN_BREATHS} whole breaths",
            Hint("give a longer recording", "trace"),
        )
        if len(times_s) < 2 or not np.ptp(times_s) > MIN_BREATHS * MIN_PERIOD_S:
            raise too_few
        if np.ptp(times_s) > MAX_DURATION_S:
            raise InputError("The trace spans over six hours: give one session's recording.")
        times_s = times_s - times_s[0]
        even = np.arange(0, times_s[-1], 1 / RATE_HZ)
        smooth = signal.savgol_filter(np.interp(even, times_s, values), SMOOTHING_SAMPLES, 2)
        if inhale_up is None:
            inhale_up = rises_on_inhale(_without_drift(smooth))
        smooth = smooth if inhale_up else -smooth
        usual = np.median([np.ptp(np.percentile(part, [5, 95])) for part in _parts(smooth)])
        least = max(MIN_PROMINENCE * usual, 1e-9 * np.abs(values).max())
        peaks, _ = signal.find_peaks(smooth, prominence=least, distance=MIN_PERIOD_S * RATE_HZ)
        gaps = np.interp(even, times_s, np.r_[0, np.cumsum(np.diff(times_s) > MAX_GAP_S)])
        spans = np.column_stack([peaks[:-1], peaks[1:]])
        spans = spans[gaps[spans[:, 0] - 1] == gaps[spans[:, 1] + 1]]
        if len(spans) < MIN_BREATHS:
            raise too_few
        during = None if scanning is None else np.interp(even, times_s, scanning) > 0.5
        return cls(even, smooth, spans, during, unit)

    @property
    def seems_upside_down(self) -> bool:
        return not rises_on_inhale(_without_drift(self.values), MAX_RESTING_LEVEL)

    @property
    def periods_s(self) -> Array:
        return np.asarray(np.diff(self.spans)[:, 0] / RATE_HZ)

    @property
    def exhales(self) -> Array:
        return np.array([self.values[start:end].min() for start, end in self.spans])

    @property
    def depths(self) -> Array:
        return np.asarray(self.values[self.spans[:, 0]] - self.exhales)

    @property
    def scanned(self) -> Array:
        """Whether the scan ran for most of each breath."""
        if self.scanning is None:
            return np.zeros(len(self.spans), bool)
        return np.array([self.scanning[start:end].mean() > 0.5 for start, end in self.spans])

    def samples(self) -> tuple[Array, Array]:
        """The phase in percent from end-inhale, and the value, of every sample in a breath."""
        phases = [np.linspace(0, 100, end - start, endpoint=False) for start, end in self.spans]
        return np.concatenate(phases), np.concatenate([self.values[a:b] for a, b in self.spans])

    def scanned_breath(self, percents: Array) -> Array:
        """The median value at each phase: of the scanned breaths or, if unknown, of them all."""
        spans = self.spans[self.scanned] if self.scanned.any() else self.spans
        places = spans[:, :1] + np.diff(spans) * percents / 100
        return np.asarray(np.median(np.interp(places, range(len(self.values)), self.values), 0))

    def summary(self) -> BreathingSummary:
        periods, depths, exhales, scanned = self.periods_s, self.depths, self.exhales, self.scanned
        spreads = np.std([periods, depths, exhales], axis=1, ddof=1)
        spreads /= periods.mean(), depths.mean(), depths.mean()
        typical, depth_ratio, period_ratio = NOT_JUDGED, None, None
        if scanned.any() and (~scanned).sum() >= MIN_BREATHS:
            period_ratio, depth_ratio = (
                float(np.median(each[scanned]) / np.median(each[~scanned]))
                for each in (periods, depths)
            )
            shift = np.median(exhales[scanned]) - np.median(exhales[~scanned])
            differences = period_ratio - 1, depth_ratio - 1, shift / np.median(depths)
            typical = PASSED if np.abs(differences).max() <= MAX_DIFFERENCE else FAILED
        odd = np.abs(np.log([each / np.median(each) for each in (periods, depths)])).max(axis=0)
        starts_s = self.times_s[self.spans[:, 0]]
        return BreathingSummary(
            duration_s=float(self.times_s[-1]),
            breaths=len(periods),
            period_s=float(periods.mean()),
            period_cv=float(spreads[0]),
            depth=float(depths.mean()),
            depth_cv=float(spreads[1]),
            unit=self.unit,
            baseline_sd=float(spreads[2]),
            drift_per_minute=float(np.polyfit(starts_s / 60, exhales, 1)[0]),
            regular=PASSED if spreads.max() <= MAX_SPREAD else FAILED,
            scanned_breaths=None if self.scanning is None else int(scanned.sum()),
            scanned_depth_ratio=depth_ratio,
            scanned_period_ratio=period_ratio,
            odd_breaths_s=starts_s[scanned & (odd > np.log(ODD_RATIO))].tolist(),
            typical=typical,
        )


def breathing_notes(summary: BreathingSummary) -> list[str]:
    notes = []
    if summary.regular == FAILED:
        notes.append(
            f"The breathing is irregular: its period varies by {summary.period_cv:.0%}, its depth "
            f"by {summary.depth_cv:.0%}, and end-exhale by {summary.baseline_sd:.0%} of a breath."
        )
    if summary.typical == FAILED:
        notes.append(
            "The scanned breaths were not typical in depth, period or end-exhale level: they were "
            f"{summary.scanned_depth_ratio:.0%} as deep as the others, and "
            f"{summary.scanned_period_ratio:.0%} as long."
        )
    elif summary.typical == NOT_JUDGED:
        why = "too few breaths inside or outside the scan"
        why = "no mark of when the scan ran" if summary.scanned_breaths is None else why
        notes.append(f"Whether the scanned breath was typical is not judged: the trace has {why}.")
    if (odd := summary.odd_breaths_s) and summary.typical != FAILED:
        notes.append(
            f"{len(odd)} of the {summary.scanned_breaths} scanned breaths had an odd depth or "
            f"period, first at {odd[0]:.0f} s of the trace."
        )
    return notes
