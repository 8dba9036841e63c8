"""One numbered step of a panel: the widgets that show a stage of the Logic, and start its jobs."""

from collections.abc import Callable, Generator, Mapping
from typing import Any, ClassVar, Generic, Protocol, TypeVar

import qt
from slicer.i18n import tr as _

from anatomyrt.errors import USER_ERRORS, Hint, Problem
from anatomyrt.slicer_support import fingerprints
from anatomyrt.slicer_support.gui import widgets
from anatomyrt.slicer_support.gui.form import Controls, Form
from anatomyrt.slicer_support.gui.widgets import Widget
from anatomyrt.slicer_support.logic.jobs import Job
from anatomyrt.slicer_support.logic.settings import Field
from anatomyrt.slicer_support.logic.stage import Stage

L = TypeVar("L")
S = TypeVar("S", bound=Stage[Any])

NEXT_ACTION_STYLE = (
    "QPushButton:enabled {background: #1a66c2; color: white; font-weight: bold; "
    "border-radius: 3px; padding: 5px}"
)


class Frame(Protocol):
    """What a step needs of its panel."""

    controls: Controls
    widgets: dict[str, Widget]
    working: Any
    entered: bool

    @property
    def busy(self) -> bool: ...
    def start(self, key: str, job: Job[Any]) -> None: ...
    def cancel(self) -> None: ...
    def locate(self, hint: Hint, key: str) -> str: ...
    def place_of(self, setting: str, key: str) -> str: ...
    def refresh(self) -> None: ...
    def refresh_soon(self) -> None: ...


class Step(Generic[L, S]):
    """Subclasses override `build` and what else they need. They keep no state of the work."""

    main_button = ""
    """The key of the button to highlight while this step is the next thing to do."""
    free_buttons: tuple[str, ...] = ()
    """Buttons that stay usable while a job runs, or while an earlier step is out of date."""
    shares_settings = False
    """Another step has widgets for the same settings, so these ones' names begin with its key."""
    controls: ClassVar[Mapping[str, Field[Any] | str]] = {}
    """By the setting that a `Hint` names, the panel's setting for it, or words for where it is.

    A setting whose key is the hint's needs no entry.
    """

    def __init__(self, panel: Frame, logic: L, stage: S) -> None:
        self.panel, self.logic, self.stage = panel, logic, stage
        self.key = stage.key
        self.prefix = f"{self.key}_" if self.shares_settings else ""
        self.buttons: dict[str, Widget] = {}
        self._progress = ""
        self.section = self._make_section()
        self.section.objectName = f"{self.key}_section"
        # One child, which only the section shows and hides.
        form = Form(panel.controls, self, self.section).group(f"{self.key}_contents")
        self._status = form.note(f"{self.key}_status")
        self._job = form.group(f"{self.key}_job")
        self._bar, cancel = qt.QProgressBar(), qt.QPushButton(_("Cancel"))
        self._bar.objectName, cancel.objectName = f"{self.key}_progress", f"{self.key}_cancel"
        cancel.toolTip = _("Stop this job. Earlier results are kept.")
        cancel.connect("clicked()", panel.cancel)
        self._job.row(self._bar, cancel)
        self._fill(form)

    def _make_section(self) -> Widget:
        return widgets.section(self.stage.title)

    def _fill(self, form: Form) -> None:
        self.build(form)

    @property
    def number(self) -> int:
        return self.stage.number

    @property
    def offered(self) -> bool:
        return self.stage.offered

    def build(self, form: Form) -> None:
        """Add the widgets."""
        raise NotImplementedError

    def blocker(self, button: str) -> str:
        """What the user must do before this button can work, if anything."""
        return self.stage.missing() if button == self.main_button else ""

    def next_button(self) -> str:
        return self.main_button

    def done_mark(self) -> str:
        """After the title of a complete step. Give any bad verdict, as a tick reads as a pass."""
        return "✓"

    def refresh(self) -> None:
        """Make the widgets show the state. Runs often: keep it quick and free of side effects."""

    def enter(self) -> None:
        """The module has been opened, or a scene has been loaded while it is open."""

    def exit(self) -> None:
        """The user has gone to another module."""

    def reset(self) -> None:
        """The scene is closing or the module unloading: drop nodes, observers and timers."""

    @property
    def error(self) -> str:
        return self.worded(self.stage.problem) if self.stage.problem else ""

    def worded(self, note: Problem | str) -> str:
        """With each hint pointing at a control of this panel."""
        return note if isinstance(note, str) else note.worded(self.locate)

    def locate(self, hint: Hint) -> str:
        return self.panel.locate(hint, self.key)

    def press(self, button: str, action: Callable[[], Any]) -> None:
        """An input may have changed since the button was enabled, so look again."""
        fingerprints.forget_paths()
        self.attempt(action if self._allows(button, self.stage.waiting_for) else lambda: None)

    def attempt(self, action: Callable[[], Any]) -> None:
        """Do what the user asked, and show why it failed, if it does. A returned job is run."""
        self.clear_status()
        fingerprints.forget_paths()
        try:
            outcome = action()
        except Exception as error:
            self.fail(error)
            return
        if isinstance(outcome, Generator):
            self.panel.start(self.key, outcome)
        else:
            self.panel.refresh()

    def fail(self, error: Exception) -> None:
        """Show an error. One that is not the user's to fix goes on to Slicer's log."""
        self.stage.problem = Problem.of(error)
        self.panel.refresh()
        if not isinstance(error, USER_ERRORS):
            raise error

    def clear_status(self) -> None:
        self.stage.message, self.stage.problem = "", None

    def show_progress(self, fraction: float, message: str) -> None:
        self._bar.value = round(100 * fraction)
        self._progress = f"{message}…"
        self._status.show(self._progress)

    def update(self, is_next: bool) -> None:
        """The panel's way to refresh a step."""
        stage = self.stage
        stale, waiting = stage.stale, stage.waiting_for
        self._show_title(stale, is_next)
        self.section.visible = self.offered
        is_next = is_next if self.number else not stage.done
        stage.results.mark_stale(stale)
        self._job.widget.visible = self.panel.working is self
        for key, button in self.buttons.items():
            button.enabled = self._allows(key, waiting)
            style = NEXT_ACTION_STYLE if is_next and key == self.next_button() else ""
            if button.styleSheet != style:
                button.styleSheet = style
        self._status.show(*self._describe(stale, waiting))
        self.refresh()

    def _show_title(self, stale: bool, is_next: bool) -> None:
        stage = self.stage
        mark = _("(out of date)") if stale else self.done_mark() if stage.complete else ""
        if is_next and self.section.collapsed and not mark:
            mark = _("← next")
        title = f"{self.number}. {stage.title}" if self.number else stage.title
        self.section.text = f"{title}  {mark}".rstrip()

    def _allows(self, button: str, waiting: Stage[Any] | None) -> bool:
        held = button not in self.free_buttons and bool(waiting or self.panel.busy)
        return not held and not self.blocker(button)

    def _describe(self, stale: bool, waiting: Stage[Any] | None) -> tuple[str, str]:
        if self.error:
            return self.error, "bad"
        if self.panel.working is self:
            return self._progress, ""
        if waiting and stale:
            return _("Out of date: redo {step} first.").format(step=waiting.reference), "warn"
        if waiting:
            return _("Do {step} first.").format(step=waiting.reference), "muted"
        if stale:
            return _("Out of date: an input has changed since this was run. Run it again."), "warn"
        if self.stage.message:
            return self.stage.message, "muted"
        return (self.blocker(self.next_button()) if self.main_button else ""), "muted"
