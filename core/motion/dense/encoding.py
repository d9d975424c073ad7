"""The encoding of a deforming object: samples of shot n = F_n S T_n image.

T_n samples the image at v + backward_n(v), for the points v at which F_n S wants it. The coils stay with
the scanner. W is undone on the samples beforehand (`Samples.weighted`).
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from mocostream.core.arrays import Array, namespace, ratio, root_sum_of_squares
from mocostream.core.coils.lines import COARSE_CHANNELS, principal_channels
from mocostream.core.errors import Refusal
from mocostream.core.fourier import centred
from mocostream.core.grid import Grid
from mocostream.core.operators.base import Diagonal, LinearOperator
from mocostream.core.operators.blade import BladeSampling, centred_axis, turned_mesh
from mocostream.core.operators.coil_sampling import CoilSampling
from mocostream.core.operators.fields import linear_resize, scale_components
from mocostream.core.operators.interpolation import LinearInterpolation
from mocostream.core.operators.warps import Oversampling, WarpedProblem, WarpedShots, flattened
from mocostream.core.operators.zero_filling import within_nyquist
from mocostream.core.samples import Samples, ShotArrays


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
class ShotEncoding:
    """This is F_n S of one shot, with those of its samples that a grid resolves."""

    operator: LinearOperator
    axes: list[np.ndarray]
    angle: float
    """The operator takes the image at the points `turned_mesh(axes, angle)`, in mm."""
    select: Callable[[Array], Array]
    """It takes the shot's (..., line, sample) to the operator's (..., *points)."""
    k: Array
    mask: Array
    """These two are (*points, axis) and (*points)."""


def _blade(samples: Samples, index: int, grid: Grid, real: bool, squeeze: float) -> ShotEncoding:
    blade = samples.blades[index]
    operator = BladeSampling(blade, samples.mask.shape[1], grid, real, namespace(samples.k), squeeze)
    select, k = partial(centred, shape=operator.shape), centred(samples.k[index], (*operator.shape, 2))
    return ShotEncoding(operator, operator.axes, blade.angle, select, k, select(samples.mask[index]))


def _state(samples: Samples, index: int, grid: Grid, coils: CoilSampling) -> ShotEncoding:
    mask = samples.mask[index] * within_nyquist(grid, samples.k[index])
    kept = mask > 0
    kept[0, 0] |= ~kept.any()  # A Fourier operator needs one sample, if only a masked one.
    k, axes = samples.k[index][kept], list(map(centred_axis, grid.shape, grid.spacing_mm))
    return ShotEncoding(coils.at(k), axes, 0, lambda data: data[..., kept], k, mask[kept])


class Encoder:
    """This holds all of the encoding that does not depend on the fields, for an image on `grid`.

    As for every motion model, the image includes the root sum of squares of the coil maps. `prepare` takes
    that out again, since it must not move with the tissue. If `real`, blades have a real image.
    On a coarser grid, states keep their principal channels only.
    Each blade may see tissue that is squeezed across it by its factor in `squeezes`.
    """

    def __init__(
        self, samples: Samples, grid: Grid, real: bool = False, squeezes: Sequence[float] = ()
    ) -> None:
        check_channels(samples)
        self.grid, self._xp, indices = grid, namespace(samples.k), range(len(samples.k))
        maps = None if samples.maps is None else linear_resize(samples.maps, grid.shape)
        shading, self._channels = None if maps is None else root_sum_of_squares(maps), None
        if samples.kind.is_blade:
            factors = enumerate(squeezes or [1] * len(indices))
            self.shots = [_blade(samples, index, grid, real, squeeze) for index, squeeze in factors]
        else:
            if maps is not None and len(maps) > COARSE_CHANNELS and grid != samples.grid:
                self._channels = principal_channels(samples.data)
                maps = self._xp.tensordot(self._channels, maps, 1)
            coils = CoilSampling(grid, maps, is_coarse=grid != samples.grid)
            self.shots = [_state(samples, index, grid, coils) for index in indices]
        self.data = self.select(samples)
        self._oversampling = Oversampling(grid.shape, samples.kind.is_blade, samples.k)
        self.prepare: LinearOperator = self._oversampling
        """It takes the image to the finer one that the warps interpolate."""
        if shading is not None:
            self.prepare = self._oversampling @ Diagonal(ratio(1, shading))
        self.steps_per_mm = tuple(np.divide(self._oversampling.factors, grid.spacing_mm).tolist())
        """The finer image has this many pixels a millimetre, in array order."""

    def select(self, samples: Samples) -> list[Array]:
        """Give each shot's part (channel, *points) of the data."""
        parts = [shot.select(samples.data[:, index]) for index, shot in enumerate(self.shots)]
        return parts if self._channels is None else [self._channels @ each for each in parts]

    def points_mm(self, index: int) -> Array:
        return turned_mesh(self.shots[index].axes, self.shots[index].angle, self._xp)

    def indices(self, places_mm: Array) -> Array:
        """Give the positions of places (axis, *points) in the finer image."""
        return self._oversampling.indices(
            scale_components(places_mm, tuple(1 / step for step in self.grid.spacing_mm))
        )

    def warp(self, indices: Array) -> LinearInterpolation:
        return LinearInterpolation(indices, self._oversampling.fine)

    def problem(
        self, warps: Sequence[LinearInterpolation], members: Sequence[int] | None = None
    ) -> WarpedProblem:
        """Give the problem that the shots `members`, by default all, pose through one warp for every shot."""
        members = members or range(len(self.shots))
        shots, own = [self.shots[index] for index in members], [warps[index] for index in members]
        data = flattened([self.data[index] for index in members])
        stacked = WarpedShots([shot.operator for shot in shots], own, [shot.mask.shape for shot in shots])
        k = self._xp.concatenate([shot.k.reshape(-1, len(self.grid.shape)) for shot in shots])
        mask = self._xp.concatenate([shot.mask.ravel() for shot in shots])
        return WarpedProblem(self.grid, stacked @ self.prepare, data, k, mask)
