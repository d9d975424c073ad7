"""The classic PROPELLER correction (Pipe 1999): correlate each blade's central disc with the mean of all."""

import numpy as np

from mocostream.core.arrays import Array, energy, namespace, to_host
from mocostream.core.fourier import centred, to_image, to_kspace
from mocostream.core.grid import Grid
from mocostream.core.motion.rigid.lattice import Lattice, cheapest, vertex
from mocostream.core.operators.least_squares import LeastSquares
from mocostream.core.operators.sampling import sampling
from mocostream.core.poses import relative_to, turn, undo_poses

ROTATIONS = Lattice(0, 0, np.radians(1), 30)
SHIFT_STEPS = 40
SHIFT_RANGE = 0.2
"""This is a share of the field of view."""
ROUNDS = 3
"""The first matches the first blade; the others match the mean of the corrected blades."""


def correlate_discs(data: Array, angles: np.ndarray, fov_mm: float) -> np.ndarray:
    """Give (shot, 3) poses of single-channel blades (shot, line, sample) read out along `angles`."""
    xp, (shots, lines, _) = namespace(data), data.shape

    def disc(spectra: Array, grid: Grid) -> tuple[Array, Array]:
        k = np.moveaxis(grid.frequencies(), 0, -1).reshape(-1, 2)
        inside = np.flatnonzero(np.sqrt(energy(k, -1)) * fov_mm <= (lines - 1) // 2)
        samples = centred(spectra, grid.shape).reshape(shots, -1)[:, xp.asarray(inside)]
        return xp.asarray(turn(k[inside], angles[:, None]), xp.float32), samples

    # A shift leaves the magnitude of k-space alone, so rotations come first. That magnitude needs samples
    # twice as dense as the data's, and its centre says nothing about them.
    dense = Grid((2 * lines + 8,) * 2, (2 * fov_mm,) * 2)
    finer = to_kspace(centred(to_image(data), (2 * lines, 2 * data.shape[2])))
    k, magnitudes = disc(xp.abs(finer), dense)
    poses = _match(
        k, (magnitudes * energy(k, -1)).astype(xp.complex64), dense, ROTATIONS, np.zeros((shots, 3))
    )

    grid, shifts = (
        Grid((lines + 6,) * 2, (fov_mm,) * 2),
        Lattice(SHIFT_RANGE * fov_mm / SHIFT_STEPS, SHIFT_STEPS, 0, 0),
    )
    return relative_to(_match(*disc(data, grid), grid, shifts, poses), 0)


def _match(k: Array, samples: Array, grid: Grid, lattice: Lattice, centres: np.ndarray) -> np.ndarray:
    poses, weights = centres.copy(), namespace(k).ones(samples.shape, "float32")
    for count in [1] + [len(poses)] * (ROUNDS - 1):
        rest_k, rest = undo_poses(k[:count], samples[:count], poses[:count])
        mean = LeastSquares(grid, sampling(grid, rest_k), rest[None], rest_k, weights[:count]).rhs[0]
        for shot, centre in enumerate(centres):
            errors = to_host(lattice.errors(mean, grid, k[shot], samples[shot], weights[shot], centre))
            poses[shot] = centre + lattice.offset(vertex(errors, cheapest(errors)))
    return poses
