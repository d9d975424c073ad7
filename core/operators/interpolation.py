"""Sampling images between their pixels, each way with its exact adjoint.

Positions are (axis, *points) pixel indices, components x, y[, z]. An image repeats its edge outward.
"""

from functools import reduce
from itertools import product
from math import prod

import numpy as np

from mocostream.core.arrays import Array, namespace, on_host, scipy_module

BLOCK = 2**16
"""Points that the host interpolates at once, so that they stay in its cache."""
NEUTRAL_FRACTION = 0.5 - 12**-0.5
"""This far between two pixels, linear interpolation blurs as much as it does on average."""


def _taps(position: Array, size: int, cubic: bool) -> tuple[Array, Array]:
    """(tap, point) indices along one axis, and their linear or Catmull-Rom weights."""
    xp = namespace(position)
    position = position.astype(xp.float32, copy=False).clip(0, size - 1)
    below = xp.floor(position)
    t = position - below
    s = 1 - t
    if cubic:
        shares = [-0.5 * t * s * s, s + t * s * (1 - 1.5 * t), t + t * s * (1 - 1.5 * s), -0.5 * s * t * t]
    else:
        shares = [s, t]
    steps = xp.arange(len(shares), dtype=xp.int32)[:, None] - int(cubic)
    return (below.astype(xp.int32) + steps).clip(0, size - 1), xp.stack(shares)


def tap_matrix(position: np.ndarray, size: int, cubic: bool = True) -> np.ndarray:
    """(point, size) interpolation along one axis."""
    matrix = np.zeros((len(position), size), np.float32)
    for columns, shares in zip(*_taps(position, size, cubic), strict=True):
        matrix[np.arange(len(position)), columns] += shares
    return matrix


class CubicTaps:
    """Catmull-Rom interpolation of one real or complex image of `shape`."""

    def __init__(self, positions: Array, shape: tuple[int, ...]) -> None:
        xp = namespace(positions)
        self._points, count = positions.shape[1:], positions[0].size
        columns, weights = xp.zeros((1, count), xp.int32), xp.ones((1, count), xp.float32)
        for size, position in zip(shape, positions[::-1], strict=True):
            indices, shares = _taps(position.ravel(), size, cubic=True)
            columns = (columns[:, None] * size + indices).reshape(-1, count)
            weights = (weights[:, None] * shares).reshape(-1, count)
        rows = xp.arange(count + 1, dtype=xp.int32 if weights.size < 2**31 else xp.int64) * len(weights)
        entries = (weights.T.ravel(), columns.T.ravel(), rows)
        self._matrix = scipy_module("sparse", positions).csr_matrix(entries, shape=(count, prod(shape)))
        self._transposed = self._matrix.T

    def forward(self, image: Array) -> Array:
        return (self._matrix @ image.ravel()).reshape(self._points)

    def add_adjoint(self, values: Array, image: Array) -> None:
        image += (self._transposed @ values.ravel()).reshape(image.shape)


class LinearTaps:
    """Linear interpolation of one real or complex image of `shape`. It is quick to set up."""

    def __init__(self, positions: Array, shape: tuple[int, ...]) -> None:
        xp = namespace(positions)
        exact = xp.float32 if prod(shape) <= 2**24 else xp.float64
        cells, self._fractions, positions = 0, [], xp.ascontiguousarray(positions)
        for size, position in zip(shape, positions[::-1], strict=True):
            below = xp.floor(position).clip(0, max(size - 2, 0))
            self._fractions.append((position - below).clip(0, 1).astype(xp.float32, copy=False))
            cells = cells * size + below.astype(exact, copy=False)
        self._cells = xp.asarray(cells, xp.int64)
        steps = [(0, prod(shape[axis + 1 :]) * (size > 1)) for axis, size in enumerate(shape)]
        self._offsets = [sum(corner) for corner in product(*steps)]

    def forward(self, image: Array) -> Array:
        cells, flat = self._cells.ravel(), image.ravel()
        length, values = BLOCK if on_host(image) else len(cells), []
        for block in (slice(first, first + length) for first in range(0, len(cells), length)):
            fractions = [fraction.ravel()[block] for fraction in self._fractions[::-1]]
            values += reduce(_blended, fractions, self._corners(flat, cells[block]))
        return (values[0] if len(values) == 1 else namespace(image).concatenate(values)).reshape(
            self._cells.shape
        )

    def with_slopes(self, image: Array) -> tuple[Array, list[Array]]:
        """The values, and their derivatives by each component of the positions."""
        values = self._corners(image.ravel(), self._cells)
        slopes: list[list[Array]] = []
        for fraction in self._fractions[::-1]:
            rises = [above - below for below, above in zip(values[::2], values[1::2], strict=True)]
            values = [below + fraction * rise for below, rise in zip(values[::2], rises, strict=True)]
            slopes = [*(_blended(slope, fraction) for slope in slopes), rises]
        return values[0], [slope[0] for slope in slopes]

    def add_adjoint(self, values: Array, image: Array) -> None:
        """`image` must be contiguous."""
        flat, cells = image.reshape(-1), self._cells.ravel()
        # CuPy scatters real numbers only.
        parts = [(values.real, flat.real), (values.imag, flat.imag)] if image.dtype.kind == "c" else None
        for part, target in parts or [(values, flat)]:
            shares = [part]
            for fraction in self._fractions:
                shares = [side for share in shares for side in _divided(share, fraction)]
            for offset, share in zip(self._offsets, shares, strict=True):
                np.add.at(target[offset:], cells, share.ravel())

    def _corners(self, flat: Array, cells: Array) -> list[Array]:
        return [flat[offset:].take(cells) for offset in self._offsets]


def _divided(share: Array, fraction: Array) -> tuple[Array, Array]:
    above = share * fraction
    return share - above, above


def _blended(corners: list[Array], fraction: Array) -> list[Array]:
    return [low + fraction * (high - low) for low, high in zip(corners[::2], corners[1::2], strict=True)]


class Oversampling:
    """A finer copy of an image, sharpened so that `LinearTaps` of it come close to sinc interpolation.

    With `round_only`, the corners of k-space are dropped.
    """

    def __init__(self, shape: tuple[int, ...], round_only: bool, like: Array) -> None:
        factor = 2 if len(shape) == 2 else 1.5
        self.shape, self.fine = shape, tuple(int(size * factor) for size in shape)
        self.factors = tuple(fine / size for fine, size in zip(self.fine, shape, strict=True))
        cycles = [np.fft.fftfreq(size) for size in shape]
        responses = [
            (np.exp(-2j * np.pi * NEUTRAL_FRACTION * k / factor) / np.sinc(k / factor) ** 2).astype(
                np.complex64
            )
            for k, factor in zip(cycles, self.factors, strict=True)
        ]
        response = reduce(np.multiply.outer, responses)
        if round_only:
            response *= reduce(np.add.outer, [k**2 for k in cycles]) < 0.25
        self._response = namespace(like).asarray(response)

    def indices(self, offsets: Array) -> Array:
        """Where points lie in the copy, given (axis, *points) pixels from the image's origin."""
        axes = zip(offsets, self.shape[::-1], self.factors[::-1], strict=True)
        return namespace(offsets).stack(
            [offset * factor + (size // 2 * factor + NEUTRAL_FRACTION) for offset, size, factor in axes]
        )

    def forward(self, image: Array) -> Array:
        xp, fft, real = namespace(image), scipy_module("fft", image), image.dtype.kind != "c"
        spectrum = fft.rfftn(image, norm="forward") if real else fft.fftn(image, norm="forward")
        spectrum *= self._response[..., : spectrum.shape[-1]]
        for axis, (size, fine) in enumerate(
            list(zip(self.shape, self.fine, strict=True))[: image.ndim - real]
        ):
            positive, negative = xp.split(spectrum, [(size + 1) // 2], axis)
            gap = xp.zeros((*spectrum.shape[:axis], fine - size, *spectrum.shape[axis + 1 :]), xp.complex64)
            spectrum = xp.concatenate([positive, gap, negative], axis)
            spectrum = fft.ifft(spectrum, axis=axis, norm="forward", overwrite_x=True)
        if real:
            return fft.irfft(spectrum[..., : (self.shape[-1] + 1) // 2], self.fine[-1], norm="forward")
        return spectrum

    def adjoint(self, fine: Array) -> Array:
        xp, fft, real = namespace(fine), scipy_module("fft", fine), fine.dtype.kind != "c"
        spectrum = fft.rfft(fine)[..., : (self.shape[-1] + 1) // 2] if real else fine
        for axis in reversed(range(fine.ndim - real)):
            ends = [(self.shape[axis] + 1) // 2, self.fine[axis] - self.shape[axis] // 2]
            spectrum = xp.concatenate(xp.split(fft.fft(spectrum, axis=axis), ends, axis)[::2], axis)
        spectrum *= self._response[..., : spectrum.shape[-1]].conj()
        return fft.irfftn(spectrum, self.shape) if real else fft.ifftn(spectrum, overwrite_x=True)
