"""Generated objects: (size, size) images from 0 to 1 that fill about three quarters of the view."""

import numpy as np

from mocostream.core.grid import Grid
from mocostream.core.simulation.textures import smooth_noise
from mocostream.core.simulation.tissues import FAT, FLUID, GREY, MUSCLE, TISSUES, WHITE

HEART_CENTRE = (0.07, -0.12)
HEART_RADIUS = 0.09
"""These are shares of the field of view."""


class _Canvas:
    """This paints shapes over one another, with edges one pixel soft."""

    def __init__(self, size: int, rng: np.random.Generator) -> None:
        self.size, self._rng = size, rng
        self.x, self.y = Grid((size, size), (1, 1)).positions() + 0.004 * smooth_noise(
            rng, 2, (size, size), 3
        )
        self.image = np.zeros((size, size), np.float32)

    def noise(self, cycles: float) -> np.ndarray:
        return smooth_noise(self._rng, 1, self.x.shape, cycles)[0]

    def depth(self, x: float, y: float, width: float, height: float, tilt: float = 0) -> np.ndarray:
        """Roughly the distance inside an ellipse with these half axes, negative outside."""
        offset = (self.x - x + 1j * (self.y - y)) * np.exp(-1j * tilt)
        return (1 - np.hypot(offset.real / width, offset.imag / height)) * min(width, height)

    def paint(self, depth: np.ndarray, value: float | np.ndarray) -> None:
        self.image += (0.5 + depth * self.size).clip(0, 1) * (value - self.image)


def head(size: int, rng: np.random.Generator) -> np.ndarray:
    """Like an axial T1-weighted slice: scalp, skull, folded cortex, ventricles and one small lesion."""
    canvas = _Canvas(size, rng)
    inside = canvas.depth(0, 0, rng.uniform(0.29, 0.32), rng.uniform(0.36, 0.39))
    canvas.paint(inside, 0.85 + 0.05 * canvas.noise(12))
    canvas.paint(inside - 0.016, 0.1)
    canvas.paint(inside - 0.034, 0.2)
    sulcus = np.minimum(np.abs(canvas.noise(6.5)) * 0.02, np.abs(canvas.x))
    surface = np.minimum(inside - 0.04, sulcus - 0.002 + 0.5 * (inside - 0.11).clip(0))
    canvas.paint(surface, 0.5 + 0.02 * canvas.noise(20))
    canvas.paint(surface - 0.011, 0.76 + 0.015 * canvas.noise(5))
    for side in (-1, 1):
        canvas.paint(canvas.depth(side * 0.085, 0, 0.022, 0.05, -side * 0.3), 0.6)
        canvas.paint(canvas.depth(side * 0.03, -0.055, 0.015, 0.06, side * 0.25), 0.15)
        canvas.paint(canvas.depth(side * 0.048, 0.09, 0.014, 0.05, -side * 0.45), 0.15)
    canvas.paint(canvas.depth(0.11, -0.11, 0.012, 0.012), 1)
    return canvas.image.clip(0, 1)


def torso(size: int, rng: np.random.Generator) -> np.ndarray:
    """Like a coronal slice: lungs, a heart with bright blood, a liver with vessels, and bowel."""
    canvas = _Canvas(size, rng)
    inside = canvas.depth(0, 0, 0.36, 0.38)
    canvas.paint(inside, 0.8)
    canvas.paint(inside - 0.018, 0.35 + 0.04 * canvas.noise(14))
    cavity = inside - 0.04
    canvas.paint(np.minimum(cavity, canvas.y - 0.05), 0.55 + 0.2 * np.tanh(2 * canvas.noise(10)))
    for side in (-1, 1):
        lung = np.minimum(cavity, canvas.depth(side * 0.15, -0.13, 0.13, 0.19))
        canvas.paint(lung, 0.06 + 0.3 * (canvas.noise(16) - 1.2).clip(0, 1))
    liver = np.minimum(cavity, canvas.depth(-0.12, 0.08, 0.19, 0.12, -0.2))
    canvas.paint(liver, 0.45 + 0.45 * (2 * canvas.noise(14) - 2.6).clip(0, 1))
    heart = canvas.depth(*HEART_CENTRE, HEART_RADIUS, HEART_RADIUS)
    canvas.paint(canvas.depth(HEART_CENTRE[0] - 0.07, HEART_CENTRE[1], 0.07, 0.09), 0.85)
    canvas.paint(heart, 0.28)
    canvas.paint(heart - 0.022 + 0.003 * canvas.noise(12), 0.95)
    return canvas.image.clip(0, 1)


def tissue_torso(size: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Give the (tissue, y, x) shares of a coronal slice, and the (y, x) share of what lies within its wall.

    Fat lies under the skin, round the heart and the kidney, and between the loops of bowel. Each organ is the
    mixture of the head's tissues that relaxes about as it does.
    """
    canvas = _Canvas(size, rng)
    canvas.image = np.zeros((len(TISSUES), size, size), np.float32)

    def paint(depth: np.ndarray, mixture: dict[int, float | np.ndarray]) -> None:
        shares = np.zeros_like(canvas.image)
        for tissue, share in mixture.items():
            shares[tissue] = share
        canvas.paint(depth, shares)

    inside, marbling = canvas.depth(0, 0, 0.36, 0.38), (0.88 + 0.05 * canvas.noise(20)).clip(0, 1)
    fat = {FAT: marbling, MUSCLE: 1 - marbling}
    wall = inside - rng.uniform(0.018, 0.04) * (1 + 0.2 * canvas.noise(2))
    cavity = wall - 0.025
    paint(inside, {MUSCLE: 0.9})
    paint(inside - 0.004, fat)
    paint(wall, {MUSCLE: 0.9 + 0.04 * canvas.noise(14)})
    belly, loops = np.minimum(cavity, canvas.y - 0.05), 0.02 * canvas.noise(8)
    paint(belly, fat)
    paint(np.minimum(belly, loops + 0.012), {MUSCLE: 0.6, GREY: 0.4})
    paint(np.minimum(belly, loops - 0.012), {FLUID: 0.6, GREY: 0.4})
    for side in (-1, 1):
        lung = np.minimum(cavity, canvas.depth(side * 0.15, -0.13, 0.13, 0.19))
        paint(lung, {GREY: 0.06 + 0.3 * (canvas.noise(16) - 1.2).clip(0, 1)})
    liver = np.minimum(cavity, canvas.depth(-0.12, 0.08, 0.19, 0.12, -0.2))
    paint(liver, {MUSCLE: 0.5, WHITE: 0.5})
    paint(np.minimum(liver - 0.01, 0.01 * (canvas.noise(14) - 1.4)), {FLUID: 0.5, GREY: 0.5})
    kidney = np.minimum(cavity + 0.01, canvas.depth(0.15, 0.16, 0.06, 0.085, 0.3))
    paint(kidney - 0.01, fat)
    paint(kidney - 0.02, {GREY: 0.9, FLUID: 0.1})
    heart = canvas.depth(*HEART_CENTRE, HEART_RADIUS, HEART_RADIUS)
    paint(heart + 0.005 + 0.005 * canvas.noise(5), fat)
    paint(heart, {MUSCLE: 1})
    paint(heart - 0.022 + 0.003 * canvas.noise(12), {GREY: 0.6, FLUID: 0.4})
    return canvas.image, (0.5 + cavity * size).clip(0, 1)
