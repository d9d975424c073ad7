"""Where the samples of a blade lie."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from mocostream.core.arrays import Array
from mocostream.core.grid import Grid
from mocostream.core.poses import turn


@dataclass(frozen=True)
class BladeGeometry:
    """This is a small Cartesian scan whose readouts run along `angle`, in radians from +x toward +y.

    The blade's k-space is the centred spectrum of `grid`, (line, sample): lines lie 1 / fov_mm[0]
    apart, toward `angle` + 90 degrees, and skipped or lost lines keep their place.
    """

    angle: float
    grid: Grid
    offset: tuple[float, float] = (0.0, 0.0)
    """Sample (lines // 2, samples // 2) lies at this k along and across the readout, within half a step."""

    def k(self, xp: Any = np) -> Array:
        """Give the (line, sample, 2) float32 positions in the image's axes, in cycles/mm."""
        along, across = self.grid.frequencies(xp)
        unturned = xp.stack([along + self.offset[0], across + self.offset[1]], -1)
        return turn(unturned, xp.asarray(self.angle, np.float32))


def uncovered_share(angles: np.ndarray, width: float) -> float:
    """Give the share of the k-space disc that lies between blades of this `width`, in radii of the disc."""
    directions = np.sort(angles % np.pi)
    gaps, radii = np.diff(directions, append=directions[:1] + np.pi)[:, None], np.linspace(0.005, 0.995, 100)
    open_angles = (gaps - 2 * np.arcsin(np.minimum(width / 2 / radii, 1))).clip(0).sum(0)
    return float(open_angles @ radii / (np.pi * radii.sum()))
