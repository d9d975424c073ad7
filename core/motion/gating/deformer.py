"""The motion T of a gated scan: a warp of the oversampled image, and a gain."""

from functools import reduce

import numpy as np

from mocostream.core.arrays import Array, namespace
from mocostream.core.grid import Grid
from mocostream.core.operators.fields import in_pixels, linear_resize, scale_components
from mocostream.core.operators.interpolation import LinearInterpolation, Separable
from mocostream.core.operators.warps import NEUTRAL_FRACTION

LOBES = 5
"""The Lanczos kernel has this many lobes to each side; more changed the error by 1%."""
FACTORS = {2: (2, 2), 3: (2, 1.5, 1.5)}
"""An image of that many axes is oversampled this much. Breathing mostly crosses the planes of a stack."""


def _lanczos(positions: np.ndarray, size: int) -> np.ndarray:
    """Give the (point, size) matrix that interpolates along an axis, which repeats its edges."""
    taps = np.floor(positions).astype(int)[:, None] + np.arange(1 - LOBES, LOBES + 1)
    shares = np.sinc(positions[:, None] - taps) * np.sinc((positions[:, None] - taps) / LOBES)
    matrix = np.zeros((len(positions), size), np.float32)
    np.add.at(
        matrix, (np.arange(len(taps))[:, None], taps.clip(0, size - 1)), shares / shares.sum(1)[:, None]
    )
    return matrix


class LocalOversampling(Separable):
    """This makes a finer copy of an image, sharpened to make up for its linear interpolation.

    Tissue enters a slab through its faces. An FFT would join the faces, and ring through all the planes.
    """

    def __init__(self, shape: tuple[int, ...], like: Array) -> None:
        self.factors, matrices = FACTORS[len(shape)], []
        for size, factor in zip(shape, self.factors, strict=True):
            rows = _lanczos((np.arange(-1, (size - 1) * factor + 3) - NEUTRAL_FRACTION) / factor, size)
            matrices.append(rows[1:-1] - np.diff(rows, 2, 0) / 12)
        super().__init__(matrices, like)
        self.fine = tuple(len(matrix) for matrix in matrices)


class Deformer:
    """This makes T for images on `grid`: a state shows at v the tissue at v + field(v), times a gain.

    A deformation is (axis + 1, *any shape): the field in mm, and the gain's logarithm.
    """

    def __init__(self, grid: Grid, slab: np.ndarray | None, like: Array) -> None:
        xp, self.grid, self.oversampling = namespace(like), grid, LocalOversampling(grid.shape, like)
        size, profile = grid.shape[0], np.ones(1)
        if slab is not None:
            profile = np.interp(
                (np.arange(size) - size // 2) * len(slab) / size + len(slab) // 2, range(len(slab)), slab
            )
        self.slab = xp.asarray(profile.reshape((-1,) + (1,) * (len(grid.shape) - 1)), np.float32)
        """This part of the gain broadcasts against an image."""

    def sources(self, deformation: Array) -> Array:
        """Give the (axis, *shape) pixel indices in the reference from which a state's tissue comes."""
        xp, shape = namespace(deformation), self.grid.shape
        sources = in_pixels(linear_resize(deformation[:-1], shape), self.grid)
        for later_axes, (component, size) in enumerate(zip(sources, shape[::-1], strict=True)):
            component += xp.arange(size, dtype=np.float32).reshape(size, *[1] * later_axes)
        return sources

    def gain(self, deformation: Array) -> Array:
        return self.slab * namespace(deformation).exp(linear_resize(deformation[-1], self.grid.shape))

    def warp(self, sources: Array) -> LinearInterpolation:
        """Give the operator from the oversampled image to the state's."""
        places = scale_components(sources, self.oversampling.factors)
        places += NEUTRAL_FRACTION
        return LinearInterpolation(places, self.oversampling.fine)

    def operators(self, deformation: Array) -> tuple[LinearInterpolation, Array]:
        return self.warp(self.sources(deformation)), self.gain(deformation)

    def pixel_weights(self, sources: Array) -> Array:
        """Give each pixel a weight from 0 to 1: it is low at a slab's faces, and for tissue from outside."""
        xp = namespace(sources)
        room = (
            xp.minimum(each, size - 1 - each)
            for each, size in zip(sources, self.grid.shape[::-1], strict=True)
        )
        return reduce(xp.minimum, room).clip(0, 1) * self.slab**4
