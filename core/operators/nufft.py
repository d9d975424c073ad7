"""The non-uniform Fourier transform: FINUFFT on the host, SigPy's gridding on the GPU."""

from collections import deque
from collections.abc import Callable
from functools import lru_cache
from math import ceil, prod
from weakref import finalize

import finufft
import numpy as np
from scipy.fft import next_fast_len

from mocostream.core.arrays import Array, namespace, on_host
from mocostream.core.operators.base import LinearOperator
from mocostream.core.operators.gridding import Gridding
from mocostream.core.threads import BUDGET, SMALLEST, in_threads

TOLERANCE = 3e-4
"""This relative error lies well below the noise of any scan."""
CACHED_PIXELS = 2**17
"""Only for larger images is it worth sorting the samples, which come line by line anyway."""
IDLE_PLANS = 64
"""This many plans of a kind are kept, since making one takes as long as a small transform."""


def _upsampling(shape: tuple[int, ...], points: int) -> float:
    """It is small where the FFT outweighs the gridding, and avoids rows of 2**n, which thrash the cache."""
    factor = 1.25 if prod(shape) * 4 > points and min(shape) >= 64 else 2.0
    fine = 2 * next_fast_len(ceil(factor * shape[-1] / 2), real=True)
    return (fine + 2) / shape[-1] if fine % 128 == 0 else factor


class _Plans:
    """This lends plans for images of one shape, and takes them back without their trajectories."""

    def __init__(self, shape: tuple[int, ...], tolerance: float, upsampling: float) -> None:
        self._shape, self._tolerance = shape, tolerance
        self._options = {
            "nthreads": 1,
            "upsampfac": upsampling,
            "spread_sort": int(prod(shape) > CACHED_PIXELS),
        }
        self._idle: deque[finufft.Plan] = deque(maxlen=IDLE_PLANS if prod(shape) <= CACHED_PIXELS else 0)

    def lend(self, radians: np.ndarray) -> finufft.Plan:
        try:
            plan = self._idle.pop()
        except IndexError:
            plan = finufft.Plan(2, self._shape, 1, self._tolerance, -1, "complex64", **self._options)
        plan.setpts(*radians)
        return plan

    def take_back(self, plans: list[finufft.Plan]) -> None:
        for plan in plans:
            plan.setpts(*np.zeros((len(self._shape), 1), np.float32))
            self._idle.append(plan)


_plans_for = lru_cache(32)(_Plans)


class _Finufft:
    """This holds one plan of FINUFFT (Barnett et al. 2019) for each trajectory, and works like `Gridding`."""

    def __init__(self, shape: tuple[int, ...], radians: np.ndarray, tolerance: float) -> None:
        if not np.isfinite(radians).all():  # FINUFFT would abort the process
            raise ValueError("a k-space position is not finite")
        self._shape, self._points = shape, radians.shape[2]
        pool = _plans_for(shape, tolerance, _upsampling(shape, self._points))
        self._plans = list(map(pool.lend, radians))
        finalize(self, pool.take_back, self._plans).atexit = False

    def forward(self, images: np.ndarray) -> np.ndarray:
        samples = np.empty((*images.shape[:2], self._points), np.complex64)
        self._each_plan(finufft.Plan.execute, images, samples)
        return samples

    def adjoint(self, samples: np.ndarray) -> np.ndarray:
        images = np.empty((*samples.shape[:2], *self._shape), np.complex64)
        self._each_plan(finufft.Plan.execute_adjoint, samples, images)
        return images

    def _each_plan(self, execute: Callable[..., object], given: np.ndarray, made: np.ndarray) -> None:
        """Share the plans among the cores that the runner has left free."""

        def run(first: int) -> None:
            for index in range(first, len(given), shares):
                for source, target in zip(given[index], made[index], strict=True):
                    execute(self._plans[index], source, target)

        shares = min(BUDGET.cores, len(given), 1 + (given.size + made.size) // SMALLEST)
        list(in_threads(run, range(shares), given.size + made.size))


class Nufft(LinearOperator):
    """F takes images (*batch, ..., *shape) to their samples at `k` (*batch, *points, axis).

    A sample is the sum of image * exp(-2 pi i k.x), with pixel N // 2 as the origin. `k` is in cycles per
    pixel, with components x, y[, z], and periodic beyond +-0.5. Its first `batch` axes count trajectories.
    """

    def __init__(
        self, shape: tuple[int, ...], k: Array, tolerance: float = TOLERANCE, batch: int = 0
    ) -> None:
        self.shape, self.batch, self.points = tuple(shape), k.shape[:batch], k.shape[batch:-1]
        self._xp = xp = namespace(k)
        k = k.reshape(prod(self.batch), -1, len(shape)).swapaxes(1, 2)[:, ::-1]
        radians = xp.ascontiguousarray(k, xp.float32) * np.float32(2 * np.pi)
        self._plan = (_Finufft if on_host(k) else Gridding)(self.shape, radians, tolerance)

    def forward(self, images: Array, /) -> Array:
        rows = self._xp.ascontiguousarray(images, np.complex64).reshape(prod(self.batch), -1, *self.shape)
        return self._plan.forward(rows).reshape(images.shape[: -len(self.shape)] + self.points)

    def adjoint(self, samples: Array, /) -> Array:
        rows = self._xp.ascontiguousarray(samples, np.complex64).reshape(
            prod(self.batch), -1, prod(self.points)
        )
        return self._plan.adjoint(rows).reshape(samples.shape[: -len(self.points)] + self.shape)
