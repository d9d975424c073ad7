"""Sampling images between their pixels, linearly or by Catmull-Rom cubics.

Positions are (axis, *points) pixel indices, components x, y[, z]. An image repeats its edge outward.
"""

from collections.abc import Sequence
from functools import cached_property, reduce
from itertools import product
from math import prod

import numpy as np

from mocostream.core.arrays import Array, add_at, along_axes, namespace, on_host, scipy_module
from mocostream.core.operators.base import LinearOperator

BLOCK = 2**16
"""The host interpolates this many points at once, so that their temporaries stay in a 2 MB cache."""


def _taps(position: Array, size: int, cubic: bool) -> tuple[Array, Array]:
    """Give the indices (tap, point) along one axis, and their weights (Keys, IEEE TASSP 29:1153, 1981)."""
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


def interpolation_matrix(position: np.ndarray, size: int, cubic: bool = True) -> np.ndarray:
    """Give the matrix (point, size) that interpolates along one axis."""
    matrix = np.zeros((len(position), size), np.float32)
    for columns, shares in zip(*_taps(position, size, cubic), strict=True):
        matrix[np.arange(len(position)), columns] += shares
    return matrix


class Separable(LinearOperator):
    """This multiplies each of the last axes by its own real (new, old) matrix, on the device of `like`."""

    def __init__(self, matrices: Sequence[np.ndarray], like: Array) -> None:
        self._matrices = [namespace(like).asarray(matrix) for matrix in matrices]

    @cached_property
    def _transposed(self) -> list[Array]:
        return [matrix.T.copy() for matrix in self._matrices]

    def forward(self, values: Array, /) -> Array:
        return along_axes(self._matrices, values)

    def adjoint(self, values: Array, /) -> Array:
        return along_axes(self._transposed, values)


class SparseInterpolation(LinearOperator):
    """This takes real or complex images (..., *shape) to (..., *points), by one sparse matrix.

    Each point has the same number of taps: `weights` and flat pixel `columns` are both (point, tap).
    """

    def __init__(
        self, weights: Array, columns: Array, shape: tuple[int, ...], points: tuple[int, ...]
    ) -> None:
        xp, (count, taps) = namespace(weights), weights.shape
        self.shape, self.points = shape, points
        rows = xp.arange(count + 1, dtype=xp.int32 if weights.size < 2**31 else xp.int64) * taps
        entries = (weights.ravel(), columns.ravel(), rows)
        self._matrix = scipy_module("sparse", weights).csr_matrix(entries, shape=(count, prod(shape)))
        self._transposed = self._matrix.T

    def forward(self, images: Array, /) -> Array:
        return _times(self._matrix, images, self.shape, self.points)

    def adjoint(self, values: Array, /) -> Array:
        return _times(self._transposed, values, self.points, self.shape)

    def add_adjoint(self, values: Array, image: Array) -> None:
        image += self.adjoint(values)


class CubicInterpolation(SparseInterpolation):
    """This has four taps along each axis.

    The first `batch` axes of the points count images, (..., *batch, *shape), each with its own positions.
    """

    def __init__(self, positions: Array, shape: tuple[int, ...], batch: int = 0) -> None:
        xp, count, points = namespace(positions), positions[0].size, positions.shape[1:]
        columns = xp.arange(count, dtype=xp.int32)[None] // prod(points[batch:])
        weights = xp.ones((1, count), xp.float32)
        for size, position in zip(shape, positions[::-1], strict=True):
            indices, shares = _taps(position.ravel(), size, cubic=True)
            columns = (columns[:, None] * size + indices).reshape(-1, count)
            weights = (weights[:, None] * shares).reshape(-1, count)
        super().__init__(weights.T, columns.T, points[:batch] + shape, points)


def _times(matrix: Array, values: Array, given: tuple[int, ...], made: tuple[int, ...]) -> Array:
    def product(row: Array) -> Array:
        if row.dtype.kind != "c":
            return matrix @ row
        # For a complex row, each product would first make a complex copy of the matrix.
        result = namespace(row).empty(matrix.shape[0], row.dtype)
        result.real, result.imag = matrix @ row.real, matrix @ row.imag
        return result

    rows = list(map(product, values.reshape(-1, prod(given))))
    return _joined(rows).reshape(values.shape[: -len(given)] + made)


def _joined(pieces: list[Array]) -> Array:
    return pieces[0] if len(pieces) == 1 else namespace(pieces[0]).concatenate(pieces)


class LinearInterpolation(LinearOperator):
    """This does the same linearly. It needs no matrix, so it is small and quick to set up."""

    def __init__(self, positions: Array, shape: tuple[int, ...], batch: int = 0) -> None:
        xp, self.points = namespace(positions), positions.shape[1:]
        self.shape = self.points[:batch] + shape
        exact = xp.float32 if prod(shape) <= 2**24 else xp.float64
        cells, self._fractions = 0, []
        for size, position in zip(shape, positions.reshape(len(shape), -1)[::-1], strict=True):
            below = xp.floor(position).clip(0, max(size - 2, 0))
            self._fractions.append((position - below).clip(0, 1).astype(xp.float32, copy=False))
            cells = cells * size + below.astype(exact, copy=False)
        self._cells = xp.asarray(cells, xp.int64)
        if batch:
            by_image = self._cells.reshape(prod(self.points[:batch]), -1)
            self._cells = (by_image + xp.arange(len(by_image))[:, None] * prod(shape)).ravel()
        steps = [(0, prod(shape[axis + 1 :]) * (size > 1)) for axis, size in enumerate(shape)]
        self._offsets = [sum(corner) for corner in product(*steps)]
        # Blocks would make the rounding of an image depend on its place in the batch.
        length = BLOCK if on_host(positions) and not batch else len(self._cells)
        self._blocks = [slice(first, first + length) for first in range(0, len(self._cells), length)]

    def forward(self, images: Array, /) -> Array:
        values = []
        for flat in namespace(images).ascontiguousarray(images).reshape(-1, prod(self.shape)):
            for block in self._blocks:
                fractions = [fraction[block] for fraction in self._fractions[::-1]]
                values += reduce(_blended, fractions, self._corners(flat, self._cells[block]))
        return _joined(values).reshape(images.shape[: -len(self.shape)] + self.points)

    def adjoint(self, values: Array, /) -> Array:
        images = namespace(values).zeros(values.shape[: -len(self.points)] + self.shape, values.dtype)
        for row, image in zip(
            values.reshape(-1, len(self._cells)), images.reshape(-1, *self.shape), strict=True
        ):
            self.add_adjoint(row, image)
        return images

    def add_adjoint(self, values: Array, image: Array) -> None:
        """Add the adjoint of `values` (*points) to one contiguous `image`."""
        values, flat = values.reshape(-1), image.reshape(-1)
        for block in self._blocks:
            shares = [values[block]]
            for fraction in self._fractions:
                shares = [side for share in shares for side in _divided(share, fraction[block])]
            for offset, share in zip(self._offsets, shares, strict=True):
                add_at(flat[offset:], self._cells[block], share)

    def as_matrix(self) -> SparseInterpolation:
        """Give the same operator for many uses. It is twice as large, but quicker, also in threads."""
        xp, shares = namespace(self._cells), [1]
        for fraction in self._fractions:
            shares = [side for share in shares for side in _divided(share, fraction)]
        cells = self._cells.astype(xp.int32)
        columns = xp.stack([cells + offset for offset in self._offsets], 1)
        return SparseInterpolation(xp.stack(shares, 1), columns, self.shape, self.points)

    def with_slopes(self, image: Array) -> tuple[Array, Array]:
        """Give the values of one image, and their derivatives (axis, *points) by the positions."""
        values = self._corners(image.ravel(), self._cells)
        slopes: list[list[Array]] = []
        for fraction in self._fractions[::-1]:
            rises = [above - below for below, above in zip(values[::2], values[1::2], strict=True)]
            values = [below + fraction * rise for below, rise in zip(values[::2], rises, strict=True)]
            slopes = [*(_blended(slope, fraction) for slope in slopes), rises]
        stacked = namespace(image).stack([slope[0] for slope in slopes])
        return values[0].reshape(self.points), stacked.reshape(-1, *self.points)

    def _corners(self, flat: Array, cells: Array) -> list[Array]:
        return [flat[offset:].take(cells) for offset in self._offsets]


Interpolation = LinearInterpolation | SparseInterpolation


def _divided(share: Array, fraction: Array) -> tuple[Array, Array]:
    above = share * fraction
    return share - above, above


def _blended(corners: list[Array], fraction: Array) -> list[Array]:
    return [low + fraction * (high - low) for low, high in zip(corners[::2], corners[1::2], strict=True)]
