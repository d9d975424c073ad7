"""Density compensation: weights that even out the sampling density of k-space."""

from functools import partial

from mocostream.core.arrays import Array, namespace
from mocostream.core.grid import Grid
from mocostream.core.operators.interpolation import LinearInterpolation
from mocostream.core.operators.stacks import Stacking

LONE_DENSITY = 0.7
"""The density is at least this, about that of a lone sample, so a sample of low weight stays weak alone."""


def density_compensation(grid: Grid, k: Array, mask: Array, batch: int = 0, folded: bool = False) -> Array:
    """Give each sample's share of the k-space around it: 1 for a lone sample, 1/n where n overlap.

    This is one step of Pipe and Menon (1999), w = mask / (C * mask), with a triangular kernel C. `k` is
    (..., axis) in cycles/mm, and `mask` (...) lies between 0 and 1; their first `batch` axes count images.
    Samples beyond the grid's k-space get 0. The result is (...) float32.
    A `folded` sample also stands for one at -k, and gets the share of both.
    """
    if stacking := Stacking.of(grid, k, batch):
        return stacking.weights(mask, partial(density_compensation, stacking.plane, stacking.paths))
    xp, weights, positions = namespace(k), mask.astype("float32"), []
    for axis, (size, fov) in enumerate(zip(grid.shape[::-1], grid.fov_mm[::-1], strict=True)):
        steps = k[..., axis] * fov
        weights = weights * (abs(steps) <= size / 2 + 1e-2)
        positions.append(steps.clip(-size / 2, size / 2) + (size // 2 + 1))
    kernel = LinearInterpolation(xp.stack(positions), tuple(size + 2 | 1 for size in grid.shape), batch)
    density = kernel.adjoint(weights)
    if folded:
        density, weights = density + xp.flip(density, tuple(range(batch, density.ndim))), 2 * weights
    return weights / xp.maximum(kernel.forward(density), LONE_DENSITY)
