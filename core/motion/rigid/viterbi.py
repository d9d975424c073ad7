"""The cheapest path through a sequence of error tables, found as the tables arrive."""

from collections import deque
from math import dist, inf, isqrt

import numpy as np

from mocostream.core.arrays import Array, namespace, to_host
from mocostream.core.batching import in_batch
from mocostream.core.motion.rigid.lattice import State, cheapest


def _widened(costs: Array, stride: int) -> Array:
    """Give the least of each entry and its neighbours `stride` places away, for all that have both."""
    xp = namespace(costs)
    pairs = xp.minimum(costs[:, :-stride], costs[:, stride:])
    return xp.minimum(pairs[:, :-stride], pairs[:, stride:])


def _within_reach(costs: Array, reach: int, ceiling: float) -> Array:
    """Give for (image, rotation, y, x) states the least cost within `reach`, or `ceiling` if that is less.

    The tables are padded and flattened, so that every operation runs over contiguous memory.
    """
    xp, (images, turns, height, width) = namespace(costs), costs.shape
    row, plane = width + reach, (width + reach) * (height + reach)
    padded = xp.full((images, turns + 2 * reach + 2, height + reach, row), ceiling, costs.dtype)
    padded[:, reach + 1 : reach + 1 + turns, :height, :width] = costs
    flat = padded.reshape(images, -1)
    for _ in range(reach):
        flat = _widened(flat, plane)
    # A disc is a stack of rows, which widen toward its middle.
    least, start, widened = xp.full((images, turns * plane), ceiling, costs.dtype), plane, 0
    for y in range(reach, -1, -1):
        for _ in range(isqrt(reach**2 - y**2) - widened):
            flat, start, widened = _widened(flat, 1), start - 1, widened + 1
        for first in {start - y * row, start + y * row}:
            xp.minimum(least, flat[:, first : first + turns * plane], out=least)
    return least.reshape(images, turns, -1, row)[..., :height, :width]


def _forward(
    errors: Array, tolls: Array, before: Array | None, cheap: np.ndarray, *, reach: int, jump_cost: float
) -> tuple[Array, np.ndarray, np.ndarray]:
    """Give the cost of the cheapest path to each state of a batch of tables, on their device and the host.

    Only states that cost less than a jump matter to the next step. They lie within a box, whose (image, 2,
    axis) starts and stops are given last, and come back as `cheap`.
    """
    costs = errors + (tolls + (0 if before is None else jump_cost))
    if before is not None:
        starts, stops = (cheap[:, 0].min(0) - reach).clip(0), cheap[:, 1].max(0) + reach
        box = (slice(None), *map(slice, starts.tolist(), stops.tolist()))
        costs[box] = errors[box] + tolls[box[:2]] + _within_reach(before[box], reach, jump_cost)
    costs -= costs.min((1, 2, 3), keepdims=True)
    on_host = to_host(costs)
    return costs, on_host, np.array([_box(each <= jump_cost) for each in on_host])


def _box(chosen: np.ndarray) -> np.ndarray:
    places = np.array(np.unravel_index(np.flatnonzero(chosen), chosen.shape))
    return np.array([places.min(1, initial=max(chosen.shape)), places.max(1, initial=0) + 1])


class Viterbi:
    """This is the algorithm of Viterbi (1967), which revises its path as the shots arrive.

    From shot to shot a state may move `reach` steps in rotation and in shift (as a distance) at no cost, or
    anywhere at `jump_cost`. The last `depth` shots stay open to revision, all by default.
    """

    def __init__(self, reach: int, jump_cost: float = inf, depth: int | None = None) -> None:
        self._reach, self._jump_cost, self._latest = reach, jump_cost, None
        self._cheap = np.zeros((2, 3), int)
        self._history: deque[tuple[np.ndarray, State]] = deque(maxlen=depth)
        self.path: list[State] = []

    def step(self, errors: Array, tolls: Array | None = None) -> None:
        """Take one shot's table (rotation, y, x) and further costs (rotation, 1, 1), and renew `path`."""
        tolls = 0 * errors[:, :1, :1] if tolls is None else tolls
        self._latest, costs, self._cheap = in_batch(
            _forward, errors, tolls, self._latest, self._cheap, reach=self._reach, jump_cost=self._jump_cost
        )
        self.path.append(best := cheapest(costs))
        for back, (earlier, its_best) in enumerate(reversed(self._history), 2):
            state = self._predecessor(earlier, its_best, self.path[1 - back])
            if state == self.path[-back]:
                break
            self.path[-back] = state
        self._history.append((costs, best))

    def _predecessor(self, costs: np.ndarray, best: State, state: State) -> State:
        """Give the state of an earlier table, whose cheapest is `best`, from which `state` is reached."""
        if abs(best[0] - state[0]) <= self._reach and dist(best[1:], state[1:]) <= self._reach:
            return best
        window = tuple(slice(max(index - self._reach, 0), index + self._reach + 1) for index in state)
        y, x = (
            np.arange(size)[part] - index
            for size, part, index in list(zip(costs.shape, window, state, strict=True))[1:]
        )
        near = np.where(y[:, None] ** 2 + x**2 <= self._reach**2, costs[window], inf)
        if near.min() > self._jump_cost:
            return best
        turned, row, column = (index + part.start for index, part in zip(cheapest(near), window, strict=True))
        return turned, row, column
