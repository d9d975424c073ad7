"""The raster of k-space on which blades are compared, and the part of it that each blade covers."""

from functools import lru_cache
from math import ceil, prod
from typing import Any

import numpy as np
from scipy.fft import next_fast_len

from mocostream.core.arrays import Array, along_axes, energy, namespace, ratio, scatter, scipy_module
from mocostream.core.grid import Grid
from mocostream.core.operators.base import LinearOperator

SCALP_DEPTH = 0.06
"""Fat lies mostly within this share of the field of view from the skin."""


class HalfDisc:
    """These are the points of a raster within `radius` steps that determine the spectrum of a real image.

    They are sorted by their distance from the centre, so those of a smaller disc come first.
    """

    def __init__(self, radius: int, fov_mm: float, xp: Any) -> None:
        size = 2 * next_fast_len(radius + 2, real=True)
        self.radius, self.grid, self._xp = radius, Grid((size, size), (fov_mm, fov_mm)), xp
        y, x = np.mgrid[-radius : radius + 1, : radius + 1].reshape(2, -1)
        order = np.argsort(x * x + y * y, kind="stable")
        order = order[((np.hypot(x, y) <= radius) & ((x > 0) | (y >= 0)))[order]]
        x, y, width = x[order], y[order], size // 2 + 1
        distance, on_axis = np.hypot(x, y), np.flatnonzero(x == 0)
        self._cells, self._on_axis = xp.asarray(y % size * width + x), xp.asarray(on_axis)
        self._mirrors = xp.asarray(-y[on_axis] % size * width)
        self._centring = xp.asarray(1 - 2 * ((x + y) % 2), np.complex64)
        self.k = xp.asarray(np.c_[x, y] / fov_mm, np.float32)
        """The positions are (point, 2), in cycles/mm."""
        self.distance = xp.asarray(distance, np.float32)
        """It counts steps from the centre."""
        self.support = xp.asarray(((0.52 - np.hypot(*self.grid.positions()) / fov_mm) / 0.05).clip(0, 1))
        """This image fades out at the rim of the disc that all blades see; the corners would fold over."""
        rings = np.exp(-((np.arange(radius + 1)[:, None] - distance) ** 2))
        self._rings = xp.asarray(rings.round(6), np.float32)

    def resized(self, values: Array) -> Array:
        """Crop (..., point) values of another disc to this one, or pad them with zeros."""
        result = self._xp.zeros((*values.shape[:-1], len(self.k)), values.dtype)
        result[..., : values.shape[-1]] = values[..., : len(self.k)]
        return result

    def image(self, values: Array) -> Array:
        """Take (..., point) spectra to real (..., y, x) images."""
        size, values = self.grid.shape[0], values * self._centring
        spectra = self._xp.zeros((*values.shape[:-1], size * (size // 2 + 1)), np.complex64)
        spectra[..., self._mirrors], spectra[..., self._cells] = values[..., self._on_axis].conj(), values
        return scipy_module("fft", values).irfft2(spectra.reshape(*values.shape[:-1], size, -1))

    def spectrum(self, images: Array) -> Array:
        """Take real (..., y, x) images to (..., point) spectra."""
        spectra = scipy_module("fft", images).rfft2(images).reshape(*images.shape[:-2], -1)
        return spectra.take(self._cells, -1) * self._centring

    def brightness(self, spectra: Array) -> Array:
        """Give the coarse (image, y, x) magnitudes of (image, point) spectra."""
        return abs(self.image(spectra * self._xp.exp(-((self.distance / 12) ** 2))))

    def ring_mean(self, sums: Array) -> Array:
        """Give the (image, point) ratio of (2, image, point) sums, each taken over a ring."""
        return ratio(*(sums @ self._rings.T)) @ self._rings * np.pi**-0.5


half_disc = lru_cache(32)(HalfDisc)


def interior(brightness: Array) -> Array:
    """Give the mask of the tissue that lies beneath the scalp, in square (image, y, x) images."""
    level = ratio(energy(brightness, (1, 2)), brightness.sum((1, 2)))[:, None, None]
    xp, places = namespace(brightness), np.arange(brightness.shape[1])
    near = xp.asarray(abs(places[:, None] - places) <= round(SCALP_DEPTH * len(places)), np.float32)
    air = (brightness <= 0.15 * level).astype(np.float32)
    return (along_axes([near, near], air) == 0).astype(np.float32)


class Strips(LinearOperator):
    """This takes values (..., image, point) of a disc to those (..., image, shot, place) under each blade.

    The blades are `width` steps wide, and run along (image, shot) `angles`. Each gets the same number of
    places, so a few of those lie beside it.
    """

    def __init__(self, disc: HalfDisc, angles: np.ndarray, width: float) -> None:
        xp = namespace(disc.k)
        normals = np.stack([-np.sin(angles), np.cos(angles)], -1) * disc.grid.fov_mm[0]
        beside = abs(xp.asarray(normals, np.float32) @ disc.k.T) >= width / 2
        self.points = xp.argsort(beside, kind="stable")[..., : ceil((width + 1) * (disc.radius + 1))].copy()
        """Each (image, shot, place) is this point of the disc."""
        self._shape = len(angles), len(disc.k)
        self.cells = self.points + xp.arange(len(angles))[:, None, None] * len(disc.k)
        """These count the points of all images together."""

    def forward(self, values: Array, /) -> Array:
        return values.reshape(*values.shape[:-2], -1).take(self.cells, -1)

    def adjoint(self, values: Array, /) -> Array:
        sums = scatter(self.cells, values, self._shape[0] * self._shape[1])
        return sums.reshape(values.shape[:-3] + self._shape)

    def apart(self, values: Array) -> Array:
        """Give each blade's (image, shot, place) values on a disc of its own, as (image, shot, point)."""
        blades, size = self.points.shape[:2], self._shape[1]
        starts = namespace(values).arange(prod(blades)).reshape(*blades, 1) * size
        return scatter(self.points + starts, values, prod(blades) * size).reshape(*blades, size)
