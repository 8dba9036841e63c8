"""A patient's features: what the dose model knows of points in her structures and her body."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from anatomyrt.arrays import Array
from anatomyrt.dose.dvh.histogram import CURVE_PERCENTS
from anatomyrt.errors import InputError
from anatomyrt.geometry.grid import Volume
from anatomyrt.geometry.structure import Structure
from anatomyrt.planning.prediction.labels import library_dvh
from anatomyrt.planning.prediction.points import (
    POINT_SHARES,
    candidate_points,
    stratified_draws,
    tissue_points,
)

if TYPE_CHECKING:
    from anatomyrt.planning.prediction.point_features import AnatomyImages

FEATURES_VERSION = 4
"""Raise it whenever `describe` changes, so that cached descriptions are made again."""
PATIENT_DRAWS, LIBRARY_DRAWS = 16, 4
"""A DVH is the mean over this many draws of points, which averages out sampling noise."""
TISSUE_POINTS = 3072
"""Of a library case, spread over her whole body."""
FIELD_EDGE_MM = 10.0
"""An organ counts less by a factor of e for each of these beyond the targets' top or bottom."""
OUT_OF_FIELD_MM = 40.0
"""Further above or below the targets there is little to learn, and a quarter as many points."""
MIN_IN_FIELD = 0.02
"""The least share of an organ that counts as in the field, however far away it lies."""
ARC_DEG = tuple(range(0, 360, 40))
"""The gantry angles for a protocol that names no beams."""
BODY_POINT_COLUMNS, BODY_BEAM_COLUMNS = 9, 3
"""The last features of a point and of a beam, which need the body."""
CHUNK = 2048
"""Points whose features are handled at once, so that they stay in the processor's cache."""


class Samples(NamedTuple):
    """The features of some points."""

    points: Array
    """(point, feature). The first is a rough guess at the dose."""
    beams: Array
    """(point, beam, feature)."""
    distances_mm: Array
    """(point, structure), negative inside."""


@dataclass(frozen=True, eq=False)
class Description:
    """Each structure has the same number of points, in whole draws. Tissue's points follow."""

    roles: Array
    """This and the next five have a row for each structure."""
    levels_gy: Array
    """Zero for an organ."""
    volumes_cc: Array
    in_field_cc: Array
    """The volume level with the targets, which drawing an organ further does not change."""
    in_field: Array
    """(structure, point): each point's share of that volume."""
    achieved: Array
    """The plan's DVH, scaled as `doses`: the dose to each of `CURVE_PERCENTS`, then the mean."""
    has_body: bool
    point_codes: Array
    """`Samples.points`, a byte each. This and the next have rows of minima and of steps."""
    point_ranges: Array
    beam_codes: Array
    beam_ranges: Array
    distances_mm: Array
    doses: Array
    """At each point, as shares of the highest prescription. NaN for a new patient."""

    def samples(self) -> Samples:
        return Samples(
            self.point_codes * self.point_ranges[1] + self.point_ranges[0],
            self.beam_codes * self.beam_ranges[1] + self.beam_ranges[0],
            self.distances_mm.astype(np.float32),
        )

    def by_structure(self, values: Array) -> Array:
        """Values for each point, as (structure, point, ...) and without tissue's."""
        return values[: self.in_field.size].reshape(*self.in_field.shape, *values.shape[1:])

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
        """Of each point, to the nearest target."""
        return np.asarray(self.distances_mm[:, self.levels_gy > 0].min(axis=1), float)

    @property
    def dosed(self) -> Array:
        """Which structures have a dose to learn from."""
        known = np.isfinite(self.by_structure(self.doses)).all(axis=1)
        return np.asarray(known & np.isfinite(self.achieved[:, -1]))


def anatomy_images(
    targets: Mapping[str, Structure],
    levels_gy: Mapping[str, float],
    organs: Mapping[str, Structure],
    gantry_deg: Sequence[float] = (),
    body: Structure | None = None,
) -> "AnatomyImages":
    """Structures go by protocol role; empty ones are left out."""
    from anatomyrt.planning.prediction.point_features import AnatomyImages

    structures = {role: s for role, s in sorted({**targets, **organs}.items()) if s.volume_cc}
    doses_gy = {role: levels_gy[role] for role in structures if role in targets}
    if not doses_gy:
        raise InputError("The target is empty: contour it.")
    body = body if body and body.volume_cc else None
    return AnatomyImages.of(structures, doses_gy, body, tuple(gantry_deg) or ARC_DEG)


def describe(images: "AnatomyImages", dose: Volume | None = None) -> Description:
    """Give `dose` only to learn from."""
    structures, draws = images.structures, PATIENT_DRAWS if dose is None else LIBRARY_DRAWS
    chosen, in_field, in_field_cc = [], [], []
    for structure in structures.values():
        points, priorities = candidate_points(structure, images.centre)
        weights = np.exp(-images.beyond_mm(points).max(axis=0).clip(0, 500) / FIELD_EDGE_MM)
        in_field_cc.append(structure.volume_cc * weights.mean())
        if dose is not None and (covered := dose.grid.contains(points + images.centre)).any():
            points, priorities, weights = points[covered], priorities[covered], weights[covered]
        drawn = stratified_draws(images.rough_dose(points), priorities, draws)
        chosen.append(points[drawn.ravel()])
        shares = (weights[drawn] * POINT_SHARES).ravel()
        in_field.append(shares / shares.sum())
    if dose is not None:
        tissue = tissue_points(dose, images.body) - images.centre
        in_reach = images.beyond_mm(tissue).max(axis=0) < OUT_OF_FIELD_MM
        chosen.append(tissue[in_reach | (np.arange(len(tissue)) % 4 == 0)][:TISSUE_POINTS])
    points = np.concatenate(chosen)
    samples = Samples(*map(np.concatenate, zip(*samples_at(images, points), strict=True)))

    doses = np.full(len(points), np.nan)
    achieved = np.full((len(structures), len(CURVE_PERCENTS) + 1), np.nan)
    if dose is not None:
        doses = dose.sample(points + images.centre, order=0)  # As `library_dvh` reads it.
        curves = (library_dvh(structure, dose).compact() for structure in structures.values())
        achieved = np.array([[*curve.doses_gy, curve.mean_gy] for curve in curves])
    return Description(
        np.array(list(structures)),
        np.array([images.levels_gy.get(role, 0.0) for role in structures], float),
        np.array([structure.volume_cc for structure in structures.values()]),
        np.array(in_field_cc),
        np.array(in_field, np.float32),
        (achieved / images.top_gy).astype(np.float32),
        images.body is not None,
        *_as_bytes(samples.points),
        *_as_bytes(samples.beams),
        distances_mm=samples.distances_mm.astype(np.float16),
        doses=(doses / images.top_gy).astype(np.float32),
    )


def samples_at(images: "AnatomyImages", points: Array) -> Iterator[Samples]:
    """A chunk at a time, for points measured from the targets' centre."""
    from anatomyrt.planning.prediction.point_features import side_of

    distances = np.array([images.distance(role, points) for role in images.structures], np.float32)
    levels = np.array([images.levels.get(role, 0) for role in images.structures], np.float32)
    to_targets, levels = distances[levels > 0], levels[levels > 0, None]
    nearest = to_targets.min(axis=0)
    columns = [
        # The prescription, falling off outside the targets over each of these lengths.
        *((levels * np.exp(-to_targets.clip(0) / mm)).max(axis=0) for mm in (12, 4, 30)),
        *(np.arcsinh(nearest / 5), np.minimum(nearest, 80) / 30),
        np.arcsinh(to_targets[levels[:, 0] == 1].min(axis=0) / 5),  # To the highest target.
        *(each.astype(np.float32) for each in images.features(points)),
        *(each.astype(np.float32) for each in images.body_features(points)),
    ]
    for first in range(0, len(points), CHUNK):
        part = slice(first, first + CHUNK)
        (*plans, with_body), beams = images.beams.features(points[part], side_of(points[part]))
        features = np.array([*plans, *(column[part] for column in columns), with_body])
        yield Samples(features.T, beams, distances[:, part].T)


def _as_bytes(values: Array) -> tuple[Array, Array]:
    """Codes, and each last-axis column's minimum and step. A library keeps millions of them."""
    rows = values.reshape(-1, values.shape[-1])
    low = rows.min(axis=0)
    step = (rows.max(axis=0) - low) / 255 + 1e-9
    return np.rint((values - low) / step).astype(np.uint8), np.array([low, step])
