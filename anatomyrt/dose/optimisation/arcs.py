"""The arcs of a plan, and how users type them."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from anatomyrt.arrays import Array
from anatomyrt.dose.optimisation.settings import ARCS
from anatomyrt.errors import Hint, InputError

TECHNIQUES = ("imrt", "vmat")
DEFAULT_ARCS, MAX_ARCS = 2, 6  # Six is beyond any coplanar plan; it bounds time and memory.
MIN_ARC_DEG = 30.0  # Shorter arcs leave the leaves no time to cross a target.


@dataclass(frozen=True)
class Arc:
    """From one gantry angle to another, never through 180°, which a gantry cannot pass."""

    start_deg: float = 181.0
    stop_deg: float = 179.0

    @property
    def ends_deg(self) -> tuple[float, float]:
        """From -180 to 180, rising clockwise."""
        start, stop = ((angle + 180) % 360 - 180 for angle in (self.start_deg, self.stop_deg))
        return start, stop

    @property
    def is_clockwise(self) -> bool:
        return self.ends_deg[0] < self.ends_deg[1]

    @property
    def angles_deg(self) -> Array:
        """Of the control points, clockwise whichever way the arc runs."""
        low, high = sorted(self.ends_deg)
        groups = int(np.ceil((high - low) / (ARCS.step_deg * ARCS.coarse_intervals)))
        return np.linspace(low, high, groups * ARCS.coarse_intervals + 1).round(2)


def typed_arcs(arcs: int | Sequence[str] | None) -> int | Sequence[str] | None:
    """Text is a number of full arcs, or such as "181:30, 30:181". Anything else stays."""
    if not isinstance(arcs, str):
        return arcs
    return int(arcs) if arcs.strip().isdecimal() else re.findall(r"[^,;\s][^,;]*", arcs) or None


def arcs_of(technique: str, arcs: int | Sequence[str] | None = None) -> tuple[Arc, ...]:
    """Empty for step and shoot. `arcs` counts full ones, there and back, or gives "START:STOP"."""
    if technique.lower() not in TECHNIQUES:
        hint = Hint(f"choose {' or '.join(TECHNIQUES)}", "technique")
        raise InputError(f"There is no technique {technique!r}", hint)
    arcs = typed_arcs(arcs)
    if technique.lower() == "imrt":
        if arcs is not None:
            raise InputError("Step and shoot has no arcs", Hint("plan arcs", "technique", "vmat"))
        return ()
    arcs = DEFAULT_ARCS if arcs is None else arcs
    count = arcs if isinstance(arcs, int) else len(arcs)
    if not 1 <= count <= MAX_ARCS:
        raise InputError(f"A plan cannot have {count} arcs", Hint(f"give 1 to {MAX_ARCS}", "arcs"))
    if isinstance(arcs, int):
        return tuple(Arc(179, 181) if number % 2 else Arc() for number in range(arcs))
    return tuple(map(_parse_arc, arcs))


def _parse_arc(text: str) -> Arc:
    hint = Hint("give two gantry angles from 0 to 360, such as 181:30", "arcs")
    try:
        start, stop = map(float, text.split(":"))
    except ValueError as error:
        raise InputError(f"{text!r} is no arc", hint) from error
    if not (0 <= start <= 360 and 0 <= stop <= 360):
        raise InputError(f"{text!r} is no arc", hint)
    if 180 in (start, stop):
        raise InputError(
            f"The arc {text} could run either way from 180°", Hint("use 179 or 181", "arcs")
        )
    arc = Arc(start, stop)
    if not np.ptp(arc.ends_deg):
        raise InputError(
            f"The arc {text} ends where it starts", Hint("give 181:179 for a full one", "arcs")
        )
    if np.ptp(arc.ends_deg) < MIN_ARC_DEG:
        raise InputError(
            f"The arc {text} is shorter than {MIN_ARC_DEG:g}°", Hint("lengthen it", "arcs")
        )
    return arc
