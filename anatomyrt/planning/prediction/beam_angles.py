"""The directions from which a protocol's beams reach one patient."""

from collections.abc import Sequence

import numpy as np

from anatomyrt.dose.engine.fields import Field
from anatomyrt.geometry.structure import Structure, joint_bounds
from anatomyrt.planning.protocol import Protocol

SIDE_SAMPLES = 4000


def axial_angles_deg(
    protocol: Protocol, position: str, targets: Sequence[Structure], body: Structure | None
) -> list[float]:
    """In her axial plane: 0 from her front, and 90 from her left.

    As in an automatic plan, beams that are written for one side are mirrored for a target on the
    other. A beam with a couch angle is projected onto the plane.
    """
    is_mirrored = protocol.beams_side and _side(targets, body) not in ("", protocol.beams_side)
    angles = []
    for beam in protocol.beams:
        field = Field.aimed((0, 0, 0), beam.gantry_deg, beam.couch_deg, 0, position or "HFS")
        left, back, _ = field.source_mm
        angle = np.degrees(np.arctan2(-left if is_mirrored else left, -back))
        angles.append(round(float(angle), 6) % 360)
    return angles


def _side(targets: Sequence[Structure], body: Structure | None) -> str:
    """Of the targets' centre, within the body at their level; empty if that is unknown."""
    targets = [target for target in targets if target.volume_cc]
    if not body or not targets:
        return ""
    low, high = joint_bounds(targets)
    points, volumes = body.sample(SIDE_SAMPLES)
    if not (level := (points[:, 2] >= low[2]) & (points[:, 2] <= high[2])).any():
        return ""
    inside, shares = map(
        np.concatenate, zip(*(t.sample(SIDE_SAMPLES) for t in targets), strict=True)
    )
    middle = np.average(points[level, 0], weights=volumes[level])
    return "left" if np.average(inside[:, 0], weights=shares) > middle else "right"
