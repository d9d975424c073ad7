import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from mocostream.core.arrays import to_host
from mocostream.core.blades.geometry import BladeGeometry
from mocostream.core.fourier import to_image, to_kspace
from mocostream.core.grid import Grid
from mocostream.core.operators import interpolation
from mocostream.core.operators.blade import BladeSampling, turned_meshes
from mocostream.core.operators.interpolation import CubicInterpolation, LinearInterpolation, Separable
from mocostream.core.operators.warps import Oversampling
from mocostream.core.operators.zero_filling import zero_filled
from mocostream.core.solvers.differences import differences, divergence

shapes = st.lists(st.integers(2, 11), min_size=2, max_size=3).map(tuple)


def noise(shape, seed=0, real=False):
    parts = np.random.default_rng(seed).standard_normal((*shape, 2), np.float32)
    return parts[..., 0].copy() if real else parts.view(np.complex64)[..., 0]


def assert_adjoint(operator, image):
    there = operator.forward(image)
    other = noise(there.shape, 1, np.isrealobj(there))
    left, right = np.vdot(other, there), np.vdot(operator.adjoint(other), image)
    assert (left.real if np.isrealobj(image) else left) == pytest.approx(right, rel=1e-3, abs=1e-3)


@given(shapes, st.integers(0, 2**16), st.sampled_from([LinearInterpolation, CubicInterpolation]))
def test_interpolation_has_an_exact_adjoint(shape, seed, kind):
    assert_adjoint(kind(4 + 4 * noise((len(shape), 5, 7), seed, True), shape), noise((2, *shape)))


@given(shapes, st.integers(0, 2**16), st.booleans())
def test_linear_interpolation_equals_its_matrix(shape, seed, real):
    warp, images = (
        LinearInterpolation(4 + 4 * noise((len(shape), 5, 7), seed, True), shape),
        noise((2, *shape), 0, real),
    )
    np.testing.assert_allclose(warp.as_matrix().forward(images), warp.forward(images), atol=1e-5)
    assert_adjoint(warp.as_matrix(), images)


@pytest.mark.parametrize("kind", [LinearInterpolation, CubicInterpolation])
def test_each_image_of_a_batch_has_its_own_positions(kind):
    positions, images = 3 + 3 * noise((2, 3, 5), 0, True), noise((2, 3, 6, 7))
    batched = kind(positions, (6, 7), batch=1)
    alone = [kind(positions[:, item], (6, 7)).forward(images[:, item]) for item in range(3)]
    np.testing.assert_array_equal(batched.forward(images), np.stack(alone, 1))
    assert_adjoint(batched, images)


def test_blocks_and_devices_do_not_change_the_adjoint(xp, monkeypatch):
    positions, values = 4 + 2 * noise((2, 9, 7), 0, True), noise((9, 7))
    expected = LinearInterpolation(positions, (8, 8)).adjoint(values)
    monkeypatch.setattr(interpolation, "BLOCK", 10)
    found = LinearInterpolation(xp.asarray(positions), (8, 8)).adjoint(xp.asarray(values))
    np.testing.assert_allclose(to_host(found), expected, atol=1e-5)


@given(shapes)
def test_separable_matrices_and_differences_have_exact_adjoints(shape):
    image, axes = noise(shape, 0, True), range(len(shape))
    assert_adjoint(Separable([noise((3, side), side, True) for side in shape], image), image)
    flux = noise((len(shape), *shape), 1, True)
    assert np.vdot(flux, differences(image, axes)) == pytest.approx(
        -np.vdot(divergence(flux, axes), image), abs=1e-3
    )


@given(shapes, st.booleans(), st.booleans())
def test_oversampling_has_an_exact_adjoint(shape, real, disc):
    image = noise(shape, 0, real)
    assert_adjoint(Oversampling(shape, disc, image), image)


@pytest.mark.parametrize("shift", [0, 0.13, 0.25, 0.5])
def test_interpolating_an_oversampled_image_comes_close_to_sinc_interpolation(shift):
    offsets = Grid((32, 31), (32, 31)).positions()
    image, expected = (np.cos(2 * np.pi * 4 * (offsets[0] + each) / 31) for each in (0, shift))
    finer = Oversampling(image.shape, True, image)
    warp = LinearInterpolation(finer.indices(offsets + np.float32([[[shift]], [[0]]])), finer.fine)
    np.testing.assert_allclose((warp @ finer).forward(image)[:, :-1], expected[:, :-1], atol=0.01)


@given(st.floats(-4, 4), st.integers(3, 9), st.booleans())
def test_a_blade_samples_the_spectrum_of_a_gaussian(angle, lines, real):
    grid, angles = Grid((32, 32), (200, 200)), (angle, 1)
    blades = [BladeGeometry(each, Grid((lines, 32), (220, 200)), (0.001, -0.002)) for each in angles]
    operator = BladeSampling(blades, lines, grid, real, np)
    x, y = turned_meshes(operator.axes, angles)
    image, k = np.exp(-((x - 12) ** 2 + y**2) / (2 * 15**2)), np.stack([blade.k() for blade in blades])
    exact = np.exp(-2 * (np.pi * 15) ** 2 * (k**2).sum(-1) - 2j * np.pi * 12 * k[..., 0])
    np.testing.assert_allclose(operator.forward(image)[0] * 6.25**2 / (2 * np.pi * 15**2), exact, atol=2e-3)
    assert_adjoint(operator, noise(image.shape, 0, real))


def test_zero_filling_cartesian_lines_gives_their_mask_and_their_image():
    grid, image = Grid((12, 16), (90, 160)), noise((12, 16))
    mask = np.repeat(np.arange(12) % 3 == 0, 16).reshape(12, 16).astype(np.float32)
    k = np.moveaxis(grid.frequencies(), 0, -1)
    found, transfer = zero_filled(grid, k, to_kspace(image)[None], mask, None)
    np.testing.assert_allclose(transfer, mask, atol=1e-4)
    np.testing.assert_allclose(found, to_image(to_kspace(image) * mask), atol=1e-4)
