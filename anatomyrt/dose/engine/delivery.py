"""Deliverable beams as control points, and the fluence that they give as everything moves."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from anatomyrt.arrays import Array
from anatomyrt.dose.engine.fields import Field
from anatomyrt.dose.engine.heterogeneity import Fluences
from anatomyrt.dose.engine.machines import Machine
from anatomyrt.dose.engine.openings import Openings
from anatomyrt.dose.engine.operator import FluenceGrid

MAX_TURN_DEG = 4.1
"""One field stands for this much of an arc. Planning systems use 2 to 4 degrees."""
MIN_ARC_FIELDS = 20  # Fewer do not average out the errors of a coarse trace.
COLUMN_MM, MAX_ROW_MM = 1.0, 5.0  # Of the fluence: finer than the penumbra, and than the profile.
MAX_TRAVEL_MM = 1.0  # Of any leaf or jaw, between the moments that are summed.


@dataclass(frozen=True, eq=False)
class ControlPoints:
    """One beam, as an RT Plan holds it. Everything moves linearly from one point to the next.

    A step-and-shoot segment is two equal points, and the leaves move while the MU stand still.
    """

    name: str
    isocentre_mm: Array
    gantry_deg: Array
    collimator_deg: Array
    couch_deg: Array
    """Each has one IEC 61217 angle a point, unwrapped: a turn past 360 goes on to 361."""
    jaws_mm: Array
    """As (point, 4): x1, x2, y1, y2. Without X jaws, the ends of the leaves' travel."""
    leaves_mm: Array
    """The tips' stated positions, as (point, bank, pair). They travel along X."""
    boundaries_mm: Array
    """Between the leaf pairs, rising."""
    mu: Array
    """Delivered so far at each point, from zero, in one fraction."""

    @property
    def angles_deg(self) -> Array:
        """As (point, 3), in the order of `Field.aimed`."""
        return np.column_stack([self.gantry_deg, self.couch_deg, self.collimator_deg])


def delivered_fluences(
    beams: Sequence[ControlPoints], machine: Machine, position: str, sad_mm: float, fractions: int
) -> list[Fluences]:
    """For `DoseEngine.dose`. The machine gives the leaves' transmission and offset."""
    alike: dict[tuple[float, ...], list[ControlPoints]] = {}
    for beam in (beam for beam in beams if beam.mu[-1] > 0):
        # Arcs may pass through the same fields, which are then computed once.
        own = beam.angles_deg[0, 1:] if np.ptp(beam.gantry_deg) else beam.angles_deg[0]
        alike.setdefault((*beam.isocentre_mm, *own, *beam.boundaries_mm), []).append(beam)
    return [_fluences(each, machine, position, sad_mm, fractions) for each in alike.values()]


def _fluences(
    beams: list[ControlPoints], machine: Machine, position: str, sad_mm: float, fractions: int
) -> Fluences:
    grid = _grid(beams)
    fluences: dict[tuple[float, ...], Array] = {}
    for beam in beams:
        for start, stop in _sectors(beam):
            moments, mu = _moments(beam, start, stop)
            if mu.sum() > 0:
                angles = tuple((mu @ _at(beam.angles_deg, moments) / mu.sum() % 360).round(3))
                fluence = _through(beam, machine, grid, moments, mu * fractions).astype("f4")
                fluences[angles] = fluences.get(angles, 0) + fluence
    fields = [
        Field.aimed(beams[0].isocentre_mm, gantry, couch, collimator, position, sad_mm)
        for gantry, couch, collimator in fluences
    ]
    return Fluences(fields, grid, np.array([*fluences.values()]), len(fields) >= MIN_ARC_FIELDS)


def _grid(beams: list[ControlPoints]) -> FluenceGrid:
    """Over the jaws' widest opening. No row crosses from one leaf to the next."""
    jaws = np.concatenate([beam.jaws_mm for beam in beams])
    (x1, _, y1, _), (_, x2, _, y2) = jaws.min(axis=0), jaws.max(axis=0)
    columns = max(int(np.ceil((x2 - x1) / COLUMN_MM)), 1)
    cuts = np.unique(np.r_[y1, beams[0].boundaries_mm.clip(y1, y2), max(y2, y1 + COLUMN_MM)])
    # A jaw that moves can stop anywhere in a row.
    height = COLUMN_MM if np.ptp(jaws[:, 2:], axis=0).any() else MAX_ROW_MM
    places = np.r_[0, np.ceil(np.diff(cuts) / height).cumsum()]
    y_edges = np.interp(np.arange(places[-1] + 1), places, cuts)
    return FluenceGrid(np.linspace(x1, max(x2, x1 + COLUMN_MM), columns + 1), y_edges)


def _sectors(beam: ControlPoints) -> list[tuple[float, float]]:
    """The stretches that one field stands for, in fractional control points."""
    turns = abs(np.diff(beam.angles_deg, axis=0)).max(axis=1)
    cuts, turned = [0.0], 0.0
    for point, turn in enumerate(turns):
        if turned + turn > MAX_TURN_DEG and turned:
            cuts.append(point)
            turned = 0
        parts = int(np.ceil(turn / MAX_TURN_DEG))
        cuts += [point + part / parts for part in range(1, parts)]
        turned += turn
        if turn and beam.mu[point + 1] == beam.mu[point]:
            cuts += [point, point + 1]
            turned = 0
    ends = np.unique([*cuts, len(turns)]).tolist()
    return list(pairwise(ends))


def _moments(beam: ControlPoints, start: float, stop: float) -> tuple[Array, Array]:
    """Fractional control points within a sector, and the MU that each stands for."""
    ends = np.unique(np.r_[start, np.arange(np.ceil(start), stop), stop])
    positions = np.c_[_at(beam.jaws_mm, ends), _at(beam.leaves_mm, ends).reshape(len(ends), -1)]
    mu = np.diff(_at(beam.mu, ends))
    travel = abs(np.diff(positions, axis=0)).max(axis=1)
    parts = np.ceil(travel / MAX_TRAVEL_MM).clip(1).astype(int) * (mu > 0)
    places = np.arange(parts.sum()) + 0.5 - np.repeat(parts.cumsum() - parts, parts)
    first, length, total, count = (
        np.repeat(v, parts) for v in (ends[:-1], np.diff(ends), mu, parts)
    )
    return first + length * places / count, total / count


def _at(values: Array, moments: Array) -> Array:
    before = moments.astype(int).clip(0, len(values) - 2)
    shares = (moments - before).reshape(-1, *[1] * (values.ndim - 1))
    return np.asarray(values[before] + shares * (values[before + 1] - values[before]))


def _through(
    beam: ControlPoints, machine: Machine, grid: FluenceGrid, moments: Array, mu: Array
) -> Array:
    """The MU through each beamlet, as (y, x). Jaws let nothing through."""
    x1, x2, y1, y2 = _at(beam.jaws_mm, moments).T[..., None]
    pairs = np.searchsorted(beam.boundaries_mm, grid.y) - 1
    has_leaves = (pairs >= 0) & (pairs < len(beam.boundaries_mm) - 1)
    tips = _at(beam.leaves_mm.take(pairs, axis=2, mode="clip"), moments)
    left = (tips[:, 0] - machine.leaf_offset_mm).clip(x1, x2)
    right = (tips[:, 1] + machine.leaf_offset_mm).clip(left, x2)
    by_row = mu[:, None] * np.diff(grid.y_edges.clip(y1, y2)) / np.diff(grid.y_edges)
    (direct,) = Openings(grid, left[None], right[None]).fluence(by_row * has_leaves)
    (leak,) = Openings(grid, x1[None], x2[None]).fluence(by_row)
    return np.asarray(direct + machine.transmission * (leak - direct))
