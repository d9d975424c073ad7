"""Random arrays, and the checks that linear operators share."""

import numpy as np

from mocostream.core.arrays import to_host


def complex_noise(seed, *shape):
    return np.random.default_rng(seed).standard_normal((*shape, 2), np.float32).view(np.complex64)[..., 0]


def relative_error(found, expected):
    found, expected = to_host(found), to_host(expected)
    assert found.shape == expected.shape
    return np.linalg.norm(found - expected) / np.linalg.norm(expected)


def assert_adjoint(operator, image, xp):
    image = xp.asarray(image)
    forward = operator.forward(image)
    samples = xp.asarray(complex_noise(99, *forward.shape))
    left, right = complex(xp.vdot(forward, samples)), complex(xp.vdot(image, operator.adjoint(samples)))
    assert abs(left - right) < 2e-5 * float(xp.linalg.norm(forward) * xp.linalg.norm(samples))
