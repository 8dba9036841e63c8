"""Typed attributes whose values live in the scene, and so are saved with it."""

import re
from collections.abc import Callable
from pathlib import Path
from typing import Any, Generic, Protocol, Self, TypeVar, overload

from slicer.i18n import tr as _

from anatomyrt.errors import Hint, InputError
from anatomyrt.io.tables import plain_number
from anatomyrt.results import to_json
from anatomyrt.slicer_support.desktop import Node
from anatomyrt.slicer_support.scene.dicom import DicomChoice
from anatomyrt.slicer_support.state import State

T = TypeVar("T")


class HasState(Protocol):
    state: State


class Field(Generic[T]):
    """Stored under the attribute's name, unless a key is given. `del` restores the default."""

    default: Any = None

    def __init__(self, key: str = "") -> None:
        self.key = key

    def __set_name__(self, owner: type, name: str) -> None:
        self.key = self.key or name

    @overload
    def __get__(self, instance: None, owner: type) -> Self: ...
    @overload
    def __get__(self, instance: HasState, owner: type) -> T: ...
    def __get__(self, instance: HasState | None, owner: type) -> Self | T:
        return self if instance is None else self.read(instance.state)

    def __set__(self, instance: HasState, value: T) -> None:
        instance.state[self.key] = to_json(value)

    def __delete__(self, instance: HasState) -> None:
        del instance.state[self.key]

    def read(self, state: State) -> T:
        value = state[self.key]
        return self.default if value is None else value


class Setting(Field[T]):
    """A number, a switch or a text."""

    def __init__(self, default: T, key: str = "") -> None:
        super().__init__(key)
        self.default = default


class Choice(Setting[str]):
    """One of several texts; the first by default."""

    def __init__(self, *options: str, key: str = "") -> None:
        super().__init__(options[0], key)
        self.options = options

    def __set__(self, instance: HasState, value: str) -> None:
        if value not in self.options:
            options = ", ".join(map(repr, self.options))
            raise InputError(f"{self.key} cannot be {value!r}: choose from {options}.")
        super().__set__(instance, value)


class PathSetting(Field[Path | None]):
    """Stored as it was typed. From Python, a relative path is taken from the working folder."""

    default = ""

    def __set__(self, instance: HasState, value: str | Path | None) -> None:
        instance.state[self.key] = Path(value).expanduser().absolute() if value else ""

    def read(self, state: State) -> Path | None:
        return state.path(self.key)


class NodeSetting(Field[Node | None]):
    def __set__(self, instance: HasState, value: Node | None) -> None:
        instance.state.set_node(self.key, value)

    def __delete__(self, instance: HasState) -> None:
        instance.state.set_node(self.key, None)

    def read(self, state: State) -> Node | None:
        return state.node(self.key)


class Stored(Field[T | None]):
    """A record of the type `kind`, or None. Assign to change it.

    `upgrade` gives JSON that an older scene stored today's shape.
    """

    def __init__(
        self, kind: Any, key: str = "", upgrade: Callable[[Any], Any] = lambda stored: stored
    ) -> None:
        super().__init__(key)
        self._kind, self._upgrade = kind, upgrade

    def read(self, state: State) -> T | None:
        return state.record(self.key, self._kind, self._upgrade)


class DicomSetting(Stored[DicomChoice]):
    """A patient, study or series in Slicer's DICOM database."""

    def __init__(self, key: str = "") -> None:
        super().__init__(DicomChoice, key)


class Settings:
    """What the user has chosen. Each module's subclass adds its own."""

    work_folder = PathSetting()
    export_folder = PathSetting()
    export_report = Setting(True)
    reviewer = Setting("")
    show_name = Setting(False)

    def __init__(self, state: State) -> None:
        self.state = state
        members = (getattr(type(self), name) for name in dir(type(self)))
        state.defaults |= {each.key: each.default for each in members if isinstance(each, Field)}

    def __setattr__(self, name: str, value: Any) -> None:
        if name != "state" and not hasattr(type(self), name):  # A slip would change nothing.
            raise AttributeError(f"There is no setting named {name}.")
        super().__setattr__(name, value)

    def changed(self, *settings: Field[Any]) -> bool:
        """Whether any of these differs from its default."""
        return any(self.state[each.key] != each.default for each in settings)

    def clear(self, *settings: Field[Any]) -> None:
        for each in settings:
            each.__delete__(self)


def required(value: T | None, what: str) -> T:
    """For what an action needs. A node or file can be deleted at any time."""
    if value is None:
        raise InputError(_("{what} is missing: choose or make it again.").format(what=what))
    return value


def typed_numbers(
    setting: Setting[str], state: State, is_range: bool = False
) -> tuple[float, ...] | None:
    """Between commas or spaces, or in a range a dash. None if nothing is typed."""
    text = str(setting.read(state)).strip()
    # Only a dash that follows a number separates. Any other is a minus sign.
    spaced = re.sub(r"(?<=[\d.])[\s%]*[–-]+|%", " ", text) if is_range else text
    words = filter(None, re.split(r"[,;\s]+", spaced))
    numbers = [plain_number(word) for word in words]
    if None in numbers:
        cause = _("“{text}” is not understood").format(text=text)
        raise InputError(cause, Hint(_("type numbers alone"), setting.key))
    return tuple(number for number in numbers if number is not None) or None


def typed_names(text: str) -> list[str]:
    """Split at semicolons, as a structure's name may hold commas."""
    return [name.strip() for name in text.split(";") if name.strip()]
