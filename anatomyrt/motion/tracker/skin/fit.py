"""Fitting one camera frame with the skin's modes, the pose of the whole patient, and an offset.

The offset is a uniform height: a camera and a CT threshold do not see quite the same surface.
Parameters are ordered as the modes' coefficients, the shift, the turn, then the offset.
"""

import math
from dataclasses import dataclass

import numpy as np

from anatomyrt.arrays import Array
from anatomyrt.geometry.rigid import moved, rigid_design
from anatomyrt.motion.camera import thinned
from anatomyrt.motion.patches import PATCH_COUNT
from anatomyrt.motion.tracker.pose import Pose
from anatomyrt.motion.tracker.skin.basis import REACH_MM, SkinBasis

SAMPLE_POINTS = 4000
MIN_POINTS = 100
MIN_VISIBLE = 0.25
PLACEMENT_COUNT = 7
"""A fit's parameters are the skin's modes, then three shifts, three turns and a height offset."""
MODES, PLACEMENT = slice(-PLACEMENT_COUNT), slice(-PLACEMENT_COUNT, None)
RIGID = slice(-PLACEMENT_COUNT, -1)
MODE_SPREAD = 1.5
FREE_PLACEMENT_MM = np.repeat([3.0, 1.5, 0.5], [3, 3, 1])
FIRST_VARIANCE = 0.02**2
CONVERGED_MM = 0.5
INDEPENDENT_REGIONS = 40
"""Errors in the skin's shape are smooth, so a whole view counts as this many measurements."""
MIN_MISFIT_MM = 0.03
SCATTER_MM = 3.0
"""A patch whose points spread this much more than the others' holds outliers, not skin."""
OBSTACLE_MM = 20.0
"""A patch that is mostly further off than this shows something else, such as the gantry."""


@dataclass(frozen=True, eq=False)
class SkinFit:
    """A frame's least-squares problem, and its answer where the patient is free to move."""

    parameters: Array
    gram: Array
    moment: Array
    variance: float
    """Of the frame taken as one measurement, in mm²."""
    misfit_mm: float = 0.0
    """The RMS over the visible patches of what the fit leaves, less the camera's noise."""
    noise_mm: float = 0.0
    """What the camera's noise leaves in a patch's median."""
    visible: float = 0.0
    """The fraction of the patches that were seen."""

    def posterior(
        self,
        placement: Array,
        spread_mm: Array,
        coefficients: Array | float = 0.0,
        mode_spread: float = MODE_SPREAD,
    ) -> tuple[Array, Array]:
        """The parameters and their covariance, under Gaussian priors."""
        mean, spread = np.empty((2, len(self.moment)))
        mean[MODES], mean[PLACEMENT] = coefficients, placement
        spread[MODES], spread[PLACEMENT] = mode_spread, spread_mm
        covariance = np.linalg.inv(self.gram / self.variance + np.diag(spread**-2))
        return covariance @ (self.moment / self.variance + mean / spread**2), covariance

    def cost(self, parameters: Array) -> float:
        """The mean squared residual, less a constant."""
        return float(parameters @ (self.gram @ parameters - 2 * self.moment))


def zero_parameters(basis: SkinBasis) -> Array:
    return np.zeros(basis.modes.shape[1] + PLACEMENT_COUNT)


def pose_of(basis: SkinBasis, parameters: Array) -> Pose:
    return Pose(basis.pivot, *np.split(parameters[RIGID], 2))


def sample_of(basis: SkinBasis, points: Array, camera_to_patient: Array | None) -> Array:
    """Enough points near the patient to fit, spread through the frame whatever its order."""
    matrix = np.eye(4) if camera_to_patient is None else np.asarray(camera_to_patient)
    low, high = basis.tree.mins - REACH_MM, basis.tree.maxes + REACH_MM
    for count in (SAMPLE_POINTS, 10 * SAMPLE_POINTS):
        with np.errstate(invalid="ignore", over="ignore"):
            chosen = moved(thinned(points, count), matrix)
        chosen = chosen[((chosen > low) & (chosen < high)).all(axis=1)]
        if len(chosen) > SAMPLE_POINTS // 3:
            break
    return np.asarray(chosen[:: max(len(chosen) // SAMPLE_POINTS, 1)])


def fit_skin(basis: SkinBasis, points: Array, start: Array) -> SkinFit | None:
    """Robust point-to-surface least squares from `start`; None if too few points are near."""
    parameters, fit = start, None
    for _ in range(5):
        rigid = parameters[RIGID]
        nearest, heights, normals = basis.locate(pose_of(basis, parameters).to_model(points))
        if len(nearest) < MIN_POINTS:
            return None
        steps = rigid_design(basis.tree.data[nearest] - basis.pivot, normals)
        design = np.column_stack([basis.modes[nearest], steps, np.ones(len(nearest))])
        fit = _solve(basis, nearest, design, heights + design[:, RIGID] @ rigid, parameters)
        parameters = fit.parameters
        step = parameters[RIGID] - rigid
        if step @ fit.gram[RIGID, RIGID] @ step < CONVERGED_MM**2:
            break
    return fit


def _solve(
    basis: SkinBasis, nearest: Array, design: Array, heights: Array, parameters: Array
) -> SkinFit:
    placement = np.append(parameters[RIGID], 0)
    for min_cutoff_mm in (12.0, 5.0, 2.0, 1.5):
        residuals = heights - design @ parameters
        # The lower quartile still measures the skin when half the points are something else.
        # For normal errors it is 0.319 standard deviations. The weights are Tukey's biweight.
        noise = np.partition(np.abs(residuals), len(heights) // 4)[len(heights) // 4] / 0.319
        cutoff = max(min(4.685 * noise, OBSTACLE_MM), min_cutoff_mm)
        weights = np.maximum(1 - (residuals / cutoff) ** 2, 0) ** 2
        weighted = design.T * (weights / max(weights.sum(), 1))
        fit = SkinFit(parameters, weighted @ design, weighted @ heights, FIRST_VARIANCE)
        parameters, _ = fit.posterior(placement, FREE_PLACEMENT_MM)

    patches = basis.patch_of_vertex
    misfit_mm, noise_mm, seen = _misfit(patches[nearest], heights - design @ parameters)
    visible = seen / np.count_nonzero(np.bincount(patches[basis.inner]))
    variance = (misfit_mm**2 + MIN_MISFIT_MM**2) / (INDEPENDENT_REGIONS * max(visible, 0.01))
    variance += noise**2 / max(weights.sum(), 1)
    return SkinFit(parameters, fit.gram, fit.moment, variance, misfit_mm, noise_mm, visible)


def _misfit(patches: Array, residuals: Array) -> tuple[float, float, int]:
    """The RMS of the patches' median residuals, the noise in each, and how many patches show skin.

    The worst one in forty is left out: a cough moves many patches, and a stray cluster only one.
    """
    near = np.abs(residuals) < OBSTACLE_MM
    counts = np.bincount(patches[near], minlength=PATCH_COUNT)
    enough = counts >= max(0.2 * counts.sum() / PATCH_COUNT, 2)
    seen = enough & (2 * counts > np.bincount(patches, minlength=PATCH_COUNT))
    if not seen.any():
        return 0.0, 0.0, 0
    low, median, high = quartiles(patches[near], residuals[near], seen)
    # The variance of a median of normal errors, whose quartiles are 1.349 deviations apart.
    chance = np.pi / 2 * (np.median(high - low) / 1.349) ** 2 * np.mean(1 / counts[seen])
    squares = np.sort(median[is_coherent(high - low)] ** 2)
    excess = squares[: len(squares) - len(squares) // 40].mean() - chance
    return math.sqrt(max(excess, 0)), math.sqrt(chance), len(squares)


def is_coherent(spreads_mm: Array) -> Array:
    """Which groups of points are skin and not outliers, by their interquartile ranges."""
    return np.asarray(spreads_mm <= 3 * np.median(spreads_mm) + SCATTER_MM)


def quartiles(groups: Array, heights: Array, wanted: Array) -> Array:
    """(3, wanted groups): each one's quartiles, of heights that lie within `OBSTACLE_MM`."""
    counts = np.bincount(groups, minlength=len(wanted))
    ordered = heights[np.argsort(groups * 4 * OBSTACLE_MM + heights)]
    starts = (np.cumsum(counts) - counts)[wanted]
    return np.asarray(ordered[starts + counts[wanted] * np.array([[1], [2], [3]]) // 4])
