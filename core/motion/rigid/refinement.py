"""Poses to a small fraction of a pixel: Gauss-Newton on the poses and a coarse image together."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from math import prod

import numpy as np
from scipy.fft import next_fast_len

from mocostream.core.arrays import Array, energy, namespace, ratio, to_host
from mocostream.core.fourier import resample
from mocostream.core.grid import Grid
from mocostream.core.operators.density import density_compensation
from mocostream.core.operators.sampling import OffGridSampling
from mocostream.core.poses import compose, displacement_mm, invert, undo_poses
from mocostream.core.solvers.cg import conjugate_gradients

MARGIN = 4
"""Steps of k-space that the coarse image has beyond the samples, to follow them up to their edge."""
NUFFT_TOLERANCE = 2e-3
"""Its errors differ from sample to sample, so they cancel in a pose."""
CG_STEPS = 5
SETTLED_PX = 0.1
"""After a step this small, the error that remains is a small fraction of it."""
OUTLIER = 2.0
"""A blade loses weight once its residual is this many times the typical one."""
MODEL_ERROR = 0.02
"""A relative residual below this never counts against a blade."""


@dataclass(frozen=True)
class Blades:
    """Single-channel blades of one size. Arrays are (shot, line, sample[, 2])."""

    k: Array
    data: Array
    measured: Array
    fov_mm: float


@dataclass(frozen=True)
class Estimate:
    """The poses are those of `image`, which may have drifted a little from any one shot."""

    poses: np.ndarray
    """(shot, 3)"""
    weights: np.ndarray
    """(shot,)"""
    gains: np.ndarray
    """(line,) common to all shots"""
    image: Array = None

    def following(self, before: np.ndarray, now: np.ndarray) -> "Estimate":
        """Take over the poses that a tracker has added or revised, at full weight."""
        kept = np.flatnonzero((now[: len(before)] == before).all(1))
        poses, weights = now.copy(), np.ones(len(now))
        poses[kept], weights[kept] = self.poses[kept], self.weights[kept]
        return replace(self, poses=poses, weights=weights)


def gauss_newton(blades: Blades, estimate: Estimate, radius: float, cg_steps: int) -> Estimate:
    """One Gauss-Newton step on the samples within `radius` steps of the centre of k-space.

    Each blade's pose and brightness are projected out of the linearised problem, so that conjugate
    gradients find the image that the best poses would give, and the poses follow from it.
    """
    xp, (_, lines, samples) = namespace(blades.data), blades.data.shape
    kept = slice(max(samples // 2 - int(radius), 0), samples // 2 + int(radius) + 1)
    k, data = undo_poses(blades.k[:, :, kept], blades.data[:, :, kept], estimate.poses)
    data = data / xp.asarray(estimate.gains[:, None], xp.float32)
    distance = xp.sqrt(energy(k, -1)) * blades.fov_mm
    usable = blades.measured[:, :, kept] * (distance <= radius)

    size = 2 * next_fast_len(int(radius) + MARGIN, real=True)
    grid = Grid((size, size), (blades.fov_mm,) * 2)
    trust = xp.asarray(estimate.weights[:, None, None], xp.float32)
    weights = density_compensation(grid, k, usable * trust)
    sampling, scaled = OffGridSampling(grid, k, NUFFT_TOLERANCE), weights / prod(grid.shape)

    if estimate.image is None:
        image = sampling.adjoint(scaled * data)
        image += sampling.adjoint(scaled * (data - sampling.forward(image)))
    else:
        image = estimate.image
        if image.shape != grid.shape:
            image = resample(image, grid.shape) * (image.size / size**2)
            image += sampling.adjoint(scaled * (data - sampling.forward(image)))

    predicted, *moments = sampling.forward(xp.concatenate([image[None], image * grid.positions(xp)]))
    turning = k[..., 1] * moments[0] - k[..., 0] * moments[1]
    columns = xp.stack([k[..., 0] * predicted, k[..., 1] * predicted, turning], 1) * (-2j * np.pi)
    fit = _ShotwiseFit(xp.concatenate([columns, predicted[:, None]], 1), weights)

    def normal(change: Array) -> Array:
        return sampling.adjoint(scaled * fit.remainder(sampling.forward(change)))

    residual = data - predicted
    gradient = sampling.adjoint(scaled * fit.remainder(residual))
    change, _ = conjugate_gradients(normal, xp.zeros_like(image), gradient, cg_steps)
    residual -= sampling.forward(change)
    steps = to_host(fit.coefficients(residual))[:, :3].astype(float)
    residual = fit.remainder(residual)

    shared = usable * (distance <= lines / 2 + 2) * distance
    return Estimate(
        compose(steps, estimate.poses),
        _blade_weights(
            to_host((shared * xp.abs(residual) ** 2).sum((1, 2))),
            to_host((shared * xp.abs(predicted) ** 2).sum((1, 2))),
        ),
        estimate.gains * _line_gains(predicted, residual, weights * (1 - weights.clip(0, 1))),
        image + change,
    )


def refine(blades: Blades, estimate: Estimate, radii: Sequence[float], rounds: int) -> Estimate:
    """One step at each radius, and up to `rounds` at the last, until the poses have settled."""
    pixel_mm = blades.fov_mm / blades.data.shape[-1]
    for radius in radii[:-1]:
        estimate = gauss_newton(blades, estimate, radius, CG_STEPS - 2)
    for _ in range(rounds):
        before, estimate = estimate, gauss_newton(blades, estimate, radii[-1], CG_STEPS)
        step = displacement_mm(compose(invert(before.poses), estimate.poses), blades.fov_mm / 2)
        if (step * estimate.weights).max() < SETTLED_PX * pixel_mm:
            break
    return estimate


class _ShotwiseFit:
    """Weighted least squares with real coefficients, each shot by itself.

    `columns` is (shot, column, line, sample) and `weights` (shot, line, sample).
    """

    def __init__(self, columns: Array, weights: Array) -> None:
        xp = namespace(columns)
        self._columns = columns.reshape(*columns.shape[:2], -1).view(xp.float32)
        weighted = (columns * weights[:, None]).reshape(*columns.shape[:2], -1).view(xp.float32)
        gram = (weighted @ self._columns.transpose(0, 2, 1)).astype(xp.float64)
        diagonal = xp.eye(columns.shape[1])
        inverse = xp.linalg.inv(gram + diagonal * (1e-6 * gram + 1e-30))
        self._solve = inverse.astype(xp.float32) @ weighted

    def coefficients(self, samples: Array) -> Array:
        """(shot, column)"""
        pairs = samples.reshape(len(samples), -1).view("float32")
        return (self._solve @ pairs[:, :, None])[:, :, 0]

    def remainder(self, samples: Array) -> Array:
        """What the columns cannot explain."""
        explained = self.coefficients(samples)[:, None] @ self._columns
        return samples - explained.view("complex64").reshape(samples.shape)


def _blade_weights(residual_energy: np.ndarray, signal_energy: np.ndarray) -> np.ndarray:
    relative = np.sqrt(ratio(residual_energy.astype(float), signal_energy.astype(float)))
    tolerated = max(OUTLIER * float(np.median(relative)), MODEL_ERROR)
    return (tolerated / np.maximum(relative, tolerated)) ** 2


def _line_gains(predicted: Array, residual: Array, weights: Array) -> np.ndarray:
    """(line,) how much stronger each line is than the image predicts, 1 at the centre."""
    excess = to_host((weights * (predicted.conj() * residual).real).sum((0, 2)))
    power = to_host((weights * (predicted.real**2 + predicted.imag**2)).sum((0, 2)))
    gains = (1 + ratio(excess, power)).clip(0.5, 2)
    return gains / gains[len(gains) // 2]
