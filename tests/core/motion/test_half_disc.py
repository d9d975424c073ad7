import numpy as np

from mocostream.core.arrays import to_host
from mocostream.core.motion.half_disc import HalfDisc, Strips
from support.arrays import assert_adjoint, complex_noise, relative_error

ANGLES = np.random.default_rng(0).uniform(-4, 4, (2, 5))


def test_the_spectrum_is_the_fourier_sum_and_determines_the_image(xp):
    disc = HalfDisc(7, 200, xp)
    image = complex_noise(0, *disc.grid.shape).real
    k, places = to_host(disc.k), np.stack(np.broadcast_arrays(*disc.grid.positions())).reshape(2, -1)
    spectrum = disc.spectrum(xp.asarray(image))
    assert relative_error(spectrum, np.exp(-2j * np.pi * k @ places) @ image.ravel()) < 1e-5
    assert relative_error(disc.spectrum(disc.image(spectrum)), spectrum) < 1e-5


def test_a_smaller_disc_comes_first(xp):
    small, large = HalfDisc(5, 200, xp), HalfDisc(9, 200, xp)
    np.testing.assert_array_equal(to_host(small.resized(large.k.T)), to_host(small.k.T))


def test_strips_have_their_adjoint(xp):
    disc = HalfDisc(9, 200, xp)
    assert_adjoint(Strips(disc, ANGLES, 5), complex_noise(1, 3, 2, len(disc.k)), xp)


def test_a_strip_holds_every_point_under_its_blade():
    disc = HalfDisc(30, 200, np)
    for width in (3, 8.5, 17, 80):
        points = Strips(disc, ANGLES, width).points
        for at, angle in np.ndenumerate(ANGLES):
            under = np.flatnonzero(abs(200 * disc.k @ [-np.sin(angle), np.cos(angle)]) < width / 2 - 1e-3)
            assert set(under) <= set(points[at])
