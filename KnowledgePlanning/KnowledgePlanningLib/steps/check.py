"""Judge a finished plan by the goals and, with a library, by its predicted dose."""

from slicer.i18n import tr as _

from anatomyrt.planning.check import CheckResult
from anatomyrt.planning.prediction.hot_regions import HotRegion
from anatomyrt.planning.verdicts import JudgedGoal, worst_first
from anatomyrt.slicer_support.gui.form import Form
from anatomyrt.slicer_support.gui.step import Step
from anatomyrt.slicer_support.gui.widgets import open_file
from anatomyrt.slicer_support.logic.jobs import Job
from KnowledgePlanningLib.logic import KnowledgePlanningLogic
from KnowledgePlanningLib.logic.accepted import course_text
from KnowledgePlanningLib.logic.check import CheckStage
from KnowledgePlanningLib.logic.settings import PlanningSettings as S
from KnowledgePlanningLib.steps.goal_table import DONE_MARKS, TINTS, goal_cells, judgement
from KnowledgePlanningLib.steps.patient import CONTROLS


class CheckStep(Step[KnowledgePlanningLogic, CheckStage]):
    main_button = "check"
    controls = CONTROLS | {"prescription_gy": S.sum_gy, "fractions": S.sum_fractions}

    def build(self, form: Form) -> None:
        stage = self.stage
        tip = _("Check the sum of all the patient's doses, in place of the one plan.")
        summed = form.check(S.sum_plans, _("With its boost"), tip)
        tip = _("Judge the patient's dose by the goals, and by what the library predicts for her.")
        form.row(
            form.button("check", _("Check"), tip, stage.check),
            form.button("check_report", _("Open a report"), _("With the DVHs."), self._report),
            summed,
        )
        self._sum = total = form.group("sum_rows")
        tip = _("The prescription of both together: a dose in Gy, or as PTV1=70; PTV2=50.")
        total.text(S.sum_gy, _("Total doses"), tip, _("from the plans"))
        tip, unset = _("Of both together."), _("from the plans")
        total.number(S.sum_fractions, _("Total fractions"), tip, (0, 99), unset=unset)
        self._outcome = form.note("check_outcome")
        tip = _("Select a goal to plot it. A second value in a goal is its acceptable variation.")
        columns = [_("Structure"), _("Goal"), _("Plan"), _("Note")]
        self._goals = form.table("checked_goals", columns, tip, max_rows=4)
        self._goals.on_select(
            lambda row: self.attempt(lambda: stage.show(self._listed()[row].structure))
        )
        self._verdict = form.note("hotter_verdict")
        tip = _("Outlined in white. Click one to go to its hottest point. The doses are means.")
        columns = [_("Hotter than predicted in"), _("Size"), _("Plan"), _("Predicted")]
        self._hotter = form.table("hotter", columns, tip, max_rows=3)
        self._hotter.on_visit(lambda row: self.attempt(lambda: stage.show_hotter(row)))

    def blocker(self, button: str) -> str:
        return self.stage.missing()

    def done_mark(self) -> str:
        return DONE_MARKS[_outcome(self.stage.current, self.logic.settings.sum_plans)[1]]

    def refresh(self) -> None:
        is_sum = self.logic.settings.sum_plans
        self._sum.widget.visible = is_sum
        check = self.stage.result if self.stage.done else None
        self._outcome.show(*_outcome(check, is_sum) if check else ("",))
        goals = self._listed()
        rows = [[*goal_cells(goal), goal.reason] for goal in goals]
        self._goals.show(rows, [TINTS[goal.outcome] for goal in goals])
        hotter = (check and check.hotter) or []
        self._verdict.show(check.hotter_verdict if check and not hotter else "")
        self._hotter.show([*map(_hotter_row, hotter)], ["warn"] * len(hotter))

    def _listed(self) -> list[JudgedGoal]:
        return worst_first(self.stage.current.goals) if self.stage.done else []

    def _report(self) -> Job[None]:
        open_file((yield from self.stage.report()))


def _hotter_row(region: HotRegion) -> list[str]:
    doses = [f"{gy:.1f} Gy" for gy in (region.dose_gy, region.predicted_gy)]
    return [region.place, f"{region.volume_cc:.1f} cc", *doses]


def _outcome(check: CheckResult, is_sum: bool) -> tuple[str, str]:
    worse = ", ".join(
        f"{name} {'/'.join(above)}"
        for name, metrics in check.predictions.items()
        if (above := [m.partition("[")[0] for m, row in metrics.items() if row.verdict == "worse"])
    )
    lines = [_("Worse than predicted: {structures}.").format(structures=worse)] if worse else []
    kind = _("Summed course") if is_sum else _("Clinical plan")
    title = f"{kind}, {course_text(check.prescription_gy, check.fractions)}"
    text, tint = judgement(title, check, *lines, check.verdict)
    return text, "warn" if tint == "good" and (worse or check.hotter) else tint
