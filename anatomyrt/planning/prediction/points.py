"""Sampling a structure at points that are fixed in the patient, whatever her voxels."""

from itertools import pairwise

import numpy as np

from anatomyrt.arrays import Array
from anatomyrt.geometry.grid import Grid, Volume, box_corners
from anatomyrt.geometry.structure import Structure

POINTS = 128
"""In one draw: one from each stratum of the structure, from its coldest part to its hottest."""
_EVEN = np.linspace(0, 1, POINTS + 1)
_STRATA = 0.85 * (1 - np.cos(np.pi * _EVEN)) / 2 + 0.15 * _EVEN
POINT_SHARES = np.diff(_STRATA).astype(np.float32)
"""The share of its structure that each point stands for: least at the cold and hot ends."""
CANDIDATES = 10_000
"""About this many fill a structure, which puts a dozen in the smallest stratum."""
MAX_CELLS = 300_000
"""Bounds the work for a structure that fills little of its box."""
TISSUE_CANDIDATES = 40_000
_IRRATIONAL = np.sqrt([[2, 3, 5, 7], [11, 13, 17, 19], [23, 29, 31, 37]])
"""Their multiples' fractional parts are evenly spread (a Kronecker sequence)."""


def candidate_points(structure: Structure, centre: Array) -> tuple[Array, Array]:
    """Points spread evenly inside, measured from `centre`, and a priority from 0 to 1 for each.

    There is one in each cell of a lattice through `centre`. Its place in the cell and its priority
    follow from the cell's index, so a small change of the outline changes few of them.
    """
    low, high = structure.bounds
    cell_mm3 = max(structure.volume_cc * 1000 / CANDIDATES, np.prod(high - low) / MAX_CELLS)
    step = 2 ** (np.round(2 * np.log2(np.cbrt(cell_mm3))) / 2)
    cells = Grid.covering((low - centre) / step, (high - centre) / step, 1).centres().reshape(-1, 3)
    fractions = cells @ _IRRATIONAL
    fractions -= np.floor(fractions)
    points = step * (cells + fractions[:, :3] - 0.5)
    inside = structure.contains(points + centre)
    if inside.sum() < POINTS:  # Specks, far apart.
        return structure.sample(POINTS)[0] - centre, np.zeros(POINTS)
    return points[inside], fractions[inside, 3]


def stratified_draws(rough_dose: Array, priorities: Array, draws: int) -> Array:
    """(draws, POINTS) indices. Each draw takes the next in priority from every stratum of dose."""
    ranked = np.argsort(rough_dose, kind="stable")
    edges = (_STRATA * len(ranked)).astype(int)
    strata = (ranked[a : max(b, a + 1)] for a, b in pairwise(edges))
    turns = np.arange(draws)
    return np.column_stack([s[np.argsort(priorities[s])[turns % len(s)]] for s in strata])


def tissue_points(dose: Volume, body: Structure | None) -> Array:
    """Centres of the dose's voxels, spread evenly over the body, in an order that keeps them so.

    Without a body, a voxel with no dose may be air, and is left out.
    """
    if body:
        dose = dose.window(dose.grid.box_around(box_corners(body.bounds)))
    if not dose.values.size:
        return np.empty((0, 3))
    fractions = np.arange(TISSUE_CANDIDATES)[:, None] * _IRRATIONAL[0, :3] % 1
    index = (fractions * dose.grid.shape).astype(int)
    points = dose.grid.to_world(index[:, ::-1])
    # 0.01 mm off, so that a point on the skin always takes the same side.
    return points[body.contains(points + 0.01) if body else dose.values[tuple(index.T)] > 0]
