"""The cheapest path through a sequence of error tables, found as the tables arrive."""

from collections import deque
from math import inf, isqrt

import numpy as np

from mocostream.core.arrays import Array, namespace, to_host
from mocostream.core.motion.rigid.lattice import State, cheapest


def _window_minimum(costs: Array, axis: int, reach: int) -> Array:
    """Each entry becomes the least within `reach` steps along `axis`."""
    xp, least = namespace(costs), costs.copy() if reach else costs
    for step in range(1, reach + 1):
        later, earlier = ((slice(None),) * axis + (part,) for part in (slice(step, None), slice(-step)))
        xp.minimum(least[later], costs[earlier], out=least[later])
        xp.minimum(least[earlier], costs[later], out=least[earlier])
    return least


class Viterbi:
    """From shot to shot a state may move `reach` steps in rotation and in shift (as a distance) at no
    cost, or anywhere at `jump_cost`. The last `depth` shots stay open to revision, all by default.
    """

    def __init__(self, reach: int, jump_cost: float = inf, depth: int | None = None) -> None:
        self._reach, self._jump_cost = reach, jump_cost
        self._history: deque[Array] = deque(maxlen=depth)
        self.path: list[State] = []

    def step(self, errors: Array) -> None:
        """Take one shot's table (rotation, y, x), extend `path` and revise it."""
        costs = errors + self._arrival_costs(self._history[-1]) if self._history else errors
        costs = costs - costs.min()
        self.path.append(cheapest(costs))
        for back, earlier in enumerate(reversed(self._history), 2):
            state = self._predecessor(earlier, self.path[1 - back])
            if state == self.path[-back]:
                break
            self.path[-back] = state
        self._history.append(costs)

    def _arrival_costs(self, costs: Array) -> Array:
        """The least cost from which each state can be reached. A disc is a union of rectangles."""
        xp, reach = namespace(costs), self._reach
        turned = _window_minimum(costs, 0, reach)
        corners = {isqrt(reach**2 - y**2): y for y in range(reach + 1)}
        least = self._jump_cost
        for x, y in corners.items():
            least = xp.minimum(_window_minimum(_window_minimum(turned, 1, y), 2, x), least)
        return least

    def _predecessor(self, costs: Array, state: State) -> State:
        window = tuple(slice(max(index - self._reach, 0), index + self._reach + 1) for index in state)
        near = to_host(costs[window])
        _, y, x = np.indices(near.shape) + np.reshape(
            [w.start - i for w, i in zip(window, state, strict=True)], (3, 1, 1, 1)
        )
        near = np.where(y**2 + x**2 <= self._reach**2, near, inf)
        if near.min() > self._jump_cost:
            return cheapest(costs)
        a, y, x = (index + part.start for index, part in zip(cheapest(near), window, strict=True))
        return a, y, x
