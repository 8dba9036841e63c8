"""How long control points take to deliver, and how intricate their apertures are."""

from collections.abc import Sequence

import numpy as np

from anatomyrt.arrays import Array
from anatomyrt.dose.engine.delivery import ControlPoints
from anatomyrt.dose.engine.machines import Machine


def beam_seconds(beam: ControlPoints, machine: Machine) -> float:
    """Each interval lasts as long as its slowest part needs. Acceleration is left out."""
    needs = [
        abs(np.diff(beam.gantry_deg)) / machine.gantry_speed_deg_s,
        abs(np.diff(beam.leaves_mm, axis=0)).max(axis=(1, 2)) / machine.leaf_speed_mm_s,
        np.diff(beam.mu) * 60 / machine.dose_rate_mu_min,
    ]
    return float(np.max(needs, axis=0).sum())


def plan_seconds(beams: Sequence[ControlPoints], machine: Machine) -> float:
    """With the gantry's turns between the beams, in their order and never through 180°."""
    ends = (np.array([beam.gantry_deg[[0, -1]] for beam in beams]) + 180) % 360 - 180
    sides = ends, np.where(ends == -180, 180, ends)  # 180° itself is reached from either.
    turning = min(abs(e[1:, 0] - e[:-1, 1]).sum() for e in sides) / machine.gantry_speed_deg_s
    return sum(beam_seconds(beam, machine) for beam in beams) + float(turning)


def aperture_complexity(beam: ControlPoints) -> tuple[float, float]:
    """The area in cm², and the leaves' exposed sides over that area in 1/mm, averaged by MU.

    The second is the edge metric of Younge et al. (Med Phys 39, 2012), with no weight on leaf ends.
    """
    x1, x2, y1, y2 = beam.jaws_mm.T[..., None]
    heights = np.diff(beam.boundaries_mm.clip(y1, y2))
    left, right = (bank.clip(x1, x2) for bank in beam.leaves_mm.swapaxes(0, 1))
    gaps = (right - left) * (heights > 0)
    shared = np.minimum(right[:, 1:], right[:, :-1]) - np.maximum(left[:, 1:], left[:, :-1])
    shared = shared.clip(0, np.minimum(gaps[:, 1:], gaps[:, :-1]))
    areas, sides = (gaps * heights).sum(axis=1), 2 * (gaps.sum(axis=1) - shared.sum(axis=1))
    shares: Array = np.convolve(np.diff(beam.mu), [0.5, 0.5]) / beam.mu[-1]
    return float(shares @ areas) / 100, float(shares @ (sides / areas.clip(1e-9)))
