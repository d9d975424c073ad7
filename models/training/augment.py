"""Random changes that keep the motion within a series plausible."""

import numpy as np

from mocostream.core.operators.interpolation import LinearInterpolation
from mocostream.core.poses import turn
from mocostream.core.simulation.textures import smooth_noise

SIDE = 128
"""A training image has this many pixels a side, like the finest level of LAPNet."""


def normalised(frames: np.ndarray) -> np.ndarray:
    """Divide each frame (..., y, x) by its own 99th percentile."""
    sample = frames[..., ::2, ::2].reshape(*frames.shape[:-2], 1, -1)
    top = np.maximum(np.quantile(sample, 0.99, -1, keepdims=True), 0.05 * frames.max((-2, -1), keepdims=True))
    return (frames / (top + 1e-30)).astype(np.float32)


def random_view(rng: np.random.Generator, widest: float = 1.0) -> np.ndarray:
    """Draw the 2 x 2 matrix of a flip, a rotation, and a crop to between 0.8 and `widest` of the side."""
    angle, flip = rng.uniform(0, 2 * np.pi), rng.choice([-1, 1])
    return (turn(np.diag([1, flip]), np.float64(angle)).T * rng.uniform(0.8, widest)).astype(np.float32)


def seen_through(
    frames: np.ndarray, view: np.ndarray, rng: np.random.Generator, side: int = SIDE
) -> np.ndarray:
    """Sample `frames` (..., y, x) under `view` and a slight deformation, mirrored beyond their edges.

    An unchanged view shows the central square of `SIDE` pixels; a smaller `side` shows the middle of that.
    """
    offsets = np.indices((side, side), np.float32)[::-1] - side // 2
    size = np.array(frames.shape[:-3:-1], np.float32)[:, None, None]
    position = np.tensordot(view * (size.min() / SIDE), offsets, 1) + size // 2
    position += 0.7 * smooth_noise(rng, 2, (side, side), 4)
    position = size - 1 - abs(position % (2 * size - 2) - (size - 1))
    return LinearInterpolation(position, frames.shape[-2:]).forward(frames)


def recontrasted(frames: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Give normalised `frames` a random gamma."""
    return frames.clip(0) ** np.float32(np.exp(rng.uniform(-0.5, 0.3)))
