"""Browse a library's cases, and audit them."""

from slicer.i18n import tr as _

from anatomyrt.slicer_support.gui.form import Form
from anatomyrt.slicer_support.gui.step import Step
from anatomyrt.slicer_support.gui.widgets import open_file
from anatomyrt.slicer_support.logic.jobs import Job
from anatomyrt.slicer_support.logic.settings import required
from anatomyrt.synthetic import PHANTOM_NOTE
from anatomyrt.workflows.planning.library import StoredPlan
from KnowledgePlanningLib.logic import KnowledgePlanningLogic
from KnowledgePlanningLib.logic.cases import CasesStage
from KnowledgePlanningLib.logic.library import flag_texts
from KnowledgePlanningLib.logic.settings import PlanningSettings as S

COLUMNS = [
    _("Case"),
    _("Gy"),
    _("Fractions"),
    _("Position"),
    _("Technique"),
    _("Flags"),
]
MAX_ROWS = 300  # More would make typing under Find slow.


class CasesStep(Step[KnowledgePlanningLogic, CasesStage]):
    def build(self, form: Form) -> None:
        tip = _("Part of a case's id or flags. The table shows the first {count} that fit.")
        form.text(S.find_case, _("Find"), tip.format(count=MAX_ROWS))
        self._table = form.table("cases", COLUMNS, _("Select a case to see it."), max_rows=6)
        self._table.on_select(
            lambda row: self.attempt(lambda: self.stage.select(self._listed()[row].case))
        )
        self._details = form.note("case_details")
        tip = _("Tick this to allow removing, which cannot be undone.")
        form.check(S.allow_removal, _("Allow removing cases"), tip)
        audit = _("Predict each case from the others, and list outliers and plans to improve.")
        replan = _("Replan each case, and keep a better plan beside the original, marked computed.")
        form.row(
            form.button("audit", _("Audit"), audit, self._audit),
            form.button("improve", _("Replan all"), replan, self.stage.replan),
            form.button("remove_case", _("Remove case"), _("The selected one."), self._remove),
        )

    def blocker(self, button: str) -> str:
        if button == "remove_case" and not (self._selected() and self.logic.settings.allow_removal):
            return _("Select a case, and allow removing.")
        return self.stage.missing()

    def refresh(self) -> None:
        cases, case = self._listed(), self._selected()
        self._table.show(
            [_row(each) for each in cases],
            ["warn" if each.flags else "muted" if each.original else "" for each in cases],
        )
        self._table.highlight(cases.index(case) if case else None)
        lines = [f"{', '.join(case.names)}.", *case.notes] if case else [self.stage.missing()]
        if case:
            lines = [*flag_texts(case.flags), *lines, *[PHANTOM_NOTE] * case.synthetic]
        self._details.show(" ".join(lines))

    def _listed(self) -> list[StoredPlan]:
        wanted, cases = self.logic.settings.find_case.strip().casefold(), self.logic.library.cases
        return [c for c in cases if wanted in " ".join([c.case, *c.flags]).casefold()][:MAX_ROWS]

    def _selected(self) -> StoredPlan | None:
        """By id, so that the case to remove is the one on show, however the list changes."""
        shown = self.stage.shown
        return next((case for case in self._listed() if shown and case.case == shown.case), None)

    def _remove(self) -> Job[None]:
        return self.stage.remove(required(self._selected(), _("The case")).case)

    def _audit(self) -> Job[None]:
        open_file((yield from self.stage.audit()))


def _row(case: StoredPlan) -> list[object]:
    doses = "/".join(f"{gy:g}" for gy in case.prescription_gy.values())
    return [case.case, doses, case.fractions, case.position, case.technique, " ".join(case.flags)]
