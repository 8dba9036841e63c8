"""The features of a point: how it lies among the targets, the organs and the beams.

Every feature is a continuous function of the anatomy in millimetres. Points are measured from the
targets' centre. Every image's lattice passes through it, whatever the structures were drawn on, so
an image's extent changes no value.

Pairs such as (6, 3) are a blur's standard deviations in mm, in the axial plane and along z. They
span the penumbra to the low-dose bath. Divisors bring a feature to about one.
"""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from scipy import ndimage
from scipy.spatial import KDTree

from anatomyrt.arrays import Array
from anatomyrt.geometry.grid import Grid, Volume
from anatomyrt.geometry.structure import Structure
from anatomyrt.planning.prediction.beams import BeamImages
from anatomyrt.planning.prediction.images import (
    SPACING_MM,
    axial_areas,
    blur,
    coordinates,
    first_plane,
    isosurface_points,
    value_at,
)

ORGAN_REACH_MM = np.array([150, 150, 40])
"""How far beyond the targets' box an organ can affect the dose elsewhere, along x, y and z."""
BODY_REACH_MM, BODY_SPACING_MM = np.array([400, 400, 80]), (4.0, 4.0, 3.0)
BODY_FEATURES = 8
FAR_MM = 40.0
"""The greatest distance to an organ that is told apart."""
OUTLINE_BLUR_MM = 1.5
"""Rounds the steps of a coarse mask before distances are measured."""
HULL_SOFTNESS_MM = 3.0
"""Rounds a convex outline, so that a speck moves it little."""


@dataclass(frozen=True, eq=False)
class AnatomyImages:
    centre: Array
    """Of the targets, in the patient's coordinates."""
    occupancy: dict[str, Volume]
    """How much of each voxel each structure fills."""
    structures: Mapping[str, Structure]
    levels_gy: dict[str, float]
    """Each target's prescription."""
    body: Structure | None
    gantry_deg: tuple[float, ...]

    @classmethod
    def of(
        cls,
        structures: Mapping[str, Structure],
        levels_gy: dict[str, float],
        body: Structure | None,
        gantry_deg: tuple[float, ...],
    ) -> Self:
        targets = [structures[role] for role in levels_gy]
        centre = np.average([*map(_centre, targets)], 0, [each.volume_cc for each in targets])
        bounds = np.array([target.bounds for target in targets])
        reach = bounds[:, 0].min(axis=0) - ORGAN_REACH_MM, bounds[:, 1].max(axis=0) + ORGAN_REACH_MM
        images = {}
        for role, structure in structures.items():
            low, high = np.clip(structure.bounds, *reach) - centre
            grid = Grid.covering(low, high, SPACING_MM)
            images[role] = Volume(grid, structure.occupancy(grid.shifted(centre), fine=True))
        return cls(centre, images, structures, levels_gy, body, gantry_deg)

    @property
    def top_gy(self) -> float:
        return max(self.levels_gy.values())

    @cached_property
    def levels(self) -> dict[str, float]:
        """As shares of the highest."""
        return {role: gy / self.top_gy for role, gy in self.levels_gy.items()}

    def rough_dose(self, points: Array) -> Array:
        """The blurred prescription, which ranks points roughly as their dose will."""
        near, middle, far = (value_at(image, points) for image in self._blurred_prescriptions)
        return np.asarray(near + 0.5 * middle + 0.01 * far)

    def distance(self, role: str, points: Array) -> Array:
        """To a structure's outline, negative inside."""
        smooth = blur(self.occupancy[role], OUTLINE_BLUR_MM, OUTLINE_BLUR_MM)
        level = min(0.5, smooth.values.max() / 2)
        if not level:
            return np.full(len(points), FAR_MM)
        limit = np.inf if role in self.levels else FAR_MM
        outline = KDTree(
            isosurface_points(smooth, level), 32, compact_nodes=False, balanced_tree=False
        )
        length = np.minimum(outline.query(points, eps=0.02, distance_upper_bound=limit)[0], limit)
        return np.where(value_at(smooth, points) > level, -length, length)

    def features(self, points: Array) -> Iterator[Array]:
        """Each has a value for every point."""
        yield from self._surroundings(points)
        yield from self._position(points)
        yield from self._depth(points)
        yield from self._hull_depth(points)
        yield from self._directions(points)

    def body_features(self, points: Array) -> Iterator[Array]:
        """How each point lies in the body, and the body round the targets. Zeros without one."""
        if self.body is None or self._body is None:
            yield from np.zeros((BODY_FEATURES, len(points)))
            return
        bottom, top = (corner[2] for corner in self._reach(BODY_REACH_MM - 30))
        held = np.column_stack([points[:, :2], points[:, 2].clip(bottom, top)])
        yield self.body.contains(points + self.centre)
        yield from (value_at(blur(self._body, *w), held) for w in ((2.5, 2), (6, 4), (16, 10)))
        heights, areas = axial_areas(self._body)
        beyond = self.beyond_mm(np.column_stack([0 * heights, 0 * heights, heights]))
        level = np.exp(-beyond.max(axis=0).clip(0) / 10)
        usual = np.average(areas, weights=level) + 1
        # How much body lies just above and just below the targets, which scatters dose back.
        ends = (np.exp(-(((beyond - 15) / 10) ** 2)) @ areas) * BODY_SPACING_MM[2] / (18 * usual)
        yield from (np.full(len(points), each) for each in (np.sqrt(usual) / 200, *np.tanh(ends)))
        yield np.sqrt(np.interp(held[:, 2], heights, areas)) / 200

    @cached_property
    def beams(self) -> BeamImages:
        return BeamImages.of(*self._target_images, self._organs, self._body, self.gantry_deg)

    @cached_property
    def _body(self) -> Volume | None:
        if self.body is None:
            return None
        low, high = np.clip(self.body.bounds - self.centre, *self._reach(BODY_REACH_MM))
        grid = Grid.covering(low, high, BODY_SPACING_MM)
        return Volume(grid, self.body.occupancy(grid.shifted(self.centre)))

    def _reach(self, margin_mm: Array) -> tuple[Array, Array]:
        low, high = self._targets.grid.bounds
        return low - margin_mm, high + margin_mm

    def beyond_mm(self, points: Array) -> Array:
        """(2, n): how far each point lies above the targets' top, and below their bottom."""
        heights, areas = axial_areas(self._targets)
        filled = np.cumsum(areas) / areas.sum()
        bottom, top = np.interp((0.002, 0.998), filled, heights + SPACING_MM / 2)
        return np.array([points[:, 2] - top, bottom - points[:, 2]])

    def _on_one_grid(self, roles: Iterable[str]) -> list[Volume]:
        """These structures' occupancies, on one grid."""
        parts = [self.occupancy[role] for role in roles]
        bounds = np.array([part.grid.bounds for part in parts])
        grid = Grid.covering(bounds[:, 0].min(axis=0), bounds[:, 1].max(axis=0), SPACING_MM)
        placed = [Volume(grid, np.zeros(grid.shape, np.float32)) for _ in parts]
        for whole, part in zip(placed, parts, strict=True):
            first = np.rint(grid.to_index(part.grid.origin)).astype(int)[::-1]
            whole.values[tuple(map(slice, first, first + part.grid.shape))] = part.values
        return placed

    @cached_property
    def _target_images(self) -> tuple[Volume, Volume, Volume]:
        """The prescription, with the higher dose counting; all targets; and the highest ones."""
        roles = sorted(self.levels, key=self.levels.__getitem__, reverse=True)
        parts = self._on_one_grid(roles)
        dose, filled, boost = np.zeros((3, *parts[0].grid.shape), np.float32)
        for role, part in zip(roles, parts, strict=True):
            share = np.minimum(part.values, 1 - filled)
            dose += self.levels[role] * share
            filled += share
            boost += share * (self.levels[role] == 1)
        grid = parts[0].grid
        return Volume(grid, dose), Volume(grid, filled), Volume(grid, boost)

    @property
    def _prescription(self) -> Volume:
        return self._target_images[0]

    @property
    def _targets(self) -> Volume:
        return self._target_images[1]

    @cached_property
    def _organs(self) -> Volume:
        """The organs, outside the targets."""
        parts = dict(zip(self.occupancy, self._on_one_grid(self.occupancy), strict=True))
        grid = next(iter(parts.values())).grid
        targets = sum(parts.pop(role).values for role in self.levels)
        organs = sum(part.values for part in parts.values())
        return Volume(grid, np.clip(np.minimum(organs, 1 - targets), 0, 1))

    @cached_property
    def _blurred_prescriptions(self) -> list[Volume]:
        return [blur(self._prescription, *widths) for widths in ((4, 3), (15, 5), (40, 30))]

    def _surroundings(self, points: Array) -> Iterator[Array]:
        """The prescription, its gradient, the targets and the organs round each point."""
        dose, targets, boost = self._target_images
        for widths in ((2, 1.5), (3.5, 2), (6, 3), (12, 3), (6, 8), (15, 15), (2, 3), (2, 7)):
            yield value_at(blur(dose, *widths), points)
        for widths in ((25, 1.5), (50, 4), (30, 8), (40, 30)):
            yield _soft_sqrt(value_at(blur(dose, *widths), points))
        for widths in ((3, 2), (8, 5), (20, 10)):
            yield from _gradient(blur(dose, *widths), points)
        yield from (value_at(blur(targets, *w), points) for w in ((3, 2), (7, 5)))
        yield from (
            _soft_sqrt(value_at(blur(boost, *w), points)) for w in ((3, 2), (8, 6), (25, 10))
        )
        yield from (
            _soft_sqrt(value_at(blur(self._organs, *w), points)) for w in ((5, 3), (15, 5), (40, 8))
        )

    def _directions(self, points: Array) -> Iterator[Array]:
        """Which way the targets lie. It fades where there is no clear answer."""
        for widths in ((6, 4), (25, 15)):
            gradient = _gradient(blur(self._targets, *widths), points)
            yield from gradient / (np.linalg.norm(gradient, axis=0) + 0.02 / widths[0])

    def _position(self, points: Array) -> Iterator[Array]:
        """Where each point lies from the targets."""
        x, y, z = points.T
        yield from (np.abs(x) / 30, np.tanh(x / 30), y / 30, z / 30)
        for beyond in self.beyond_mm(points):
            yield from (np.tanh(beyond / 10), np.tanh(beyond / 40))
        for image in self._target_images[1:]:  # The area of target on the point's own plane.
            for width_mm in (1.5, 3, 8):
                areas = np.interp(z, *axial_areas(blur(image, 50, width_mm)), 0, 0)
                yield np.tanh(areas / 200)
            yield np.sqrt(areas) / 50

    def _depth(self, points: Array) -> Iterator[Array]:
        """How much target, and then organ, lies in front, behind and to either side."""
        side = side_of(points)
        for image in (self._targets, self._organs):
            smooth, lengths = blur(image, 6, 3), []
            for axis in (0, 1):
                low, high = (corner[axis] for corner in smooth.grid.bounds)
                running = np.cumsum(smooth.values, 2 - axis) - smooth.values / 2
                summed = Volume(smooth.grid, running * smooth.grid.spacing[axis])
                here, end = points.copy(), points.copy()
                here[:, axis], end[:, axis] = points[:, axis].clip(low + 1, high - 1), high - 1
                before = value_at(summed, here)
                lengths += [before, value_at(summed, end) - before]
            right, left, front, back = np.arcsinh(np.array(lengths) / 5)
            yield from (front, back, right + left, (left - right) * side)

    def _hull_depth(self, points: Array) -> Iterator[Array]:
        """Depth in the convex hull of the plane's structures, which stands in for the skin."""
        angles = np.arange(16) * np.pi / 8
        directions = np.array([np.cos(angles), np.sin(angles), 0 * angles]) / HULL_SOFTNESS_MM
        # The logarithm of a sum of exponentials is a soft maximum.
        heights, plane = np.unique(points[:, 2], return_inverse=True)
        sums = np.full((len(heights), len(angles)), 1e-30)
        for image in (self._targets, self._organs):
            reach = np.exp(first_plane(image) @ directions)
            planes = image.values.reshape(len(image.values), -1) @ reach
            apart = np.abs(heights[:, None] - coordinates(image.grid, 2))
            sums += np.maximum(1 - apart / HULL_SOFTNESS_MM, 0) @ planes
        depth_mm = HULL_SOFTNESS_MM * (np.log(sums)[plane] - points @ directions)
        left, back, right, front = depth_mm[:, ::4].T
        depths = (depth_mm.min(axis=1), back, front, np.minimum(left, right))
        yield from np.arcsinh(np.maximum(depths, 0) / 5)


def side_of(points: Array) -> Array:
    """From -1 on the patient's right to 1 on her left."""
    return np.asarray(np.tanh(points[:, 0] / 10))


def _gradient(image: Volume, points: Array) -> Array:
    """(3, n): the gradient laterally, posteriorly and superiorly."""
    steps = SPACING_MM * np.eye(3)
    x, y, z = (value_at(image, points + step) - value_at(image, points - step) for step in steps)
    return np.array([x * side_of(points), y, z])


def _centre(structure: Structure) -> Array:
    low, high = structure.bounds
    grid = Grid.covering((0, 0, 0), high - low, SPACING_MM).shifted(low)
    return grid.to_world(ndimage.center_of_mass(structure.occupancy(grid, fine=True))[::-1])


def _soft_sqrt(values: Array) -> Array:
    """A square root that is not steep at zero."""
    return np.asarray(np.sqrt(np.maximum(values, 0) + 1e-3))
