"""Telling a move of the couch from a breath.

On some skins the two look alike, and along a barrel-shaped chest a slide barely shows. So the
pose stays put until keeping it would clearly spoil the fit.
"""

from dataclasses import replace

import numpy as np

from anatomyrt.arrays import Array
from anatomyrt.motion.history import RunningMean
from anatomyrt.motion.tracker.skin.fit import MODES, PLACEMENT, RIGID, SkinFit

# Standard deviations of the shift, the turn and the offset, in millimetres.
FIXED = np.repeat([0.02, 0.02, 0.5], [3, 3, 1])
HELD = np.repeat([0.1, 0.03, 0.02], [3, 3, 1])
CREEPING = np.repeat([0.3, 0.2, 0.3], [3, 3, 1])
STEPPING = np.repeat([3.0, 1.5, 0.1], [3, 3, 1])
"""In turn: to test for a move, for the result, for the slow mean pose, and to measure a move."""
BREATH_STEP = 0.3
"""How far the modes move between frames, in their standard deviations."""
CLEAR_GAIN_MM = 0.1
"""Freeing the pose must remove at least this RMS residual for the patient to have moved."""
MESH_BIAS_MM = 0.02
"""An error that all points may share, and that must not be mistaken for a change of pose."""
MOVE_MM = 1.5
MEMORY_S, RECENT_S = 5.0, 0.5


class PoseFilter:
    def __init__(self) -> None:
        self.moved_at_s = -np.inf
        """When the pose last stepped by more than `MOVE_MM`."""
        self._anchor = np.zeros(len(HELD))
        self._placement = RunningMean(MEMORY_S)
        self._last: tuple[float, Array] = (-np.inf, np.zeros(()))

    def update(self, time_s: float, fit: SkinFit) -> tuple[Array, Array]:
        """The fit's parameters and their covariance, given the pose of the earlier frames."""
        usual = self._placement.value if self._placement.count else self._anchor
        gain = fit.cost(fit.posterior(usual, FIXED)[0]) - fit.cost(fit.parameters)
        if gain > (CLEAR_GAIN_MM + fit.misfit_mm / 2 + fit.noise_mm / 4) ** 2:
            self._step(time_s, fit, usual)
        inflated = replace(fit, variance=fit.variance + MESH_BIAS_MM**2)
        now = inflated.posterior(self._anchor, CREEPING)[0][PLACEMENT]
        self._placement.add(time_s, now)
        usual = self._placement.value
        parameters, covariance = fit.posterior(usual, np.hypot(HELD, now - usual))
        self._last = (time_s, parameters[MODES])
        return parameters, covariance

    def _step(self, time_s: float, fit: SkinFit, usual: Array) -> None:
        """The breath carries on through a move, so the last frame's modes help to measure it."""
        last_s, coefficients = self._last
        breath = (coefficients, BREATH_STEP) if time_s - last_s < RECENT_S else ()
        spread, best = STEPPING, fit.posterior(usual, STEPPING, *breath)[0]
        limit = fit.cost(best) + (CLEAR_GAIN_MM / 2) ** 2
        for axis in range(6):  # An axis that the skin does not need stays where it was.
            narrower = np.where(np.arange(len(spread)) == axis, FIXED, spread)
            trial = fit.posterior(usual, narrower, *breath)[0]
            if fit.cost(trial) < limit:
                spread, best = narrower, trial
        self._anchor = best[PLACEMENT]
        if self._placement.count and np.linalg.norm((self._anchor - usual)[RIGID]) > MOVE_MM:
            self.moved_at_s = time_s
        self._placement = RunningMean(MEMORY_S)
