"""The one solver: ADMM, with conjugate gradients for the data term."""

from collections.abc import Callable
from dataclasses import dataclass

from mocostream.core.arrays import Array, namespace, ratio
from mocostream.core.operators.sampling import Operator

Shrinkage = Callable[[Array, float, int], Array]
"""(image, threshold, iteration) -> the nearby image that a prior prefers."""


def conjugate_gradients(
    normal: Operator, estimate: Array, residual: Array, steps: int
) -> tuple[Array, Array]:
    """Improve an estimate of x in normal(x) = b, given residual = b - normal(estimate). Returns both."""
    xp = namespace(residual)
    direction, size = residual, xp.vdot(residual, residual).real
    for step in range(steps):
        product = normal(direction)
        length = ratio(size, xp.vdot(direction, product).real)
        estimate, residual = estimate + length * direction, residual - length * product
        if step + 1 < steps:
            previous, size = size, xp.vdot(residual, residual).real
            direction = residual + ratio(size, previous) * direction
    return estimate, residual


@dataclass(frozen=True)
class AdmmState:
    """All that a later call needs to go on, also with changed data."""

    image: Array
    pull: Array
    """The prior's multiplier, in the units of the right-hand side."""
    iterations: int = 0


def admm(
    normal: Operator,
    rhs: Array,
    shrink: Shrinkage,
    strength: float,
    penalty: float,
    iterations: int,
    cg_steps: int = 1,
    start: AdmmState | None = None,
) -> AdmmState:
    """Minimise <x, normal(x)> / 2 - Re <x, rhs> + strength * prior(x).

    `normal` should be near 1 where k-space is covered. `strength` is then a threshold in the image's
    units, and a smaller `penalty` fills gaps faster.
    """
    if start is None:
        image, residual = conjugate_gradients(normal, namespace(rhs).zeros_like(rhs), rhs, cg_steps + 1)
        dual, done = namespace(rhs).zeros_like(rhs), 0
    else:
        image, residual = conjugate_gradients(
            normal, start.image, rhs - normal(start.image) - start.pull, cg_steps
        )
        residual, dual, done = residual + start.pull, start.pull / penalty, start.iterations

    def penalised(direction: Array) -> Array:
        return normal(direction) + penalty * direction

    for iteration in range(done, done + iterations):
        shifted = image + dual
        preferred = shrink(shifted, strength / penalty, iteration)
        dual = shifted - preferred
        target = preferred - dual
        image, residual = conjugate_gradients(
            penalised, image, residual + penalty * (target - image), cg_steps
        )
        residual -= penalty * (target - image)
    return AdmmState(image, penalty * dual, done + iterations)
