"""Goals and their verdicts in words, for the automatic plan and for a checked one."""

from slicer.i18n import tr as _

from anatomyrt.planning.autoplan.result import PlanResult
from anatomyrt.planning.check import CheckResult
from anatomyrt.planning.verdicts import FAILED, NOT_JUDGED, PASSED, VARIATION, JudgedGoal, headline
from KnowledgePlanningLib.steps.objective_table import aim, amount

TINTS = {FAILED: "bad", NOT_JUDGED: "warn", VARIATION: "warn", PASSED: "good"}
"""Worst first."""
MARKS = {
    PASSED: " ✓",
    VARIATION: " " + _("variation"),
    FAILED: " ✗",
    NOT_JUDGED: " " + _("not judged"),
    None: "",
}
DONE_MARKS = {"good": "✓", "warn": _("(see the notes)"), "bad": _("(fails a hard limit)")}
"""By the tint of a `judgement`."""
MAX_FINDINGS = 2  # The table below them has the rest.


def goal_cells(goal: JudgedGoal) -> list[str]:
    """The structure, the goal, and the plan's value with its verdict."""
    text = f"{aim(goal)} {goal.value:g} {goal.unit}".strip()
    if goal.variation is not None:
        text = _("{goal}, or {variation:g}").format(goal=text, variation=goal.variation)
    if goal.hard:
        text = _("{goal} (hard)").format(goal=text)
    return [goal.structure, text, marked(goal.achieved, goal.unit, goal.outcome)]


def marked(value: float | None, unit: str, verdict: str | None) -> str:
    shown = "" if value is None and verdict else amount(value, unit)
    return (shown + MARKS[verdict]).strip()


def judgement(title: str, judged: PlanResult | CheckResult, *more: str) -> tuple[str, str]:
    """A text and its tint. Green is for a plan with no finding or warning."""
    findings = judged.findings[:MAX_FINDINGS]
    if rest := len(judged.findings) - len(findings):
        findings.append(_("The table has {count} more.").format(count=rest))
    lines = [f"{title}. {headline(judged)}", *findings, *judged.warnings]
    if judged.hard_limits == NOT_JUDGED:
        lines.append(_("If a limit does not apply, list it under the patient's “Not applicable”."))
    tint = "warn" if judged.findings or judged.warnings or judged.assumed else "good"
    return "\n".join([*lines, *more]), "bad" if judged.hard_limits == FAILED else tint
