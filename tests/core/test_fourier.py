import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from mocostream.core.fourier import centred, resample, to_image, to_kspace
from mocostream.core.grid import Grid
from mocostream.core.operators.density import density_compensation
from mocostream.core.operators.nufft import Nufft
from support.arrays import assert_adjoint, complex_noise, relative_error
from support.cupy_stand_in import cupy

shapes = st.tuples(st.integers(1, 9), st.integers(1, 9))


def exact_samples(image, k):
    pixels = Grid(image.shape, image.shape).positions().reshape(image.ndim, -1)
    return np.exp(-2j * np.pi * k.astype(float) @ pixels) @ image.ravel()


@given(shapes)
def test_centred_transform_is_the_plain_sum(shape):
    image = complex_noise(0, *shape)
    k = np.moveaxis(Grid(shape, shape).frequencies(), 0, -1)
    assert relative_error(to_kspace(image), exact_samples(image, k)) < 1e-5
    assert relative_error(to_image(to_kspace(image)), image) < 1e-5


@given(shapes, shapes)
def test_cropping_and_padding_keep_the_origin(shape, other):
    image = complex_noise(1, *shape)
    assert centred(image, other)[other[0] // 2, other[1] // 2] == image[shape[0] // 2, shape[1] // 2]
    np.testing.assert_allclose(resample(np.ones(shape), other), np.ones(other), atol=1e-12)


@pytest.mark.parametrize("shape", [(12, 16), (15, 9), (64, 102), (6, 7, 8)])
def test_nufft_equals_the_exact_sum_and_has_its_adjoint(xp, shape):
    k = np.random.default_rng(2).uniform(-0.55, 0.55, (5, 30, len(shape))).astype(np.float32)
    images = complex_noise(3, 2, *shape)
    nufft = Nufft(shape, xp.asarray(k))
    exact = np.stack([exact_samples(image, k) for image in images])
    assert relative_error(nufft.forward(xp.asarray(images)), exact) < 1e-3
    assert_adjoint(nufft, images, xp)


@pytest.mark.parametrize("shape", [(9, 14), (5, 6, 8)])
def test_each_image_of_a_batch_is_sampled_on_its_own_trajectory(xp, shape):
    k = np.random.default_rng(6).uniform(-0.55, 0.55, (3, 40, len(shape))).astype(np.float32)
    images = complex_noise(7, 3, 2, *shape)
    nufft = Nufft(shape, xp.asarray(k), batch=1)
    exact = [[exact_samples(image, own) for image in coils] for coils, own in zip(images, k, strict=True)]
    assert relative_error(nufft.forward(xp.asarray(images)), np.array(exact)) < 1e-3
    assert_adjoint(nufft, images, xp)


def test_transforms_that_share_and_reuse_plans_keep_their_own_trajectories():
    rng, image, alive = np.random.default_rng(4), complex_noise(5, 10, 12), []
    for points in (7, 30, 7, 1, 30, 30):
        k = rng.uniform(-0.5, 0.5, (points, 2)).astype(np.float32)
        alive = [*alive[-1:], (Nufft(image.shape, k), k)]
        for nufft, own in alive:
            assert relative_error(nufft.forward(image), exact_samples(image, own)) < 1e-3


def test_a_position_that_is_not_a_number_does_not_reach_finufft():
    with pytest.raises(ValueError, match="not finite"):
        Nufft((8, 8), np.array([[0.1, np.nan]], np.float32))


def test_overlapping_samples_share_their_weight(xp):
    grid = Grid((8, 10), (80, 50))
    k = np.moveaxis(grid.frequencies(), 0, -1)
    k = np.stack([k, k, k, k + 1])
    trust = np.broadcast_to(np.float32([1, 0.5, 0.5, 1])[:, None, None], k.shape[:-1])
    weights = density_compensation(grid, xp.asarray(k), xp.asarray(trust))
    assert relative_error(weights, trust * np.float32([0.5, 0.5, 0.5, 0])[:, None, None]) < 1e-5


@pytest.mark.parametrize(
    "mix",
    [lambda a: a + np.ones(3), lambda a: np.ones(3) * a, np.asarray, lambda a: cupy.stack([a, np.ones(3)])],
)
def test_the_stand_in_refuses_what_cupy_refuses(mix):
    with pytest.raises(TypeError):
        mix(cupy.ones(3))
