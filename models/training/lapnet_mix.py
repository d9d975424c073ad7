"""What the chains show our variant of LAPNet: blades with a scanner's physics, and states in 2D and 3D."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from mocostream.core.grid import Grid
from mocostream.core.metrics import tissue
from mocostream.core.motion.lap.kspace import Pairs
from mocostream.core.operators.fields import warp
from mocostream.core.simulation.random_objects import body, organs, smooth_flow
from mocostream.core.simulation.trunk import Trunk
from mocostream.core.simulation.undersampling import received
from mocostream.models.training.data import Series
from mocostream.models.training.lapnet_pairs import SHAPE, TrainingBatch, sampled_batch, training_batch
from mocostream.models.training.scanned_blades import SHOTS, ScannedBlades

KINDS = {"images": 0.4, "blades": 0.3, "sliding organs": 0.1, "large shifts": 0.05, "volumes": 0.15}
"""Each kind of batch has this share of the steps."""
BLADE_SIZES = (32, 64)
VOLUME_SHAPE = (32, 32, 32)
PAIRS_A_VOLUME = 3
"""A volume has as many patches as this many images."""
LARGEST_SHIFT = 0.2
"""This is a share of the view."""


def _as_received(
    still: np.ndarray, moved: np.ndarray, flow: np.ndarray, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    return received(np.stack([still, moved]), np.exp(rng.uniform(2.3, 5)), rng), flow, tissue(moved)


def _sliding(shape: tuple[int, ...], rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Draw a trunk whose organs slide along its wall, at rest and after a breath and a heartbeat."""
    grid = Grid(shape, (rng.uniform(280, 420),) * len(shape))
    trunk = Trunk(grid, int(rng.integers(len(shape))), True, rng)
    amounts_mm = rng.uniform((-10, -6, 0, 0), (35, 6, 5, 0))
    return _as_received(
        trunk.seen(0 * amounts_mm)[0], trunk.seen(amounts_mm)[0], trunk.backward(amounts_mm), rng
    )


def _deformed(
    shape: tuple[int, ...], shift: float, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Draw generated organs under a smooth flow, and a shift of up to that share of the view."""
    image, direction = organs(rng, shape) * body(rng, shape), rng.standard_normal(len(shape))
    step = direction / np.linalg.norm(direction) * shift * rng.uniform(0.4, 1) * max(shape)
    flow = smooth_flow(rng, shape, 0.08 * max(shape) * rng.random())
    flow += step.reshape(-1, *(1,) * len(shape))
    return _as_received(image, warp(image, flow, cubic=True), flow, rng)


def _volume(rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    return _sliding(VOLUME_SHAPE, rng) if rng.random() < 0.4 else _deformed(VOLUME_SHAPE, 0, rng)


class LapnetMix:
    """This draws batches from `series` and from generated bodies. Another `seed` gives other scans."""

    def __init__(self, series: Sequence[Series], seed: int = 0) -> None:
        self._series, self._blades = series, ScannedBlades(series, BLADE_SIZES, seed)

    def batch(self, kind: str, count: int, is_complete: bool, rng: np.random.Generator) -> TrainingBatch:
        """Draw `count` pairs of one of the `KINDS`, or fewer volumes. The reference may be complete."""
        if kind == "images":
            return training_batch(self._series, count, is_complete, rng)
        if kind == "blades":
            return self._of_blades(count, is_complete, rng)
        if kind == "volumes":
            return sampled_batch(_volume, -(-count // PAIRS_A_VOLUME), is_complete, rng)
        draw = (
            partial(_sliding, SHAPE) if kind == "sliding organs" else partial(_deformed, SHAPE, LARGEST_SHIFT)
        )
        return sampled_batch(draw, count, is_complete, rng)

    def _of_blades(self, count: int, is_complete: bool, rng: np.random.Generator) -> TrainingBatch:
        size, rows = BLADE_SIZES[is_complete or rng.random() < 0.2], []
        for _ in range(count):
            scan, other = self._blades.draw(rng, size), int(rng.integers(1, SHOTS))
            turns = (0, other, scan.backward[other]), (other, 0, scan.forward[other])
            reference, moving, field = turns[rng.integers(2)]
            images = (scan.complete if is_complete else scan.images)[reference], scan.images[moving]
            rows.append((*images, *scan.transfers[[reference, moving]], field, tissue(scan.complete[moving])))
        first, second, theirs, ours, fields, regions = map(np.stack, zip(*rows, strict=True))
        return TrainingBatch(Pairs(first, second, None if is_complete else theirs, ours), fields, regions)
