"""Limited-memory BFGS with a preconditioner (Nocedal and Wright, Numerical Optimization, 2006, ch. 7).

SciPy's takes neither a preconditioner nor CuPy arrays.
"""

from collections import deque
from collections.abc import Callable

from mocostream.core.arrays import Array

MEMORY = 8
SUFFICIENT_DECREASE = 1e-4
"""That book advises 3 to 20 pairs, and this constant for the Armijo condition."""


def minimise(
    cost: Callable[[Array], tuple[float, Array]],
    point: Array,
    precondition: Callable[[Array], Array],
    evaluations: int,
) -> Array:
    """Give the best real vector after that many calls of `cost`, which gives a value and its gradient.

    `precondition` is a symmetric guess at the inverse Hessian. It runs once a step.
    """
    value, gradient = cost(point)
    guess, scale, length, direction = precondition(gradient), 1.0, 1.0, None
    history: deque[tuple[Array, Array, Array, float]] = deque(maxlen=MEMORY)
    for _ in range(evaluations - 1):
        if direction is None:
            direction, length = _direction(gradient, guess, scale, history), 1.0
        step = -length * direction
        expected = float(gradient @ step)
        if not expected < 0:
            break
        new_value, new_gradient = cost(point + step)
        if not new_value <= value + SUFFICIENT_DECREASE * expected:
            length *= min(max(0.1, -expected / (2 * (new_value - value - expected))), 0.5)
            continue
        new_guess, change = precondition(new_gradient), new_gradient - gradient
        curvature, guessed = float(step @ change), float(change @ (new_guess - guess))
        if curvature > 0 and guessed > 0:
            history.append((step, change, new_guess - guess, curvature))
            scale = curvature / guessed
        point, value, gradient, guess, direction = point + step, new_value, new_gradient, new_guess, None
    return point


def _direction(
    gradient: Array, guess: Array, scale: float, history: deque[tuple[Array, Array, Array, float]]
) -> Array:
    """Run the two-loop recursion. The preconditioner is linear, so its results are combined, not redone."""
    shares = []
    for step, change, guess_change, curvature in reversed(history):
        shares.append(step @ gradient / curvature)
        gradient, guess = gradient - shares[-1] * change, guess - shares[-1] * guess_change
    direction = scale * guess
    for (step, change, _, curvature), share in zip(history, reversed(shares), strict=True):
        direction += (share - change @ direction / curvature) * step
    return direction
