"""How well a method registers real pairs, whose true fields nobody knows."""

from collections import defaultdict
from collections.abc import Callable, Sequence

import numpy as np

from mocostream.core import metrics
from mocostream.core.nonrigid.fields import warp
from mocostream.models.training.augment import normalised
from mocostream.models.training.data import Series
from mocostream.models.training.generated import organs, smooth_flow

GENERATED_PAIRS = 4


def _pairs(series: Sequence[Series]) -> list[Series]:
    """The labelled pairs if there are any, or else all; a still image is paired with a warped copy."""
    rng = np.random.default_rng(0)
    series = series or [Series("generated", organs(rng, (96, 96))[None]) for _ in range(GENERATED_PAIRS)]
    pairs = []
    for each in series:
        first, other = each.frames[0], each.frames[len(each.frames) // 2]
        if len(each.frames) == 1:
            other = warp(first, smooth_flow(rng, first.shape, 6), cubic=True)
        pairs.append(Series(each.subject, np.stack([first, other]), each.labels))
    return [each for each in pairs if each.labels is not None] or pairs


def score_pairs(
    series: Sequence[Series], register: Callable[[np.ndarray, np.ndarray], np.ndarray]
) -> dict[str, float]:
    """Mean measures by name. `register` turns a reference and a moving image into a field."""
    scores = defaultdict(list)
    for pair in _pairs(series):
        field = register(*pair.frames)
        reference, moving = normalised(pair.frames)
        warped = warp(moving, field)
        if pair.labels is not None:
            labels = warp(pair.labels[1].astype(np.float32), field.round())
            scores["Dice"].append(metrics.dice(labels, pair.labels[0]))
        scores["SSIM"].append(metrics.ssim(warped, reference))
        scores["UIQI"].append(metrics.uiqi(warped, reference))
        scores["squared error"].append(float(metrics.squared_error(warped, reference)))
        scores["folded share"].append(metrics.folded_share(field))
    return {name: float(np.mean(values)) for name, values in scores.items()}
