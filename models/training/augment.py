"""Random changes that keep the motion within a series plausible."""

import numpy as np
from scipy import ndimage

from mocostream.core.simulation.textures import smooth_noise

SIDE = 128
"""Pixels along each side of a training image."""


def normalised(frames: np.ndarray) -> np.ndarray:
    """Each frame (..., y, x) over its own 99th percentile."""
    sample = frames[..., ::2, ::2].reshape(*frames.shape[:-2], 1, -1)
    top = np.maximum(np.quantile(sample, 0.99, -1, keepdims=True), 0.05 * frames.max((-2, -1), keepdims=True))
    return (frames / (top + 1e-30)).astype(np.float32)


def random_view(rng: np.random.Generator, widest: float = 1.0) -> np.ndarray:
    """The 2 x 2 matrix of a flip, a turn by any angle, and a crop to between 0.8 and `widest` of the side."""
    angle, flip = rng.uniform(0, 2 * np.pi), rng.choice([-1, 1])
    turn = np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]])
    return (turn * [1, flip] * rng.uniform(0.8, widest)).astype(np.float32)


def seen_through(
    frames: np.ndarray, view: np.ndarray, rng: np.random.Generator, side: int = SIDE
) -> np.ndarray:
    """(..., side, side): `frames` under `view` and a slight deformation, mirrored beyond their edges.

    An unchanged view shows the central square of `SIDE` pixels; a smaller `side` shows the middle of that.
    """
    offsets = np.indices((side, side), np.float32)[::-1] - side // 2
    size = np.array(frames.shape[:-3:-1], np.float32)[:, None, None]
    position = np.tensordot(view * (size.min() / SIDE), offsets, 1) + size // 2
    position += 0.7 * smooth_noise(rng, 2, (side, side), 4)
    position = size - 1 - abs(position % (2 * size - 2) - (size - 1))
    rows = frames.reshape(-1, *frames.shape[-2:])
    seen = [ndimage.map_coordinates(row, position[::-1], order=1) for row in rows]
    return np.reshape(seen, (*frames.shape[:-2], side, side))


def recontrasted(frames: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Normalised `frames` under a random gamma."""
    return frames.clip(0) ** np.float32(np.exp(rng.uniform(-0.5, 0.3)))
