"""Poses in three dimensions, and where a slice cuts a head that has one.

A pose is (shift x, y, z, rotation vector x, y, z) in mm and radians: tissue at u lies at R u + shift, where u
counts from the centre of the stack, and z runs along the slices' normal.
"""

from typing import NamedTuple

import numpy as np

from mocostream.core.arrays import Array, namespace

IN_PLANE = [0, 1, 5]
SPREAD_MM = 60.0
"""The tissue of a slice lies about this far from its middle, so this lever turns a rotation into a length."""


def rotation_matrices(poses: np.ndarray) -> np.ndarray:
    """Return the (..., 3, 3) rotations of (..., 6) poses. Rodrigues' formula spares SciPy's slow import."""
    cross = np.cross(np.eye(3), poses[..., None, 3:])
    half_turns = np.linalg.norm(poses[..., 3:], axis=-1)[..., None, None] / np.pi
    return np.eye(3) + np.sinc(half_turns) * cross + np.sinc(half_turns / 2) ** 2 / 2 * cross @ cross


class SlicePlacement(NamedTuple):
    """This tells where a slice cuts the head. All parts share their leading axes.

    The slice meets the head's column (x, y) at the height `middle_mm` + `slope` . (x, y), and shows it at
    `matrix` (x, y) + `shift_mm`.
    """

    matrix: np.ndarray
    shift_mm: np.ndarray
    middle_mm: np.ndarray
    slope: np.ndarray
    plane_mm: np.ndarray
    """This is the height of the slice in the scanner."""

    def heights_mm(self, positions: Array) -> Array:
        """Return the (..., y, x) heights in the head at (2, y, x) positions."""
        xp = namespace(positions)
        middle, slope = xp.asarray(self.middle_mm, xp.float32), xp.asarray(self.slope, xp.float32)
        return middle[..., None, None] + xp.tensordot(slope, positions, 1)


def placement(poses: np.ndarray, plane_mm: np.ndarray) -> SlicePlacement:
    """Cut a head in (..., 6) poses with the scanner's planes z = `plane_mm` (...)."""
    rotation = rotation_matrices(poses)
    middle = (plane_mm - poses[..., 2]) / rotation[..., 2, 2]
    slope, lean = -rotation[..., 2, :2] / rotation[..., 2, 2:], rotation[..., :2, 2]
    matrix = rotation[..., :2, :2] + lean[..., None] * slope[..., None, :]
    return SlicePlacement(matrix, poses[..., :2] + lean * middle[..., None], middle, slope, plane_mm)


def rotation_vectors(matrices: np.ndarray) -> np.ndarray:
    """Return the (..., 3) vectors of (..., 3, 3) rotations by less than half a turn."""
    sines = (matrices - matrices.swapaxes(-1, -2))[..., [2, 0, 1], [1, 2, 0]] / 2
    angles = np.arctan2(np.linalg.norm(sines, axis=-1), (np.trace(matrices, 0, -2, -1) - 1) / 2)
    return sines / np.sinc(angles / np.pi)[..., None]


def compose(first: np.ndarray, then: np.ndarray) -> np.ndarray:
    """Return the (..., 6) poses that do `first` and then `then`."""
    rotation = rotation_matrices(then)
    shift = (rotation @ first[..., :3, None])[..., 0] + then[..., :3]
    return np.concatenate([shift, rotation_vectors(rotation @ rotation_matrices(first))], -1)


def invert(poses: np.ndarray) -> np.ndarray:
    return np.concatenate(
        [-(poses[..., None, :3] @ rotation_matrices(poses))[..., 0, :], -poses[..., 3:]], -1
    )


def lifted(in_plane: np.ndarray) -> np.ndarray:
    """Return (..., 3) poses in the plane as (..., 6) poses."""
    poses = np.zeros((*in_plane.shape[:-1], 6))
    poses[..., IN_PLANE] = in_plane
    return poses


def in_plane(poses: np.ndarray, plane_mm: np.ndarray) -> np.ndarray:
    """Return the (..., 3) poses with which slices at `plane_mm` seem to move in their plane."""
    place = placement(poses, plane_mm)
    (xx, xy), (yx, yy) = np.moveaxis(place.matrix, (-2, -1), (0, 1))
    return np.concatenate([place.shift_mm, np.arctan2(yx - xy, xx + yy)[..., None]], -1)


def distances_mm(poses: np.ndarray, others: np.ndarray, plane_mm: np.ndarray) -> np.ndarray:
    """Return (...) how far apart two poses put the tissue of a slice, as a root mean square over a head."""
    ring = SPREAD_MM * np.array([[1, 0, 0], [-1, 0, 0], [0, 1, 0], [0, -1, 0]])
    points = ring + plane_mm[..., None, None] * np.array([0, 0, 1])
    moves = points @ (rotation_matrices(poses) - rotation_matrices(others)).swapaxes(-1, -2)
    return np.sqrt(((moves + (poses - others)[..., None, :3]) ** 2).sum(-1).mean(-1))
