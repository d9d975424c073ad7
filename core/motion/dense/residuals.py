"""What the residuals of the fit say about the weights of blades, of places within them, and of lines."""

from math import prod

import numpy as np

from mocostream.core.arrays import Array, energy, ratio, scatter, scipy_module, to_host
from mocostream.core.motion.dense.data_term import DataTerm
from mocostream.core.motion.weights import line_gains, shot_weights

LEAST_ERROR = 0.01
"""The interpolation alone errs by about this share of the tissue's brightness, however clean the samples."""
OUTLIER_MISFIT = 3
"""A shot counts fully until its squared misfit is this many times the median."""
LOCAL_SHARE = 0.3
"""A heart spans less than this share of a blade's length. Misfit so local does not make it an outlier."""


class Residuals:
    """`variance` is that of a sample's residual, for this template and these lattices."""

    def __init__(self, term: DataTerm, template: Array, lattices: Array) -> None:
        xp, self._term, self._predicted = term.xp, term, term.predicted(template, lattices)
        parts = zip(self._predicted, term.data, term.weights, strict=True)
        self._residuals = [(ours - data) * xp.sqrt(weights) for ours, data, weights in parts]
        squares, count = (
            sum(energy(each) / len(each) for each in self._residuals),
            sum(map(xp.sum, term.weights)),
        )
        self._floor = LEAST_ERROR**2 * prod(term.view.shape)
        self.variance = float(squares / (count + 1e-9))

    def blade_weights(self) -> np.ndarray:
        """Give (shot,) weights from 0 to 1, which a heart or a vessel that disagrees does not lower."""
        fft, misfits = scipy_module("fft", self._residuals[0]), []
        for residual, weights in zip(self._residuals, self._term.weights, strict=True):
            along = ratio(energy(fft.fft(residual[0]), 1), weights.sum((1, 2))[:, None])
            misfits.append(np.quantile(to_host(along), 1 - LOCAL_SHARE, 1))
        return shot_weights(np.concatenate(misfits) + self._floor, OUTLIER_MISFIT)

    def local_weights(self, blade_weights: np.ndarray, tolerance: float) -> list[Array]:
        """Give each group's Cauchy weights (blade, line, sample), over coarse images in the FFT's order."""
        fft, ndimage = (scipy_module(name, self._residuals[0]) for name in ("fft", "ndimage"))
        term, found = self._term, []
        for residual, weights, own in zip(
            self._residuals, term.weights, term.by_group(blade_weights), strict=True
        ):
            widths = (0, 0.7, residual.shape[-1] / 40)
            local = ndimage.gaussian_filter(energy(fft.ifft2(residual), 0), widths, mode="wrap")
            usual = (self.variance + self._floor) / local[0].size ** 2 * weights.sum((1, 2), keepdims=True)
            found.append(own / (1 + ratio(local, tolerance * usual)))
        return found

    def line_gains(self) -> np.ndarray:
        """Give the gains (line,) that all blades share, of the data as measured."""
        parts = list(zip(self._sharpened(), self._term.measured, self._term.weights, strict=True))
        overlap = sum((weights * (ours.conj() * data).real[0]).sum((0, 2)) for ours, data, weights in parts)
        power = sum((weights * energy(ours, 0)).sum((0, 2)) for ours, _, weights in parts)
        return line_gains(to_host(overlap).astype(float), to_host(power).astype(float))

    def _sharpened(self) -> list[Array]:
        """Give the prediction with each ring of k-space scaled to fit the data.

        The prior blurs the template. The outer lines would else seem too strong, and dividing by their gains
        would blur the data in turn.
        """
        term, size = self._term, max(self._term.grid.shape)
        radii = (energy(group.k, -1) ** 0.5 * max(term.view.fov_mm) for group in term.encoder.groups)
        rings = [(radius + 0.5).clip(0, size - 1).astype("int64") for radius in radii]
        parts = list(zip(rings, term.weights, self._predicted, term.data, strict=True))
        overlap = sum(scatter(ring, w * (ours.conj() * data).real[0], size) for ring, w, ours, data in parts)
        factors = ratio(overlap, sum(scatter(ring, w * energy(ours, 0), size) for ring, w, ours, _ in parts))
        return [ours * factors[ring] for ring, _, ours, _ in parts]
