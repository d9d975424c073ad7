"""How far samples disagree with an image beyond their noise: the evidence for and against a correction."""

from dataclasses import dataclass

import numpy as np

from mocostream.core.arrays import Array, energy, namespace, ratio, to_host
from mocostream.core.batching import Batchable, each_image
from mocostream.core.operators.least_squares import LeastSquares
from mocostream.core.solvers.cg import conjugate_gradients

RADIUS = 16
"""Within this many steps of the centre of k-space, shots overlap and a prior has little say."""
USUAL_MISFIT = 0.15
"""Coil maps, and the physics that one image leaves out, gave up to this much in simulated still scans."""
LARGE_MISFIT = 0.25
"""Fields that were right left up to this much in simulated scans."""
ERROR_SHARE = 0.5
"""Poses can take up about a third of what the model misses in a still scan."""
STATES_ERROR_SHARE = 0.25
"""Fields that followed a change of contrast between still states took up to 0.15 of what they left.

Those of real hearts, whose blood no field explains, took 0.44 or more.
"""
RIDGE = 1e-3
"""This Tikhonov regularisation steadies the coarse image where k-space has gaps."""


@dataclass(frozen=True, eq=False)
class Misfit(Batchable):
    """These are weighted sums of squares near the centre of k-space, as NumPy scalars."""

    residual: Array
    noise: Array
    """Noise alone would leave this much residual."""
    signal: Array
    degrees_of_freedom: Array
    """The residual scatters like a sum of this many equal squares."""
    usual: Array = USUAL_MISFIT
    """What the model leaves out can make a still scan's `relative` misfit this large."""
    large: Array = LARGE_MISFIT
    """Up to this, a correction passes if it has at least halved the misfit."""
    inner: Array = 0
    """Beneath the scalp, the shots differ this many times as much as usual; 0 if that is not known."""
    error_share: Array = ERROR_SHARE
    """Motion counts only if it has explained this share of what remains beyond the noise."""

    @property
    def agree(self) -> bool:
        """The shots agree if they differ as a still scan's do, or by little more than their noise."""
        return bool(self.relative < self.usual or self.residual < 2 * self.noise)

    @property
    def relative(self) -> float:
        """This is the residual beyond the noise over the signal, as an amplitude."""
        return float(np.sqrt(ratio(np.maximum(self.residual - self.noise, 0), self.signal)))


def misfit(problem: LeastSquares, residual: Array, noise: Array) -> Misfit:
    """Sum up a `residual` shaped like `problem.data`, with weights that favour detail over brightness."""
    xp, batch = namespace(residual), problem.batch
    points, channels = tuple(range(batch, problem.mask.ndim)), residual.shape[batch]
    distance = xp.sqrt(energy(problem.k * xp.asarray(problem.grid.fov_mm[::-1], xp.float32), -1))
    weights = (problem.mask * distance) ** 2 * (distance <= RADIUS)
    # The image absorbs the noise of a sample as far as that sample stands alone.
    free = weights * (channels - problem.density_compensation.clip(0, 1))
    terms = weights * energy(residual, batch), free, weights * energy(problem.data, batch), weights * free
    left, freedom, signal, squares = to_host(xp.stack([term.sum(points) for term in terms])).astype(float)
    return Misfit(left, freedom * noise**2, signal, 2 * ratio(freedom**2, squares))


def least_misfit(problem: LeastSquares, noise: Array) -> Misfit:
    """Give the misfit of the one image that explains the samples best."""
    rhs = problem.rhs
    scale = abs(rhs).max(tuple(range(problem.batch, rhs.ndim)))
    unit = ratio(rhs, each_image(scale, rhs))
    image, _ = conjugate_gradients(
        lambda x: problem.normal(x) + RIDGE * x, 0 * rhs, unit, 8, problem.batch, problem.precondition
    )
    return misfit(problem, problem.data - problem.encoding.forward(image * each_image(scale, rhs)), noise)
