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
    """This is where the iterations have ended."""

    image: Array
    multiplier: Array
    """This is the dual variable, in the units of the right-hand side."""


def admm(
    normal: LinearMap,
    rhs: Array,
    prox: Prox,
    regularisation: Array,
    penalty: float,
    iterations: int,
    cg_steps: int = 1,
    batch: int = 0,
    precondition: LinearMap | None = None,
) -> AdmmState:
    """Minimise <x, normal(x)> / 2 - Re <x, rhs> + regularisation * prior(x).

    `normal` should be near 1 where k-space is covered. `regularisation` (lambda) is then a threshold in the
    image's units, and a smaller `penalty` (rho) fills gaps faster. The first `batch` axes count images.
    """
    dual = namespace(rhs).zeros_like(rhs)
    image, residual = conjugate_gradients(normal, dual, rhs, cg_steps + 1, batch, precondition)
    for iteration in range(iterations):
        shifted = image + dual
        preferred = prox(shifted, regularisation / penalty, iteration)
        dual = shifted - preferred
        goal = preferred - dual
        image, residual = conjugate_gradients(
            lambda x: normal(x) + penalty * x,
            image,
            residual + penalty * (goal - image),
            cg_steps,
            batch,
            precondition,
        )
        residual -= penalty * (goal - image)  # This keeps it at rhs - normal(image).
    return AdmmState(image, penalty * dual)
