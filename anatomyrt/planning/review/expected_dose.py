"""What a structure can be expected to get, given the matches that a reviewer has kept."""

import math
from collections.abc import Collection, Sequence

import numpy as np
from scipy.special import stdtrit

from anatomyrt.arrays import Array
from anatomyrt.dose.dvh.histogram import CURVE_PERCENTS
from anatomyrt.dose.dvh.metrics import Metric
from anatomyrt.errors import InputError
from anatomyrt.planning.matching.best_of_three import (
    achieved,
    best_value,
    chosen,
    most_similar,
    sources,
)
from anatomyrt.planning.matching.evidence import Candidate, Evidence
from anatomyrt.planning.matching.result import DvhBand, MatchResult, Prediction
from anatomyrt.planning.prediction.band import Band
from anatomyrt.planning.prediction.model import MIN_CASES
from anatomyrt.planning.prediction.volume import DoseForecast, PredictedDose
from anatomyrt.results import to_json


class ExpectedDose:
    """By the dose model where the library can train one, and otherwise by the matches alone."""

    def __init__(
        self, evidence: Evidence, name: str, similar: Sequence[Candidate], pinned: Collection[str]
    ) -> None:
        self._evidence, self._name = evidence, name
        self._similar = similar
        self._nearest = chosen(similar, pinned)
        self.sources = sources(similar, name, pinned)
        self.all_flagged = bool(similar) and not self.sources
        self.learned = name in evidence.forecasts
        self.withheld = evidence.forecasts[name].withheld if self.learned else ""
        self.predicted = None
        if self.learned and not self.withheld:
            # A target counts its under-covered matches too, or its prediction would be biased high.
            used = self._nearest if name in evidence.prescription_gy else self.sources
            known = [c for c in used if name in c.residuals]
            self.predicted = evidence.forecasts[name].corrected(
                [c.residuals[name] for c in known], [c.case in pinned for c in known]
            )

    def prediction(self, metric: str) -> Prediction:
        return Prediction(**to_json(self.band(metric)), paper=to_json(self.paper(metric)))

    def paper(self, metric: str) -> float:
        """The best of three matches. If all are flagged it is shown, but sets no objective."""
        return best_value(self._evidence, self.sources or self._nearest, self._name, metric)

    def curves(self) -> DvhBand | None:
        if predicted := self.predicted:
            expected, low, high = (curve.doses_gy for curve in vars(predicted).values())
            return DvhBand(volume_percent=CURVE_PERCENTS, expected=expected, low=low, high=high)
        if self.withheld or len(self._similar) < 2:
            return None
        doses = np.array([c.dvhs[self._name].doses_gy for c in self._similar])
        expected, margin = _mean_and_interval(doses, len(self._nearest))
        low = np.minimum.accumulate(np.maximum(expected - margin, 0))
        high = np.maximum.accumulate((expected + margin)[::-1])[::-1]
        return DvhBand(volume_percent=CURVE_PERCENTS, expected=expected, low=low, high=high)

    def band(self, metric: str) -> Band:
        """NaN where there is no value."""
        if self.withheld:
            return Band(math.nan, math.nan, math.nan)
        if self.predicted:
            return self.predicted.band(metric, self._evidence.level_gy(self._name))
        values = list(achieved(self._evidence, self._similar, self._name, metric).values())
        if len(values) < 2:
            expected, margin = np.array([values[0] if values else math.nan, math.nan])
        else:
            expected, margin = _mean_and_interval(np.array(values), len(self._nearest))
        parsed = Metric.parse(metric)
        whole = 100 if parsed.unit == "%" else self._evidence.volumes_cc[self._name]
        highest = math.inf if parsed.is_dose else whole
        band = np.clip([expected, expected - margin, expected + margin], 0, highest)
        return Band(*band.tolist())


def dose_withheld(match: MatchResult) -> list[str]:
    """Why no 3D dose is predicted under the reviewer's decisions; empty if one is."""
    if not match.library:
        return ["A protocol alone predicts no dose."]
    if reasons := match.evidence.inadequacy(match.review.rejected):
        return reasons
    if not match.evidence.forecasts:
        return [f"A 3D dose needs a library of {MIN_CASES} comparable plans."]
    return []


def require_dose_prediction(match: MatchResult) -> None:
    if reasons := dose_withheld(match):
        raise InputError(f"No 3D dose is predicted for {match.case}. {' '.join(reasons)}")


def predicted_dose(forecast: DoseForecast, match: MatchResult) -> PredictedDose:
    """The 3D dose whose DVHs are those of the match, as it is now reviewed."""
    require_dose_prediction(match)
    evidence, decisions, dvhs = match.evidence, match.review, {}
    for name in evidence.forecasts:
        similar = most_similar(
            evidence, name, decisions.rejected, decisions.pinned, decisions.combined
        )
        if predicted := ExpectedDose(evidence, name, similar, decisions.pinned).predicted:
            dvhs[name] = predicted.expected
    return forecast.agreeing_with(dvhs)


def _mean_and_interval(values: Array, nearest: int) -> tuple[Array, Array]:
    """The mean of the nearest rows, and the half width of Student's 80% prediction interval."""
    count = min(nearest, len(values))
    error = values.std(axis=0, ddof=1) * math.sqrt(1 + 1 / count)
    return values[:count].mean(axis=0), stdtrit(len(values) - 1, 0.9) * error
