"""A panel's header. While the module is open, it makes the views follow the Logic's `View`."""

from typing import TypeVar

import qt
from slicer.i18n import tr as _

from anatomyrt.slicer_support import view_guard
from anatomyrt.slicer_support.gui import widgets
from anatomyrt.slicer_support.gui.form import Form
from anatomyrt.slicer_support.gui.step import Step
from anatomyrt.slicer_support.layouts import SHARED_SLICES
from anatomyrt.slicer_support.logic.module import TASK, ModuleLogic
from anatomyrt.slicer_support.logic.settings import Setting
from anatomyrt.slicer_support.logic.view import CAMERA, SLICES, View

L = TypeVar("L", bound=ModuleLogic)
V = TypeVar("V", bound=View)


class ViewStep(Step[L, V]):
    """A subclass's `build` adds its own widgets, and then calls this one."""

    free_buttons = ("show_again",)

    def _make_section(self) -> widgets.Widget:
        return qt.QWidget()

    def _show_title(self, stale: bool, is_next: bool) -> None:
        """It has none, to leave the steps more room."""

    def _fill(self, form: Form) -> None:
        titles = {task.key: task.title for task in self.logic.tasks}
        self._task = None
        if len(titles) > 1:
            tip = _("What you have come to do. Each task keeps its results.")
            task, switch = Setting("", TASK), self.logic.switch_task
            self._task = form.choice(task, _("Task"), tip, lambda: list(titles), switch, titles)
        self.build(form)

    def build(self, form: Form) -> None:
        self._module, self._tags = self.stage.state.module_name, [*self.stage.layout.slice_labels]
        self._has_unaimed_views = not set(self._tags) <= set(SHARED_SLICES)
        self._new_layout = qt.QTimer()
        self._new_layout.setSingleShot(True)
        self._new_layout.connect("timeout()", self._aim_new_views)
        self._covered = group = form.group("covered")
        text = _("Another image is in the views, so the contours are hidden there.")
        group.note("covered_note").show(text, "warn")
        tip = _("Put this module's image and contours back into the views.")
        text = _("Show this patient again")
        group.row(group.button("show_again", text, tip, self.stage.redraw))

    def refresh(self) -> None:
        if self._task:
            self._task.enabled = not self.panel.busy
        self._covered.widget.visible = bool(view_guard.covered(self._module, self._tags))

    def enter(self) -> None:
        View.screens[self._module] = self
        self._new_layout.start(0)  # Loading a scene can make views too.
        self.attempt(self.stage.redraw)

    def exit(self) -> None:
        View.screens.pop(self._module, None)
        widgets.move_legends(outside=False)
        self.stage.layout.leave()

    def reset(self) -> None:
        self._new_layout.stop()

    def redraw(self) -> None:
        is_blank = not all(map(view_guard.image_id, self._tags))
        if is_blank or view_guard.covered(self._module, self._tags):
            self.stage.add_pending(SLICES, CAMERA)
        if self.stage.layout.show():
            self._new_layout.start(0)
        widgets.move_legends(outside=True)
        self.stage.draw()
        self.aim()

    def aim(self) -> None:
        if not (self.stage.is_open and self.stage.has_content()) or self._new_layout.active:
            return
        if self._has_unaimed_views:
            self._has_unaimed_views = False
            self.stage.add_pending(SLICES)
        self.stage.apply_pending()

    def _aim_new_views(self) -> None:
        """A new slice view queues a call that sets its offset to 0, and a timer can overtake it."""
        qt.QCoreApplication.sendPostedEvents()
        self.aim()
