"""The protocol as a table. Every edit is checked at once, and all mistakes are listed."""

from dataclasses import replace

from slicer.i18n import tr as _

from anatomyrt.io.protocol_table import GoalRow
from anatomyrt.slicer_support.gui.form import Form
from anatomyrt.slicer_support.gui.step import Step
from anatomyrt.slicer_support.logic.settings import required
from KnowledgePlanningLib.logic import KnowledgePlanningLogic
from KnowledgePlanningLib.logic.library import LibraryStage
from KnowledgePlanningLib.logic.settings import PlanningSettings as S

COLUMNS = {
    "structure": _("Structure"),
    "goal": _("Goal"),
    "priority": _("Priority"),
    "variation": _("Variation"),
    "prescription": _("Dose (Gy)"),
    "definition": _("Made as"),
    "weight": _("Weight"),
}
BUTTONS = ("add_row", "remove_row", "save_protocol", "store_protocol")


class ProtocolEditor:
    def __init__(self, step: Step[KnowledgePlanningLogic, LibraryStage], form: Form) -> None:
        self._step, self._library, self._settings = step, step.stage, step.logic.settings
        self._form = form = form.group("protocol_editor")
        self._mistakes = form.note("mistakes")
        tip = _(
            "Double-click a cell to change it. A goal is such as V95% ≥ 98% or D2cc ≤ 6000 cGy, "
            "and its priority Hard, Goal or Objective. A dose makes a target. A structure that "
            "the patient lacks can be made, such as CTV + 7 mm."
        )
        self._table = form.table("protocol_rows", list(COLUMNS.values()), tip, max_rows=5)
        self._table.on_edit(
            range(len(COLUMNS)), lambda r, c, text: step.attempt(lambda: self._edit(r, c, text))
        )
        self._draft = draft = form.group("draft_rows")
        draft.note("draft_note").show(_("Plans use these edits only once they are stored."), "warn")
        tip = _(
            "Goals, objectives and weights may change, but not the targets' doses or the organs."
        )
        store, text = self._library.store_protocol, _("Store the edits in the library")
        draft.row(draft.button("store_protocol", text, tip, store))
        more = form.folded(_("Edit and save"), "edit")
        box = more.number(S.protocol_fractions, _("Fractions"), _("The protocol's."), (0, 99))
        box.connect("valueChanged(double)", lambda value: self._set_fractions(int(value)))
        self._fractions = box
        tip = _("Edits are kept with this scene. Save them as a protocol file for other patients.")
        more.path(S.protocol_copy, _("Save as"), tip, [_("Protocols") + " (*.toml)"])
        more.row(
            more.button("add_row", _("Add a row"), _("Below the selected one."), self._add),
            more.button("remove_row", _("Remove row"), _("The selected one."), self._remove),
            more.button("save_protocol", _("Save"), tip, self._library.save_protocol),
        )
        self._table.on_select(lambda row: step.panel.refresh_soon())

    def blocker(self, button: str) -> str:
        if button == "save_protocol":
            return "" if self._library.done and self._settings.protocol_copy else _("Name a file.")
        if button == "store_protocol":
            draft = self._library.draft
            return "" if draft and draft.file else _("Correct the mistakes.")
        if not self._library.can_edit:
            return _("Open a protocol.")
        return _("Select a row.") if button == "remove_row" and self._table.selected is None else ""

    def refresh(self) -> None:
        table = self._library.table
        self._form.widget.visible = bool(table)
        self._form.widget.enabled = not self._step.panel.busy
        self._fractions.enabled = self._library.can_edit
        self._draft.widget.visible = bool(self._library.draft)
        rows, mistakes = (table.rows, table.mistakes) if table else ([], [])
        wrong = {mistake.row for mistake in mistakes}
        self._table.show(
            [[getattr(row, key) for key in COLUMNS] for row in rows],
            ["bad" if number in wrong else "" for number in range(len(rows))],
        )
        lines = [f"{m.text[0].upper()}{m.text[1:].rstrip('.')}." for m in mistakes]
        self._mistakes.show("\n".join(lines and [_("Correct these in the table:"), *lines]), "bad")

    @property
    def _rows(self) -> list[GoalRow]:
        return list(required(self._library.table, _("The protocol")).rows)

    def _edit(self, row: int, column: int, text: str) -> None:
        rows = self._rows
        rows[row] = replace(rows[row], **{list(COLUMNS)[column]: text.strip()})
        self._library.edit(rows)

    def _set_fractions(self, count: int) -> None:
        if self._step.panel.controls.takes_input:
            self._step.attempt(lambda: self._library.edit(self._rows, count))

    def _add(self) -> None:
        rows, selected = self._rows, self._table.selected
        place = len(rows) if selected is None else selected + 1
        rows.insert(place, GoalRow("" if selected is None else rows[selected].structure))
        self._library.edit(rows)
        self.refresh()
        self._table.highlight(place)

    def _remove(self) -> None:
        rows = self._rows
        del rows[required(self._table.selected, _("The row"))]
        self._library.edit(rows)
