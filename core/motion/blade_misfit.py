"""The misfit of combined blades, after fat and the echo train have had their share."""

import numpy as np

from mocostream.core.arrays import Array, energy, namespace, phasor, ratio, to_host
from mocostream.core.batching import each_image
from mocostream.core.fourier import centred
from mocostream.core.motion.half_disc import interior
from mocostream.core.motion.misfit import RADIUS, Misfit
from mocostream.core.motion.overlap import (
    Overlap,
    PointwiseFit,
    central_shape,
    no_spectra,
    regularised_fit,
)
from mocostream.core.samples import Samples

DEVIATIONS = (0.03, 0.5, 0.5, 0.2)
"""These are generous for any real scan, and the same with and without motion, so that the two compare."""
USUAL_MISFIT = 0.06
"""Simulated still scans stay below this, together with the share of a blade that its coils have spread."""
ROUGH_PHASE_FACTOR = 1.2
"""A diffusion phase leaves up to this many times that share."""
SPOT_MISFIT = 0.25
"""An object no wider than a blade resolves adds this, since noise sets the phase of its side lobes."""
USUAL_INNER_MISFIT, USUAL_SPREAD_LINES = 0.065, 0.65
"""Of 128 simulated heads, those that kept their slice stayed below this, and badly damaged ones above.

It grows with the square of the lines over which coils and phase spread a sample, beyond the usual number.
"""
DETAIL_STEPS = 6
"""Detail counts in proportion to its frequency, and this many steps from the centre as much as brightness."""
PASSES = 3
"""Each pass leaves about a third of the error of interpolation."""


def _fit(samples: Samples, overlap: Overlap, weights: np.ndarray) -> PointwiseFit:
    deviations = np.tile(DEVIATIONS[: len(overlap.terms)], (len(weights), 1))
    return regularised_fit(overlap, weights, samples.noise, deviations)[0]


def _settled(samples: Samples, blades: Array, poses: np.ndarray) -> Overlap:
    """Bring a batch of `blades` in known (image, shot, 3) poses onto the raster."""
    overlap = Overlap.of(samples, blades, poses, no_spectra(samples), RADIUS)
    for _ in range(PASSES - 1):
        coefficients = _fit(samples, overlap, np.ones(poses.shape[:2])).coefficients(overlap.values)
        overlap = Overlap.of(samples, blades, poses, overlap.spectra(coefficients), RADIUS)
    return overlap


def _inner_misfit(samples: Samples, overlap: Overlap) -> Array:
    """Give (image,) how far the blades' detail differs deep inside the object, over the brightness there.

    That is where a head shows that it has left the slice; elsewhere the scalp's errors drown it. The first
    blade is left out, because it may have another contrast.
    """
    xp, disc, weights = namespace(overlap.values), overlap.disc, np.ones(overlap.values.shape[:2])
    weights[:, 0] = 1e-3
    model, coverage = (
        _fit(samples, overlap, weights),
        overlap.coverage * xp.asarray(weights[..., None], np.float32),
    )
    brightness = disc.brightness(model.coefficients(overlap.values)[0])
    inside, axes = interior(brightness), (1, 2)
    window = (overlap.distance * xp.cos(np.pi / 2 / disc.radius * overlap.distance)) ** 2
    images = disc.image(overlap.strips.apart(xp.sqrt(coverage * window) * model.remainder(overlap.values)))
    noise = (window * (1 - model.leverage) * (coverage > 1e-3)).sum(axes) * xp.asarray(
        samples.noise**2, np.float32
    )
    residual = (energy(images, 1) * inside).sum(axes) - noise * inside.mean(axes) / inside[0].size
    covered = (coverage * window).sum(axes) / energy(disc.distance / DETAIL_STEPS)
    return xp.sqrt(ratio(residual.clip(0), covered * (brightness**2 * inside).sum(axes)))


def blade_misfit(samples: Samples, poses: np.ndarray, *, inner: bool = False) -> Misfit:
    """Give, for a batch of images, how far blades in (image, shot, 3) poses disagree where they overlap.

    The `inner` misfit is taken only on request.
    """
    xp, blades = namespace(samples.data), centred(samples.data[:, 0], central_shape(samples, RADIUS))
    squared = (blades * blades[..., ::-1, ::-1]).sum((1, 2, 3), keepdims=True)
    blades *= phasor(-xp.angle(squared) / 2)  # This phase makes their images most nearly real.
    overlap = _settled(samples, blades, poses)
    model = _fit(samples, overlap, np.ones(poses.shape[:2]))
    values, coverage, distance = overlap.values, overlap.coverage, overlap.distance
    emphasis = coverage * distance**2 * (distance <= RADIUS)
    free = emphasis * (1 - model.leverage)
    noise = ratio(free, coverage) * each_image(samples.noise**2 / 2, free)
    terms = (
        emphasis * energy(model.remainder(values), ()),
        noise,
        emphasis * energy(values, ()),
        free,
        free * emphasis,
    )
    residual, noise, signal, freedom, squares = to_host(xp.stack(terms).sum((2, 3))).astype(float)
    lines, central = samples.blades[0].grid.shape[0], energy(blades[:, :, blades.shape[2] // 2], 1)
    cells = lines * to_host(ratio(central[:, central.shape[1] // 2], central.sum(1)))  # Parseval's width
    spread = (samples.spread * lines / 2 / USUAL_SPREAD_LINES).clip(1)
    smeared = samples.spread * spread.clip(max=ROUGH_PHASE_FACTOR)
    usual = np.sqrt(USUAL_MISFIT**2 + smeared**2 + (SPOT_MISFIT / cells.clip(1)) ** 2)
    inside = (to_host(_inner_misfit(samples, overlap)) if inner else 0) / (USUAL_INNER_MISFIT * spread**2)
    return Misfit(residual, noise, signal, 2 * ratio(freedom**2, squares), usual, usual, inside)
