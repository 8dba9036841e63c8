"""The objectives, where each comes from, and the reviewer's overrides."""

from collections.abc import Sequence

from slicer.i18n import tr as _

from anatomyrt.dose.dvh.goals import Criterion
from anatomyrt.formatting import readable
from anatomyrt.planning.matching.result import ReviewedObjective
from anatomyrt.slicer_support.gui.form import Form
from anatomyrt.slicer_support.gui.step import Step
from KnowledgePlanningLib.logic import KnowledgePlanningLogic
from KnowledgePlanningLib.logic.matches import MatchStage
from KnowledgePlanningLib.logic.settings import PlanningSettings as S
from KnowledgePlanningLib.logic.settings import typed_number

COLUMNS = [_("Structure"), _("Aim"), _("Value"), _("Protocol"), _("From"), _("Weight")]
VALUE_COLUMN = 2
EXAMPLE = "Rectum V40Gy <= 30%, weight 20"
SENSES = {"<=": "≤", ">=": "≥", "=": "="}
SOURCES = {
    "protocol": _("protocol"),
    "prediction": _("prediction"),
    "paper": _("best match"),
    "overlap": _("overlap limit"),
    "override": _("you"),
}
TINTS = {"protocol": "", "override": "warn"}


class ObjectiveTable:
    def __init__(self, step: Step[KnowledgePlanningLogic, MatchStage], form: Form) -> None:
        self._matches = step.stage
        self._rows: list[ReviewedObjective] = []
        tip = _("Select one to see its source. Double-click a value to set it; empty it to undo.")
        self._table = form.table("objectives", COLUMNS, tip, max_rows=4)
        self._table.on_select(lambda row: step.attempt(lambda: self._plot(row)))
        self._table.on_edit(
            [VALUE_COLUMN],
            lambda row, column, text: step.attempt(lambda: self._override(row, text)),
        )
        self._details = form.note("objective_details")

    def add_adding(self, form: Form) -> None:
        tip = _("A structure and an aim, with a weight if you wish. Empty its value to remove it.")
        typed = form.text(S.new_objective, "", tip, _("Such as {0}").format(EXAMPLE))
        form.row(typed, form.button("add_objective", _("Add objective"), tip, self._add))

    def show(self, objectives: Sequence[ReviewedObjective]) -> None:
        """The reviewer's own come first, then those that the library can tighten."""
        added = objectives[len(objectives) - len(self._matches.added) :]
        own = {row.key for row in added}
        self._rows = sorted(objectives, key=lambda row: (row.key not in own, row.forced is None))
        self._table.show(
            [
                [
                    *(row.structure, aim(row)),
                    *(amount(row.value, row.unit), amount(row.protocol, row.unit)),
                    *(SOURCES.get(row.source, row.source), f"{row.weight:.3g}"),
                ]
                for row in self._rows
            ],
            [TINTS.get(row.source, "good") for row in self._rows],
        )
        selected = self._table.selected
        notes = [_source(self._rows[selected])] if selected is not None else []
        self._details.show(" ".join(notes or [_source(row) for row in self._rows if row.note][:1]))

    def _plot(self, row: int) -> None:
        self._matches.view.show(structure=self._rows[row].structure)

    def _add(self) -> None:
        settings = self._matches.settings
        self._matches.add(settings.new_objective)
        del settings.new_objective

    def _override(self, row: int, text: str) -> None:
        self._matches.override(self._rows[row].key, typed_number(text) if text.strip() else None)


def aim(row: Criterion) -> str:
    return f"{row.metric.partition('[')[0]} {SENSES[row.sense]}"


def amount(value: float | None, unit: str) -> str:
    if value is None:
        return readable(None)
    return f"{value:.1f} {unit}" if unit else f"{value:.2f}"


def _source(row: ReviewedObjective) -> str:
    cases = ", ".join(
        f"{case} ({amount(row.achieved[case], row.unit)})" if case in row.achieved else case
        for case in row.cases
    )
    matches = _("Matches: {cases}.").format(cases=cases) if cases else ""
    source = SOURCES.get(row.source, row.source)
    text = _("{objective}, from: {source}.").format(
        objective=row.key.partition("[")[0], source=source
    )
    return " ".join(filter(None, [text, matches, row.note]))
