"""The model's skin as a smooth surface with a few modes of motion, for quick fitting."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.spatial import cKDTree

from anatomyrt.arrays import Array
from anatomyrt.geometry.topology import on_border
from anatomyrt.motion.cycle import DIRECTION_LAG_PERCENT, cycle_weights
from anatomyrt.motion.model import MotionModel, inhalation

NEIGHBOURS = 12
REACH_MM = 50.0
"""Points further than this from the skin are not looked at."""


@dataclass(frozen=True, eq=False)
class SkinBasis:
    tree: cKDTree
    frames: Array
    """(vertices, 3, 3): the rows are two tangents and the normal."""
    shapes: Array
    """(vertices, 5): the height above the tangent plane, in u, v, u², uv and v²."""
    inner: Array
    """Whether a vertex is off the border, beyond which a camera sees skin that the CT did not."""
    spacing_mm: float
    modes: Array
    """(vertices, modes): motion along the normal, for one standard deviation over the phases."""
    to_phases: Array
    """(modes, phases): from coefficients to a mix of the phases' displacements."""
    rewind: Array
    """(modes, modes): takes coefficients back a tenth of the 4DCT's breath."""
    level_range: tuple[float, float]
    """The first coefficient at end-exhale and at end-inhale."""
    patch_of_vertex: Array
    pivot: Array
    """The point about which the patient's turns are stated."""
    shape_mm: Array
    """(vertices,): a session reference's skin above the model's; NaN where it saw none."""

    @classmethod
    def of(cls, model: MotionModel, pivot: Array) -> Self:
        skin = model.skin.reference
        tree, normals = cKDTree(skin.vertices), skin.normals
        tangents = np.cross(normals, np.eye(3)[np.abs(normals).argmin(axis=1)])
        tangents /= np.maximum(np.linalg.norm(tangents, axis=1, keepdims=True), 1e-12)
        frames = np.stack([tangents, np.cross(normals, tangents), normals], axis=1)
        distances, neighbours = tree.query(skin.vertices, NEIGHBOURS + 1)
        local = (skin.vertices[neighbours] - skin.vertices[:, None]) @ frames.transpose(0, 2, 1)
        closeness = (distances[:, -1:] / (distances + distances[:, 1:2] + 1e-9))[..., None] ** 2
        shapes = np.linalg.pinv(_terms(local) * closeness) @ (local[..., 2:] * closeness)

        outward = np.einsum("jvc,vc->jv", model.skin.displacements, normals)
        scores = np.linalg.svd(outward, full_matrices=False)[0][:, :-1] * np.sqrt(len(outward))
        inhaled = inhalation(model.skin, model.structures)
        scores[:, 0] *= 1 if scores[:, 0] @ (inhaled - inhaled.mean()) > 0 else -1
        to_phases = scores.T / len(outward)
        earlier = cycle_weights(model.percents, model.percents - DIRECTION_LAG_PERCENT)
        return cls(
            tree,
            frames,
            shapes[..., 0],
            ~on_border(skin),
            float(np.median(distances[:, 1:7])),
            (to_phases @ outward).T,
            to_phases,
            (to_phases @ earlier @ scores).T,
            (float(scores[:, 0].min()), float(scores[:, 0].max())),
            model.patches.of_vertex,
            pivot,
            np.zeros(len(normals)),
        )

    @property
    def on_phases(self) -> Array:
        """(phases, modes): the coefficients of the 4DCT's own skins."""
        return self.to_phases.T * self.to_phases.shape[1]

    def level(self, coefficients: Array) -> float:
        """The depth of breath: 0 at the 4DCT's end-exhale and 1 at its end-inhale."""
        exhale, inhale = self.level_range
        return float(coefficients[0] - exhale) / (inhale - exhale)

    def locate(self, points: Array) -> tuple[Array, Array, Array]:
        """For the points over the skin: the nearest vertex, the height, and the normal there."""
        _, nearest = self.tree.query(points, distance_upper_bound=REACH_MM)
        found = np.append(self.inner & ~np.isnan(self.shape_mm), False)[nearest]
        points, nearest = points[found], nearest[found]
        frames, shapes = self.frames[nearest], self.shapes[nearest]
        local = np.einsum("nij,nj->ni", frames, points - self.tree.data[nearest])
        heights = (
            local[:, 2] - np.einsum("ni,ni->n", _terms(local), shapes) - self.shape_mm[nearest]
        )
        u, v = local[:, 0], local[:, 1]
        slope_u = shapes[:, 0] + 2 * shapes[:, 2] * u + shapes[:, 3] * v
        slope_v = shapes[:, 1] + shapes[:, 3] * u + 2 * shapes[:, 4] * v
        normals = frames[:, 2] - slope_u[:, None] * frames[:, 0] - slope_v[:, None] * frames[:, 1]
        over = u * u + v * v < (1.5 * self.spacing_mm) ** 2
        return nearest[over], heights[over], normals[over]


def _terms(local: Array) -> Array:
    u, v = local[..., 0], local[..., 1]
    return np.stack([u, v, u * u, u * v, v * v], axis=-1)
