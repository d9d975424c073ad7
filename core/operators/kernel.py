"""The gridding kernel with which `coil_sampling` interpolates k-space."""

from functools import lru_cache, reduce
from typing import Any

import numpy as np

from mocostream.core.arrays import Array, namespace


def _kernel(distance: Array, width: int, oversampling: float) -> Array:
    """Give the exponential of a semicircle (Barnett et al. 2019) at a distance in steps of the fine grid."""
    xp, steepness = namespace(distance), 0.976 * np.pi * width * (1 - 0.5 / oversampling)
    return xp.exp(steepness * (xp.sqrt(xp.maximum(1 - (2 * distance / width) ** 2, 0)) - 1))


@lru_cache(64)
def deapodisation(shape: tuple[int, ...], fine: tuple[int, ...], width: int, xp: Any) -> Array:
    """Give one over the kernel's Fourier transform, at each pixel."""
    nodes, weights = np.polynomial.legendre.leggauss(4 * width)
    distance = nodes * width / 2
    tapers = [
        np.cos(2 * np.pi / many * np.outer(np.arange(size) - size // 2, distance))
        @ (weights * _kernel(distance, width, many / size) * width / 2)
        for size, many in zip(shape, fine, strict=True)
    ]
    return xp.asarray(1 / reduce(np.multiply.outer, tapers), np.float32)


def kernel_taps(steps: Array, width: int, oversampling: float) -> tuple[Array, Array]:
    """Give the (point, width) nodes around positions (point,) on one axis of the fine grid, and weights."""
    xp = namespace(steps)
    nodes = xp.ceil(steps[:, None] - width / 2) + xp.arange(width, dtype=xp.float32)
    return nodes.astype(xp.int32), _kernel(nodes - steps[:, None], width, oversampling)
