"""The base of each module's Logic class."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from slicer.ScriptedLoadableModule import ScriptedLoadableModuleLogic

from anatomyrt.errors import InputError
from anatomyrt.slicer_support.logic.stage import Stage
from anatomyrt.slicer_support.state import State

TASK = "task"
"""The key of the setting that holds the chosen task's key."""


@dataclass(frozen=True)
class Task:
    """Something that a user comes to do. The panel shows the steps of one task at a time."""

    key: str
    """Stored in scenes, and so never translated."""
    title: str
    stages: Sequence[Stage[Any]]
    """Numbered from 1. A stage may be part of several tasks."""
    extras: Sequence[Stage[Any]] = ()
    """Unnumbered, and folded until the user wants them."""


class ModuleLogic(ScriptedLoadableModuleLogic):
    """All its state is in the scene, so every Logic object of a module, and its panel, agree."""

    def __init__(self, parent: Any = None) -> None:
        super().__init__(parent)
        self.state = State(self.moduleName)
        self.tasks: Sequence[Task] = ()

    def set_tasks(self, view: Stage[Any], *tasks: Task) -> None:
        """The first is the default. Each stage's `later` follows the order of first mention."""
        self.tasks = tasks
        mentioned = (stage for task in tasks for stage in (*task.stages, *task.extras))
        stages = (view, *dict.fromkeys(mentioned))
        for index, stage in enumerate(stages):
            stage.later = stages[index + 1 :]
            if index:
                stage.place = partial(self._place, stage)

    @property
    def task(self) -> Task:
        return next((t for t in self.tasks if t.key == self.state[TASK]), self.tasks[0])

    def switch_task(self, task: str = "") -> None:
        """Show a task's steps. The panel calls this with no argument, once it has stored one."""
        keys = [each.key for each in self.tasks]
        if task and task not in keys:
            raise InputError(f"There is no task {task!r}: choose from {', '.join(keys)}.")
        self.state[TASK] = task or self.task.key

    def _place(self, stage: Stage[Any]) -> int | None:
        task = self.task
        if stage in task.stages:
            return task.stages.index(stage) + 1
        return 0 if stage in task.extras else None
