"""The MotionTracking module of 3D Slicer."""

import sys
from pathlib import Path
from typing import Any

from slicer.i18n import tr as _
from slicer.ScriptedLoadableModule import ScriptedLoadableModule

# In a checkout the package lies one level up; in a built extension it is beside this file.
_checkout = Path(__file__).resolve().parents[1]
if (_checkout / "anatomyrt").is_dir() and str(_checkout) not in sys.path:
    sys.path.insert(0, str(_checkout))

from MotionTrackingLib.layout import LAYOUT  # noqa: E402

from anatomyrt.slicer_support.module import PanelModule, PanelTest, PanelWidget  # noqa: E402


def __getattr__(name: str) -> Any:
    """Gives `MotionTrackingLogic`, whose imports would slow Slicer's start."""
    if name != "MotionTrackingLogic":
        raise AttributeError(name)
    from MotionTrackingLib.logic import MotionTrackingLogic

    return MotionTrackingLogic


class MotionTracking(PanelModule, ScriptedLoadableModule):
    title = _("Motion Tracking")
    help_text = _(
        "From a 4DCT, compares ITV, mid-position and gating, or learns to track the tumour and "
        "lungs from the skin. Choose a <b>Task</b>, and press <b>Load sample</b> to see it work."
    )
    guide, sample = "motion-model", _("Synthetic breathing thorax")
    layout = LAYOUT


class MotionTrackingWidget(PanelWidget):
    def create_panel(self) -> Any:
        from MotionTrackingLib.gui.panel import create_panel

        return create_panel()


class MotionTrackingTest(PanelTest):
    def test_sample_is_tracked_within_tolerance(self) -> None:
        review = self.open_panel("MotionTracking").logic.review
        self.press("load_sample")
        tumour = [row for row in review.rows if row.structure == "GTV"]
        self.assertEqual([row.passed for row in tumour], [True] * 10)
        self.assertGreater(review.results.find("GTV tracked").GetPolyData().GetNumberOfPoints(), 0)
