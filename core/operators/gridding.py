"""A NUFFT made of array operations and one sparse matrix, for arrays that FINUFFT cannot reach."""

from math import ceil, log10, prod

import numpy as np

from mocostream.core.arrays import Array, namespace, scipy_module
from mocostream.core.fourier import centred, to_image, to_kspace


def _kernel(distance: Array, width: int) -> Array:
    """The exponential of a semicircle, for twofold oversampling; `distance` is in fine grid steps."""
    xp = namespace(distance)
    return xp.exp(2.3 * width * (xp.sqrt(xp.maximum(1 - (2 * distance / width) ** 2, 0)) - 1))


def _apodisation(size: int, width: int) -> np.ndarray:
    """(size,) Fourier transform of the kernel at each pixel."""
    nodes, weights = np.polynomial.legendre.leggauss(4 * width)
    distance, pixels = nodes * width / 2, np.arange(size) - size // 2
    return (
        np.cos(np.pi / size * np.outer(pixels, distance)) @ (weights * _kernel(distance, width)) * width / 2
    )


class Gridding:
    """The part of FINUFFT's plan that `Nufft` uses. `radians` is (axis, point), axes in array order."""

    def __init__(self, shape: tuple[int, ...], radians: Array, tolerance: float) -> None:
        xp = namespace(radians)
        width, count = ceil(1 - log10(tolerance)), radians.shape[1]
        self._shape, self._fine = shape, tuple(2 * size for size in shape)
        self._axes = tuple(range(len(shape)))
        columns, values = xp.zeros((count, 1), xp.int32), xp.ones((count, 1), xp.float32)
        taper = np.ones(())
        for size, angle in zip(shape, radians, strict=True):
            position = angle[:, None] * (size / np.pi)
            nodes = xp.ceil(position - width / 2) + xp.arange(width, dtype=xp.float32)
            wrapped = (nodes.astype(xp.int32) + size) % (2 * size)
            columns = (columns[:, :, None] * (2 * size) + wrapped[:, None]).reshape(count, -1)
            values = (values[:, :, None] * _kernel(nodes - position, width)[:, None]).reshape(count, -1)
            taper = np.multiply.outer(taper, _apodisation(size, width))
        starts = xp.arange(count + 1, dtype=xp.int32) * values.shape[1]
        self._matrix = scipy_module("sparse", radians).csr_matrix(
            (values.ravel().astype(xp.complex64), columns.ravel(), starts), shape=(count, prod(self._fine))
        )
        self._correction = xp.asarray(1 / taper, xp.float32)

    def execute(self, image: Array) -> Array:
        return self._matrix @ to_kspace(centred(image * self._correction, self._fine), self._axes).ravel()

    def execute_adjoint(self, samples: Array) -> Array:
        spread = (self._matrix.T @ samples).reshape(self._fine)
        return centred(to_image(spread, self._axes), self._shape) * (self._correction * prod(self._fine))
