"""The outer layers of a head, where its fat lies.

Fat is displaced along each blade's readout, and outshines the brain. Each layer is therefore given a
displacement of its own, which leaves the poses to the water within.
"""

import numpy as np

from mocostream.core.arrays import Array, namespace, ratio, scipy_module
from mocostream.core.fourier import blurred
from mocostream.core.motion.head.slices import VolumeGrid

DEPTHS_MM = (6, 11, 16)
"""The layers reach from the skin to these depths. The deepest ends within the skull."""
FADE_MM = 6
PROBE_MM = 10
"""Depth is read off the outline of the head, blurred by a Gaussian this wide."""


def cuts(grid: VolumeGrid, planes: Array, heights_mm: np.ndarray) -> Array:
    """Return the (height, y, x) real images of a volume."""
    xp = namespace(planes)
    return xp.tensordot(xp.asarray(grid.synthesis(heights_mm)), planes, 1).real


def outline(grid: VolumeGrid, images: Array) -> Array:
    """Return from 0 to 1 where (height, y, x) images hold tissue."""
    xp, smooth = namespace(images), blurred(images, 3 / grid.plane.spacing_mm[0])
    typical = xp.median(smooth[smooth >= 0.1 * smooth.max()]) if smooth.max() > 0 else smooth.max()
    return (ratio(smooth, 0.25 * typical) - 0.5).clip(0, 1)


def outer_layers(grid: VolumeGrid, planes: Array) -> list[Array]:
    """Return, for each of `DEPTHS_MM`, the volume with all deeper tissue left out."""
    xp, heights_mm = namespace(planes), np.arange(2 * grid.waves) * grid.period_mm / (2 * grid.waves)
    images = cuts(grid, planes, heights_mm)
    covered = blurred(outline(grid, images), PROBE_MM / grid.plane.spacing_mm[0]).clip(1e-4, 1 - 1e-4)
    depth_mm = PROBE_MM * scipy_module("special", planes).ndtri(covered)
    analysis = grid.synthesis(heights_mm).conj().T / grid.waves
    analysis[0] /= 2
    layers = [images * (0.5 + (deepest - depth_mm) / FADE_MM).clip(0, 1) for deepest in DEPTHS_MM]
    return [xp.tensordot(xp.asarray(analysis), layer, 1) for layer in layers]
