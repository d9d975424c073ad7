"""What the residuals of a fit say about each shot and each line, for every motion model."""

import numpy as np

from mocostream.core.arrays import ratio

OUTLIER_MISFIT = 2.0
"""A blade loses weight once its residual is this many times the typical one."""
OUTLIER_WEIGHT = 0.5
"""A shot of less weight is an outlier: it is never the reference, and its pose is not reported as motion."""
GAIN_RANGE = 3
"""No line of a usable echo train is stronger or weaker than the others by more than this factor."""


def shot_weights(misfits: np.ndarray, tolerance: float, floor: float = 0) -> np.ndarray:
    """Give (..., shot) weights min(1, limit / misfit)^2, where the limit is `tolerance` times the median.

    A misfit below `floor` never counts against a shot.
    """
    limit = np.maximum(tolerance * np.median(misfits, -1, keepdims=True), max(floor, 1e-30))
    return (limit / np.maximum(misfits, limit)) ** 2


def reference_shot(weights: np.ndarray, wanted: int | None) -> int:
    """Give the wanted shot, once it has come; by default the first that is not an outlier."""
    reference = int(np.argmax(weights >= OUTLIER_WEIGHT)) if wanted is None else wanted
    return reference if reference < len(weights) else 0


def line_gains(overlap: np.ndarray, power: np.ndarray) -> np.ndarray:
    """Give the (..., line) factors by which lines exceed their prediction, 1 for all lines together.

    For each line, `overlap` is Re <predicted, measured> and `power` is <predicted, predicted>. A line that
    holds next to no signal keeps a gain near 1.
    """
    ridge = 0.01 * np.median(power, -1, keepdims=True) + 1e-30
    scale = ratio(power.sum(-1, keepdims=True), overlap.sum(-1, keepdims=True))
    return ((overlap * scale + ridge) / (power + ridge)).clip(1 / GAIN_RANGE, GAIN_RANGE)
