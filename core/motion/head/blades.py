"""The combined blades of a stack as one real array.

A combined blade is the spectrum of a real image, so its samples at k and -k say the same. They are folded
into one real number each, Re - Im, which is the Hartley transform of that image. Folding halves all work, and
drops the odd part of the decay along an echo train, which would otherwise mimic motion.
"""

from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import Any

import numpy as np

from mocostream.core.arrays import Array, namespace, ratio, to_host
from mocostream.core.fourier import centred
from mocostream.core.grid import Grid

OUTLINE_RADIUS = 6
"""Up to this many steps from the centre of k-space, slices a centimetre apart still resemble each other."""
SMOOTH = 0.7
"""This ratio lies between the 0.5 of a head and the 1 of unrelated slices."""


def mirrored(samples: Array) -> Array:
    """Return the values at -k of (..., line, sample) arrays with odd sizes."""
    return samples[..., ::-1, ::-1]


def folded(spectra: Array) -> Array:
    """Return Re - Im of the Hermitian part of (..., line, sample) spectra."""
    return ((spectra.real - spectra.imag) + mirrored(spectra.real + spectra.imag)) / 2


def unfolded(values: Array) -> Array:
    """Return the Hermitian spectra of folded values. This is the adjoint of `folded` too."""
    xp = namespace(values)
    spectra = xp.empty(values.shape, xp.complex64)
    spectra.real, spectra.imag = (values + mirrored(values)) / 2, (mirrored(values) - values) / 2
    return spectra


def images_of(values: Array) -> Array:
    """Return the real images of folded values, each in its blade's frame."""
    return values_of(values) / (values.shape[-2] * values.shape[-1])


def values_of(images: Array) -> Array:
    """Return the Hartley transform of real images. For odd sizes, matrices are much faster than FFTs."""
    (cos_y, sin_y), (cos_x, sin_x) = (_waves(size, namespace(images)) for size in images.shape[-2:])
    rows = images.reshape(-1, images.shape[-1])
    even, odd = ((rows @ matrix).reshape(images.shape) for matrix in (cos_x + sin_x, cos_x - sin_x))
    return cos_y @ even + sin_y @ odd


@lru_cache(32)
def _waves(size: int, xp: Any) -> tuple[Array, Array]:
    places = np.arange(size) - size // 2
    angles = 2 * np.pi * np.outer(places, places) / size
    return xp.asarray(np.cos(angles), np.float32), xp.asarray(np.sin(angles), np.float32)


def shifted(values: Array, k: Array) -> Array:
    """Return the change of folded values for each mm that the image moves along the axis of `k`."""
    return 2 * np.pi * k * mirrored(values)


@dataclass(frozen=True, eq=False)
class StackBlades:
    """The blades are in the order of time, on one raster whose sizes are odd."""

    values: Array
    """These are the (blade, line, sample) folded samples."""
    inverse_variance: Array
    """This is that of the noise in each (blade, line, sample) value, and 0 where nothing was measured."""
    fov_mm: tuple[float, ...]
    """The raster spans this far across and along the readout."""
    angles: np.ndarray
    heights_mm: np.ndarray
    """The slice of each (blade,) lies this far from the centre of the stack."""
    thickness_mm: float
    spacing_mm: float
    shots: np.ndarray
    """Each (blade,) has this number within its slice."""

    @staticmethod
    def fold(data: Array, measured: Array) -> tuple[Array, Array]:
        """Return the values and the inverse variance of (blade, line, sample) samples whose noise is 1."""
        shape = tuple(size | 1 for size in data.shape[1:])
        data, measured = centred(data, shape), centred(measured, shape)
        inverse_variance = measured + mirrored(measured)
        return ratio(2 * folded(data * measured), inverse_variance), inverse_variance

    @property
    def raster(self) -> Grid:
        return Grid(self.values.shape[1:], self.fov_mm)

    @cached_property
    def steps(self) -> np.ndarray:
        """Each (line, sample) lies this far from the centre of k-space, in steps along the readout."""
        return np.hypot(*self.raster.frequencies()) * self.fov_mm[1]

    def __getitem__(self, chosen: slice) -> "StackBlades":
        parts = {
            name: getattr(self, name)[chosen]
            for name in ("values", "inverse_variance", "angles", "heights_mm", "shots")
        }
        return replace(self, **parts)

    def show_one_object(self) -> bool:
        """Tell whether the blades of one repetition change smoothly from slice to slice.

        In a head, neighbours differ by at most half as many squares as the slices beyond them. Unrelated
        slices differ alike at any distance, and so do those of a cylinder, which cannot show motion along z.
        """
        xp, inner = namespace(self.values), self.within(OUTLINE_RADIUS)
        outlines = inner.values * (inner.inverse_variance > 0) * xp.asarray(inner.steps, np.float32)
        outlines = to_host(outlines).astype(float)[np.argsort(self.heights_mm)]
        near, far = (np.mean((outlines[lag:] - outlines[:-lag]) ** 2) for lag in (1, 2))
        return bool(near < SMOOTH * min(far, np.mean(outlines**2)))

    def within(self, radius: int) -> "StackBlades":
        """Keep the samples up to `radius` steps from the centre of k-space."""
        shape = tuple(min(size, 2 * radius + 1) for size in self.raster.shape)
        inner = replace(
            self, values=centred(self.values, shape), inverse_variance=centred(self.inverse_variance, shape)
        )
        return replace(
            inner,
            inverse_variance=inner.inverse_variance
            * namespace(self.inverse_variance).asarray(inner.steps <= radius + 0.5),
        )
