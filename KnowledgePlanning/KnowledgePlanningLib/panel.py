"""The panel: a step for each stage of the Logic, which groups them by task."""

from anatomyrt.slicer_support.gui.panel import Panel
from KnowledgePlanningLib.logic import KnowledgePlanningLogic
from KnowledgePlanningLib.steps.accepted import AcceptStep
from KnowledgePlanningLib.steps.cases import CasesStep
from KnowledgePlanningLib.steps.check import CheckStep
from KnowledgePlanningLib.steps.export import ExportStep
from KnowledgePlanningLib.steps.library import LibraryStep
from KnowledgePlanningLib.steps.library_import import ImportStep
from KnowledgePlanningLib.steps.linac import LinacStep
from KnowledgePlanningLib.steps.match import MatchStep
from KnowledgePlanningLib.steps.patient import PatientStep
from KnowledgePlanningLib.steps.plan import PlanStep
from KnowledgePlanningLib.steps.recalculation import RecalculationStep
from KnowledgePlanningLib.steps.view_controls import ViewControls


def create_panel() -> Panel[KnowledgePlanningLogic]:
    logic = KnowledgePlanningLogic()
    return Panel(
        logic,
        [
            (ViewControls, logic.view),
            (LibraryStep, logic.library),
            (PatientStep, logic.patient),
            (MatchStep, logic.matches),
            (PlanStep, logic.plan),
            (ExportStep, logic.exported),
            (CheckStep, logic.checked),
            (RecalculationStep, logic.recalculation),
            (LinacStep, logic.linac),
            (ImportStep, logic.imported),
            (CasesStep, logic.cases),
            (AcceptStep, logic.accepted),
        ],
    )
