import numpy as np
import pytest
from scipy import fft, ndimage

from mocostream.core.arrays import to_host
from mocostream.core.grid import Grid
from mocostream.core.operators.sampling import sampling
from mocostream.core.solvers.wiener import noise_gains, wiener_filtered


def noise(*shape):
    return np.random.default_rng(0).normal(0, 0.5**0.5, (*shape, 2)).astype("f4").view("c8")[..., 0]


def test_the_noise_of_each_coefficient_is_predicted():
    grid, rng = Grid((8, 8), (16, 24)), np.random.default_rng(1)
    k = (rng.uniform(-0.5, 0.5, (400, 2)) / (3, 2)).astype(np.float32)
    weights = 0.2 + 10 * abs(k[:, 0]) + 3 * abs(k[:, 1])
    images = sampling(grid, k).adjoint(weights * noise(1500, 400))
    measured = (abs(fft.dctn(images, axes=(1, 2), norm="ortho")) ** 2).mean(0)
    np.testing.assert_allclose(noise_gains(grid, k, weights), measured, rtol=0.25)


@pytest.mark.parametrize("shape", [(45, 50), (5, 20, 27)])
@pytest.mark.parametrize("scale", [1e-12, 1e12])
def test_noise_goes_and_texture_stays(shape, scale, xp):
    def filtered(image, level):
        gains = xp.ones((8,) * len(shape), np.float32)
        return (
            to_host(wiener_filtered(xp.asarray((image * scale).astype("c8")), gains, level * scale)) / scale
        )

    texture = np.random.default_rng(1).standard_normal(shape)
    smooth = (3 + 10 * ndimage.gaussian_filter(texture, 2)) * np.exp(0.1j * np.arange(shape[-1]))
    assert np.linalg.norm(filtered(smooth + 0.3 * noise(*shape), 0.3) - smooth) < 0.15 * smooth.size**0.5
    np.testing.assert_allclose(filtered(texture, 0.001), texture, atol=0.005)
    np.testing.assert_allclose(filtered(texture, 0), texture, atol=1e-4)
    assert not filtered(0 * texture, 0).any()
