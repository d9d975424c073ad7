"""A lattice of poses, and how well each of them explains a shot."""

from dataclasses import dataclass

import numpy as np

from mocostream.core.arrays import Array, energy, namespace, phasor
from mocostream.core.grid import Grid
from mocostream.core.recovery.sampling import OffGridSampling
from mocostream.core.rigid.poses import turn

State = tuple[int, int, int]
"""Indices of rotation, shift y and shift x."""


@dataclass(frozen=True)
class Lattice:
    """Poses within a number of steps to each side of a centre."""

    shift_step_mm: float
    shift_steps: int
    rotation_step: float
    rotation_steps: int

    @property
    def shape(self) -> State:
        return 2 * self.rotation_steps + 1, 2 * self.shift_steps + 1, 2 * self.shift_steps + 1

    def offset(self, state: State | np.ndarray) -> np.ndarray:
        """The pose of a state, which may be fractional, less that of the centre."""
        steps = (np.asarray(state) - np.array(self.shape) // 2)[::-1]
        return steps * (self.shift_step_mm, self.shift_step_mm, self.rotation_step)

    def errors(
        self, image: Array, grid: Grid, k: Array, data: Array, weights: Array, centre: np.ndarray
    ) -> Array:
        """The weighted squared error between samples and the posed image, for every state.

        `k` is (point, 2), and `data` and `weights` are (point,). One NUFFT serves all rotations; the
        shifts are separable phase ramps, so they cost one matrix product.
        """
        xp = namespace(k)
        angles = centre[2] + self.rotation_step * np.arange(-self.rotation_steps, self.rotation_steps + 1)
        turned = turn(k, xp.asarray(-angles[:, None], xp.float32))
        predicted = OffGridSampling(grid, turned).forward(image)

        shifts = self.shift_step_mm * np.arange(-self.shift_steps, self.shift_steps + 1)
        radians_per_k = xp.asarray(2 * np.pi * (centre[:2, None, None] + shifts[:, None]), xp.float32)
        along_x, along_y = phasor(radians_per_k * k.T[:, None])
        products = (predicted.conj() * (weights * data))[:, None] * along_y
        # Re(a b) is the real dot product of a with conj(b), which halves the work.
        real_pairs = xp.ascontiguousarray(products).reshape(-1, len(k)).view(xp.float32)
        overlap = real_pairs @ xp.ascontiguousarray(along_x.conj()).view(xp.float32).T
        root = xp.sqrt(weights)
        constant = energy(predicted * root, 1) + energy(data * root)
        return constant[:, None, None] - 2 * overlap.reshape(self.shape)


def vertex(errors: np.ndarray, state: State) -> np.ndarray:
    """The fractional state at the bottom of the quadratic through the 27 errors around `state`."""
    if not all(0 < index < size - 1 for index, size in zip(state, errors.shape, strict=True)):
        return np.array(state, float)
    cube = errors[tuple(slice(index - 1, index + 2) for index in state)].astype(float)
    slope, curvature = np.empty(3), np.empty((3, 3))
    for axis in range(3):
        before, here, after = np.moveaxis(cube, axis, 0)
        rise = (after - before) / 2
        others = [other for other in range(3) if other != axis]
        slope[axis], curvature[axis, axis] = rise[1, 1], (after - 2 * here + before)[1, 1]
        curvature[axis, others] = (rise[2, 1] - rise[0, 1]) / 2, (rise[1, 2] - rise[1, 0]) / 2
    if np.linalg.eigvalsh(curvature)[0] <= 0:
        return np.array(state, float)
    return state - np.linalg.solve(curvature, slope).clip(-1, 1)
