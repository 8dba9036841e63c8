"""ITV, mid-position and gating side by side. Quick enough to follow a user's typing."""

from dataclasses import dataclass

import numpy as np

from anatomyrt.arguments import checked
from anatomyrt.arrays import Array
from anatomyrt.errors import Hint, InputError
from anatomyrt.geometry.grid import Grid, Volume
from anatomyrt.geometry.structure import Structure
from anatomyrt.motion.cycle import in_window, nearest_phases
from anatomyrt.motion.management.basis import TIMES, Internal, StrategyBasis, TargetBasis, Window
from anatomyrt.motion.management.itv import (
    ITV_COLOUR,
    MID_COLOUR,
    cuts_of,
    on_slices,
)
from anatomyrt.motion.management.margins import StrategySettings, expanded
from anatomyrt.motion.management.results import Strategy
from anatomyrt.motion.results import AXES
from anatomyrt.motion.targets import ITV, PTV

WHOLE_BREATH, MID_POSITION, PHASE_GATING, AMPLITUDE_GATING = STRATEGIES = (
    "itv",
    "mid-position",
    "phase-gating",
    "amplitude-gating",
)
PREFIXES = dict(zip(STRATEGIES, ("ITV", "MidP", "ITVph", "ITVamp"), strict=True))
PTV_COLOUR = (213, 94, 0)
# Our choices.
GATE_REACH_PERCENT = 20.0
TRACE_RANGE_PERCENT = (2.5, 97.5)
"""Of a trace's positions, so that one cough does not set the residual motion."""
DEFAULT_SETTINGS: StrategySettings = StrategySettings()


@dataclass(frozen=True, eq=False)
class Comparison:
    """The strategies' figures, with the contours that they describe."""

    strategies: list[Strategy]
    """Four for each target."""
    structures: dict[str, Structure]
    """Each strategy's `internal` and `ptv`, by name, as they are exported."""


@checked
def compare_strategies(
    basis: StrategyBasis, settings: StrategySettings = DEFAULT_SETTINGS
) -> Comparison:
    """Grow each strategy's PTV, and measure it. This reads no image, and takes under a second.

    Args:
        basis: From `strategy_basis`.
        settings: The set-up errors and the gates.

    Returns:
        A row for each target and strategy, and their contours.
    """
    line, gates = basis.timeline, _gates(basis, settings)
    rows = []
    structures: dict[str, Structure] = {}
    for name, target in basis.targets.items():
        positions = basis.positions(name)
        for strategy, (label, window, beam_on) in gates.items():
            is_middle, moving = strategy == MID_POSITION, positions[beam_on]
            if is_middle:
                motion_sd = moving.std(axis=0)
            else:
                held = basis.path(name, TIMES[in_window(TIMES, window)] if window else TIMES)
                beyond = moving - moving.clip(held.min(axis=0), held.max(axis=0))
                motion_sd = np.sqrt((beyond**2).mean(axis=0))
            margin = settings.margin_mm(motion_sd)
            internal = basis.internal(name, window, is_middle)
            kind, colour = (target.kind, MID_COLOUR) if is_middle else (ITV, ITV_COLOUR)
            inner = Structure(f"{PREFIXES[strategy]}_{name}", internal.exported, kind, colour)
            ptv = Structure(
                f"PTV_{inner.name}", _grown(internal, margin, basis.ct), PTV, PTV_COLOUR
            )
            structures |= {inner.name: inner, ptv.name: ptv}
            ends = np.percentile(moving, TRACE_RANGE_PERCENT if basis.breaths else (0, 100), axis=0)
            phases = nearest_phases(basis.percents, line.percents[beam_on])
            rows.append(
                Strategy(
                    strategy=strategy,
                    target=name,
                    label=label,
                    window_percent=list(window) if window else None,
                    duty_cycle=float(beam_on.mean()),
                    residual_mm=_by_axis(ends[1] - ends[0]),
                    residual_3d_mm=float(np.linalg.norm(ends[1] - ends[0])),
                    motion_sd_mm=_by_axis(motion_sd),
                    margin_mm=_by_axis(margin),
                    internal=inner.name,
                    internal_cc=inner.volume_cc,
                    ptv=ptv.name,
                    ptv_cc=ptv.volume_cc,
                    lung_cc=_lung_cc(ptv, target, phases),
                )
            )
    return Comparison(rows, structures)


def _gates(
    basis: StrategyBasis, settings: StrategySettings
) -> dict[str, tuple[str, Window | None, Array]]:
    """Each strategy's label, its window, and whether the beam is on at each sample."""
    line, level = basis.timeline, settings.amplitude_gate_percent / 100
    usual = (basis.exhale_percent + side * GATE_REACH_PERCENT for side in (-1, 1))
    given = settings.phase_gate
    start, end = (float(percent) % 100 for percent in (usual if given is None else given))
    # From end-inhale, the first and last times that the scanned breath is below the level.
    below = np.roll(np.where(line.scanned <= level, TIMES, np.nan), -line.scanned.argmax())
    first, last = below[np.isfinite(below)][[0, -1]].tolist()
    by_phase, by_amplitude = in_window(line.percents, (start, end)), line.levels <= level
    for beam_on, setting in ((by_phase, "phase_gate"), (by_amplitude, "amplitude_gate_percent")):
        if not beam_on.any():
            raise InputError("The trace never enters the gate", Hint("widen it", setting))
    always = np.ones(len(line.levels), bool)
    return {
        WHOLE_BREATH: ("ITV", None, always),
        MID_POSITION: ("Mid-position", None, always),
        PHASE_GATING: (f"Phase gate {start:g}–{end:g}%", (start, end), by_phase),
        AMPLITUDE_GATING: (f"Amplitude gate, lowest {level:.0%}", (first, last), by_amplitude),
    }


def _grown(internal: Internal, margin_mm: Array, ct: Grid) -> Volume:
    """Grown before it is cut into slices, so that their thickness does not add to the margin."""
    ptv = on_slices(expanded(internal.fine, margin_mm, cuts_of(internal.fine.grid, ct)), ct)
    inner = internal.exported
    first = ptv.grid.to_index(inner.grid.origin).round().astype(int)[::-1]
    ptv.values[tuple(map(slice, first, first + inner.grid.shape))] |= inner.values
    return ptv


def _lung_cc(ptv: Structure, target: TargetBasis, phases: Array) -> float:
    shares = np.bincount(phases, minlength=len(target.lungs)) / len(phases)
    inside = ptv.occupancy(target.lung_grid)
    by_phase = target.lungs[:, inside > 0] @ inside[inside > 0].astype(float)
    return float(shares @ by_phase) * target.lung_grid.voxel_mm3 / 1000


def _by_axis(values: Array) -> dict[str, float]:
    return dict(zip(AXES, values.tolist(), strict=True))
