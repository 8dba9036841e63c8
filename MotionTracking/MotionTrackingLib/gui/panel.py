"""The panel: a step for each stage of the Logic. Only the chosen task's steps are shown."""

from anatomyrt.slicer_support.gui.panel import Panel
from MotionTrackingLib.gui.build_step import BuildStep
from MotionTrackingLib.gui.check_step import CheckStep
from MotionTrackingLib.gui.day_step import DayStep
from MotionTrackingLib.gui.dose_step import DoseStep
from MotionTrackingLib.gui.export_steps import (
    DecisionStep,
    ImagesStep,
    ModelExportStep,
    RecordingStep,
)
from MotionTrackingLib.gui.live_step import LiveStep
from MotionTrackingLib.gui.load_step import LoadStep
from MotionTrackingLib.gui.review_step import ReviewStep
from MotionTrackingLib.gui.strategy_step import StrategyStep
from MotionTrackingLib.gui.view_controls import ViewControls
from MotionTrackingLib.logic import MotionTrackingLogic


def create_panel() -> Panel[MotionTrackingLogic]:
    logic = MotionTrackingLogic()
    return Panel(
        logic,
        [
            (ViewControls, logic.view),
            (LoadStep, logic.scan),
            (BuildStep, logic.modelling),
            (ReviewStep, logic.review),
            (ModelExportStep, logic.exporting),
            (CheckStep, logic.checking),
            (StrategyStep, logic.strategies),
            (DecisionStep, logic.decision),
            (ImagesStep, logic.images),
            (DoseStep, logic.dose),
            (DayStep, logic.day),
            (LiveStep, logic.tracking),
            (RecordingStep, logic.recording),
        ],
    )
