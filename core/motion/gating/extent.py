"""How far the body reaches within the plane, and how it fades toward the faces of a slab."""

from collections.abc import Sequence
from math import ceil

import numpy as np
from scipy.fft import next_fast_len

from mocostream.core.arrays import Array, ratio, root_sum_of_squares, to_host
from mocostream.core.coils.lines import Lines, parts_of, taper
from mocostream.core.grid import Grid
from mocostream.core.operators.least_squares import LeastSquares
from mocostream.core.operators.sampling import sampling
from mocostream.core.samples import ShotArrays
from mocostream.core.solvers.cg import conjugate_gradients

FADING_SHARE = 0.8
"""A slab fades where this share of the tissue is darker than in the plane before. Anatomy ends patchily."""
TISSUE = 0.02
"""Anything above this share of an overview's peak is tissue. Noise and streaks mostly stay below it."""
HEADROOM = 1.1
"""Spokes end where the k-space of their grid wraps round, and interpolation is poor, unless it is finer."""


def overview(lines: Lines, tapered_axes: int) -> Array:
    """Give the magnitude of all `lines` together on their coarse grid. Gridding alone would leave a haze."""
    grid, peak = lines.grid, abs(lines.data).max()
    data = ratio(lines.data * taper(grid, lines.k[..., :tapered_axes]), peak)
    problem = LeastSquares(grid, sampling(grid, lines.k), data, lines.k, lines.mask)
    return root_sum_of_squares(conjugate_gradients(problem.normal, 0 * problem.rhs, problem.rhs, 6)[0]) * peak


def _overview(shots: Sequence[ShotArrays], grid: Grid, tapered_axes: int) -> np.ndarray:
    return to_host(overview(Lines.within(parts_of(shots), grid), tapered_axes))


def occupied_grid(shots: Sequence[ShotArrays], view: Grid) -> Grid:
    """Give the middle of `view` that holds the body, with a margin, in a size that suits the FFT."""
    grid = view.resized(*map(min, view.shape, (8, 64, 64)[-len(view.shape) :]))
    image = _overview(shots, grid, len(view.shape))
    places = abs(grid.positions()[:2, image >= TISSUE * image.max()]).max(1)
    shape = list(view.shape)
    for axis, reach in zip((-1, -2), places, strict=True):
        half = max(ceil((reach + grid.spacing_mm[axis]) / view.spacing_mm[axis]), shape[axis] // 4)
        shape[axis] = min(shape[axis], 2 * next_fast_len(half))
    return Grid(tuple(shape), tuple((np.multiply(shape, view.fov_mm) / view.shape).tolist()))


def with_headroom(grid: Grid) -> Grid:
    """Give a slice slightly finer pixels. A volume stays as it is."""
    if len(grid.shape) == 3:
        return grid
    return grid.resized(*(2 * next_fast_len(ceil(size * HEADROOM / 2)) for size in grid.shape))


def slab_profile(shots: Sequence[ShotArrays], view: Grid) -> np.ndarray:
    """Give (z,) gains of at most 1, by following tissue from the middle plane out to both faces."""
    planes = _overview(shots, view.resized(view.shape[0], *(min(size, 24) for size in view.shape[1:])), 2)
    profile, middle = np.ones(len(planes), np.float32), len(planes) // 2
    for step, end in ((1, len(planes)), (-1, -1)):
        for z in range(middle + step, end, step):
            tissue = planes[z - step] >= 0.3 * planes[z - step].max()
            usual, most = np.quantile(ratio(planes[z], planes[z - step])[tissue], (0.5, FADING_SHARE))
            profile[z] = profile[z - step] * (usual if most < 1 else 1)
    return profile
