"""Periodic finite differences, and the total variation that is built on them."""

from collections.abc import Sequence

import numpy as np

from mocostream.core.arrays import Array, energy, namespace


def differences(image: Array, axes: Sequence[int]) -> Array:
    """Give the forward differences (axis, *image.shape) along `axes`."""
    xp = namespace(image)
    return xp.stack([xp.roll(image, -1, axis) - image for axis in axes])


def divergence(flux: Array, axes: Sequence[int]) -> Array:
    """Give the negative adjoint of `differences`."""
    return sum(part - namespace(flux).roll(part, 1, axis) for part, axis in zip(flux, axes, strict=True))


def smoothed_total_variation(image: Array, knee: float) -> tuple[float, Array]:
    """Give the sum of sqrt(|differences|^2 + knee^2) - knee over a real image, and its gradient."""
    slopes = differences(image, range(image.ndim))
    sizes = namespace(image).sqrt(energy(slopes, 0) + knee**2)
    return float((sizes - knee).sum(dtype=np.float64)), -divergence(slopes / sizes, range(image.ndim))
