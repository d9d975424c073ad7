"""Poses that another instrument has recorded, such as a camera."""

import numpy as np
from scipy.spatial.transform import Rotation


def poses_at(times_s: np.ndarray, recorded_s: np.ndarray, recorded: np.ndarray) -> np.ndarray:
    """Interpolate (record, 6) poses, a shift in mm and a rotation vector, to (time, 6).

    Shifts go linearly and rotations along the shortest arc. Beyond its ends the record is held.
    """
    place = np.interp(times_s, recorded_s, np.arange(len(recorded_s)))
    before, after = recorded[np.floor(place).astype(int)], recorded[np.ceil(place).astype(int)]
    share, start = place[:, None] % 1, Rotation.from_rotvec(before[:, 3:])
    arc = (start.inv() * Rotation.from_rotvec(after[:, 3:])).as_rotvec()
    rotation = start * Rotation.from_rotvec(share * arc)
    return np.hstack([(1 - share) * before[:, :3] + share * after[:, :3], rotation.as_rotvec()])


def in_plane(poses: np.ndarray, axes: np.ndarray, centre_mm: np.ndarray) -> np.ndarray:
    """Give the (shot, 3) poses that a slice sees of (shot, 6) poses in space, relative to the first.

    Tissue at u lies at R u + t. The slice's x and y are the rows of `axes` (2, 3), and its centre is at
    `centre_mm` (3,). What leaves the plane is dropped.
    """
    rotations = Rotation.from_rotvec(poses[:, 3:])
    relative = rotations * rotations[0].inv()
    shifts = relative.apply(centre_mm - poses[0, :3]) + poses[:, :3] - centre_mm
    turn = axes @ relative.as_matrix() @ axes.T
    angles = np.arctan2(turn[:, 1, 0] - turn[:, 0, 1], turn[:, 0, 0] + turn[:, 1, 1])
    return np.column_stack([shifts @ axes.T, angles])
