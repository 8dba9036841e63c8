"""A module's panel: a step for each stage of its Logic, one job at a time, the scene's events."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, Generic, TypeVar

import qt
from slicer.i18n import tr as _

from anatomyrt.errors import Hint, InputError, Problem
from anatomyrt.slicer_support import desktop, fingerprints
from anatomyrt.slicer_support.gui.accordion import Accordion
from anatomyrt.slicer_support.gui.form import Controls
from anatomyrt.slicer_support.gui.runner import JobRunner
from anatomyrt.slicer_support.gui.step import Step
from anatomyrt.slicer_support.logic.jobs import Begin, Call, Job, Pause
from anatomyrt.slicer_support.logic.module import ModuleLogic
from anatomyrt.slicer_support.logic.stage import Stage
from anatomyrt.slicer_support.logic.view import View

L = TypeVar("L", bound=ModuleLogic)

WATCH_INPUTS_MS = 1000
"""How often a shown panel looks for changes to its input nodes."""
WAIT_FOR_SCENE_MS = 50


class Panel(Generic[L]):
    def __init__(self, logic: L, steps: Sequence[tuple[type[Step], Stage[Any]]]) -> None:
        self.logic, self.state, self.jobs = logic, logic.state, JobRunner()
        self.controls = Controls(logic.state)
        self.widgets = self.controls.widgets
        self.steps: dict[str, Step] = {}
        self.working: Step | None = None
        self.entered = False
        self._job: Job[Any] | None = None
        self._soon, self._watch = qt.QTimer(), qt.QTimer()
        self._soon.setSingleShot(True)
        for timer in (self._soon, self._watch):
            timer.connect("timeout()", self.refresh)
        self._imported = qt.QTimer()
        self._imported.setSingleShot(True)
        self._imported.connect("timeout()", self._enter_steps)
        for step_class, stage in steps:
            self.steps[stage.key] = step_class(self, logic, stage)
        self._accordion = Accordion(list(self.steps.values()), self.refresh_soon)
        self.widget = self._accordion.widget
        scene = desktop.scene()
        self._observers = [
            (source, source.AddObserver(event, action))
            for source, event, action in (
                (scene, scene.StartCloseEvent, self._scene_closing),
                (scene, scene.EndImportEvent, lambda *event: self._imported.start(0)),
                (scene, scene.EndBatchProcessEvent, self.refresh_soon),
                (self.state.parameter_node, "ModifiedEvent", self.refresh_soon),
            )
        ]
        self.controls.refreshing = False

    @property
    def busy(self) -> bool:
        return self.working is not None

    def start(self, key: str, job: Job[Any]) -> None:
        """Run a job from the step `key`, with its workflows in the worker."""
        self.cancel()
        self._resume(self.steps[key], job, partial(next, job))

    def _resume(self, step: Step, job: Job[Any], resume: Callable[[], Any]) -> None:
        """Run the job up to its next request, and have that answered."""
        self.working = self._job = None
        fingerprints.forget_paths()
        try:
            request = resume()
            while isinstance(request, Begin):
                if self.steps[request.stage].offered:
                    step = self.steps[request.stage]
                request = next(job)
        except StopIteration:
            self.refresh()
            return
        except Exception as error:
            step.fail(error)
            return
        self.working, self._job = step, job
        self._accordion.follow_job(step)
        if isinstance(request, Pause):
            step.show_progress(request.fraction, request.message)
            self.jobs.defer(lambda: self._resume(step, job, partial(next, job)))
        else:
            self._call(step, job, request)
        self.refresh()

    def _call(self, step: Step, job: Job[Any], call: Call) -> None:
        def done(plain: Any) -> None:
            self._resume(step, job, lambda: job.send(call.result(plain)))

        def failed(problem: Problem) -> None:
            self._resume(step, job, lambda: job.throw(InputError(problem.cause, *problem.hints)))

        step.show_progress(0, _("Starting"))
        self.jobs.start(call, step.show_progress, done, failed)

    def locate(self, hint: Hint, key: str) -> str:
        """Names the control for a hint's setting, as seen from the step `key`."""
        steps = self.steps[key], *self.steps.values()
        control = next(filter(None, (step.controls.get(hint.setting) for step in steps)), None)
        if isinstance(control, str):
            return control
        return self.place_of(control.key if control else hint.setting, key)

    def place_of(self, setting: str, key: str) -> str:
        """Such as "under “Plan” in step 2, Advanced"; empty if no control has that setting."""
        if not (places := self.controls.places.get(setting)):
            return ""
        place = max(places, key=lambda each: (each.step == key, self.steps[each.step].offered))
        stage = self.steps[place.step].stage
        step = "" if place.step in (key, View.key) else stage.reference
        within = ", ".join(filter(None, [step, place.section]))
        text = _("under “{label}” in {place}") if within else _("under “{label}”")
        return text.format(label=place.label, place=within)

    def enter(self) -> None:
        fingerprints.forget_paths()
        self.entered = True
        self._watch.start(WATCH_INPUTS_MS)
        self._enter_steps()

    def _enter_steps(self) -> None:
        if desktop.scene().IsBatchProcessing():  # Slicer takes events while it loads a scene.
            self._imported.start(WAIT_FOR_SCENE_MS)
        elif self.entered:
            self.refresh()
            for step in self.steps.values():
                step.enter()

    def exit(self) -> None:
        """A running job carries on."""
        self.entered = False
        self._watch.stop()
        for step in self.steps.values():
            step.exit()

    def cleanup(self) -> None:
        self.exit()
        self._imported.stop()
        self._scene_closing()
        self.controls.refreshing = True  # For good: events that are still queued must do nothing.
        for source, observer in self._observers:
            source.RemoveObserver(observer)
        for action in self.controls.cleanups:
            action()

    def cancel(self) -> None:
        if self.working and self._job:
            self.jobs.cancel()
            self._job.close()
            self.working.stage.message = _("Cancelled.")
            self.working = self._job = None
            self.refresh_soon()

    def refresh_soon(self, *event: Any) -> None:
        self._soon.start(0)

    def refresh(self) -> None:
        if not self.controls.takes_input:
            return
        self.controls.refreshing = True
        try:
            with self.state.remembering():  # Each step asks whether all before it still hold.
                for update in self.controls.bindings:
                    update()
                upcoming = self._accordion.upcoming()
                for step in self.steps.values():
                    step.update(is_next=step is upcoming)
                if not self.busy:
                    self._accordion.lead_to(upcoming)
        finally:
            self.controls.refreshing = False

    def _scene_closing(self, *event: Any) -> None:
        self.cancel()
        self._accordion.reset()
        for step in self.steps.values():
            step.clear_status()
            step.reset()
            step.stage.reset()
