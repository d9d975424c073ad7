"""The proximal maps of the priors.

Each takes an image and a threshold. With `batch` leading axes, the threshold is an array that broadcasts
against the images.
"""

from functools import lru_cache
from typing import Any

import numpy as np
import pywt

from mocostream.core.arrays import Array, energy, namespace
from mocostream.core.solvers.differences import differences, divergence

WAVELET = "bior4.4"
"""The thesis uses this wavelet. It is not orthogonal, so the way back is its inverse, not its adjoint."""
COARSER_LEVEL_SHARE = 0.5
"""Each coarser level is shrunk by this share of the one before: it holds more signal and less noise."""
BLOCK = 16
"""A filter's banded matrix is applied in blocks of this many rows, which was the fastest."""


def _within(size: Array, threshold: Array) -> Array:
    """Give the factor that projects a vector of length `size` onto the ball of radius `threshold`."""
    return threshold / namespace(size).maximum(size, threshold + 1e-30)


class _Banded:
    """This multiplies an axis by a square matrix that is mostly zeros, as a stack of small dense blocks."""

    def __init__(self, matrix: np.ndarray, xp: Any) -> None:
        blocks = np.pad(matrix, [(0, -len(matrix) % BLOCK), (0, 0)]).reshape(-1, BLOCK, len(matrix))
        unused = ~blocks.any(1)
        columns = unused.argsort(1, kind="stable")[:, : (~unused).sum(1).max()]
        self._blocks = xp.asarray(np.take_along_axis(blocks, columns[:, None], 2), np.float32)
        self._columns = xp.asarray(columns)

    def times(self, images: Array, axis: int) -> Array:
        """Multiply the last axis of real or complex images, and move it to `axis`."""
        images = namespace(images).moveaxis(images, -1, axis)
        before, (size, *after) = images.shape[:axis], images.shape[axis:]
        windows = images.take(self._columns, axis).reshape(*before, *self._columns.shape, -1)
        products = (self._blocks @ windows.view(np.float32)).view(images.dtype)
        return products.reshape(*before, -1, *after)[(slice(None),) * axis + (slice(size),)]


@lru_cache(64)
def _filter_bank(size: int, xp: Any) -> tuple[_Banded, _Banded]:
    """Give one periodic level along one axis: analysis, and the synthesis that inverts it.

    The approximation takes the even places, and the detail the odd ones.
    """
    identity = np.eye(size)
    analysis = np.stack(pywt.dwt(identity, WAVELET, "periodization", axis=0), 1).reshape(size, size)
    synthesis = pywt.idwt(identity[::2], identity[1::2], WAVELET, "periodization", axis=0)
    return _Banded(analysis, xp), _Banded(synthesis, xp)


def _transformed(image: Array, batch: int, inverse: bool) -> Array:
    for size in image.shape[batch:][::-1]:
        image = _filter_bank(size, namespace(image))[inverse].times(image, batch)
    return image


def _shrink_levels(image: Array, threshold: Array, levels: int, batch: int) -> Array:
    bands, coarse = _transformed(image, batch, False), (..., *[slice(None, None, 2)] * (image.ndim - batch))
    approximation = bands[coarse]
    if levels > 1:
        approximation = _shrink_levels(approximation, threshold * COARSER_LEVEL_SHARE, levels - 1, batch)
    bands = bands * (1 - _within(abs(bands), threshold)).astype(np.float32, copy=False)
    bands[coarse] = approximation
    return _transformed(bands, batch, True)


def shrink_wavelets(image: Array, threshold: Array, iteration: int, levels: int = 3, batch: int = 0) -> Array:
    """Soft-threshold the wavelet details of a float32 or complex64 image; `iteration` spins the cycle."""
    xp, shape = namespace(image), image.shape[batch:]
    axes = tuple(range(-len(shape), 0))
    if any(margins := [-size % 2**levels for size in shape]):
        image = xp.pad(image, [(0, 0)] * batch + [(0, margin) for margin in margins], "reflect")
    shift = [(iteration >> axis) + (iteration >> len(shape)) * (4 * axis + 6) for axis in range(len(shape))]
    image = _shrink_levels(xp.roll(image, tuple(shift), axes), threshold, levels, batch)
    return xp.roll(image, tuple(-step for step in shift), axes)[(..., *map(slice, shape))]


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
