"""The patient's matches and predicted dose, and the reviewer's decisions on them."""

import logging
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from slicer.i18n import tr as _

from anatomyrt.errors import InputError, Problem
from anatomyrt.io.library import Library
from anatomyrt.io.match_file import MATCH_FILE, REVIEW_KIND, read_match, write_match
from anatomyrt.io.storage.outputs import claim_file
from anatomyrt.planning.matching.result import DvhBand, MatchResult, RankedCase, ReviewDecisions
from anatomyrt.planning.prediction.volume import DoseForecast
from anatomyrt.planning.review import review
from anatomyrt.planning.review.expected_dose import dose_withheld, predicted_dose
from anatomyrt.results import to_json
from anatomyrt.slicer_support import fingerprints
from anatomyrt.slicer_support.logic.jobs import Job
from anatomyrt.slicer_support.logic.settings import Stored, required, typed_names
from anatomyrt.slicer_support.state import Decision, Decisions
from anatomyrt.workflows.planning.basis import require_current
from anatomyrt.workflows.planning.library import matched_case
from anatomyrt.workflows.planning.options import SearchOptions
from anatomyrt.workflows.planning.viewing import open_match, read_forecast, scaled_dose
from KnowledgePlanningLib.logic.patient import PatientStage
from KnowledgePlanningLib.logic.settings import ANY, BY_ORGAN, RULES
from KnowledgePlanningLib.logic.view import MATCH, PREDICTED, Layer, ShownStage
from KnowledgePlanningLib.scene import case_nodes, charts

CT, DOSE, CONTOURS = "Match CT", "Match dose", "Match contours"
REJECTED, PINNED = "rejected", "pinned"


@dataclass(frozen=True)
class SavedMatch:
    file: Path
    forecast: Path | None = None
    """What the 3D dose is made from, where one is predicted."""


@dataclass(frozen=True)
class AddedObjectives:
    patient: str
    """The fingerprint of the patient that they were added for."""
    texts: list[str]


class MatchStage(ShownStage[SavedMatch]):
    """Decisions hold for this patient's contours and prescription, in this library file."""

    key, title = "match", _("Review the prediction and objectives")
    result_type = SavedMatch
    _selected = Stored[str](str, "match.selected")
    _added = Stored[AddedObjectives](AddedObjectives, "match.added")
    _predicted_by = Stored[str](str, "match.predicted_by")
    """The fingerprint of the decisions that the scene's predicted dose follows."""
    dose_notes = Stored[list[str]](list[str], "match.dose_notes")
    # Each of these is a costly value, after the fingerprint of what it was computed from.
    _read: tuple[str, MatchResult | None] = ("", None)
    _reviewed: tuple[str, MatchResult | None] = ("", None)
    _library_change: tuple[str, Problem | None] = ("", None)
    _forecast: tuple[str, DoseForecast | None] = ("", None)

    def __init__(self, patient: PatientStage) -> None:
        super().__init__(patient.view, patient.library, patient)
        self.library, self.patient = patient.library, patient
        self._decisions = Decisions(self.state, "match.decisions")
        self._overrides = Decisions(self.state, "match.overrides")

    @property
    def reviewed(self) -> MatchResult | None:
        """The match under the decisions that still hold. None if its file has gone."""
        if (match := self._unreviewed()) is None:
            return None
        decisions = self._current_decisions(match)
        if self._reviewed[0] != (key := fingerprints.of_value([self._read[0], decisions])):
            try:
                self._reviewed = key, review(match, **vars(decisions))
            except InputError:
                if not self._withdraw_refused(match, decisions):
                    raise
                return self.reviewed
        return self._reviewed[1]

    @property
    def stale(self) -> bool:
        if not self.fingerprint:
            return False
        return super().stale or self._unreviewed() is None or self.library_change is not None

    @property
    def library_change(self) -> Problem | None:
        """Why the match no longer holds for the library's file, if that can be read just now."""
        if not (self.library.is_library and (match := self._unreviewed())):
            return None
        key = self._read[0] + fingerprints.of_path(self.library.file)
        if self._library_change[0] != key and not self.library.is_changing:
            self._library_change = key, None
            with suppress(InputError), Library.open(self.library.file) as opened:
                try:
                    require_current(match, library=opened)
                except InputError as error:
                    self._library_change = key, error.problem
        return self._library_change[1]

    @property
    def decisions(self) -> dict[str, object] | None:
        """For later stages' inputs. Version 0.1's fingerprints were made without `added`."""
        if not (reviewed := self.reviewed):
            return None
        return {key: value for key, value in reviewed.review.items() if value or key != "added"}

    @property
    def added(self) -> list[str]:
        added = self._added
        return added.texts if added and added.patient == self.patient.digest() else []

    @property
    def basis(self) -> list[object]:
        """For later stages' inputs, since the protocol can change while the settings do not."""
        match = self._unreviewed()
        if not (match and match.basis):  # Version 0.1's fingerprints were made without it.
            return []
        return to_json([match.basis, match.goals, match.rings, match.evidence.objectives])

    @property
    def shortlist(self) -> list[RankedCase]:
        reviewed = self.reviewed
        return reviewed.ranking[: len(reviewed.evidence.candidates)] if reviewed else []

    @property
    def selected(self) -> RankedCase | None:
        """The match that the views can show."""
        return next((row for row in self.shortlist if row.case == self._selected), None)

    @property
    def no_dose(self) -> str:
        """Why there is no predicted 3D dose; empty if there is one."""
        if not (match := self.reviewed):
            return _("Match the patient first.")
        if reasons := dose_withheld(match):
            return " ".join(reasons)
        file = self.current.forecast
        return "" if file and file.exists() else _("Match again, to predict the 3D dose.")

    def inputs(self) -> object:
        search = {key: value for key, value in vars(self._search()).items() if key != "device"}
        waived = typed_names(self.settings.not_applicable)
        return search | ({"not_applicable": waived} if waived else {})

    def find(self) -> Job[MatchResult]:
        yield from self.begin()
        folder, fingerprint = self.output_folder, self.digest()
        forecast = yield from self.call(
            open_match,
            self.library.source,
            self.patient.current.path,
            folder,
            self.work_folder / "forecasts" / fingerprint,
            self.patient.case_options,
            self._search(),
        )
        del self._selected, self._predicted_by
        self.finish(SavedMatch(folder / MATCH_FILE, forecast), fingerprint)
        match = required(self.reviewed, _("The match"))
        if not self.shortlist:
            self.results.clear()
            self.view.show()
            return match
        self.update_nodes()
        self._set_match(self.shortlist[0])
        organs = [*match.evidence.personalised, None]
        self.view.compare(MATCH, structure=organs[0])
        return match

    def select(self, case_id: str) -> None:
        self._set_match(self._row(case_id))
        self.view.keep(MATCH)

    def _set_match(self, row: RankedCase) -> None:
        """Move it onto the patient, with her prescription, names and colours."""
        patient = self.patient.current
        case = matched_case(self.library.file, row.case, row.shift_mm)
        structures = {name: case.structures[role] for name, role in row.names.items()}
        case_nodes.set_ct(self.results, CT, case.ct, patient.box)
        dose = scaled_dose(required(case.dose, _("Its dose")), patient.top_gy / row.prescription_gy)
        case_nodes.set_dose(self.results, DOSE, dose, patient.top_gy)
        palette = self.patient.palette
        case_nodes.set_contours(self.results, CONTOURS, structures, palette, is_patient=False)
        self._selected, self.settings.reason = row.case, row.reason

    def outdated_decisions(self) -> dict[str, str]:
        """By case, the verdicts that were given on other contours or another prescription."""
        basis = self.patient.digest()
        found = {row.case: self._decisions.get(row.case, basis) for row in self.shortlist}
        return {case: each.verdict for case, each in found.items() if each and each.stale}

    def decide(self, case_id: str, verdict: str, reason: str = "") -> MatchResult:
        """`verdict` is REJECTED or PINNED, or empty to withdraw the decision."""
        self._require_done()
        case = self._row(case_id).case
        if verdict:
            self._decisions.record(case, verdict, reason.strip(), self.patient.digest())
        else:
            self._decisions.withdraw(case)
        self.view.show()
        return required(self.reviewed, _("The match"))

    def override(self, key: str, value: float | None) -> MatchResult:
        """None withdraws the reviewer's value, or an objective that the reviewer added."""
        match = self._require_done()
        texts = self.added
        added = [row.key for row in match.objectives[len(match.objectives) - len(texts) :]]
        if key in added:
            if value is not None:
                raise InputError(_("You added this objective: empty its value, and add it anew."))
            self._set_added([text for text, own in zip(texts, added, strict=True) if own != key])
        elif value is None and any(key == objective.key for objective in match.objectives):
            self._overrides.withdraw(key)
        else:
            review(match, overrides={key: value or 0})  # Refuses a wrong key or value.
            self._overrides.record(key, repr(float(value or 0)), "", self.patient.digest())
        return required(self.reviewed, _("The match"))

    def add(self, objective: str) -> MatchResult:
        """Such as "Rectum V40Gy <= 30%"."""
        match, texts = self._require_done(), list(dict.fromkeys([*self.added, objective.strip()]))
        review(match, **vars(replace(match.review, added=tuple(texts))))  # Refuses a wrong one.
        self._set_added(texts)
        return required(self.reviewed, _("The match"))

    def save_reviewed(self) -> Path:
        """Write the match as it stands, for a workflow."""
        path = self.work_folder / "reviewed" / MATCH_FILE
        with claim_file(path, REVIEW_KIND).write() as scratch:
            write_match(scratch, required(self.reviewed, _("The match")))
        return path

    def update_nodes(self) -> None:
        if not (self.done and (match := self.reviewed)):
            return
        choices = match.review.rejected, match.review.pinned
        key = fingerprints.of_value(
            [self.fingerprint, *map(sorted, choices), match.review.combined]
        )
        if key != self._predicted_by:
            forecast = None if self.no_dose else self._read_forecast()
            predicted = predicted_dose(forecast, match) if forecast else None
            case_nodes.set_prediction(self.results, predicted, self.patient.current.top_gy)
            self._predicted_by, self.dose_notes = key, list(predicted.notes if predicted else ())

    def layers(self) -> dict[str, Layer]:
        ct, dose, contours = map(self.results.find, (CT, DOSE, CONTOURS))
        match = {MATCH: Layer(ct, [contours], dose, self._selected or "")} if ct else {}
        return match | self.patient.predicted_layers(self.results)

    def curves(self) -> dict[str, charts.Curves]:
        candidates = self.reviewed.evidence.candidates if self.reviewed else []
        dvhs = next((each.dvhs for each in candidates if each.case == self._selected), {})
        expected = {name: band.expected for name, band in self.bands().items()}
        return {MATCH: {name: dvh.doses_gy for name, dvh in dvhs.items()}, PREDICTED: expected}

    def bands(self) -> dict[str, DvhBand]:
        return self.reviewed.bands if self.reviewed else {}

    def withheld(self) -> list[str]:
        return list(self.reviewed.withheld) if self.reviewed else []

    def _read_forecast(self) -> DoseForecast | None:
        if (file := self.current.forecast) and self._forecast[0] != self.fingerprint:
            case_nodes.set_prediction(self.results, None, 0)  # Or a damaged file would leave it.
            self._forecast = self.fingerprint, read_forecast(file)
        return self._forecast[1]

    def _search(self) -> SearchOptions:
        settings = self.settings
        if self.library.protocol_file:
            return SearchOptions()
        return SearchOptions(
            exhaustive=settings.exhaustive,
            computed=settings.computed,
            only_prescription_gy=settings.only_gy or None,
            only_position=None if settings.only_position == ANY else settings.only_position,
            only_technique=None if settings.only_technique == ANY else settings.only_technique,
        )

    def _set_added(self, texts: list[str]) -> None:
        self._added = AddedObjectives(self.patient.digest(), texts)

    def _unreviewed(self) -> MatchResult | None:
        file = self.result.file if self.result else None
        if self._read[0] != (key := fingerprints.of_path(file)):
            self._read = key, None
            with suppress(InputError):
                self._read = key, read_match(file) if file else None
        return self._read[1]

    def _require_done(self) -> MatchResult:
        fingerprints.forget_paths()
        if not (self.done and (match := self.reviewed)):
            raise InputError(_("There is no match, or it is out of date: match the patient."))
        return match

    def _row(self, case_id: str) -> RankedCase:
        rows = {row.case: row for row in self.shortlist}
        if case_id not in rows:
            message = _("{case} is not among the top matches: choose one of those.")
            raise InputError(message.format(case=case_id))
        return rows[case_id]

    def _current_decisions(self, match: MatchResult) -> ReviewDecisions:
        basis = self.patient.digest()

        def current(store: Decisions, keys: list[str]) -> dict[str, Decision]:
            return {key: each for key in keys if (each := store.get(key, basis)) and not each.stale}

        cases = current(self._decisions, [each.case for each in match.evidence.candidates])
        overrides = current(self._overrides, [each.key for each in match.objectives])
        return ReviewDecisions(
            rejected={case: d.comment for case, d in cases.items() if d.verdict == REJECTED},
            pinned={case: d.comment for case, d in cases.items() if d.verdict == PINNED},
            overrides={key: float(each.verdict) for key, each in overrides.items()},
            rule=RULES.get(self.settings.rule, "default"),  # Version 0.1 named it otherwise.
            combined=self.settings.choose_matches != BY_ORGAN,
            added=tuple(self.added),
        )

    def _withdraw_refused(self, match: MatchResult, decisions: ReviewDecisions) -> bool:
        """Withdraw what the protocol now forbids. Returns whether there was anything."""
        refusals = []
        for text in decisions.added:
            try:
                review(match, added=[text])
            except InputError as error:
                self._set_added([other for other in self.added if other != text])
                refusals.append(_("Your objective was withdrawn. {why}").format(why=error))
        for key, value in decisions.overrides.items():
            try:
                review(match, overrides={key: value})
            except InputError as error:
                self._overrides.withdraw(key)
                refusals.append(_("Your value was withdrawn. {why}").format(why=error))
        if refusals:
            self.problem = Problem(" ".join(refusals))
            logging.getLogger(__name__).warning(self.problem)  # For the Python console.
        return bool(refusals)
