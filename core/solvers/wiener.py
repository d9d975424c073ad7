"""An empirical Wiener filter on the DCT of overlapping blocks, which ends a recovery.

This is BM3D (Dabov et al. 2007) without its search for similar blocks: hard thresholds give a pilot, whose
coefficients set the gains. Total variation takes contrast from fine texture along with the noise. This filter
keeps whatever stands out of the noise, whose spectrum follows from the weights of the samples.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy import fft

from mocostream.core.arrays import Array, along_axes, namespace, phasor, ratio, scatter, scipy_module
from mocostream.core.grid import Grid
from mocostream.core.operators.least_squares import LeastSquares
from mocostream.core.solvers.admm import AdmmState
from mocostream.core.solvers.recovery import Solver

BLOCK = 8
STRIDES = (5, 3, 1)
"""From one tiling to the next, the blocks move this many pixels along z, y and x."""
THRESHOLD = 7.3
"""The pilot keeps coefficients with this many times the noise's variance: BM3D's 2.7 deviations."""
PHASE_PX = 2
"""Without its phase at this scale, the image is mostly real, and stands out of half the noise."""
BINS, MOST_SAMPLES = 32, 2**19
"""The noise's spectrum is summed in this many bins along each axis, over up to this many samples."""
DCT = fft.dct(np.eye(BLOCK), axis=0, norm="ortho")


@dataclass(frozen=True)
class WienerSolver(Solver):
    """The prior only fills the gaps of k-space: the filter, which `strength` also scales, takes the noise."""

    def solve(self, problem: LeastSquares, noise: Array, phase_removed: bool) -> AdmmState:
        state = super().solve(problem, noise, phase_removed)
        if not (self.iterations and self.strength):
            return state
        # The multiplier is what the prior has taken from the samples.
        images, batch = state.image + state.multiplier, problem.batch
        for index in np.ndindex(images.shape[:batch]):
            gains = noise_gains(problem.grid, problem.k[index], problem.weights[index])
            images[index] = wiener_filtered(images[index], gains, self.strength * float(noise[index]))
        return replace(state, image=images)


def noise_gains(grid: Grid, k: Array, weights: Array) -> Array:
    """Give the variance of each DCT coefficient of a block of F^H (weights noise), for noise of variance 1.

    `k` is (*points, axis) in cycles/mm, and `weights` has one value for each point.
    """
    xp, axes = namespace(k), len(grid.shape)
    step = weights.size // MOST_SAMPLES | 1
    k, squares, cells = k.reshape(-1, axes)[::step], weights.reshape(-1)[::step] ** 2 * step, 0
    for axis, spacing in enumerate(grid.spacing_mm):
        cells = cells * BINS + xp.rint(k[:, -1 - axis] * (spacing * BINS)).astype(np.int32) % BINS
    spectrum = scatter(cells, squares, BINS**axes).reshape((BINS,) * axes)
    return along_axes([xp.asarray(abs(fft.fft(DCT, BINS)) ** 2, np.float32)] * axes, spectrum)


def wiener_filtered(image: Array, gains: Array, noise: float) -> Array:
    """Filter a complex image whose blocks' coefficients have noise of variance `gains` x `noise`^2."""
    smooth = scipy_module("ndimage", image).gaussian_filter(image, PHASE_PX)
    phase = phasor(namespace(image).angle(smooth))
    # In units of the noise, squares stay within single precision.
    unit = max(noise * float(gains.mean()) ** 0.5, 1e-6 * float(abs(image).max()), 1e-30)
    image, variances = image * phase.conj() / unit, gains.reshape(-1) * (noise / unit) ** 2 / 2 + 1e-12
    return (_filtered(image.real, variances) + 1j * _filtered(image.imag, variances)) * phase * unit


def _filtered(image: Array, variances: Array) -> Array:
    xp = namespace(image)
    counts = [-(-size // BLOCK) + 1 for size in image.shape]
    margins = [(BLOCK, count * BLOCK - size) for count, size in zip(counts, image.shape, strict=True)]
    padded = xp.pad(image, margins, "symmetric")
    dct, split = xp.asarray(DCT, np.float32), [size for count in counts for size in (count, BLOCK)]
    block, order = (BLOCK,) * image.ndim, (*range(0, 2 * image.ndim, 2), *range(1, 2 * image.ndim, 2))

    def blocks(values: Array, tiling: int) -> Array:
        """Give a view (*counts, *pixels of a block)."""
        firsts = (tiling * stride % BLOCK for stride in STRIDES[-image.ndim :])
        window = tuple(slice(at, at + count * BLOCK) for at, count in zip(firsts, counts, strict=True))
        return values[window].reshape(split).transpose(order)

    def coefficients(values: Array, tiling: int) -> Array:
        return along_axes([dct] * image.ndim, blocks(values, tiling)).reshape(*counts, -1)

    def filtered(pilot: Array | None) -> Array:
        total, shares = xp.zeros_like(padded), xp.zeros(padded.shape, np.float32)
        for tiling in range(BLOCK):
            own = coefficients(padded, tiling)
            power = (own if pilot is None else coefficients(pilot, tiling)) ** 2
            kept = power > THRESHOLD * variances if pilot is None else power / (power + variances)
            kept = kept.astype(np.float32, copy=False)
            # A block counts for less the more noise it keeps.
            share = 1 / (kept**2 @ variances + variances.mean())[..., None]
            back = along_axes([dct.T] * image.ndim, (own * (kept * share)).reshape(*counts, *block))
            blocks(total, tiling)[...] += back
            blocks(shares, tiling)[...] += share.reshape(*counts, *(1,) * image.ndim)
        return ratio(total, shares)

    return filtered(filtered(None))[tuple(slice(BLOCK, BLOCK + size) for size in image.shape)]
