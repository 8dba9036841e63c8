"""The session reference: today's skin, taken when imaging shows the target in its planned place.

What stands still in the skin over whole breaths is shape. Today's end-exhale is taken for the
4DCT's, since the depth of breath varies far more than the level that it returns to.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy.interpolate import CubicSpline

from anatomyrt.arrays import Array
from anatomyrt.errors import Hint, InputError
from anatomyrt.geometry.rigid import moved
from anatomyrt.motion.camera import CameraFit, find_camera, thinned
from anatomyrt.motion.cycle import cycle_weights
from anatomyrt.motion.estimate import SessionReference
from anatomyrt.motion.model import MotionModel
from anatomyrt.motion.tracker.breath_timer import BreathTimer
from anatomyrt.motion.tracker.couch_shift import PoseFilter
from anatomyrt.motion.tracker.skin.basis import SkinBasis
from anatomyrt.motion.tracker.skin.fit import (
    FIRST_VARIANCE,
    MIN_VISIBLE,
    MODES,
    OBSTACLE_MM,
    PLACEMENT,
    PLACEMENT_COUNT,
    fit_skin,
    is_coherent,
    pose_of,
    quartiles,
    sample_of,
    zero_parameters,
)
from anatomyrt.motion.tracker.skin.placement import MAX_SHAPE_CHANGE_MM, Placement, place

# Our choices.
BREATHS = 2
FRAME_SPACING_S = 0.09  # About ten frames a second are kept.
FIRST_LOOK_S = 0.5
"""The frames that are pooled to lay the skin on the model's."""
SET_UP_S = 10.0
"""The frames that the camera is found from. Most people take two breaths in this time."""
MAX_CAPTURE_S = 60.0
MAX_GAP_S = 1.0
EXHALE_PERCENT = 5
"""End-exhale is averaged over this much of a breath on either side."""
MIN_POINTS_PER_VERTEX = 3
HELD_MM = np.full(PLACEMENT_COUNT, 1e-3)
"""A prior on the placement so narrow that only the breath is fitted."""
EXHALE_SHARE_SD = 0.3
"""The share of a change in depth that may lie at end-exhale, as a standard deviation."""


@dataclass(frozen=True, eq=False)
class Reference:
    summary: SessionReference
    placement: Placement
    shape_mm: Array
    """(vertices,): today's skin above the model's, or NaN where it was not seen."""
    depth_variance: float
    """Of the first mode's zero, in its standard deviations."""


@dataclass(frozen=True, eq=False)
class _View:
    time_s: float
    coefficients: Array
    nearest: Array
    heights: Array
    """Above the model's skin as these coefficients move it."""


class ReferenceCapture:
    """Takes frames from the time of imaging until it has seen whole breaths."""

    def __init__(
        self, model: MotionModel, basis: SkinBasis, camera: Array | None, tolerance_mm: float
    ) -> None:
        self.camera_fit: CameraFit | None = None
        """Set once the camera has been found from these frames."""
        self._model, self._basis, self._camera = model, basis, camera
        self._tolerance_mm = tolerance_mm
        self._start_s, self._last_s, self._next_look_s = np.inf, -np.inf, -np.inf
        self._waiting: list[tuple[float, Array]] = []
        self._breaths: _Breaths | None = None

    def add(self, time_s: float, points: Array) -> Reference | None:
        """Take a frame in the camera's own axes and units. The last one gives the reference."""
        self._start_s = min(self._start_s, time_s)
        if time_s > self._start_s + MAX_CAPTURE_S:
            raise InputError(
                f"The camera saw no {BREATHS} whole breaths in the {MAX_CAPTURE_S:g} s after "
                f"{self._start_s:.12g} s: clear its view, image again and capture a reference."
            )
        if time_s < self._last_s + FRAME_SPACING_S:
            return None
        self._last_s = time_s
        self._waiting.append((time_s, thinned(points)))
        self._breaths = self._breaths or self._begin(time_s)
        if not self._breaths:
            return None
        frames, self._waiting = self._waiting, []
        for frame in frames:
            if self._breaths.add(*frame):
                return self._breaths.reference(self._start_s, time_s, self.camera_fit is None)
        return None

    def _begin(self, time_s: float) -> "_Breaths | None":
        """Lay the skin on the model's, by the camera's matrix or else by finding the camera."""
        if time_s < max(self._start_s + FIRST_LOOK_S, self._next_look_s):
            return None
        self._next_look_s = time_s + 2 * FIRST_LOOK_S
        # Frames with no matrix count as the patient's own axes only if they fit closely.
        limit_mm = self._tolerance_mm if self._camera is None else MAX_SHAPE_CHANGE_MM
        if breaths := self._placed(time_s - FIRST_LOOK_S, self._camera, limit_mm):
            return breaths
        if time_s < self._start_s + SET_UP_S:
            return None
        if self._camera is not None:
            raise InputError(
                "With this camera transform, the frames do not show the model's skin",
                Hint("check the patient, or have the camera found by giving none", "transform"),
            )
        self.camera_fit = find_camera(self._model, [points for _, points in self._waiting])
        camera = np.asarray(self.camera_fit.camera_to_patient)
        for from_s in np.arange(self._start_s, time_s - FIRST_LOOK_S, 2 * FIRST_LOOK_S):
            if breaths := self._placed(from_s, camera, MAX_SHAPE_CHANGE_MM):
                return breaths
        raise InputError(
            "Too little of the skin in view is like the model's: check the patient and the "
            "camera's view, or adapt the model to today's CT."
        )

    def _placed(self, from_s: float, camera: Array | None, limit_mm: float) -> "_Breaths | None":
        frames = [p for time_s, p in self._waiting if 0 <= time_s - from_s <= FIRST_LOOK_S]
        points = np.concatenate([np.empty((0, 3)), *frames])
        placement = place(self._basis, points, camera, limit_mm)
        if placement is None:
            return None
        return _Breaths(self._model, self._basis, placement, frames, self._tolerance_mm)


class _Breaths:
    """Follows the breath on a first, rough shape. A gap or a move starts the count again."""

    def __init__(
        self,
        model: MotionModel,
        basis: SkinBasis,
        placement: Placement,
        first_frames: list[Array],
        tolerance_mm: float,
    ) -> None:
        self._percents, self._basis, self._placement = model.percents, basis, placement
        self._tolerance_mm = tolerance_mm
        self._pose, self._start = PoseFilter(), zero_parameters(basis)
        # An oblique pixel crosses vertices as the skin moves. Any breath that is left in its
        # heights would pass for shape and damp later breaths, so each frame has its own fit.
        views, matrix = [], placement.corrected
        for points in first_frames:
            if fit := fit_skin(basis, sample_of(basis, points, matrix), self._start):
                first = replace(fit, variance=FIRST_VARIANCE)
                still, _ = first.posterior(np.zeros(PLACEMENT_COUNT), HELD_MM)
                placed = moved(points[np.isfinite(points).all(axis=1)], matrix)
                views.append(self._view(0, placed, still[MODES]))
        self._rough = replace(basis, shape_mm=self._shape(views, 1)) if views else basis
        self._timer = BreathTimer()
        self._views: list[_View] = []

    def add(self, time_s: float, points: Array) -> bool:
        """Whether there are now enough breaths."""
        points = sample_of(self._basis, points, self._placement.corrected)
        fit = fit_skin(self._rough, points, self._start)
        if fit is None or fit.visible < MIN_VISIBLE or fit.misfit_mm > self._tolerance_mm:
            return False
        self._start, _ = self._pose.update(time_s, fit)
        last_s = self._views[-1].time_s if self._views else time_s
        if time_s - last_s > MAX_GAP_S or time_s - self._pose.moved_at_s < MAX_GAP_S:
            self._timer, self._views = BreathTimer(), []
        # A move since the imaging is no part of the shape. Short of one, the pose is held.
        has_moved = np.isfinite(self._pose.moved_at_s)
        placement = self._start[PLACEMENT] if has_moved else np.zeros(PLACEMENT_COUNT)
        parameters, _ = fit.posterior(placement, HELD_MM)
        points = pose_of(self._basis, parameters).to_model(points)
        self._views.append(self._view(time_s, points, parameters[MODES]))
        self._timer.update(time_s, self._basis.level(parameters[MODES]))
        span_s = time_s - self._views[0].time_s
        period_s = self._timer.period_s or np.inf
        return len(self._timer.exhales) >= BREATHS and span_s >= BREATHS * period_s

    def reference(self, start_s: float, end_s: float, calibrated: bool) -> Reference:
        basis, period_s = self._basis, float(self._timer.period_s or 0)
        times = np.array([view.time_s for view in self._views])
        coefficients = np.array([view.coefficients for view in self._views])
        around = np.arange(-EXHALE_PERCENT, EXHALE_PERCENT + 1)
        exhale_times = np.array([time_s for time_s, _ in self._timer.exhales])
        # The timer's turning points are single noisy frames, so the lowest window near each counts.
        windows = np.add.outer(exhale_times, np.add.outer(2 * around, around) / 100 * period_s)
        exhales = CubicSpline(times, coefficients[:, 0])(windows.clip(times[0], times[-1]))
        exhales = exhales.mean(axis=2).min(axis=1)
        mean = coefficients[(times >= exhale_times[0]) & (times < exhale_times[-1])].mean(axis=0)

        loop = cycle_weights(self._percents, np.arange(100)) @ basis.on_phases
        rest, middle = loop[:, 0].argmin(), loop.mean(axis=0)
        depth = (mean[0] - exhales.mean()) / (middle[0] - loop[(rest + around) % 100, 0].mean())
        expected = loop[rest] + depth * (middle - loop[rest])
        shape_mm = self._shape(self._views, MIN_POINTS_PER_VERTEX) + basis.modes @ (mean - expected)
        summary = SessionReference(
            start_s=start_s,
            end_s=end_s,
            period_s=period_s,
            depth=float(depth),
            shift_mm=self._placement.shift_mm.tolist() if calibrated else None,
            shape_change_mm=float(np.sqrt(np.nanmean(shape_mm**2))),
            skin_seen=float(np.isfinite(shape_mm[basis.inner]).mean()),
        )
        variance = exhales.var(ddof=1) + (EXHALE_SHARE_SD * (expected[0] - middle[0])) ** 2
        return Reference(summary, self._placement, shape_mm, float(variance))

    def _view(self, time_s: float, points: Array, coefficients: Array) -> _View:
        nearest, heights, _ = self._basis.locate(points)
        heights = heights - self._basis.modes[nearest] @ coefficients
        return _View(time_s, coefficients, nearest, heights)

    def _shape(self, views: list[_View], min_points: int) -> Array:
        """Each vertex's median height, where its points agree on one."""
        nearest = np.concatenate([view.nearest for view in views])
        heights = np.concatenate([view.heights for view in views])
        near = np.abs(heights) < OBSTACLE_MM
        counts = np.bincount(nearest[near], minlength=len(self._basis.inner))
        seen = (counts >= min_points) & (2 * counts > np.bincount(nearest, minlength=len(counts)))
        low, median, high = quartiles(nearest[near], heights[near], seen)
        shape_mm = np.full(len(counts), np.nan)
        shape_mm[seen] = np.where(is_coherent(high - low), median, np.nan)
        return shape_mm
