"""Dense displacement fields in 2D and 3D.

A field is (axis, [z,] y, x) float32 in pixels, with components x, y[, z]: tissue at u in the reference
lies at u + field(u). Beyond its border, an image or a field repeats its edge.
"""

import numpy as np

from mocostream.core.arrays import Array, namespace, scipy_module
from mocostream.core.grid import Grid
from mocostream.core.operators.interpolation import (
    CubicInterpolation,
    LinearInterpolation,
    Separable,
    interpolation_matrix,
)

SMALLEST_JACOBIAN = 0.05
"""Tissue is never squeezed to less than this share of its area or volume."""


def pixel_indices(field: Array) -> Array:
    """Give each pixel's own index, shaped and ordered like `field`."""
    return namespace(field).indices(field.shape[1:], np.float32)[::-1]


def warp(images: Array, field: Array, cubic: bool = False) -> Array:
    """Sample `images` (..., [z,] y, x) at u + field(u), which brings a moved image back to the reference."""
    interpolation = CubicInterpolation if cubic else LinearInterpolation
    return interpolation(pixel_indices(field) + field, field.shape[1:]).forward(images)


def field_at(field_mm: Array, view: Grid, places_mm: Array) -> Array:
    """Evaluate a field (axis, *any shape) over `view` at the points of another (axis, [z,] y, x) grid."""
    own = view.resized(*field_mm.shape[1:])
    axes = zip(places_mm, own.spacing_mm[::-1], own.shape[::-1], strict=True)
    indices = namespace(field_mm).stack([place * (1 / step) + size // 2 for place, step, size in axes])
    return LinearInterpolation(indices, own.shape).forward(field_mm)


def compose(first: Array, then: Array) -> Array:
    """Give the field that moves tissue by `first`, and from there by `then`."""
    return first + warp(then, first)


def invert(field: Array, rounds: int = 8) -> Array:
    """Give the field that brings tissue back, by fixed-point iteration (Chen et al., Med Phys 35:81, 2008).

    The steps are damped, so that they also converge where tissue is stretched up to threefold.
    """
    inverse = -field
    damping = 1 / (1 + 0.5 * abs(jacobian_determinant(field) - 1).clip(0, 2))
    stacked = namespace(field).concatenate([field, damping[None]])
    for _ in range(rounds):
        there = warp(stacked, inverse)
        inverse = inverse - there[-1] * (inverse + there[:-1])
    return inverse


def jacobian_determinant(field: Array) -> Array:
    """Give det(I + grad field), by which tissue is enlarged. The field folds where this is not positive."""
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
    """Smooth `field` around its folds until its Jacobian is `SMALLEST_JACOBIAN` at least."""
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


def resizing(given: tuple[int, ...], shape: tuple[int, ...], like: Array) -> Separable:
    """Give the linear interpolation from one shape to another, over the same view and about pixel N // 2."""
    matrices = [
        interpolation_matrix((np.arange(new) - new // 2) * (old / new) + old // 2, old, cubic=False)
        for old, new in zip(given, shape, strict=True)
    ]
    return Separable(matrices, like)


def linear_resize(array: Array, shape: tuple[int, ...]) -> Array:
    """Bring the last axes to `shape` by `resizing`."""
    given = array.shape[-len(shape) :]
    return array if given == tuple(shape) else resizing(given, shape, array).forward(array)


def scale_components(fields: Array, factors: tuple[float, ...]) -> Array:
    """Multiply `fields` (..., axis, [z,] y, x) by `factors` in array order, such as a grid's spacing."""
    xp = namespace(fields)
    return fields * xp.asarray(factors[::-1], xp.float32).reshape((-1,) + (1,) * len(factors))


def resize_fields(fields: Array, shape: tuple[int, ...]) -> Array:
    """Bring `fields` (..., axis, [z,] y, x) onto another grid over the same view, in that grid's pixels."""
    factors = tuple(new / old for new, old in zip(shape, fields.shape[-len(shape) :], strict=True))
    return linear_resize(scale_components(fields, factors), shape)


def in_pixels(fields_mm: Array, grid: Grid) -> Array:
    """Convert fields in mm, of any resolution over `grid`'s view, to their own pixels."""
    own = grid.resized(*fields_mm.shape[-len(grid.shape) :])
    return scale_components(fields_mm, tuple(1 / step for step in own.spacing_mm))


def in_mm(fields: Array, grid: Grid) -> Array:
    """Undo `in_pixels`."""
    return scale_components(fields, grid.resized(*fields.shape[-len(grid.shape) :]).spacing_mm)
