"""Telling water from fat, so that poses follow the water.

If every blade is shifted along its own readout by the same amount, the blades agree as well as before: all
tissue merely seems displaced by that much. So the overlap cannot fix this one number, and a fit settles on
the brightest edges, which are fat. It is fixed here by the edges deep inside the object, which are water; by
the chemical shift that the header implies; and by the patient, who does not move with the angle of the
blades.
"""

from dataclasses import dataclass
from math import inf

import numpy as np

from mocostream.core.arrays import Array, energy, namespace, phasor, ratio, to_host
from mocostream.core.batching import each_image
from mocostream.core.fourier import blurred
from mocostream.core.grid import Grid
from mocostream.core.motion.half_disc import interior
from mocostream.core.motion.models import HEAD_RADIUS
from mocostream.core.motion.overlap import ALONG, Overlap, PointwiseFit

EDGE_WIDTH = 1 / 64
"""Edges are compared over this share of the field of view."""
AGREEMENT = 0.3
"""An edge that is displaced by this many pixels counts half as one that stands still."""
PATIENT_SHARE, FAT_IS_BRIGHTEST = 0.1, 0.15
"""These weigh steadier poses, and the expectation that fat has the strongest edges, against that agreement.

They were chosen on 24 simulated heads of four contrasts.
"""
WATER_STEPS = 4
"""Each step finds about half of the shift that is left. More steps drift where the water has no edges."""
REST_PX = 0.06
"""Between two blades of a patient at rest, the fitted pose changes by less than this."""
DOUBT_PX = 0.6
"""The edges of simulated heads placed the water within this distance."""


@dataclass(frozen=True, eq=False)
class Edges:
    """These are local sums (image, y, x) of products of the object's and its displacement's gradients."""

    energy: Array
    moment: Array
    scatter: Array

    @staticmethod
    def of(overlap: Overlap, model: PointwiseFit, shift_mm: np.ndarray, radius: float = inf) -> "Edges":
        """Give the edges once each image's blades are moved by `shift_mm` along their readouts."""
        xp, disc = namespace(overlap.values), overlap.disc
        radians_per_mm = 2 * np.pi * ALONG / disc.grid.fov_mm[0]
        moved = overlap.values * phasor(
            overlap.terms[1] * each_image(radians_per_mm * shift_mm, overlap.values)
        )
        spectra = model.coefficients(moved)[:2] * xp.asarray([[[1]], [[1j / radians_per_mm]]], np.complex64)
        window = xp.cos(np.pi / 2 * (disc.distance / min(radius, disc.radius)).clip(0, 1)).clip(0) ** 1.5
        window *= xp.sqrt(disc.distance)  # shading mimics the coarsest displacements
        plain, displaced = disc.image(spectra[:, None] * (1j * disc.k.T[:, None] * window))
        products = xp.stack([plain * plain, plain * displaced, displaced * displaced]).sum(1)
        sums = blurred(products, EDGE_WIDTH * disc.grid.shape[0])
        return Edges(sums[0], sums[1], sums[2])

    @property
    def displacement_mm(self) -> Array:
        return ratio(self.moment, self.energy)

    def strongest_mm(self) -> np.ndarray:
        """Give (image,) the displacement of the strongest edges."""
        share = ratio(self.energy, self.energy.max((1, 2), keepdims=True))
        return to_host(ratio((share * self.moment).sum((1, 2)), (share * self.energy).sum((1, 2)))).astype(
            float
        )

    def common_mm(self, weights: Array, pixel_mm: float) -> np.ndarray:
        """Give (image,) the displacement that most edges share: a robust mean, weighted (image, y, x)."""
        displacement, common = self.displacement_mm, 0
        variance = (ratio(self.scatter, self.energy) - displacement**2).clip(0) + (0.1 * pixel_mm) ** 2
        precision = weights / variance
        for _ in range(3):
            robust = precision / (1 + ((displacement - common) / (AGREEMENT * pixel_mm)) ** 2)
            common = ratio(
                (robust * displacement).sum((1, 2), keepdims=True), robust.sum((1, 2), keepdims=True)
            )
        return to_host(common).ravel()


def along_readouts(shift_mm: np.ndarray, angles: np.ndarray) -> np.ndarray:
    """Give the (..., shot, 3) poses that shift each blade along its own readout."""
    return shift_mm[..., None, None] * np.stack([np.cos(angles), np.sin(angles), 0 * angles], -1)


def water_shift_mm(
    overlap: Overlap,
    model: PointwiseFit,
    poses: np.ndarray,
    angles: np.ndarray,
    chemical_shift_mm: float,
    pixel_mm: float,
) -> np.ndarray:
    """Give (image,) how far to shift the `poses` along the readouts, so that they follow the water."""
    first = Edges.of(overlap, model, np.zeros(len(poses)))
    inside = interior(overlap.disc.brightness(model.coefficients(overlap.values)[0]))
    candidates = first.strongest_mm() + chemical_shift_mm * np.array([[0], [-1], [1]])
    scores = []
    for shift_mm in candidates:
        agreeing = 1 / (
            1 + (Edges.of(overlap, model, shift_mm).displacement_mm / (AGREEMENT * pixel_mm)) ** 2
        )
        moves = np.diff((poses + along_readouts(shift_mm, angles))[..., :2] / pixel_mm, axis=1)
        steadiness = -np.log(energy(moves, 2) + 0.03**2).mean(1)
        scores.append(
            to_host(ratio((inside * agreeing).sum((1, 2)), inside.sum((1, 2)))) + PATIENT_SHARE * steadiness
        )
    scores[0] -= FAT_IS_BRIGHTEST
    shift_mm = candidates[np.argmax(scores, 0), np.arange(len(poses))]

    for _ in range(WATER_STEPS):
        shift_mm = shift_mm + Edges.of(overlap, model, shift_mm).common_mm(inside, pixel_mm)
    return shift_mm


def shift_to_rest_mm(poses: np.ndarray, angles: np.ndarray, grid: Grid) -> float:
    """Give the small shift along the readouts that leaves the patient at rest between most blades, or 0.

    A patient who only jerks now and then fixes the water's place far more exactly than any edge does.
    """
    to_pixels = np.array([1, 1, HEAD_RADIUS * grid.fov_mm[0]]) / grid.spacing_mm[0]
    moves, pattern = np.diff(poses, axis=0) * to_pixels, np.diff(along_readouts(np.ones(()), angles), axis=0)
    shifts = np.linspace(-DOUBT_PX, DOUBT_PX, 61)[:, None, None]
    at_rest = energy(moves + shifts * pattern, 2) < REST_PX**2
    best = at_rest[at_rest.sum(1).argmax()]
    if best.mean() <= 0.5:
        return 0
    return -float(ratio(np.vdot(moves[best], pattern[best]), energy(pattern[best]))) * grid.spacing_mm[0]
