"""Undoing the chemical shift of the fat under the skin.

Far from the centre of k-space only one blade sees a point, so the data alone cannot tell fat from water
there. Anatomy can: subcutaneous fat is the outermost bright layer, and a dark one, the skull or a fascia,
parts it from the rest. Only that layer is moved, so no step can put an edge into the brain.
"""

import numpy as np

from mocostream.core.arrays import Array, energy, namespace, phasor, ratio, scipy_module, to_host
from mocostream.core.batching import each_image
from mocostream.core.grid import Grid
from mocostream.core.operators.density import density_compensation
from mocostream.core.operators.sampling import OffGridSampling
from mocostream.core.poses import undo_poses
from mocostream.core.samples import Samples

THICKEST_MM = 25
"""Thicker fat is left where it is."""
SKIN_LEVEL = 0.2
"""The skin lies where the image reaches this share of the tissue's brightness."""
VALLEY = 0.6
"""The layer ends where, below this share of its peak, the brightness has stopped falling."""


def outer_layer(image: np.ndarray, grid: Grid) -> np.ndarray:
    """Give the mask of a real image's outermost bright layer; it is empty if no dark one follows."""
    ndimage, pixel_mm = scipy_module("ndimage", image), grid.spacing_mm[0]
    smooth = ndimage.gaussian_filter(image, 0.8 / pixel_mm) * (
        np.hypot(*grid.positions()) < grid.fov_mm[0] / 2
    )
    bright = ndimage.binary_dilation(
        smooth > SKIN_LEVEL * ratio(energy(smooth), abs(smooth).sum()), iterations=2
    )
    regions = ndimage.label(np.pad(~bright, 1, constant_values=True))[0]
    depth = ndimage.distance_transform_edt(regions != regions[0, 0])[1:-1, 1:-1]
    layers = np.rint(depth).astype(int).ravel()
    profile = ratio(np.bincount(layers, smooth.ravel()), np.bincount(layers))[
        3 : 3 + round(THICKEST_MM / pixel_mm)
    ]
    peaks = np.maximum.accumulate(profile)
    ended = (profile < VALLEY * peaks) & (np.diff(profile, append=-np.inf) > -0.02 * peaks)
    return ((ended.argmax() + 3.5 - depth).clip(0, 1) * (depth > 0) if ended.any() else 0 * depth).astype(
        np.float32
    )


def without_fat_shift(samples: Samples, poses: np.ndarray, shift_mm: np.ndarray) -> Array:
    """Give a batch of combined blades (image, shot, line, sample) with the fat moved back along their
    readouts.

    The fat, whose signed chemical shift is `shift_mm` (image,), is cut from an image that is gridded at its
    own frequency.
    """
    xp, grid, blades = namespace(samples.data), samples.grid, samples.data[:, 0]
    k, ramps = undo_poses(samples.k, 1, poses)
    back = phasor(each_image(2 * np.pi * shift_mm, blades) * samples.blades[0].grid.frequencies(xp)[0, 0])
    sampling = OffGridSampling(grid, k, 3e-3, batch=1)
    weights = density_compensation(grid, k, samples.mask, batch=1) * (1 / (grid.shape[0] * grid.shape[1]))
    focused = sampling.adjoint(weights * blades * ramps * back).real
    masks = np.stack([outer_layer(image, grid) for image in to_host(focused)])
    return blades + sampling.forward(focused * xp.asarray(masks)) * ramps.conj() * (1 - back.conj())
