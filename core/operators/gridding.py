"""The GPU's NUFFT: SigPy's Kaiser-Bessel gridding (Ong and Lustig, ISMRM 2019) beside CuPy's FFT."""

from functools import lru_cache, reduce
from importlib import import_module
from math import ceil, log10, prod, sqrt
from typing import Any

import numpy as np

from mocostream.core.arrays import Array, namespace
from mocostream.core.fourier import centred, to_image, to_kspace

MOST_AXES = 3
"""SigPy interpolates along no more axes than this."""


@lru_cache(64)
def _kernel(shape: tuple[int, ...], width: int, xp: Any) -> tuple[dict[str, Any], Array]:
    """Give SigPy's settings for a grid of twice the size, and one over the kernel's transform at each pixel.

    The shape parameter is that of Beatty et al. (IEEE TMI 24:799, 2005). Along an axis that counts
    trajectories, the kernel is 1 at a sample's own node and reaches no other.
    """
    beta, axes = np.pi * sqrt((0.75 * width) ** 2 - 0.8), min(len(shape) + 1, MOST_AXES)
    roots = (np.sqrt(beta**2 - (np.pi * width * (np.arange(n) - n // 2) / (2 * n)) ** 2) for n in shape)
    correction = reduce(np.multiply.outer, (root / (width * np.sinh(root)) for root in roots))
    widths, betas = xp.asarray([(1, 0), *[(width, beta)] * len(shape)][-axes:], np.float32).T
    return {"kernel": "kaiser_bessel", "width": widths, "param": betas}, xp.asarray(correction, np.float32)


class Gridding:
    """This takes images (trajectory, channel, *shape) to samples (trajectory, channel, point), and back.

    `radians` is (trajectory, axis, point), with axes in array order. The grids of slices are stacked along
    a further axis, so that one call serves them all. Each volume has a call of its own.
    """

    def __init__(self, shape: tuple[int, ...], radians: Array, tolerance: float) -> None:
        self._xp = xp = namespace(radians)
        self._sigpy, self._axes = import_module("sigpy"), tuple(range(-len(shape), 0))
        self._shape, self._fine = shape, tuple(2 * size for size in shape)
        self._settings, self._correction = _kernel(shape, ceil(1 - log10(tolerance)), xp)
        self._nodes = xp.empty((len(radians), radians.shape[2], len(shape) + 1), np.float32)
        self._nodes[..., 0] = xp.arange(len(radians))[:, None]
        for axis, size in enumerate(shape):
            self._nodes[..., axis + 1] = radians[:, axis] * (size / np.pi) + size

    def forward(self, images: Array) -> Array:
        spectra = to_kspace(centred((images * self._correction).swapaxes(0, 1), self._fine), self._axes)
        if len(self._shape) < MOST_AXES:
            return self._sigpy.interpolate(spectra, self._nodes, **self._settings).swapaxes(0, 1)
        volumes = zip(spectra.swapaxes(0, 1), self._nodes[..., 1:], strict=True)
        return self._xp.stack([self._sigpy.interpolate(*each, **self._settings) for each in volumes])

    def adjoint(self, samples: Array) -> Array:
        trajectories, channels = samples.shape[:2]
        if len(self._shape) < MOST_AXES:
            spectra = self._spread(samples.swapaxes(0, 1), self._nodes, channels, trajectories).swapaxes(0, 1)
        else:
            volumes = zip(samples, self._nodes[..., 1:], strict=True)
            spectra = self._xp.stack([self._spread(*each, channels) for each in volumes])
        return centred(to_image(spectra, self._axes), self._shape) * (self._correction * prod(self._fine))

    def _spread(self, samples: Array, nodes: Array, *leading: int) -> Array:
        return self._sigpy.gridding(samples, nodes, leading + self._fine, **self._settings)
