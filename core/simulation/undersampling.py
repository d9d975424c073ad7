"""Zero-filled images as undersampled scans give them, with their transfer of k-space.

A scan has `matrix` pixels a side. Images may have fewer, and then show the centre of its k-space.
"""

from functools import lru_cache
from typing import Literal

import numpy as np

from mocostream.core.arrays import phasor
from mocostream.core.fourier import centred, to_image, to_kspace
from mocostream.core.operators.nufft import Nufft
from mocostream.core.simulation.protocol import GOLDEN_ANGLE
from mocostream.core.simulation.textures import smooth_noise

Pattern = Literal["blade", "radial", "poisson", "lines"]
MASKS = 3
"""Poisson-disc masks are slow to draw, so there are this many an acceleration, each in eight orientations."""


def _density(radius: np.ndarray, acceleration: float, matrix: int) -> np.ndarray:
    """The chance of each sample: 1 at the centre, falling outward, and 1 / acceleration on average."""
    shape = np.where(radius <= 2, 1e9, 1 / (1 + (radius / (0.05 * matrix)) ** 2))
    for _ in range(30):
        shape = shape / (acceleration * shape.clip(max=1).mean())
    return shape.clip(max=1)


@lru_cache(maxsize=256)
def poisson_disc(matrix: int, acceleration: int, seed: int) -> np.ndarray:
    """A variable-density mask (matrix, matrix): each dart is kept if no earlier one lies within its disc."""
    rng = np.random.default_rng(seed)
    density = _density(np.hypot(*np.indices((matrix, matrix)) - matrix // 2), acceleration, matrix)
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


def _mask(pattern: Pattern, acceleration: float, matrix: int, rng: np.random.Generator) -> np.ndarray:
    if pattern == "lines":
        density = _density(abs(np.arange(matrix) - matrix // 2), acceleration, matrix)
        mask = np.zeros((matrix, matrix), bool)
        mask[np.argsort(rng.random(matrix) / density - (density >= 1))[: round(matrix / acceleration)]] = True
        return mask
    mask = poisson_disc(matrix, round(acceleration), int(rng.integers(MASKS)))
    for axis in (0, 1):
        mask = np.roll(np.flip(mask, axis), 1 - matrix % 2, axis) if rng.random() < 0.5 else mask
    return mask.T if rng.random() < 0.5 else mask


def blade_transfers(shape: tuple[int, ...], angles: np.ndarray, width: float) -> np.ndarray:
    """(blade, y, x) strips through the centre of k-space; `width` is a share of their length."""
    y, x = np.ix_(*((np.arange(side) - side // 2) / side for side in shape))
    across = abs(y * np.cos(angles)[:, None, None] - x * np.sin(angles)[:, None, None])
    return (max(shape) * (width / 2 - across) + 0.5).clip(0, 1).astype(np.float32)


def _lines(angles: np.ndarray, across: np.ndarray, side: int) -> np.ndarray:
    """(line, sample, 2) k in cycles a view."""
    k = (np.arange(side) - side // 2 + 1j * across[:, None]) * np.exp(1j * angles)[:, None]
    return np.stack([k.real, k.imag], -1)


def zero_filled(
    image: np.ndarray,
    pattern: Pattern,
    acceleration: float,
    matrix: int,
    rng: np.random.Generator,
    maps: np.ndarray | None = None,
) -> tuple[np.ndarray, np.ndarray]:
    """`image` ([z,] y, x) from 1 / `acceleration` of the samples, and its transfer. In 3D, x is read out.

    With `maps` (coil, [z,] y, x), coils are sampled and combined, which weakens the aliasing.
    """
    maps = np.ones((1,) * (image.ndim + 1), np.float32) if maps is None else maps
    side = len(image)
    if pattern in ("poisson", "lines"):
        mask = centred(_mask(pattern, acceleration, matrix, rng), image.shape[:2])
        transfer = np.broadcast_to(mask.reshape(mask.shape + (1,) * (image.ndim - 2)), image.shape)
        axes = tuple(range(-image.ndim, 0))
        by_coil = to_image(to_kspace(maps * image, axes) * transfer, axes)
        return (maps.conj() * by_coil).sum(0), transfer.astype(np.float32)
    first = rng.uniform(0, np.pi)
    if pattern == "blade":
        lines = min(side, round(matrix / acceleration))
        k = _lines(np.full(lines, first), np.arange(lines) - lines // 2, side)
        area = np.ones(k.shape[:-1])
    else:
        spokes = round(np.pi / 2 * matrix / acceleration)
        k = _lines(first + GOLDEN_ANGLE * np.arange(spokes), np.zeros(spokes), side)
        area = np.pi / spokes * np.hypot(k[..., 0], k[..., 1]).clip(0.25)
    weights = (area * (abs(k).max(-1) <= side / 2) / image.size).astype(np.float32)
    nufft = Nufft(image.shape, k / side, tolerance=3e-3)
    by_coil = nufft.adjoint(weights * nufft.forward(maps * image))
    return (maps.conj() * by_coil).sum(0), to_kspace(nufft.adjoint(weights)).real


def received(images: np.ndarray, snr: float, rng: np.random.Generator) -> np.ndarray:
    """`images` (image, [z,] y, x) under one coil's smooth shading and phase, with noise."""
    shading, phase = smooth_noise(rng, 2, images.shape[1:], 0.6)
    images = images * (np.exp(rng.uniform(0, 0.4) * shading) * phasor(rng.uniform(0, 1) * phase))
    noise = rng.standard_normal((*images.shape, 2), np.float32).view(np.complex64)[..., 0]
    brightness = (abs(images) ** 2).sum() / abs(images).sum()
    return images + noise * np.float32(brightness / snr / np.sqrt(2))
