"""The proximal maps of the priors.

Each takes an image and a threshold. With `batch` leading axes, the threshold is an array that broadcasts
against the images.
"""

from functools import lru_cache
from typing import Any

import numpy as np
import pywt

from mocostream.core.arrays import Array, along_axes, energy, namespace
from mocostream.core.solvers.differences import differences, divergence

WAVELET = "bior4.4"
"""The thesis uses this wavelet. It is not orthogonal, so the way back is its inverse, not its adjoint."""
COARSER_LEVEL_SHARE = 0.5
"""Each coarser level is shrunk by this share of the one before: it holds more signal and less noise."""


def _within(size: Array, threshold: Array) -> Array:
    """Give the factor that projects a vector of length `size` onto the ball of radius `threshold`."""
    return threshold / namespace(size).maximum(size, threshold + 1e-30)


@lru_cache(64)
def _filter_bank(size: int, xp: Any) -> tuple[Array, Array]:
    """Give one periodic level along one axis as matrices: analysis, and the synthesis that inverts it."""
    identity, zeros = np.eye(size), np.zeros((size // 2, size // 2))
    analysis = np.vstack(pywt.dwt(identity, WAVELET, "periodization", axis=0))
    half = np.eye(size // 2)
    synthesis = np.hstack(
        [pywt.idwt(*bands, WAVELET, "periodization", axis=0) for bands in ((half, zeros), (zeros, half))]
    )
    return tuple(xp.asarray(matrix, np.float32) for matrix in (analysis, synthesis))


def _shrink_levels(parts: Array, shape: tuple[int, ...], threshold: Array, levels: int) -> Array:
    """`parts` is real (part, ..., *shape): the real part, and the imaginary one if there is any."""
    xp, halved = namespace(parts), tuple(size // 2 for size in shape)
    analysis, synthesis = zip(*(_filter_bank(size, xp) for size in shape), strict=True)
    bands = along_axes(analysis, parts)
    coarse = (..., *map(slice, halved))
    approximation = bands[coarse].copy()
    bands *= 1 - _within(xp.sqrt(energy(bands, 0)), threshold)
    if levels > 1:
        approximation = _shrink_levels(approximation, halved, threshold * COARSER_LEVEL_SHARE, levels - 1)
    bands[coarse] = approximation
    return along_axes(synthesis, bands)


def shrink_wavelets(image: Array, threshold: Array, iteration: int, levels: int = 3, batch: int = 0) -> Array:
    """Soft-threshold the wavelet details of a real or complex image, with cycle spinning by iteration."""
    xp, shape = namespace(image), image.shape[batch:]
    axes = tuple(range(-len(shape), 0))
    parts = xp.stack([image.real, image.imag]) if image.dtype.kind == "c" else image[None]
    if any(margins := [-size % 2**levels for size in shape]):
        parts = xp.pad(parts, [(0, 0)] * (1 + batch) + [(0, margin) for margin in margins], "reflect")
    shift = [(iteration >> axis) + (iteration >> len(shape)) * (4 * axis + 6) for axis in range(len(shape))]
    parts = _shrink_levels(xp.roll(parts, tuple(shift), axes), parts.shape[1 + batch :], threshold, levels)
    parts = xp.roll(parts, tuple(-step for step in shift), axes)[(..., *map(slice, shape))]
    if len(parts) == 1:
        return parts[0]
    result = xp.empty_like(image)
    result.real, result.imag = parts
    return result


def shrink_total_variation(
    image: Array, threshold: Array, iteration: int, steps: int = 8, batch: int = 0
) -> Array:
    """Shrink the isotropic total variation, by fast dual projection (Beck and Teboulle 2009)."""
    axes, denoised = range(batch, image.ndim), image
    flux: Array = 0
    ahead = flux
    for step in range(steps):
        previous, flux = flux, ahead + differences(denoised * (1 / (4 * len(axes))), axes)
        flux *= _within(energy(flux, 0) ** 0.5, threshold)
        ahead = flux + step / (step + 3) * (flux - previous) if 0 < step < steps - 1 else flux
        denoised = image + divergence(ahead, axes)
    return denoised


def shrink_toward_positive(image: Array, threshold: Array) -> Array:
    """Soft-threshold whatever is not real and positive.

    That removes noise and streaks from an image whose phase was taken out, and leaves tissue of
    inverted sign or other phase, which the data insist on.
    """
    excess = image - namespace(image).maximum(image.real, 0)
    return image - excess * _within(abs(excess), threshold)
