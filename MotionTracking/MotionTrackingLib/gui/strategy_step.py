"""Strategies side by side, which follow the errors and gates as typed."""

import qt
from slicer.i18n import tr as _

from anatomyrt.motion.management.results import ItvComparison, Strategy
from anatomyrt.motion.management.strategies import AMPLITUDE_GATING, PHASE_GATING
from anatomyrt.motion.results import split_notes
from anatomyrt.slicer_support.gui.form import Form
from anatomyrt.verdicts import FAILED
from MotionTrackingLib.gui.motion_step import MotionStep, by_axis
from MotionTrackingLib.logic.settings import MotionSettings
from MotionTrackingLib.logic.strategies import StrategyStage

COLUMNS = (
    _("Strategy"),
    _("PTV\n(cc)"),
    _("Lung in\nPTV (cc)"),
    _("Motion\n(mm)"),
    _("Duty\ncycle"),
)
DRAWN_COLUMNS = (_("Drawn"), _("Volume (cc)"), _("Our ITV (cc)"), _("Misses (cc)"), _("By (mm)"))
TYPING_MS = 200
"""The pause in typing after which the table follows."""


class StrategyStep(MotionStep[StrategyStage]):
    shares_settings, main_button = True, "run"

    def build(self, form: Form) -> None:
        self._typing = qt.QTimer()
        self._typing.setSingleShot(True)
        self._typing.connect("timeout()", self._update)
        tip = _("Follow each target through the phases, and make its ITV. No model is needed.")
        self._run = form.group("running")
        self._run.row(self._run.button("run", _("Compare"), tip, self.logic.compare.job))
        self._alarm = form.note("alarm")
        tip = _(
            "Click a row to choose it and see its PTV. Motion is that of the target's centre while "
            "the beam is on."
        )
        self._table = form.table("table", COLUMNS, tip, max_rows=4)
        self._table.on_select(self._choose)
        self._chosen = form.note("chosen")
        tip = _(
            "The physician's IGTV (green) against our ITV. Click to see what it misses (magenta)."
        )
        self._drawn = form.table("drawn", DRAWN_COLUMNS, tip, max_rows=2)
        self._drawn.on_visit(self._go_to_missed)
        self._add_settings(form)
        self._notes = form.note("notes")
        self._add_advanced(form.folded(_("Advanced"), key="advanced"))

    def _add_settings(self, form: Form) -> None:
        """A gate's setting is shown while that gate is chosen."""
        settings = MotionSettings
        tip = _("The phases at which the beam goes on and off, such as 30-70.")
        gate = form.when(settings.strategy, PHASE_GATING)
        gate.text(settings.phase_gate, _("Phase gate (%)"), tip, _("End-exhale ± 20"))
        tip = _("The beam is on below this share of the breath's depth.")
        gate = form.when(settings.strategy, AMPLITUDE_GATING)
        gate.number(settings.amplitude_gate_percent, _("Amplitude gate"), tip, (5, 95), "%")
        one_sd = _("One standard deviation, or three for LR, AP and SI. Use your clinic's own.")
        for setting, label, tip in [
            (
                settings.systematic_mm,
                _("Systematic error (mm)"),
                _("Of the set-up, every day alike."),
            ),
            (settings.random_mm, _("Random error (mm)"), _("Of the set-up, from day to day.")),
            (settings.delineation_mm, _("Delineation error (mm)"), _("Of the target's contour.")),
        ]:
            form.text(setting, label, f"{tip} {one_sd}")

    def _add_advanced(self, form: Form) -> None:
        tip = _("The standard deviation of the dose's fall-off. The default is for lung.")
        form.number(MotionSettings.penumbra_mm, _("Penumbra"), tip, (0, 20), "mm", 1)
        tip = _("The isodose that must cover the target. SBRT is often prescribed to 80%.")
        form.number(MotionSettings.isodose_percent, _("Covering isodose"), tip, (50, 99), "%")
        tip = _("Drawn contours to compare with our ITV, with semicolons between.")
        form.text(MotionSettings.igtvs, _("Drawn IGTVs"), tip, _("Each IGTV and ITV"))

    def refresh(self) -> None:
        stage = self.stage
        if stage.needs_update and not self.panel.busy:
            self._typing.start(TYPING_MS)
        self._run.widget.visible = not stage.is_ready
        table, findings = stage.table, stage.result.findings if stage.result else None
        rows, several = table.rows if table else [], len(stage.motion) > 1
        tint = "" if stage.done else "muted"
        self._table.show([_cells(row, several) for row in rows], [tint] * len(rows))
        shown = next((row for row in stage.chosen if row.target == stage.shown_target), None)
        self._table.highlight(rows.index(shown) if shown else None)
        if table and table.problem:
            self._chosen.show(self.worded(table.problem), "bad")
        else:
            self._chosen.show(_describe(shown) if shown else "")
        self._drawn.show([_drawn_cells(each) for each in findings.comparisons] if findings else [])
        first, rest = split_notes(findings.notes if findings else [])
        said = list(loaded.notes) if (loaded := self.logic.scan.result) else []
        if findings and findings.check.verdict != FAILED:  # Or the check's fold would hide why.
            said += findings.check.notes
        self._alarm.show("\n".join(first), "bad")
        self._notes.show("\n".join(note for note in rest if note not in said), "warn")

    def reset(self) -> None:
        self._typing.stop()

    def _update(self) -> None:
        def update() -> None:
            self.stage.update()
            self.logic.view.redraw()

        self.attempt(update)

    def _choose(self, index: int) -> None:
        row = self.stage.require_rows()[index]
        self.attempt(lambda: self.logic.choose(row.strategy, row.target))

    def _go_to_missed(self, row: int) -> None:
        comparison = self.stage.current.findings.comparisons[row]
        self.attempt(lambda: self.logic.view.show_missed(comparison))


def _cells(row: Strategy, with_target: bool) -> list[str]:
    numbers = (f"{value:.1f}" for value in (row.ptv_cc, row.lung_cc, row.residual_3d_mm))
    return [f"{row.target}: " * with_target + row.label, *numbers, f"{row.duty_cycle:.0%}"]


def _drawn_cells(each: ItvComparison) -> list[str]:
    numbers = each.drawn_cc, each.itv_cc, each.missed_cc, each.missed_by_mm
    return [_("{name} (green)").format(name=each.name), *(f"{value:.1f}" for value in numbers)]


def _describe(row: Strategy) -> str:
    text = _(
        "The PTV (orange) is {name} (blue, {volume:.1f} cc) plus {margins}. The target on this "
        "phase is yellow."
    )
    return text.format(name=row.internal, volume=row.internal_cc, margins=by_axis(row.margin_mm))
