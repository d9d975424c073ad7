"""The misfit of combined blades, after fat and the echo train have had their share."""

import numpy as np

from mocostream.core.arrays import Array, energy, namespace, phasor, ratio, to_host
from mocostream.core.batching import each_image
from mocostream.core.fourier import centred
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
PASSES = 3
"""Each pass leaves about a third of the error of interpolation."""


def settled_overlap(
    samples: Samples, blades: Array, poses: np.ndarray, radius: int
) -> tuple[Overlap, PointwiseFit]:
    """Bring a batch of `blades` in known (image, shot, 3) poses onto the raster, and give the fit of
    its terms.
    """
    spectra = no_spectra(samples)
    deviations, weights = np.tile(DEVIATIONS[: spectra.shape[1]], (len(poses), 1)), np.ones(poses.shape[:2])
    for remaining in reversed(range(PASSES)):
        overlap = Overlap.of(samples, blades, poses, spectra, radius)
        model = regularised_fit(overlap, weights, samples.noise, deviations)[0]
        if remaining:
            spectra = overlap.spectra(model.coefficients(overlap.values))
    return overlap, model


def blade_misfit(samples: Samples, poses: np.ndarray) -> Misfit:
    """Give, for a batch of images, how far blades in (image, shot, 3) poses disagree where they overlap."""
    xp, blades = namespace(samples.data), centred(samples.data[:, 0], central_shape(samples, RADIUS))
    blades *= phasor(
        -xp.angle((blades * blades[..., ::-1, ::-1]).sum((1, 2, 3), keepdims=True)) / 2
    )  # most real
    overlap, model = settled_overlap(samples, blades, poses, RADIUS)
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
    usual = np.hypot(USUAL_MISFIT, samples.spread)  # with the physics modelled, right poses leave no more
    return Misfit(residual, noise, signal, 2 * ratio(freedom**2, squares), usual, usual)
