"""The KnowledgePlanning module of 3D Slicer."""

import sys
from pathlib import Path
from typing import Any

from slicer.i18n import tr as _
from slicer.ScriptedLoadableModule import ScriptedLoadableModule

# In a checkout the package lies one level up; in a built extension it is beside this file.
_checkout = Path(__file__).resolve().parents[1]
if (_checkout / "anatomyrt").is_dir() and str(_checkout) not in sys.path:
    sys.path.insert(0, str(_checkout))

from KnowledgePlanningLib.layout import LAYOUT  # noqa: E402

from anatomyrt.slicer_support.module import PanelModule, PanelTest, PanelWidget  # noqa: E402


class KnowledgePlanning(PanelModule, ScriptedLoadableModule):
    title = _("Knowledge Planning")
    help_text = _(
        "Predicts a patient's dose from past plans of like anatomy, and makes an IMRT or VMAT plan "
        "from that and your goals. Also checks and recalculates finished plans. Press "
        "<b>Load sample</b> to see it work."
    )
    guide, sample = "planning-panel", _("Synthetic cervix plans")
    layout = LAYOUT


def __getattr__(name: str) -> Any:
    """The Logic class is imported when it is first used, so that Slicer starts quickly."""
    if name != "KnowledgePlanningLogic":
        raise AttributeError(name)
    from KnowledgePlanningLib.logic import KnowledgePlanningLogic

    return KnowledgePlanningLogic


class KnowledgePlanningWidget(PanelWidget):
    def create_panel(self) -> Any:
        from KnowledgePlanningLib.panel import create_panel

        return create_panel()


class KnowledgePlanningTest(PanelTest):
    def test_sample_is_matched_and_planned(self) -> None:
        logic = self.open_panel("KnowledgePlanning").logic
        self.press("load_sample")
        self.assertGreater(logic.match().ranking[0].dice, 0.6)
        self.press("optimise")
        self.assertTrue(logic.plan.result.hard_limits_met)
