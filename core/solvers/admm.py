"""The alternating direction method of multipliers (Boyd et al. 2011), with CG for the data term."""

from collections.abc import Callable
from dataclasses import dataclass

from mocostream.core.arrays import Array, namespace
from mocostream.core.batching import Batchable
from mocostream.core.operators.base import LinearMap
from mocostream.core.solvers.cg import conjugate_gradients

Prox = Callable[[Array, Array, int], Array]
"""A proximal map takes an image, a threshold and the iteration to the nearby image that a prior prefers."""


@dataclass(frozen=True)
class AdmmState(Batchable):
    """A later call can go on from here, also with changed data."""

    image: Array
    multiplier: Array
    """This is the dual variable, in the units of the right-hand side."""
    iterations: int = 0


def admm(
    normal: LinearMap,
    rhs: Array,
    prox: Prox,
    regularisation: Array,
    penalty: float,
    iterations: int,
    cg_steps: int = 1,
    start: AdmmState | None = None,
    batch: int = 0,
    precondition: LinearMap | None = None,
) -> AdmmState:
    """Minimise <x, normal(x)> / 2 - Re <x, rhs> + regularisation * prior(x).

    `normal` should be near 1 where k-space is covered. `regularisation` (lambda) is then a threshold in the
    image's units, and a smaller `penalty` (rho) fills gaps faster. The first `batch` axes count images.
    """

    def update(image: Array, residual: Array, attraction: Array) -> tuple[Array, Array]:
        """Take the data step, and keep residual = rhs - normal(image)."""
        moved, residual = conjugate_gradients(
            lambda x: normal(x) + penalty * x,
            image,
            residual + penalty * attraction,
            cg_steps,
            batch,
            precondition,
        )
        return moved, residual - penalty * (attraction + image - moved)

    if start is None:
        dual, done = namespace(rhs).zeros_like(rhs), 0
        image, residual = conjugate_gradients(normal, dual, rhs, cg_steps + 1, batch, precondition)
    else:
        dual, done = start.multiplier / penalty, start.iterations
        image, residual = update(start.image, rhs - normal(start.image), -dual)
    for iteration in range(done, done + iterations):
        shifted = image + dual
        preferred = prox(shifted, regularisation / penalty, iteration)
        dual = shifted - preferred
        image, residual = update(image, residual, preferred - dual - image)
    return AdmmState(image, penalty * dual, done + iterations)
