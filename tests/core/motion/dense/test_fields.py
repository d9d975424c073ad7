import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage

from mocostream.core.arrays import to_host
from mocostream.core.grid import Grid
from mocostream.core.operators import fields

shapes = st.lists(st.integers(2, 9), min_size=2, max_size=3).map(tuple)
seeds = st.integers(0, 2**16)


def smooth_field(shape, peak, seed=0):
    noise = np.random.default_rng(seed).standard_normal((len(shape), *shape))
    field = ndimage.gaussian_filter(noise, (0,) + (shape[0] / 8,) * len(shape), mode="wrap")
    return (field * peak / np.abs(field).max()).astype(np.float32)


def linear_field(matrix, shape):
    offsets = Grid(shape, shape).positions()
    return np.tensordot(matrix, offsets, 1).astype(np.float32)


@given(shapes, seeds)
def test_linear_warp_equals_scipy(shape, seed):
    rng = np.random.default_rng(seed)
    image, field = rng.random(shape, np.float32), 3 * rng.standard_normal((len(shape), *shape), np.float32)
    expected = ndimage.map_coordinates(image, np.indices(shape) + field[::-1], order=1, mode="nearest")
    np.testing.assert_allclose(fields.warp(image, field), expected, atol=1e-5)


def test_cubic_warp_is_exact_for_a_parabola(xp):
    y, x = np.indices((12, 14), np.float32)
    shift = np.stack([0 * x + 0.3, 0 * y - 0.6])
    warped = to_host(fields.warp(xp.asarray(x**2 + x * y), xp.asarray(shift), cubic=True))
    np.testing.assert_allclose(warped[2:-2, 2:-2], ((x + 0.3) * (x + y - 0.3))[2:-2, 2:-2], rtol=1e-5)


@pytest.mark.parametrize("shape", [(48, 40), (20, 24, 22)])
def test_a_field_and_its_inverse_cancel(xp, shape):
    field = xp.asarray(smooth_field(shape, shape[0] / 16))
    assert float(abs(fields.compose(fields.invert(field), field)).max()) < 0.02


def test_inversion_converges_where_tissue_is_more_than_doubled():
    field = linear_field(np.diag([1.3, 0]), (16, 16))
    np.testing.assert_allclose(fields.invert(field, 15), field * -1 / 2.3, atol=0.01)


def test_composition_applies_the_first_field_first():
    shear, stretch = np.array([[0, 0.1], [0, 0]]), np.diag([0, 0.2])
    both = fields.compose(linear_field(shear, (32, 32)), linear_field(stretch, (32, 32)))
    expected = linear_field((np.eye(2) + stretch) @ (np.eye(2) + shear) - np.eye(2), (32, 32))
    np.testing.assert_allclose(both, expected, atol=1e-4)


@given(shapes, seeds)
def test_jacobian_of_a_linear_map_is_its_determinant(shape, seed):
    matrix = np.random.default_rng(seed).uniform(-1, 1, (len(shape),) * 2)
    found = fields.jacobian_determinant(linear_field(matrix, shape))
    np.testing.assert_allclose(found, np.linalg.det(np.eye(len(shape)) + matrix), atol=1e-4)


def test_folds_are_removed_and_the_rest_is_kept(xp):
    field = smooth_field((64, 64), 2)
    field[0, 20:23, 20:22] += 4
    assert fields.jacobian_determinant(field).min() < 0
    mended = to_host(fields.remove_folds(xp.asarray(field)))
    assert fields.jacobian_determinant(mended).min() >= fields.SMALLEST_JACOBIAN
    np.testing.assert_array_equal(mended[:, 44:], field[:, 44:])


def test_a_field_that_is_not_finite_is_not_passed_as_unfolded():
    with pytest.raises(ValueError, match="not finite"):
        fields.remove_folds(np.full((2, 8, 8), np.nan, np.float32))


def test_resizing_keeps_the_motion_in_millimetres():
    grid, matrix = Grid((16, 24), (100, 300)), np.array([[0.1, 0.2], [-0.1, 0]])
    finer = grid.resized(33, 48)
    field = fields.in_pixels(np.tensordot(matrix, grid.positions(), 1), grid)
    found = fields.in_mm(fields.resize_fields(field, finer.shape), grid)
    expected = np.tensordot(matrix, finer.positions(), 1)
    np.testing.assert_allclose(found[:, 2:-2, 2:-2], expected[:, 2:-2, 2:-2], atol=1e-3)


def test_a_large_image_is_warped_in_blocks_that_join():
    image = np.random.default_rng(0).random((300, 260), np.float32)
    shift = np.stack([np.ones_like(image), np.zeros_like(image)])
    np.testing.assert_allclose(fields.warp(image, shift)[:, :-1], image[:, 1:], atol=1e-6)
