"""A smooth gain for each blade.

The coils' root sum of squares stays with the scanner, so the tissue of a moving head grows brighter and
darker from blade to blade. The exponential of a polynomial over the blade's image takes that out.
"""

from functools import lru_cache
from typing import Any

import numpy as np
from scipy.fft import next_fast_len

from mocostream.core.arrays import Array, namespace, ratio, scipy_module
from mocostream.core.poses import turn

DEGREE = 4
"""With this degree, a simulated head that moves under loop coils comes out about as well as a still one."""
TERMS = (DEGREE + 1) * (DEGREE + 2) // 2
SPARE = 4
"""This many zeros pad each axis of a blade, so that what a gain spreads does not wrap around."""
_PROBES = (
    np.outer([0.15, 0.3, 0.42], np.exp(2j * np.pi * np.arange(11) / 11)).ravel().view(float).reshape(-1, 2)
)
"""A polynomial of `DEGREE` is known from its values on these three rings."""


def monomials(x: Array, y: Array, degree: int) -> Array:
    """Give the (term, ...) products of powers of x and y, up to `degree` together."""
    xs, ys = [x * 0 + 1], [y * 0 + 1]
    for _ in range(degree):
        xs.append(xs[-1] * x)
        ys.append(ys[-1] * y)
    return namespace(x).stack([xs[i] * ys[j] for i in range(degree + 1) for j in range(degree + 1 - i)])


def polynomials(places: np.ndarray) -> np.ndarray:
    """Give the (..., term) monomials of (..., 2) places, which count in fields of view from the centre.

    The first is the constant. Beyond the disc that all blades see, they keep the values of its rim.
    """
    scaled = places / np.maximum(np.hypot(places[..., :1], places[..., 1:]), 0.5) * 1.25
    return np.moveaxis(monomials(scaled[..., 0], scaled[..., 1], DEGREE), 0, -1)


_FIT = np.linalg.pinv(polynomials(_PROBES))
_DEGREES = np.log2(monomials(np.array(2.0), np.array(2.0), DEGREE)).astype(int)
_ORDER = _DEGREES.argsort(kind="stable")
_ORTHONORMAL = np.linalg.qr(polynomials(_PROBES)[:, _ORDER])[1][:, _ORDER.argsort()]
"""It takes coefficients to those of polynomials that are orthonormal on the rings, by rising degree."""


def following(coefficients: np.ndarray, moves: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Regress (shot, term) polynomials on (shot, 3) `moves`; give the (4, term) intercept and slopes.

    The slopes of each degree shrink by 1 - 1 / F, with F their variance over that of chance. A move mostly
    tilts the shading, which the errors of the higher degrees would otherwise hide.
    """
    design, values = np.c_[np.ones(len(moves)), moves], coefficients @ _ORTHONORMAL.T
    weighted, degrees = design.T * weights, _DEGREES[_ORDER]
    line = np.linalg.solve(weighted @ design + np.diag([1e-9, 1, 1, 1]), weighted @ values)
    fitted = design @ line
    explained, left = (
        np.bincount(degrees, weights @ part**2) for part in (fitted - fitted.mean(0), values - fitted)
    )
    line[1:] *= (1 - ratio(left / max(len(moves) - 4, 1), explained / 3)).clip(0)[degrees]
    return line @ np.linalg.inv(_ORTHONORMAL).T


def seen_by_blades(
    coefficients: np.ndarray, poses: np.ndarray, angles: np.ndarray, fov_mm: float
) -> np.ndarray:
    """Turn (..., shot, term) polynomials over the object into the same over each posed blade's own image."""
    places = turn(turn(_PROBES, angles[:, None]) - poses[..., None, :2] / fov_mm, -poses[..., 2:])
    return (polynomials(places) @ coefficients[..., None])[..., 0] @ _FIT.T


@lru_cache(32)
def basis(shape: tuple[int, int], xp: Any) -> Array:
    """Give the (term, y, x) polynomials over an image, in the FFT's order."""
    places = np.stack(np.meshgrid(*map(np.fft.fftfreq, shape[::-1])), -1)
    return xp.asarray(np.ascontiguousarray(np.moveaxis(polynomials(places), -1, 0), np.float32))


def shaded(data: Array, coefficients: np.ndarray) -> Array:
    """Multiply the images of blades (..., line, sample) by the gains of (..., term) `coefficients`."""
    if not coefficients.any():
        return data
    xp, fft, (lines, samples) = namespace(data), scipy_module("fft", data), data.shape[-2:]
    shape = next_fast_len(lines + SPARE), next_fast_len(samples + SPARE)
    exponents = xp.asarray(coefficients, np.float32) @ basis(shape, xp).reshape(TERMS, -1)
    gains = xp.exp(exponents.clip(-1, 1)).reshape(*exponents.shape[:-1], *shape)
    return fft.fft2(fft.ifft2(data, shape) * gains, overwrite_x=True)[..., :lines, :samples]
