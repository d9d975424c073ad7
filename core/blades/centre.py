"""The disc at the centre of k-space that all blades share, and the coarse image that it gives."""

from functools import lru_cache
from typing import Any

import numpy as np

from mocostream.core.arrays import Array, namespace
from mocostream.core.blades.geometry import BladeGeometry
from mocostream.core.fourier import centred, to_image
from mocostream.core.grid import Grid

LARGEST_RADIUS = 16
"""The disc's radius is at most this many lines. Wider blades add little to a coarse image but time."""


@lru_cache(64)
def disc_window(grid: Grid, radius: float, xp: Any) -> Array:
    """Give a round cosine window on the grid's spectrum, which reaches 0 at `radius` cycles/mm."""
    distance = np.hypot(*grid.frequencies()) / radius
    return xp.asarray(np.where(distance < 1, np.cos(np.pi / 2 * distance), 0), np.float32)


class CentralDisc:
    """Coarse images lie in the blade's own frame, on a grid fine enough to take products of them."""

    def __init__(self, blade: BladeGeometry) -> None:
        lines, (across_mm, along_mm) = blade.grid.shape[0], blade.grid.fov_mm
        self.radius = min((lines + 1) // 2, LARGEST_RADIUS) / across_mm
        shape = tuple(4 * int(np.ceil(0.75 * self.radius * fov - 1e-6)) for fov in (across_mm, along_mm))
        self.geometry = BladeGeometry(blade.angle, blade.grid.resized(*shape))

    def window(self, xp: Any) -> Array:
        return disc_window(self.geometry.grid, self.radius, xp)

    def images(self, data: Array) -> Array:
        """Take (channel, line, sample) k-space to coarse (channel, across, along) images."""
        return to_image(centred(data, self.geometry.grid.shape) * self.window(namespace(data)))
