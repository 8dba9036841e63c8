"""Which steps are unfolded. A laptop's screen has room for one, or for two short ones."""

from collections.abc import Callable, Sequence
from typing import Any

import qt

from anatomyrt.slicer_support.gui import widgets
from anatomyrt.slicer_support.gui.step import Step
from anatomyrt.slicer_support.logic.view import View

LAYOUT_TURNS = 12
"""Qt sizes nested widgets one level a turn, and only then can they be measured."""


class Accordion:
    """The header, and under it the chosen task's steps in their order."""

    def __init__(self, steps: Sequence[Step[Any, Any]], changed: Callable[[], None]) -> None:
        self.widget, self._changed = qt.QWidget(), changed
        self._layout = qt.QVBoxLayout(self.widget)
        self._layout.setContentsMargins(0, 0, 0, 0)
        self._layout.setSpacing(2)
        self._steps = [step for step in steps if step.key != View.key]
        self._is_leading = False
        self._laid_out = qt.QTimer()
        self._laid_out.setSingleShot(True)
        self._laid_out.connect("timeout()", self._fit)
        for step in steps:
            self._layout.addWidget(step.section)
        self._layout.addStretch(1)
        for step in self._steps:
            self._watch(step)
        self.reset()

    def reset(self) -> None:
        self._laid_out.stop()
        self._order: list[Step[Any, Any]] = []
        self._next: Step[Any, Any] | None = None
        self._working: Step[Any, Any] | None = None
        self._spare: Step[Any, Any] | None = None
        """Unfolded unasked, and to be folded again if there is no room."""
        self._opened: widgets.Widget | None = None
        """A section inside a step, which has just been unfolded and is yet to be scrolled to."""

    def upcoming(self) -> Step[Any, Any] | None:
        """The first numbered step that is not complete."""
        return next((s for s in self._offered() if s.number and not s.stage.complete), None)

    def follow_job(self, step: Step[Any, Any]) -> None:
        """Show a step alone as a job comes to it, since its results will need the room."""
        if step is not self._working and step in self._steps:
            self._working, self._spare = step, None
            self._show_only([step])

    def lead_to(self, upcoming: Step[Any, Any] | None) -> None:
        """Show the step just done and the next. Never fold what the user may be changing."""
        if self._working:
            self._laid_out.start(0)
        order, last, self._working = self._offered(), self._next, None
        if order == self._order and upcoming is last:
            return
        numbered = [step for step in order if step.number]
        count = numbered.index(upcoming) if upcoming else len(numbered)
        if order != self._order or last in numbered[:count]:
            has_results = upcoming and upcoming.stage.done
            first = count if has_results else max(count - 1, 0)
            self._spare = upcoming if first < count else None
            self._show_only(numbered[first : count + 1])
        elif upcoming:
            self._show_only([upcoming, *self._unfolded()])
        if order != self._order:
            for step in order:
                self._layout.removeWidget(step.section)
                self._layout.insertWidget(self._layout.count() - 1, step.section)
        self._order, self._next = order, upcoming

    def _offered(self) -> list[Step[Any, Any]]:
        offered = (step for step in self._steps if step.offered)
        return sorted(offered, key=lambda step: (not step.number, step.number))

    def _unfolded(self) -> list[Step[Any, Any]]:
        return [step for step in self._offered() if not step.section.collapsed]

    def _watch(self, step: Step[Any, Any]) -> None:
        folds = step.panel.controls.folds.get(step.key, [])

        def toggled(collapsed: bool) -> None:
            if collapsed:
                _fold(folds)
            elif not self._is_leading:
                self._spare = None
                self._show_only([step])
            self._changed()

        step.section.connect("contentsCollapsed(bool)", toggled)
        _fold(folds)
        for index, fold in enumerate(folds):
            self._watch_fold(fold, [*folds[:index], *folds[index + 1 :]])

    def _watch_fold(self, fold: widgets.Widget, others: Sequence[widgets.Widget]) -> None:
        def toggled(collapsed: bool) -> None:
            if not collapsed:
                _fold(others)
                self._opened = fold
                self._laid_out.start(0)

        fold.connect("contentsCollapsed(bool)", toggled)

    def _show_only(self, steps: Sequence[Step[Any, Any]]) -> None:
        self._is_leading = True
        for step in self._steps:
            step.section.collapsed = step not in steps
        self._is_leading = False
        self._laid_out.start(0)

    def _fit(self) -> None:
        area, spare, self._spare = widgets.scroll_area(self.widget), self._spare, None
        if not area:
            return
        for _turn in range(LAYOUT_TURNS):
            qt.QCoreApplication.sendPostedEvents()
        unfolded = self._unfolded()
        if spare and sum(step.section.height for step in unfolded) > area.viewport().height:
            spare.section.collapsed = True
            self._laid_out.start(0)
            return
        for step in (self._next, *reversed(unfolded)):
            if step:
                area.ensureWidgetVisible(step.section, 0, 0)
        opened, self._opened = self._opened, None
        if opened:
            area.ensureWidgetVisible(opened, 0, 0)


def _fold(sections: Sequence[widgets.Widget]) -> None:
    for section in sections:
        section.collapsed = True
