"""Undersampled scans of a given image, zero-filled as a chain does it, for training and benchmarks.

A scan has `matrix` pixels a side. An image may have fewer, and then shows the centre of that k-space.
"""

from functools import lru_cache
from typing import Literal

import numpy as np

from mocostream.core.arrays import phasor
from mocostream.core.fourier import centred
from mocostream.core.grid import Grid
from mocostream.core.operators.sampling import sampling
from mocostream.core.operators.zero_filling import within_nyquist, zero_filled
from mocostream.core.poses import turn
from mocostream.core.simulation.protocol import Protocol
from mocostream.core.simulation.textures import complex_noise, smooth_noise

Pattern = Literal["blades", "radial", "cartesian", "poisson"]
MASKS = 3
"""Poisson-disc masks are slow to draw, so there are this many an acceleration, each in eight orientations."""


@lru_cache(maxsize=256)
def poisson_disc(matrix: int, acceleration: int, seed: int) -> np.ndarray:
    """Draw a variable-density mask (matrix, matrix) by throwing darts (Cook, ACM TOG 5:51, 1986).

    The centre is sampled fully, and each dart is kept unless it falls within the disc of an earlier one.
    """
    rng, from_centre = np.random.default_rng(seed), np.hypot(*np.indices((matrix, matrix)) - matrix // 2)
    density = np.where(from_centre <= 2, 1e9, 1 / (1 + (from_centre / (0.05 * matrix)) ** 2))
    for _ in range(30):
        density = (density / (acceleration * density.clip(max=1).mean())).clip(max=1e9)
    density = density.clip(max=1)
    radius = np.sqrt(0.45 / density)
    reach = int(radius.max()) + 1
    distance = np.hypot(*np.indices((2 * reach + 1,) * 2) - reach)
    free = np.ones((matrix + 2 * reach,) * 2, bool)
    mask = density >= 1
    wanted = round(matrix**2 / acceleration) - mask.sum()
    order = np.argsort(rng.exponential(size=mask.size) / density.ravel())
    for y, x in zip(*(each.tolist() for each in np.unravel_index(order, mask.shape)), strict=True):
        if wanted > 0 and free[y + reach, x + reach] and not mask[y, x]:
            mask[y, x], wanted = True, wanted - 1
            free[y : y + 2 * reach + 1, x : x + 2 * reach + 1] &= distance >= radius[y, x]
    return mask


def _trajectory(
    grid: Grid, pattern: Pattern, acceleration: float, matrix: int, rng: np.random.Generator
) -> np.ndarray:
    """Draw the positions (sample, axis) of one shot, within the k-space of a grid whose view is 1 wide."""
    if pattern == "poisson":
        mask = poisson_disc(matrix, round(acceleration), int(rng.integers(MASKS)))
        for axis in (0, 1):
            mask = np.roll(np.flip(mask, axis), 1 - matrix % 2, axis) if rng.random() < 0.5 else mask
        mask = centred(mask.T if rng.random() < 0.5 else mask, grid.shape[:2])
        return np.moveaxis(grid.frequencies(), 0, -1)[mask].reshape(-1, len(grid.shape))
    lines = round(matrix / acceleration * (np.pi / 2 if pattern == "radial" else 1))
    protocol = Protocol(matrix=matrix, fov_mm=1, sampling=pattern, shots=1, lines=lines, oversampling=1)
    k = protocol.trajectory(rng)
    if pattern == "cartesian":
        return k[within_nyquist(grid, k + 0.25)]  # The raster ends one step short of the Nyquist limit.
    k = turn(k, np.float32(rng.uniform(0, np.pi)))
    if len(grid.shape) == 3:
        planes = grid.frequencies()[2, :, :1, :1]
        k = np.stack(np.broadcast_arrays(*np.moveaxis(k, -1, 0), planes), -1)
    return k[within_nyquist(grid, k)]


def undersampled(
    image: np.ndarray,
    pattern: Pattern,
    acceleration: float,
    matrix: int,
    rng: np.random.Generator,
    maps: np.ndarray | None = None,
) -> tuple[np.ndarray, np.ndarray]:
    """Return the zero-filled `image` ([z,] y, x) from 1 / `acceleration` of the samples, and its transfer.

    Volumes take "poisson", which is read out along x, or "radial", which is a stack of stars. With `maps`
    (coil, [z,] y, x), the coils are sampled and combined, which weakens the aliasing.
    """
    grid = Grid(image.shape, (1,) * image.ndim)
    k = _trajectory(grid, pattern, acceleration, matrix, rng)
    data = sampling(grid, k).forward(image[None] if maps is None else maps * image)
    return zero_filled(grid, k, data, np.ones(len(k), np.float32), maps)


def blade_transfers(shape: tuple[int, ...], angles: np.ndarray, width: float) -> np.ndarray:
    """Return the transfer functions (blade, y, x) of blades whose `width` is a share of their length."""
    side = max(shape)
    blade = np.moveaxis(Grid((round(width * side), side), (side, side)).frequencies(), 0, -1)
    ones = np.ones(blade.shape[:2], np.float32)
    turned = (turn(blade, angle) for angle in angles.astype(np.float32))
    return np.stack([zero_filled(Grid(shape, shape), k, ones[None], ones, None)[1] for k in turned])


def random_maps(rng: np.random.Generator, coils: int, shape: tuple[int, ...]) -> np.ndarray:
    """Draw smooth coil sensitivities (coil, *shape) whose root sum of squares is 1."""
    real, imaginary = smooth_noise(rng, 2 * coils, shape, rng.uniform(0.25, 0.6)).reshape(2, coils, *shape)
    maps = real + 1j * imaginary
    return maps / np.linalg.norm(maps, axis=0)


def received(images: np.ndarray, snr: float, rng: np.random.Generator) -> np.ndarray:
    """Give `images` (image, [z,] y, x) the smooth shading and phase of one coil, and noise."""
    shading, phase = smooth_noise(rng, 2, images.shape[1:], 0.6)
    images = images * (np.exp(rng.uniform(0, 0.4) * shading) * phasor(rng.uniform(0, 1) * phase))
    noise = complex_noise(rng, *images.shape)
    brightness = (abs(images) ** 2).sum() / abs(images).sum()
    return images + noise * np.float32(brightness / snr / np.sqrt(2))
