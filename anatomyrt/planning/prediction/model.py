"""Learns from a library how dose follows from anatomy, and how far to trust the answer.

The method is our own; the anatomy-match paper has only its best of three matches.

1. Each structure is sampled at points (`points`), each with features (`point_features`).
2. Neural networks map those to dose, and the points' doses form a DVH (`network`).
3. Each network leaves out some patients. Its errors on them give a correction, and the 80% band
   round the corrected DVH (`residuals`).
4. The matched plans correct it further (`band`).
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from anatomyrt.arrays import Array
from anatomyrt.errors import InputError
from anatomyrt.hashing import sha256
from anatomyrt.planning.prediction import network
from anatomyrt.planning.prediction.band import ANCHOR_PERCENTS, Forecast, at_anchors
from anatomyrt.planning.prediction.features import Description, point_features
from anatomyrt.planning.prediction.inputs import Inputs, kind_of
from anatomyrt.planning.prediction.residuals import ErrorTrend, band_ends
from anatomyrt.progress import Progress, silent

MODEL_VERSION = 8
"""Raise it whenever fitting changes, so that cached models are fitted again."""
MIN_CASES, MAX_CASES = 20, 400
"""Fewer leave too few errors to set a band. A larger library is sampled, to bound the time."""
MIN_NETWORKS, MAX_NETWORKS = 5, 20
"""Each leaves out a different share of the patients, whose errors then set the band."""
TOTAL_STEPS = 12_000
"""Shared among the networks. A small library's disagree the most, and it gets the most of them."""
MIN_PEERS = 10
"""A structure with fewer examples borrows the errors of the other organs, or targets."""
# The leeways are judgements.
VOLUME_LEEWAY = 1.5
"""How far the target's volume may lie beyond the library's range, as a factor."""
CLOSENESS_LEEWAY = 0.2
"""And an organ's closeness to the target, which runs from 0 to 1."""
TARGET_LEEWAY, ORGAN_LEEWAY = 0.1, 0.25
"""How far a prediction may lie beyond every library plan, as a share of the prescription."""
_HOT_ANCHORS, _COLD_ANCHORS = np.searchsorted(ANCHOR_PERCENTS, [(1, 10, 50), (90, 95, 99)])
_FEATURE_IMPORTANCE = 0.4
"""Of a mean feature in `_summaries`, beside a size or a dose. From cross-validation on OpenKBP."""
_CHECKED_ANCHORS = {f"D{p}%": np.searchsorted(ANCHOR_PERCENTS, p) for p in (50, 95, 99)}


def stable_sample(ids: Iterable[str], limit: int = MAX_CASES) -> list[str]:
    """A sample, drawn so that adding a case changes at most one of them."""
    return sorted(sorted(ids, key=sha256)[:limit])


@dataclass(frozen=True, eq=False)
class DoseModel:
    """Doses are shares of the highest prescription."""

    kinds: Array
    point_scaling: Array
    context_scaling: Array
    weights: Array
    """A row for each network."""
    target_volumes_cc: Array
    top_target_dvh: Array
    """The highest target's median DVH, where that halves the networks' error; otherwise empty."""
    importance: Array
    """Of each column of `summaries`."""
    cases: Array
    """This and the rest have a row for each structure learned from."""
    roles: Array
    levels: Array
    """A target's prescription; zero for an organ."""
    closeness: Array
    summaries: Array
    expected: Array
    errors: Array
    """These two at each anchor, from the network that did not see the patient."""

    def forecast(self, description: Description) -> dict[str, Forecast]:
        """By role, for each structure of a kind that the library holds. It reads no dose."""
        forecasts = {}
        for role, (row, doses, trend) in self._predict(description).items():
            peers = self._row_kinds == kind_of(role)
            if peers.sum() < MIN_PEERS:
                peers |= (self.levels > 0) == (description.levels_gy[row] > 0)
            in_field = float(description.in_field_shares[row])
            ends = band_ends(
                at_anchors(doses, in_field), self.expected[peers], self._corrected_errors[peers]
            )
            offsets = np.vstack([trend, trend + ends])
            volume_cc = float(description.volumes_cc[row])
            forecasts[role] = Forecast(
                doses, offsets, description.top_gy, volume_cc, in_field=in_field
            )
        reasons = {
            role: self._reason_to_withhold(role, each, description)
            for role, each in forecasts.items()
        }
        # Every other dose falls off from the targets', so it cannot be trusted without them.
        targets = description.roles[description.levels_gy > 0]
        shared = next(filter(None, map(reasons.get, targets)), "")
        return {
            role: replace(each, withheld=shared or reasons[role])
            for role, each in forecasts.items()
        }

    def doses_at(self, patient: tuple, points: Array) -> Array:
        """(2, n): the dose and its uncertainty."""
        images, description, gantry_deg = patient
        points = points - images.centre
        distances = {role: images.distance(role, points) for role in description.roles}
        features = point_features(images, points, distances, 0 * points.T, gantry_deg)
        nearest = np.array([distances[role] for role in images.levels]).min(axis=0)
        everywhere = replace(
            description,
            features=np.column_stack(features)[None],
            distances_mm=np.column_stack(list(distances.values()))[None],
            doses=np.zeros((1, len(points))),
        )
        inputs = Inputs.of([everywhere], self.kinds).scaled(
            self.point_scaling, self.context_scaling
        )
        structures = np.column_stack([inputs.kinds, inputs.context]).mean(axis=0)[None]
        layers = [network._layers(row, network._shapes(inputs)) for row in self.weights]
        outputs = [network._forward(each, inputs.points, structures)[2][0] for each in layers]
        doses = inputs.guess[0] + network.OUTPUT_SCALE * np.mean(outputs, axis=0)
        return np.array([doses.clip(0), np.where(nearest < 0, 0.03, 0.12)])

    def residuals(self, case: str, description: Description) -> dict[str, Array]:
        """By role, what a stored plan achieved beyond what was expected without seeing it."""
        if (own := self.cases == case).any():
            return dict(zip(self.roles[own].tolist(), self._corrected_errors[own], strict=True))
        in_field = description.in_field_shares
        return {
            role: at_anchors(description.achieved[row] - doses, in_field[row]) - trend
            for role, (row, doses, trend) in self._predict(description).items()
            if description.dosed[row]
        }

    def unfamiliar(self, description: Description) -> tuple[str, ...]:
        """Why this patient lies outside the range of the library's cases, if she does."""
        reasons = []
        volume, known = description.target_cc, self.target_volumes_cc
        if not known.min() / VOLUME_LEEWAY <= volume <= known.max() * VOLUME_LEEWAY:
            reasons.append(
                f"The target is {volume:.0f} cc, and the library's are {known.min():.0f} to "
                f"{known.max():.0f} cc."
            )
        for role, own in zip(description.roles, _closeness(description), strict=True):
            seen = self.closeness[self._row_kinds == kind_of(role)]
            if len(seen) < MIN_PEERS:
                continue
            if not seen.min() - CLOSENESS_LEEWAY <= own <= seen.max() + CLOSENESS_LEEWAY:
                side = "closer to" if own > seen.max() else "further from"
                reasons.append(f"{role} lies much {side} the target than in any library case.")
        return tuple(reasons)

    def _reason_to_withhold(self, role: str, forecast: Forecast, description: Description) -> str:
        """Why a forecast is withheld, if it lies far from every plan that was learned from.

        An organ is judged by its hottest part alone, since the rest depends on how far it is drawn.
        One further from the targets than any in the library may rightly be colder.
        """
        row = description.roles.tolist().index(role)
        level = description.levels_gy[row] / description.top_gy
        rows = self._row_kinds == kind_of(role)
        if rows.sum() < MIN_PEERS and not level:
            return ""
        planned = (self.expected + self.errors)[rows]
        if level:
            planned = planned * level / self.levels[rows, None]
        doses = at_anchors(forecast.doses, forecast.in_field) + forecast.offsets[0]
        leeway = TARGET_LEEWAY if level else ORGAN_LEEWAY
        further = not level and _closeness(description)[row] < self.closeness[rows].min()
        for metric, anchor in (_CHECKED_ANCHORS if level else {"Dmax": 0}).items():
            low, high = planned[:, anchor].min(), planned[:, anchor].max()
            if not (-np.inf if further else low - leeway) <= doses[anchor] <= high + leeway:
                return (
                    f"The predicted {metric} of {role} lies far outside the library's "
                    f"{low * forecast.top_gy:.0f} to {high * forecast.top_gy:.0f} Gy, so "
                    f"{'every' if level else 'its'} prediction is withheld."
                )
        return ""

    def _predict(self, description: Description) -> dict[str, tuple[int, Array, Array]]:
        """By role: its row, the networks' doses, and the error expected of those."""
        inputs = Inputs.of([description], self.kinds)
        inputs = inputs.scaled(self.point_scaling, self.context_scaling)
        doses = np.mean([network.predict(row, inputs) for row in self.weights], axis=0)
        if self.top_target_dvh.size:
            doses[_is_top(description)] = self.top_target_dvh
        summaries = _summaries(description, doses)
        return {
            role: (row, doses[row], self._trends[kind_of(role)].at(summaries[row]))
            for row, role in enumerate(description.roles.tolist())
            if kind_of(role) in self._trends
        }

    @cached_property
    def _row_kinds(self) -> Array:
        return np.array([kind_of(role) for role in self.roles])

    @cached_property
    def _trends(self) -> dict[str, ErrorTrend]:
        rows = {kind: self._row_kinds == kind for kind in self.kinds.tolist()}
        return {
            kind: ErrorTrend.fit(self.summaries[own], self.importance, self.errors[own])
            for kind, own in rows.items()
        }

    @cached_property
    def _corrected_errors(self) -> Array:
        """The left-out errors, after the trends' correction."""
        errors = self.errors.astype(float)
        for kind, trend in self._trends.items():
            errors[self._row_kinds == kind] -= trend.left_out
        return errors


def fit_dose_model(library: Mapping[str, Description], progress: Progress = silent) -> DoseModel:
    """The same plans give the same model, whatever their ids and order."""
    usable = [case for case, description in library.items() if description.dosed.any()]
    if len(usable) < MIN_CASES:
        raise InputError(f"The dose model needs {MIN_CASES} plans, not {len(usable)}: add more.")
    cases = sorted(usable, key=lambda c: (library[c].target_cc, np.nansum(library[c].achieved)))
    plans = [library[case] for case in cases]

    def stacked(field: str) -> Array:
        return np.concatenate([getattr(plan, field) for plan in plans])

    roles, dosed, counts = stacked("roles"), stacked("dosed"), [len(plan.roles) for plan in plans]
    kinds = np.unique([kind_of(role) for role in roles[dosed]])
    inputs = Inputs.of(plans, kinds)
    scalings = inputs.scalings()
    inputs, doses, achieved = inputs.scaled(*scalings), stacked("doses"), stacked("achieved")
    affordable = TOTAL_STEPS // network.training_steps(dosed.sum())
    folds = np.repeat(_folds(plans, np.clip(affordable, MIN_NETWORKS, MAX_NETWORKS)), counts)
    weights, expected = [], np.zeros_like(achieved)
    for fold in range(folds.max() + 1):
        progress(fold / (folds.max() + 1), "Learning dose from anatomy")
        unseen = folds == fold
        seen = np.flatnonzero(dosed & ~unseen)
        weights.append(network.train(inputs, doses, achieved, seen, seed=fold))
        expected[unseen] = network.predict(weights[-1], inputs.rows(unseen))
    tops = dosed & np.concatenate([_is_top(plan) for plan in plans])
    top_target_dvh = _median_if_better(achieved[tops], expected[tops])
    if top_target_dvh.size:
        expected[tops] = top_target_dvh
    summaries = np.concatenate([*map(_summaries, plans, np.split(expected, np.cumsum(counts)))])
    in_field = stacked("in_field_shares")
    importance = np.ones(summaries.shape[1])
    importance[: plans[0].features.shape[2]] = _FEATURE_IMPORTANCE
    return DoseModel(
        kinds,
        *scalings,
        weights=np.array(weights),
        target_volumes_cc=np.array([plan.target_cc for plan in plans]),
        top_target_dvh=top_target_dvh,
        importance=importance,
        cases=np.repeat(cases, counts)[dosed],
        roles=roles[dosed],
        levels=np.concatenate([plan.levels_gy / plan.top_gy for plan in plans])[dosed],
        closeness=np.concatenate([_closeness(plan) for plan in plans])[dosed],
        summaries=summaries[dosed],
        expected=_anchored(expected, in_field)[dosed],
        errors=_anchored(achieved - expected, in_field)[dosed],
    )


def _folds(plans: list[Description], count: int) -> Array:
    """Plans of one target share a fold, so that a replan is never predicted from its twin."""
    volumes = np.array([plan.target_cc for plan in plans])
    anatomy = np.cumsum(~np.isclose(volumes, np.append(volumes[0], volumes[:-1]), rtol=1e-4))
    return (anatomy if anatomy.max() >= MIN_NETWORKS else np.arange(len(plans))) % count


def _anchored(doses: Array, in_field: Array) -> Array:
    return np.array([*map(at_anchors, doses, in_field)])


def _is_top(description: Description) -> Array:
    return np.asarray(description.levels_gy == description.levels_gy.max())


def _median_if_better(achieved: Array, expected: Array) -> Array:
    """Planners normalise the highest target, often more tightly than the networks can learn."""
    if len(achieved) < MIN_PEERS:
        return np.empty(0)
    median = np.median(achieved, axis=0)
    errors = [
        at_anchors(np.abs(achieved - guess).mean(0), 1).mean() for guess in (median, expected)
    ]
    return median if errors[0] < errors[1] / 2 else np.empty(0)


def _closeness(description: Description) -> Array:
    """For each structure, a mean that is 1 inside the targets and falls to 1/e at 25 mm."""
    outside = np.maximum(description.target_distances_mm, 0)
    return np.asarray((np.exp(-outside / 25) * description.in_field).sum(axis=1))


def _summaries(description: Description, doses: Array) -> Array:
    """For each structure: its mean features, some sizes, and the doses expected in it."""
    sizes = [[np.log1p(cc), np.log(description.target_cc)] for cc in description.in_field_cc]
    means = np.einsum("sp,spf->sf", description.in_field, description.features)
    anchored = _anchored(doses, description.in_field_shares)
    # An organ's cold end depends on how far it is drawn.
    cold = anchored[:, _COLD_ANCHORS] * (description.levels_gy > 0)[:, None]
    return np.column_stack([means, sizes, anchored[:, _HOT_ANCHORS], cold])
