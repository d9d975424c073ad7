"""Combined blades where they overlap: on one raster of k-space, at rest, and with a scanner's physics.

The real part of blade n's image gives, at the point k of the object's spectrum,

    v_n(k) = X_0(k) + i (s / ALONG) X_1(k) + sum over c of t_c(l) X_c(k),

where s and l are the place of k along and across that blade. X_0 is the object at the echo time. X_1 is the
object times its displacement along the readout, which fat and off-resonance have. The other terms hold how
far each tissue departs from the common decay of the echo train. All are spectra of real images, and at each
point of the raster they follow from a small regularised least-squares fit.
"""

from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np
from scipy.fft import next_fast_len

from mocostream.core.arrays import Array, energy, namespace, phasor, ratio
from mocostream.core.blades.echoes import decay_terms
from mocostream.core.fourier import centred, to_image, to_kspace
from mocostream.core.grid import Grid
from mocostream.core.operators.interpolation import LinearInterpolation
from mocostream.core.operators.sampling import OffGridSampling
from mocostream.core.poses import turn, undo_poses
from mocostream.core.samples import Samples

ALONG = 16
"""Places along a blade count in this many steps of k-space, so that all the terms are of similar size."""
RIM = 2
"""The raster reaches this many steps beyond the radius that is fitted, for interpolation."""
NUFFT_TOLERANCE = 1e-3
INNER_ERROR, EDGE_ERROR = 0.25, 0.8
"""Interpolation is taken to miss the first share of a residual, and the second too at a blade's very edge.

Both are generous: with less, the further terms take up these errors and the fit converges slowly.
"""


class HalfDisc:
    """These are the points of a raster within `radius` steps that determine the spectrum of a real image."""

    def __init__(self, radius: int, fov_mm: float, xp: Any) -> None:
        size = 2 * next_fast_len(radius + 2, real=True)
        self.radius, self.grid, self._xp = radius, Grid((size, size), (fov_mm, fov_mm)), xp
        x, y = steps = np.indices((size, size))[::-1].reshape(2, -1) - size // 2
        cells = np.flatnonzero((np.hypot(x, y) <= radius) & ((y > 0) | ((y == 0) & (x >= 0))))
        distance = np.hypot(x, y)[cells]
        self._cells, self._mirrors = xp.asarray(cells), xp.asarray(size * (size + 1) - cells)
        self.k = xp.asarray(steps.T[cells] / fov_mm, np.float32)
        """The positions are (point, 2), in cycles/mm."""
        self.distance = xp.asarray(distance, np.float32)
        """It counts steps from the centre."""
        self.support = xp.asarray(
            ((0.52 - np.hypot(x, y) / size) / 0.05).clip(0, 1).reshape(size, size), np.float32
        )
        """This image fades out at the rim of the disc that all blades see; the corners would fold over."""
        self._rings = xp.asarray(
            np.exp(-((distance[:, None] - np.arange(radius + 1)) ** 2)).round(6), np.float32
        )

    def pack(self, spectra: Array) -> Array:
        """Take centred spectra (..., y, x) of any size to (..., point)."""
        return centred(spectra, self.grid.shape).reshape(*spectra.shape[:-2], -1).take(self._cells, -1)

    def unpack(self, values: Array) -> Array:
        spectra = self._xp.zeros((*values.shape[:-1], self.grid.shape[0] ** 2), np.complex64)
        spectra[..., self._mirrors], spectra[..., self._cells] = values.conj(), values
        return spectra.reshape(*values.shape[:-1], *self.grid.shape)

    def ring_mean(self, weighted: Array, weights: Array) -> Array:
        """Give (image, 1, point) the mean over all shots and the points at about the same distance."""
        weighted, weights = (values.sum(1, keepdims=True) @ self._rings for values in (weighted, weights))
        return ratio(weighted, weights) @ self._rings.T * np.pi**-0.5


half_disc = lru_cache(32)(HalfDisc)


def mirrored(half: Array) -> Array:
    """Complete the lines 0, 1, ... of a real blade's k-space with their mirror images."""
    return namespace(half).concatenate([half[..., :0:-1, ::-1].conj(), half], -2)


def predicted_terms(spectra: Array, samples: Samples, poses: np.ndarray, shape: tuple[int, int]) -> Array:
    """Give (image, term, shot, line, sample) what each term adds to the central `shape` of posed blades."""
    xp, (lines, length), fov_mm = namespace(spectra), ((shape[0] + 1) // 2, shape[1]), samples.grid.fov_mm[0]
    k, ramps = undo_poses(centred(samples.k, (*shape, 2))[:, :, -lines:], 1, poses)
    sampling = OffGridSampling(Grid(spectra.shape[-2:], (fov_mm, fov_mm)), k, NUFFT_TOLERANCE, batch=1)
    terms: list[Any] = [
        1,
        1j * (np.arange(length) - length // 2) / ALONG,
        *decay_terms(samples.echoes)[:, :lines, None],
    ]
    factors = np.stack([np.broadcast_to(term, (1, lines, length)) for term in terms])
    return mirrored(
        sampling.forward(to_image(spectra)) * xp.asarray(factors, np.complex64) * ramps[:, None].conj()
    )


def no_spectra(samples: Samples) -> Array:
    """Give the (..., term, 1, 1) spectra from which a fit starts."""
    shape = (*samples.noise.shape, 2 + len(decay_terms(samples.echoes)), 1, 1)
    return namespace(samples.data).zeros(shape, np.complex64)


def central_shape(samples: Samples, radius: int) -> tuple[int, int]:
    """Give the odd numbers of lines and samples that lie evenly about the centre, and serve this radius."""
    lines, length = (min((size - 1) // 2, radius + RIM) for size in samples.mask.shape[-2:])
    return 2 * lines + 1, 2 * length + 1


@lru_cache(32)
def _deapodisation(shape: tuple[int, ...], xp: Any) -> Array:
    """This image undoes the blur of linear interpolation between twice as many points of k-space."""
    return xp.asarray(
        np.outer(*(np.sinc((np.arange(size) - size // 2) / size / 2) ** -2 for size in shape)), np.float32
    )


@dataclass(frozen=True, eq=False)
class Overlap:
    """Arrays are (image, shot, point), after any further axis that is named."""

    disc: HalfDisc
    values: Array
    """They are complex."""
    coverage: Array
    """It says from 0 to 1 how well a blade has measured a point."""
    uncertainty: Array
    """This is the variance that interpolation has added to a value."""
    across: Array
    """A point lies on this line of a blade, counted from the central one."""
    terms: Array
    """They are real (image, term, shot, point). The i of the second term goes with its coefficient."""

    @staticmethod
    def of(samples: Samples, blades: Array, poses: np.ndarray, spectra: Array, radius: int) -> "Overlap":
        """Resample `blades` (image, shot, line, sample), which stand in for the data of `samples`.

        Only what `spectra` do not predict is interpolated, so errors at a blade's edge vanish as those
        improve.
        """
        xp, (lines, length) = namespace(blades), central_shape(samples, radius)
        residual = centred(blades, (lines, length))
        if spectra.shape[-1] > 1:
            residual -= predicted_terms(spectra, samples, poses, (lines, length)).sum(1)
        disc, blade = half_disc(radius + RIM, samples.grid.fov_mm[0], xp), samples.blades[0]
        mask = centred(samples.mask, (lines, length))
        both = mask + mask[..., ::-1, ::-1]
        k = centred(samples.k, (lines, length, 2))
        inside = energy(k, -1) <= (disc.radius / disc.grid.fov_mm[0]) ** 2
        # Shifts are undone first, since tissue that has left the field of view folds over in the blade's
        # image.
        residual *= phasor((k @ xp.asarray(2 * np.pi * poses[..., None, :2, None], np.float32))[..., 0])
        padded = lines + 5, 2 * next_fast_len(length // 2 + 2, real=True)
        image = to_image(centred(residual * ratio(2 * mask * inside, both), padded)).real * _deapodisation(
            padded, xp
        )
        finer = to_kspace(centred(image, (2 * padded[0], 2 * padded[1])))

        angles = np.array([each.angle for each in samples.blades])
        places = turn(disc.k, xp.asarray((poses[..., 2] - angles)[..., None], np.float32))
        along, across = places[..., 0] * blade.grid.fov_mm[1], places[..., 1] * blade.grid.fov_mm[0]
        finer_places = xp.stack([2 * along + padded[1], 2 * across + padded[0]])
        values = LinearInterpolation(finer_places, finer.shape[-2:], batch=2).forward(finer)

        column = xp.rint(along).clip(-(length // 2), length // 2) + length // 2
        row = xp.rint(across).clip(-(lines // 2), lines // 2) + lines // 2
        starts = xp.arange(poses[..., 0].size).reshape(*poses.shape[:2], 1) * (lines * length)
        coverage = both.ravel().take((row * length + column).astype(np.int32) + starts) / 2
        coverage *= (lines / 2 - abs(across)).clip(0, 1) * (length / 2 - abs(along)).clip(0, 1)
        decay = decay_terms(samples.echoes)
        decay = LinearInterpolation(abs(across)[None], decay.shape[1:]).forward(xp.asarray(decay))
        terms = xp.stack([xp.ones_like(along), along / ALONG, *decay], 1)
        known = disc.pack(spectra) * _phases(terms)
        interpolated = disc.ring_mean(coverage * energy(values, ()), coverage)
        uncertainty = (
            interpolated * (INNER_ERROR + EDGE_ERROR * (abs(across) - lines / 2 + 2).clip(0, 2) / 2) ** 2
        )
        return Overlap(
            disc, values + (terms * known[:, :, None]).sum(1), coverage, uncertainty, across, terms
        )

    def spectra(self, coefficients: Array) -> Array:
        """Turn a fit's (image, term, point) coefficients into the centred spectra X_c."""
        images = to_image(self.disc.unpack(coefficients * _phases(self.terms).conj())).real
        return self.disc.unpack(self.disc.pack(to_kspace(images * self.disc.support)))


def _phases(terms: Array) -> Array:
    return namespace(terms).asarray([[1], [1j], [1], [1]][: terms.shape[1]], np.complex64)


class PointwiseFit:
    """At each point this minimises sum_n weights_n |v_n - sum_c terms_cn X_c|^2 + sum_c ridges_c |X_c|^2.

    `ridges` is (image, term, point). Values are real (image, part, shot, point), with any number of parts.
    """

    def __init__(self, terms: Array, weights: Array, ridges: Array) -> None:
        xp, (images, count, self._shots, points) = namespace(terms), terms.shape
        # Each ridge is one more row, and Gram-Schmidt makes the terms orthonormal under the weights.
        rows = xp.broadcast_to(xp.eye(count, dtype=np.float32)[..., None], (images, count, count, points))
        columns, weights = xp.concatenate([terms, rows], 2), xp.concatenate([weights, ridges], 1)
        for term in range(count):
            column, later = columns[:, term], columns[:, term + 1 :]
            column *= ratio(1, xp.sqrt((weights * column * column).sum(1, keepdims=True)))
            later -= column[:, None] * (later * (weights * column)[:, None]).sum(2, keepdims=True)
        self._basis, self._ridge_rows = (
            xp.ascontiguousarray(columns[:, :, : self._shots]),
            columns[:, :, self._shots :],
        )
        self._weighted, self._einsum = self._basis * weights[:, None, : self._shots], xp.einsum
        self.leverage = (self._basis * self._weighted).sum(1)
        """The fit absorbs this share of each value's noise."""
        self.determined = 1 - ridges * energy(self._ridge_rows, 1)
        """The data, and not the ridge, have decided this share of each (image, term, point)."""

    def _project(self, values: Array) -> Array:
        return self._einsum("bcnk,bpnk->bpck", self._weighted, values)

    def coefficients(self, parts: Array) -> Array:
        """Give the complex (image, term, point) X_c of values whose parts are real and imaginary."""
        real, imaginary = self._einsum("bpck,bcjk->pbjk", self._project(parts), self._ridge_rows)
        return real + 1j * imaginary

    def remainder(self, values: Array) -> Array:
        return values - self._einsum("bcnk,bpck->bpnk", self._basis, self._project(values))


def as_parts(values: Array) -> Array:
    """Give complex (image, ...) as real (image, 2, ...)."""
    return namespace(values).stack([values.real, values.imag], 1)


def regularised_fit(
    overlap: Overlap, weights: Array, noise: Array, deviations: Array
) -> tuple[PointwiseFit, Array, Array]:
    """Give the fit that suits this scan, the precision of each value, and the signal's power at each point.

    `weights` (image, shot) are those of the blades, and `noise` (image,) is that of a sample. `deviations`
    (image, term) are relative to the signal: first the model's error, and then the size of each further term.
    """
    xp = namespace(overlap.values)
    counted = overlap.coverage * xp.asarray(weights[..., None], np.float32)
    power = overlap.disc.ring_mean(counted * energy(overlap.values, ()), counted)
    power = power + 1e-9 * power.max(-1, keepdims=True)
    squares = xp.asarray(deviations[..., None] ** 2, np.float32)
    precision = ratio(
        counted,
        xp.asarray(noise[:, None, None] ** 2 / 2, np.float32) + squares[:, :1] * power + overlap.uncertainty,
    )
    priors = xp.concatenate([xp.full_like(squares[:, :1], 1e3), squares[:, 1:]], 1)
    return PointwiseFit(overlap.terms, precision, ratio(1, priors * power)), precision, power
