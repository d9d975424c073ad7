"""Centred Fourier transforms: sample N // 2 is the origin in both domains."""

from functools import lru_cache
from typing import Any

import numpy as np

from mocostream.core.arrays import Array, along_axes, namespace, scipy_module

PLANE = (-2, -1)


def to_kspace(image: Array, axes: tuple[int, ...] = PLANE) -> Array:
    """Give the plain sum of image * exp(-2 pi i k.x), without scaling."""
    fft = scipy_module("fft", image)
    return fft.fftshift(fft.fftn(fft.ifftshift(image, axes), axes=axes, overwrite_x=True), axes)


def to_image(kspace: Array, axes: tuple[int, ...] = PLANE) -> Array:
    """Give the inverse of `to_kspace`."""
    fft = scipy_module("fft", kspace)
    return fft.fftshift(fft.ifftn(fft.ifftshift(kspace, axes), axes=axes, overwrite_x=True), axes)


def centred(array: Array, shape: tuple[int, ...]) -> Array:
    """Give a copy whose last axes are cropped or zero-padded to `shape` about the origin."""
    leading = array.ndim - len(shape)
    result = namespace(array).zeros(array.shape[:leading] + tuple(shape), array.dtype)
    source, target = [], []
    for old, new in zip(array.shape[leading:], shape, strict=True):
        kept = min(old, new)
        source.append(slice(old // 2 - kept // 2, old // 2 - kept // 2 + kept))
        target.append(slice(new // 2 - kept // 2, new // 2 - kept // 2 + kept))
    result[(..., *target)] = array[(..., *source)]
    return result


def resample(image: Array, shape: tuple[int, ...]) -> Array:
    """Sinc interpolation of the last axes to `shape`, keeping brightness. The result is complex."""
    axes = tuple(range(-len(shape), 0))
    spectrum = centred(to_kspace(image, axes), shape)
    return to_image(spectrum, axes) * (spectrum.size / image.size)


@lru_cache(64)
def _gaussian_matrix(size: int, width: float, xp: Any) -> Array:
    places = np.arange(size)
    kernel = np.exp(-(((places[:, None] - places) / width) ** 2) / 2)
    kernel *= kernel > 1e-9  # smaller numbers would turn subnormal, and slow
    return xp.asarray(kernel / kernel.sum(1).max(), np.float32)


def blurred(images: Array, width: float) -> Array:
    """Convolve real (..., y, x) images, which are 0 beyond their edge, with a Gaussian of `width` pixels."""
    return along_axes(
        [_gaussian_matrix(size, width, namespace(images)) for size in images.shape[-2:]], images
    )
