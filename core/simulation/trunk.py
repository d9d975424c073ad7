"""A generated trunk in 2D or 3D, whose organs slide along a body wall that stays still."""

from typing import Any

import numpy as np

from mocostream.core.arrays import phasor
from mocostream.core.grid import Grid
from mocostream.core.operators.fields import in_pixels, warp
from mocostream.core.simulation.textures import smooth_noise

MARGIN_MM = 48
"""The organs go on this far beyond the view, so that tissue moves into it."""
HEART_MM = (30, 0, -55)
HEART_RADIUS_MM = 38
"""The heart lies this far to the left, back and feet of the view's centre, and is this large."""
GRAIN = 0.12
"""Real tissue has texture down to the last pixel, which a prior must not wipe out."""
OFFSET_PX = 0.21
"""Read this far between pixels, organs at rest are blurred by interpolation as much as moved ones."""


class Trunk:
    """The trunk on `grid`, with the axis `footward` (0 for x) running from the head to the feet.

    A 2D view is coronal. Widths follow the field of view, and lengths along the trunk are in mm.
    Unless it `slides`, tissue sticks to the wall and is sheared.
    """

    def __init__(self, grid: Grid, footward: int, slides: bool, rng: np.random.Generator) -> None:
        axes, self._footward, self._rng = len(grid.shape), footward, rng
        margins = [0] * axes
        margins[-1 - footward] = round(MARGIN_MM / grid.spacing_mm[-1 - footward])
        shape = tuple(size + 2 * margin for size, margin in zip(grid.shape, margins, strict=True))
        self._grid = Grid(shape, tuple(np.multiply(shape, grid.spacing_mm)))
        self._view: Any = (..., *(slice(m, m + size) for m, size in zip(margins, grid.shape, strict=True)))
        self._soft_mm = max(grid.spacing_mm)

        self._across = across = [axis for axis in range(axes) if axis != footward]
        places = self._grid.positions()
        widths = [0.39 * grid.fov_mm[-1 - axis] for axis in across]
        left = places[across[0]] * np.float32(150 / widths[0])
        back = places[across[1]] * np.float32(110 / widths[1]) if axes == 3 else 0 * left
        self._places = left, back, places[footward]
        inside = (1 - np.hypot(left / 150, back / 110)) * 130 + 1.5 * self._noise(3)

        self._cavity = self._step(inside - 24)[self._view]
        ribs = self._step(inside - 14) * self._step(8 * np.cos(places[footward] / 5 + back / 40) - 3)
        wall = 0.8 * self._step(inside) - self._step(inside - 8) * (0.45 + 0.03 * self._noise(12))
        self._wall = (wall * (1 - 0.7 * ribs))[self._view] * (1 - self._cavity)
        self._layers = self._organs()
        self._patterns = self._motion(inside, slides)
        self.moving = (inside > 30)[self._view]
        """The organs lie here."""

    def _noise(self, cycles: float) -> np.ndarray:
        return smooth_noise(self._rng, 1, self._grid.shape, cycles)[0]

    def _step(self, depth_mm: np.ndarray) -> np.ndarray:
        return (0.5 + depth_mm / np.float32(self._soft_mm)).clip(0, 1)

    def _depth(self, centre: tuple[float, ...], radii: tuple[float, ...]) -> np.ndarray:
        """Give roughly the distance inside an ellipsoid, which is negative outside."""
        squares = sum(((place - c) / r) ** 2 for place, c, r in zip(self._places, centre, radii, strict=True))
        return (1 - np.sqrt(squares)) * min(radii)

    def _organs(self) -> np.ndarray:
        """Give (2, *shape): the organs, and what a contrast agent adds to them."""
        left, back, down = self._places
        layers = np.zeros((2, *left.shape), np.float32)

        def paint(depth: np.ndarray, value: float | np.ndarray, uptake: float) -> None:
            cover = self._step(depth)
            layers[0] += cover * (value - layers[0])
            layers[1] += cover * (uptake - layers[1])

        layers[0] = 0.05 + 0.3 * (self._noise(12) - 1.2).clip(0, 1)
        below = down + 25 - ((abs(left) - 60) / 16) ** 2 - (back / 20) ** 2
        paint(below, 0.5 + 0.22 * np.tanh(2 * self._noise(9)) + 0.03 * self._noise(20), 0.1)
        liver = np.minimum(below, self._depth((-55, -10, 0), (90, 80, 75)))
        paint(liver, 0.45 + 0.02 * self._noise(20), 0.2)
        paint(np.minimum(liver - 5, 5 * (self._noise(11) - 1.3)), 0.85, 0.8)
        kidney = self._depth((70, 20, 55), (28, 30, 45))
        paint(kidney, 0.7, 0.9)
        paint(kidney - 10, 0.3, 0.2)
        heart = self._depth(HEART_MM, (HEART_RADIUS_MM,) * 3)
        paint(heart, 0.3, 0.15)
        paint(heart - 9 + self._noise(12), 0.95, 1)
        layers[0] *= 1 + GRAIN * self._rng.standard_normal(left.shape, np.float32)
        return layers

    def _motion(self, inside: np.ndarray, slides: bool) -> np.ndarray:
        """Give (4, axis, *shape) displacements of about 1 mm: breath, lag, heartbeat and cough."""
        left, _, down = self._places
        patterns = np.zeros((4, left.ndim, *left.shape), np.float32)
        lengthwise = np.interp(down, (-190, -25, 190), (0.15, 1, 0.5)) * (1 + 0.1 * self._noise(1.5))
        patterns[0, self._footward], patterns[1, self._footward] = lengthwise, 0.15 * self._noise(1.5)
        free = ((inside - 24) / 50).clip(0, 1)
        for axis in self._across:
            patterns[0, axis] = free * 0.12 * self._noise(1.5)
            patterns[1, axis] = free * (0.25 + 0.1 * self._noise(1.5))
        offsets = [
            (place - centre) / HEART_RADIUS_MM for place, centre in zip(self._places, HEART_MM, strict=True)
        ]
        squeeze = -2 * np.exp(-sum(offset**2 for offset in offsets) * 0.9)
        for axis, offset in zip([*self._across, self._footward], offsets[:: 4 - left.ndim], strict=True):
            patterns[2, axis] = squeeze * offset
        patterns[3, self._footward], patterns[3, self._across[0]] = -lengthwise, free * 0.6
        if not slides:
            patterns[:2] *= np.sin(np.pi / 2 * ((inside - 20) / 70).clip(0, 1)) ** 2
        return in_pixels(patterns, self._grid)

    def seen(self, amounts_mm: np.ndarray, layers: int = 1) -> np.ndarray:
        """Give (layer, *grid.shape) after breath, lag, heartbeat and cough have moved the organs this far."""
        field = OFFSET_PX - np.tensordot(amounts_mm.astype(np.float32), self._patterns, 1)
        images = warp(self._layers[:layers], field)[self._view] * self._cavity
        images[0] += self._wall
        return images

    def backward(self, amounts_mm: np.ndarray) -> np.ndarray:
        """Give the field (axis, *grid.shape) in pixels from that state to the one at rest."""
        return -np.tensordot(amounts_mm.astype(np.float32), self._patterns, 1)[self._view] * self._cavity

    def sensitivities(self, coils: int) -> np.ndarray:
        """Give (coil, *grid.shape) gains of loops round the trunk, which shade it as surface coils do."""
        left, back, down = (place[self._view] for place in self._places)
        maps = []
        for coil in range(coils):
            turn = 2 * np.pi * (coil + 0.3) / coils
            aside = left - 190 * np.cos(turn)
            if left.ndim == 2:
                ahead, along = 100, down - 190 * np.sin(turn)
            else:
                ahead, along = back - 150 * np.sin(turn), down - 50 * (-1) ** coil
            distance = np.sqrt(aside**2 + ahead**2 + along**2 + 60**2) / 150
            maps.append((phasor(turn + 1.2 * distance + left / 200) / distance**2).astype(np.complex64))
        return np.stack(maps)
