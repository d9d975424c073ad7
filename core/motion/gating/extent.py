"""How far the body reaches within the plane, and how it fades toward the faces of a slab."""

from collections.abc import Sequence
from math import ceil, prod

import numpy as np
from scipy.fft import next_fast_len

from mocostream.core.arrays import ratio, root_sum_of_squares, to_host
from mocostream.core.grid import Grid
from mocostream.core.lines import Lines, parts_of, taper
from mocostream.core.operators.density import density_compensation
from mocostream.core.operators.sampling import sampling
from mocostream.core.samples import ShotArrays

FADING_SHARE = 0.8
"""A slab fades where this share of the tissue is darker than in the plane before. Anatomy ends patchily."""
TISSUE = 0.06
"""Tissue exceeds this share of an overview's peak. The streaks of a continuous scan stay below it."""


def _overview(shots: Sequence[ShotArrays], grid: Grid, tapered_axes: int) -> np.ndarray:
    """Give the magnitude of all lines together on a coarse `grid`."""
    lines = Lines.within(parts_of(shots), grid)
    weights = density_compensation(grid, lines.k, lines.mask) / prod(grid.shape)
    weights *= taper(grid, lines.k[..., :tapered_axes])
    return to_host(root_sum_of_squares(sampling(grid, lines.k).adjoint(weights * lines.data)))


def occupied_grid(shots: Sequence[ShotArrays], view: Grid, shown: Grid) -> Grid:
    """Give the least of `view` that holds the body and all of `shown`, in a size that suits the FFT."""
    grid = view.resized(*map(min, view.shape, (8, 48, 48)[-len(view.shape) :]))
    image = _overview(shots, grid, len(view.shape))
    places = abs(grid.positions()[:2, image >= TISSUE * image.max()]).max(1)
    shape = list(view.shape)
    for axis, reach in zip((-1, -2), places, strict=True):
        width = max(2 * reach + grid.spacing_mm[axis], shown.fov_mm[axis])
        shape[axis] = min(shape[axis], 2 * next_fast_len(ceil(width / view.spacing_mm[axis] / 2 - 1e-3)))
    return Grid(tuple(shape), tuple((np.multiply(shape, view.fov_mm) / view.shape).tolist()))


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
