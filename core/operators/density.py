"""Weights that even out the sampling density of k-space."""

from itertools import product
from math import prod

from mocostream.core.arrays import Array, namespace
from mocostream.core.grid import Grid

LONE_DENSITY = 0.7
"""No sample counts as lonelier than this, so that a distrusted one stays weak where it is alone."""


def density_weights(grid: Grid, k: Array, trust: Array) -> Array:
    """Each sample's share of the k-space around it: 1 for a lone sample, 1/n where n overlap.

    `k` is (..., axis) in cycles/mm, and `trust` (...) from 0 to 1 says how much each sample claims.
    Samples beyond the grid's k-space get 0. The result is (...) float32.
    """
    xp = namespace(k)
    padded = [size + 3 for size in grid.shape]
    claim = trust.ravel().astype(xp.float32)
    cell, fractions = xp.zeros(claim.shape, xp.int64), []
    for axis, (size, fov) in enumerate(zip(grid.shape, grid.fov_mm, strict=True)):
        position = k[..., -1 - axis].ravel() * fov
        claim = claim * (xp.abs(position) <= size / 2 + 1e-2)
        position = xp.clip(position, -size / 2, size / 2) + (size + 1) // 2
        below = xp.floor(position)
        cell = cell * padded[axis] + below.astype(xp.int64)
        fractions.append((1 - (position - below), position - below))

    corners = []
    for corner in product((0, 1), repeat=len(padded)):
        step = sum(side * prod(padded[axis + 1 :]) for axis, side in enumerate(corner))
        corners.append((cell + step, prod(pair[side] for pair, side in zip(fractions, corner, strict=True))))
    claims = sum(xp.bincount(cells, claim * share, prod(padded)) for cells, share in corners)
    claims = xp.asarray(claims, xp.float32)
    density = sum(claims[cells] * share for cells, share in corners)
    return (claim / xp.maximum(density, LONE_DENSITY)).reshape(trust.shape)
