"""Dense displacement fields in 2D and 3D.

A field is (axis, [z,] y, x) float32 in pixels, with components x, y[, z]: tissue at u in the reference
lies at u + field(u). Beyond its border, an image or a field repeats its edge.
"""

import numpy as np

from mocostream.core.arrays import Array, along_axes, namespace, scipy_module
from mocostream.core.grid import Grid
from mocostream.core.operators.interpolation import CubicTaps, LinearTaps, tap_matrix

SMALLEST_JACOBIAN = 0.05
"""Tissue is never squeezed to less than this share of its area or volume."""


class Warp:
    """The linear map from image(u) to image(u + field(u)), and its exact adjoint.

    So `forward` pulls a moved image back to the reference. Images are (..., [z,] y, x), float32 or
    complex64. Interpolation is linear or, if `cubic`, Catmull-Rom.
    """

    def __init__(self, field: Array, cubic: bool = False) -> None:
        self.shape = field.shape[1:]
        self._taps = (CubicTaps if cubic else LinearTaps)(pixel_indices(field) + field, self.shape)

    def forward(self, images: Array) -> Array:
        warped = [self._taps.forward(image) for image in images.reshape(-1, *self.shape)]
        return namespace(images).stack(warped).reshape(images.shape)

    def adjoint(self, images: Array) -> Array:
        result = namespace(images).zeros(images.shape, images.dtype)
        for image, target in zip(
            images.reshape(-1, *self.shape), result.reshape(-1, *self.shape), strict=True
        ):
            self._taps.add_adjoint(image, target)
        return result


def pixel_indices(field: Array) -> Array:
    """Each pixel's own index, shaped and ordered like `field`."""
    xp = namespace(field)
    return xp.indices(field.shape[1:], xp.float32)[::-1]


def warp(images: Array, field: Array, cubic: bool = False) -> Array:
    """`images` (..., [z,] y, x) sampled at u + field(u)."""
    return Warp(field, cubic).forward(images)


def compose(first: Array, then: Array) -> Array:
    """The field that moves tissue by `first`, and from there by `then`."""
    return first + warp(then, first)


def invert(field: Array, rounds: int = 8) -> Array:
    """The field that brings tissue back, by fixed-point iteration.

    The steps are damped, so that they also converge where tissue is stretched up to threefold.
    """
    inverse = -field
    damping = 1 / (1 + 0.5 * abs(jacobian_determinant(field) - 1).clip(0, 2))
    stacked = namespace(field).concatenate([field, damping[None]])
    for _ in range(rounds):
        there = warp(stacked, inverse)
        inverse = inverse - there[-1] * (inverse + there[:-1])
    return inverse


def integrate(velocity: Array, squarings: int = 6) -> Array:
    """The field that a stationary velocity reaches in unit time, by scaling and squaring."""
    field = velocity / 2**squarings
    for _ in range(squarings):
        field = compose(field, field)
    return field


def jacobian_determinant(field: Array) -> Array:
    """([z,] y, x) by which the map u + field(u) enlarges tissue. It folds where this is not positive."""
    xp = namespace(field)
    rows = [list(xp.gradient(component))[::-1] for component in field]
    for axis, row in enumerate(rows):
        row[axis] = row[axis] + 1
    if len(field) == 2:
        (a, b), (c, d) = rows
        return a * d - b * c
    (a, b, c), (d, e, f), (g, h, i) = rows
    return a * (e * i - f * h) - b * (d * i - f * g) + c * (d * h - e * g)


def remove_folds(field: Array) -> Array:
    """`field`, smoothed around its folds until its Jacobian is `SMALLEST_JACOBIAN` at least."""
    xp, ndimage = namespace(field), scipy_module("ndimage", field)
    if not xp.isfinite(field).all():
        raise ValueError("a displacement is not finite")
    width = 1.0
    while (folded := jacobian_determinant(field) < SMALLEST_JACOBIAN).any():
        nearby = ndimage.maximum_filter(folded.astype(xp.float32), 2 * round(width) + 1)
        blend = (2 * ndimage.gaussian_filter(nearby, width)).clip(0, 1)
        smooth = ndimage.gaussian_filter(field, (0,) + (width,) * len(field), mode="reflect")
        field, width = field + blend * (smooth - field), 1.2 * width
    return field


def linear_resize(array: Array, shape: tuple[int, ...]) -> Array:
    """Linear interpolation of the last axes to `shape`, over the same view and about pixel N // 2."""
    xp, given = namespace(array), array.shape[-len(shape) :]
    if given == tuple(shape):
        return array
    matrices = [
        xp.asarray(tap_matrix((np.arange(new) - new // 2) * (old / new) + old // 2, old, cubic=False))
        for old, new in zip(given, shape, strict=True)
    ]
    return along_axes(matrices, array)


def scale_components(fields: Array, factors: tuple[float, ...]) -> Array:
    """`fields` (..., axis, [z,] y, x) times `factors` in array order: a grid's spacing turns pixels to mm."""
    xp = namespace(fields)
    return fields * xp.asarray(factors[::-1], xp.float32).reshape((-1,) + (1,) * len(factors))


def resize_fields(fields: Array, shape: tuple[int, ...]) -> Array:
    """`fields` (..., axis, [z,] y, x) on another grid over the same view, in that grid's pixels."""
    factors = tuple(new / old for new, old in zip(shape, fields.shape[-len(shape) :], strict=True))
    return linear_resize(scale_components(fields, factors), shape)


def in_pixels(fields_mm: Array, grid: Grid) -> Array:
    """Fields in mm, of any resolution over `grid`'s view, in their own pixels."""
    own = grid.resized(*fields_mm.shape[-len(grid.shape) :])
    return scale_components(fields_mm, tuple(1 / step for step in own.spacing_mm))


def in_mm(fields: Array, grid: Grid) -> Array:
    """The reverse of `in_pixels`."""
    return scale_components(fields, grid.resized(*fields.shape[-len(grid.shape) :]).spacing_mm)
