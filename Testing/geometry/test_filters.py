"""Our interpolation and box filters against scipy's."""

import numpy as np
import pytest
from scipy import ndimage

from anatomyrt.geometry.grid import Grid, Volume
from anatomyrt.geometry.interpolation import POINTS_AT_ONCE, along_axes, trilinear
from anatomyrt.geometry.morphology import box_closing, box_maximum, box_minimum, box_opening


def noise(*shape):
    return np.random.default_rng(0).normal(0, 100, shape)


@pytest.mark.parametrize("size", [1, 2, 3, (1, 4, 7), (6, 5, 2), 12])
@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        (box_maximum, ndimage.maximum_filter),
        (box_minimum, ndimage.minimum_filter),
        (box_opening, ndimage.grey_opening),
        (box_closing, ndimage.grey_closing),
    ],
)
def test_box_filters(ours, theirs, size):
    values = noise(5, 14, 17)
    for each in (values, values > -150, values > 150):
        assert np.array_equal(ours(each, size), theirs(each, size))


@pytest.mark.parametrize("dtype", [np.float32, np.int16, np.uint8, bool])
@pytest.mark.parametrize("step", [1, -2])
def test_trilinear_within_and_beyond_the_edges(dtype, step):
    values = noise(2, 1, 9, 12).astype(int).astype(dtype)[..., ::step]
    index = np.random.default_rng(1).uniform(-2, 13, (3, POINTS_AT_ONCE + 5))
    expected = [ndimage.map_coordinates(v, index, float, order=1, mode="nearest") for v in values]
    np.testing.assert_allclose(trilinear(values, index), expected, atol=1e-9)


@pytest.mark.parametrize("dtype", [float, np.int16, np.uint8, bool])
@pytest.mark.parametrize("order", [0, 1])
@pytest.mark.parametrize("spacing", [(1, 2, 3), (0.7, -3.1, 1.5), (2, 4, 6)])
def test_resampling_along_the_axes_agrees_with_sampling(dtype, order, spacing):
    values = noise(6, 9, 12).astype(int).astype(dtype)
    volume = Volume(Grid.aligned(values.shape, (0, 0, 0), (1, 2, 3)), values)
    grid = Grid.aligned((8, 7, 16), (-2, 10.3, 0), spacing)
    expected = volume.sample(grid.centres(), -7, order)
    np.testing.assert_allclose(volume.resampled(grid, -7, order).values, expected, atol=1e-4)


def test_a_matrix_along_each_axis():
    values, matrices = noise(2, 3, 4, 5), [noise(6, 3), noise(2, 4), noise(7, 5)]
    expected = np.einsum("nabc,ia,jb,kc->nijk", values, *matrices)
    np.testing.assert_allclose(along_axes(values, matrices), expected)
