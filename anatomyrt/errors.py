"""The one error that users are meant to see."""

from collections.abc import Callable
from dataclasses import dataclass


@dataclass(frozen=True)
class Hint:
    """A way to fix a problem by one setting, which each front end names in its own terms."""

    action: str
    """Such as "choose one"."""
    setting: str
    """The workflow's argument, such as "plan"."""
    example: str = ""
    """A value as a user would type it, such as "PTV=50"."""


Locator = Callable[[Hint], str]
"""Where a front end takes a hint's setting, such as "with --plan" or 'under "Plan"'."""


def as_argument(hint: Hint, owner: str = "") -> str:
    """`owner` is the options class that has the setting as a field."""
    example = hint.example
    if "=" in example:
        name, _, value = example.rpartition("=")
        value = "..." if value in ("GY", "VALUE") else repr(value or None)
        example = f"{{{name!r}: {value}}}"
    where = f" in `{owner}`" if owner else ""
    return f"with `{hint.setting}`{where}" + (f" ({example})" if example else "")


@dataclass(frozen=True)
class Problem:
    """An error as data, for results and for the worker's channel."""

    cause: str
    hints: tuple[Hint, ...] = ()

    @classmethod
    def of(cls, error: BaseException) -> "Problem":
        if isinstance(error, InputError):
            return error.problem
        if isinstance(error, MemoryError):
            return cls("Out of memory: close other programs, or use a smaller input.")
        if isinstance(error, OSError) and error.strerror:
            return cls(f"{error.strerror}: {error.filename}" if error.filename else error.strerror)
        return cls(f"Unexpected {type(error).__name__}: {error}")

    def worded(self, locate: Locator = as_argument) -> str:
        """One line: the cause, then the fix."""
        fixes = ", or ".join(f"{hint.action} {locate(hint)}".rstrip() for hint in self.hints)
        return " ".join((f"{self.cause}: {fixes}." if fixes else self.cause).split())

    def __str__(self) -> str:
        return self.worded()


class InputError(Exception):
    """Input that cannot give a right answer.

    The message is one line: the cause, then the fix. Where a setting is the fix, give the cause
    alone, with no full stop, and a `Hint` for each way to fix it.
    """

    def __init__(self, cause: str, *hints: Hint) -> None:
        super().__init__(cause, *hints)
        self.problem = Problem(cause, hints)
        self.owners: dict[str, str] = {}
        """The options class of each setting, for the function that a script called."""

    def __str__(self) -> str:
        return self.problem.worded(lambda h: as_argument(h, self.owners.get(h.setting, "")))


USER_ERRORS = (InputError, OSError, MemoryError)
"""Failures that the user can fix, and so get a message instead of a traceback."""
