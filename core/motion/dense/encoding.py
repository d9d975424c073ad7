"""The encoding of a deforming object: samples of shot n = F_n S T_n image.

T_n samples the image at v + backward_n(v), for the points v at which F_n S wants it. The coils stay with
the scanner. W is undone on the samples beforehand (`Samples.weighted`).
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import groupby
from math import ceil, prod

import numpy as np

from mocostream.core.arrays import Array, namespace, on_host, ratio, root_sum_of_squares
from mocostream.core.coils.lines import COARSE_CHANNELS, principal_channels
from mocostream.core.errors import Refusal
from mocostream.core.fourier import centred
from mocostream.core.grid import Grid
from mocostream.core.operators.base import Diagonal, LinearOperator, OnlyItem
from mocostream.core.operators.blade import BladeSampling, centred_axis, turned_meshes
from mocostream.core.operators.coil_sampling import CoilSampling
from mocostream.core.operators.fields import linear_resize, scale_components
from mocostream.core.operators.interpolation import BLOCK, Interpolation, LinearInterpolation
from mocostream.core.operators.warps import Oversampling, WarpedProblem, WarpedShots, flattened
from mocostream.core.operators.zero_filling import within_nyquist
from mocostream.core.samples import Samples, ShotArrays

LEAST_RUN = 4
"""This many blades have about as many points as the finer image, which each run's adjoint fills anew."""


def coarser(grid: Grid, size: int) -> Grid:
    """Give `grid` with at most `size` pixels along its longest side, and pixels as square as it allows."""
    sides = zip(grid.shape, grid.fov_mm, strict=True)
    return grid.resized(
        *(min(count, max(8, 2 * round(size * fov / max(grid.fov_mm) / 2))) for count, fov in sides)
    )


def check_channels(shot: ShotArrays | Samples) -> None:
    """Refuse a shot of several channels, unless it is a motion state with coil maps."""
    if len(shot.data) > 1 and (shot.kind.is_blade or shot.maps is None):
        raise Refusal(
            "dense motion needs blades of one channel or shots with coil maps; "
            "put combine_coils or estimate_maps earlier in the chain"
        )


@dataclass(frozen=True)
class ShotGroup:
    """This is F_n S of shots that go through the array code together, for the samples that a grid resolves.

    A group is one motion state, or consecutive blades whose samples are (1, blade, line, sample).
    """

    members: slice
    operator: LinearOperator
    axes: list[np.ndarray]
    angles: list[float]
    """The operator takes the image at the points `turned_meshes(axes, angles)`, in mm."""
    select: Callable[[Array], Array]
    """It takes the members' (..., shot, line, sample) to the operator's (..., *points)."""
    k: Array
    mask: Array
    """These two are (*points, axis) and (*points)."""


def _runs(samples: Samples, grid: Grid, apart: bool) -> Iterator[slice]:
    """Split the blades into runs of one geometry. On the host, a run's points stay within the cache."""
    most = max(BLOCK // prod(grid.shape), LEAST_RUN) if on_host(samples.k) else len(samples.blades)
    start = 0
    for _, alike in groupby(samples.blades, lambda blade: (blade.grid.fov_mm, blade.offset)):
        count = len(list(alike))
        for size in map(len, np.array_split(range(count), count if apart else ceil(count / most))):
            yield slice(start, start := start + size)


def _blades(samples: Samples, members: slice, grid: Grid, real: bool, squeeze: float) -> ShotGroup:
    blades, lines = samples.blades[members], samples.mask.shape[1]
    operator = BladeSampling(blades, lines, grid, real, namespace(samples.k), squeeze)
    select, k = partial(centred, shape=operator.shape), centred(samples.k[members], (*operator.shape, 2))
    return ShotGroup(
        members, operator, operator.axes, operator.angles, select, k, select(samples.mask[members])
    )


def _state(samples: Samples, index: int, grid: Grid, coils: CoilSampling) -> ShotGroup:
    mask = samples.mask[index] * within_nyquist(grid, samples.k[index])
    kept = mask > 0
    kept[0, 0] |= ~kept.any()  # A Fourier operator needs one sample, if only a masked one.
    k, axes = samples.k[index][kept], list(map(centred_axis, grid.shape, grid.spacing_mm))
    members, operator = slice(index, index + 1), coils.at(k) @ OnlyItem()
    return ShotGroup(members, operator, axes, [0], lambda data: data[..., 0, :, :][..., kept], k, mask[kept])


class Encoder:
    """This holds all of the encoding that does not depend on the fields, for an image on `grid`.

    As for every motion model, the image includes the root sum of squares of the coil maps. `prepare` takes
    that out again, since it must not move with the tissue. If `real`, blades have a real image.
    On a coarser grid, states keep their principal channels only.
    Each blade may see tissue that is squeezed across it by its factor in `squeezes`.
    If the shots are kept `apart`, each is a group of its own.
    """

    def __init__(
        self,
        samples: Samples,
        grid: Grid,
        real: bool = False,
        squeezes: Sequence[float] = (),
        apart: bool = False,
    ) -> None:
        check_channels(samples)
        self.grid, self._xp, indices = grid, namespace(samples.k), range(len(samples.k))
        maps = None if samples.maps is None else linear_resize(samples.maps, grid.shape)
        shading, self._channels = None if maps is None else root_sum_of_squares(maps), None
        if samples.kind.is_blade:
            runs = _runs(samples, grid, apart)
            self.groups = [_blades(samples, run, grid, real, max(squeezes[run], default=1)) for run in runs]
        else:
            if maps is not None and len(maps) > COARSE_CHANNELS and grid != samples.grid:
                self._channels = principal_channels(samples.data)
                maps = self._xp.tensordot(self._channels, maps, 1)
            coils = CoilSampling(grid, maps, is_coarse=grid != samples.grid)
            self.groups = [_state(samples, index, grid, coils) for index in indices]
        self.data = self.select(samples)
        self._oversampling = Oversampling(grid.shape, samples.kind.is_blade, samples.k)
        self.prepare: LinearOperator = self._oversampling
        """It takes the image to the finer one that the warps interpolate."""
        if shading is not None:
            self.prepare = self._oversampling @ Diagonal(ratio(1, shading))
        self.steps_per_mm = tuple(np.divide(self._oversampling.factors, grid.spacing_mm).tolist())
        """The finer image has this many pixels a millimetre, in array order."""

    def select(self, samples: Samples) -> list[Array]:
        """Give each group's part (channel, *points) of the data."""
        parts = [group.select(samples.data[:, group.members]) for group in self.groups]
        return parts if self._channels is None else [self._channels @ each for each in parts]

    def points_mm(self, group: ShotGroup) -> Array:
        return turned_meshes(group.axes, group.angles, self._xp)

    def indices(self, places_mm: Array) -> Array:
        """Give the positions of places (axis, shot, *points) in the finer image."""
        pixels = scale_components(places_mm.swapaxes(0, 1), tuple(1 / step for step in self.grid.spacing_mm))
        return self._oversampling.indices(pixels.swapaxes(0, 1))

    def warp(self, indices: Array) -> LinearInterpolation:
        return LinearInterpolation(indices, self._oversampling.fine)

    def problem(self, warps: Sequence[Interpolation], chosen: Sequence[int] | None = None) -> WarpedProblem:
        """Give the problem that the `chosen` groups, by default all, pose through the `warps` of all."""
        chosen = chosen or range(len(self.groups))
        groups, own = [self.groups[index] for index in chosen], [warps[index] for index in chosen]
        data = flattened([self.data[index] for index in chosen])
        stacked = WarpedShots([each.operator for each in groups], own, [each.mask.shape for each in groups])
        k = self._xp.concatenate([each.k.reshape(-1, len(self.grid.shape)) for each in groups])
        mask = self._xp.concatenate([each.mask.ravel() for each in groups])
        return WarpedProblem(self.grid, stacked @ self.prepare, data, k, mask)
