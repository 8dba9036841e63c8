"""One stage of a module's work: its inputs, its result, and whether that result still holds."""

import secrets
from collections.abc import Callable, Sequence
from datetime import date
from pathlib import Path
from typing import Any, Generic, ParamSpec, TypeVar

from slicer.i18n import tr as _

from anatomyrt.errors import InputError, Problem
from anatomyrt.results import to_json
from anatomyrt.slicer_support import desktop, fingerprints
from anatomyrt.slicer_support.logic.jobs import Begin, Call, Job, Pause
from anatomyrt.slicer_support.logic.settings import Settings
from anatomyrt.slicer_support.result_nodes import ResultNodes
from anatomyrt.slicer_support.state import State

P = ParamSpec("P")
R = TypeVar("R")
T = TypeVar("T")


class Stage(Generic[R]):
    """Subclasses set the class attributes, and add their jobs. A panel shows each as a step."""

    key: str
    title: str
    result_type: Any = None

    def __init__(self, state: State, *needs: "Stage[Any]") -> None:
        """`needs` are the stages whose results this one rests on."""
        self.state, self.needs = state, needs
        self.results = ResultNodes(state, self.key, self.title)
        self.place: Callable[[], int | None] = lambda: 0
        """Its number in the chosen task: 0 if it has none, and None if it is no part of it."""
        self.later: Sequence[Any] = ()
        """The stages after this one."""
        self.message = ""
        """What the last action has to tell the user."""
        self.problem: Problem | None = None
        """Why the last action from the panel failed."""

    def inputs(self) -> Any:
        """What the result depends on, as JSON; use `fingerprints` for files and nodes."""
        return None

    def missing(self) -> str:
        """What the user must choose before this stage can run, if anything."""
        return ""

    def upgrade(self, stored: Any) -> Any:
        """A result as an older scene stored it, in today's shape."""
        return stored

    def reset(self) -> None:
        """The scene is closing or the result going: drop nodes, observers and caches."""

    @property
    def number(self) -> int:
        return self.place() or 0

    @property
    def offered(self) -> bool:
        """False while the user is at a task that this stage is no part of."""
        return self.place() is not None

    @property
    def reference(self) -> str:
        """What another step's message calls this one."""
        if self.number:
            return _("step {number}").format(number=self.number)
        return f"“{self.title}”"

    @property
    def result(self) -> R | None:
        return self.state.record(f"{self.key}.result", self.result_type, self.upgrade)

    @property
    def current(self) -> R:
        """The result, where there must be one."""
        if (result := self.result) is None:
            raise InputError(self._needed())
        return result

    @property
    def fingerprint(self) -> str:
        """Of all that the stored result was made from; empty while there is none."""
        return self.state[f"{self.key}.fingerprint"] or ""

    @property
    def stale(self) -> bool:
        if not self.fingerprint:
            return False
        return self.fingerprint != self.digest() or self.waiting_for is not None

    @property
    def done(self) -> bool:
        return bool(self.fingerprint) and not self.stale

    @property
    def complete(self) -> bool:
        """Whether the panel should lead the user on to the next step."""
        return self.done

    @property
    def waiting_for(self) -> "Stage[Any] | None":
        return next((stage for stage in self.needs if not stage.done), None)

    @property
    def work_folder(self) -> Path:
        """Where this scene's files are kept: the setting, or else a new folder."""
        if folder := Settings.work_folder.read(self.state):
            return folder
        name = f"{self.state.module_name} {date.today()} {secrets.token_hex(3)}"
        self.state[Settings.work_folder.key] = folder = desktop.documents_folder() / name
        return folder

    @property
    def output_folder(self) -> Path:
        """Named after the present inputs, so a rerun never changes what a saved scene refers to."""
        return self.work_folder / self.key / self.digest()

    def digest(self) -> str:
        """The fingerprint that a result made now would have."""
        return self.state.remembered(
            f"{self.key}.digest",
            lambda: fingerprints.of_value([self.inputs(), [s.fingerprint for s in self.needs]]),
        )

    def finish(self, result: R, fingerprint: str = "") -> None:
        """Store a result, made from the present inputs unless a fingerprint says otherwise."""
        self.state[f"{self.key}.result"] = to_json(result)
        self.state[f"{self.key}.fingerprint"] = fingerprint or self.digest()

    def discard(self) -> None:
        """Forget the result, and remove its nodes."""
        del self.state[f"{self.key}.result"], self.state[f"{self.key}.fingerprint"]
        self.results.clear()

    def require_needs(self) -> None:
        if stage := self.waiting_for:
            raise InputError(stage._needed())

    def _needed(self) -> str:
        text = _("Redo {step} first.") if self.fingerprint else _("Do {step} first.")
        return text.format(step=self.reference + (f", “{self.title}”," if self.number else ""))

    def begin(self, check: bool = True) -> Job[None]:
        """Starts each job: a panel then shows its progress and errors in this stage's step."""
        self.message, self.problem = "", None
        yield Begin(self.key)
        if check:
            self.require_needs()
            if missing := self.missing():
                raise InputError(missing)

    def call(self, workflow: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> Job[T]:
        """Have a function of `anatomyrt.workflows` run. Its errors are raised here."""
        return (yield Call.of(workflow, *args, **kwargs))

    def pause(self, fraction: float, message: str) -> Job[None]:
        """Between pieces of work that must be done in Slicer's own process."""
        yield Pause(fraction, message)
