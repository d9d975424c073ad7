"""The motion T of a deforming object: one oversampled image, interpolated at other points for each shot."""

from collections.abc import Callable, Sequence
from functools import cached_property, reduce
from itertools import accumulate
from math import prod
from operator import iadd, matmul

import numpy as np

from mocostream.core.arrays import Array, namespace, scipy_module
from mocostream.core.operators.base import LinearMap, LinearOperator
from mocostream.core.operators.interpolation import Interpolation, SparseInterpolation
from mocostream.core.operators.least_squares import LeastSquares
from mocostream.core.threads import in_threads

NEUTRAL_FRACTION = 0.5 - 12**-0.5
"""Linear interpolation blurs by t (1 - t) at a fraction t between pixels; here that equals its mean, 1/6."""
DIAGONAL_WIDTH, LEAST_DIAGONAL = 1.5, 0.3
"""A diagonal is smoothed over this many pixels, against ringing, and counts as at least this much."""


class Oversampling(LinearOperator):
    """This makes a finer copy of an image, deapodised so that its linear interpolation is close to sinc.

    A real image stays real. With `disc`, the corners of k-space are dropped.
    """

    def __init__(self, shape: tuple[int, ...], disc: bool, like: Array) -> None:
        factor = 2 if len(shape) == 2 else 1.5
        self.shape, self.fine = shape, tuple(int(size * factor) for size in shape)
        self.factors = tuple(fine / size for fine, size in zip(self.fine, shape, strict=True))
        cycles = [np.fft.fftfreq(size) for size in shape]
        finer = [k / factor for k, factor in zip(cycles, self.factors, strict=True)]
        responses = [np.exp(-2j * np.pi * NEUTRAL_FRACTION * k) / np.sinc(k) ** 2 for k in finer]
        response = reduce(np.multiply.outer, [each.astype(np.complex64) for each in responses])
        if disc:
            response *= reduce(np.add.outer, [k**2 for k in cycles]) < 0.25
        self._response = namespace(like).asarray(response)

    def indices(self, offsets: Array) -> Array:
        """Give the positions in the copy of points (axis, *points), in pixels from the image's origin."""
        axes = zip(offsets, self.shape[::-1], self.factors[::-1], strict=True)
        return namespace(offsets).stack(
            [offset * factor + (size // 2 * factor + NEUTRAL_FRACTION) for offset, size, factor in axes]
        )

    def forward(self, image: Array, /) -> Array:
        xp, fft, real = namespace(image), scipy_module("fft", image), image.dtype.kind != "c"
        spectrum = fft.rfftn(image, norm="forward") if real else fft.fftn(image, norm="forward")
        spectrum *= self._response[..., : spectrum.shape[-1]]
        for axis, size in enumerate(self.shape[: image.ndim - real]):
            positive, negative = xp.split(spectrum, [(size + 1) // 2], axis)
            gap = (*spectrum.shape[:axis], self.fine[axis] - size, *spectrum.shape[axis + 1 :])
            spectrum = xp.concatenate([positive, xp.zeros(gap, xp.complex64), negative], axis)
            spectrum = fft.ifft(spectrum, axis=axis, norm="forward", overwrite_x=True)
        if real:
            return fft.irfft(spectrum[..., : (self.shape[-1] + 1) // 2], self.fine[-1], norm="forward")
        return spectrum

    def adjoint(self, fine: Array, /) -> Array:
        xp, fft, real = namespace(fine), scipy_module("fft", fine), fine.dtype.kind != "c"
        spectrum = fft.rfft(fine)[..., : (self.shape[-1] + 1) // 2] if real else fine
        for axis in reversed(range(fine.ndim - real)):
            ends = [(self.shape[axis] + 1) // 2, self.fine[axis] - self.shape[axis] // 2]
            spectrum = xp.concatenate(xp.split(fft.fft(spectrum, axis=axis), ends, axis)[::2], axis)
        spectrum *= self._response[..., : spectrum.shape[-1]].conj()
        return fft.irfftn(spectrum, self.shape) if real else fft.ifftn(spectrum, overwrite_x=True)


class WarpedShots(LinearOperator):
    """This stacks A_n T_n over the shots n: it takes one image to all their samples (channel, sample).

    `warps` are the T_n, and `shots` the A_n, each of which gives samples (channel, *points[n]).
    """

    def __init__(
        self,
        shots: Sequence[LinearOperator],
        warps: Sequence[Interpolation],
        points: Sequence[tuple[int, ...]],
    ) -> None:
        self._shots, self._warps, self._points = shots, warps, points
        self._size = prod(warps[0].points)

    def forward(self, image: Array, /) -> Array:
        operators = map(matmul, self._shots, self._warps)
        return flattened(list(in_threads(lambda each: each.forward(image), operators, self._size)))

    def adjoint(self, samples: Array, /) -> Array:
        parts = by_shot(samples, self._points)
        return self._summed(lambda index: self._shots[index].adjoint(parts[index]))

    def normal(self, weights: Array) -> LinearMap:
        """Each shot keeps its own fast normal operator."""
        parts = zip(self._shots, by_shot(weights, self._points), strict=True)
        normals = [shot.normal(own) for shot, own in parts]
        return lambda image: self._summed(lambda index: normals[index](self._warps[index].forward(image)))

    def _summed(self, values_of: Callable[[int], Array]) -> Array:
        """Give the sum over n of T_n^H values_of(n)."""
        warps, shots = self._warps, range(len(self._warps))
        if isinstance(warps[0], SparseInterpolation):
            return reduce(iadd, in_threads(lambda n: warps[n].adjoint(values_of(n)), shots, self._size))
        image = None
        for warp, own in zip(warps, in_threads(values_of, shots, self._size), strict=True):
            image = namespace(own).zeros(warp.shape, own.dtype) if image is None else image
            warp.add_adjoint(own, image)
        return image


class WarpedProblem(LeastSquares):
    """Warps crowd their points where tissue is stretched, and up to a hundredfold on the edge of the view."""

    @cached_property
    def precondition(self) -> LinearMap:
        """This is Jacobi's preconditioner. The response to a uniform image stands for the diagonal."""
        uniform = self.encoding.forward(namespace(self.data).ones(self.grid.shape, np.float32))
        response = abs(self.encoding.adjoint(self.weights * uniform))
        diagonal = scipy_module("ndimage", response).gaussian_filter(response, DIAGONAL_WIDTH)
        inverse = 1 / diagonal.clip(LEAST_DIAGONAL)
        return lambda image: inverse * image


def flattened(shots: Sequence[Array]) -> Array:
    """Join the shots' samples, each (channel, *points), into one array (channel, sample)."""
    return namespace(shots[0]).concatenate([each.reshape(len(each), -1) for each in shots], 1)


def by_shot(samples: Array, points: Sequence[tuple[int, ...]]) -> list[Array]:
    """Undo `flattened`, given the shape of each shot's points."""
    pieces = namespace(samples).split(samples, list(accumulate(map(prod, points[:-1]))), 1)
    return [piece.reshape(-1, *shape) for piece, shape in zip(pieces, points, strict=True)]
