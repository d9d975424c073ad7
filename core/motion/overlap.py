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

from mocostream.core.arrays import Array, along_axes, energy, namespace, ratio
from mocostream.core.blades.echoes import decay_terms
from mocostream.core.fourier import centred
from mocostream.core.motion.half_disc import HalfDisc, Strips, half_disc
from mocostream.core.operators.interpolation import LinearInterpolation
from mocostream.core.operators.sampling import OffGridSampling
from mocostream.core.poses import undo_poses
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


def mirrored(half: Array) -> Array:
    """Complete the lines 0, 1, ... of a real blade's k-space with their mirror images."""
    return namespace(half).concatenate([half[..., :0:-1, ::-1].conj(), half], -2)


def predicted(spectra: Array, samples: Samples, disc: HalfDisc, k: Array, first: int = 0) -> Array:
    """Give what the terms from `first` on add to the lines 0, 1, ... of blades at rest at `k`."""
    lines, length = k.shape[2:4]
    terms: list[Any] = [
        1,
        1j * (np.arange(length) - length // 2) / ALONG,
        *decay_terms(samples.echoes)[:, :lines, None],
    ]
    factors = np.stack([np.broadcast_to(term, (1, lines, length)) for term in terms[first:]])
    sampling = OffGridSampling(disc.grid, k, NUFFT_TOLERANCE, batch=1)
    values = sampling.forward(disc.image(disc.resized(spectra[:, first:])))
    return (values * namespace(k).asarray(factors, np.complex64)).sum(1)


def half_at_rest(samples: Samples, poses: np.ndarray, radius: int) -> tuple[Array, Array]:
    """Give where posed blades' central lines 0, 1, ... lie at rest, and the ramps that take them there."""
    lines, length = central_shape(samples, radius)
    return undo_poses(centred(samples.k, (lines, length, 2))[:, :, lines // 2 :], 1, poses)


def predicted_decay(spectra: Array, samples: Samples, poses: np.ndarray, radius: int) -> Array:
    """Give (image, shot, line, sample) what the tissues' own decay adds to the centre of posed blades."""
    disc = half_disc(radius + RIM, samples.grid.fov_mm[0], namespace(spectra))
    k, ramps = half_at_rest(samples, poses, radius)
    return mirrored(predicted(spectra, samples, disc, k, first=2) * ramps.conj())


def no_spectra(samples: Samples) -> Array:
    """Give the (..., term, 1) spectra from which a fit starts."""
    shape = (*samples.noise.shape, 2 + len(decay_terms(samples.echoes)), 1)
    return namespace(samples.data).zeros(shape, np.complex64)


def central_shape(samples: Samples, radius: int) -> tuple[int, int]:
    """Give the odd numbers of lines and samples that lie evenly about the centre, and serve this radius."""
    lines, length = (min((size - 1) // 2, radius + RIM) for size in samples.mask.shape[-2:])
    return 2 * lines + 1, 2 * length + 1


@lru_cache(32)
def _doubling(size: int, period: int, xp: Any) -> Array:
    """Give the matrix that interpolates `size` samples to half steps, which reach one step beyond them.

    It goes through an image of `period` pixels, and undoes there the blur of linear interpolation.
    """
    places, apart = np.fft.fftfreq(period), np.arange(2 * size + 3)[:, None] - 2 - 2 * np.arange(size)
    kernel = np.cos(np.pi * np.outer(np.arange(2 * size + 1), places)) @ np.sinc(places / 2) ** -2 / period
    return xp.asarray(kernel[abs(apart)], np.float32)


def _interpolated(half: Array, along: Array, across: Array) -> Array:
    """Give the values of real blades, whose lines 0, 1, ... are `half`, at these steps from their centre."""
    xp, lines, length = namespace(half), 2 * half.shape[-2] - 1, half.shape[-1]
    # The Hartley transform, Re - Im, holds a real image's spectrum in real numbers.
    hartley = xp.concatenate([(half.real + half.imag)[..., :0:-1, ::-1], half.real - half.imag], -2)
    periods = lines + 5, 2 * next_fast_len(length // 2 + 2, real=True)
    finer = _doubling(lines, periods[0], xp) @ along_axes([_doubling(length, periods[1], xp)], hartley)
    places = xp.stack([2 * along + (length + 1), 2 * across + (lines + 1)])
    pairs = xp.stack([finer, finer[..., ::-1, ::-1]], -1).view(np.complex64)[..., 0]
    return LinearInterpolation(places, finer.shape[-2:], batch=2).forward(pairs) * (0.5 - 0.5j)


@dataclass(frozen=True, eq=False)
class Overlap:
    """Arrays are (image, shot, place), as `strips` gives them."""

    disc: HalfDisc
    strips: Strips
    values: Array
    """They are complex."""
    coverage: Array
    """It says from 0 to 1 how well a blade has measured a place."""
    uncertainty: Array
    """This is the variance that interpolation has added to a value."""
    distance: Array
    """A place lies this many steps from the centre."""
    across: Array
    """It lies this many lines from the central one of its blade, on either side."""
    terms: Array
    """They are real (term, image, shot, place). The i of the second term goes with its coefficient."""

    @staticmethod
    def of(samples: Samples, blades: Array, poses: np.ndarray, spectra: Array, radius: int) -> "Overlap":
        """Resample `blades` (image, shot, line, sample), which stand in for the data of `samples`.

        Only what `spectra` do not predict is interpolated, so errors at a blade's edge vanish as those
        improve.
        """
        xp, (lines, length), fov_mm = (
            namespace(blades),
            central_shape(samples, radius),
            samples.grid.fov_mm[0],
        )
        disc, (across_mm, along_mm) = half_disc(radius + RIM, fov_mm, xp), samples.blades[0].grid.fov_mm
        mask = centred(samples.mask, (lines, length))
        both, counted = mask + mask[..., ::-1, ::-1], centred(blades, (lines, length)) * mask
        middle = lines // 2
        half = ratio(counted[..., middle:, :] + counted[..., middle::-1, ::-1].conj(), both[..., middle:, :])
        # Shifts are undone first, since tissue that has left the field of view folds over in a blade's image.
        k, ramps = half_at_rest(samples, poses, radius)
        residual = half * ramps
        if spectra.shape[-1] > 1:
            residual -= predicted(spectra, samples, disc, k)
        rows, columns = (
            np.arange(middle + 1)[:, None] / across_mm,
            (np.arange(length) - length // 2) / along_mm,
        )
        residual *= (both[..., middle:, :] > 0) & xp.asarray(np.hypot(rows, columns) * fov_mm <= disc.radius)

        angles = np.array([each.angle for each in samples.blades]) - poses[..., 2]
        strips = Strips(disc, angles, lines * fov_mm / across_mm)
        cos, sin = xp.asarray([np.cos(angles[..., None]), np.sin(angles[..., None])], np.float32)
        x, y, distance = xp.vstack([disc.k.T, disc.distance]).take(strips.points, 1)
        along, across = (cos * x + sin * y) * along_mm, (cos * y - sin * x) * across_mm
        values = _interpolated(residual, along, across)

        column = xp.rint(along).clip(-(length // 2), length // 2) + length // 2
        row, across = xp.rint(across).clip(-middle, middle) + middle, abs(across)
        starts = xp.arange(angles.size).reshape(*angles.shape, 1) * (lines * length)
        coverage = both.ravel().take((row * length + column).astype(np.int32) + starts) / 2
        coverage *= (lines / 2 - across).clip(0, 1) * (length / 2 - abs(along)).clip(0, 1)
        decay = decay_terms(samples.echoes)
        decay = LinearInterpolation(across[None], decay.shape[1:]).forward(xp.asarray(decay))
        terms = xp.stack([xp.ones_like(along), along / ALONG, *decay])
        known = strips.forward(disc.resized(spectra.swapaxes(0, 1)) * _phases(terms))
        errors = (INNER_ERROR + EDGE_ERROR / 2 * (across - (lines / 2 - 2)).clip(0, 2)) ** 2
        uncertainty = strips.forward(_ring_power(disc, strips, values, coverage)) * errors
        values += (terms * known).sum(0)
        return Overlap(disc, strips, values, coverage, uncertainty, distance, across, terms)

    def spectra(self, coefficients: Array) -> Array:
        """Turn a fit's (term, image, point) coefficients into the (image, term, point) spectra X_c."""
        images = self.disc.image(coefficients * _phases(self.terms).conj())
        return self.disc.spectrum(images * self.disc.support).swapaxes(0, 1)


def _phases(terms: Array) -> Array:
    return namespace(terms).asarray([1, 1j, 1, 1][: len(terms)], np.complex64)[:, None, None]


def _ring_power(disc: HalfDisc, strips: Strips, values: Array, weights: Array) -> Array:
    """Give (image, point) the mean power over all shots and the points at about the same distance."""
    return disc.ring_mean(strips.adjoint(namespace(values).stack([weights * energy(values, ()), weights])))


class PointwiseFit:
    """At each point this minimises sum_n weights_n |v_n - sum_c terms_cn X_c|^2 + sum_c ridges_c |X_c|^2.

    The terms are those of `overlap`, and `ridges` is (term, image, point).
    """

    def __init__(self, overlap: Overlap, weights: Array, ridges: Array) -> None:
        xp, strips, count = namespace(weights), overlap.strips, len(ridges)
        # Each ridge is one more row, and Gram-Schmidt makes the terms orthonormal under the weights.
        basis, rows = overlap.terms.copy(), xp.eye(count, dtype=np.float32)[..., None, None] + 0 * ridges
        for term in range(count):
            later = slice(term + 1, None)
            products = strips.adjoint(basis[term:] * (weights * basis[term]))
            products += (rows[term:] * (ridges * rows[term])).sum(1)
            scale = ratio(1, xp.sqrt(products[0]))
            basis[term] *= strips.forward(scale)
            rows[term] *= scale
            if term + 1 < count:
                shares = products[1:] * scale
                basis[later] -= strips.forward(shares) * basis[term]
                rows[later] -= shares[:, None] * rows[term]
        weighted, self._strips, self._ridge_rows = basis * weights, strips, rows
        self._basis, self._weighted = basis.astype(np.complex64), weighted.astype(np.complex64)
        self.leverage = (basis * weighted).sum(0)
        """The fit absorbs this share of each value's noise."""
        self.determined = 1 - ridges * energy(rows, 0)
        """The data, and not the ridge, have decided this share of each (term, image, point)."""

    def coefficients(self, values: Array) -> Array:
        """Give the (term, image, point) X_c."""
        return (self._strips.adjoint(self._weighted * values)[:, None] * self._ridge_rows).sum(0)

    def remainder(self, values: Array) -> Array:
        fitted = self._strips.forward(self._strips.adjoint(self._weighted * values))
        fitted *= self._basis
        return values - fitted.sum(0)


def regularised_fit(
    overlap: Overlap, weights: Array, noise: Array, deviations: Array
) -> tuple[PointwiseFit, Array, Array]:
    """Give the fit that suits this scan, the precision of each value, and the (image, point) signal power.

    `weights` (image, shot) are those of the blades, and `noise` (image,) is that of a sample. `deviations`
    (image, term) are relative to the signal: first the model's error, and then the size of each further term.
    """
    xp = namespace(overlap.values)
    counted = overlap.coverage * xp.asarray(weights[..., None], np.float32)
    power = _ring_power(overlap.disc, overlap.strips, overlap.values, counted)
    power = power + 1e-9 * power.max(-1, keepdims=True)
    squares = xp.asarray(deviations.T[..., None] ** 2, np.float32)
    variance = xp.asarray(noise[:, None] ** 2 / 2, np.float32) + squares[0] * power
    precision = ratio(counted, overlap.strips.forward(variance) + overlap.uncertainty)
    priors = xp.concatenate([xp.full_like(squares[:1], 1e3), squares[1:]])
    return PointwiseFit(overlap, precision, ratio(1, priors * power)), precision, power
