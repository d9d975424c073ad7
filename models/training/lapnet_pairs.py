"""Undersampled image pairs with a known flow, from which LAPNet learns."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache, partial

import numpy as np
from scipy import ndimage

from mocostream.core.metrics import end_point_error, tissue
from mocostream.core.motion.lap.image_space import register_images
from mocostream.core.motion.lap.kspace import Pairs
from mocostream.core.operators.fields import remove_folds, warp
from mocostream.core.simulation.random_objects import body, organs, smooth_flow
from mocostream.core.simulation.textures import smooth_noise
from mocostream.core.simulation.undersampling import Pattern, random_maps, received, undersampled
from mocostream.models.training.augment import SIDE, normalised, random_view, recontrasted, seen_through
from mocostream.models.training.data import Series

SHAPE = (SIDE, SIDE)
PATTERNS: tuple[Pattern, ...] = ("blades", "blades", "radial", "radial", "poisson", "cartesian")
VOLUME_PATTERNS: tuple[Pattern, ...] = ("poisson", "radial")
MOST_ACCELERATION = 30
VALIDATION_PAIRS = 48

Draw = Callable[[np.random.Generator], tuple[np.ndarray, np.ndarray, np.ndarray]]
"""It gives two fully sampled images as received, their backward flow, and the moving image's tissue."""


@dataclass(frozen=True)
class TrainingBatch:
    """It holds pairs, their true backward fields (image, axis, [z,] y, x), and masks of the tissue."""

    pairs: Pairs
    fields: np.ndarray
    tissue: np.ndarray


@lru_cache(maxsize=2048)
def real_flow(series: Series) -> np.ndarray:
    """Return the field, in shares of the shorter side, from the first frame to the one least like it."""
    frames = normalised(series.frames)
    other = abs(frames - frames[0]).sum((1, 2)).argmax()
    flow = ndimage.gaussian_filter(register_images(frames[0], frames[other]), (0, 2, 2))
    return remove_folds(flow) / min(frames.shape[1:])


def _moving_anatomy(series: Sequence[Series], rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Draw an image and a flow, which for real series is smooth in 40%, real in 20%, and both in 40%."""
    flow = smooth_flow(rng, SHAPE, 9 * rng.random() ** 1.5)
    if not series or rng.random() < 0.35:
        return organs(rng, SHAPE), flow
    chosen, view, kind = series[int(rng.integers(len(series)))], random_view(rng, widest=2.2), rng.random()
    if kind < 0.4 or len(chosen.frames) == 1:
        frame = normalised(chosen.frames[rng.integers(len(chosen.frames))])
        return recontrasted(seen_through(frame, view, rng), rng), flow
    seen = seen_through(np.concatenate([normalised(chosen.frames[:1]), real_flow(chosen)]), view, rng)
    real = SIDE * np.tensordot(np.linalg.inv(view), seen[1:], 1) * float(rng.uniform(-1, 1))
    if kind > 0.6:
        real = flow + real * smooth_noise(rng, 1, SHAPE, 1.5).clip(-1, 1)
    return recontrasted(seen[0], rng), real


def _pair(series: Sequence[Series], rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Draw fully sampled images (2, y, x) as received, their flow, and the moving image's tissue."""
    image, flow = _moving_anatomy(series, rng)
    if rng.random() < 0.85:
        image = image * body(rng, SHAPE)
    moving = warp(image, flow, cubic=True)
    if rng.random() < 0.35:  # blood flow and through-plane motion, which no field explains
        where = (smooth_noise(rng, 1, SHAPE, 3)[0] - 0.7).clip(0, 1)
        moving = moving * abs(1 + rng.uniform(0.1, 0.6) * where * smooth_noise(rng, 1, SHAPE, 12)[0])
    return received(np.stack([image, moving]), np.exp(rng.uniform(2.3, 5)), rng), flow, tissue(moving)


def training_batch(
    series: Sequence[Series], count: int, complete_reference: bool, rng: np.random.Generator
) -> TrainingBatch:
    """Draw `count` pairs of images from `series`, or of generated ones."""
    return sampled_batch(partial(_pair, series), count, complete_reference, rng)


def sampled_batch(
    draw: Draw, count: int, complete_reference: bool, rng: np.random.Generator
) -> TrainingBatch:
    """Draw `count` pairs, each under its own pattern and acceleration."""
    rows = []
    for _ in range(count):
        images, flow, region = draw(rng)
        shape, patterns = region.shape, PATTERNS if region.ndim == 2 else VOLUME_PATTERNS
        pattern, matrix = patterns[rng.integers(len(patterns))], int(rng.choice([SIDE, 2 * SIDE, 2 * SIDE]))
        matrix = matrix if region.ndim == 2 else matrix // 2
        acceleration = 1 + (MOST_ACCELERATION - 1) * matrix / (2 * SIDE) * rng.random() ** 1.5
        maps = random_maps(rng, 3, shape) if pattern != "blades" and rng.random() < 0.6 else None
        moving, transfer = undersampled(images[1], pattern, acceleration, matrix, rng, maps)
        reference, theirs = images[0], np.ones(shape, np.float32)
        if not complete_reference:
            reference, theirs = undersampled(reference, pattern, acceleration, matrix, rng, maps)
        elif rng.random() < 0.1:
            moving, transfer = images[1], theirs
        elif rng.random() < 0.5:  # an image that is still being recovered
            reference = 0.5 * (
                reference + warp(reference, smooth_flow(rng, shape, rng.random() * shape[0] / SIDE))
            )
        arrays = [reference, moving, theirs, transfer, flow, region]
        if pattern == "cartesian" and rng.random() < 0.5:
            arrays[4] = flow[::-1]
            arrays = [array.swapaxes(-1, -2) for array in arrays]
        rows.append(arrays)
    reference, moving, theirs, transfer, fields, regions = (
        np.stack(column) for column in zip(*rows, strict=True)
    )
    return TrainingBatch(
        Pairs(reference, moving, None if complete_reference else theirs, transfer), fields, regions
    )


def validation_errors(
    series: Sequence[Series],
    methods: Mapping[str, Callable[[Pairs], np.ndarray]],
    others: Mapping[str, Callable[..., TrainingBatch]] | None = None,
) -> dict[str, float]:
    """Give the mean end-point errors of `methods`, which find backward fields. Their names end the keys.

    `others` draw further kinds of batches, given a `count` and an `rng`.
    """
    figures, images = {}, partial(training_batch, series)
    kinds: dict[str, Callable[..., TrainingBatch]] = {
        "both undersampled": partial(images, complete_reference=False),
        "complete reference": partial(images, complete_reference=True),
        **(others or {}),
    }
    for kind, draw in kinds.items():
        truth = draw(count=VALIDATION_PAIRS, rng=np.random.default_rng(0))
        for name, method in methods.items():
            errors = list(map(end_point_error, method(truth.pairs), truth.fields, truth.tissue))
            figures[f"end-point error, {kind}{name}, px"] = (
                float(np.mean(errors)) * SIDE / truth.tissue.shape[-1]
            )
    return figures
