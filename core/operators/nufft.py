"""The non-uniform Fourier transform: FINUFFT on the host, sparse gridding on the GPU."""

from math import ceil, prod
from typing import Any

import finufft
import numpy as np
from scipy.fft import next_fast_len

from mocostream.core.arrays import Array, namespace, on_host
from mocostream.core.operators.gridding import Gridding

TOLERANCE = 3e-4


def _upsampling(shape: tuple[int, ...], points: int) -> float:
    """Small where the FFT outweighs the gridding. Rows of 2**n pixels thrash the cache, so step past them."""
    factor = 1.25 if prod(shape) * 4 > points and min(shape) >= 64 else 2.0
    fine = 2 * next_fast_len(ceil(factor * shape[-1] / 2), real=True)
    return (fine + 2) / shape[-1] if fine % 128 == 0 else factor


class Nufft:
    """Samples of images (..., *shape) at `k` (*points, axis), and the exact adjoint.

    `k` is in cycles per pixel, components x, y[, z], periodic beyond +-0.5. A sample is the sum of
    image * exp(-2 pi i k.x), with pixel N // 2 as the origin. Values are complex64.
    """

    def __init__(self, shape: tuple[int, ...], k: Array, tolerance: float = TOLERANCE) -> None:
        self.shape, self.points = tuple(shape), k.shape[:-1]
        self._xp = xp = namespace(k)
        radians = xp.ascontiguousarray(k.reshape(-1, len(shape)).T[::-1] * (2 * np.pi), xp.float32)
        self._plan: Any
        if on_host(k):
            if not np.isfinite(radians).all():  # FINUFFT would abort the process
                raise ValueError("a k-space position is not finite")
            upsampling = _upsampling(self.shape, prod(self.points))
            self._plan = finufft.Plan(
                2, self.shape, 1, tolerance, -1, "complex64", nthreads=1, upsampfac=upsampling
            )
            self._plan.setpts(*radians)
        else:
            self._plan = Gridding(self.shape, radians, tolerance)

    def forward(self, images: Array) -> Array:
        return self._each(self._plan.execute, images, self.shape, self.shape, self.points)

    def adjoint(self, samples: Array) -> Array:
        return self._each(self._plan.execute_adjoint, samples, self.points, (prod(self.points),), self.shape)

    def _each(
        self,
        transform: Any,
        batch: Array,
        given: tuple[int, ...],
        fed: tuple[int, ...],
        made: tuple[int, ...],
    ) -> Array:
        xp = self._xp
        leading = batch.shape[: batch.ndim - len(given)]
        results = [transform(item) for item in xp.ascontiguousarray(batch, xp.complex64).reshape(-1, *fed)]
        return (results[0] if len(results) == 1 else xp.stack(results)).reshape(leading + made)
