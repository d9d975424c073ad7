"""The lines of a radial or Cartesian scan, cropped to a coarser grid and sorted by state."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np
from scipy.fft import next_fast_len

from mocostream.core.arrays import Array, namespace, ratio, root_sum_of_squares, to_host
from mocostream.core.coils.compression import compression
from mocostream.core.errors import Refusal
from mocostream.core.grid import Grid
from mocostream.core.operators.base import LinearOperator
from mocostream.core.operators.coil_sampling import CoilSampling
from mocostream.core.operators.fields import linear_resize
from mocostream.core.samples import ShotArrays

Part = tuple[Array, Array, Array]
"""Some lines have k (line, sample, axis), data (channel, line, sample) and a mask (line, sample)."""

TAPER = (0.65, 1.0)
"""Between these shares of a grid's reach, samples fade out: coils and motion spread the spectrum."""
COARSE_CHANNELS = 4
"""The centre of k-space is sampled densely, so this many channels tell the motion as well as all would."""
FEWEST_PIXELS, FEWEST_PLANES = 8, 24
"""With fewer planes, the faces of a slab would blur into most of it."""


def coarser(grid: Grid, size: int) -> Grid:
    """Give `grid` with about `size` pixels along its longest side, which are as square as it allows."""
    spacing, fewest = (
        max(grid.fov_mm) / size,
        (FEWEST_PLANES, FEWEST_PIXELS, FEWEST_PIXELS)[-len(grid.shape) :],
    )
    sizes = (2 * next_fast_len(max(1, round(fov / spacing / 2)), real=True) for fov in grid.fov_mm)
    return grid.resized(*map(min, map(max, sizes, fewest), grid.shape))


def taper(grid: Grid, k: Array) -> Array:
    """Give a window over `k` (..., axis) that falls to 0 at the edge of the k-space of `grid`."""
    xp, window = namespace(k), 1
    x, y, *z = (abs(k[..., axis]) * (2 * grid.spacing_mm[-1 - axis]) for axis in range(k.shape[-1]))
    for share in (xp.hypot(x, y), *z):
        window = window * xp.cos(np.pi / 2 * ((share - TAPER[0]) / (TAPER[1] - TAPER[0])).clip(0, 1)) ** 2
    return window


def principal_channels(data: Array) -> Array:
    """Give orthonormal (channel, coil) rows for the few channels that a coarse fit to (coil, ...) needs."""
    rows = compression(ratio(data, abs(data).max()), 0, 0, COARSE_CHANNELS, COARSE_CHANNELS)
    return namespace(data).asarray(rows)


def parts_of(shots: Sequence[ShotArrays]) -> list[Part]:
    return [(shot.k, shot.data, shot.measured) for shot in shots]


@dataclass(frozen=True, eq=False)
class Lines:
    """These arrays are shaped as in a `Part`, and hold state 0 first."""

    grid: Grid
    k: Array
    data: Array
    mask: Array
    origins: np.ndarray
    """Each line had this place among those that were given."""
    states: tuple[slice, ...]

    @staticmethod
    def of(part: Part, labels: np.ndarray, grid: Grid) -> "Lines":
        """Take lines whose `labels` ascend as they are."""
        bounds = np.searchsorted(labels, np.arange(labels.max() + 2)).tolist()
        return Lines(grid, *part, np.arange(len(labels)), tuple(slice(*pair) for pair in pairwise(bounds)))

    @staticmethod
    def within(parts: Sequence[Part], grid: Grid, reach: np.ndarray | None = None) -> "Lines":
        """Give all lines as one state. `reach` in cycles/mm, in array order, replaces that of `grid`."""
        count = sum(len(part[0]) for part in parts)
        return Lines.gathered(parts, np.zeros(count, int), np.ones(count), grid, reach)

    @staticmethod
    def gathered(
        parts: Sequence[Part],
        labels: np.ndarray,
        weights: np.ndarray,
        grid: Grid,
        reach: np.ndarray | None = None,
    ) -> "Lines":
        """Sort the lines by their `labels`, weigh them, and keep what reaches into the k-space of `grid`."""
        limits = (0.5001 / np.array(grid.spacing_mm) if reach is None else reach)[::-1].tolist()
        (k, data, _), xp = parts[0], namespace(parts[0][0])
        inside = [_within(part[0], limits) & (part[2] > 0) for part in parts]
        origins = np.flatnonzero(np.concatenate([to_host(each.any(1)) for each in inside]))
        if not len(origins):
            raise Refusal(
                "no sample lies near the centre of k-space, so there is nothing to find coil maps from"
            )
        origins = origins[np.argsort(labels[origins], kind="stable")]
        columns = [np.flatnonzero(to_host(each.any(0))) for each in inside]
        shape = len(origins), max(int(np.ptp(each)) + 1 for each in columns if len(each))
        k, data = xp.empty((*shape, k.shape[-1]), k.dtype), xp.zeros((len(data), *shape), data.dtype)
        mask, places = xp.zeros(shape, np.float32), np.full(len(labels), -1)
        places[origins] = np.arange(len(origins))
        pieces = np.split(places, np.cumsum([len(each) for each in inside[:-1]]).astype(int))
        for part, near, used, own in zip(parts, inside, columns, pieces, strict=True):
            if len(used):
                source, target = xp.asarray(np.flatnonzero(own >= 0)), xp.asarray(own[own >= 0])
                width = min(shape[1], near.shape[1])
                first = min(used[0], near.shape[1] - width)
                kept = slice(first, first + width)
                k[target, :width], data[:, target, :width] = part[0][source, kept], part[1][:, source, kept]
                k[target, width:] = part[0][source, -1:]
                mask[target, :width] = part[2][source, kept] * near[source, kept]
        mask *= xp.asarray(weights[origins, None], np.float32)
        return replace(Lines.of((k, data, mask), labels[origins], grid), origins=origins)

    def thinned(self) -> "Lines":
        """Keep every other sample of a slice's readouts if they are oversampled twice, as spokes are."""
        steps = to_host(self.k[:, 1] - self.k[:, 0]) * self.grid.fov_mm[::-1]
        if len(self.grid.shape) == 3 or np.linalg.norm(steps, axis=1).max() > 0.501:
            return self
        return replace(self, k=self.k[:, ::2], data=self.data[..., ::2], mask=self.mask[:, ::2])

    def with_coils(self, maps: Array) -> tuple["Lines", CoilSampling]:
        """Give the principal channels of these lines, and their F S on this grid, for `maps` of any size."""
        maps = linear_resize(maps, self.grid.shape)
        maps = ratio(maps, root_sum_of_squares(maps))
        rows = principal_channels(self.data)
        data, maps = (namespace(maps).tensordot(rows, each, 1) for each in (self.data, maps))
        return replace(self, data=data), CoilSampling(self.grid, maps, is_coarse=True)

    def encodings(self, coils: CoilSampling) -> dict[int, LinearOperator]:
        """Give F S for each state that has lines."""
        return {state: coils.at(self.k[own]) for state, own in enumerate(self.states) if own.stop > own.start}


def _within(k: Array, reach: list[float]) -> Array:
    inside = abs(k[..., 0]) <= reach[0]
    for axis in range(1, k.shape[-1]):
        inside &= abs(k[..., axis]) <= reach[axis]
    return inside
