"""Fitting the motion of a gated scan to all its samples, from coarse to fine."""

from collections.abc import Sequence
from dataclasses import replace
from math import ceil, prod

import numpy as np

from mocostream.core.arrays import Array, energy, ratio, to_host
from mocostream.core.coils.lines import coarser
from mocostream.core.motion.gating.gating import clustered
from mocostream.core.motion.gating.level import Level
from mocostream.core.motion.gating.model import GatedMotion
from mocostream.core.motion.gating.patterns import improved
from mocostream.core.motion.gating.tracking import tracked
from mocostream.core.operators.fields import linear_resize
from mocostream.core.samples import ShotArrays

SIZES = {2: 80, 3: 56}
"""In that many dimensions, the fit usually ends with this many pixels along the longest side."""
SCHEDULES = {2: ((0.5, 7), (0.75, 4), (1, 3)), 3: ((0.5, 5), (0.5, 3), (0.75, 4), (1, 3))}
"""Each round has this share of the finest resolution, and this many steps. Tracking follows it."""
FEWEST_STATES = 8
"""A round has states in step with its resolution, up to half of recovery's, but may always have this many."""
STATES_PER_UNKNOWN = 2
"""A round seeks this many states for each pattern and for the image. With fewer, some pattern runs away."""
STIFFNESS, USUAL_NOISE = 5e-4, 0.01
"""The stiffness holds for tissue of brightness 1, and doubles at this noise. Simulated trunks set both."""
PIXELS_PER_NODE = 2
HARMLESS_PX, FIELD_ERROR = 0.15, 0.04
"""Tissue this far astray does as much harm as usual noise, and fields are wrong by about this share."""
SPREAD_PX = 0.1
"""There are enough states once moving tissue lies this near, on average, to where its state has it."""


def fitted(
    shots: Sequence[ShotArrays],
    motion: GatedMotion,
    size: int,
    stiffness: float,
    most: int,
    effort: float = 1,
) -> GatedMotion:
    """Fit the patterns at up to `size` pixels, correct the gating, and give it at most `most` states.

    A scan that came sorted into states keeps them. `effort` multiplies the number of steps.
    """
    image, brightness, is_sorted = None, 1.0, motion.gating.reference is not None
    fewest = STATES_PER_UNKNOWN * (len(motion.patterns) + 1)
    for share, steps in SCHEDULES[len(motion.view.shape)]:
        grid = coarser(motion.view, round(size * share))
        spacing = max(grid.fov_mm) / (size * share)
        if not is_sorted:
            states = min(most, max(round(most * share / 2), FEWEST_STATES))
            motion = regrouped(motion, image, states, SPREAD_PX * spacing * 2 / 3, fewest)
        nodes = tuple(max(4, round(fov / spacing / PIXELS_PER_NODE)) for fov in grid.fov_mm)
        motion = replace(motion, patterns=linear_resize(motion.patterns, nodes))
        level = Level(shots, motion, grid, is_last=share == 1)
        before, brightness = brightness, level.scale / prod(grid.shape)
        image = level.first_image(motion, None if image is None else image * (brightness / before))
        weight = stiffness * STIFFNESS * (1 + (level.noise / USUAL_NOISE) ** 2)
        motion, image = improved(level, motion, image, weight, ceil(steps * effort))
        if not is_sorted:
            motion = replace(motion, gating=tracked(level, motion, image))
    if is_sorted:
        return motion
    pixel_mm = min(motion.view.spacing_mm)
    motion = regrouped(motion, image, most, SPREAD_PX * pixel_mm)
    return replace(
        motion, gating=replace(motion.gating, precision=_precision(motion, _metric(motion, image) / pixel_mm))
    )


def regrouped(
    motion: GatedMotion, image: Array | None, most: int, spread_mm: float, fewest: int = 1
) -> GatedMotion:
    """Group the frames anew, by how far apart the patterns put the moving tissue of `image`."""
    points = (
        motion.gating.coordinates if image is None else motion.gating.coordinates @ _metric(motion, image)
    )
    labels = clustered(points, motion.gating.weights, most, spread_mm * (image is not None), fewest)
    return replace(motion, gating=motion.gating.grouped(labels))


def _metric(motion: GatedMotion, image: Array) -> np.ndarray:
    """Give the matrix that takes coordinates to a space whose distances are those of moving tissue, in mm."""
    fields = to_host(motion.patterns[:, :-1])
    weights = to_host(linear_resize(abs(image), fields.shape[2:])).clip(0, 0.5) * (fields**2).sum((0, 1))
    rows = (fields * ratio(weights, weights.sum()) ** 0.5).reshape(len(fields), -1)
    sizes, modes = np.linalg.eigh(rows @ rows.T)
    return modes * sizes.clip(0) ** 0.5


def _precision(motion: GatedMotion, metric_px: np.ndarray) -> np.ndarray:
    """Give each frame's inverse variance, relative to one whose tissue lies just where its state has it."""
    gating = motion.gating
    astray = energy((gating.coordinates - gating.centres[gating.states]) @ metric_px, 1)
    errors = astray + FIELD_ERROR**2 * energy(gating.coordinates @ metric_px, 1)
    return 1 / (1 + errors / max(HARMLESS_PX**2, float(np.median(errors))))
