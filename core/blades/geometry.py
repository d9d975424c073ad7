"""Where the samples of a blade lie."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from mocostream.core.arrays import Array
from mocostream.core.grid import Grid


@dataclass(frozen=True)
class BladeGeometry:
    """A small Cartesian scan whose readouts run along `angle`, in radians from +x toward +y.

    The blade's k-space is the centred spectrum of `grid`, (line, sample): lines lie 1 / fov_mm[0]
    apart, toward `angle` + 90 degrees, and skipped or lost lines keep their place.
    """

    angle: float
    grid: Grid
    offset: tuple[float, float] = (0.0, 0.0)
    """k of sample (lines // 2, samples // 2) along and across the readout, within half a step of 0."""

    def k(self, xp: Any = np) -> Array:
        """(line, sample, 2) float32 positions in the image's axes, in cycles/mm."""
        along, across = self.grid.frequencies(xp)
        along, across = along + self.offset[0], across + self.offset[1]
        cos, sin = float(np.cos(self.angle)), float(np.sin(self.angle))
        return xp.stack([cos * along - sin * across, sin * along + cos * across], -1)
