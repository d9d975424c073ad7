"""A generated head in three dimensions, made of tissues. Every seed gives another one.

Lengths are in mm for a field of view of 240 mm: x runs to the left, y to the back and z upward from the
level of the ventricles. The top of the head is near z = 80.
"""

from collections.abc import Sequence

import numpy as np

from mocostream.core.arrays import along_axes
from mocostream.core.simulation.tissues import FAT, FLUID, GREY, MUSCLE, TISSUES, WHITE

VIEW_MM = 240
_TEXTURE_REACH_MM = 130


class _Texture:
    """This is smooth noise of variance 1 that can be read at any place: white noise under a Gaussian."""

    def __init__(self, rng: np.random.Generator, width_mm: float) -> None:
        self._width_mm = width_mm
        self._nodes = np.arange(-_TEXTURE_REACH_MM, _TEXTURE_REACH_MM + width_mm, 1.25 * width_mm)
        self._white = rng.standard_normal((len(self._nodes),) * 3, np.float32)

    def plane(self, z: float, across: np.ndarray) -> np.ndarray:
        """Return the (y, x) values at the height z, where x and y both take the values `across`."""
        upright, level = self._blur(np.array([z])), self._blur(across)
        return along_axes([upright, level, level], self._white)[0]

    def _blur(self, places: np.ndarray) -> np.ndarray:
        distances = (places.clip(self._nodes[0], self._nodes[-1])[:, None] - self._nodes) / self._width_mm
        weights = np.exp(-(distances**2) / 2) * (np.abs(distances) < 5)
        return (weights / np.linalg.norm(weights, axis=1, keepdims=True)).astype(np.float32)


class Head:
    """A head has scalp, fat, skull, fluid, a folded cortex, deep nuclei, ventricles, eyes and a lesion."""

    def __init__(self, rng: np.random.Generator) -> None:
        self._half_axes = rng.uniform((74, 90, 78), (82, 98, 86)).tolist()
        self._fat_mm, self._ventricles, self._sulci = rng.uniform((3, 0.8, 0.07), (6, 1.4, 0.16)).tolist()
        self._lesion = (rng.uniform((22, -35, 0), (30, 35, 20)) * (rng.choice([-1, 1]), 1, 1)).tolist()
        self._textures = [_Texture(rng, width_mm) for width_mm in (20, 20, 4.2, 3.5)]

    def plane(self, z: float, size: int) -> tuple[np.ndarray, np.ndarray]:
        """Return the (tissue, y, x) shares of the tissues at the height z, and the (y, x) share of brain."""
        across = (np.arange(size, dtype=np.float32) - size // 2) * (VIEW_MM / size)
        sway, bulge, folds, grain = (texture.plane(z, across) for texture in self._textures)
        x, y = across + 1.2 * sway, across[:, None] + 1.2 * bulge
        shares, edge_mm = np.zeros((len(TISSUES), size, size), np.float32), max(VIEW_MM / size, 1)

        def inside(depth: np.ndarray) -> np.ndarray:
            return (0.5 + depth / edge_mm).clip(0, 1)

        def paint(depth: np.ndarray, mixture: dict[int, float | np.ndarray]) -> None:
            if depth.max() > -edge_mm:
                cover = inside(depth)
                shares[:] *= 1 - cover
                for tissue, share in mixture.items():
                    shares[tissue] += cover * share

        def ellipsoid(centre: Sequence[float], half_axes: Sequence[float], slant: float = 0) -> np.ndarray:
            """Return roughly the depth inside a pair of ellipsoids, which mirror each other in x."""
            offsets = np.abs(x) - centre[0] - slant * (y - centre[1]), y - centre[1], z - centre[2]
            squares = sum((offset / half) ** 2 for offset, half in zip(offsets, half_axes, strict=True))
            return (1 - np.sqrt(squares)) * min(half_axes)

        width, length, height = self._half_axes
        skin = ellipsoid([0, 0, 0], [width, length, height if z > 0 else 2.2 * height]) + 0.05 * y * (
            np.abs(x) / width
        )
        marbling = (0.85 + 0.12 * grain).clip(0, 1)
        paint(skin, {MUSCLE: 0.9})
        paint(skin - 1.5, {FAT: marbling, MUSCLE: 1 - marbling})
        scalp = skin - 1.5 - self._fat_mm * (1 + 0.2 * bulge)
        paint(scalp, {MUSCLE: 0.9, FAT: 0.1 * inside(grain - 1)})
        vault = np.minimum(skin - 7.5, z + 50 + 0.3 * y)
        paint(vault, {MUSCLE: 0.05, FAT: 0.3 * inside(0.9 + 0.6 * grain - np.abs(vault - 2.5))})
        paint(ellipsoid([30, -58, -42], [16, 22, 14]), {FAT: marbling})
        paint(ellipsoid([31, -66, -42], [11, 11, 11]), {FLUID: 1})

        cavity = vault - 5
        paint(cavity, {FLUID: 1})
        sulcus = 6 * (np.abs(folds) - self._sulci) + 0.5 * (cavity - 20).clip(0)
        fissure = np.abs(x) - 0.7 + 0.5 * ellipsoid([0, 0, -5], [45, 45, 32]).clip(0)
        cortex = np.minimum(cavity - 2, np.minimum(sulcus, fissure))
        paint(cortex, {GREY: 1})
        greyness = (0.08 + 0.05 * grain).clip(0, 1)
        paint(cortex - 3, {WHITE: 1 - greyness, GREY: greyness})
        paint(ellipsoid([24, -8, -6], [6, 16, 11], 0.25), {GREY: 0.8, WHITE: 0.2})
        paint(ellipsoid([10, 12, -5], [8, 13, 9]), {GREY: 0.6, WHITE: 0.4})
        for centre, half_axes, slant in (
            ([8, -18, 5], [4, 15, 8], -0.3),
            ([9, 4, 14], [5, 24, 5], 0.15),
            ([20, 30, 3], [4, 13, 10], 0.4),
            ([0, 2, -8], [1.8, 12, 8], 0),
        ):
            paint(ellipsoid(centre, [self._ventricles * half for half in half_axes], slant), {FLUID: 1})
        away = np.sqrt(sum((axis - at) ** 2 for axis, at in zip((x, y, z), self._lesion, strict=True)))
        paint(3.5 - away, {GREY: 0.75, FLUID: 0.25})
        return shares, inside(cavity - 1)
