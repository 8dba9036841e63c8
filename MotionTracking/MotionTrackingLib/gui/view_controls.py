"""Above the steps: the task, the play bar, and what the views show."""

from slicer.i18n import tr as _

from anatomyrt.slicer_support.desktop import Node
from anatomyrt.slicer_support.gui import widgets
from anatomyrt.slicer_support.gui.form import Form
from anatomyrt.slicer_support.gui.header import ViewStep
from MotionTrackingLib.logic import MotionTrackingLogic
from MotionTrackingLib.logic.settings import TEXTS, TREAT, MotionSettings
from MotionTrackingLib.logic.view import MotionView


class ViewControls(ViewStep[MotionTrackingLogic, MotionView]):
    def build(self, form: Form) -> None:
        self._attached: Node | None = None
        self._shown = shown = form.group("view_controls")
        tip, view = _("What the slices, the 3D view and the plot show."), self.stage
        shown.choice(MotionSettings.mode, _("Show"), tip, view.modes, view.show, texts=TEXTS)
        self._play_bar = widgets.play_bar()
        for widget in self._play_bar:
            shown.row(widget)
        super().build(form)

    def refresh(self) -> None:
        super().refresh()
        browser = self.logic.scan.browser
        self._shown.widget.visible = bool(browser) and self.logic.settings.task != TREAT
        self._attach(browser)

    def reset(self) -> None:
        super().reset()
        self._attach(None)

    def _attach(self, browser: Node | None) -> None:
        if browser is not self._attached:
            self._attached = browser
            for widget in self._play_bar:
                widget.setMRMLSequenceBrowserNode(browser)
