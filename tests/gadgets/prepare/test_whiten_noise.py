from xml.etree.ElementTree import SubElement

import numpy as np
import pytest

from mocostream.gadgets.messages import Noise, Readouts
from mocostream.gadgets.mrd.records import Flag
from mocostream.gadgets.prepare.whiten_noise import WhitenNoise
from support.dialects import (
    Dialect,
    Protocol,
    flagged_readout,
    gaussian,
    header,
    noise_mixing,
    stream,
    written,
)
from support.sorted_shots import accumulated, notices_in, shots_in

COILS = 4


def whitened(noise, data, noise_dwell=5, passband=None):
    """The output, and its imaging readout's data."""
    scan = header(Protocol(coils=len(data)), Dialect())
    if passband:
        SubElement(scan.root[0], "relativeReceiverNoiseBandwidth").text = str(passband)
    items = [flagged_readout(part, Flag.NOISE) for part in noise]
    for head, _, _ in items:
        head["sample_time_us"] = noise_dwell
    messages = list(WhitenNoise()(iter(stream(scan, [*items, flagged_readout(data, 0)]))))
    return messages, [message for message in messages if isinstance(message, Readouts)][-1].data[-1]


def correlated(seed, samples=20_000):
    return noise_mixing(COILS) @ gaussian(np.random.default_rng(seed), COILS, samples)


@pytest.mark.parametrize("scale", [1e-12, 1, 1e12])
def test_noise_becomes_white_and_the_colouring_undoes_it(scale):
    messages, white = whitened([scale * correlated(0)], scale * correlated(1))
    np.testing.assert_allclose(np.cov(white), np.eye(COILS), atol=0.04)
    (noise,) = [message for message in messages if isinstance(message, Noise)]
    np.testing.assert_allclose(noise.colouring @ white / scale, correlated(1), atol=1e-4)


@pytest.mark.parametrize(("dwell", "passband", "variance"), [(20, None, 1 / 4), (5, 0.8, 0.8), (0, None, 1)])
def test_dwell_time_and_passband_scale_the_variance(dwell, passband, variance):
    _, white = whitened([variance**0.5 * correlated(0)], correlated(1), dwell, passband)
    assert white.var() == pytest.approx(1, rel=0.03)


@pytest.mark.parametrize("factor", [0, 1], ids=["dead", "repeated"])
def test_a_singular_noise_scan_amplifies_nothing(factor):
    noise, data = correlated(0), correlated(1)
    noise[3], data[3] = factor * noise[0], factor * data[0]
    _, white = whitened([noise], data)
    np.testing.assert_allclose(np.linalg.eigvalsh(np.cov(white)), [0, 1, 1, 1], atol=0.05)


def test_a_short_noise_scan_gives_variances_alone():
    messages, _ = whitened([correlated(0, 36)], correlated(1))
    (colouring,) = [message.colouring for message in messages if isinstance(message, Noise)]
    np.testing.assert_allclose(colouring, np.diag(colouring.diagonal()), atol=1e-6)


@pytest.mark.parametrize("noise", [correlated(0, 8), correlated(0)[:2]], ids=["too short", "other coils"])
def test_an_unusable_noise_scan_is_reported(noise):
    messages, data = whitened([noise], correlated(1))
    assert "not used" in notices_in(messages)[0]
    np.testing.assert_array_equal(data, correlated(1).astype(np.complex64))


def test_damaged_noise_readouts_are_skipped():
    _, white = whitened([np.nan * correlated(2), 0 * correlated(2), correlated(0)], correlated(1))
    assert white.var() == pytest.approx(1, rel=0.03)


@pytest.mark.parametrize("scale", [1e-12, 1e12])
def test_without_a_noise_scan_the_noise_is_estimated(scale):
    protocol = Protocol(matrix=96, lines=16, noise=2, coils=COILS, slices=1)
    shot = shots_in(accumulated(written(protocol, Dialect(noise_scan=False, scale=scale))))[0]
    true = 2 * np.linalg.norm(noise_mixing(COILS)) / COILS**0.5
    assert shot.noise * abs(shot.colouring[0, 0]) / scale == pytest.approx(true, rel=0.12)


def test_a_noise_scan_on_another_scale_does_not_set_the_noise():
    messages = written(Protocol(noise=2, slices=1))
    messages[1].data[:] *= 100
    messages = accumulated(messages)
    assert "far louder" in notices_in(messages)[0]
    assert 0.005 < shots_in(messages)[0].noise < 0.05
