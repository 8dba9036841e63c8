"""Learns from a library how dose follows from anatomy, and how far to trust the answer.

The method is our own; the anatomy-match paper has only its best of three matches.

1. Each structure and the body are sampled at points (`points`). Each has features of the anatomy
   round it (`point_features`), and of each beam's view and of rough plans (`beams`).
2. Neural networks map those to dose, and a structure's points form its DVH (`network`).
3. Each network leaves out some patients. Its errors on them give a correction, the 80% band round
   the corrected DVH, and each voxel's uncertainty (`residuals`).
4. The matched plans correct the DVHs further (`band`).
5. The same networks give every voxel's dose, which then takes those corrections (`volume`).
"""

from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from anatomyrt.arrays import Array
from anatomyrt.errors import InputError
from anatomyrt.hashing import sha256
from anatomyrt.planning.prediction import network
from anatomyrt.planning.prediction.band import ANCHOR_PERCENTS, Forecast, at_anchors
from anatomyrt.planning.prediction.features import BODY_POINT_COLUMNS, Description, samples_at
from anatomyrt.planning.prediction.inputs import Scaling, kind_of
from anatomyrt.planning.prediction.network import Effort, Examples, Layers
from anatomyrt.planning.prediction.residuals import ErrorTrend, band_ends, voxel_margins
from anatomyrt.progress import Progress, silent

if TYPE_CHECKING:
    from anatomyrt.planning.prediction.point_features import AnatomyImages

MODEL_VERSION = 10
"""Raise it whenever fitting changes, so that cached models are fitted again."""
MIN_CASES, MAX_CASES = 20, 400
"""Fewer leave too few errors to set a band. A larger library is sampled, to bound the time."""
LARGE_LIBRARY = 40
"""From this many plans, the networks are larger and take too long to fit again for one patient."""
QUICK = Effort(networks=8, steps=300, beam_widths=(12, 8), widths=(48, 32), batch_tissue=192)
FULL = Effort(
    networks=6, steps=5000, beam_widths=(40, 40), widths=(64, 48), batch_tissue=1024, noise=0.5
)
FULL_EFFORT_CASES = 200
"""A smaller library's networks take fewer steps, since more would only fit its plans' quirks."""
MIN_FOLDS = 5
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
_FEATURE_IMPORTANCE = 0.2
"""Of a mean feature in `_summaries`, beside a size or a dose. From cross-validation on OpenKBP."""
_ROWS = (
    "cases",
    "roles",
    "levels",
    "target_volumes_cc",
    "closeness",
    "summaries",
    "expected",
    "errors",
)
_CHECKED_ANCHORS = {f"D{p}%": np.searchsorted(ANCHOR_PERCENTS, p) for p in (50, 95, 99)}


def stable_sample(ids: Iterable[str], limit: int = MAX_CASES) -> list[str]:
    """A sample, drawn so that adding a case changes at most one of them."""
    return sorted(sorted(ids, key=sha256)[:limit])


@dataclass(frozen=True, eq=False)
class DoseModel:
    """Doses are shares of the highest prescription."""

    scaling: Scaling
    networks: list[Layers]
    unseen: list[list[str]]
    """The cases that each network left out."""
    uses_body: bool
    bodiless: "DoseModel | None"
    """Where this one uses the body: the same networks, with their errors when it is hidden."""
    margins: Array
    """See `voxel_margins`."""
    reach_mm: float
    """How far from their targets the library's doses are known."""
    top_target_dvh: Array
    """The highest target's median DVH, where that halves the networks' error; otherwise empty."""
    cases: Array
    """This and the rest have a row for each structure learned from."""
    roles: Array
    levels: Array
    """A target's prescription; zero for an organ."""
    target_volumes_cc: Array
    closeness: Array
    summaries: Array
    expected: Array
    errors: Array
    """These two at each anchor, from the network that did not see the patient."""

    def to_plain(self) -> dict[str, Any]:
        plain = {name: getattr(self, name) for name in self.__dataclass_fields__}
        bodiless = self.bodiless and self.bodiless.to_plain()
        return plain | {"scaling": vars(self.scaling), "bodiless": bodiless}

    @classmethod
    def from_plain(cls, plain: dict[str, Any]) -> Self:
        bodiless = plain["bodiless"] and cls.from_plain(plain["bodiless"])
        rebuilt: dict[str, Any] = {"scaling": Scaling(**plain["scaling"]), "bodiless": bodiless}
        return cls(**plain | rebuilt)

    def for_patient(self, has_body: bool) -> "DoseModel":
        """Without a body outline the errors are larger, and so is the band."""
        return self.bodiless if self.bodiless and not has_body else self

    def without(self, cases: Collection[str]) -> "DoseModel | None":
        """The network that saw none of these plans, if there is one, and the others' errors."""
        known = set(cases) & {case for fold in self.unseen for case in fold}
        if not known:
            return self
        fold = next((n for n, fold in enumerate(self.unseen) if known.issubset(fold)), None)
        if fold is None:
            return None
        kept = ~np.isin(self.cases, list(known))
        return replace(
            self,
            networks=[self.networks[fold]],
            unseen=[self.unseen[fold]],
            bodiless=self.bodiless and self.bodiless.without(cases),
            **{name: getattr(self, name)[kept] for name in _ROWS},
        )

    def forecast(self, description: Description) -> dict[str, Forecast]:
        """By role, for each structure of a kind that the library holds. It reads no dose."""
        if (suited := self.for_patient(description.has_body)) is not self:
            return suited.forecast(description)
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

    def doses_at(self, images: "AnatomyImages", points: Array) -> Array:
        """(2, n): the networks' dose at points in the patient, and its 80% margin, in Gy."""
        model = self.for_patient(images.body is not None)
        roles, parts = np.array(list(images.structures)), []
        is_target = np.isin(roles, list(images.levels))
        for samples in samples_at(images, points - images.centre):
            inputs = model.scaling.inputs(samples, roles, model.uses_body)
            doses, spreads = network.predict(model.networks, inputs)
            # No plan shows the dose this far out, which may be anything from none to twice as much.
            beyond = (samples.distances_mm[:, is_target].min(axis=1) - model.reach_mm) / 10
            parts.append([doses, np.interp(spreads, *model.margins) + doses * beyond.clip(0, 1)])
        return np.asarray(images.top_gy * np.concatenate(parts, axis=1))

    def residuals(self, case: str, described: Callable[[], Description]) -> dict[str, Array]:
        """By role, what a stored plan achieved beyond what was expected without seeing it."""
        if (own := self.cases == case).any():
            return dict(zip(self.roles[own].tolist(), self._corrected_errors[own], strict=True))
        description = described()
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
        with_body = self.uses_body and description.has_body
        inputs = self.scaling.inputs(description.samples(), description.roles, with_body)
        doses = network.dvhs_of(description.by_structure(network.predict(self.networks, inputs)[0]))
        if self.top_target_dvh.size:
            doses[_is_top(description)] = self.top_target_dvh
        summaries = _summaries(description, doses, self.uses_body)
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
        rows = {kind: self._row_kinds == kind for kind in np.unique(self._row_kinds).tolist()}
        importance = np.ones(self.summaries.shape[1])
        importance[: self.scaling.points.shape[1] - len(self.scaling.kinds)] = _FEATURE_IMPORTANCE
        return {
            kind: ErrorTrend.fit(self.summaries[own], importance, self.errors[own])
            for kind, own in rows.items()
        }

    @cached_property
    def _corrected_errors(self) -> Array:
        """The left-out errors, after the trends' correction."""
        errors = self.errors.astype(float)
        for kind, trend in self._trends.items():
            errors[self._row_kinds == kind] -= trend.left_out
        return errors


def _effort(cases: int) -> Effort:
    if cases < LARGE_LIBRARY:
        return QUICK
    return FULL._replace(steps=round(FULL.steps * min(cases / FULL_EFFORT_CASES, 1)))


def fit_dose_model(
    library: Mapping[str, Description], progress: Progress = silent, quick: bool = False
) -> DoseModel:
    """The same plans give the same model, whatever their ids and order.

    `quick` gives a large library the networks of a small one.
    """
    usable = [case for case, description in library.items() if description.dosed.any()]
    if len(usable) < MIN_CASES:
        raise InputError(f"The dose model needs {MIN_CASES} plans, not {len(usable)}: add more.")
    cases = sorted(usable, key=lambda c: (library[c].target_cc, np.nansum(library[c].achieved)))
    plans, effort = [library[case] for case in cases], QUICK if quick else _effort(len(cases))
    kinds = np.unique([kind_of(role) for plan in plans for role in plan.roles[plan.dosed]])
    uses_body = sum(plan.has_body for plan in plans) >= max(MIN_CASES, len(plans) / 2)
    scaling = Scaling.fit(plans, kinds)
    examples, folds = Examples.of(plans, scaling, uses_body), _folds(plans, effort.networks)
    networks = []
    for fold in range(folds.max() + 1):
        progress(fold / (folds.max() + 1), "Learning dose from anatomy")
        networks.append(network.train(examples, folds != fold, effort, seed=fold))

    def tested(with_body: bool, bodiless: DoseModel | None) -> DoseModel:
        outputs = []
        for number, fold in enumerate(folds):
            inputs = examples.at(slice(*examples.starts[number : number + 2]))
            if not with_body:
                inputs.hide_body(slice(None))
            outputs.append(network.predict([networks[fold]], inputs))
        unseen = [np.array(cases)[folds == fold].tolist() for fold in range(len(networks))]
        errors = _left_out_errors(cases, plans, outputs, with_body)
        return DoseModel(scaling, networks, unseen, with_body, bodiless, **errors)

    bodiless = tested(False, None)
    return tested(True, bodiless) if uses_body else bodiless


def _left_out_errors(
    cases: list[str], plans: list[Description], outputs: list[Array], with_body: bool
) -> dict[str, Any]:
    """A `DoseModel`'s fields, from each plan's outputs by the network that did not see it."""

    def stacked(field: str) -> Array:
        return np.concatenate([getattr(plan, field) for plan in plans])

    dvhs, voxels = [], []
    for plan, (doses, spreads) in zip(plans, outputs, strict=True):
        dvhs.append(network.dvhs_of(plan.by_structure(doses)))
        tissue = slice(plan.in_field.size if len(doses) > plan.in_field.size else 0, None)
        voxels.append(np.array([spreads, doses - plan.doses])[:, tissue])
    known = np.concatenate(voxels, axis=1)
    expected, achieved, dosed = np.concatenate(dvhs), stacked("achieved"), stacked("dosed")
    tops = dosed & np.concatenate([_is_top(plan) for plan in plans])
    top_target_dvh = _median_if_better(achieved[tops], expected[tops])
    if top_target_dvh.size:
        expected[tops] = top_target_dvh
    counts, in_field = [len(plan.roles) for plan in plans], stacked("in_field_shares")
    own = zip(plans, np.split(expected, np.cumsum(counts)[:-1]), strict=True)
    rows = {
        "cases": np.repeat(cases, counts),
        "roles": stacked("roles"),
        "levels": np.concatenate([plan.levels_gy / plan.top_gy for plan in plans]),
        "target_volumes_cc": np.repeat([plan.target_cc for plan in plans], counts),
        "closeness": np.concatenate([_closeness(plan) for plan in plans]),
        "summaries": np.concatenate([_summaries(*each, with_body) for each in own]),
        "expected": _anchored(expected, in_field),
        "errors": _anchored(achieved - expected, in_field),
    }
    reaches = [plan.target_distances_mm[np.isfinite(plan.doses)].max() for plan in plans]
    return {name: values[dosed] for name, values in rows.items()} | {
        "top_target_dvh": top_target_dvh,
        "margins": voxel_margins(*known[:, np.isfinite(known[1])]),
        "reach_mm": float(np.quantile(reaches, 0.9)),
    }


def _folds(plans: list[Description], count: int) -> Array:
    """Plans of one target share a fold, so that a replan is never predicted from its twin."""
    volumes = np.array([plan.target_cc for plan in plans])
    anatomy = np.cumsum(~np.isclose(volumes, np.append(volumes[0], volumes[:-1]), rtol=1e-4))
    return (anatomy if anatomy.max() >= MIN_FOLDS else np.arange(len(plans))) % count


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
    outside = np.maximum(description.by_structure(description.target_distances_mm), 0)
    return np.asarray((np.exp(-outside / 25) * description.in_field).sum(axis=1))


def _summaries(description: Description, doses: Array, with_body: bool) -> Array:
    """For each structure: its mean features, some sizes, and the doses expected in it."""
    sizes = [[np.log1p(cc), np.log(description.target_cc)] for cc in description.in_field_cc]
    codes = description.by_structure(description.point_codes).astype(np.float32)
    low, step = description.point_ranges
    means = low + step * (description.in_field[:, None] @ codes)[:, 0]
    means[:, -BODY_POINT_COLUMNS:] *= with_body and description.has_body
    anchored = _anchored(doses, description.in_field_shares)
    # An organ's cold end depends on how far it is drawn.
    cold = anchored[:, _COLD_ANCHORS] * (description.levels_gy > 0)[:, None]
    return np.column_stack([means, sizes, anchored[:, _HOT_ANCHORS], cold])
