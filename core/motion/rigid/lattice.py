"""A lattice of poses, and how well each of them explains a shot."""

from dataclasses import dataclass
from itertools import combinations

import numpy as np

from mocostream.core.arrays import Array, energy, namespace, phasor
from mocostream.core.grid import Grid
from mocostream.core.operators.sampling import OffGridSampling
from mocostream.core.poses import turn

State = tuple[int, int, int]
"""These are the indices of rotation, shift y and shift x."""


@dataclass(frozen=True)
class Lattice:
    """The poses lie within a number of steps to each side of a centre."""

    shift_step_mm: float
    shift_steps: int
    rotation_step: float
    rotation_steps: int

    @property
    def shape(self) -> State:
        return 2 * self.rotation_steps + 1, 2 * self.shift_steps + 1, 2 * self.shift_steps + 1

    def offset(self, state: State | np.ndarray) -> np.ndarray:
        """Give the pose of a state, which may be fractional, less that of the centre."""
        steps = (np.asarray(state) - np.array(self.shape) // 2)[::-1]
        return steps * (self.shift_step_mm, self.shift_step_mm, self.rotation_step)

    def errors(
        self, image: Array, grid: Grid, k: Array, data: Array, weights: Array, centre: np.ndarray
    ) -> Array:
        """Give the weighted squared error between samples and the posed image, for every state.

        `k` is (point, 2) and `weights` (point,). `image` and `data` (..., point) may have leading axes. One
        NUFFT serves all rotations; the shifts are separable phase ramps, so they cost one matrix product.
        """
        xp = namespace(k)
        angles = centre[2] + self.rotation_step * np.arange(-self.rotation_steps, self.rotation_steps + 1)
        turned = turn(k, xp.asarray(-angles[:, None], xp.float32))
        predicted = OffGridSampling(grid, turned).forward(image)

        shifts = self.shift_step_mm * np.arange(-self.shift_steps, self.shift_steps + 1)
        radians_per_k = xp.asarray(2 * np.pi * (centre[:2, None, None] + shifts[:, None]), xp.float32)
        along_x, along_y = phasor(radians_per_k * k.T[:, None])
        products = (predicted.conj() * (weights * data)[..., None, :])[..., None, :] * along_y
        # Re(a b) is the real dot product of a with conj(b), which halves the work.
        real_pairs = xp.ascontiguousarray(products).reshape(*data.shape[:-1], -1, len(k)).view(xp.float32)
        overlap = real_pairs @ xp.ascontiguousarray(along_x.conj()).view(xp.float32).T
        root = xp.sqrt(weights)
        constant = energy(predicted * root, -1) + energy(data * root, -1)[..., None]
        return constant[..., None, None] - 2 * overlap.reshape(data.shape[:-1] + self.shape)


def cheapest(costs: Array) -> State:
    a, y, x = np.unravel_index(int(costs.argmin()), costs.shape)
    return int(a), int(y), int(x)


def vertex(errors: np.ndarray, state: State) -> np.ndarray:
    """Give the fractional state at the bottom of the quadratic through the errors around `state`.

    It stays where it is along an axis whose end it has reached.
    """
    free = [axis for axis in range(3) if 0 < state[axis] < errors.shape[axis] - 1]

    def at(step: np.ndarray) -> float:
        return float(errors[tuple(state + step)])

    steps, here, result = np.eye(3, dtype=int)[free], float(errors[state]), np.array(state, float)
    slope = [(at(a) - at(-a)) / 2 for a in steps]
    curvature = np.diag([at(a) - 2 * here + at(-a) for a in steps])
    for (i, a), (j, b) in combinations(enumerate(steps), 2):
        curvature[i, j] = curvature[j, i] = (at(a + b) - at(a - b) - at(b - a) + at(-a - b)) / 4
    if free and np.linalg.eigvalsh(curvature)[0] > 0:
        result[free] -= np.linalg.solve(curvature, slope).clip(-1, 1)
    return result
