"""The classic PROPELLER correction (Pipe 1999): correlate each blade's central disc with the mean of all."""

import numpy as np

from mocostream.core.arrays import Array, energy, namespace, ratio, to_host
from mocostream.core.grid import Grid
from mocostream.core.recovery.problem import Problem
from mocostream.core.recovery.sampling import OffGridSampling
from mocostream.core.rigid.lattice import Lattice, vertex
from mocostream.core.rigid.poses import relative_to, turn, undo_poses

ROTATIONS = np.radians(np.arange(-30.0, 31.0))
SHIFT_STEPS = 40
SHIFT_RANGE = 0.2
"""Of the field of view."""
ROUNDS = 3
"""The mean is blurred by the motion at first, so each search is repeated on the corrected one."""


def correlate_discs(k: Array, data: Array, trust: Array, fov_mm: float) -> tuple[np.ndarray, np.ndarray]:
    """Poses (shot, 3) and weights (shot,) of single-channel blades (shot, line, sample)."""
    xp, (shots, lines, _) = namespace(k), data.shape
    inside = xp.flatnonzero(xp.sqrt(energy(k[0], -1)).ravel() * fov_mm < lines / 2)
    k, data, trust = (each.reshape(shots, -1, *each.shape[3:])[:, inside] for each in (k, data, trust))
    grid, poses = Grid((lines + 6,) * 2, (fov_mm,) * 2), np.zeros((shots, 3))

    def template(samples: Array, count: int) -> Array:
        rest_k, rest = undo_poses(k[:count], samples[:count], poses[:count])
        return Problem(grid, rest_k, rest[None], trust[:count]).rhs

    # A shift leaves the magnitude of k-space alone, so rotations come first. The centre says nothing of them.
    magnitudes = (xp.abs(data) * energy(k, -1)).astype(xp.complex64)
    for count in [1] + [shots] * (ROUNDS - 1):
        mean = template(magnitudes, count)
        for shot in range(shots):
            turned = turn(k[shot], xp.asarray(-ROTATIONS[:, None], xp.float32))
            expected = OffGridSampling(grid, turned).forward(mean).real
            match = to_host(ratio(expected @ magnitudes[shot].real, xp.sqrt(energy(expected, 1))))
            best = int(match[1:-1].argmax()) + 1
            before, here, after = match[best - 1 : best + 2]
            offset = np.clip(ratio((after - before) / 2, 2 * here - before - after), -1, 1)
            poses[shot, 2] = np.interp(best + offset, range(len(ROTATIONS)), ROTATIONS)

    lattice = Lattice(SHIFT_RANGE * fov_mm / SHIFT_STEPS, SHIFT_STEPS, 0, 0)
    disagreement = np.zeros(shots)
    for count in [1] + [shots] * (ROUNDS - 1):
        mean = template(data, count)
        for shot, rotation in enumerate(poses * (0, 0, 1)):
            errors = to_host(lattice.errors(mean, grid, k[shot], data[shot], trust[shot], rotation))
            _, y, x = np.unravel_index(errors.argmin(), errors.shape)
            poses[shot] = rotation + lattice.offset(vertex(errors, (0, int(y), int(x))))
            disagreement[shot] = errors.min()
    agreement = 1 - ratio(disagreement - disagreement.min(), np.ptp(disagreement))
    return relative_to(poses, 0), (0.1 + 0.9 * agreement) ** 2
