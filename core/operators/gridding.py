"""A NUFFT made of array operations and one sparse matrix, for arrays that FINUFFT cannot reach."""

from functools import lru_cache, reduce
from math import ceil, log10, prod
from typing import Any

import numpy as np

from mocostream.core.arrays import Array, namespace, scipy_module
from mocostream.core.fourier import centred, to_image, to_kspace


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


class Gridding:
    """This takes images (trajectory, channel, *shape) to samples (trajectory, channel, point), and back.

    `radians` is (trajectory, axis, point), with axes in array order. One block-diagonal matrix serves all
    the trajectories, so the number of array operations does not grow with a batch.
    """

    def __init__(self, shape: tuple[int, ...], radians: Array, tolerance: float) -> None:
        xp, width, (trajectories, _, points) = namespace(radians), ceil(1 - log10(tolerance)), radians.shape
        self._shape, self._fine = shape, tuple(2 * size for size in shape)
        self._axes, count = tuple(range(-len(shape), 0)), trajectories * points
        if max(count * width ** len(shape), trajectories * prod(self._fine)) >= 2**31:
            raise MemoryError("the gridding matrix is too large for its 32-bit indices")
        columns, values = xp.arange(count, dtype=xp.int32)[:, None] // points, xp.ones((count, 1), xp.float32)
        for axis, size in enumerate(shape):
            nodes, shares = kernel_taps(radians[:, axis].reshape(-1) * (size / np.pi), width, 2)
            wrapped = (nodes + size) % (2 * size)
            columns = (columns[:, :, None] * (2 * size) + wrapped[:, None]).reshape(count, -1)
            values = (values[:, :, None] * shares[:, None]).reshape(count, -1)
        starts = xp.arange(count + 1, dtype=xp.int32) * values.shape[1]
        self._matrix = scipy_module("sparse", radians).csr_matrix(
            (values.ravel().astype(xp.complex64), columns.ravel(), starts),
            shape=(count, trajectories * prod(self._fine)),
        )
        self._transposed = self._matrix.T  # kept, because CuPy sorts each new matrix at its first product
        self._correction = deapodisation(shape, self._fine, width, xp)

    def forward(self, images: Array) -> Array:
        return _product(self._matrix, to_kspace(centred(images * self._correction, self._fine), self._axes))

    def adjoint(self, samples: Array) -> Array:
        spread = _product(self._transposed, samples).reshape(*samples.shape[:2], *self._fine)
        return centred(to_image(spread, self._axes), self._shape) * (self._correction * prod(self._fine))


def _product(matrix: Array, values: Array) -> Array:
    """Multiply each channel of `values` (trajectory, channel, ...) by the block-diagonal matrix."""
    trajectories, channels = values.shape[:2]
    columns = values.swapaxes(0, 1).reshape(channels, -1).T
    return (matrix @ columns).T.reshape(channels, trajectories, -1).swapaxes(0, 1)
