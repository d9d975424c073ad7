"""What images are expected to look like, each as a shrinkage for the solver."""

from functools import lru_cache
from typing import Any

import numpy as np
import pywt

from mocostream.core.arrays import Array, along_axes, namespace

WAVELET = "bior4.4"
COARSER_LEVEL_SHARE = 0.5
"""Each coarser level is shrunk by this share of the one before: it holds more signal and less noise."""


@lru_cache(64)
def _filter_bank(size: int, xp: Any) -> tuple[Array, Array]:
    """One periodic level along one axis as matrices: analysis, and the synthesis that inverts it."""
    identity, zeros = np.eye(size), np.zeros((size // 2, size // 2))
    analysis = np.vstack(pywt.dwt(identity, WAVELET, "periodization", axis=0))
    half = np.eye(size // 2)
    synthesis = np.hstack(
        [pywt.idwt(*bands, WAVELET, "periodization", axis=0) for bands in ((half, zeros), (zeros, half))]
    )
    return tuple(xp.asarray(matrix, np.float32) for matrix in (analysis, synthesis))


def _shrink_levels(parts: Array, threshold: float, levels: int) -> Array:
    """`parts` is real (part, *shape): the real part, and the imaginary one if there is any."""
    xp = namespace(parts)
    analysis, synthesis = zip(*(_filter_bank(size, xp) for size in parts.shape[1:]), strict=True)
    bands = along_axes(analysis, parts)
    coarse = (slice(None), *(slice(size // 2) for size in parts.shape[1:]))
    approximation = bands[coarse].copy()
    bands *= 1 - threshold / xp.maximum(xp.sqrt((bands * bands).sum(0)), threshold)
    if levels > 1:
        approximation = _shrink_levels(approximation, threshold * COARSER_LEVEL_SHARE, levels - 1)
    bands[coarse] = approximation
    return along_axes(synthesis, bands)


def shrink_wavelets(image: Array, threshold: float, iteration: int, levels: int = 3) -> Array:
    """Soft-threshold the bior4.4 details of a real or complex image, on a grid that shifts each iteration."""
    xp, axes = namespace(image), tuple(range(1, image.ndim + 1))
    parts = xp.stack([image.real, image.imag]) if image.dtype.kind == "c" else image[None]
    if any(margins := [-size % 2**levels for size in image.shape]):
        parts = xp.pad(parts, [(0, 0), *((0, margin) for margin in margins)], "reflect")
    shift = tuple((iteration >> (axis - 1)) + (iteration >> image.ndim) * (2 * axis + 1) * 2 for axis in axes)
    parts = _shrink_levels(xp.roll(parts, shift, axes), max(threshold, 1e-30), levels)
    parts = xp.roll(parts, tuple(-step for step in shift), axes)[(slice(None), *map(slice, image.shape))]
    if len(parts) == 1:
        return parts[0]
    result = xp.empty_like(image)
    result.real, result.imag = parts
    return result


def shrink_total_variation(image: Array, threshold: float, iteration: int, steps: int = 8) -> Array:
    """The proximal map of isotropic total variation, by accelerated projection of its dual."""
    xp, axes = namespace(image), range(image.ndim)
    threshold = max(threshold, 1e-30)

    def denoised(flux: Array) -> Array:
        return image + sum(flux[axis] - xp.roll(flux[axis], 1, axis) for axis in axes)

    flux = ahead = xp.zeros((image.ndim, *image.shape), image.dtype)
    for step in range(steps):
        estimate = denoised(ahead) * (1 / (4 * image.ndim))
        previous, flux = flux, ahead + xp.stack([xp.roll(estimate, -1, axis) - estimate for axis in axes])
        flux *= threshold / xp.maximum(xp.sqrt((xp.abs(flux) ** 2).sum(0)), threshold)
        ahead = flux + step / (step + 3) * (flux - previous)
    return denoised(flux)


def shrink_toward_positive(image: Array, threshold: float) -> Array:
    """Soft-threshold whatever is not real and positive.

    That removes noise and streaks from an image whose phase was taken out, and leaves tissue of
    inverted sign or other phase, which the data insist on.
    """
    xp = namespace(image)
    excess = image - xp.maximum(image.real, 0)
    return image - excess * (threshold / xp.maximum(xp.abs(excess), max(threshold, 1e-30)))
