"""Rigid poses. A pose is (shift x, shift y, rotation) in mm and radians: u goes to R u + shift."""

from typing import Any

import numpy as np

from mocostream.core.arrays import Array, namespace, phasor
from mocostream.core.grid import Grid


def turn(vectors: Array, angle: Array) -> Array:
    """Turn (..., 2) vectors from +x toward +y; `angle` broadcasts against (...).

    Each component of the result is contiguous, since arithmetic over a last axis of two is slow.
    """
    xp = namespace(vectors)
    cos, sin, x, y = xp.cos(angle), xp.sin(angle), vectors[..., 0], vectors[..., 1]
    turned = xp.stack([cos * x - sin * y, sin * x + cos * y])
    return turned.transpose(*range(1, turned.ndim), 0)


def compose(first: np.ndarray, then: np.ndarray) -> np.ndarray:
    """Give the (..., 3) poses that do `first` and then `then`."""
    shift = turn(first[..., :2], then[..., 2]) + then[..., :2]
    return np.concatenate([shift, first[..., 2:] + then[..., 2:]], -1)


def invert(poses: np.ndarray) -> np.ndarray:
    return np.concatenate([-turn(poses[..., :2], -poses[..., 2]), -poses[..., 2:]], -1)


def relative_to(poses: np.ndarray, reference: int) -> np.ndarray:
    """Give the (shot, 3) poses of the object as it lay in shot `reference`."""
    relative = compose(invert(poses[reference]), poses)
    relative[reference] = 0
    return relative


def undo_poses(k: Array, data: Array, poses: np.ndarray) -> tuple[Array, Array]:
    """Give where the reference object was sampled, and what it gave there.

    `poses` is (*shots, 3), `k` (*shots, *points, 2) in cycles/mm, and `data` (*shots, *points).
    """
    xp, shape = namespace(k), poses.shape[:-1] + (1,) * (k.ndim - poses.ndim)
    x, y, angle = xp.asarray(np.moveaxis(poses, -1, 0).reshape(3, *shape), xp.float32)
    return turn(k, -angle), data * phasor((2 * np.pi * x) * k[..., 0] + (2 * np.pi * y) * k[..., 1])


def displacement_mm(poses: np.ndarray, radius_mm: float) -> np.ndarray:
    """Give for (..., 3) poses the root-mean-square distance that the tissue of a centred disc has moved."""
    return np.sqrt((poses[..., :2] ** 2).sum(-1) + (1 - np.cos(poses[..., 2])) * radius_mm**2)


def pose_fields(poses: np.ndarray, grid: Grid, xp: Any = np) -> Array:
    """Give the (shot, axis, *grid.shape) displacements in mm that (shot, 3) poses make."""
    places = grid.positions(xp)
    x, y, angle = xp.asarray(poses.T.reshape(3, -1, *(1,) * len(grid.shape)), xp.float32)
    moved = turn(xp.moveaxis(places[:2], 0, -1), angle)
    parts = [moved[..., 0] + x - places[0], moved[..., 1] + y - places[1]]
    return xp.stack(parts + [0 * parts[0]] * (len(places) - 2), 1)
