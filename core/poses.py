"""Rigid poses. A pose is (shift x, shift y, rotation) in mm and radians: u goes to R u + shift."""

import numpy as np

from mocostream.core.arrays import Array, namespace, phasor


def turn(vectors: Array, angle: Array) -> Array:
    """Turn (..., 2) vectors from +x toward +y; `angle` broadcasts against (...)."""
    xp = namespace(vectors)
    cos, sin, x, y = xp.cos(angle), xp.sin(angle), vectors[..., 0], vectors[..., 1]
    return xp.stack([cos * x - sin * y, sin * x + cos * y], -1)


def compose(first: np.ndarray, then: np.ndarray) -> np.ndarray:
    """(..., 3) poses that do `first` and then `then`."""
    shift = turn(first[..., :2], then[..., 2]) + then[..., :2]
    return np.concatenate([shift, first[..., 2:] + then[..., 2:]], -1)


def invert(poses: np.ndarray) -> np.ndarray:
    return np.concatenate([-turn(poses[..., :2], -poses[..., 2]), -poses[..., 2:]], -1)


def relative_to(poses: np.ndarray, reference: int) -> np.ndarray:
    """(shot, 3) poses of the object as it lay in shot `reference`."""
    relative = compose(invert(poses[reference]), poses)
    relative[reference] = 0
    return relative


def undo_poses(k: Array, data: Array, poses: np.ndarray) -> tuple[Array, Array]:
    """Where the reference object was sampled, and what it gave there.

    `k` is (shot, *points, 2) in cycles/mm, `data` (shot, *points) and `poses` (shot, 3).
    """
    xp = namespace(k)
    x, y, angle = xp.asarray(poses.T.reshape(3, -1, *(1,) * (k.ndim - 2)), xp.float32)
    return turn(k, -angle), data * phasor((2 * np.pi * x) * k[..., 0] + (2 * np.pi * y) * k[..., 1])


def displacement_mm(poses: np.ndarray, radius_mm: float) -> np.ndarray:
    """(shot,) root-mean-square distance that the tissue of a centred disc has moved."""
    return np.sqrt((poses[:, :2] ** 2).sum(1) + (1 - np.cos(poses[:, 2])) * radius_mm**2)
