import numpy as np
import pytest
from scipy import fft

from mocostream.core.solvers.admm import admm
from mocostream.core.solvers.fista import fista
from mocostream.core.solvers.proximal import shrink_total_variation

IMAGE = np.zeros((48, 48), np.complex64)
IMAGE[8:40, 10:36], IMAGE[16:26, 14:22] = 1, 0.4
FREQUENCIES = abs(fft.fftfreq(48))
MASK = np.random.default_rng(0).random((48, 48)) < 0.07 / (0.01 + np.hypot.outer(FREQUENCIES, FREQUENCIES))


def error(image):
    return np.linalg.norm(image - IMAGE) / np.linalg.norm(IMAGE)


def sampled(image):
    return fft.ifft2(MASK * fft.fft2(image))


def test_gaps_are_filled_faster_than_by_admm():
    rhs, threshold = sampled(IMAGE), np.float32(1e-3)
    found = fista(sampled, rhs, shrink_total_variation, threshold, 20)
    assert error(found) < 0.4 * error(rhs)
    assert error(found) < 0.5 * error(admm(sampled, rhs, shrink_total_variation, threshold, 0.1, 19).image)


@pytest.mark.parametrize("pile", [np.where(np.arange(48) > 24, 3, 1), 1 + 2j * (np.arange(48) % 2)])
def test_a_steep_operator_does_not_make_it_diverge(pile):
    def normal(image):
        return (pile.conj() * sampled(pile * image)).astype(np.complex64)

    assert error(fista(normal, normal(IMAGE), shrink_total_variation, np.float32(1e-3), 30)) < 0.1
