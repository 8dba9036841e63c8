"""Checking each X-ray position against the estimate, before it may correct the drift."""

from dataclasses import dataclass, replace

import numpy as np

from anatomyrt.arrays import Array
from anatomyrt.motion.estimate import XrayCheck
from anatomyrt.motion.tracker.drift import DriftFilter

USED, CONFIRMED = "used", "used: two in a row agree"
WAITING, REJECTED, UNTRACKED = "waiting for a second", "rejected", "not used: nothing tracked"
XRAY_RADIUS_MM = 1.5
"""The 95% radius of an X-ray position with `XRAY_NOISE_MM` on each axis, rounded up."""
AGREEMENT_MM = 3.0
"""Two X-rays' residuals agree within this: their own noise, and a change in depth of breath."""
MAX_RESIDUAL_MM = 30.0
"""Beyond this, positions are in other axes or of something else, however many agree."""


@dataclass(frozen=True, eq=False)
class XrayObservation:
    """An X-ray, with what the tracker had at its time."""

    time_s: float
    position_mm: Array
    miss: Array
    """The position less the estimate without drift."""
    terms: Array
    radius_mm: float


class XrayMonitor:
    """An X-ray outside the radius raises an alarm, and waits until the next one decides it."""

    def __init__(self, drift: DriftFilter, checks: list[XrayCheck]) -> None:
        self._drift, self._checks = drift, checks
        self._waiting: tuple[int, XrayObservation] | None = None

    @property
    def alarm_mm(self) -> float:
        """The radius that holds the X-ray that waits; zero if none does."""
        if not self._waiting:
            return 0.0
        return float(np.linalg.norm(self._residual(self._waiting[1]))) + XRAY_RADIUS_MM

    def observe(self, xray: XrayObservation, baseline_mm: float) -> bool:
        """Whether it was used. `baseline_mm` is an uncertainty that the drift filter lacks."""
        residual = self._residual(xray)
        size_mm, limit_mm = float(np.linalg.norm(residual)), xray.radius_mm + XRAY_RADIUS_MM
        used = [xray] if size_mm <= limit_mm else []
        status = USED if used else WAITING
        if self._waiting:
            index, first = self._waiting
            apart_mm = np.linalg.norm(residual - self._residual(first))
            agree = apart_mm < min(AGREEMENT_MM, size_mm) and size_mm < MAX_RESIDUAL_MM
            if agree and xray.time_s != first.time_s:  # One image entered twice is still one.
                used, status, baseline_mm = [first, xray], CONFIRMED, max(baseline_mm, size_mm)
            verdict = CONFIRMED if status == CONFIRMED else REJECTED
            self._checks[index] = replace(self._checks[index], status=verdict, used=len(used) > 1)
        self._waiting = None if used else (len(self._checks), xray)
        self._checks.append(
            XrayCheck(
                time_s=xray.time_s,
                position_mm=xray.position_mm.tolist(),
                residual_xyz_mm=residual.tolist(),
                residual_mm=size_mm,
                limit_mm=limit_mm,
                alarm=size_mm > limit_mm,
                used=bool(used),
                status=status,
            )
        )
        if used:
            self._drift.widen_baseline(baseline_mm)
        for each in used:
            self._drift.observe(each.time_s, each.terms, each.miss)
        return bool(used)

    def _residual(self, xray: XrayObservation) -> Array:
        return np.asarray(xray.miss - self._drift.correction(xray.terms))
