"""Unfolding blades that skip lines and have none for calibration.

Each pixel of such a blade is the sum of a few pixels of tissue, and blades at other angles fold other
pixels together. Smooth coil maps, fixed to the scanner, are fitted so that every blade is explained by
its own unfolded image. That needs no poses.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from mocostream.core.arrays import Array, energy, namespace, ratio
from mocostream.core.blades.geometry import BladeGeometry
from mocostream.core.fourier import centred, to_image, to_kspace
from mocostream.core.poses import turn

DEGREE = 6
"""The maps are polynomials of this degree."""
FITTED_PIXELS = 2500
FIT_SAMPLES = 32
SPARE_LINES = 8
RIDGE = 1e-3


@dataclass(frozen=True)
class FoldedBlade:
    data: Array
    """These (channel, line, sample) values are zero except on every `step`-th line from `first_line`."""
    geometry: BladeGeometry
    first_line: int
    step: int

    def aliases(self, samples: int) -> tuple[Array, Array]:
        """Give the folded image (row, sample, channel), and the (row, sample, step, 2) places that it sums.

        Places are in the scanner's frame, in units of half the field of view.
        """
        xp, (lines, _) = namespace(self.data), self.geometry.grid.shape
        rows = -(-(lines + SPARE_LINES) // self.step)
        grid = self.geometry.grid.resized(rows * self.step, samples)
        image = to_image(centred(self.data, grid.shape))[:, :rows].transpose(1, 2, 0)
        places = grid.positions(xp).reshape(2, self.step, rows, samples).transpose(2, 3, 1, 0)
        return image, turn(places, xp.asarray(self.geometry.angle, xp.float32)) * (2 / max(grid.fov_mm))


def _basis(places: Array) -> Array:
    """Give (..., term) Chebyshev products.

    The corners beyond the blades' common disc take its rim's values.
    """
    xp = namespace(places)
    places = places / xp.maximum(xp.sqrt(energy(places, -1)) / 1.1, 1)[..., None]
    angles = xp.arccos((places / 1.1).clip(-1, 1))
    cosines = xp.cos(angles[..., None] * xp.arange(DEGREE + 1, dtype=xp.float32))
    x, y = (xp.asarray(degrees) for degrees in np.triu_indices(DEGREE + 1))
    return (cosines[..., 0, x] * cosines[..., 1, y - x]).astype(xp.float32)


def _unmixing(maps: Array) -> Array:
    """Give what turns a pixel's channels into the tissue at each alias. Both are (..., alias, channel)."""
    xp = namespace(maps)
    gram = maps.conj() @ maps.swapaxes(-1, -2)
    return xp.linalg.solve(
        gram + xp.eye(gram.shape[-1], dtype=xp.float32) * (RIDGE * gram + 1e-20), maps.conj()
    )


def _fit(coefficients: Array, basis: Array, signal: Array, rounds: int) -> Array:
    """Levenberg-Marquardt on (term, channel) coefficients, with the tissue's values projected out.

    `basis` is (pixel, alias, term) and `signal` is (pixel, channel).
    """
    xp, (terms, channels) = namespace(signal), coefficients.shape
    identity = xp.eye(channels, dtype=xp.float32)

    def explain(trial: Array) -> tuple[Array, Array, Array]:
        maps = (basis.reshape(-1, terms) @ trial).reshape(*basis.shape[:2], channels)
        unmixing = _unmixing(maps)
        unexplained = identity - maps.swapaxes(1, 2) @ unmixing
        return unmixing @ signal[..., None], unexplained, (unexplained @ signal[..., None])[..., 0]

    tissue, unexplained, residual = explain(coefficients)
    damping = 1e-3
    for _ in range(rounds):
        slopes = (tissue * basis).sum(1)
        pairs = (slopes.conj()[:, :, None] * slopes[:, None]).reshape(len(slopes), -1)
        gram = (pairs.T @ unexplained.reshape(len(slopes), -1)).reshape(terms, terms, channels, channels)
        gram = gram.transpose(0, 2, 1, 3).reshape(terms * channels, -1)
        ridge = damping * gram.diagonal().real.mean() * xp.eye(len(gram), dtype=xp.float32)
        step = xp.linalg.solve(gram + ridge, (slopes.conj().T @ residual).ravel()).reshape(terms, channels)
        trial = explain(coefficients + step)
        gain = float(1 - ratio(energy(trial[2]), energy(residual)))
        if gain > 0:
            coefficients, (tissue, unexplained, residual) = coefficients + step, trial
        if abs(gain) < 3e-3:
            break
        damping = max(damping / 4, 1e-5) if gain > 0 else damping * 10
    return coefficients


def fit_maps(blades: Sequence[FoldedBlade]) -> Array:
    """Give (term, channel) coefficients of coil maps, up to a factor that is common to all channels."""
    xp = namespace(blades[0].data)
    images, places = zip(*(blade.aliases(FIT_SAMPLES) for blade in blades), strict=True)
    signal = xp.concatenate([image.reshape(-1, image.shape[-1]) for image in images])
    where = xp.concatenate([each.reshape(-1, *each.shape[-2:]) for each in places])
    strength = xp.sqrt(energy(signal, 1))
    bright = xp.flatnonzero(strength >= 0.1 * strength.max())
    # A golden-ratio sequence thins the pixels without falling into step with the rows.
    draws = np.unique((np.arange(FITTED_PIXELS) * 0.6180339887 % 1 * len(bright)).astype(int))
    chosen = bright[xp.asarray(draws)]
    signal, basis = ratio(signal[chosen], strength.max()), _basis(where[chosen])

    coefficients = xp.zeros((basis.shape[-1], signal.shape[1]), xp.complex64)
    coefficients[0] = xp.linalg.eigh(signal.T @ signal.conj())[1][:, -1]
    # To start, take each folded pixel for tissue at all its places: blades agree on the true one alone.
    unfolded = basis.reshape(-1, 1, basis.shape[-1]), xp.repeat(signal, basis.shape[1], 0)
    return _fit(_fit(coefficients, *unfolded, rounds=4), basis, signal, rounds=25)


def unfold(blade: FoldedBlade, coefficients: Array) -> Array:
    """Give the (channel, line, sample) k-space that the blade would have had with all its lines."""
    xp, (channels, lines, samples) = namespace(blade.data), blade.data.shape
    image, places = blade.aliases(samples)
    maps = _basis(places).astype(xp.complex64) @ coefficients
    # Where the taken lines miss the centre, each alias has a phase of its own.
    turns = np.arange(blade.step) * (blade.first_line - lines // 2) / blade.step
    tissue = (
        _unmixing(maps)
        @ image[..., None]
        * xp.asarray(blade.step * np.exp(2j * np.pi * turns), xp.complex64)[:, None]
    )
    coil_images = (maps * tissue).transpose(3, 2, 0, 1).reshape(channels, -1, samples)
    return centred(to_kspace(coil_images), (lines, samples))
