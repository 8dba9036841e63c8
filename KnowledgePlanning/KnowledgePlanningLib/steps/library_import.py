"""Adding plans to the library: what went in, what did not and why, and questions about names."""

from typing import ClassVar

from slicer.i18n import tr as _

from anatomyrt.errors import Hint, Problem
from anatomyrt.slicer_support.gui.form import Form
from anatomyrt.slicer_support.gui.inspection import InspectionTable
from anatomyrt.slicer_support.gui.step import Step
from anatomyrt.workflows.planning.library import Rejection
from KnowledgePlanningLib.logic import KnowledgePlanningLogic
from KnowledgePlanningLib.logic.library_import import NO_ROLE, ImportStage, LastImport
from KnowledgePlanningLib.logic.settings import FROM_FILE
from KnowledgePlanningLib.logic.settings import PlanningSettings as S

ANSWER_COLUMN = 2


class ImportStep(Step[KnowledgePlanningLogic, ImportStage]):
    main_button = "add_plans"
    controls: ClassVar = {
        "prescription_gy": S.plans_prescription,
        "fractions": S.plans_fractions,
        "names": S.not_targets,
        "replace": _("by removing it first under “Browse and audit”"),
        "relative_gy": _("on the command line"),
    }

    def build(self, form: Form) -> None:
        tip = _("Planning system exports or case folders, as they are, for any number of patients.")
        form.path(S.plans_folder, _("Folder"), tip)
        tip = _("The targets, organs, objectives and beams. An existing library keeps its own.")
        self._protocol = first = form.group("first_protocol")
        first.choice(S.protocol, _("Protocol"), tip, texts={FROM_FILE: _("From a file")})
        files = [_("Protocols") + " (*.toml)"]
        first.when(S.protocol, FROM_FILE).path(S.protocol_file, _("Protocol file"), tip, files)
        add, inspect = self.logic.add_plans.job, self.stage.inspect
        form.row(
            form.button("add_plans", _("Add plans"), _("Those already in it are kept."), add),
            form.button("inspect_plans", _("Inspect"), _("List the files; add nothing."), inspect),
        )
        self._outcome = form.note("import_outcome")
        columns = [_("Not added"), _("Why")]
        self._rejected = form.table("rejected", columns, _("Hover to read in full."), 3)
        tip = _("Type the role, or “{no}”, and add the plans again. The library remembers.")
        columns = [_("Name"), _("Possible roles"), _("Your answer")]
        self._questions = form.table("questions", columns, tip.format(no=NO_ROLE), 3)
        self._questions.on_edit([ANSWER_COLUMN], self._answer)
        self._files = InspectionTable(form, "plan_files")
        stated = form.folded(_("Prescription and targets"), "stated")
        tip = _("Replaces every plan's own: a dose in Gy, or each target's, as PTV1=70; PTV2=56.")
        stated.text(S.plans_prescription, _("Prescription"), tip, _("from each plan"))
        tip = _("Replaces every plan's own.")
        stated.number(S.plans_fractions, _("Fractions"), tip, (0, 99), unset=_("from each plan"))
        tip = _("Names, with semicolons between, that look like targets but have no prescription.")
        stated.text(S.not_targets, _("Not targets"), tip)

    def blocker(self, button: str) -> str:
        return self.stage.missing()

    def refresh(self) -> None:
        last, answers = self.stage.last_import or LastImport("", []), self.stage.answers or {}
        self._protocol.widget.visible = not self.logic.library.done
        self._outcome.show(last.summary, "warn" if last.rejected else "good")
        self._rejected.show([[row.case, self._why(row)] for row in last.rejected])
        asked, self._asked = last.questions.items(), list(last.questions)
        self._questions.show([[n, " / ".join(roles), answers.get(n, "")] for n, roles in asked])
        self._files.show(self.stage.inspected or [])

    def _why(self, row: Rejection) -> str:
        if row.questions and row.problem.hints:
            answer = Problem(row.problem.cause, (Hint(_("answer"), "names"),))
            return answer.worded(lambda hint: _("in the table of names, and add the plans again"))
        return self.worded(row.problem)

    def _answer(self, row: int, column: int, text: str) -> None:
        self.stage.answer({self._asked[row]: text})
