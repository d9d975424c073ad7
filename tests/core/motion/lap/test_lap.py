import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import fft, ndimage

from mocostream.core.fourier import to_image, to_kspace
from mocostream.core.metrics import nrmse
from mocostream.core.motion.lap.image_space import all_pass_flow
from mocostream.core.motion.lap.kspace import level_shapes
from mocostream.core.motion.lap.nodes import BendingEnergy, NormalEquations, interpolate, node_positions
from mocostream.core.motion.lap.patches import FREQUENCIES, Planes, plain_weights, taper
from mocostream.core.motion.lap.spectra import Spectra
from mocostream.core.simulation.phantoms import torso
from mocostream.core.simulation.undersampling import poisson_disc


def shifted_texture(shift, side):
    """A periodic texture, and the same moved by `shift` (x, y[, z])."""
    noise = np.random.default_rng(0).standard_normal((side,) * len(shift))
    spectrum = ndimage.fourier_gaussian(fft.fftn(noise), 1.5)
    return [
        fft.ifftn(each).real.astype(np.float32)
        for each in (spectrum, ndimage.fourier_shift(spectrum, shift[::-1]))
    ]


def test_a_patch_is_kspace_convolved_with_a_modulated_taper():
    image = np.random.default_rng(0).standard_normal((16, 24)).astype(np.float32)
    y, x = np.indices(image.shape) - np.array([6, 10])[:, None, None]  # the centre of patch (1, 2)
    window = np.cos(np.pi * y / 8) * np.cos(np.pi * x / 8) * (abs(y) < 4) * (abs(x) < 4)
    window /= window.sum()
    mean = (window * image).sum()
    spectrum, taper_spectrum = fft.fft2(image - mean), fft.fft2(window)
    real, imaginary = taper(image)[:, :, 1, 2]
    assert real[0] == pytest.approx(mean, abs=1e-5)
    for index, (ky, kx) in list(enumerate(FREQUENCIES))[1:]:
        convolved = (spectrum * np.roll(taper_spectrum[::-1, ::-1], (2 * ky + 1, 3 * kx + 1), (0, 1))).mean()
        centred_on_patch = convolved * np.exp(2j * np.pi * (6 * ky + 10 * kx) / 8)
        assert real[index] + 1j * imaginary[index] == pytest.approx(centred_on_patch, abs=1e-5)


@pytest.mark.parametrize("shift", [(0.3, -0.2), (0.3, -0.2, 0.1)])
def test_each_patch_gives_the_shift_at_its_centre(shift):
    reference, moving = shifted_texture(shift, 16)
    history = np.zeros((2, 1) + (4,) * len(shift), np.float32)
    planes = Planes((reference + moving)[None] / 2, (moving - reference)[None], (1.0,) * len(shift), history)
    equations = planes.equations([plain_weights(patches) for patches in planes.patches])
    precision = np.moveaxis(equations.precision[0], (0, 1), (-2, -1))
    flows = np.linalg.solve(precision, np.moveaxis(equations.rhs[0], 0, -1)[..., None])[..., 0]
    np.testing.assert_allclose(-flows, np.broadcast_to(shift, flows.shape), atol=0.03)


@pytest.mark.parametrize("shift", [(0.8, -0.5), (0.8, -0.5, 0.3)])
def test_the_filter_in_image_space_gives_the_shift(shift):
    flow, _ = all_pass_flow(*shifted_texture(shift, 24), half_width=3)
    np.testing.assert_allclose(np.median(flow.reshape(len(shift), -1), 1), shift, atol=0.06)


def test_the_smooth_field_agrees_with_a_dense_solve():
    rng, nodes = np.random.default_rng(0), (4, 6)
    roots = rng.standard_normal((1, 2, 2, *nodes)).astype(np.float32)
    equations = NormalEquations(30 * np.einsum("nacyx,nbcyx->nabyx", roots, roots), roots[:, 0] + 1)
    bending = BendingEnergy(nodes, (32, 48), roots)
    units = np.eye(48, dtype=np.float32).reshape(48, 2, *nodes)
    matrix = (equations.product(units) + bending.gradient(units)).reshape(48, 48)
    np.testing.assert_allclose(matrix, matrix.T, atol=1e-3)
    exact = np.linalg.solve(matrix, equations.rhs.ravel())
    np.testing.assert_allclose(
        bending.solve(equations.precision, equations.rhs).ravel(), exact, atol=0.01 * abs(exact).max()
    )


@given(st.integers(3, 12), st.integers(4, 40))
def test_nodes_and_pixels_share_their_origin(nodes, pixels):
    wave = np.cos(2 * np.pi * node_positions(nodes)).astype(np.float32)
    expected = -np.cos(2 * np.pi * (np.arange(pixels) - pixels // 2) / pixels)
    np.testing.assert_allclose(interpolate(wave, (pixels,), to_pixels=True), expected, atol=1e-5)


@given(st.lists(st.integers(4, 2000), min_size=2, max_size=3))
def test_levels_are_bounded_and_hold_whole_patches(shape):
    assert all(8 <= side <= 128 and side % 4 == 0 for level in level_shapes(tuple(shape)) for side in level)


def test_completion_removes_aliasing():
    truth, mask = torso(64, np.random.default_rng(0)), poisson_disc(64, 4, 0)
    spectra = Spectra(to_image(to_kspace(truth) * mask)[None], mask[None], truth.shape)
    before, after = (
        nrmse(each.real_images(truth.shape)[0][0], truth) for each in (spectra, spectra.completed())
    )
    assert after < 0.8 * before
