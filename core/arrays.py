"""Finding the library that an array belongs to, so that each algorithm is written once."""

from collections.abc import Sequence
from importlib import import_module
from math import prod
from typing import Any, TypeAlias

import numpy as np

Array: TypeAlias = Any
"""A NumPy array on the host or a CuPy array on the GPU."""


def on_host(array: Array) -> bool:
    return isinstance(array, np.ndarray | np.generic | float)


def namespace(array: Array) -> Any:
    """`numpy` or `cupy`, whichever `array` belongs to."""
    return np if on_host(array) else import_module("cupy")


def scipy_module(name: str, array: Array) -> Any:
    """A SciPy subpackage such as "fft" or "ndimage", or its CuPy twin."""
    return import_module(f"scipy.{name}" if on_host(array) else f"cupyx.scipy.{name}")


def to_host(array: Array) -> np.ndarray:
    return np.asarray(array) if on_host(array) else array.get()


def energy(array: Array, axis: int | tuple[int, ...] | None = None) -> Array:
    """The sum of squared magnitudes."""
    return (array.real**2 + array.imag**2).sum(axis)


def root_sum_of_squares(images: Array) -> Array:
    """Over the first axis."""
    return namespace(images).sqrt(energy(images, 0))


def along_axes(matrices: Sequence[Array], array: Array) -> Array:
    """Multiply each of the last axes of `array` by its own (new, old) matrix."""
    for axis, matrix in enumerate(matrices[:-1], array.ndim - len(matrices)):
        before, after = array.shape[:axis], array.shape[axis + 1 :]
        array = (matrix @ array.reshape(prod(before), -1, prod(after))).reshape(*before, -1, *after)
    return (array.reshape(-1, array.shape[-1]) @ matrices[-1].T).reshape(*array.shape[:-1], -1)


def phasor(angle: Array) -> Array:
    """exp(i angle) as complex64. Real sines and cosines are several times faster than `exp`."""
    xp = namespace(angle)
    angle = angle.astype(xp.float32, copy=False)
    result = xp.empty(angle.shape, xp.complex64)
    result.real, result.imag = xp.cos(angle), xp.sin(angle)
    return result


def ratio(numerator: Array, denominator: Array) -> Array:
    """`numerator` over a non-negative `denominator`, and 0 where that is 0."""
    xp = namespace(denominator)
    return numerator * (1 / xp.where(denominator > 1e-30, denominator, xp.inf))
