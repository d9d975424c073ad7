"""The slowly varying phase of an image, which stems from the scanner and not from the tissue."""

from mocostream.core.arrays import Array, namespace, ratio
from mocostream.core.fourier import to_image

PHASE_CYCLES = 3.0
"""This width of the low-pass filter, in cycles a view, is the one that LAPNet was trained with."""


def smooth_phase(kspace: Array) -> Array:
    """Return the unit phasors of the Gaussian low-pass images of centred `kspace` (image, [z,] y, x)."""
    xp, axes = namespace(kspace), tuple(range(1, kspace.ndim))
    for axis in axes:
        cycles = xp.arange(kspace.shape[axis], dtype=xp.float32) - kspace.shape[axis] // 2
        bell = xp.exp(-0.5 * (cycles / PHASE_CYCLES) ** 2)
        kspace = kspace * bell.reshape((-1,) + (1,) * (kspace.ndim - axis - 1))
    smooth = to_image(kspace, axes)
    return ratio(smooth, abs(smooth))
