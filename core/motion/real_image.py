"""Recovery from combined blades, whose image is real but for small features of abrupt phase.

The samples of a real image at k and -k say the same, so half of each blade and real arithmetic serve. That
halves the work, and drops the half of the noise that is imaginary.
"""

from dataclasses import replace

import numpy as np

from mocostream.core.arrays import Array, namespace, ratio, to_host
from mocostream.core.fourier import PLANE, centred
from mocostream.core.operators.least_squares import LeastSquares
from mocostream.core.operators.sampling import RealSampling
from mocostream.core.samples import Samples
from mocostream.core.solvers.admm import AdmmState
from mocostream.core.solvers.recovery import Solver, image_noise

IMAGINARY_PER_NOISE = 2.5
"""This threshold is 3.5 deviations of the noise's imaginary part, which one pixel in 2000 passes."""
PHASE_SHARE = 0.15
"""Through their imaginary part, simulated fat and echo trains add half this share of the peak to a pixel."""


def folded(blades: Samples) -> Samples:
    """Give the lines 0, 1, ... of blades. Two channels hold the image's real and its imaginary part.

    The second fades where only one of k and -k counts, since it is their difference.
    """
    xp, (lines, length) = namespace(blades.k), blades.mask.shape[-2:]

    def sides(values: Array) -> tuple[Array, Array]:
        values = centred(values, (lines | 1, length - 1 | 1))
        return values[..., lines // 2 :, :], values[..., lines // 2 :: -1, ::-1]

    (own, other), (here, opposite) = sides(blades.mask), sides(blades.data[..., 0, :, :, :])
    both, opposite = own + other, opposite.conj()
    share = ratio(own, both)
    difference = here - opposite
    parts = xp.stack([opposite + share * difference, -2j * (share * (1 - share)) * difference], -4)
    both[..., 0, :] /= 2  # The central line is its own mirror image.
    k, opposite_k = sides(xp.moveaxis(blades.k, -1, 0))
    return replace(blades, k=xp.moveaxis(xp.where(own > 0, k, -opposite_k), 0, -1), data=parts, mask=both / 2)


class _RealProblem(LeastSquares):
    """This is the problem that a batch of folded blades at rest pose for the real part of the image."""

    def __init__(self, half: Samples) -> None:
        encoding = RealSampling(half.grid, half.k, batch=1)
        super().__init__(half.grid, encoding, half.data, half.k, half.mask, 1, folded=True)
        self.rhs, self.imaginary = encoding.adjoint(self.weights * self.data).swapaxes(0, 1).copy()

    @property
    def noise_gain(self) -> Array:
        """This is that of the complex image, on which the prior's thresholds are based."""
        return super().noise_gain * 0.5**0.5


def recover_real(half: Samples, solver: Solver) -> tuple[AdmmState, np.ndarray]:
    """Recover a batch of images from folded blades at rest, and tell (image,) which need complex iterations.

    The imaginary part is only gridded, and kept where it stands out of the noise.
    """
    problem = _RealProblem(half)
    real = solver.solve(problem, half.noise, phase_removed=True)
    threshold, image = IMAGINARY_PER_NOISE * image_noise(problem, half.noise), real.image.astype(np.complex64)
    image.imag = problem.imaginary * (1 - ratio(threshold**2, problem.imaginary**2)).clip(0)
    gained = abs(image) - abs(real.image)
    has_phase = (gained > threshold) & (gained > PHASE_SHARE * abs(image).max(PLANE, keepdims=True))
    return replace(real, image=image), to_host(has_phase.any(PLANE))
