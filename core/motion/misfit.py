"""How far samples disagree with an image beyond their noise: the evidence for and against a correction."""

from math import copysign

from mocostream.core.arrays import Array, energy, namespace, ratio
from mocostream.core.fourier import resample
from mocostream.core.grid import Grid
from mocostream.core.operators.density import density_weights
from mocostream.core.operators.problem import Problem
from mocostream.core.solvers.admm import conjugate_gradients

RADIUS = 16
"""In steps of k-space. Shots overlap there, and a prior has little say."""
RIDGE = 1e-3


def _central(grid: Grid, k: Array, trust: Array, *samples: Array) -> tuple[Grid, Array, Array, list[Array]]:
    """A coarse grid, and the points that lie on it, flattened."""
    near = namespace(k).flatnonzero(_distance(grid, k).ravel() <= RADIUS + 2)
    coarse = grid.resized(*(min(size, 2 * RADIUS + 8) for size in grid.shape))
    values = [each.reshape(len(each), -1)[:, near] for each in samples]
    return coarse, k.reshape(-1, k.shape[-1])[near], trust.ravel()[near], values


def _distance(grid: Grid, k: Array) -> Array:
    xp = namespace(k)
    return xp.sqrt(energy(k * xp.asarray(grid.fov_mm[::-1], xp.float32), -1))


def misfit(grid: Grid, k: Array, data: Array, predicted: Array, trust: Array, noise: float) -> float:
    """The residual near the centre of k-space over the signal there, both weighted toward detail.

    `k` is (*points, axis), `data` and `predicted` are (channel, *points), and `trust` is (*points).
    The result is negative where the residual is smaller than the noise should leave it.
    """
    grid, k, trust, (data, predicted) = _central(grid, k, trust, data, predicted)
    distance = _distance(grid, k)
    weights = (trust * distance) ** 2 * (distance <= RADIUS)
    # The image absorbs the noise of a sample as far as that sample stands alone.
    expected = (len(data) - density_weights(grid, k, trust).clip(0, 1)) * noise**2
    excess = (weights * (energy(data - predicted, 0) - expected)).sum()
    share = float(ratio(excess, (weights * energy(data, 0)).sum()))
    return copysign(abs(share) ** 0.5, share)


def least_misfit(grid: Grid, k: Array, data: Array, trust: Array, noise: float, maps: Array | None) -> float:
    """The misfit of the one still image that explains the samples best."""
    grid, k, trust, (data,) = _central(grid, k, trust, data)
    problem = Problem(grid, k, data, trust, None if maps is None else resample(maps, grid.shape))
    image, _ = conjugate_gradients(lambda x: problem.normal(x) + RIDGE * x, 0 * problem.rhs, problem.rhs, 8)
    return misfit(grid, k, data, problem.forward(image), trust, noise)
