"""Random images and flows in 2D and 3D, more varied than any one anatomy."""

import numpy as np

from mocostream.core.simulation.textures import smooth_noise


def _with_peak(field: np.ndarray, peak: float) -> np.ndarray:
    """Scale `field` so that its longest vector is `peak` long."""
    return field * (peak / (float(np.sqrt((field**2).sum(0).max())) + 1e-6))


def smooth_flow(rng: np.random.Generator, shape: tuple[int, ...], peak: float) -> np.ndarray:
    """Draw a field (axis, *shape) of 0.7 to 2.5 cycles a view, with a drift, of `peak` pixels at most."""
    flow = smooth_noise(rng, len(shape), shape, rng.uniform(0.7, 2.5))
    drift = rng.normal(0, rng.uniform(0, 2), len(shape)).astype(np.float32)
    return _with_peak(flow + drift.reshape((-1,) + (1,) * len(shape)), peak)


def _inside(level: np.ndarray) -> np.ndarray:
    """Return 1 where `level` is positive and 0 elsewhere, with an edge one pixel wide."""
    slope = np.sqrt(sum(each**2 for each in np.gradient(level))) + 1e-6
    return (level / slope + 0.5).clip(0, 1)


def body(rng: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
    """Draw the outline of a body that fills half to nearly all of the view along each axis."""
    axes = np.ix_(*(np.linspace(-1, 1, side, dtype=np.float32) for side in shape))
    boxiness = rng.uniform(2, 5)
    radius = sum(abs(axis / rng.uniform(0.5, 0.9)) ** boxiness for axis in axes) ** (1 / boxiness)
    return _inside(1 - radius + 0.04 * smooth_noise(rng, 1, shape, 2)[0])


def organs(rng: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
    """Draw overlapping blobs and sheets of all sizes, each of its own brightness, with a faint texture."""
    image = np.full(shape, rng.uniform(0.1, 0.7), np.float32)
    for cycles in (1.5, 2, 3, 4, 6, 9):
        level = smooth_noise(rng, 1, shape, cycles)[0]
        level = (
            rng.uniform(0.08, 0.3) - abs(level)
            if cycles < 5 and rng.random() < 0.3
            else level - rng.uniform(0.2, 0.6) * cycles**0.7
        )
        image += _inside(level) * (rng.random() - image)
    return abs(image * (1 + rng.uniform(0, 0.15) * smooth_noise(rng, 1, shape, rng.uniform(4, 20))[0]))
