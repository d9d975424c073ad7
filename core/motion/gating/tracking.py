"""Checking each frame against the moving image: how deep its breath really was, and whether it fits."""

from dataclasses import replace

import numpy as np

from mocostream.core.arrays import Array, namespace, ratio, to_host
from mocostream.core.motion.gating.gating import CURVATURE, LEAST_WEIGHT, Gating
from mocostream.core.motion.gating.level import Level
from mocostream.core.motion.gating.model import GatedMotion
from mocostream.core.motion.gating.signals import Clock
from mocostream.core.motion.weights import shot_weights
from mocostream.core.operators.fields import linear_resize

POOLING_S = 0.08
"""Frames this close in time pool their evidence: a spoke across the motion has none of its own."""
RIDGE = 0.02
"""A correction is held back by this share of a usual frame's evidence."""
TOLERANCE = 1.5
"""A frame counts fully unless its squared misfit is this many times the median."""
HARMLESS_MISFIT = 0.03
"""A misfit below this share of the signal is the model's own, and varies with the spoke's angle."""


def tracked(level: Level, motion: GatedMotion, image: Array) -> Gating:
    """Give the gating after one Gauss-Newton step on the breathing and its slope, with new weights."""
    gating, clock = motion.gating, Clock(motion.gating.seconds)
    products = _products(level, motion, image)
    steps = np.zeros((len(products), products.shape[1] - 1))
    if gating.breathing is not None and gating.slope is not None:
        steps[:, :2] = (gating.coordinates - motion.gating.centres[motion.gating.states])[:, :2]
        curvature = products[:, 1:, 1:]
        force = products[:, 1:, 0] - np.einsum("fab,fb->fa", curvature, steps)
        usual = np.median(curvature, 0).diagonal()
        ridge = np.diag(RIDGE * (usual + usual[0]) + 1e-30)
        pooled = clock.averaged(curvature, POOLING_S) + ridge, clock.averaged(force, POOLING_S)[..., None]
        change = np.linalg.solve(*pooled)[..., 0]
        steps[:, :2] += change[:, :2]
    left = np.column_stack([np.ones(len(steps)), -steps])
    misfits = clock.averaged(np.einsum("fa,fab,fb->f", left, products, left), 2 * POOLING_S)
    floor = HARMLESS_MISFIT**2 * float(np.median(products[:, -1, -1]))
    gating = replace(gating, weights=shot_weights(misfits, TOLERANCE, floor).clip(LEAST_WEIGHT))
    if gating.breathing is None or gating.slope is None:
        return gating
    return gating.corrected(change[:, :2] * gating.weights[:, None])


def _products(level: Level, motion: GatedMotion, image: Array) -> np.ndarray:
    """Give (frame, n, n) mean products of the residual and the derivatives by breathing, slope and gain."""
    xp, lines, gating = namespace(image), level.lines, motion.gating
    fine, coordinates = level.deformer.oversampling.forward(image), motion.gating.centres
    count = 2 if gating.breathing is None else 4

    def of_lines(state: int) -> Array:
        own, seen = lines.states[state], level.seen(fine, motion.deformations(coordinates[state]))
        images = [seen.image]
        if gating.breathing is not None:
            deeper = motion.patterns[0] + motion.patterns[2] * float(
                CURVATURE * (2 * coordinates[state, 0] - 1)
            )
            patterns = linear_resize(xp.stack([deeper, motion.patterns[1]]), image.shape)
            images[:0] = [(pattern * seen.derivatives).sum(0) for pattern in patterns]
        columns = [level.encodings[state].forward(each) for each in images]
        columns = (
            xp.stack([lines.data[:, own] * level.scale - columns[-1], *columns]) * level.weights[own] ** 0.5
        )
        columns = (
            xp.ascontiguousarray(xp.moveaxis(columns, 2, 0))
            .reshape(columns.shape[2], count, -1)
            .view(np.float32)
        )
        return columns @ columns.swapaxes(1, 2)

    sums = xp.concatenate([each for _, each in level.each_state(of_lines)])
    frames, totals = gating.frames[lines.origins], np.zeros((len(gating.seconds), count, count))
    np.add.at(totals, frames, to_host(sums))
    return ratio(totals, np.bincount(frames, to_host(level.weights.sum(1)), len(totals))[:, None, None])
