"""How far samples disagree with an image beyond their noise: the evidence for and against a correction."""

from mocostream.core.arrays import Array, energy, namespace, ratio
from mocostream.core.fourier import resample
from mocostream.core.grid import Grid
from mocostream.core.recovery.problem import Problem
from mocostream.core.recovery.solver import conjugate_gradients

RADIUS = 16
"""In steps of k-space. Shots overlap there, and a prior has little say."""


def _distance(grid: Grid, k: Array) -> Array:
    xp = namespace(k)
    return xp.sqrt(energy(k * xp.asarray(grid.fov_mm[::-1], xp.float32), -1))


def misfit(grid: Grid, k: Array, data: Array, predicted: Array, trust: Array, noise: float) -> float:
    """The residual near the centre of k-space over the signal there, both weighted toward detail.

    `k` is (*points, axis), `data` and `predicted` are (channel, *points), and `trust` is (*points).
    """
    distance = _distance(grid, k)
    weights = trust * distance**2 * (distance <= RADIUS)
    excess = (weights * (energy(data - predicted, 0) - len(data) * noise**2)).sum()
    return max(float(ratio(excess, (weights * energy(data, 0)).sum())), 0) ** 0.5


def least_misfit(grid: Grid, k: Array, data: Array, trust: Array, noise: float, maps: Array | None) -> float:
    """The misfit of the one still image that explains the samples best."""
    xp = namespace(k)
    near = xp.flatnonzero(_distance(grid, k).ravel() <= RADIUS + 2)
    k, data = k.reshape(-1, k.shape[-1])[near], data.reshape(len(data), -1)[:, near]
    trust, coarse = trust.ravel()[near], grid.resized(*(min(size, 2 * RADIUS + 8) for size in grid.shape))
    problem = Problem(coarse, k, data, trust, None if maps is None else resample(maps, coarse.shape))
    image, _ = conjugate_gradients(problem.normal, xp.zeros_like(problem.rhs), problem.rhs, 8)
    return misfit(grid, k, data, problem.forward(image), trust, noise)
