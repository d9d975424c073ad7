"""Density compensation: weights that even out the sampling density of k-space."""

from itertools import product
from math import prod

from mocostream.core.arrays import Array, namespace, scatter
from mocostream.core.grid import Grid

LONE_DENSITY = 0.7
"""The density is at least this, about that of a lone sample, so a sample of low weight stays weak alone."""


def density_compensation(grid: Grid, k: Array, mask: Array, batch: int = 0) -> Array:
    """Give each sample's share of the k-space around it: 1 for a lone sample, 1/n where n overlap.

    This is one step of Pipe and Menon (1999), w = mask / (C * mask), with a triangular kernel C. `k` is
    (..., axis) in cycles/mm, and `mask` (...) lies between 0 and 1; their first `batch` axes count images.
    Samples beyond the grid's k-space get 0. The result is (...) float32.
    """
    xp, images = namespace(k), prod(mask.shape[:batch])
    padded = [size + 3 for size in grid.shape]
    weights = mask.reshape(images, -1).astype(xp.float32)
    cell, fractions = xp.arange(images)[:, None], []
    for axis, (size, fov) in enumerate(zip(grid.shape, grid.fov_mm, strict=True)):
        position = k[..., -1 - axis].reshape(images, -1) * fov
        weights = weights * (xp.abs(position) <= size / 2 + 1e-2)
        position = xp.clip(position, -size / 2, size / 2) + (size + 1) // 2
        below = xp.floor(position)
        cell = cell * padded[axis] + below.astype(xp.int64)
        fractions.append((1 - (position - below), position - below))

    corners = []
    for corner in product((0, 1), repeat=len(padded)):
        step = sum(side * prod(padded[axis + 1 :]) for axis, side in enumerate(corner))
        corners.append((cell + step, prod(pair[side] for pair, side in zip(fractions, corner, strict=True))))
    spread: Array = sum(scatter(cells, weights * share, images * prod(padded)) for cells, share in corners)
    density = sum(spread.take(cells) * share for cells, share in corners)
    return (weights / xp.maximum(density, LONE_DENSITY)).reshape(mask.shape)
