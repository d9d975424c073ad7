"""Finding the library that an array belongs to, so that each algorithm is written once."""

from collections.abc import Callable, Sequence
from functools import cache
from importlib import import_module
from inspect import signature
from math import prod
from typing import Any, TypeAlias

import numpy as np

from mocostream.core.threads import BUDGET

Array: TypeAlias = Any
"""This is a NumPy array on the host or a CuPy array on the GPU."""


_HOST_TYPES = np.ndarray, np.generic, float
_imported = cache(import_module)
THREADED_FFT = 2**16
"""Fewer values are transformed in less time than it takes to wake another thread."""


class _HostFft:
    """This is `scipy.fft`, in which large arrays take the cores that the runner has left free."""

    def __getattr__(self, name: str) -> Callable[..., Array]:
        function = getattr(_imported("scipy.fft"), name)

        def transform(array: Array, *arguments: Any, **options: Any) -> Array:
            return function(
                array, *arguments, workers=1 if array.size < THREADED_FFT else BUDGET.cores, **options
            )

        setattr(self, name, transform if "workers" in signature(function).parameters else function)
        return getattr(self, name)


_HOST_FFT = _HostFft()


def on_host(array: Array) -> bool:
    return isinstance(array, _HOST_TYPES)


def namespace(array: Array) -> Any:
    """Give `numpy` or `cupy`, whichever `array` belongs to."""
    if on_host(array):
        return np
    if not hasattr(array, "ndim"):
        raise TypeError(f"expected an array, not {type(array).__name__}")
    return import_module("cupy")


def scipy_module(name: str, array: Array) -> Any:
    """Give a SciPy subpackage such as "fft" or "ndimage", or its CuPy twin."""
    if not on_host(array):
        return _imported(f"cupyx.scipy.{name}")
    return _HOST_FFT if name == "fft" else _imported(f"scipy.{name}")


def to_host(array: Array) -> np.ndarray:
    return np.asarray(array) if on_host(array) else array.get()


def energy(array: Array, axis: int | tuple[int, ...] | None = None) -> Array:
    """Give the sum of squared magnitudes."""
    squares = array.real**2 + array.imag**2 if array.dtype.kind == "c" else array**2
    if axis == ():
        return squares
    if axis == -1 and squares.shape[-1] == 2:  # A reduction over so short an axis is many times slower.
        return squares[..., 0] + squares[..., 1]
    return squares.sum(axis)


def root_sum_of_squares(images: Array, axis: int = 0) -> Array:
    return namespace(images).sqrt(energy(images, axis))


def inner(a: Array, b: Array, batch: int = 0) -> Array:
    """Give Re <a, b> for each item of the first `batch` axes, shaped to broadcast against `a`."""
    xp = namespace(a)
    if not batch:
        return xp.vdot(a, b).real
    left, right = (
        xp.ascontiguousarray(x).reshape(*a.shape[:batch], 1, -1).view(x.real.dtype) for x in (a, b)
    )
    return (left @ right.swapaxes(-1, -2)).reshape(a.shape[:batch] + (1,) * (a.ndim - batch))


def scatter(cells: Array, values: Array, size: int) -> Array:
    """Give the (..., size) sums of (..., *cells.shape) `values` by their `cells`."""
    sums = namespace(values).zeros((*values.shape[: values.ndim - cells.ndim], size), values.dtype.type)
    for row, part in zip(sums.reshape(-1, size), values.reshape(-1, cells.size), strict=True):
        add_at(row, cells.ravel(), part)
    return sums


def add_at(sums: Array, cells: Array, values: Array) -> None:
    """Add flat `values` to these `cells` of `sums`. On a GPU, `bincount` would synchronise."""
    if sums.dtype.kind == "c" and not on_host(sums):  # CuPy scatters real numbers only.
        np.add.at(sums.real, cells, values.real)
        np.add.at(sums.imag, cells, values.imag)
    else:  # SciPy's FFT gives a copy of its dtype, with which `add.at` is ten times slower. Views drop that.
        np.add.at(sums.view(sums.dtype.type), cells, values.view(values.dtype.type))


def along_axes(matrices: Sequence[Array], array: Array) -> Array:
    """Multiply each of the last axes of `array` by its own (new, old) matrix."""
    for axis, matrix in enumerate(matrices[:-1], array.ndim - len(matrices)):
        before, after = array.shape[:axis], array.shape[axis + 1 :]
        array = (matrix @ array.reshape(prod(before), -1, prod(after))).reshape(*before, -1, *after)
    return (array.reshape(-1, array.shape[-1]) @ matrices[-1].T).reshape(*array.shape[:-1], -1)


def phasor(angle: Array) -> Array:
    """Give exp(i angle) as complex64. Real sines and cosines are several times faster than `exp`."""
    xp = namespace(angle)
    angle = angle.astype(xp.float32, copy=False)
    result = xp.empty(angle.shape, xp.complex64)
    result.real, result.imag = xp.cos(angle), xp.sin(angle)
    return result


def ratio(numerator: Array, denominator: Array) -> Array:
    """Give `numerator` over a non-negative `denominator`, and 0 where that is 0."""
    xp = namespace(denominator)
    return numerator * (1 / xp.where(denominator > 1e-30, denominator, xp.inf))
