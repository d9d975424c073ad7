"""The volume that explains a stack's blades best under a Gaussian prior: a Wiener estimate.

Slices are too thick and too far apart to tell all detail along z. The prior settles the rest. It expects an
isotropic object, and takes the power at each radius of k-space from the data. The constants were chosen on
generated heads.
"""

from dataclasses import dataclass, replace
from math import ceil

import numpy as np
from scipy.fft import next_fast_len

from mocostream.core.arrays import Array, inner, namespace, ratio, scipy_module, to_host
from mocostream.core.fourier import centred, to_image
from mocostream.core.grid import Grid
from mocostream.core.motion.head.blades import StackBlades
from mocostream.core.motion.head.slices import VolumeGrid, profile_spectrum
from mocostream.core.operators.base import LinearMap, LinearOperator
from mocostream.core.solvers.cg import conjugate_gradients

FALL, KNEE = 3, 0.02
"""At the radius k, the power falls along z as (1 + kz^2 / (k^2 + KNEE^2))^-FALL, with k in cycles/mm."""
REACH = 0.65
"""The waves along z reach this many cycles a slice thickness. The profile passes little beyond."""
STEEPEST = 2.5
"""Nor do they reach beyond this multiple of the largest k in the plane, where the prior expects nothing."""
MARGIN_MM = 28
"""The volume is periodic along z. This much room between its ends holds the tissue that moves in."""
FLAT_CENTRE = 3
"""The weights stay level within this many steps of the centre: steeper ones slow the solver."""
LEAST_SOFTNESS = 0.02
"""The preconditioner treats no wave as weaker than this share of the first, since a move mixes them."""


@dataclass(frozen=True, eq=False)
class Volume:
    grid: VolumeGrid
    spectrum: Array
    """It is (wave, ky, kx), and centred in the plane."""

    def resized(self, size: int) -> tuple[VolumeGrid, Array]:
        """Return a grid with planes of this size, and the (wave, y, x) planes on it."""
        grid = replace(self.grid, plane=self.grid.plane.resized(size, size))
        return grid, to_image(centred(self.spectrum, (size, size)))


class VolumePrior(LinearOperator):
    """This colours (wave, ky, kx) coefficients whose parts have variance 1 into the planes of a volume.

    `model_error` is the share of a sample that the model is not expected to explain.
    """

    def __init__(self, blades: StackBlades, model_error: float) -> None:
        self._xp = xp = namespace(blades.values)
        self.grid = _volume_grid(blades)
        rings = np.rint(blades.steps).astype(int)

        def by_ring(values: Array) -> np.ndarray:
            return np.bincount(rings.ravel(), to_host(values.sum(0)).ravel())

        inverse_variance, count = by_ring(blades.inverse_variance), by_ring(blades.inverse_variance > 0)
        power = ratio(
            np.maximum(by_ring(blades.inverse_variance * blades.values**2) - count, 0.05 * count),
            inverse_variance,
        )
        variance = 1 + 2 * model_error**2 * power[rings.clip(min(FLAT_CENTRE, rings.max()))]
        self.precision = xp.asarray(1 / variance, np.float32)
        """The model's error lowers the weight of each (line, sample) by this factor."""

        radii, kz = np.arange(len(power)) / blades.fov_mm[1], self.grid.frequencies
        cells = np.maximum(2 * np.pi * np.arange(len(power)), 1) * blades.fov_mm[0] / blades.fov_mm[1]

        def expected(kz: np.ndarray) -> np.ndarray:
            return (1 + kz[..., None] ** 2 / (radii**2 + KNEE**2)) ** -FALL

        def seen(kz: np.ndarray) -> np.ndarray:
            return expected(kz) * profile_spectrum(kz, blades.thickness_mm)[..., None] ** 2

        sides = np.where(kz > 0, 1, 0.5)[:, None]
        level = power / (sides * seen(kz)).sum(0)
        # Waves that the slices confuse share one factor, so early iterates split them as the prior does.
        aliased = seen(kz + np.arange(-2, 2)[:, None] / blades.spacing_mm).sum(0)
        aliased += LEAST_SOFTNESS * aliased[0]
        stiffness = 1 + level * aliased * by_ring(blades.inverse_variance * self.precision) / cells / 2
        distance = np.fft.ifftshift(np.hypot(*self.grid.plane.frequencies()))
        below = np.minimum(distance * blades.fov_mm[1], len(radii) - 1.001)
        cell, share = xp.asarray(below.astype(int)), xp.asarray(below % 1, np.float32)

        def spread(by_radius: np.ndarray) -> Array:
            table = xp.asarray(by_radius, np.float32)
            return table.take(cell, 1) * (1 - share) + table.take(cell + 1, 1) * share

        # The signs put the origin of the planes at their centre, so that no FFT needs a shift.
        self._signs = xp.asarray(1 - 2 * (np.indices(distance.shape).sum(0) % 2), np.float32)
        self._size, self._softness = spread(np.sqrt(level * sides * expected(kz))), 1 / spread(stiffness)
        self._scale = self._size * self._signs

    def forward(self, coefficients: Array, /) -> Array:
        return scipy_module("fft", coefficients).ifft2(coefficients * self._scale, overwrite_x=True)

    def adjoint(self, planes: Array, /) -> Array:
        return scipy_module("fft", planes).fft2(planes, norm="forward") * self._scale

    def volume(self, coefficients: Array) -> Volume:
        return Volume(self.grid, self._xp.fft.fftshift(coefficients * self._size, (1, 2)))

    def coefficients(self, volume: Volume | None) -> Array:
        """Return those of a volume of any resolution, or zeros if there is none with this period."""
        spectrum = self._xp.zeros(self._size.shape, np.complex64)
        if volume and volume.grid.period_mm == self.grid.period_mm:
            shared = volume.spectrum[: self.grid.waves]
            spectrum[: len(shared)] = centred(shared, self.grid.plane.shape)
        return ratio(self._xp.fft.ifftshift(spectrum, (1, 2)), self._size)

    def improvement(
        self, sampling: LinearOperator, weigh: LinearMap, start: Array, weighted_residual: Array, steps: int
    ) -> Array:
        """Return a change of the coefficients `start` that lowers <r, weigh(r)> + |coefficients|^2."""
        encoding = sampling @ self
        normal, gradient = encoding.around(weigh), encoding.adjoint(weighted_residual) - start
        return conjugate_gradients(
            lambda x: normal(x) + x, 0 * start, gradient, steps, precondition=lambda x: x * self._softness
        )[0]

    def fit(
        self, sampling: LinearOperator, blades: StackBlades, start: Array, steps: int
    ) -> tuple[Array, Array]:
        """Return coefficients that explain the blades better than `start`, and the residual that they leave.

        These are conjugate gradients in their least-squares form (CGLS). It keeps the residual of the blades,
        which spares two of the costly passes through `sampling`.
        """
        encoding, weights = sampling @ self, blades.inverse_variance * self.precision
        residual, direction, size = (
            blades.values - encoding.forward(start),
            0 * start,
            inner(0 * start, start),
        )
        for _ in range(steps):
            gradient = encoding.adjoint(weights * residual) - start
            previous, size = size, inner(gradient, gradient * self._softness)
            direction = gradient * self._softness + ratio(size, previous) * direction
            change = encoding.forward(direction)
            length = ratio(size, inner(change, weights * change) + inner(direction, direction))
            start, residual = start + length * direction, residual - length * change
        return start, residual


def _volume_grid(blades: StackBlades) -> VolumeGrid:
    fov_mm, largest_k = max(blades.fov_mm), blades.raster.shape[1] // 2 / blades.fov_mm[1]
    size = 2 * next_fast_len(ceil(largest_k * fov_mm) + 3, real=True)
    period_mm = float(np.ptp(blades.heights_mm)) + blades.thickness_mm + MARGIN_MM
    waves = ceil(min(REACH / blades.thickness_mm, STEEPEST * largest_k) * period_mm)
    return VolumeGrid(Grid((size, size), (fov_mm, fov_mm)), period_mm, waves)
