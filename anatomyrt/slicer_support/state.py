"""A module's settings, results and review decisions, kept in the scene and saved with it."""

import json
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, is_dataclass
from datetime import datetime
from pathlib import Path
from typing import Any, TypeVar

import slicer

from anatomyrt.slicer_support import desktop
from anatomyrt.slicer_support.desktop import Node

T = TypeVar("T")
NODE_CLASS = "vtkMRMLScriptedModuleNode"


class State:
    """JSON values and node references, by key, in the module's singleton parameter node."""

    def __init__(self, module_name: str) -> None:
        self.module_name = module_name
        self.defaults: dict[str, Any] = {}
        self._records: dict[str, tuple[str, Any]] = {}
        self._remembered: dict[str, Any] = {}
        self._is_remembering = False

    @contextmanager
    def remembering(self) -> Iterator[None]:
        """For work that takes no events and changes no input node or file, such as a refresh."""
        self._is_remembering = True
        try:
            yield
        finally:
            self._is_remembering = False
            self._remembered.clear()

    def remembered(self, name: str, compute: Callable[[], T]) -> T:
        """While `remembering`, it is computed once until a value or a reference is changed."""
        if not self._is_remembering:
            return compute()
        if name not in self._remembered:
            self._remembered[name] = compute()
        return self._remembered[name]

    @property
    def parameter_node(self) -> Node:
        node = desktop.scene().GetSingletonNode(self.module_name, NODE_CLASS)
        if node is None:
            node = slicer.vtkMRMLScriptedModuleNode()
            node.SetName(self.module_name)
            node.SetSingletonTag(self.module_name)
            node.SetAttribute("ModuleName", self.module_name)
            node = desktop.scene().AddNode(node)
        return node

    def text(self, key: str) -> str:
        """The stored JSON: cheap to compare, where parsing it is not."""
        return self.parameter_node.GetParameter(key)

    def __getitem__(self, key: str) -> Any:
        """The stored value, or else the default, or else None."""
        text = self.text(key)
        return json.loads(text) if text else self.defaults.get(key)

    def __setitem__(self, key: str, value: Any) -> None:
        self._remembered.clear()
        self.parameter_node.SetParameter(key, json.dumps(value, default=str))

    def __delitem__(self, key: str) -> None:
        self._remembered.clear()
        self.parameter_node.UnsetParameter(key)

    def record(self, key: str, kind: Any, upgrade: Callable[[Any], Any]) -> Any:
        """The stored value as a `kind`. A frozen one is parsed once, as panels read it often."""
        text = self.text(key)
        if key in self._records and self._records[key][0] == text:
            return self._records[key][1]
        from anatomyrt.results import from_json  # Slicer's start imports this file, not numpy.

        stored = json.loads(text) if text else None
        value = None if stored is None else from_json(kind, upgrade(stored))
        if is_dataclass(value):
            self._records[key] = text, value
        return value

    def path(self, key: str) -> Path | None:
        """As typed or pasted. Slicer's working folder is where it is installed, so is no base."""
        text = (self[key] or "").strip().strip('"')
        expanded = os.path.expanduser(text)  # noqa: PTH111 (Path's raises on a half-typed ~name)
        return desktop.user_folder() / expanded if text else None

    def node(self, key: str) -> Node | None:
        return self.parameter_node.GetNodeReference(key)

    def set_node(self, key: str, node: Node | None) -> None:
        self._remembered.clear()
        self.parameter_node.SetNodeReferenceID(key, node.GetID() if node else None)


@dataclass(frozen=True)
class Decision:
    verdict: str
    comment: str
    time: str
    stale: bool
    """What it was made on has changed since."""


class Decisions:
    """A reviewer's verdicts, each tied to a fingerprint (`basis`) of what was judged."""

    def __init__(self, state: State, key: str) -> None:
        self._state, self._key = state, key

    def record(self, item: str, verdict: str, comment: str, basis: str) -> None:
        time = datetime.now().astimezone().isoformat(timespec="seconds")
        self._state[self._key] = self._stored() | {item: [verdict, comment, time, basis]}

    def withdraw(self, item: str) -> None:
        self._state[self._key] = {k: v for k, v in self._stored().items() if k != item}

    def get(self, item: str, basis: str) -> Decision | None:
        if not (stored := self._stored().get(item)):
            return None
        verdict, comment, time, judged = stored
        return Decision(verdict, comment, time, stale=judged != basis)

    def _stored(self) -> dict[str, list[str]]:
        return self._state.remembered(self._key, lambda: self._state[self._key] or {})
