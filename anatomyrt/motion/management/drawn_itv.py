"""What a physician's IGTV or ITV misses of the target's path."""

from collections.abc import Sequence

import numpy as np
from scipy import ndimage
from scipy.spatial import KDTree

from anatomyrt.arrays import Array
from anatomyrt.geometry.grid import Volume
from anatomyrt.geometry.structure import Structure
from anatomyrt.motion.management.basis import StrategyBasis
from anatomyrt.motion.management.itv import on_slices
from anatomyrt.motion.management.results import ItvComparison

SAMPLES = 5000  # Of a contour that lies wholly apart.
MIN_COVERED = 0.95
"""Our limit for a note, since two outlines of one tumour always differ a little."""


def compare_drawn(drawn: Structure, basis: StrategyBasis) -> ItvComparison:
    """Against the ITV that is most like it, both as a planning system holds them."""
    itvs = {name: basis.internal(name).exported for name in basis.targets}
    shared = {name: _inside_cc(itv, drawn) for name, itv in itvs.items()}
    dice = {n: 2 * shared[n] / (drawn.volume_cc + _cc(itv)) for n, itv in itvs.items()}
    name = max(dice, key=dice.__getitem__)
    target, itv = basis.targets[name], itvs[name]
    phases = (on_slices(Volume(target.grid, mask), basis.ct) for mask in target.masks)
    # Before it is cut into slices, where a speck would count for a slice's whole thickness.
    gap_mm, spot = _furthest(missed_part(basis.internal(name).fine, drawn), drawn)
    return ItvComparison(
        name=drawn.name,
        target=name,
        drawn_cc=drawn.volume_cc,
        itv_cc=_cc(itv),
        dice=dice[name],
        missed_cc=max(_cc(itv) - shared[name], 0.0),
        extra_cc=max(drawn.volume_cc - shared[name], 0.0),
        missed_by_mm=gap_mm,
        worst_spot_mm=None if spot is None else spot.tolist(),
        covered=[_inside_cc(phase, drawn) / _cc(phase) for phase in phases],
    )


def missed_part(itv: Volume, drawn: Structure) -> Volume:
    return Volume(itv.grid, itv.values & ~drawn.mask(itv.grid))


def comparison_notes(comparisons: Sequence[ItvComparison], percents: Array) -> list[str]:
    return [
        f"{c.name} misses {c.missed_cc:.1f} cc of the path of {c.target}, by up to "
        f"{c.missed_by_mm:.0f} mm. It holds {min(c.covered):.0%} of it on phase "
        f"{percents[np.argmin(c.covered)]:g}%."
        for c in comparisons
        if min(c.covered) < MIN_COVERED
    ]


def _cc(mask: Volume) -> float:
    return Structure("", mask).volume_cc


def _inside_cc(mask: Volume, drawn: Structure) -> float:
    return (
        float(drawn.occupancy(mask.grid, fine=True)[mask.values].sum()) * mask.grid.voxel_mm3 / 1000
    )


def _furthest(missed: Volume, drawn: Structure) -> tuple[float, Array | None]:
    """The missed voxel that lies furthest from the drawn contour, and how far."""
    if not missed.values.any():
        return 0.0, None
    points, inside = missed.grid.centres(missed.values), drawn.mask(missed.grid)
    if inside.any():
        gaps = ndimage.distance_transform_edt(~inside, missed.grid.spacing[::-1])[missed.values]
    else:
        gaps = KDTree(drawn.sample(SAMPLES)[0]).query(points)[0]
    return float(gaps.max()), points[gaps.argmax()]
