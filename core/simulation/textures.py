"""Random patterns: smooth ones for objects and their deformations, and white noise for receivers."""

import numpy as np

from mocostream.core.fourier import centred, to_image
from mocostream.core.grid import Grid


def smooth_noise(rng: np.random.Generator, count: int, shape: tuple[int, ...], cycles: float) -> np.ndarray:
    """Give (count, *shape) float32 noise of variance 1 with about `cycles` features across the view.

    A seed gives the same pattern at every resolution.
    """
    drawn = (2 * int(3 * cycles) + 2,) * len(shape)
    envelope = np.exp(-(Grid(drawn, (1,) * len(shape)).frequencies() ** 2).sum(0) / (2 * cycles**2))
    spectrum = envelope * (rng.standard_normal((count, *drawn)) + 1j * rng.standard_normal((count, *drawn)))
    pattern = to_image(centred(spectrum.astype(np.complex64), shape), tuple(range(-len(shape), 0))).real
    return pattern * np.float32(np.prod(shape) / np.linalg.norm(envelope))


def complex_noise(rng: np.random.Generator, *shape: int) -> np.ndarray:
    """Give white complex64 noise whose real and imaginary parts each have a variance of 1."""
    return rng.standard_normal((*shape, 2), np.float32).view(np.complex64)[..., 0]
