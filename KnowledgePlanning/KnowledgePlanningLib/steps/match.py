"""Match the patient, go through the matches, and settle the objectives."""

from collections.abc import Callable

import qt
from slicer.i18n import tr as _

from anatomyrt.planning.matching.result import MatchResult, RankedCase
from anatomyrt.slicer_support.gui.form import Form
from anatomyrt.slicer_support.gui.step import Step
from anatomyrt.slicer_support.logic.settings import required
from KnowledgePlanningLib.logic import KnowledgePlanningLogic
from KnowledgePlanningLib.logic.library import flag_texts
from KnowledgePlanningLib.logic.matches import PINNED, REJECTED, MatchStage
from KnowledgePlanningLib.logic.settings import ALL_ORGANS, ANY, BY_ORGAN, RULES
from KnowledgePlanningLib.logic.settings import PlanningSettings as S
from KnowledgePlanningLib.steps.objective_table import ObjectiveTable
from KnowledgePlanningLib.steps.patient import CONTROLS

DECISIONS = {
    "reject": (REJECTED, "R", _("Reject"), _("Base no prediction or objective on this match.")),
    "pin": (PINNED, "P", _("Pin"), _("Always base them on this match.")),
    "undo": ("", "U", _("Undo"), _("Withdraw your decision on this match.")),
}
STATUSES = {
    REJECTED: (_("rejected"), "bad"),
    PINNED: (_("pinned"), "good"),
    "flagged": (_("flagged"), "warn"),
    "used": (_("used"), ""),
    "": ("", ""),
}
OBJECTIVES = {
    "default": _("From the predicted DVHs"),
    "mimic": _("Mimic the predicted 3D dose"),
    "paper": _("From the best of three matches"),
    "protocol": _("From the protocol alone"),
}


class MatchStep(Step[KnowledgePlanningLogic, MatchStage]):
    main_button, controls = "match", CONTROLS

    def build(self, form: Form) -> None:
        stage = self.stage
        tip = _("Derive the objectives from the goals, and from a library's closest anatomies.")
        self._match = form.button("match", _("Match and predict"), tip, stage.find)
        self._verdict = form.note("verdict")
        self._verdict.widget.setSizePolicy(qt.QSizePolicy.Expanding, qt.QSizePolicy.Preferred)
        form.row(self._verdict.widget, self._match)
        self._warnings = form.note("match_warnings")
        self._review = form.group("review")
        self._matches = body = self._review.group("match_rows")
        tip = _(
            "The past patients most like this one. Select one to see it. The numbers are the "
            "structures' overlap (Dice), from 0 to 1. Keys: R rejects, P pins, U undoes."
        )
        self._table = body.table("matches", [_("Match")], tip, max_rows=4)
        self._table.on_select(
            lambda row: self.attempt(lambda: stage.select(stage.shortlist[row].case))
        )
        self._details = body.note("match_details")
        tip = _("Why you reject or pin this match. It goes in the report.")
        controls = [body.text(S.reason, "", tip, _("Reason"))]
        for name, (verdict, key, text, tip) in DECISIONS.items():
            controls.append(body.button(name, text, f"{tip} ({key})", self._decider(verdict)))
            self._table.on_key(key, controls[-1].click)
        body.row(*controls)
        tip = _("Where the organs' objectives come from. None is ever looser than the protocol's.")
        texts = {stored: OBJECTIVES[rule] for stored, rule in RULES.items()}
        body.choice(S.rule, _("Objectives"), tip, texts=texts)
        self._objectives = ObjectiveTable(self, self._review)
        more = form.folded(_("More objectives, and the search"), "more")
        self._adding, self._search = more.group("adding_rows"), more.group("search_rows")
        self._objectives.add_adding(self._adding)
        self._build_search(self._search)

    def _build_search(self, form: Form) -> None:
        tip = _("Choose the matches organ by organ, or by their overlap over all organs together.")
        texts = {BY_ORGAN: _("By organ"), ALL_ORGANS: _("Over all organs")}
        form.choice(S.choose_matches, _("Choose"), tip, then=self.logic.view.show, texts=texts)
        tip, texts = _("Compare only with plans of this highest dose."), {ANY: _("Any")}
        form.number(S.only_gy, _("Prescription"), tip, (0, 200), "Gy", 1, unset=texts[ANY])
        tip = _("Compare only with these.")
        form.choice(S.only_position, _("Position"), tip, texts=texts)
        form.choice(S.only_technique, _("Technique"), tip, texts=texts)
        tip = _("Let plans that this software computed stand in for the library's originals.")
        computed = form.check(S.computed, _("Count computed plans"), tip)
        tip = _("Register every case in full. Slower.")
        form.row(computed, form.check(S.exhaustive, _("Search exhaustively"), tip))

    def blocker(self, button: str) -> str:
        if button == "add_objective":
            return "" if self.logic.settings.new_objective.strip() else _("Type an objective.")
        can_decide = button == "match" or (self.stage.done and self.stage.selected)
        return "" if can_decide else _("Select a match.")

    def refresh(self) -> None:
        stage, match = self.stage, self.stage.reviewed
        has_library = not self.logic.library.protocol_file
        first = _("Match and predict") if has_library else _("Derive the objectives")
        self._match.text = _("Run again") if match else first
        self._search.widget.visible = has_library
        self._matches.widget.visible = bool(match and match.library)
        self._review.widget.visible = bool(match)
        for group in (self._review, self._adding):
            group.widget.enabled = stage.done and not self.panel.busy
        if not match:
            self._warnings.show("")
            self._verdict.show("")
            return
        changes = [self.worded(change)] if (change := stage.library_change) else []
        self._warnings.show("\n".join([*changes, *match.warnings]), "warn")
        self._verdict.show(*self._judged(match))
        self._show_ranking(match)
        self._objectives.show(match.objectives)

    def _judged(self, match: MatchResult) -> tuple[str, str]:
        stage, lines = self.stage, [match.verdict]
        if not match.library:
            return match.verdict, "muted"
        if not match.adequate:
            lines.append(_("The objectives are the protocol's."))
        else:
            lines += [stage.no_dose, *(stage.dose_notes or [])]
        if match.review.rule == "paper":
            lines += match.paper_notes()
        tint = "muted" if stage.stale else "good" if match.adequate else "bad"
        return " ".join(filter(None, lines)), tint

    def _show_ranking(self, match: MatchResult) -> None:
        others = (name for row in match.ranking[:1] for name in row.organ_dice)
        organs, rows, tints = [*dict.fromkeys([*match.evidence.personalised, *others])], [], []
        shortlist, selected = self.stage.shortlist, self.stage.selected
        outdated = self.stage.outdated_decisions()
        for row in shortlist:
            used = any(row.case in each.cases for each in match.objectives)
            status, tint = STATUSES[
                row.decision or ("used" if used else "flagged" * bool(row.flags))
            ]
            if row.case in outdated:
                former = STATUSES[outdated[row.case]][0]
                status, tint = _("was {status} (out of date)").format(status=former), "warn"
            rows.append([row.case, status, row.dice, *map(row.organ_dice.get, organs)])
            tints.append(tint)
        self._table.set_columns([_("Match"), _("Status"), _("Target"), *organs])
        self._table.show(rows, tints)
        self._table.highlight(shortlist.index(selected) if selected else None)
        self._details.show(
            _describe(selected, max(match.prescription_gy.values())) if selected else ""
        )

    def _decider(self, verdict: str) -> Callable[[], object]:
        return lambda: self.stage.decide(
            required(self.stage.selected, _("The match")).case, verdict, self.logic.settings.reason
        )


def _describe(row: RankedCase, patient_gy: float) -> str:
    text = _("Numbers are overlaps (Dice). This match: {gy:g} Gy in {count} fractions.")
    lines = [text.format(gy=row.prescription_gy, count=row.fractions)]
    if row.prescription_gy != patient_gy:
        lines.append(_("Shown scaled to {gy:g} Gy.").format(gy=patient_gy))
    return " ".join([*lines, *flag_texts(row.flags)])
