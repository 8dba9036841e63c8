"""Matches patients, one after another, against an open library."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

from anatomyrt.arrays import Device
from anatomyrt.dose.dvh.metrics import Metric
from anatomyrt.errors import InputError
from anatomyrt.io.library import Library
from anatomyrt.planning.autoplan.defaults import with_default_objectives
from anatomyrt.planning.case import Case
from anatomyrt.planning.matching.anatomy import anatomy_of
from anatomyrt.planning.matching.eligibility import Filters, Pool, eligible
from anatomyrt.planning.matching.evidence import Candidate, Evidence, as_saved, target_overlaps
from anatomyrt.planning.matching.identity import Identity
from anatomyrt.planning.matching.prefilter import SEARCHED_WHOLE
from anatomyrt.planning.matching.ranking import TOP, Match, Ranker
from anatomyrt.planning.matching.result import (
    NO_LIBRARY,
    MatchResult,
    RankedCase,
    Scope,
    SearchRecord,
)
from anatomyrt.planning.prediction.model import DoseModel
from anatomyrt.planning.review import review
from anatomyrt.planning.roles import Roles, with_derived
from anatomyrt.progress import Progress, silent, span
from anatomyrt.workflows.planning.basis import basis_of, planning_roles, volumes_of
from anatomyrt.workflows.planning.dose_model import describe_case, description_of, pool_model
from anatomyrt.workflows.planning.found_contours import FOUND_NOTE
from anatomyrt.workflows.planning.options import CaseOptions, PredictionOptions, SearchOptions
from anatomyrt.workflows.planning.source import ProtocolOnly, Source, prepared

TARGET_METRICS = ("D99%", "D95%", "D1%")
ORGAN_METRICS = ("Dmean", "D0.1cc")
"""The metrics of OpenKBP's DVH score."""
MIN_DICE = 0.4
"""A best target Dice below this is no adequate match, whatever the library. Our choice."""


@dataclass(frozen=True)
class Ranking:
    case: Case
    """Without its dose, which no prediction may read."""
    roles: Roles
    pool: Pool
    matches: list[Match]
    seconds: float


class Matcher:
    def __init__(self, library: Library, search: SearchOptions | None = None) -> None:
        search = search or SearchOptions()
        device = Device(search.device)
        self.library = library
        self._exhaustive, self._computed = search.exhaustive or device.is_gpu, search.computed
        self._filters = Filters(
            search.only_prescription_gy, search.only_position, search.only_technique
        )
        self._entries = library.entries(search.computed)
        self._ranker = Ranker(library, [entry.id for entry in self._entries], device)
        self._ranker.prepare(self._exhaustive)

    def match(
        self,
        case: Case,
        case_options: CaseOptions | None = None,
        prediction: PredictionOptions | None = None,
        progress: Progress = silent,
    ) -> MatchResult:
        """`case` is as its files state it. The library keeps the names in `case_options`."""
        options = case_options or CaseOptions()
        patient = replace(prepared(case, self.library, options), dose=None, ct=None)
        ranking = self.rank(patient, span(progress, 0, 0.4), options.not_applicable)
        return self._result(
            ranking, case, prediction or PredictionOptions(), span(progress, 0.4, 1)
        )

    def match_stored(self, case: str) -> MatchResult:
        """The same for one of the library's own cases, against the other patients."""
        ranking = self.rank_stored(case)
        return self._result(ranking, ranking.case, PredictionOptions(), silent)

    def rank(
        self, case: Case, progress: Progress = silent, not_applicable: Sequence[str] = ()
    ) -> Ranking:
        case = with_derived(case, self.library.protocol, self.library.answers)
        roles = planning_roles(case, self.library, not_applicable)
        patient = self.library.patient_hash(case.origin.patient_key) if case.origin else ""
        return self._rank(case, roles, patient, progress)

    def rank_stored(self, case: str) -> Ranking:
        entry = self.library.entry(case)
        stored = replace(self.library.case(case, ct=False), id=entry.original or case)
        roles = self.library.roles(case)
        roles = with_default_objectives(roles, volumes_of(stored, roles))
        return self._rank(stored, roles, entry.patient, silent)

    def evidence(self, ranking: Ranking, metrics: Sequence[str] = ()) -> Evidence:
        """What the matches achieved: enough for the paper's rule, without the dose model."""
        case, roles, library = ranking.case, ranking.roles, self.library
        targets = list(roles.targets.values())
        personalised = [n for r, n in roles.organs.items() if r in library.protocol.personalised]
        reasons = []
        if not ranking.pool.comparable:
            levels = " and ".join(f"{gy:g}" for gy in dict.fromkeys(roles.levels_gy.values()))
            reasons.append(
                f"No plan in the library is comparable to {levels} Gy in "
                f"{roles.fractions} fractions."
            )
        if (best := ranking.matches[0].dice) < MIN_DICE:
            reasons.append(f"The best target Dice is only {best:.2f}.")
        return Evidence(
            prescription_gy=roles.prescription_gy,
            volumes_cc=volumes_of(case, roles),
            metrics={n: list(metrics) or _usual_metrics(roles, n) for n in roles.names.values()},
            objectives=list(roles.objectives),
            personalised=personalised,
            overlaps={name: target_overlaps(case, name, targets) for name in personalised},
            candidates=[
                Candidate.of(
                    match,
                    library.entry(match.case),
                    library.dvhs(match.case) if ranking.pool.comparable else {},
                    roles,
                )
                for match in ranking.matches[:TOP]
            ],
            doubts=reasons,
        )

    def with_forecasts(self, evidence: Evidence, ranking: Ranking, model: DoseModel) -> Evidence:
        """`model` must not have learned from the patient."""
        library, names = self.library, ranking.roles.names
        patient = describe_case(ranking.case, ranking.roles, library.protocol)
        model = model.for_patient(patient.has_body)
        forecasts = {
            names[role]: replace(each, doses=as_saved(each.doses), offsets=as_saved(each.offsets))
            for role, each in model.forecast(patient).items()
            if role in names
        }
        candidates = []
        for candidate in evidence.candidates:
            by_role = model.residuals(
                candidate.case, partial(description_of, library, candidate.case)
            )
            residuals = {n: as_saved(by_role[role]) for role, n in names.items() if role in by_role}
            candidates.append(replace(candidate, residuals=residuals))
        withheld = [each.withheld for each in forecasts.values() if each.withheld]
        reasons = list(dict.fromkeys([*evidence.doubts, *model.unfamiliar(patient), *withheld]))
        return replace(evidence, forecasts=forecasts, doubts=reasons, candidates=candidates)

    def _rank(self, case: Case, roles: Roles, patient: str, progress: Progress) -> Ranking:
        progress(0, f"Matching {case.id}")
        start = time.perf_counter()
        anatomy = anatomy_of(case, roles, self.library.protocol.grid_mm, self._ranker.start)
        organs = [organ.values for organ in anatomy.organs.values()]
        identity = Identity(case.id, patient, anatomy.landmarks, organs)
        pool = eligible(identity, roles, self._entries, self._filters, self.library.protocol)
        cases = [entry.id for entry in pool.entries]
        matches = self._ranker.rank(anatomy, cases, self._exhaustive, progress)
        return Ranking(replace(case, dose=None), roles, pool, matches, time.perf_counter() - start)

    def _result(
        self, ranking: Ranking, stated: Case, prediction: PredictionOptions, progress: Progress
    ) -> MatchResult:
        start = time.perf_counter()
        case, roles, pool, library = ranking.case, ranking.roles, ranking.pool, self.library
        evidence = self.evidence(ranking, prediction.metrics)
        if model := pool_model(library, pool, progress):
            evidence = self.with_forecasts(evidence, ranking, model)
        search = "bounded" if len(pool.entries) <= SEARCHED_WHOLE else "shortlist"
        top = [candidate.case for candidate in evidence.candidates]
        match = replace(
            _unmatched(case, stated, roles, library, evidence),
            library=library.path.name,
            settings=SearchRecord(
                grid_mm=library.protocol.grid_mm,
                search="exhaustive" if self._exhaustive else search,
                cases=len(pool.entries),
                computed=self._computed,
                filters={key: value for key, value in vars(self._filters).items() if value},
            ),
            excluded=pool.excluded,
            ranking=[self._ranked_case(match, roles) for match in ranking.matches],
            synthetic_matches=any(library.entry(each).synthetic for each in top),
        )
        match = review(match, rule=prediction.rule, combined=prediction.combined)
        seconds = {"match": ranking.seconds, "predict": time.perf_counter() - start}
        return replace(match, seconds=seconds)

    def _ranked_case(self, match: Match, roles: Roles) -> RankedCase:
        entry = self.library.entry(match.case)
        return RankedCase(
            case=match.case,
            dice=match.dice,
            shift_mm=match.shift_mm,
            organ_dice={roles.organs[role]: dice for role, dice in match.organ_dice.items()},
            names={name: role for role, name in roles.names.items() if role in entry.names},
            prescription_gy=entry.top_dose_gy,
            fractions=entry.fractions,
            flags=entry.flags,
        )


class ProtocolMatcher:
    """With no library: a match that has no cases, and the protocol's own objectives."""

    def __init__(self, source: ProtocolOnly, search: SearchOptions | None = None) -> None:
        if search and replace(search, device="cpu") != SearchOptions():
            raise InputError("A protocol has no plans to search: give a library, or no search.")
        self._source = source

    def match(
        self,
        case: Case,
        case_options: CaseOptions | None = None,
        prediction: PredictionOptions | None = None,
        progress: Progress = silent,
    ) -> MatchResult:
        """`case` is as its files state it."""
        options, prediction = case_options or CaseOptions(), prediction or PredictionOptions()
        progress(0, f"Applying the protocol to {case.id}")
        patient = prepared(case, self._source, options)
        roles = planning_roles(patient, self._source, options.not_applicable)
        evidence = Evidence(
            prescription_gy=roles.prescription_gy,
            volumes_cc=volumes_of(patient, roles),
            metrics={},
            objectives=list(roles.objectives),
            personalised=[],
            overlaps={},
            candidates=[],
            doubts=[NO_LIBRARY],
        )
        return review(
            _unmatched(patient, case, roles, self._source, evidence), rule=prediction.rule
        )


def matcher_of(source: Source, search: SearchOptions | None = None) -> Matcher | ProtocolMatcher:
    return (
        Matcher(source, search) if isinstance(source, Library) else ProtocolMatcher(source, search)
    )


def _unmatched(
    case: Case, stated: Case, roles: Roles, source: Source, evidence: Evidence
) -> MatchResult:
    """All of a match but its search and its review."""
    top, protocol = [candidate.case for candidate in evidence.candidates], source.protocol
    return MatchResult(
        case=case.id,
        library="",
        protocol=protocol.name,
        prescription_gy=roles.prescription_gy,
        fractions=roles.fractions,
        names=roles.names,
        body=roles.body,
        notes=list(dict.fromkeys([*case.notes, *roles.notes])),
        settings=SearchRecord(
            grid_mm=protocol.grid_mm, search="none", cases=0, computed=False, filters={}
        ),
        excluded={},
        ranking=[],
        goals=roles.goals,
        rings=roles.rings,
        evidence=evidence,
        scope=Scope.of(roles),
        not_applicable=roles.not_applicable,
        assumed=(*roles.assumed, *(note for note in case.notes if note.startswith(FOUND_NOTE))),
        basis=basis_of(replace(stated, structures=case.structures), roles, source, top),
        synthetic=case.synthetic,
    )


def _usual_metrics(roles: Roles, name: str) -> list[str]:
    """The customary metrics of a structure, and those that the protocol bounds."""
    bounded = [c.metric for c in (*roles.objectives, *roles.goals) if c.structure == name]
    usual = TARGET_METRICS if name in roles.prescription_gy else ORGAN_METRICS
    metrics = [m for m in dict.fromkeys([*usual, *bounded]) if m not in ("Duniform", "gEUD")]
    return [metric for metric in metrics if not Metric.parse(metric).is_index]
