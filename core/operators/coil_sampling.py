"""F S for motion states, each of which has few samples and needs a transform for every coil.

The coils lie along the last axis, so that one sparse product interpolates them all. FFTs run only over the
part of the padded image that holds pixels, and along x only over the rows of k-space that hold samples.
"""

from functools import cached_property
from math import ceil, prod

import numpy as np
from scipy.fft import next_fast_len

from mocostream.core.arrays import Array, namespace, scipy_module
from mocostream.core.grid import Grid
from mocostream.core.operators.base import LinearMap, LinearOperator
from mocostream.core.operators.kernel import deapodisation, kernel_taps
from mocostream.core.operators.sampling import sampling
from mocostream.core.operators.sense import Sense

OVERSAMPLING, WIDTH, COARSE_WIDTH = 1.25, 5, 4
"""Off the raster, this fine grid and these kernels leave errors of 3e-3 and 2e-2, mostly at the rim."""
MOST_SAMPLES = 2**18
"""Off the raster, the matrix takes 200 bytes a sample, so larger states go through `sampling`."""
TOEPLITZ_SAMPLES = {WIDTH: 1, COARSE_WIDTH: 4}
"""Beyond this many samples a pixel, a Toeplitz kernel repays its making within a few products."""
GROUP_VALUES = 2**20
"""As many coils go through the transforms together as have this many pixels, which bounds the memory."""


class CoilSampling:
    """This gives F S on `grid` for any trajectory. `maps` are (channel, *grid.shape), or None for one coil.

    If `is_coarse`, it serves a fit of motion, whose model has larger errors than a narrow kernel.
    """

    def __init__(self, grid: Grid, maps: Array | None, is_coarse: bool = False) -> None:
        self.width = COARSE_WIDTH if is_coarse else WIDTH
        self.grid, self.sense, self._maps = grid, Sense(maps, len(grid.shape)), maps

    def at(self, k: Array) -> LinearOperator:
        """Give the fastest operator to samples (channel, *points), for `k` (*points, axis) in cycles/mm."""
        xp, shape = namespace(k), self.grid.shape
        steps = k * xp.asarray(self.grid.fov_mm[::-1], np.float32)
        if self._maps is not None and not any(size % 2 for size in shape):
            if float(abs(steps - xp.rint(steps)).max()) < 1e-3:
                return _Gridded(self, k, self._groups, shape)
            if len(shape) == 2 and k.size <= 2 * MOST_SAMPLES:
                return _Gridded(self, k, self._deapodised, self._fine)
        return sampling(self.grid, k) @ self.sense

    @cached_property
    def _fine(self) -> tuple[int, ...]:
        return tuple(2 * next_fast_len(ceil(OVERSAMPLING * size / 2), real=True) for size in self.grid.shape)

    @cached_property
    def _groups(self) -> list[Array]:
        """These are the maps, each (*shape, some channels)."""
        assert self._maps is not None
        xp, count = namespace(self._maps), max(1, GROUP_VALUES // prod(self.grid.shape))
        groups = (self._maps[first : first + count] for first in range(0, len(self._maps), count))
        return [xp.ascontiguousarray(xp.moveaxis(group, 0, -1), np.complex64) for group in groups]

    @cached_property
    def _deapodised(self) -> list[Array]:
        correction = deapodisation(self.grid.shape, self._fine, self.width, namespace(self._maps))
        return [group * correction[..., None] for group in self._groups]


class _Gridded(LinearOperator):
    """The coil images lie in the middle of the `fine` grid, which is the image's own for a raster."""

    def __init__(self, owner: CoilSampling, k: Array, groups: list[Array], fine: tuple[int, ...]) -> None:
        xp, grid, count = namespace(k), owner.grid, prod(k.shape[:-1])
        self._owner, self._k, self._groups, self._fine = owner, k, groups, fine
        self._middle = tuple(
            slice((many - size) // 2, (many + size) // 2) for size, many in zip(grid.shape, fine, strict=True)
        )
        cells, values = xp.zeros((count, 1), np.int32), xp.ones((count, 1), np.float32)
        for axis, (size, many, fov) in enumerate(zip(grid.shape, fine, grid.fov_mm, strict=True)):
            steps = k[..., -1 - axis].reshape(-1) * float(fov * many / size)
            nodes, shares = xp.rint(steps[:, None]).astype(np.int32), np.float32(1)
            if many > size:
                nodes, shares = kernel_taps(steps, owner.width, many / size)
            if axis == len(fine) - 1:  # So far, the cells count rows of k-space.
                is_used = xp.zeros(prod(fine[:-1]), bool)
                is_used[cells] = True
                self._rows, cells = xp.flatnonzero(is_used), (xp.cumsum(is_used, dtype=np.int32) - 1)[cells]
            # The signs move the origin to the middle of the fine grid.
            shares = shares * (1 - 2 * (nodes & 1)).astype(np.float32)
            cells = (cells[:, :, None] * many + (nodes % many)[:, None]).reshape(count, -1)
            values = (values[:, :, None] * shares[:, None]).reshape(count, -1)
        starts = xp.arange(count + 1, dtype=np.int32) * values.shape[1]
        self._matrix = scipy_module("sparse", k).csr_matrix(
            (values.ravel(), cells.ravel(), starts), shape=(count, len(self._rows) * fine[-1])
        )
        self._transposed = self._matrix.T
        if len(self._rows) == prod(fine[:-1]):
            self._rows = slice(None)

    def forward(self, image: Array, /) -> Array:
        samples = namespace(image).concatenate([self._sampled(image, maps).T for maps in self._groups])
        return samples.reshape(-1, *self._k.shape[:-1])

    def adjoint(self, samples: Array, /) -> Array:
        samples, size = samples.reshape(len(samples), -1), self._groups[0].shape[-1]
        return sum(
            self._combined(samples[index * size : (index + 1) * size].T, maps)
            for index, maps in enumerate(self._groups)
        )

    def normal(self, weights: Array) -> LinearMap:
        grid = self._owner.grid
        if self._fine != grid.shape and weights.size > TOEPLITZ_SAMPLES[self._owner.width] * prod(grid.shape):
            return (sampling(grid, self._k) @ self._owner.sense).normal(weights)
        column = weights.reshape(-1, 1)
        return lambda image: sum(
            self._combined(column * self._sampled(image, maps), maps) for maps in self._groups
        )

    def _sampled(self, image: Array, maps: Array) -> Array:
        """Give the (point, channel) samples of one group of coils."""
        xp, fft, channels = namespace(image), scipy_module("fft", image), maps.shape[-1]
        padded = xp.zeros((*self._fine[:-1], *maps.shape[-2:]), np.complex64)
        xp.multiply(maps, image[..., None], out=padded[self._middle[:-1]])
        padded = fft.fftn(padded, axes=tuple(range(image.ndim - 1)), overwrite_x=True)
        rows = padded.reshape(-1, *maps.shape[-2:])[self._rows]
        if rows.shape[1] < self._fine[-1]:
            narrow, rows = rows, xp.zeros((len(rows), self._fine[-1], channels), np.complex64)
            rows[:, self._middle[-1]] = narrow
        return _times_columns(self._matrix, fft.fft(rows, axis=1, overwrite_x=True).reshape(-1, channels))

    def _combined(self, samples: Array, maps: Array) -> Array:
        """This is the adjoint of `_sampled`: its transpose, between two conjugations."""
        xp, fft, channels = namespace(samples), scipy_module("fft", samples), maps.shape[-1]
        rows = _times_columns(self._transposed, samples.conj()).reshape(-1, self._fine[-1], channels)
        rows = fft.fft(rows, axis=1, overwrite_x=True)[:, self._middle[-1]]
        if isinstance(self._rows, slice):
            padded = rows.reshape(*self._fine[:-1], *maps.shape[-2:])
        else:
            padded = xp.zeros((*self._fine[:-1], *maps.shape[-2:]), np.complex64)
            padded.reshape(-1, *maps.shape[-2:])[self._rows] = rows
        images = fft.fftn(padded, axes=tuple(range(maps.ndim - 2)), overwrite_x=True)[self._middle[:-1]]
        images *= maps
        images = images.reshape(-1, channels) @ xp.ones(channels, np.complex64)
        return images.reshape(maps.shape[:-1]).conj()


def _times_columns(matrix: Array, columns: Array) -> Array:
    """Multiply complex columns by a real matrix, as twice as many real ones."""
    xp = namespace(columns)
    product = matrix @ xp.ascontiguousarray(columns, np.complex64).view(np.float32)
    return xp.ascontiguousarray(product).view(np.complex64)
