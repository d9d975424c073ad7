"""What the residuals of a fit say about how far its samples are to be trusted."""

from math import prod

import numpy as np

from mocostream.core.arrays import Array, energy, scipy_module, to_host
from mocostream.core.motion.dense.data_term import DataTerm

LEAST_ERROR = 0.01
"""Relative to the tissue: no model is better than this, however clean the samples."""
STRAY_MISFIT = 3
"""A shot counts fully until its squared misfit is this many times the median."""
LOCAL_SHARE = 0.3
"""Of a blade's length. Misfit within so short a stretch is local, and does not make the blade a stray."""


class Residuals:
    def __init__(self, level: DataTerm, template: Array, lattices: Array) -> None:
        xp, self._level = level.xp, level
        self._predicted = level.predicted(template, lattices)
        parts = zip(self._predicted, level.data, level.weights, strict=True)
        self._residuals = [(ours - data) * xp.sqrt(weights) for ours, data, weights in parts]
        squares = to_host(xp.stack([energy(each) / len(each) for each in self._residuals])).astype(float)
        self._counts = to_host(xp.stack([weights.sum() for weights in level.weights])).clip(1e-9)
        self._floor = LEAST_ERROR**2 * prod(level.view.shape)
        self.variance = float(squares.sum() / self._counts.sum())
        """Of a sample's residual."""

    def shot_weights(self) -> np.ndarray:
        """(shot,) from 0 to 1 for blades. A heart or a vessel that disagrees does not lower it."""
        xp, fft = self._level.xp, scipy_module("fft", self._residuals[0])
        along = xp.stack([energy(fft.fft(each[0]), 0) for each in self._residuals])
        misfits = np.quantile(to_host(along), 1 - LOCAL_SHARE, axis=1) / self._counts + self._floor
        return (STRAY_MISFIT * np.median(misfits) / misfits).clip(max=1) ** 2

    def local_weights(self, shot_weights: np.ndarray, tolerance: float) -> list[Array]:
        """(line, sample) for each blade, over its own coarse image in the FFT's order."""
        fft, ndimage = (scipy_module(name, self._residuals[0]) for name in ("fft", "ndimage"))
        weights = []
        for residual, count, weight in zip(self._residuals, self._counts, shot_weights, strict=True):
            widths = (0.7, residual.shape[-1] / 40)
            local = ndimage.gaussian_filter(energy(fft.ifft2(residual), 0), widths, mode="wrap")
            usual = float((self.variance + self._floor) * count) / local.size**2
            weights.append(float(weight) / (1 + local / (tolerance * usual)))
        return weights

    def line_gains(self) -> np.ndarray:
        """(line,) by which each line exceeds the others, in blades of equal width."""
        parts = list(zip(self._predicted, self._level.encodings, self._level.weights, strict=True))
        cross = sum((weights * (ours.conj() * each.data).real[0]).sum(1) for ours, each, weights in parts)
        power = sum((weights * energy(ours, 0)).sum(1) for ours, _, weights in parts)
        cross, power = to_host(cross).astype(float), to_host(power).astype(float)
        regularisation = 0.01 * np.median(power) + 1e-30
        return (
            (cross * power.sum() / max(cross.sum(), 1e-30) + regularisation) / (power + regularisation)
        ).clip(0.3, 3)
