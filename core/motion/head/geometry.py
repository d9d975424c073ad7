"""Poses in three dimensions, and where a slice cuts a head that has one.

A pose is (shift x, y, z, rotation vector x, y, z) in mm and radians: tissue at u lies at R u + shift, where u
counts from the centre of the stack, and z runs along the slices' normal.
"""

from typing import NamedTuple

import numpy as np

from mocostream.core.arrays import Array, namespace


def rotation_matrices(poses: np.ndarray) -> np.ndarray:
    """Return the (..., 3, 3) rotations of (..., 6) poses by Rodrigues' formula, sparing SciPy's slow
    import.
    """
    cross = np.cross(np.eye(3), poses[..., None, 3:])
    half_turns = np.linalg.norm(poses[..., 3:], axis=-1)[..., None, None] / np.pi
    return np.eye(3) + np.sinc(half_turns) * cross + np.sinc(half_turns / 2) ** 2 / 2 * cross @ cross


class SlicePlacement(NamedTuple):
    """The slice meets the head's column (x, y) at the height `middle_mm` + `slope` . (x, y), and shows it at
    `matrix` (x, y) + `shift_mm`. All parts share their leading axes.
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
