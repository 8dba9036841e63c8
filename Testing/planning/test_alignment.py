"""Needs only numpy, scipy and pytest, so that it also runs on a bare GPU machine."""

from itertools import product

import numpy as np
import pytest
from scipy import ndimage

from anatomyrt.planning.matching.fast_search import Shape, best_alignments
from anatomyrt.planning.matching.fft_alignment import MaskStacks, overlap_at
from anatomyrt.planning.matching.low_pass import PERIODS
from anatomyrt.planning.matching.prefilter import blurred_dice, sketch
from anatomyrt.planning.matching.voxel_count import MAX_SPREAD, OverlapCounter, tiled
from Testing.devices import StandInGpu, gpu_or_skip


def blob(random, shape, smoothness=3):
    field = ndimage.gaussian_filter(random.normal(size=shape), smoothness)
    return field >= np.quantile(field, random.uniform(0.3, 0.8))


def blobs(seed, count, low=8, high=26):
    random = np.random.default_rng(seed)
    return [blob(random, random.integers(low, high, 3)) for _ in range(count)]


def test_a_direct_count_agrees_with_sets_of_voxels():
    query, mask = blobs(0, 2, 4, 8)
    ours = {tuple(voxel) for voxel in np.argwhere(query)}
    for shift in product((-9, -3, 0, 2, 9), repeat=3):
        theirs = {tuple(voxel) for voxel in np.argwhere(mask) + shift}
        assert overlap_at(query, mask, shift) == len(ours & theirs)


@pytest.mark.parametrize("low", [(-40, -30, -35), (-12, -12, -12), (5, -2, 9), (-30, 8, -3)])
def test_counting_by_cubes_agrees_with_a_direct_count_at_the_widest_spread(low):
    query, mask = blobs(1, 2, 14, 23)
    shifts = low + np.array(list(product((0, 7, 13, 18, MAX_SPREAD), repeat=3)))
    counted = OverlapCounter(query).count(tiled(mask), shifts)
    assert counted.tolist() == [overlap_at(query, mask, shift) for shift in shifts]


def test_equally_good_shifts_resolve_to_the_most_central():
    big, small = np.ones((9, 9, 9), bool), np.ones((3, 3, 3), bool)
    (found,) = MaskStacks([small]).align(big)
    assert (found.overlap, found.shift) == (27, (3, 3, 3))
    assert best_alignments(big, [Shape(small)], 1) == {0: found}


@pytest.mark.parametrize("max_counted", [0, 10_000])
@pytest.mark.parametrize("seed", range(3))
def test_the_bounded_search_gives_the_exhaustive_top(monkeypatch, seed, max_counted):
    monkeypatch.setattr("anatomyrt.planning.matching.fast_search.MAX_COUNTED_SHIFTS", max_counted)
    query, *masks = blobs(seed, 31)
    exact = MaskStacks(masks).align(query)
    dice = [a.overlap / (query.sum() + m.sum()) for a, m in zip(exact, masks, strict=True)]
    found = best_alignments(query, [Shape(mask) for mask in masks], 5)
    assert set(np.argsort(dice)[-5:]) <= found.keys()
    assert all(alignment == exact[index] for index, alignment in found.items())
    assert len(found) < len(masks)


@pytest.mark.parametrize("axis", range(3))
def test_masks_longer_than_the_period_do_not_wrap_round(axis):
    period = PERIODS[axis]
    query, *masks = (
        np.ascontiguousarray(blob(np.random.default_rng(n), (length, 7, 9)).swapaxes(0, axis))
        for n, length in enumerate((2 * period + 9, period + 30, 2 * period + 1, 12))
    )
    found = best_alignments(query, [Shape(mask) for mask in masks], 3)
    assert [found[index] for index in range(3)] == MaskStacks(masks).align(query)


def test_the_shortlist_holds_the_exhaustive_best():
    random = np.random.default_rng(5)
    radius = np.linalg.norm(np.mgrid[-20:21, -20:21, -20:21], axis=0)
    query, *masks = (blob(random, radius.shape, 7) & (radius < 20) for _ in range(41))
    exact = MaskStacks(masks).align(query)
    dice = [a.overlap / (query.sum() + m.sum()) for a, m in zip(exact, masks, strict=True)]
    chosen = np.argsort(blurred_dice(query, np.stack([sketch(mask) for mask in masks])))[-12:]
    assert set(np.argsort(dice)[-3:]) <= set(chosen)


def test_kept_spectra_serve_queries_of_any_size_in_turn():
    small, *masks = blobs(8, 5, 6, 14)
    large = np.kron(small, np.ones((4, 4, 4), bool))
    stacks = MaskStacks(masks, StandInGpu())
    for query in (small, masks[0], large, small):
        stacks.start(small)  # Must not answer for any other query.
        assert stacks.align(query) == MaskStacks(masks).align(query)


def test_a_gpu_gives_the_same_alignments():
    gpu = gpu_or_skip()
    query, *masks = blobs(7, 40, 10, 50)
    masks.append(np.ones((3, 3, 3), bool))
    stacks = MaskStacks(masks, gpu)
    for each in (query, masks[0]):
        assert stacks.align(each) == MaskStacks(masks).align(each)


def test_asking_for_every_case_aligns_the_worst_too():
    query, *masks = blobs(7, 13)
    found = best_alignments(query, [Shape(mask) for mask in masks], len(masks))
    assert found == dict(enumerate(MaskStacks(masks).align(query)))
