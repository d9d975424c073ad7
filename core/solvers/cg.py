"""Conjugate gradients (Hestenes and Stiefel 1952)."""

from mocostream.core.arrays import Array, inner, namespace, ratio
from mocostream.core.operators.base import LinearMap

ROUNDING = 1e-5
"""In single precision, a curvature below this share of the largest is rounding error."""


def conjugate_gradients(
    normal: LinearMap,
    estimate: Array,
    residual: Array,
    steps: int,
    batch: int = 0,
    precondition: LinearMap | None = None,
) -> tuple[Array, Array]:
    """Improve an estimate of x in normal(x) = b, given residual = b - normal(estimate), and give both.

    Each item of the first `batch` axes is a system of its own. `normal` may be singular, as it is wherever
    k-space is unmeasured. Once only its null space is left of the residual, a step would divide by rounding
    error, so none is taken.
    """
    xp = namespace(residual)
    direction = precondition(residual) if precondition else residual
    size = inner(residual, direction, batch)
    largest = 0
    for step in range(steps):
        product = normal(direction)
        curvature = ratio(inner(direction, product, batch), size)
        largest = xp.maximum(curvature, largest)
        length = ratio(curvature > ROUNDING * largest, curvature)
        estimate, residual = estimate + length * direction, residual - length * product
        if step + 1 < steps:
            descent = precondition(residual) if precondition else residual
            previous, size = size, inner(residual, descent, batch)
            size = size * (size > ROUNDING**2 * previous) * (length > 0)
            direction = descent + ratio(size, previous) * direction
    return estimate, residual
