"""From the skin's fitted modes to a mix of the phases, with the error to expect of it."""

import numpy as np
from scipy.special import chdtri

from anatomyrt.arrays import Array
from anatomyrt.motion.cycle import DIRECTION_LAG_PERCENT, cycle_weights
from anatomyrt.motion.model import PROPAGATED, MotionModel
from anatomyrt.motion.tracker.skin.basis import SkinBasis
from anatomyrt.motion.tracker.skin.fit import PLACEMENT_COUNT
from anatomyrt.motion.tracker.skin.monitor import Reading

FALLBACK_VARIANT = "SurphaMod"
"""Needs no directional field, so it serves at the start and after a gap."""
DRAWN_ERROR_MM, PROPAGATED_ERROR_MM = 0.15, 0.9
"""On each axis, of the centres that the model learnt from. Cross-validation cannot see these.
The second was set on the POPI landmarks."""
NOVELTY_SHARE = 0.4
"""The error for each millimetre by which a breath strays from the 4DCT's. Set on the phantom."""
UNKNOWN_SPEED_NOVELTY = 0.5
CHORD = 2 * np.sin(np.pi * DIRECTION_LAG_PERCENT / 100)
"""The size of a sinusoid's directional change, over the size of the sinusoid."""


class Predictor:
    """One variant's correlation (Eq. 9) as small matrices over the modes' coefficients."""

    def __init__(self, model: MotionModel, basis: SkinBasis, variant: str, target: str) -> None:
        fields = np.tensordot(basis.to_phases, model.phasic, 1)
        still = np.zeros_like(fields)
        self._offset = model.weights(still[0], still[0], variant)
        self._phasic = model.weights(fields, still, variant) - self._offset
        self._directional = model.weights(still, fields, variant) - self._offset
        self.is_directional = bool(self._directional.any())
        self.errors = model.centre_errors(target, variant)
        centres = model.track(target).centres
        propagated = np.array(model.track(target).sources) == PROPAGATED
        contour_variance = np.mean(np.where(propagated, PROPAGATED_ERROR_MM, DRAWN_ERROR_MM) ** 2)
        self._floor = scatter(self.errors) + contour_variance * np.eye(3)
        self.spread = scatter(centres - centres.mean(axis=0))
        """Of the target, for one standard deviation of the first mode."""
        loop = cycle_weights(model.percents, np.arange(100)) @ basis.on_phases
        # The 4DCT's breath as a loop in the complex plane: depth, and its change as the other axis.
        self._loop = loop[:, 0] + 1j * (loop - loop @ basis.rewind.T)[:, 0] / CHORD
        # How each parameter of the skin's fit moves the target: of the placement, only the shift.
        by_mode = (self._phasic + self._directional) @ centres
        self._sensitivity = np.vstack([by_mode, np.eye(PLACEMENT_COUNT, 3)])

    def weights(self, coefficients: Array, change: Array | None) -> Array:
        phasic = self._offset + coefficients @ self._phasic
        return np.asarray(phasic if change is None else phasic + change @ self._directional)

    def covariance(self, skin: Reading, period_known: bool) -> Array:
        """Of the target's centre: from cross-validation, the fit, and how unusual the breath is."""
        gaps = self._loop - skin.coefficients[0]
        if skin.change is not None and period_known:
            novelty = np.abs(gaps - 1j * skin.change[0] / CHORD).min()
        else:
            novelty = np.abs(gaps.real).min() + UNKNOWN_SPEED_NOVELTY
        strayed = (NOVELTY_SHARE * novelty) ** 2 * self.spread
        return np.asarray(
            self._floor + strayed + self._sensitivity.T @ skin.covariance @ self._sensitivity
        )


def scatter(errors: Array) -> Array:
    """The mean outer product of (n, 3) errors: their covariance, bias included."""
    return np.asarray(errors.T @ errors / len(errors))


def radius_95(covariance: Array) -> float:
    """The sphere that holds 95% of a Gaussian, by Satterthwaite's approximation."""
    total = np.trace(covariance)
    freedom = total**2 / np.sum(covariance**2)
    return float(np.sqrt(total * chdtri(freedom, 0.05) / freedom))
