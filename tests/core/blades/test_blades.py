import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from mocostream.core.blades.echoes import DecayFit, echo_positions
from mocostream.core.blades.geometry import BladeGeometry, uncovered_share
from mocostream.core.fourier import to_kspace
from mocostream.core.grid import Grid
from mocostream.core.shots import Timing
from support.arrays import complex_noise


def timing(order):
    return Timing(np.zeros(len(order)), np.array(order))


@given(st.floats(-7, 7))
def test_readouts_run_along_the_angle_and_lines_step_across_it(angle):
    k = BladeGeometry(angle, Grid((6, 16), (200, 400))).k()
    along, across = np.array([[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]])
    np.testing.assert_allclose([k[3, 8], k[3, 9], k[4, 8]], [0 * along, along / 400, across / 200], atol=1e-8)


@given(st.integers(0, 10**6), st.integers(1, 12), st.floats(0.05, 0.6))
def test_the_uncovered_share_is_that_of_random_points(seed, count, width):
    rng = np.random.default_rng(seed)
    angles, points = (
        rng.uniform(-4, 4, count),
        np.sqrt(rng.random(20000)) * np.exp(2j * np.pi * rng.random(20000)),
    )
    missed = (abs((points[:, None] * np.exp(-1j * angles)).imag) > width / 2).all(1)
    assert uncovered_share(angles, width) == pytest.approx(missed.mean(), abs=0.015)


def test_echoes_count_from_that_of_the_central_line():
    assert echo_positions(timing([3, 1, 0, 2])) == (0.75, 0.25, 0, 0.5)


@pytest.mark.parametrize("rate", [0, -0.5, -2])
def test_the_decay_of_a_linear_train_is_found(xp, rate):
    fit, gains = DecayFit(), np.exp(rate * (np.arange(16) - 8) / 16, dtype=np.float32)
    for seed in range(6):
        blade = to_kspace(complex_noise(seed, 2, 16, 96).real).astype(np.complex64) * gains[:, None]
        found, _ = fit.add(xp.asarray(blade), xp.ones((16, 96), np.float32), 0, timing(range(16)))
    np.testing.assert_allclose(found, gains, rtol=0.02)
