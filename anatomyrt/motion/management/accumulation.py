"""The dose that moving tissue gets from a dose that is fixed in the room."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.interpolate import RBFInterpolator
from scipy.spatial.transform import Rotation

from anatomyrt.arrays import Array
from anatomyrt.dose.dvh import MIN_SAMPLES
from anatomyrt.dose.dvh.histogram import Dvh
from anatomyrt.geometry.grid import Grid, Volume
from anatomyrt.geometry.interpolation import trilinear
from anatomyrt.geometry.rasterise import surface_mask
from anatomyrt.geometry.surface import Surface
from anatomyrt.motion.cycle import time_shares, window_shares
from anatomyrt.motion.model import LUNGS, MotionModel, Track
from anatomyrt.results import Result

# Our choices.
MAX_SAMPLES = 100_000
MIN_CONTROL_POINTS, MAX_CONTROL_POINTS, FIELD_NODES = 50, 800, 8000
"""The motion inside a structure is interpolated from so many points, to a lattice of so many."""
MAX_STATES = 48
"""A session's frames are pooled into so many groups of like position."""
MIN_MODE_MM = 0.3
"""A way of moving that shifts the centres by less is not told from a session's rounding and
drift."""
ASKEW = Rotation.from_rotvec([0.4, 0.7, 0.2]).as_matrix()
"""Samples lie on a turned lattice, so that no plane of them shares one dose."""


class MovingMetrics(Result):
    volume_cc: float
    uncovered_cc: float
    """The part that is outside the dose grid at any time. Both sets of metrics omit it."""
    static: dict[str, float]
    accumulated: dict[str, float]
    """By TG-263 name. NaN (null in JSON) where there is no such value."""
    static_curve: Array
    accumulated_curve: Array
    """The percentage of the volume at each of the result's `doses_gy`."""


class DoseResult(Result):
    """A dose as planned, and as accumulated over the motion."""

    case_id: str | None
    """A pseudonym for the 4DCT. A model of format 1 holds none."""
    model_id: str | None
    """Of the model's file."""
    target: str | None
    """The model's target."""
    dose: str
    """What tells the planned dose from another: its maximum, grid and frame of reference."""
    reference: str
    """The anatomy that the static dose and all volumes are of."""
    over: str
    """What the dose was accumulated over."""
    structures: dict[str, MovingMetrics]
    """By name, the target first: `static` and `accumulated` metrics, `static_curve` and
    `accumulated_curve`."""
    points: dict[str, dict[str, float]]
    """The static and the accumulated dose at each followed point, in Gy."""
    doses_gy: Array
    """At which the curves are given."""
    notes: list[str]
    """What was assumed, and what to check."""
    synthetic: bool
    """Whether the patient is a phantom."""
    report: str | None
    """Its file, if one was written."""

    def table(self) -> tuple[list[str], list[list[object]]]:
        """The header, and a static and an accumulated row for each structure."""
        names = next((row.static for row in self.structures.values()), ())
        rows: list[list[object]] = [
            [name, kind, row.volume_cc, *row[kind].values()]
            for name, row in self.structures.items()
            for kind in ("static", "accumulated")
        ]
        return ["structure", "dose", "volume_cc", *names], rows


@dataclass(frozen=True, eq=False)
class Session:
    """Tracked frames, each standing for some time."""

    seconds: Array
    centres: dict[str, Array]
    """(frames, 3) in the room, for every structure and point."""
    shifts_mm: Array
    turns_degrees: Array
    """(frames, 3): of the whole patient, about the target."""
    target: str


@dataclass(frozen=True, eq=False)
class Delivery:
    """The states that the patient is in while the beam is on."""

    shares: Array
    """(states,): of the dose."""
    mixes: Array
    """(states, phases): weights on the phases, which give the anatomy's shape."""
    turns: Array | None = None
    """(states, 3, 3): of the whole patient."""
    centres: dict[str, Array] | None = None
    """(states, 3): where each structure and point was seen, in place of where its mix puts it."""

    @classmethod
    def of_breath(cls, percents: Array, gate: tuple[float, float] | None = None) -> Self:
        shares = time_shares(percents) if gate is None else window_shares(percents, gate)
        return cls(shares[shares > 0] / shares.sum(), np.eye(len(percents))[shares > 0])

    @classmethod
    def of_session(cls, model: MotionModel, session: Session) -> Self:
        """Each structure is put where it was tracked, in the shape that fits all the centres."""
        names = list(session.centres)
        seen = np.stack([session.centres[name] for name in names], axis=1)
        features = np.hstack([seen.reshape(len(seen), -1), session.turns_degrees])
        pooling = _groups(features, session.seconds) * session.seconds
        shares = pooling.sum(axis=1)
        pooling /= shares[:, None]
        seen = np.tensordot(pooling, seen, 1)
        turns = Rotation.from_rotvec(pooling @ session.turns_degrees, degrees=True).as_matrix()
        paths = np.stack([model.track(name).centres for name in names], axis=1)
        mean, pivot = paths.mean(axis=0), model.track(session.target).centres.mean(axis=0)
        unposed = (seen - pivot - (pooling @ session.shifts_mm)[:, None]) @ turns + pivot
        modes = (paths - mean).reshape(len(paths), -1)
        gain = np.linalg.solve(modes @ modes.T + MIN_MODE_MM**2 * np.eye(len(modes)), modes)
        mixes = (unposed - mean).reshape(len(seen), -1) @ gain.T + 1 / len(paths)
        centres = dict(zip(names, seen.swapaxes(0, 1), strict=True))
        return cls(shares / shares.sum(), mixes, turns, centres)

    def dose_at(self, name: str, track: Track, paths: Array, dose: Volume) -> Array:
        """For tissue of a track that is at (phases, n, 3). NaN where it leaves the dose grid."""
        total, own = np.zeros(paths.shape[1]), self.mixes @ track.centres
        for state, (share, mix) in enumerate(zip(self.shares, self.mixes, strict=True)):
            places = np.tensordot(mix, paths, 1)
            if self.centres is not None and self.turns is not None:
                places = (places - own[state]) @ self.turns[state].T + self.centres[name][state]
            total += share * dose.sample(places)
        return total


def accumulate_dvhs(
    model: MotionModel, name: str, dose: Volume, delivery: Delivery, reference: Array
) -> tuple[Dvh, Dvh]:
    """A structure's static and accumulated histograms, on the mix of phases `reference`.

    Each piece of tissue keeps the volume that it has there, and sums the dose along its own path.
    An ITV or a PTV is no tissue, and stays where it was drawn.
    """
    track, fixed = model.structures[name], model.fixed_surface(name)
    surface = fixed or track.at(reference)
    count = np.clip(1000 * surface.volume_cc / dose.grid.voxel_mm3, MIN_SAMPLES, MAX_SAMPLES)
    inside = _samples(surface, count)
    # The vertices have no volume, but hold the extremes of a dose that falls across the edge.
    points = np.vstack([inside, surface.vertices])
    volumes = np.where(np.arange(len(points)) < len(inside), surface.volume_cc / len(inside), 0)
    static = accumulated = dose.sample(points)
    if fixed is None:
        guide = model.interior if name in LUNGS and model.interior else track
        paths = points + _displacements(guide, reference, points)
        accumulated = delivery.dose_at(name, track, paths, dose)
    covered = ~np.isnan(static + accumulated)
    left = volumes[covered], float(volumes[~covered].sum())
    return Dvh.of_samples(static[covered], *left), Dvh.of_samples(accumulated[covered], *left)


def point_doses(
    model: MotionModel, name: str, dose: Volume, delivery: Delivery, reference: Array
) -> dict[str, float]:
    track = model.points[name]
    return {
        "static": float(dose.sample(reference @ track.centres)),
        "accumulated": float(delivery.dose_at(name, track, track.centres[:, None], dose)[0]),
    }


def _samples(surface: Surface, count: float) -> Array:
    """About `count` evenly spread points inside."""
    turned = surface.vertices @ ASKEW
    step = (1000 * surface.volume_cc / count) ** (1 / 3)
    box = Grid.covering(turned.min(axis=0), turned.max(axis=0), step)
    grid = Grid(box.shape, ASKEW @ box.origin, ASKEW @ box.axes)
    return grid.centres(surface_mask(surface, grid))


def _displacements(guide: Track, reference: Array, points: Array) -> Array:
    """(phases, n, 3) from the reference, by a biharmonic spline through the guide's vertices.

    The spline is exact for any affine motion.
    """
    low, high = points.min(axis=0), points.max(axis=0)
    vertices = guide.at(reference).vertices
    moves = (guide.reference.vertices + guide.displacements - vertices).swapaxes(0, 1)
    beyond = np.maximum(low - vertices, vertices - high).max(axis=1)
    near = np.flatnonzero(beyond <= max(np.sort(beyond)[:MIN_CONTROL_POINTS][-1], 1e-6))
    near = near[np.unique(vertices[near], axis=0, return_index=True)[1]]
    used = np.random.default_rng(0).permutation(near)[:MAX_CONTROL_POINTS]
    spline = RBFInterpolator(vertices[used], moves[used], kernel="linear", degree=1)
    lattice = Grid.covering(low, high, (np.prod(high - low) / FIELD_NODES) ** (1 / 3))
    nodes = np.moveaxis(spline(lattice.centres().reshape(-1, 3)), 0, -1)
    fields = np.ascontiguousarray(nodes).reshape(len(reference), 3, *lattice.shape)
    return trilinear(fields, lattice.to_index(points).T[::-1]).swapaxes(1, 2)


def _groups(features: Array, seconds: Array) -> Array:
    """(groups, frames), true for members. The group of most scatter is halved again and again."""

    def scatter(members: Array) -> Array:
        centred = features[members] - np.average(features[members], 0, seconds[members])
        return np.asarray(centred * np.sqrt(seconds[members, None]))

    groups = [np.ones(len(features), bool)]
    sizes = [np.square(scatter(groups[0])).sum()]
    while len(groups) < MAX_STATES and max(sizes) > 1e-9:
        widest = int(np.argmax(sizes))
        members = groups.pop(widest)
        sizes.pop(widest)
        spread = scatter(members)
        upper = members.copy()
        upper[members] = spread @ np.linalg.eigh(spread.T @ spread)[1][:, -1] > 0
        for half in (upper, members & ~upper):
            groups.append(half)
            sizes.append(np.square(scatter(half)).sum())
    return np.array(groups)
