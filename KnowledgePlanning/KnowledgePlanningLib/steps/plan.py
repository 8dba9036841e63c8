"""Optimise, watch the DVHs converge, and judge the plan beside the clinical one."""

import qt
from slicer.i18n import tr as _

from anatomyrt.formatting import readable
from anatomyrt.planning.autoplan.hot_spots import HotSpot
from anatomyrt.planning.autoplan.result import PlanGoal, PlannedBeam, PlanResult, delivery_text
from anatomyrt.planning.verdicts import FAILED
from anatomyrt.slicer_support.gui.form import Form
from anatomyrt.slicer_support.gui.step import Step
from KnowledgePlanningLib.logic import KnowledgePlanningLogic
from KnowledgePlanningLib.logic.plan import PlanStage, SavedPlan
from KnowledgePlanningLib.logic.settings import IMRT, VMAT
from KnowledgePlanningLib.logic.settings import PlanningSettings as S
from KnowledgePlanningLib.scene.case_nodes import isodose_key
from KnowledgePlanningLib.steps.goal_table import DONE_MARKS, TINTS, goal_cells, judgement, marked
from KnowledgePlanningLib.steps.linac import add_machine_rows
from KnowledgePlanningLib.steps.objective_table import amount
from KnowledgePlanningLib.steps.patient import CONTROLS

COLUMNS = [_("Structure"), _("Goal"), _("Automatic"), _("Clinical")]
BEAM_COLUMNS = [
    _("Gantry (°)"),
    _("Segments"),
    _("MU"),
    _("Time (s)"),
    _("Area (cm²)"),
    _("Edge (1/mm)"),
]
WATCH_MS = 200  # Shorter than a round of the optimiser.


class PlanStep(Step[KnowledgePlanningLogic, PlanStage]):
    main_button = "optimise"
    controls = CONTROLS | {"densities": S.densities}

    def build(self, form: Form) -> None:
        self._watch = qt.QTimer()
        self._watch.connect("timeout()", self._follow_optimiser)
        form.choice(S.technique, _("Technique"), _("Step-and-shoot fields, or arcs."))
        tip = _("A number of full arcs, or each one's gantry angles, as 181:30; 30:181.")
        form.when(S.technique, VMAT).text(S.arcs, _("Arcs"), tip, _("2 full arcs"))
        add_machine_rows(form)
        stage = self.stage
        tip = _("By the reviewed objectives.")
        optimise = form.button("optimise", _("Optimise"), tip, stage.optimise)
        optimise.setSizePolicy(qt.QSizePolicy.Expanding, qt.QSizePolicy.Fixed)
        tip = _("Show the doses as lines, in place of the colour wash.")
        self._lines = form.check(S.isodoses, _("Isodose lines"), tip)
        self._lines.connect("clicked()", self._redraw)
        form.row(optimise, self._lines)
        self._outcome = form.note("plan_outcome")
        tip = _(
            "Select a goal to plot it, and to see why it fails. A second value in a goal is its "
            "acceptable variation."
        )
        self._goals = form.table("goals", COLUMNS, tip, max_rows=4)
        self._goals.on_select(lambda row: self.attempt(lambda: self._plot(row)))
        self._why = form.note("goal_details")
        self._key = form.note("isodose_key")
        self._details = details = form.group("plan_details")
        hot = details.folded(_("Hot spots"), "hot")
        tip = _("Click one to go there. The views draw a white circle round it.")
        self._hot_spots = hot.table(
            "hot_spots", [_("Hot spot in"), _("Highest"), _("Size")], tip, 3
        )
        self._hot_spots.on_visit(lambda row: self.attempt(lambda: stage.show_hot_spot(row)))
        more = details.folded(_("Rings, beams and assumptions"), "details")
        tip = _("Select one to see it in white. All are in the exported structure set.")
        self._made = more.table("made_structures", [_("Structure"), _("Made as")], tip, max_rows=3)
        self._made.on_select(lambda row: self.attempt(lambda: self._show_structure(row)))
        tip = _(
            "Area is that of the apertures, averaged by MU. Edge is their leaves' exposed sides "
            "over that area: the higher, the more complex."
        )
        self._beams = more.table("beams", BEAM_COLUMNS, tip, max_rows=3)
        self._notes = more.note("plan_notes")
        options = form.folded(_("Options"), "options")
        tip = _("Electron densities relative to water, for contours such as implants: Hip_L=3.7.")
        options.text(S.densities, _("Densities"), tip, _("from the CT and the structure set"))
        tip = _("For each beam, at most.")
        options.when(S.technique, IMRT).number(S.segments, _("Segments"), tip, (1, 40))
        tip = _(
            "Once coverage and hard limits hold, lower the organs' doses beyond their objectives."
        )
        options.check(S.spare_organs, _("Spare the organs further"), tip)

    def done_mark(self) -> str:
        return DONE_MARKS[_plan_outcome(self.stage.current)[1]]

    def refresh(self) -> None:
        stage = self.stage
        if stage.progress_file and not self._watch.active:
            self._watch.start(WATCH_MS)
        plan, stale = stage.result, stage.stale
        goals = _worst_first(plan) if plan else []
        compared = any(goal.clinical_verdict for goal in goals)
        self._goals.set_columns(COLUMNS if compared else COLUMNS[:-1])
        self._goals.show(
            [
                goal_cells(g) + [marked(g.clinical, g.unit, g.clinical_verdict)] * compared
                for g in goals
            ],
            ["muted" if stale else _tints(goal) for goal in goals],
        )
        plan = None if stale else plan
        self._outcome.show(*_plan_outcome(plan) if plan else ("",))
        self._why.show(_why(goals, self._goals.selected) if plan else "")
        self._hot_spots.show([*map(_hot_spot_row, plan.hot_spots)] if plan else [])
        has_lines = stage.result and self.logic.settings.isodoses
        self._key.show(isodose_key(list(stage.isodoses_gy)) if has_lines else "")
        self._details.widget.visible, self._lines.visible = bool(plan), bool(stage.result)
        self._made.show([*plan.made_structures.items()] if plan else [])
        self._beams.show([*map(_beam_row, plan.beams)] if plan else [])
        self._notes.show(_notes(plan) if plan else "")

    def reset(self) -> None:
        self._watch.stop()

    def _follow_optimiser(self) -> None:
        if self.stage.progress_file:
            self.stage.show_latest_round()
        else:
            self._watch.stop()
            self.logic.view.show()

    def _redraw(self) -> None:
        self.attempt(self.stage.show)

    def _plot(self, row: int) -> None:
        self.stage.show(_worst_first(self.stage.current)[row].structure)

    def _show_structure(self, row: int) -> None:
        self.stage.show_structure(list(self.stage.current.made_structures)[row])


def _worst_first(plan: PlanResult) -> list[PlanGoal]:
    """By the automatic plan's verdict, and then by the clinical plan's."""
    rank = [*TINTS, None].index
    return sorted(plan.goals, key=lambda g: (rank(g.outcome), rank(g.clinical_verdict), not g.hard))


def _tints(goal: PlanGoal) -> list[str]:
    """The clinical plan's verdict colours its own cell alone."""
    return [*[TINTS[goal.outcome]] * (len(COLUMNS) - 1), TINTS.get(goal.clinical_verdict or "", "")]


def _hot_spot_row(spot: HotSpot) -> list[str]:
    is_plain = spot.in_target or not spot.structures
    place = spot.place if is_plain else _("{place}, off target").format(place=spot.place)
    size = f"{spot.volume_cc:.2f} cc > {spot.threshold_gy:.1f} Gy"
    return [place, amount(spot.dose_gy, "Gy"), size]


def _beam_row(beam: PlannedBeam) -> list[object]:
    gantry = f"{beam.gantry_deg:g}" + ("" if beam.stop_deg is None else f" → {beam.stop_deg:g}")
    seconds = beam.seconds and round(beam.seconds)
    return [gantry, beam.segments, round(beam.mu), seconds, beam.area_cm2, beam.edge_per_mm]


def _plan_outcome(plan: SavedPlan) -> tuple[str, str]:
    title = _("{delivery}, on {machine}").format(
        delivery=delivery_text(plan), machine=plan.settings.machine
    )
    if plan.lists_unjudged_goals:
        return judgement(title, plan)
    why = _("An earlier version made it, and left out what it could not judge: optimise again.")
    return f"{title}. {why}", "bad" if plan.hard_limits == FAILED else "warn"


def _why(goals: list[PlanGoal], selected: int | None) -> str:
    """About the selected goal, or else the conflicts of the first that has any."""
    if selected is not None and (reason := goals[selected].reason):
        return reason
    text = _("Why {goal} fails: {why}.")
    conflicts = (
        text.format(goal=f"{goal.structure} {goal.metric}", why="; ".join(goal.conflicts))
        for goal in (goals if selected is None else [goals[selected]])
        if goal.conflicts
    )
    return next(conflicts, "")


def _notes(plan: PlanResult) -> str:
    text = _("{name}: homogeneity {0}, conformity {1}.")
    indices = [
        text.format(readable(each["homogeneity"]), readable(each["conformity"]), name=name)
        for name, each in plan.targets.items()
    ]
    return "\n".join([*indices, *plan.assumptions])
