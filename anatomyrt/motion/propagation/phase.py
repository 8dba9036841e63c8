"""One phase's outlines and meshes, and its registration to another phase."""

from collections.abc import Mapping
from functools import cached_property
from typing import Literal

import numpy as np
from scipy import ndimage

from anatomyrt.errors import InputError
from anatomyrt.geometry.grid import Grid, Volume
from anatomyrt.geometry.meshing import mesh_structure, mesh_volume
from anatomyrt.geometry.morphology import box_maximum
from anatomyrt.geometry.structure import Structure
from anatomyrt.geometry.surface import Surface
from anatomyrt.hashing import fingerprint
from anatomyrt.motion.cache import Arrays, StepCache
from anatomyrt.motion.fourdct import Phase
from anatomyrt.motion.model import AUTOMATIC, CORRECTED, DRAWN, LUNGS, PROPAGATED, SKIN
from anatomyrt.motion.propagation.image_registration import (
    BODY_SETTINGS,
    LUNG_SETTINGS,
    ORGAN_SETTINGS,
    WALL_SETTINGS,
    DeformationField,
    register_images,
)
from anatomyrt.motion.segmentation.body import COARSE_MM, Body, find_body
from anatomyrt.motion.segmentation.downsampling import reduced, working_ct
from anatomyrt.motion.segmentation.lungs import find_lungs, lung_region

Part = Literal["lungs", "organs", "wall"]

BONE_HU, MIN_WALL_MM = 150, 12.0  # Ours: under cancellous bone, and a thin abdominal wall.
OUTLINE_VOXELS = 400_000
MIN_OUTLINE_VOXEL_MM = 0.5
METHOD = 4
"""Part of the cache's keys. Raise it when a change to the registration changes its answers."""


class PreparedPhase:
    """One phase with the user's contours. Each result is computed when first asked for."""

    def __init__(
        self, phase: Phase, corrections: Mapping[str, Structure], cache: StepCache
    ) -> None:
        self.original, self.corrections, self.cache = phase, corrections, cache
        self.percent = phase.percent
        self.label = f"phase {phase.percent:g}%"
        self.contours = {**phase.structures, **corrections}
        self._outline_keys: dict[str, str] = {}

    @cached_property
    def ct(self) -> Volume:
        return working_ct(self.original.ct)

    @cached_property
    def ct_key(self) -> str:
        return fingerprint(self.ct)

    @property
    def body(self) -> Body:
        def find() -> Arrays:
            body = find_body(self.ct)
            packed = _packed("mask", body.mask) | _packed("skin", body.occupancy)
            return packed | {"couch_side": np.array(body.couch_side)}

        found = self.cache.get(f"body, {self.label}", self.ct_key, find)
        mask, skin = _unpacked("mask", found), _unpacked("skin", found)
        return Body(Volume(mask.grid, mask.values > 0), skin, int(found["couch_side"]))

    @property  # Before Python 3.12, a cached property would segment one phase at a time.
    def lung_names(self) -> list[str]:
        return [name for name in LUNGS if name in self._lungs]

    @cached_property
    def lung_region(self) -> Volume:
        """The lungs with their hila, any tumour at their rim, and a voxel of wall."""
        grid = reduced(self.ct, COARSE_MM).grid
        shares = [self.outline(name).resampled(grid, outside=0) for name in self.region_lungs]
        return lung_region(Volume(grid, np.sum([share.values for share in shares], axis=0) > 0.5))

    @cached_property
    def cavity(self) -> Volume:
        """What slides within the chest wall: the lungs, and what is between and below them."""
        body = self.body.mask
        lungs = without_wall(self.lung_region).resampled(body.grid, 0, order=0).values > 0
        below = np.logical_or.accumulate(lungs[::-1])[::-1]
        between = np.logical_or.accumulate(below, axis=2)
        between &= np.logical_or.accumulate(below[..., ::-1], axis=2)[..., ::-1]
        ct = reduced(self.ct, COARSE_MM).resampled(body.grid, outside=0).values
        bone = ndimage.binary_dilation(ndimage.gaussian_filter(ct, 0.7) > BONE_HU)
        steps = round(MIN_WALL_MM / body.grid.spacing.mean())
        deep = ndimage.binary_erosion(body.values, iterations=max(steps, 1), border_value=1)
        return Volume(body.grid, lungs | (between & deep & ~bone))

    @property
    def region_lungs(self) -> list[str]:
        return [name for name in LUNGS if name in self.contours or name in self.lung_names]

    def source(self, name: str) -> str:
        """Where this phase's own outline of a structure comes from, if it has one."""
        if name in self.contours:
            return CORRECTED if name in self.corrections else DRAWN
        return AUTOMATIC if name == SKIN or name in self.lung_names else PROPAGATED

    def outline_key(self, name: str) -> str:
        if name not in self._outline_keys:
            drawn = self.contours[name].shape if name in self.contours else None
            self._outline_keys[name] = fingerprint(self.ct_key, name, drawn)
        return self._outline_keys[name]

    def outline(self, name: str) -> Volume:
        """An occupancy whose 0.5 level is the structure's surface."""
        if name == SKIN:
            return self._skin()
        if name not in self.contours:
            return _unpacked(name, self._lungs)
        low, high = self.contours[name].bounds
        spacing = max((np.prod(high - low) / OUTLINE_VOXELS) ** (1 / 3), MIN_OUTLINE_VOXEL_MM)
        grid = Grid.covering(low - 3 * spacing, high + 3 * spacing, spacing)
        return Volume(grid, self.contours[name].occupancy(grid))

    def mesh(self, name: str, vertices: int) -> Surface:
        def make() -> Arrays:
            if name in self.contours:
                return vars(mesh_structure(self.contours[name], vertices))
            return vars(mesh_volume(self.outline(name), vertices=vertices))

        inputs = self.outline_key(name), vertices
        return Surface(**self.cache.get(f"mesh of {name}, {self.label}", inputs, make))

    def deformation_to(self, other: "PreparedPhase", part: Part = "lungs") -> DeformationField:
        """The motion of one of the parts that slide past each other."""

        def register() -> Arrays:
            if part == "lungs":
                region, settings = without_wall(self.lung_region), LUNG_SETTINGS
            elif part == "organs":
                region, settings = _without_lungs(self.cavity, self.lung_region), ORGAN_SETTINGS
            else:
                wall = self.body.mask.values & ~ndimage.binary_dilation(self.cavity.values)
                region, settings = Volume(self.cavity.grid, wall), WALL_SETTINGS
            found = register_images(self.ct, other.ct, region, settings)
            arrays = {"field": found.displacements, "similarity": np.array(found.similarity)}
            return arrays | {"origin": found.grid.origin, "axes": found.grid.axes}

        step = f"registration of the {part}, {self.label} to {other.label}"
        found = self.cache.get(step, (self.region_key, other.ct_key, METHOD), register)
        grid = Grid(found["field"].shape[1:], found["origin"], found["axes"])
        return DeformationField(grid, found["field"], float(found["similarity"]))

    @property
    def region_key(self) -> list[str]:
        return [self.outline_key(name) for name in LUNGS]

    @property
    def _lungs(self) -> Arrays:
        def find() -> Arrays:
            lungs = find_lungs(self.ct, self.body)
            if not lungs and not self.contours.keys() & LUNGS:
                raise InputError(
                    f"No lung was found on {self.label}: give a CT of the thorax in Hounsfield "
                    f"units, or contours named {' and '.join(LUNGS)}."
                )
            packed = [_packed(name, lung) for name, lung in lungs.items()]
            return {"count": np.array(len(lungs))} | {k: v for p in packed for k, v in p.items()}

        return self.cache.get(f"lungs, {self.label}", self.ct_key, find)

    def _skin(self) -> Volume:
        """A corrected mask has no sub-voxel edge, so it counts only where it was changed."""
        automatic = self.body.occupancy
        if SKIN not in self.corrections:
            return automatic
        shares = automatic.resampled(self.ct.grid, outside=0, order=0).values
        drawn = self.corrections[SKIN].occupancy(self.ct.grid)
        changed = box_maximum(np.abs(drawn - shares) > 0.6, 3)
        return Volume(self.ct.grid, np.where(changed, drawn, shares))


def register_part(
    fixed: Volume, moving: Volume, body: Volume, lungs: Volume, of_lungs: bool
) -> DeformationField:
    """Register the lungs alone, or the body without them (apart from their rim)."""
    if of_lungs:
        return register_images(fixed, moving, without_wall(lungs), LUNG_SETTINGS)
    return register_images(fixed, moving, _without_lungs(body, lungs), BODY_SETTINGS)


def _without_lungs(mask: Volume, lungs: Volume) -> Volume:
    inner = ndimage.binary_erosion(lungs.resampled(mask.grid, 0, order=0).values, iterations=2)
    return Volume(mask.grid, mask.values & ~inner)


def without_wall(region: Volume) -> Volume:
    """A lung region less its outer voxel, which does not slide with the lungs."""
    return Volume(region.grid, ndimage.binary_erosion(region.values))


def _packed(name: str, occupancy: Volume) -> Arrays:
    """An occupancy stored as one byte for each voxel."""
    values = (occupancy.values * np.float32(255) + np.float32(0.5)).astype(np.uint8)
    return Volume(occupancy.grid, values).to_arrays(name)


def _unpacked(name: str, arrays: Arrays) -> Volume:
    packed = Volume.from_arrays(arrays, name)
    return Volume(packed.grid, packed.values / np.float32(255))
