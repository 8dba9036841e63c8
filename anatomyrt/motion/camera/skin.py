"""The model's skin as set-up sees it: its mean, how it breathes, and how it may have changed."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.spatial import KDTree

from anatomyrt.arrays import Array
from anatomyrt.geometry.registration.correspondence import farthest_points
from anatomyrt.geometry.topology import on_border
from anatomyrt.motion.model import MotionModel, inhalation

# Standard deviations of the changes since the 4DCT. They are our own choice.
GIRTH_SPREAD, WIDTH_SPREAD = 0.025, 0.01
OFFSET_MM = 1.5
BULGE_MM, BULGE_WIDTH_MM, BULGES = 1.5, 60.0, 24


@dataclass(frozen=True, eq=False)
class Skin:
    points: Array
    normals: Array
    tree: KDTree
    inner: Array
    """Whether a vertex is off the border."""
    up: Array
    breath: Array
    """The outward motion for one standard deviation of inhaling."""
    changes: Array
    """(vertices, changes): the height for one standard deviation of each. The first is girth."""

    @classmethod
    def of(cls, model: MotionModel) -> Self:
        surface, up = model.skin.reference, model.up
        points, normals = surface.vertices, surface.normals
        inner = ~on_border(surface)
        level = inhalation(model.skin, model.structures)
        level = (level - level.mean()) / level.std()
        breath = np.einsum("j,jvc,vc->v", level / len(level), model.skin.displacements, normals)

        # The skin is the body's upper half, and the body swells about its contact with the couch.
        back = 2 * (points @ up).min() - (points @ up).max()
        side = np.cross(up, [0, 0, 1.0])
        wider = (points @ side - (points @ side).mean()) * (normals @ side)
        deeper = (points @ up - back) * (normals @ up)
        centres = farthest_points(points, BULGES)
        squares = ((points[:, None] - centres) ** 2).sum(axis=2)
        bulges = np.exp(squares / (-2 * BULGE_WIDTH_MM**2))
        changes = [
            GIRTH_SPREAD * (wider + deeper),
            WIDTH_SPREAD * wider,
            np.full(len(points), OFFSET_MM),
            breath,
            BULGE_MM * bulges,
        ]
        return cls(points, normals, KDTree(points), inner, up, breath, np.column_stack(changes))

    @property
    def centre(self) -> Array:
        return np.asarray(self.points.mean(axis=0))
