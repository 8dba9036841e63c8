"""The top matches exactly as `fft_alignment` finds them, without trying every shift of each.

To enter the top matches, a case must overlap the query (the patient's target) by some number of
voxels. Two upper bounds on the overlap show that nearly every shift falls short of it:

1. Two slices share no more voxels than the smaller holds. This limits the shift along each axis.
2. The overlap is that of the masks' long wavelengths, which is quick to compute, plus that of
   their fine detail, which is at most the product of the two details' norms (Cauchy-Schwarz).

The overlap is computed exactly only at the shifts that remain. This branch and bound is our own.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.lib.stride_tricks import as_strided
from scipy import fft

from anatomyrt.arrays import Array
from anatomyrt.planning.matching.fft_alignment import (
    Alignment,
    exact_float,
    most_central,
)
from anatomyrt.planning.matching.low_pass import PERIODS, blurred_overlaps, low_pass
from anatomyrt.planning.matching.voxel_count import MAX_SPREAD, OverlapCounter, tiled

MIN_WAVELENGTH = 4
"""In voxels; anything shorter is fine detail. It affects the speed, never the result."""
ROUNDING = 1e-4
"""Room for float32 error, as a share of a mask's voxels."""
MAX_COUNTED_SHIFTS = 1200
"""With more shifts left than this, an FFT is quicker than counting voxels."""


class Shape:
    """A mask, and what the bounds need of it, each part worked out when first used."""

    def __init__(self, mask: Array) -> None:
        self.mask = mask
        axial = np.array([np.count_nonzero(plane) for plane in mask], np.int32)
        projection = mask.view(np.uint8).sum(axis=0, dtype=np.uint16)
        self.slice_voxels = [axial, *(projection.sum(axis, np.int32) for axis in (1, 0))]
        self.voxels = int(axial.sum())
        self.centre = np.array([n @ np.arange(len(n)) for n in self.slice_voxels]) / self.voxels

    @cached_property
    def spectrum(self) -> Array:
        return low_pass(self.mask, MIN_WAVELENGTH)

    @cached_property
    def detail_norm(self) -> float:
        """By Parseval's theorem, from the energy that `spectrum` leaves out."""
        energy = float(self.voxels)
        # A mask longer than the period wraps onto itself, which only loosens the bound.
        if np.greater(self.mask.shape, PERIODS).any():
            wrapped = self.mask.astype(np.float32)
            for axis, period in enumerate(PERIODS):
                lines = wrapped.swapaxes(0, axis)
                first, *others = np.split(lines, range(period, len(lines), period))
                for part in others:
                    first[: len(part)] += part
                wrapped = first.swapaxes(0, axis)
            energy = float(np.square(wrapped).sum(dtype=float))
        kept = np.square(self.spectrum.view(np.float32)).sum(dtype=float)
        return float(np.sqrt(max(energy - kept, 0) + ROUNDING * energy))

    @cached_property
    def tiles(self) -> tuple[Array, Array]:
        return tiled(self.mask)

    def prepare(self) -> None:
        """Work everything out now."""
        _ = self.detail_norm, self.tiles


@dataclass(frozen=True, eq=False)
class _Candidates:
    """The (n, 3) shifts of one case that the bounds leave, and the bound at each."""

    shifts: Array
    bounds: Array
    reached: int
    """The overlap at the likeliest of them."""


def best_alignments(query: Array, cases: Sequence[Shape], count: int) -> dict[int, Alignment]:
    """By index, the exact alignments of at least the `count` cases with the highest Dice."""
    search = _Search(query)
    sizes = np.array([search.query.voxels + case.voxels for case in cases])
    # An overlap that each case is known to reach. The best `count` of them set the Dice to beat.
    reached = np.array([search.centred_overlap(case) for case in cases])

    def needed(index: int) -> int:
        to_beat = np.sort(reached / sizes)[-count] if len(cases) >= count else 0
        return int(max(reached[index], to_beat * sizes[index], 1))

    # The likeliest cases go first, and all are bounded before any is counted.
    bounded = {}
    for index in np.argsort(-reached / sizes).tolist():
        if candidates := search.candidates(cases[index], needed(index)):
            bounded[index] = candidates
            reached[index] = max(reached[index], candidates.reached)
    found = {}
    for index, candidates in bounded.items():
        shifts = candidates.shifts[candidates.bounds >= needed(index)]
        if len(shifts) and (best := search.best_of(cases[index], shifts)).overlap >= needed(index):
            found[index], reached[index] = best, best.overlap
    return found


class _Search:
    def __init__(self, mask: Array) -> None:
        self.query = Shape(mask)
        self._conjugate = self.query.spectrum.conj()
        self._counter = OverlapCounter(mask)
        self._fft_size, self._query_fft = [0, 0, 0], np.empty(0)

    def centred_overlap(self, case: Shape) -> int:
        return self._overlap_at(case, np.rint(self.query.centre - case.centre).astype(int))

    def candidates(self, case: Shape, needed: int) -> _Candidates | None:
        """Where the overlap could be the case's best and at least `needed`, if anywhere."""
        query = self.query
        if needed > min(query.voxels, case.voxels):
            return None
        axes = []
        for ours, theirs in zip(query.slice_voxels, case.slice_voxels, strict=True):
            axes.append(_possible_shifts(ours, theirs, needed))
            if not axes[-1].size:
                return None

        # Bound 2, at the shifts that bound 1 leaves.
        bounds = blurred_overlaps(self._conjugate * case.spectrum, axes, MIN_WAVELENGTH)
        bounds += query.detail_norm * case.detail_norm + ROUNDING * query.voxels
        peak = np.unravel_index(bounds.argmax(), bounds.shape)
        if bounds[peak] < needed:
            return None
        likeliest = [axis[place] for axis, place in zip(axes, peak, strict=True)]
        reached = self._overlap_at(case, np.array(likeliest))
        left = np.flatnonzero(bounds >= max(needed, reached))
        places = np.unravel_index(left, bounds.shape)
        shifts = np.stack([axis[place] for axis, place in zip(axes, places, strict=True)], axis=1)
        return _Candidates(shifts, bounds.ravel()[left], reached)

    def best_of(self, case: Shape, shifts: Array) -> Alignment:
        if len(shifts) > MAX_COUNTED_SHIFTS or np.ptp(shifts, axis=0).max() > MAX_SPREAD:
            overlaps = self._overlaps_by_fft(case.mask, shifts)
        else:
            overlaps = self._counter.count(case.tiles, shifts)
        best = int(overlaps.max())
        return Alignment(best, most_central(shifts[overlaps == best], self.query.mask, case.mask))

    def _overlap_at(self, case: Shape, shift: Array) -> int:
        return int(self._counter.count(case.tiles, shift[None])[0])

    def _overlaps_by_fft(self, mask: Array, shifts: Array) -> Array:
        """Padded just enough that nothing wraps round onto these shifts."""
        query, dtype = self.query.mask, exact_float(self.query.voxels)
        low, high = shifts.min(axis=0), shifts.max(axis=0)
        reach = np.maximum(query.shape - low.clip(max=0), mask.shape + high.clip(min=0))
        size = self._fft_size
        if (reach > size).any():
            size = [fft.next_fast_len(int(n), True) for n in np.maximum(reach, size)]
            self._fft_size, self._query_fft = size, fft.rfftn(query.astype(dtype), size)
        # Axis by axis, so that no padding and no unwanted shift is transformed.
        values = fft.rfft(mask.astype(dtype), size[2])
        values = fft.fft(fft.fft(values, size[1], axis=1), size[0], axis=0)
        np.multiply(np.conjugate(values, out=values), self._query_fft, out=values)
        for axis, inverse in enumerate((fft.ifft, fft.ifft, fft.irfft)):
            values = inverse(values, size[axis], axis, overwrite_x=True)
            values = values.take(range(low[axis], high[axis] + 1), axis, mode="wrap")
        return np.asarray(np.rint(values[tuple((shifts - low).T)]))


def _possible_shifts(ours: Array, theirs: Array, needed: int) -> Array:
    """Bound 1: the shifts along one axis at which the slices could share `needed` voxels."""
    padded = np.zeros(len(ours) + 2 * len(theirs) - 2, ours.dtype)
    padded[len(theirs) - 1 : len(theirs) - 1 + len(ours)] = ours
    # A row for each shift: our slices that lie opposite theirs.
    opposite = as_strided(padded, (len(ours) + len(theirs) - 1, len(theirs)), padded.strides * 2)
    bounds = np.minimum(opposite, theirs).sum(axis=1, dtype=np.int32)
    return np.flatnonzero(bounds >= needed) - (len(theirs) - 1)
