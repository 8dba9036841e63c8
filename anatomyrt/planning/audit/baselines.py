"""Simpler ways to predict a plan, which an audit sets beside the dose model."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from anatomyrt.arrays import Array
from anatomyrt.dose.dvh.histogram import DvhCurve
from anatomyrt.dose.dvh.metrics import Metric
from anatomyrt.hashing import sha256
from anatomyrt.planning.matching.best_of_three import CHOSEN
from anatomyrt.planning.prediction.features import Description
from anatomyrt.planning.prediction.points import POINT_SHARES, POINTS

OVH_PERCENTS = np.linspace(0, 100, 41)


def overlap_volume_histograms(description: Description) -> dict[str, Array]:
    """For each organ, how far the targets must grow to take in each of `OVH_PERCENTS` of it."""
    histograms = {}
    for row in np.flatnonzero(description.levels_gy == 0):
        distances = description.by_structure(description.target_distances_mm)[row, :POINTS]
        order = np.argsort(distances)
        nearer = 100 * (np.cumsum(POINT_SHARES[order]) - POINT_SHARES[order] / 2)
        histograms[str(description.roles[row])] = np.interp(OVH_PERCENTS, nearer, distances[order])
    return histograms


@dataclass(frozen=True, eq=False)
class Baselines:
    """Predictions for one structure, from that structure in the other patients."""

    dvhs: Mapping[str, DvhCurve]
    """By case, scaled to the patient's prescription."""
    overlaps: Mapping[str, Array]
    """Likewise their overlap-volume histograms; none for a target."""

    def predictions(
        self, case: str, metric: Metric, level_gy: float, volume_cc: float, overlap: Array | None
    ) -> dict[str, float]:
        """By method. For a target, both overlap-volume methods give the median.

        "ovh" is the lowest value among organs at least as close to the target as hers, after
        Wu et al., Med Phys 2009;36:5497.
        """
        values = {other: dvh.metric(metric, level_gy) for other, dvh in self.dvhs.items()}
        values = {other: value for other, value in values.items() if math.isfinite(value)}
        if not values:
            return {}
        achieved = np.array(list(values.values()))
        median = nearest = best = float(np.median(achieved))
        if overlap is not None:
            theirs = np.array([self.overlaps[other] for other in values])
            nearest = achieved[np.argsort(np.abs(theirs - overlap).sum(axis=1))[:CHOSEN]].mean()
            place = np.abs(OVH_PERCENTS - _deciding_percent(metric, volume_cc, median)).argmin()
            harder = theirs[:, place] <= max(overlap[place], theirs[:, place].min())
            best = achieved[harder].min()
        drawn = min(values, key=lambda other: sha256(f"{case}/{other}"))
        return {"median": median, "random": values[drawn], "ovh": best, "ovh_nearest": nearest}


def _deciding_percent(metric: Metric, volume_cc: float, median: float) -> float:
    """The share of the organ, nearest the target first, that decides a metric."""
    if metric.kind in ("D", "V"):
        amount = metric.amount if metric.is_dose else median
        unit = metric.amount_unit if metric.is_dose else metric.unit
        return amount if unit == "%" else 100 * amount / volume_cc
    return {"Dmax": 0, "Dmin": 100}.get(metric.kind, 50)
