"""Validate the model, and accept or reject each tracked contour by eye."""

from slicer.i18n import tr as _

from anatomyrt.motion.correlation import DEFAULT_VARIANT
from anatomyrt.motion.validation.leave_one_out import NO_MOTION
from anatomyrt.motion.validation.results import JudgedContour
from anatomyrt.slicer_support.gui.form import Form
from anatomyrt.slicer_support.gui.table import VERDICT_TINTS
from anatomyrt.slicer_support.state import Decision
from anatomyrt.verdicts import PASSED
from MotionTrackingLib.gui.motion_step import MotionStep
from MotionTrackingLib.logic.review import ACCEPTED, REJECTED, ReviewStage
from MotionTrackingLib.logic.settings import TRACKING, MotionSettings

COLUMNS = (
    _("Structure"),
    _("Phase"),
    _("Centre\n(mm)"),
    _("Dice"),
    _("Hausdorff\n(mm)"),
    _("Check"),
    _("Decision"),
)
CHECKS = {True: _("pass"), False: _("FAIL"), None: _("not judged")}
DECISIONS = {ACCEPTED: _("accepted"), REJECTED: _("rejected")}


class ReviewStep(MotionStep[ReviewStage]):
    main_button = "validate"

    def build(self, form: Form) -> None:
        tip = _("Track each phase from its skin alone, with a model built without that phase.")
        form.row(form.button("validate", _("Validate"), tip, self.logic.validate.job))
        self._summary = form.note("review_summary")
        self._review = review = form.group("review_controls")
        tip = _("Tumour first, worst first. Click a row for its worst spot. A accepts, R rejects.")
        self._table = review.table("scores", COLUMNS, tip, max_rows=5)
        self._table.on_visit(self._go_to)
        self._table.on_key("A", lambda: self.buttons["accept"].click())
        self._table.on_key("R", lambda: self.buttons["reject"].click())
        tip = _("Kept with your next decision.")
        review.text(MotionSettings.comment, _("Comment"), tip, _("Optional"))
        go_on = _("Then go on to the next row.")
        rest = _("Accept every contour that is within tolerance and not yet decided.")
        review.row(
            review.button("accept", _("Accept (A)"), go_on, lambda: self._decide(ACCEPTED)),
            review.button("reject", _("Reject (R)"), go_on, lambda: self._decide(REJECTED)),
            review.button(
                "accept_passing", _("Accept all that pass"), rest, self.logic.accept_passing
            ),
        )
        self._add_options(review.folded(_("Tolerances and research"), key="options"))

    def _add_options(self, form: Form) -> None:
        settings, centre = MotionSettings, (_("Passes up to this distance."), (0, 50), "mm", 1)
        dice = _("Passes from this overlap up."), (0, 1), "", 2
        surface = _("Passes up to this greatest surface distance."), (0, 99), "mm", 1
        for label, others, lungs, options in (
            (_("Centre error"), settings.centre_mm, settings.lung_centre_mm, centre),
            (_("Dice"), settings.dice, settings.lung_dice, dice),
            (_("Hausdorff"), settings.hausdorff_mm, settings.lung_hausdorff_mm, surface),
        ):
            boxes = [form.number(each, "", *options) for each in (others, lungs)]
            boxes[1].prefix = _("Lungs") + ": "
            form.row(*boxes, label=label)
        tip = _("For research: the paper's three ways to read the skin. Tracking uses the first.")
        box = form.check(settings.show_variants, _("Plot the three model variants"), tip)
        box.connect("clicked()", lambda: self.attempt(lambda: self.logic.view.show(TRACKING)))

    def done_mark(self) -> str:
        if self.stage.rejected():
            return _("(some rejected)")
        return self.mark_of(self.stage.verdicts.verdict)

    def next_button(self) -> str:
        return "accept" if self.stage.done else self.main_button

    def blocker(self, button: str) -> str:
        if button != "validate" and not self.stage.done:
            return _("Validate first.")
        if button in ("accept", "reject") and self.stage.selected is None:
            return _("Click a row to see its worst spot, then accept or reject it.")
        return ""

    def refresh(self) -> None:
        decided = self.stage.decided()
        self.buttons["validate"].visible = not self.stage.done or self.stage.lacks_baseline
        self._review.widget.visible = bool(decided)
        self._table.show([_cells(*each) for each in decided], [_tint(*each) for each in decided])
        self._table.highlight(self.stage.selected)
        self._summary.show(*self._describe_result() if decided else ("",))

    def _go_to(self, index: int) -> None:
        self.logic.view.show_worst_spot(self.stage.select(index))

    def _decide(self, verdict: str) -> None:
        index, rows = self.stage.selected or 0, self.stage.rows
        self.stage.decide(rows[index], verdict, self.logic.settings.comment)
        if index + 1 < len(rows):
            self._go_to(index + 1)

    def _describe_result(self) -> tuple[str, str]:
        result, rows, verdicts = self.stage.current, self.stage.rows, self.stage.verdicts
        lines = [line.text for line in verdicts.lines if line.verdict != PASSED]
        if passed := [line.structure or "" for line in verdicts.lines if line.verdict == PASSED]:
            lines.append(_("Passed: {names}.").format(names=", ".join(passed)))
        tint = VERDICT_TINTS[verdicts.verdict]
        if self.stage.lacks_baseline:
            lines, tint = [_("Validate again, to compare with assuming no motion.")], "warn"
        if (target := result.structures.get(result.target or "")) and target.means:
            ours, still = (target.means[each].centre_mm for each in (DEFAULT_VARIANT, NO_MOTION))
            text = _("{name} centre: {ours:.1f} mm off on average (no motion: {still:.1f} mm).")
            lines.append(text.format(name=result.target, ours=ours, still=still))
        text = _("{done} of {total} reviewed. Tracked contours are yellow.")
        lines.append(text.format(done=len(self.stage.standing()), total=len(rows)))
        if any(map(_passes_without_motion, rows)):
            lines.append(_("* Assuming no motion passes too."))
        return "\n".join(lines), tint if self.stage.done else "muted"


def _passes_without_motion(row: JudgedContour) -> bool:
    return bool(row.passed and row.reason)


def _tint(row: JudgedContour, decision: Decision | None) -> str:
    if decision and decision.stale:
        return "warn"
    if row.passed is False or (decision and decision.verdict == REJECTED):
        return "bad"
    return "good" if row.is_evidence else ""


def _cells(row: JudgedContour, decision: Decision | None) -> list[str]:
    measures = [
        "–" if value is None else f"{value:.{decimals}f}"
        for value, decimals in ((row.centre_mm, 2), (row.dice, 3), (row.hausdorff_mm, 1))
    ]
    verdict = ""
    if decision:
        verdict = DECISIONS[decision.verdict]
        if decision.stale:
            verdict = _("out of date (was {verdict})").format(verdict=verdict)
        verdict += f": {decision.comment}" if decision.comment else ""
    check = CHECKS[row.passed] + "*" * _passes_without_motion(row)
    return [row.structure, f"{row.phase:g}%", *measures, check, verdict]
