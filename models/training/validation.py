"""How well a method registers real pairs, whose true fields nobody knows."""

from collections import defaultdict
from collections.abc import Callable, Sequence

import numpy as np

from mocostream.core import metrics
from mocostream.core.fourier import to_image, to_kspace
from mocostream.core.motion.lap.kspace import Pairs
from mocostream.core.operators.fields import warp
from mocostream.core.simulation.protocol import GOLDEN_ANGLE
from mocostream.core.simulation.random_objects import organs, smooth_flow
from mocostream.core.simulation.undersampling import blade_transfers
from mocostream.models.csa import register_sequence
from mocostream.models.storage import Weights
from mocostream.models.training.augment import normalised
from mocostream.models.training.data import Series

GENERATED_PAIRS = 4
BLADE_WIDTH = np.pi / 20
"""Ten blades whose width is this share of their length cover k-space."""

Registration = Callable[[np.ndarray, np.ndarray | None], np.ndarray]
"""It takes a reference and a moving image (2, y, x), with transfer functions or None, and gives a field."""


def _pairs(series: Sequence[Series]) -> list[Series]:
    """Choose the labelled pairs if there are any, or else all; a still image is paired with a warped copy."""
    rng = np.random.default_rng(0)
    series = series or [Series("generated", organs(rng, (96, 96))[None]) for _ in range(GENERATED_PAIRS)]
    pairs = []
    for each in series:
        first, other = each.frames[0], each.frames[len(each.frames) // 2]
        if len(each.frames) == 1:
            other = warp(first, smooth_flow(rng, first.shape, 6), cubic=True)
        pairs.append(
            each if len(each.frames) == 2 else Series(each.subject, np.stack([first, other]), each.labels)
        )
    return [each for each in pairs if each.labels is not None] or pairs


def _as_blades(frames: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the pair as two blades a golden angle apart show it, and their transfer functions."""
    transfers = blade_transfers(frames.shape[1:], GOLDEN_ANGLE * np.arange(2), BLADE_WIDTH)
    return to_image(to_kspace(frames) * transfers).real, transfers


def by_network(weights: Weights, refine: bool) -> Registration:
    def register(images: np.ndarray, transfers: np.ndarray | None) -> np.ndarray:
        seen = () if transfers is None else (transfers[:1], transfers[1:])
        return register_sequence(Pairs(images[:1], images[1:], *seen), weights, refine)[0]

    return register


def score_pairs(series: Sequence[Series], register: Registration, blades: bool = False) -> dict[str, float]:
    """Return mean measures by name, of the complete images even if `register` sees only `blades`."""
    return score_fields(
        series, lambda pair: register(*_as_blades(pair.frames)) if blades else register(pair.frames, None)
    )


def score_fields(series: Sequence[Series], field_of: Callable[[Series], np.ndarray]) -> dict[str, float]:
    """Return mean measures by name, of the fields (2, y, x) that `field_of` gives for pairs of frames."""
    scores = defaultdict(list)
    for pair in _pairs(series):
        field = field_of(pair)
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
