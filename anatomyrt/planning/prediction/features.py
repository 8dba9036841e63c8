"""A patient's features: what the dose model knows of the points sampled in each structure."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from anatomyrt.arrays import Array
from anatomyrt.dose.dvh.histogram import CURVE_PERCENTS
from anatomyrt.errors import InputError
from anatomyrt.geometry.grid import Volume
from anatomyrt.geometry.structure import Structure
from anatomyrt.planning.prediction.labels import library_dvh
from anatomyrt.planning.prediction.points import POINT_SHARES, candidate_points, stratified_draws

FEATURES_VERSION = 2
"""Raise it whenever `describe` changes, so that cached descriptions are made again."""
PATIENT_DRAWS, LIBRARY_DRAWS = 16, 4
"""A DVH is the mean over this many draws of points, which averages out sampling noise."""
FIELD_EDGE_MM = 10.0
"""An organ counts less by a factor of e for each of these beyond the targets' top or bottom."""
MIN_IN_FIELD = 0.02
"""The least share of an organ that counts as in the field, however far away it lies."""
ARC_DEG = tuple(range(0, 360, 40))
"""The gantry angles for a protocol that names no beams."""


@dataclass(frozen=True, eq=False)
class Description:
    """Every array has a row for each structure. Points come in whole draws of `POINTS`."""

    roles: Array
    levels_gy: Array
    """Zero for an organ."""
    volumes_cc: Array
    in_field_cc: Array
    """The volume level with the targets, which drawing an organ further does not change."""
    in_field: Array
    """(structure, point): each point's share of that volume."""
    features: Array
    """(structure, point, feature). The first is a rough guess at the dose."""
    distances_mm: Array
    """(structure, point, other structure), negative inside."""
    doses: Array
    """(structure, point), as shares of the highest prescription. NaN for a new patient."""
    achieved: Array
    """The plan's DVH in the same unit: the dose to each of `CURVE_PERCENTS`, then the mean."""

    @property
    def top_gy(self) -> float:
        return float(self.levels_gy.max())

    @property
    def target_cc(self) -> float:
        return float(self.volumes_cc[self.levels_gy > 0].sum())

    @property
    def in_field_shares(self) -> Array:
        """Of each structure's volume. A target is wholly in the field."""
        shares = np.clip(self.in_field_cc / self.volumes_cc, MIN_IN_FIELD, 1)
        return np.where(self.levels_gy > 0, 1, shares)

    @property
    def target_distances_mm(self) -> Array:
        """(structure, point), to the nearest target."""
        return np.asarray(self.distances_mm[..., self.levels_gy > 0].min(axis=2), float)

    @property
    def dosed(self) -> Array:
        """Which structures have a dose to learn from."""
        return np.asarray(np.isfinite(self.doses).all(axis=1) & np.isfinite(self.achieved[:, -1]))


def describe(
    targets: Mapping[str, Structure],
    levels_gy: Mapping[str, float],
    organs: Mapping[str, Structure],
    gantry_deg: Sequence[float] = (),
    dose: Volume | None = None,
) -> Description:
    """Structures go by protocol role; empty ones are left out. Give `dose` only to learn from."""
    from anatomyrt.planning.prediction.point_features import AnatomyImages

    structures = {role: s for role, s in sorted({**targets, **organs}.items()) if s.volume_cc}
    doses_gy = {role: levels_gy[role] for role in structures if role in targets}
    if not doses_gy:
        raise InputError("The target is empty: contour it.")
    top_gy = max(doses_gy.values())
    images = AnatomyImages.of(structures, {role: gy / top_gy for role, gy in doses_gy.items()})
    draws = PATIENT_DRAWS if dose is None else LIBRARY_DRAWS
    chosen, in_field, in_field_cc, offsets = [], [], [], []
    for structure in structures.values():
        points, priorities = candidate_points(structure, images.centre)
        weights = np.exp(-images.beyond_mm(points).max(axis=0).clip(0, 500) / FIELD_EDGE_MM)
        in_field_cc.append(structure.volume_cc * weights.mean())
        centre = np.average(points, axis=0, weights=weights)
        if dose is not None and (covered := dose.grid.contains(points + images.centre)).any():
            points, priorities, weights = points[covered], priorities[covered], weights[covered]
        drawn = stratified_draws(images.rough_dose(points), priorities, draws)
        chosen.append(points[drawn.ravel()])
        shares = (weights[drawn] * POINT_SHARES).ravel()
        in_field.append(shares / shares.sum())
        offsets.append(np.tanh((chosen[-1] - centre) / 40))
    points, shape = np.concatenate(chosen), (len(structures), len(chosen[0]), -1)
    x, y, z = np.concatenate(offsets).T
    owners = np.repeat(list(structures), shape[1])
    distances = {role: images.distance(role, points) for role in structures}
    for role in doses_gy:  # The smoothed outline cuts off a target's own corners.
        distances[role][owners == role] = np.minimum(distances[role][owners == role], 0)
    features = point_features(images, points, distances, (x, y, z), gantry_deg)

    doses = np.full(len(points), np.nan)
    achieved = np.full((len(structures), len(CURVE_PERCENTS) + 1), np.nan)
    if dose is not None:
        doses = dose.sample(points + images.centre)
        curves = (library_dvh(structure, dose).compact() for structure in structures.values())
        achieved = np.array([[*curve.doses_gy, curve.mean_gy] for curve in curves])
    return Description(
        roles=np.array(list(structures)),
        levels_gy=np.array([doses_gy.get(role, 0.0) for role in structures], float),
        volumes_cc=np.array([structure.volume_cc for structure in structures.values()]),
        in_field_cc=np.array(in_field_cc),
        in_field=np.array(in_field, np.float32),
        features=np.column_stack(features).reshape(shape).astype(np.float16),
        distances_mm=np.column_stack(list(distances.values())).reshape(shape).astype(np.float16),
        doses=(doses / top_gy).reshape(shape[:2]).astype(np.float32),
        achieved=(achieved / top_gy).astype(np.float32),
    )


def point_features(images, points, distances, offsets, gantry_deg):  # type: ignore[no-untyped-def]
    from anatomyrt.planning.prediction.point_features import side_of

    x, y, z = offsets
    to_targets = np.array([distances[role] for role in images.levels])
    levels, nearest = np.array(list(images.levels.values()))[:, None], to_targets.min(axis=0)
    return [
        # The prescription, falling off outside the targets over each of these lengths.
        *((levels * np.exp(-to_targets.clip(0) / mm)).max(axis=0) for mm in (12, 4, 30)),
        *(np.arcsinh(nearest / 5), np.minimum(nearest, 80) / 30),
        *(x * side_of(points), y, z),  # From the centre of its own structure.
        *images.features(points, tuple(gantry_deg) or ARC_DEG),
        np.arcsinh(to_targets[levels[:, 0] == 1].min(axis=0) / 5),  # To the highest target.
    ]
