"""Undoing the chemical shift of the fat under the skin.

Far from the centre of k-space only one blade sees a point, so the data alone cannot tell fat from water
there. Anatomy can: subcutaneous fat is the outermost bright layer, and a dark one, the skull or a fascia,
parts it from the rest. Only that layer is moved, so no step can put an edge into the brain.
"""

import numpy as np

from mocostream.core.arrays import Array, energy, namespace, phasor, ratio, scipy_module, to_host
from mocostream.core.batching import each_image
from mocostream.core.fourier import blurred
from mocostream.core.grid import Grid
from mocostream.core.operators.density import density_compensation
from mocostream.core.operators.sampling import OffGridSampling
from mocostream.core.poses import undo_poses
from mocostream.core.samples import Samples

THICKEST_MM = 25
"""Thicker fat is left where it is."""
SKIN_LEVEL = 0.2
"""The skin lies where the image reaches this share of the tissue's brightness."""
SHADING_MM, DARKEST_SHARE = 20, 0.3
"""Far from the coils, that brightness is taken over this distance, down to this share of the whole's."""
SECTORS, THICKER_MM = 24, 4
"""The layer is sought in each of these directions, and may there be this much thicker than on average."""
VALLEY = 0.6
"""The layer ends where, below this share of its peak, the brightness has stopped falling."""
SOFTNESS = 0.04
"""Both conditions set in over this share of the peak, so that rounding cannot decide on a whole sector."""


def _depths(smooth: np.ndarray, grid: Grid) -> np.ndarray:
    """Give how many pixels each lies below a contour that runs two pixels outside the skin."""
    ndimage = scipy_module("ndimage", smooth)
    tissue = smooth.clip(0)
    near, overall = (
        blurred(np.stack([tissue**2, tissue]), SHADING_MM / grid.spacing_mm[0]),
        ratio(energy(tissue), tissue.sum()),
    )
    level = np.minimum(ratio(*near).clip(DARKEST_SHARE * overall), overall)
    bright = ndimage.binary_dilation(smooth > SKIN_LEVEL * level, iterations=2)
    regions = ndimage.label(np.pad(~bright, 1, constant_values=True))[0]
    return ndimage.distance_transform_edt(regions != regions[0, 0])[1:-1, 1:-1]


def _valleys(profiles: np.ndarray) -> np.ndarray:
    """Give the odds (..., depth) that profiles of brightness first reach a dark floor at each depth."""
    peaks = np.maximum.accumulate(profiles, -1)
    dark, level = VALLEY - ratio(profiles, peaks), ratio(np.diff(profiles, append=0), peaks) + 0.02
    level[..., -1] = -1
    ended = (0.5 + dark / SOFTNESS).clip(0, 1) * (0.5 + level / SOFTNESS).clip(0, 1) * (peaks > 0)
    return -np.diff(np.cumprod(1 - ended, -1), prepend=1)


def outer_layer(image: np.ndarray, grid: Grid) -> np.ndarray:
    """Give the mask of a real image's outermost bright layer, wherever a dark one follows it."""
    ndimage, pixel_mm, (x, y) = scipy_module("ndimage", image), grid.spacing_mm[0], grid.positions()
    smooth = ndimage.gaussian_filter(image, 0.8 / pixel_mm) * (np.hypot(x, y) < grid.fov_mm[0] / 2)
    depth, thickest = _depths(smooth, grid), round(THICKEST_MM / pixel_mm)
    mask, band = np.zeros(depth.shape, np.float32), (depth > 0) & (depth < thickest + 2.5)
    if not band.any():
        return mask
    depth, x, y = depth[band], x[band], y[band]
    sector = (np.arctan2(y - y.mean(), x - x.mean()) / (2 * np.pi) + 0.5) * SECTORS
    bins = np.rint(sector).astype(int) % SECTORS * (thickest + 3) + np.rint(depth).astype(int)
    sums = np.reshape(
        [np.bincount(bins, each, SECTORS * (thickest + 3)) for each in (smooth[band], None)], (2, SECTORS, -1)
    )[..., 3:]
    steps, overall = np.arange(thickest), _valleys(ratio(*sums.sum(1)))
    deepest = ratio(overall @ steps, overall.sum()) + THICKER_MM / pixel_mm
    odds = _valleys(ratio(*sums)) * overall.sum() * (deepest + 1 - steps).clip(0, 1)
    found, ends = (
        np.interp(sector, range(SECTORS), each, period=SECTORS) for each in (odds.sum(1), odds @ steps)
    )
    mask[band] = (ratio(ends, found) + 3.5 - depth).clip(0, 1) * found
    return mask


def without_fat_shift(samples: Samples, poses: np.ndarray, shift_mm: np.ndarray) -> Array:
    """Give combined blades (image, shot, line, sample) with the fat moved back along their readouts.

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
