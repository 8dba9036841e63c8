"""Above the steps: the task, and what the views show."""

import qt
from slicer.i18n import tr as _

from anatomyrt.slicer_support.gui.form import Form
from anatomyrt.slicer_support.gui.header import ViewStep
from KnowledgePlanningLib.logic import KnowledgePlanningLogic
from KnowledgePlanningLib.logic.settings import PLANES
from KnowledgePlanningLib.logic.settings import PlanningSettings as S
from KnowledgePlanningLib.logic.view import ALL_STRUCTURES, LABELS, PlanningView

LAYER_CHARACTERS = 7
"""Qt's width for "Recalculated". The structure gets the rest, as its name ends in its side."""


class ViewControls(ViewStep[KnowledgePlanningLogic, PlanningView]):
    def build(self, form: Form) -> None:
        view = self.stage
        self._shown = shown = form.group("view_controls")
        tip = _("What the left view shows. Uncertainty is half the width of the 80% interval.")
        left = shown.choice(S.left, "", tip, view.left_options, view.show, LABELS)
        tip = _("What the right view shows. The lower one shows the right dose less the left.")
        right = shown.choice(S.right, "", tip, view.right_options, view.show, LABELS)
        tip, texts = _("Whose DVHs are plotted."), {ALL_STRUCTURES: _("All DVHs")}
        structure = shown.choice(S.structure, "", tip, view.structures, view.show, texts)
        texts = dict(zip(PLANES, (_("Axial"), _("Sagittal"), _("Coronal")), strict=True))
        plane = shown.choice(S.plane, "", _("The slices' plane."), then=view.show, texts=texts)
        plane.setSizeAdjustPolicy(qt.QComboBox.AdjustToContents)
        structure.setSizePolicy(qt.QSizePolicy.Expanding, qt.QSizePolicy.Fixed)
        for box in (left, right):
            box.minimumContentsLength = LAYER_CHARACTERS
        shown.row(left, right, structure, plane)
        super().build(form)

    def enter(self) -> None:
        if self.stage.layers() and not self.logic.settings.left:  # As in a scene of version 0.1.
            self.stage.show_latest()
        super().enter()

    def refresh(self) -> None:
        super().refresh()
        self._shown.widget.visible = bool(self.stage.layers())
