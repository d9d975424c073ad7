"""Recovery of an image from a least-squares problem, regularised in step with its noise."""

from dataclasses import dataclass
from typing import Literal

from mocostream.core.arrays import Array, namespace
from mocostream.core.batching import each_image
from mocostream.core.operators.least_squares import LeastSquares
from mocostream.core.solvers.admm import AdmmState, admm
from mocostream.core.solvers.fista import fista
from mocostream.core.solvers.proximal import shrink_total_variation, shrink_toward_positive, shrink_wavelets

NOISE_FLOOR = 0.004
"""The noise counts as at least this share of the image's peak, so the prior fills gaps in clean data too."""
THRESHOLD_PER_NOISE = {"wavelet": 0.4, "total_variation": 0.15}
"""These gave the least error on simulated heads."""


def image_noise(problem: LeastSquares, noise: Array) -> Array:
    """Give the noise of a pixel from that of a sample, (*batch,), shaped to broadcast against the images."""
    rhs = problem.rhs
    floor = NOISE_FLOOR * abs(rhs).max(tuple(range(problem.batch, rhs.ndim)), keepdims=True)
    return namespace(rhs).maximum(each_image(noise, rhs) * each_image(problem.noise_gain, rhs), floor)


@dataclass(frozen=True)
class Solver:
    """These are the settings of the solver, as the gadget `recover` explains them."""

    prior: Literal["wavelet", "total_variation"] = "wavelet"
    strength: float = 1.0
    iterations: int = 8
    cg_steps: int | None = None
    penalty: float = 0.1
    method: Literal["admm", "fista"] = "admm"
    """FISTA serves one image, and has no use for CG steps or a penalty."""

    def solve(self, problem: LeastSquares, noise: Array, phase_removed: bool) -> AdmmState:
        """Minimise |D^(1/2) (E x - data)|^2 / 2 + lambda prior(x), with lambda in step with the noise.

        `noise` (*batch,) is that of a sample. If `phase_removed`, the image is expected to be real and
        positive.
        """
        rhs, batch = problem.rhs, problem.batch
        if not self.iterations:
            return AdmmState(rhs, 0 * rhs)

        def prox(image: Array, threshold: Array, iteration: int) -> Array:
            shrink = shrink_wavelets if self.prior == "wavelet" else shrink_total_variation
            image = shrink(image, threshold, iteration, batch=batch)
            return shrink_toward_positive(image, threshold) if phase_removed else image

        threshold = self.strength * THRESHOLD_PER_NOISE[self.prior] * image_noise(problem, noise)
        if self.method == "fista":
            return AdmmState(fista(problem.normal, rhs, prox, threshold, self.iterations), 0 * rhs)
        return admm(
            problem.normal,
            rhs,
            prox,
            threshold,
            self.penalty,
            self.iterations,
            self.cg_steps or 2,
            batch,
            problem.precondition,
        )
