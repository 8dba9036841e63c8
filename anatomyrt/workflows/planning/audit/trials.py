"""Predicts a group of a library's patients from the others. One group is one task of a batch."""

import math
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from statistics import fmean

from anatomyrt.dose.dvh.metrics import Metric
from anatomyrt.errors import InputError
from anatomyrt.io.library import Library
from anatomyrt.planning.audit.baselines import Baselines, overlap_volume_histograms
from anatomyrt.planning.audit.trial import PatientTrial, TrialValue
from anatomyrt.planning.matching.anatomy import anatomy_of
from anatomyrt.planning.matching.best_of_three import achieved, chosen, most_similar
from anatomyrt.planning.matching.eligibility import Pool
from anatomyrt.planning.matching.evidence import Evidence
from anatomyrt.planning.matching.identity import possibly_same_patient
from anatomyrt.planning.matching.ranking import TOP, Ranker
from anatomyrt.planning.prediction.model import (
    LARGE_LIBRARY,
    MIN_CASES,
    DoseModel,
    fit_dose_model,
    stable_sample,
)
from anatomyrt.planning.review.expected_dose import ExpectedDose
from anatomyrt.workflows.planning.dose_model import description_of, pool_model
from anatomyrt.workflows.planning.matcher import ORGAN_METRICS, TARGET_METRICS, Matcher, Ranking

COMPARED_CASES = 80
"""As many as each patient is compared with in the anatomy-match paper's Figure 3a."""


@dataclass(frozen=True)
class Group:
    library: Path
    cases: tuple[str, ...]
    plotted: tuple[str, ...]
    """Those whose Dice with the wider library is plotted."""
    exact: bool
    """Whether each patient gets a model of her own, rather than one for the group."""


@dataclass(frozen=True)
class GroupTrials:
    trials: list[PatientTrial]
    failures: dict[str, str]
    """By case, why it has no trial."""


def try_group(group: Group) -> GroupTrials:
    trials, failures = [], {}
    with Library.open(group.library) as library:
        auditor = _Auditor(library, group)
        for case in group.cases:
            try:
                trials.append(auditor.run(case))
            except InputError as error:
                failures[case] = error.problem.cause
    return GroupTrials(trials, failures)


class _Auditor:
    """Keeps the DVHs, descriptions and dose models that a group's trials share."""

    def __init__(self, library: Library, group: Group) -> None:
        self._library, self._group, self._matcher = library, group, Matcher(library)
        entries = library.entries()
        together = () if group.exact else group.cases
        self._held_out = {
            i for c in together for i in possibly_same_patient(library.entry(c), entries)
        }
        self._dvhs = cache(library.dvhs)
        self._described = cache(partial(description_of, library))
        self._overlaps = cache(
            lambda case: overlap_volume_histograms(description_of(library, case))
        )
        self._fitted = cache(
            lambda ids: fit_dose_model({c: self._described(c) for c in ids}, quick=True)
        )

    def run(self, case: str) -> PatientTrial:
        ranking = self._matcher.rank_stored(case)
        evidence = self._matcher.evidence(ranking)
        others = [entry.id for entry in ranking.pool.entries]
        if ranking.pool.comparable and (model := self._model(ranking.pool)):
            evidence = self._matcher.with_forecasts(evidence, ranking, model)
        picked = [c for name in evidence.personalised for c in chosen(most_similar(evidence, name))]
        peers = stable_sample(others) if ranking.pool.comparable else []
        entry, top = self._library.entry(case), ranking.matches[:TOP]
        return PatientTrial(
            case=case,
            warnings=evidence.doubts,
            target_dice=[match.dice for match in top],
            organ_dice={
                role: [match.organ_dice[role] for match in top if role in match.organ_dice]
                for role in self._library.protocol.personalised
            },
            chosen_dice=[candidate.dice for candidate in picked],
            library_dice=self._library_dice(ranking) if case in self._group.plotted else [],
            values=[
                value
                for role in ranking.roles.names
                if role in self._dvhs(case) and role not in entry.uncovered_cc
                for value in self._values(case, role, ranking, evidence, peers)
            ],
        )

    def _model(self, pool: Pool) -> DoseModel | None:
        """Without the whole group, unless that leaves too few: then without her alone.

        A large library's own model has a network that did not see her.
        """
        others = [entry.id for entry in pool.entries]
        if len(others) >= LARGE_LIBRARY and not self._group.exact:
            return pool_model(self._library, pool)
        for cases in ([case for case in others if case not in self._held_out], others):
            if len(cases) >= MIN_CASES:
                return self._fitted(tuple(stable_sample(cases)))
        return None

    def _values(
        self, case: str, role: str, ranking: Ranking, evidence: Evidence, others: list[str]
    ) -> list[TrialValue]:
        name, is_organ = ranking.roles.names[role], role in ranking.roles.organs
        levels, level_gy = ranking.roles.levels_gy, evidence.level_gy(name)
        dvhs = {
            other: self._dvhs(other)[role].scaled(self._library.entry(other).scale(role, levels))
            for other in others
            if role in self._dvhs(other)
        }
        baselines = Baselines(
            dvhs, {other: self._overlaps(other)[role] for other in dvhs if is_organ}
        )
        own = evidence.volumes_cc[name], self._overlaps(case).get(role)
        spared = {o.metric for o in evidence.objectives if o.structure == name and o.sense == "<="}
        similar = most_similar(evidence, name)
        estimate, values = ExpectedDose(evidence, name, similar, ()), []
        for text in evidence.metrics[name]:
            metric, band = Metric.parse(text), estimate.band(text)
            matched = achieved(evidence, chosen(similar), name, text).values()
            predicted = {
                "model": band.expected if estimate.learned else math.nan,
                "paper": estimate.paper(text),
                "matches": fmean(matched) if matched else math.nan,
                **baselines.predictions(case, metric, level_gy, *own),
            }
            value = TrialValue(
                structure=role,
                metric=text,
                unit=metric.unit,
                is_organ=is_organ,
                is_scored=text in (ORGAN_METRICS if is_organ else TARGET_METRICS),
                is_objective=is_organ and text in spared,
                achieved=self._dvhs(case)[role].metric(metric, level_gy),
                expected=band.expected,
                low=band.low,
                high=band.high,
                predicted={method: v for method, v in predicted.items() if math.isfinite(v)},
            )
            if math.isfinite(value.achieved):
                values.append(value)
        return values

    def _library_dice(self, ranking: Ranking) -> list[float]:
        others = stable_sample((entry.id for entry in ranking.pool.entries), COMPARED_CASES)
        anatomy = anatomy_of(ranking.case, ranking.roles, self._library.protocol.grid_mm)
        return Ranker(self._library, others).target_dice(anatomy.target, others)
