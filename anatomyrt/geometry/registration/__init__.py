"""Non-rigid surface registration that keeps each point's neighbourhood.

It gives the vectors of Eqs. 1 and 2 in the motion paper ("Motion and deformation tracking model"),
and is a reconstruction of its TOP-DIR (Chen et al. 2016): annealed, robust point matching under a
spline, with the orientation of each point's neighbourhood taking part in every match. The numbers
in this folder are therefore ours. Lengths are in units of the source's root-mean-square radius, so
one schedule serves a nodule and a thorax.
"""

from dataclasses import dataclass

import numpy as np

from anatomyrt.arguments import checked
from anatomyrt.arrays import CPU, Array, Device
from anatomyrt.errors import InputError
from anatomyrt.geometry.registration.correspondence import (
    Search,
    as_patches,
    as_triangles,
    farthest_points,
    features,
    fused,
    sample_patches,
    tabulate,
    unit,
)
from anatomyrt.geometry.registration.deformation import Prior, Spline
from anatomyrt.geometry.surface import Surface

MIN_POINTS, MAX_POINTS = 12, 5_000_000  # Enough to fit planes to; a limit on memory.
MAX_SIZE_RATIO = 8  # Under the 10 between centimetres and millimetres.
MAX_TARGET_POINTS = 60_000  # This and the next two bound time and memory.
CONTROL_CANDIDATES = 1200
POINTS_PER_BATCH = 20_000
CONTROL_NORMALS = 4  # The samples whose normals are averaged at a control point.
REACH_MEDIANS, REACH_NOISES = 4, 10
"""A match fades beyond so many median match lengths, or so many times the stage's noise."""
CURVATURE_VARIANCE = 0.1
"""The variance added to a match, for its squared length times the turn between its normals."""
SHARED_ERROR = 2
"""Neighbouring matches err alike, so each counts for less than an independent measurement."""


@dataclass(frozen=True)
class AnnealingStage:
    controls: int
    samples: int
    iterations: int
    orientation: float
    """The distance that a turn of one radian counts as in a match."""
    noise: float
    """The floor on the standard deviation of the residuals."""


STAGES = (
    AnnealingStage(controls=20, samples=400, iterations=4, orientation=0.3, noise=0.02),
    AnnealingStage(controls=60, samples=800, iterations=4, orientation=0.1, noise=0.01),
    AnnealingStage(controls=140, samples=6000, iterations=4, orientation=0.03, noise=0.001),
)
"""From stiff to fine. Chosen by trial on the phantom's lungs and POPI's, not from a paper."""


@checked
def register_surface(source: Surface, target: Surface, device: str | Device = "cpu") -> Array:
    """Deform one surface onto another. Either may be open, or a point cloud.

    Args:
        source: The surface to move, in millimetres.
        target: The surface to reach. It need not have as many vertices.
        device: "cpu", or "cuda" for a GPU.

    Returns:
        Where each vertex of `source` lies on `target`, as (n, 3). `source.with_vertices` makes
        a surface of it.
    """
    device = Device(device) if isinstance(device, str) else device
    (centre, radius), (target_centre, target_radius) = _size(source), _size(target)
    if not 1 / MAX_SIZE_RATIO < target_radius / radius < MAX_SIZE_RATIO:
        raise InputError("The source and target differ greatly in size: check that both are in mm.")
    points, others = (
        (device.xp.asarray(s.vertices, float) - device.xp.asarray(centre)) / radius
        for s in (source, target)
    )
    moving, signed = sample_patches(points, source.triangles, STAGES[-1].samples, device)
    fixed, also_signed = sample_patches(others, target.triangles, MAX_TARGET_POINTS, device)
    shift = _first_shift((target_centre - centre) / radius, target_radius / radius)
    fit = _Fit(moving, fixed, signed and also_signed, shift, device)
    for stage in STAGES:
        fit.run(stage)
    return device.to_host(fit.apply(points)) * radius + centre


def _size(surface: Surface) -> tuple[Array, float]:
    count = len(surface.vertices)
    if not MIN_POINTS <= count <= MAX_POINTS:
        raise InputError(
            f"A surface of {count:,} points cannot be registered: "
            f"give one of {MIN_POINTS} to {MAX_POINTS:,}."
        )
    axes = np.ascontiguousarray(surface.vertices.T, float)
    radius = float(np.sqrt(axes.var(axis=1).sum()))
    if not 1e-9 < radius < np.inf:
        raise InputError("A surface's points are not numbers, or all the same: export it again.")
    return axes.mean(axis=1), radius


def _first_shift(between_centres: Array, size_ratio: float) -> Array:
    """Align the centres only if the gap is motion, rather than one surface being cut short."""
    gap = np.linalg.norm(between_centres) / max(size_ratio, 1)
    moved = gap > 1 or (gap > 0.3 and 0.9 < size_ratio < 1.1)
    return between_centres if moved else np.zeros(3)


class _Fit:
    """The deformation so far: displacements at the spline's control points."""

    def __init__(
        self, moving: Array, fixed: Array, signed: bool, shift: Array, device: Device
    ) -> None:
        self.fixed, self.signed, self.device = fixed, signed, device
        xp = self.xp = device.xp
        candidates = device.to_host(moving[:CONTROL_CANDIDATES])
        self.controls = farthest_points(candidates[:, :3], STAGES[-1].controls)
        near = candidates[
            Search(candidates[:, :3], CPU).nearest(self.controls, CONTROL_NORMALS), 3:
        ]
        self.triangles = as_triangles(moving, device)
        self.prior = Prior(self.controls, near.mT @ near / CONTROL_NORMALS, device)
        self.spline = Spline(self.controls[: STAGES[0].controls], device)
        self.values = xp.asarray(np.tile(shift, (self.spline.count, 1)))
        self.median_square = np.inf
        few, others = moving[: STAGES[0].samples], fixed[: 4 * STAGES[0].samples]
        nearest = Search(others[:, :3], device).nearest(few[:, :3] + self.values[0])
        if signed and (others[nearest, 3:] * few[:, 3:]).sum() < 0:  # Wound the other way.
            fixed[:, 3:] *= -1

    def run(self, stage: AnnealingStage) -> None:
        xp, device = self.xp, self.device
        first, last = stage is STAGES[0], stage is STAGES[-1]
        if not first:
            controls = self.controls[: stage.controls]
            self.values = self.spline.at_controls(controls, self.values)
            self.spline = Spline(controls, device)
        triangles = self.triangles[: stage.samples]
        terms = self.spline.terms(triangles.reshape(-1, 3))
        basis = terms[::3] @ self.spline.to_coefficients
        fixed = self.fixed if last else self.fixed[: 3 * stage.samples]
        targets = features(fixed, stage.orientation, self.signed, device)
        search = Search(targets, device)
        # The two ends of each match: first from the source's samples, then from the target's.
        count = len(basis)
        which = xp.asarray(np.r_[:count, : min(stage.samples, len(fixed))])
        matches = which.copy()
        for iteration in range(stage.iterations):
            shifts = (terms @ (self.spline.to_coefficients @ self.values)).reshape(-1, 9)
            here = as_patches(triangles + shifts, device)
            queries = features(here, stage.orientation, self.signed, device)
            self.prior.collect()
            if last:
                matches, rows = search.nearest(queries), basis
            else:  # Matching back as well draws the source into parts that it has missed.
                matches[:count], which[count:] = search.both_ways(queries, stage.samples)
                here, rows, shifts = here[which], basis[which], shifts[which]
            pairs = fused(_compare, device)(*here.T, *fixed[matches].T)
            self.prior.prepare(self.spline.count)  # On the host, while a GPU is still searching.
            scales = self._scales(pairs[0], pairs[1], count, stage)
            weighted = tabulate(_weigh, 4, device, *scales, *pairs, *shifts.T[:3])
            design = (weighted[:, :3, None] * rows[:, None]).reshape(len(rows), -1)
            wanted = weighted[:, 3].copy()
            learn = not first and not (last and iteration == stage.iterations - 1)
            self.values = self.prior.solve(design.T @ design, wanted @ design, learn)
        if first:
            self.prior.allow_swelling(device.to_host(self.values))

    def _scales(
        self, squares: Array, residuals: Array, forward: int, stage: AnnealingStage
    ) -> tuple[float, float]:
        """The squared length at which matches fade, and the variance of a good one's residual."""
        squares, residuals = self.device.to_host(squares), self.device.to_host(residuals)
        # The better direction sets the reach, since one surface may cover only part of the other.
        ways = [part for part in (squares[:forward], squares[forward:]) if len(part)]
        self.median_square = min(self.median_square, *map(_median, ways))
        reach = REACH_MEDIANS**2 * self.median_square + (REACH_NOISES * stage.noise) ** 2
        # For normal errors, the standard deviation is 1.48 times the median size.
        spread = 1.48 * _median(abs(residuals[squares <= max(reach, squares.min())]))
        return reach, spread**2 + stage.noise**2

    def apply(self, points: Array) -> Array:
        batches = self.xp.array_split(points, len(points) // POINTS_PER_BATCH + 1)
        return self.xp.concatenate([p + self.spline.displacements(p, self.values) for p in batches])


def _compare(*patches: Array) -> tuple[Array, ...]:
    """From two patches' twelve coordinates: squared distance, gap, turn and mean normal.

    The gap is along the mean normal, where two points of one curved surface have none, so the
    two samplings need share no points.
    """
    here, there = patches[:6], patches[6:]
    cosine = here[3] * there[3] + here[4] * there[4] + here[5] * there[5]
    side = (cosine >= 0) * 2.0 - 1.0
    nx, ny, nz = unit(*(here[n] + side * there[n] for n in (3, 4, 5)))
    x, y, z = (there[n] - here[n] for n in range(3))
    return x * x + y * y + z * z, x * nx + y * ny + z * nz, 1 - side * cosine, nx, ny, nz


def _weigh(reach: float, noise: float, *match: Array) -> tuple[Array, ...]:
    """A match's normal, and the shift that it wants along that, both over their uncertainty."""
    square, gap, turn, nx, ny, nz, x, y, z = match
    variance = noise + gap * gap / 4 + square * turn * CURVATURE_VARIANCE
    far = square * square / (reach * reach)
    weight = (SHARED_ERROR * variance * (1 + far * far)) ** -0.5
    return nx * weight, ny * weight, nz * weight, (gap + x * nx + y * ny + z * nz) * weight


def _median(values: Array) -> float:
    return float(np.partition(values, len(values) // 2)[len(values) // 2])
