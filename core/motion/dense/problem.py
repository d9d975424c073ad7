"""The weighted least-squares problem that the samples of a deforming object pose."""

from collections.abc import Sequence
from functools import cached_property
from math import prod

import numpy as np

from mocostream.core.arrays import Array, energy, namespace
from mocostream.core.grid import Grid
from mocostream.core.motion.dense.encodings import Samples, encodings_of, places, shares_of_kspace
from mocostream.core.operators.base import LinearMap
from mocostream.core.operators.fields import in_mm, in_pixels, invert, scale_components
from mocostream.core.operators.interpolation import LinearTaps, Oversampling

INVERSION_ROUNDS = 10


def inverted_mm(fields_mm: Array, grid: Grid) -> Array:
    """(shot, axis, *any shape) fields in mm that lead back to the reference."""
    backward = [invert(field, INVERSION_ROUNDS) for field in in_pixels(fields_mm, grid)]
    return in_mm(namespace(fields_mm).stack(backward), grid)


def _pixels(vectors_mm: Array, grid: Grid) -> Array:
    return scale_components(vectors_mm, tuple(1 / step for step in grid.spacing_mm))


def field_at(field_mm: Array, grid: Grid, places_mm: Array) -> Array:
    """A field (axis, *any shape) over `grid`'s view at the points of another (axis, [z,] y, x) grid."""
    xp, own = namespace(field_mm), grid.resized(*field_mm.shape[1:])
    origin = xp.asarray([size // 2 for size in own.shape[::-1]], xp.float32)
    taps = LinearTaps(_pixels(places_mm, own) + origin.reshape((-1,) + (1,) * len(own.shape)), own.shape)
    return xp.stack([taps.forward(component) for component in field_mm])


class MovingProblem:
    """An image on `level`, a copy of `grid` that may be coarser, as each shot saw it.

    `backward_mm` (shot, axis, *any shape) leads from each shot to the image's geometry, and `weights`
    (shot,) says how far each is trusted. Samples are weighted by their density, so that `normal` is near 1
    wherever k-space is covered. Methods that take `members` involve only the shots of those indices.
    """

    def __init__(
        self, shots: Sequence[Samples], grid: Grid, level: Grid, backward_mm: Array, weights: np.ndarray
    ) -> None:
        xp = namespace(backward_mm)
        self.level, self.everyone = level, range(len(shots))
        self.encodings = encodings_of(shots, grid, level)
        self.masks = [each.mask * float(weight) for each, weight in zip(self.encodings, weights, strict=True)]
        self._scale = prod(level.shape) / prod(grid.shape) ** 2
        self._oversampling = Oversampling(level.shape, shots[0].maps is None, backward_mm)
        self._taps = []
        for encoding, field in zip(self.encodings, backward_mm, strict=True):
            origins = places(encoding, xp)
            origins = self._oversampling.indices(_pixels(origins + field_at(field, grid, origins), level))
            self._taps.append(LinearTaps(origins, self._oversampling.fine))
        self.weights = self.weights_among(self.everyone)
        shares = float(sum(energy(each / self._scale) for each in self.weights))
        self.noise_gain = shares**0.5 / prod(grid.shape)
        """The noise of a pixel of `rhs`, for samples whose noise is 1."""

    def weights_among(self, members: Sequence[int]) -> list[Array]:
        encodings, masks = [self.encodings[index] for index in members], [self.masks[i] for i in members]
        return [share * self._scale for share in shares_of_kspace(encodings, masks, self.level)]

    def forward(self, image: Array, members: Sequence[int]) -> list[Array]:
        fine = self._oversampling.forward(image)
        return [self.encodings[index].forward(self._taps[index].forward(fine)) for index in members]

    def adjoint(self, samples: Sequence[Array], members: Sequence[int], real: bool = False) -> Array:
        xp = namespace(samples[0])
        fine = xp.zeros(self._oversampling.fine, xp.float32 if real else xp.complex64)
        for index, values in zip(members, samples, strict=True):
            self._taps[index].add_adjoint(self.encodings[index].adjoint(values, real), fine)
        return self._oversampling.adjoint(fine)

    def rhs(self) -> Array:
        weighted = [weights * each.data for weights, each in zip(self.weights, self.encodings, strict=True)]
        return self.adjoint(weighted, self.everyone)

    @cached_property
    def _grams(self) -> list[LinearMap]:
        return [each.gram(weights) for each, weights in zip(self.encodings, self.weights, strict=True)]

    def normal(self, image: Array) -> Array:
        """Of a complex image."""
        fine = self._oversampling.forward(image)
        total = namespace(fine).zeros(fine.shape, fine.dtype)
        for taps, gram in zip(self._taps, self._grams, strict=True):
            taps.add_adjoint(gram(taps.forward(fine)), total)
        return self._oversampling.adjoint(total)
