"""Add an accepted plan to a library, and say what more plans would bring."""

from typing import ClassVar

from slicer.i18n import tr as _

from anatomyrt.slicer_support.gui.form import Form
from anatomyrt.slicer_support.gui.step import Step
from KnowledgePlanningLib.logic import KnowledgePlanningLogic
from KnowledgePlanningLib.logic.accepted import AcceptedPlan, AcceptStage
from KnowledgePlanningLib.logic.library import flag_texts
from KnowledgePlanningLib.logic.settings import PlanningSettings as S
from KnowledgePlanningLib.steps.patient import CONTROLS


class AcceptStep(Step[KnowledgePlanningLogic, AcceptStage]):
    controls: ClassVar = CONTROLS | {"replace": _("by removing it first from the library")}
    free_buttons = ("use_library",)

    def build(self, form: Form) -> None:
        logic, add = self.logic, self.stage.add
        self._patient = form.note("accepted_patient")
        self._new = form.group("new_library_row")
        tip = _("A new file, or a library of this protocol. Left empty, one in your documents.")
        self._new.path(S.new_library, _("Library"), tip, [_("Libraries") + " (*.library)"])
        form.row(
            form.button(
                "accept",
                _("Add the automatic plan"),
                _("The one that was optimised here."),
                lambda: add(False),
            ),
            form.button(
                "accept_clinical",
                _("Add the clinical plan"),
                _("The one that was loaded."),
                lambda: add(True),
            ),
        )
        self._outcome, self._growth = form.note("accepted_outcome"), form.note("growth")
        self._use = use = form.group("use_library_row")
        tip = _("Open it for the next patient. Export this patient's plan first.")
        use.row(
            use.button(
                "use_library",
                _("Take the goals from this library"),
                tip,
                lambda: logic.open_library.job(self.stage.current.library),
            )
        )

    def blocker(self, button: str) -> str:
        if button == "use_library":
            return "" if self.stage.result and not self.panel.busy else _("Add a plan first.")
        return self.stage.lacks(clinical=button == "accept_clinical")

    def refresh(self) -> None:
        library, added = self.logic.library, self.stage.result
        patient = self.logic.patient.result
        text = _("The loaded patient is {id}.")
        self._patient.show(text.format(id=patient.case) if patient else "")
        self._new.widget.visible = not library.is_library
        self._use.widget.visible = bool(added) and not library.is_library
        self._outcome.show(*_outcome(added) if added else ("",))
        grown = library.result if library.is_library or not added else added
        self._growth.show(grown.growth if grown else "")


def _outcome(added: AcceptedPlan) -> tuple[str, str]:
    new = _("{case} ({prescription}) was added to {library}. Plans in it: {total}.")
    known = _("{case} ({prescription}) was already in {library}. Plans in it: {total}.")
    lines = [(new if added.is_new else known).format(**vars(added))]
    lines += flag_texts(added.flags)
    return "\n".join(lines), "warn" if added.flags else "good"
