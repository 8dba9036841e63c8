"""How a model's anatomy maps onto another day's CT, which may show only part of it.

Beyond the day's scan the planning anatomy is kept, and moves only with the patient's set-up.
"""

from functools import cached_property

import numpy as np
from scipy import ndimage
from scipy.spatial import KDTree

from anatomyrt.arrays import Array
from anatomyrt.errors import Hint, InputError
from anatomyrt.geometry.grid import Grid, Volume
from anatomyrt.geometry.morphology import box_maximum
from anatomyrt.geometry.rasterise import surface_mask
from anatomyrt.geometry.rigid import moved, rigid_design, rigid_step
from anatomyrt.geometry.surface import Surface
from anatomyrt.motion.model import LUNGS, SKIN, MotionModel, Track
from anatomyrt.motion.propagation.image_registration import DeformationField
from anatomyrt.motion.propagation.phase import PreparedPhase, register_part
from anatomyrt.motion.propagation.rigid import rigid_change
from anatomyrt.motion.propagation.warping import within
from anatomyrt.motion.segmentation.body import COARSE_MM, SOLID_HU, find_body
from anatomyrt.motion.segmentation.downsampling import AIR_HU, reduced
from anatomyrt.motion.segmentation.field_of_view import field_of_view
from anatomyrt.motion.segmentation.lungs import lung_region
from anatomyrt.motion.segmentation.skin import outline_gaps, require_found

# Our choices, checked on the phantom and on scans cut from POPI, but on no real cone-beam CT.
MIN_SIMILARITY = 0.25
"""Of the registered lungs' textures. Below it, they are not taken to be the same lungs."""
TRUSTED_DEPTH_MM = 8.0
"""Nearer the edge of the scan, registration has seen only one side of a point."""
BLEND_MM = 60.0
"""The day's changes die away over this distance beyond the scan."""
SKIN_REGIONS, SKIN_CHANGE_MM, BONE_ERROR_MM = 40, 1.0, 1.0
"""A whole skin counts as so many measurements of the set-up, against one by the bones."""
MIN_SKIN_VERTICES = 20
"""With fewer of them seen on the day's scan, the skin is not fitted."""
WALL_MM = 20.0
"""The thickness of the chest wall that is assumed where the field of view cuts a lung."""


class DayMatch:
    def __init__(self, model: MotionModel, day: PreparedPhase) -> None:
        if model.ct is None:
            raise InputError("This model is already adapted: adapt the planning model instead.")
        self.model, self._day, self.field = model, day, field_of_view(day.ct)
        self.day_ct = Volume(day.ct.grid, np.where(self.field.values, day.ct.values, np.nan))
        self.continued = _continued(day.ct, self.field.values)
        self._bones = rigid_change(model.ct, self.day_ct, model.up)
        middle = np.mean(model.ct.grid.bounds, axis=0, keepdims=True)
        self._shift = (self.set_up(middle) - middle)[0]
        self.ct = model.ct.shifted(self._shift)
        coarse = reduced(self.ct, COARSE_MM)
        lungs = [self.planned(model.structures[n]) for n in LUNGS if n in model.structures]
        inside = np.any([surface_mask(lung, coarse.grid) for lung in lungs], axis=0)
        self.lungs = lung_region(Volume(coarse.grid, inside))
        self._body = Volume(coarse.grid, inside | (coarse.values > SOLID_HU))
        self._deformations: dict[bool, DeformationField] = {}
        if not self.deformation(True).similarity >= MIN_SIMILARITY:
            raise InputError(
                "The day's lungs do not match the model's: check the patient and position, and "
                "that the scan shows a good part of a lung, or build a new model."
            )

    def deformation(self, of_lungs: bool) -> DeformationField:
        """From `ct` to the day's."""
        if of_lungs not in self._deformations:
            lungs = self.lungs
            if of_lungs:
                scanned = self.field.resampled(lungs.grid, outside=0, order=0).values > 0
                day, lungs = self.continued, Volume(lungs.grid, lungs.values & scanned)
            else:
                day = self._completed()
            found = register_part(self.ct, day, self._body, lungs, of_lungs)
            self._deformations[of_lungs] = found
        return self._deformations[of_lungs]

    def planned(self, track: Track) -> Surface:
        """Where a track lies on `ct`."""
        surface = track.on_phase(self.model.ct_phase)
        return surface.with_vertices(surface.vertices + self._shift)

    def set_up(self, points: Array) -> Array:
        """The model's points, moved rigidly as the bones were."""
        return moved(points, self._bones)

    def is_trusted(self, points: Array) -> Array:
        """Whether the day's points lie well inside its scan."""
        around = TRUSTED_DEPTH_MM * np.vstack([np.eye(3), -np.eye(3)])
        return np.asarray(within(self.field, points[:, None] + around).all(axis=1))

    def skin(self, weights: Array) -> tuple[Array, Array]:
        """The skin's vertices on the day, for a mix of phases, and which of them were measured."""
        skin = self.model.skin.at(weights)
        skin = skin.with_vertices(self.set_up(skin.vertices))
        gaps, normals = self._skin_gaps(skin)
        if (seen := np.isfinite(gaps)).sum() < MIN_SKIN_VERTICES:
            return skin.vertices, np.zeros_like(seen)
        # The skin that was scanned places the rest better than the bones do.
        centre = skin.vertices.mean(axis=0)
        design = rigid_design(skin.vertices - centre, normals)[seen]
        weighted = design.T * SKIN_REGIONS / (len(gaps) * SKIN_CHANGE_MM**2)
        step = np.linalg.solve(
            weighted @ design + np.eye(6) / BONE_ERROR_MM**2, weighted @ gaps[seen]
        )
        skin = skin.with_vertices(moved(skin.vertices, rigid_step(step, centre)))
        gaps, normals = self._skin_gaps(skin)
        seen = np.isfinite(gaps)
        return skin.vertices + faded(skin.vertices, gaps[:, None], seen) * normals, seen

    def likeliest_percent(self) -> float:
        """The phase that the skin and lungs resemble most, whatever their shifts and the weight."""
        model, evidence = self.model, []
        skin = model.skin.reference.with_vertices(self.set_up(model.skin.reference.vertices))
        gaps, normals = self._skin_gaps(skin)
        if (seen := np.isfinite(gaps)).sum() >= MIN_SKIN_VERTICES:
            rigid = rigid_design(skin.vertices - skin.vertices.mean(axis=0), normals)
            nuisance = np.column_stack([rigid, np.ones(len(gaps))])[seen]
            misses = (gaps - (model.skin.displacements * normals).sum(axis=2)).T[seen]
            evidence.append(misses - nuisance @ np.linalg.lstsq(nuisance, misses)[0])
        if inner := model.interior:
            today = self.deformation(True)(self.planned(inner).vertices)
            misses = today - self.set_up(inner.reference.vertices + inner.displacements)
            if (seen := self.is_trusted(today)).sum() > 1:
                misses = misses[:, seen] - misses[:, seen].mean(axis=1, keepdims=True)
                evidence.append(misses.reshape(len(misses), -1).T)
        if not evidence:
            raise InputError(
                "The day's scan shows too little to tell when in the breath it is",
                Hint("state that", "phase"),
            )
        misfits = sum(np.log((misses**2).mean(axis=0) + 1e-6) for misses in evidence)
        return float(model.percents[np.argmin(misfits)])

    def _completed(self) -> Volume:
        """The day's CT within the planning one, which holds the body still beyond the scan."""
        day = reduced(self.day_ct, self.ct.grid.spacing.min()).resampled(self.ct.grid).values
        seen, planned = np.isfinite(day), self.ct.values
        # A cone beam's HU are not the planning scanner's, so lung and tissue are brought level.
        today, then = (np.percentile(values[seen], (10, 75)) for values in (day, planned))
        day = np.polyval(np.polyfit(today, then, 1), day)
        return Volume(self.ct.grid, np.where(seen, day, planned).astype(np.float32))

    def _skin_gaps(self, skin: Surface) -> tuple[Array, Array]:
        """How far out the day's skin lies, or NaN where it was not scanned, and the normals."""
        scanned = self.is_trusted(skin.vertices)
        if scanned.sum() < MIN_SKIN_VERTICES:
            return np.full(len(scanned), np.nan), skin.normals
        gaps, normals = outline_gaps(skin, self._outline)
        require_found(gaps[scanned])
        return np.where(scanned, gaps, np.nan), normals

    @cached_property
    def _outline(self) -> Volume:
        """The day's body, with NaN where it was not scanned."""
        grid = self.field.grid
        margin = np.ceil(2 * WALL_MM / grid.spacing).astype(int) * (1, 1, 0)
        shape = tuple(np.add(grid.shape, 2 * margin[::-1]).tolist())
        wider = Grid(shape, grid.to_world(-margin), grid.axes)
        padding = np.repeat(margin[::-1, None], 2, axis=1)
        scanned = np.pad(self.field.values, padding)
        lungs = self.lungs.resampled(wider, outside=0, order=0).values > 0
        reach = 2 * np.ceil(WALL_MM / grid.spacing[::-1]).astype(int) + 1
        wall = box_maximum(lungs, reach) & ~scanned
        if wall.any():  # Where the field cuts a lung open, tissue is put round it.
            values = np.where(
                scanned, np.pad(self.day_ct.values, padding), np.where(wall, 0, AIR_HU)
            )
            body = find_body(Volume(wider, values.astype(np.float32))).occupancy
        else:
            body = self._day.outline(SKIN)
        seen = Volume(wider, scanned).resampled(body.grid, outside=0, order=0).values > 0
        return Volume(body.grid, np.where(seen, body.values, np.nan))


def _continued(ct: Volume, scanned: Array) -> Volume:
    """With the field's edge carried outwards, so that registration sees no edge there."""
    if scanned.all():
        return ct
    nearest = ndimage.distance_transform_edt(~scanned, return_distances=False, return_indices=True)
    return Volume(ct.grid, ct.values[tuple(nearest)])


def faded(points: Array, changes: Array, known: Array) -> Array:
    """(n, columns): the known changes, continued smoothly to the other points and dying away."""
    changes = np.where(known[:, None], changes, 0)
    if known.any() and not known.all():
        counts = np.arange(1, min(known.sum(), 16) + 1)
        gaps, nearest = KDTree(points[known]).query(points[~known], counts)
        shares = (gaps + 1) ** -2
        fade = (1 + np.cos(np.pi * np.minimum(gaps[:, :1] / BLEND_MM, 1))) / 2
        shares *= fade / shares.sum(axis=1, keepdims=True)
        changes[~known] = np.einsum("nk,nkc->nc", shares, changes[known][nearest])
    return changes
