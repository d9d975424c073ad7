"""What the lines through the centre of k-space see of the body, as time goes by."""

from dataclasses import dataclass

import numpy as np

from mocostream.core.arrays import Array, energy, namespace, ratio, to_host
from mocostream.core.fourier import to_image
from mocostream.core.grid import Grid

CENTRAL_STEPS = (-1, -0.5, 0, 0.5, 1)
"""A spoke is read at these distances from its centre, in steps of k-space."""
PROFILE_SAMPLES = 64
"""A projection is made from this many samples, which resolve about 1 cm in a body scan."""


@dataclass(frozen=True)
class Centre:
    """This is all that gating keeps of the lines of one shot. The arrays are on the host."""

    angles: np.ndarray
    """Each line runs in this direction within the plane."""
    is_central: np.ndarray
    """Each line does or does not pass through the centre of k-space."""
    magnitudes: np.ndarray
    """They are (central line, feature), and as noisy as a sample."""

    @staticmethod
    def of(grid: Grid, k: Array, data: Array, measured: Array, is_radial: bool) -> "Centre":
        """A Cartesian line gives its projection. That of a spoke turns, so it gives its central samples."""
        xp = namespace(k)
        steps = k * xp.asarray(grid.fov_mm[::-1], np.float32)
        # A delay moves a spoke aside, and the centre may lie between two samples.
        is_central = (energy(steps, -1) + (measured == 0)).min(1) < 0.9**2
        direction = to_host(steps[:, -1, :2] - steps[:, 0, :2])
        steps, readouts = to_host(steps[is_central]), to_host(data[:, is_central]).swapaxes(0, 1)
        angles, is_central = np.arctan2(direction[:, 1], direction[:, 0]), to_host(is_central)
        along = steps[..., 0] * np.cos(angles[is_central, None]) + steps[..., 1] * np.sin(
            angles[is_central, None]
        )
        if not is_central.any():
            return Centre(angles, is_central, np.zeros((0, 0)))
        if not is_radial:
            return Centre(angles, is_central, projections(readouts, int(abs(along[0]).argmin())))
        spacing = (along[:, -1] - along[:, 0]) / (along.shape[1] - 1)
        offsets = ratio(along[..., None] - np.array(CENTRAL_STEPS, np.float32), spacing[:, None, None])
        near, kernel = abs(offsets) < 4, np.zeros_like(offsets)
        kernel[near] = np.sinc(offsets[near]) * np.sinc(offsets[near] / 4)  # Lanczos interpolation
        return Centre(angles, is_central, abs(readouts @ kernel).reshape(len(readouts), -1))


def projections(readouts: np.ndarray, echo: int) -> np.ndarray:
    """Give (readout, feature): coarse projections of (readout, coil, sample), which peak at sample `echo`."""
    near = readouts[..., max(echo - PROFILE_SAMPLES // 2, 0) : echo + PROFILE_SAMPLES // 2]
    window = np.hanning(near.shape[-1] + 2)[1:-1]
    window *= len(window) / np.linalg.norm(window)
    return abs(to_image(near * window, (-1,))).reshape(len(readouts), -1)
