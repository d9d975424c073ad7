"""The pixel grid of an image."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from mocostream.core.arrays import Array


@dataclass(frozen=True)
class Grid:
    """Sizes are in array order, [z,] y, x. Pixel N // 2 is the origin of each axis.

    Vectors (positions, shifts, k) list their components the other way round: x, y[, z].
    """

    shape: tuple[int, ...]
    fov_mm: tuple[float, ...]

    @property
    def spacing_mm(self) -> tuple[float, ...]:
        return tuple(fov / size for fov, size in zip(self.fov_mm, self.shape, strict=True))

    def resized(self, *shape: int) -> "Grid":
        """Give the same field of view at another resolution."""
        return Grid(shape, self.fov_mm)

    def positions(self, xp: Any = np) -> Array:
        """Give (axis, [z,] y, x) float32 pixel centres in mm."""
        axes = [
            (xp.arange(size, dtype=xp.float32) - size // 2) * spacing
            for size, spacing in zip(self.shape, self.spacing_mm, strict=True)
        ]
        return xp.stack(xp.meshgrid(*axes, indexing="ij")[::-1])

    def frequencies(self, xp: Any = np) -> Array:
        """Give (axis, [z,] y, x) float32 k of the centred spectrum, in cycles/mm."""
        return Grid(self.shape, tuple(1 / spacing for spacing in self.spacing_mm)).positions(xp)
