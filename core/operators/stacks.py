"""Fourier sampling of a stack of stars or spirals: a transform along z leaves 2D problems that are alike."""

from dataclasses import dataclass
from math import prod

import numpy as np

from mocostream.core.arrays import Array, namespace, on_host, ratio, to_host
from mocostream.core.grid import Grid
from mocostream.core.operators.base import LinearMap, LinearOperator

BLOCK = 2**16
"""The host convolves this many pixels at once, so that their padded spectra stay in its cache."""
SPARSEST = 8
"""If fewer than one in this many cells of the table are measured, a 3D NUFFT is faster."""


@dataclass(frozen=True)
class Stacking:
    """Lines fill a table whose rows are values of kz, and whose columns are paths in the plane."""

    plane: Grid
    kz: np.ndarray
    """The rows lie here, in cycles/mm."""
    paths: Array
    """The columns are (path, sample, 2), in cycles/mm."""
    rows: Array
    columns: Array
    """Each line has a cell of its own: a path that is repeated gets another column."""

    @staticmethod
    def of(grid: Grid, k: Array, batch: int = 0) -> "Stacking | None":
        """Give the table of one image's `k` (*batch, *lines, sample, axis), if its lines form a stack.

        They must lie in the planes of the grid's own k-space. Cartesian lines have a faster way.
        """
        if k.shape[-1] != 3 or k.ndim < batch + 3 or prod(k.shape[:batch]) > 1:
            return None
        xp, k = namespace(k), k.reshape(-1, *k.shape[-2:])
        marks = to_host(k[:, [0, k.shape[1] // 3, -1]])
        steps = marks * grid.fov_mm[::-1]
        on_raster = abs(steps - np.rint(steps)).max((0, 1)) < 1e-3
        in_planes = on_raster[2] and abs(steps[..., 2]).max() < grid.shape[0] / 2 + 1e-3
        if on_raster.all() or not in_planes or (k[..., 2] != k[:, :1, 2]).any():
            return None
        kz, rows = np.unique(marks[:, 0, 2], return_inverse=True)
        path = np.unique(marks[..., :2].reshape(len(k), -1), axis=0, return_inverse=True)[1]
        order = np.argsort(path * len(kz) + rows, kind="stable")
        cells, repeat = (path * len(kz) + rows)[order], np.empty(len(k), int)
        repeat[order] = np.arange(len(k)) - np.searchsorted(cells, cells)
        _, first, columns = np.unique(path * len(k) + repeat, return_index=True, return_inverse=True)
        if len(kz) * len(first) > SPARSEST * len(k):
            return None
        plane = Grid(grid.shape[1:], grid.fov_mm[1:])
        return Stacking(plane, kz, k[xp.asarray(first), :, :2], xp.asarray(rows), xp.asarray(columns))

    def table(self, values: Array) -> Array:
        """Arrange (..., line, sample) as (..., row, column, sample), with 0 where there is no line."""
        table = namespace(values).zeros(
            (*values.shape[:-2], len(self.kz), *self.paths.shape[:2]), values.dtype
        )
        table[..., self.rows, self.columns, :] = values
        return table

    def weights(self, mask: Array, in_plane: LinearMap) -> Array:
        """Give all rows the density compensation that `in_plane` gives for the paths' mask."""
        lines = mask.reshape(-1, mask.shape[-1])
        fullest = self.table(lines).max(0)
        return (lines * ratio(in_plane(fullest), fullest)[self.columns]).reshape(mask.shape)


class StackSampling(LinearOperator):
    """F = P (Z x F2): Z transforms along z, F2 samples each plane, and P picks the lines from the table.

    `in_plane` is F2, for `stacking.paths`. Samples are shaped (..., *points).
    """

    def __init__(
        self, grid: Grid, stacking: Stacking, in_plane: LinearOperator, points: tuple[int, ...]
    ) -> None:
        self.shape, self.points, self._stacking, self._in_plane = grid.shape, points, stacking, in_plane
        z = (np.arange(grid.shape[0]) - grid.shape[0] // 2) * grid.spacing_mm[0]
        self._along_z = namespace(stacking.paths).asarray(
            np.exp(-2j * np.pi * np.outer(stacking.kz, z)), np.complex64
        )

    def forward(self, images: Array, /) -> Array:
        table = self._in_plane.forward(_along_z(self._along_z, images))
        return table[..., self._stacking.rows, self._stacking.columns, :].reshape(
            images.shape[:-3] + self.points
        )

    def adjoint(self, samples: Array, /) -> Array:
        leading = samples.shape[: -len(self.points)]
        images = namespace(samples).empty((prod(leading), *self.shape), np.complex64)
        for index, lines in enumerate(samples.reshape(len(images), -1, self.points[-1])):
            images[index] = self._in_plane.adjoint(
                _along_z(self._along_z.conj().T, self._stacking.table(lines))
            )
        return images.reshape(leading + self.shape)

    def normal(self, weights: Array) -> LinearMap:
        """If the rows' weights are multiples of one another, all planes share one Toeplitz kernel."""
        xp, table = namespace(weights), self._stacking.table(weights.reshape(-1, self.points[-1]))
        common, profile = table.sum(0), table.sum((1, 2)) / max(float(table.sum()), 1e-30)
        if float(abs(table - profile[:, None, None] * common).max()) > 1e-4 * float(table.max()):
            rows = [self._in_plane.normal(row) for row in table]

            def by_row(images: Array) -> Array:
                planes = _along_z(self._along_z, images)
                planes = xp.stack([row(planes[..., index, :, :]) for index, row in enumerate(rows)], -3)
                return _along_z(self._along_z.conj().T, planes)

            return by_row

        convolve, mixing = self._in_plane.normal(common), (self._along_z.conj().T * profile) @ self._along_z
        is_complete = float(abs(mixing - xp.eye(len(mixing))).max()) < 1e-4

        def shared(images: Array) -> Array:
            planes = (images if is_complete else _along_z(mixing, images)).reshape(-1, *self.shape[1:])
            count = max(1, BLOCK // prod(self.shape[1:])) if on_host(planes) else len(planes)
            blocks = [convolve(planes[first : first + count]) for first in range(0, len(planes), count)]
            return xp.concatenate(blocks).reshape(images.shape)

        return shared


def _along_z(matrix: Array, images: Array) -> Array:
    planes = matrix @ images.reshape(*images.shape[:-2], -1)
    return planes.reshape(*planes.shape[:-1], *images.shape[-2:])
