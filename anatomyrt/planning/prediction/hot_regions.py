"""Where a finished plan is hotter than its predicted dose, beyond the uncertainty."""

from collections.abc import Mapping

import numpy as np
from scipy import ndimage

from anatomyrt.arrays import Array
from anatomyrt.geometry.grid import Volume
from anatomyrt.geometry.structure import Structure
from anatomyrt.planning.prediction.volume import PredictedDose
from anatomyrt.results import Result

# One voxel in ten lies above its 80% interval, and neighbours err together. So a region must be
# both high and large. These were set on OpenKBP's validation patients who have no CT.
UNCERTAINTIES = 3.0
MIN_EXCESS_SHARE = 0.1  # Of the highest prescription.
MIN_VOLUME_CC = 2.0
DISTANCE_MM = 4.0  # A gradient may lie this far from its predicted place.
MIN_STRUCTURE_SHARE = 0.1  # Of a region, for a structure to be named.
MAX_REGIONS = 10
SMOOTHING_MM = 5.0  # A Gaussian's width: it takes in about `MIN_VOLUME_CC`.


class HotRegion(Result):
    """A connected region in which a plan gives clearly more than was predicted.

    Attributes:
        volume_cc: Its volume.
        position_mm: The point of the greatest excess, in LPS.
        structures: The targets and organs that hold a tenth of it or that point, the most first.
        dose_gy: The plan's mean dose in it.
        predicted_gy: The predicted mean dose.
        uncertainty_gy: The mean uncertainty.
        excess_gy: The plan's mean dose less the predicted.
        max_excess_gy: The same at `position_mm`.
    """

    volume_cc: float
    position_mm: tuple[float, float, float]
    structures: list[str]
    dose_gy: float
    predicted_gy: float
    uncertainty_gy: float
    excess_gy: float
    max_excess_gy: float

    @property
    def place(self) -> str:
        """`structures` in words."""
        return ", ".join(self.structures) or "normal tissue"


def excess_dose(dose: Volume, predicted: PredictedDose) -> Volume:
    """The plan less the prediction, on the prediction's grid. NaN where either has no dose."""
    grid = predicted.dose.grid
    excess = dose.resampled(grid).values - predicted.dose.values
    return Volume(grid, np.where(predicted.region.values, excess, np.nan))


def next_hottest(dose: Volume, predicted: PredictedDose, numbered: Volume, top_gy: float) -> Array:
    """Where the plan comes nearest to another region, away from the `numbered` ones."""
    grid = predicted.dose.grid
    shares = np.nan_to_num(excess_dose(dose, predicted).values / _allowed_gy(predicted, top_gy))
    widths = SMOOTHING_MM / grid.spacing[::-1]
    taken = ndimage.maximum_filter(numbered.values, 2 * np.ceil(3 * widths).astype(int) + 1) > 0
    smooth = ndimage.gaussian_filter(shares, widths)
    smooth[taken | ~predicted.region.values] = -np.inf
    return grid.to_world(np.array(np.unravel_index(smooth.argmax(), grid.shape))[::-1])


def _allowed_gy(predicted: PredictedDose, top_gy: float) -> Array:
    return np.maximum(UNCERTAINTIES * predicted.uncertainty.values, MIN_EXCESS_SHARE * top_gy)


def hot_regions(
    dose: Volume, predicted: PredictedDose, structures: Mapping[str, Structure], top_gy: float
) -> tuple[list[HotRegion], Volume]:
    """The regions by falling volume times excess, and an image that numbers them from 1."""
    grid, excess = predicted.dose.grid, excess_dose(dose, predicted).values
    allowed = _allowed_gy(predicted, top_gy)
    ceiling = Volume(grid, predicted.dose.values + allowed)
    above = excess > allowed
    steps = DISTANCE_MM * np.r_[np.eye(3), -np.eye(3)]
    nearby = ceiling.sample(grid.centres(above)[:, None] + steps, outside=0).max(axis=1)
    above[above] = (predicted.dose.values + excess)[above] > nearby
    labels, _ = ndimage.label(above)
    volumes_cc = np.bincount(labels.ravel()) * grid.voxel_mm3 / 1000
    totals = np.bincount(labels.ravel(), np.nan_to_num(excess).ravel())
    large = [n for n in np.argsort(-totals) if n and volumes_cc[n] >= MIN_VOLUME_CC][:MAX_REGIONS]
    regions, numbered = [], np.zeros(grid.shape, np.uint8)
    masks = {name: each.mask(grid) for name, each in structures.items()} if large else {}
    for number, label in enumerate(large, 1):
        numbered[own := labels == label] = number
        inside, expected = excess[own], float(predicted.dose.values[own].mean())
        peak = inside.argmax()
        shares = {name: mask[own] for name, mask in masks.items()}
        named = [n for n, s in shares.items() if s.mean() >= MIN_STRUCTURE_SHARE or s[peak]]
        regions.append(
            HotRegion(
                volume_cc=float(volumes_cc[label]),
                position_mm=tuple(grid.centres(own)[peak].round(1).tolist()),
                structures=sorted(named, key=lambda name: -shares[name].mean()),
                dose_gy=expected + float(inside.mean()),
                predicted_gy=expected,
                uncertainty_gy=float(predicted.uncertainty.values[own].mean()),
                excess_gy=float(inside.mean()),
                max_excess_gy=float(inside[peak]),
            )
        )
    return regions, Volume(grid, numbered)


def hot_regions_verdict(regions: list[HotRegion]) -> str:
    if not regions:
        return "No region is clearly hotter than predicted."
    first, count = regions[0], len(regions)
    return (
        f"Hotter than predicted in {count} region{'s' * (count > 1)}: most of all by "
        f"{first.excess_gy:.1f} Gy over {first.volume_cc:.1f} cc that reach {first.place}."
    )
