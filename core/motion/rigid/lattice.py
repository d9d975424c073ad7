"""A lattice of poses, and how well each of them explains a shot."""

from dataclasses import dataclass
from functools import cache
from math import prod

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
        NUFFT serves all rotations. The shifts are phase ramps, which all rotations and images share.
        """
        xp = namespace(k)
        angles = centre[2] + self.rotation_step * np.arange(-self.rotation_steps, self.rotation_steps + 1)
        turned = turn(k, xp.asarray(-angles[:, None], xp.float32))
        predicted = OffGridSampling(grid, turned).forward(image)

        root, centring = xp.sqrt(weights), phasor(k @ xp.asarray(2 * np.pi * centre[:2], xp.float32))
        products = (predicted.conj() * (-2 * weights * centring * data)[..., None, :]).reshape(-1, len(k))
        steps = self.shift_steps
        radians_per_k = xp.asarray(2 * np.pi * self.shift_step_mm * np.arange(-steps, steps + 1), xp.float32)
        along_x, along_y = phasor(radians_per_k[:, None] * k.T[:, None])
        # Opposite shifts have the same cosines and opposite sines, which halves the work.
        ramps = (along_y[steps:, None] * along_x).reshape(-1, len(k))[steps:]
        even, odd = products.real.copy() @ ramps.real.copy().T, products.imag.copy() @ ramps.imag.copy().T
        even += (energy(predicted * root, -1) + energy(data * root, -1)[..., None]).reshape(-1, 1)
        errors, middle = xp.empty(data.shape[:-1] + self.shape, xp.float32), len(ramps) - 1
        rows = errors.reshape(len(even), -1)
        xp.subtract(even, odd, out=rows[:, middle:])
        even += odd
        rows[:, :middle] = even[:, :0:-1]
        return errors


def cheapest(costs: Array) -> State:
    rest, x = divmod(int(costs.argmin()), costs.shape[2])
    return *divmod(rest, costs.shape[1]), x


@cache
def _differences(shape: tuple[int, ...]) -> np.ndarray:
    """Give the matrix that takes a block of 3 or 1 values along each axis to its slope and its curvature."""
    stencils = np.array([[0, 1, 0], [-0.5, 0, 0.5], [1, -2, 1]])
    steps = np.eye(3, dtype=int)[np.array(shape) == 3]
    orders = [*steps, *(a + b for a in steps for b in steps)]
    rows = [
        [stencils[n] if size == 3 else [1] for n, size in zip(each, shape, strict=True)] for each in orders
    ]
    return np.reshape([np.einsum("i,j,k", *row) for row in rows], (len(rows), prod(shape)))


def vertex(errors: np.ndarray, state: State) -> np.ndarray:
    """Give the fractional state at the bottom of the quadratic through the errors around `state`.

    It stays where it is along an axis whose end it has reached.
    """
    free = [0 < index < size - 1 for index, size in zip(state, errors.shape, strict=True)]
    block = errors[tuple(slice(index - f, index + f + 1) for index, f in zip(state, free, strict=True))]
    result, count, differences = np.array(state, float), sum(free), _differences(block.shape) @ block.ravel()
    if count:
        curvatures, axes = np.linalg.eigh(differences[count:].reshape(count, count))
        if curvatures[0] > 0:
            result[free] -= (axes @ (differences[:count] @ axes / curvatures)).clip(-1, 1)
    return result
