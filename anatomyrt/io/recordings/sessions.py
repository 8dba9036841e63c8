"""A tracked session, read back from the trajectory that tracking wrote."""

from pathlib import Path

import numpy as np

from anatomyrt.arrays import Array
from anatomyrt.errors import Hint, InputError
from anatomyrt.io.recordings.frames import AXES
from anatomyrt.io.tables import read_table
from anatomyrt.motion.management.accumulation import Session
from anatomyrt.motion.model import MotionModel
from anatomyrt.motion.tracker import CAPTURING

MAX_FRAME_STEPS = 3.0
"""A frame stands for at most so many usual intervals. A longer wait is a pause."""


def read_session(
    path: Path, model: MotionModel, model_id: str | None, gated: bool
) -> tuple[Session, float]:
    """The tracked frames, or those with the gate open, and their share of the session's time.

    A session with a reference starts there: what came before was the set-up.
    """
    file = path / "trajectory.csv" if path.is_dir() else path
    if not file.is_file():
        raise InputError(f"{path} holds no trajectory.csv: give a folder that tracking wrote.")
    table = read_table(file, ("time_s", "tracking", "gate_open", "target"))
    target, names = table.text("target")[0], [*model.structures, *model.points]
    ids = {"model_id": model_id, "case_id": model.case_id}
    if target not in names or any(
        own and table.has(key) and table.text(key)[0] not in ("", own) for key, own in ids.items()
    ):
        raise InputError("The session was tracked with another motion model: give that model.")
    steps = np.diff(table.numbers("time_s"))
    if (steps < 0).any():
        raise InputError(f"{file.name} is not in order of time: sort it by time_s.")
    usual = np.median(steps[steps > 0]) if (steps > 0).any() else 1.0
    steps = np.where((steps > 0) & (steps <= MAX_FRAME_STEPS * usual), steps, usual)
    seconds = np.convolve([usual, *steps, usual], [0.5, 0.5], "valid")
    reasons = table.text("gate_reason") if table.has("gate_reason") else ()
    start = reasons.index(CAPTURING) if CAPTURING in reasons else 0
    used = (table.numbers("tracking") > 0) & (np.arange(len(seconds)) >= start)
    if not used.any():
        raise InputError("No frame of the session was tracked: track it again.")
    if gated and not (used := used & (table.numbers("gate_open") > 0)).any():
        raise InputError(
            "The session's gate never opened", Hint("track it with a wider gate", "session")
        )
    table = table.where(used)

    def vectors(prefix: str, axes: tuple[str, ...] = AXES) -> Array:
        return np.column_stack([table.numbers(prefix + axis) for axis in axes])

    centres = {name: vectors("" if name == target else f"{name}_") for name in names}
    turns = vectors("turn_", ("x_deg", "y_deg", "z_deg"))
    session = Session(seconds[used], centres, vectors("shift_"), turns, target)
    return session, float(seconds[used].sum() / seconds[start:].sum())
