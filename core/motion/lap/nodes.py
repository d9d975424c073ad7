"""From flows at the centres of patches (the nodes) to one smooth field.

A patch may fix its flow well, along one direction only, or not at all. So it gives a quadratic cost
rather than a vector, and the field is the minimum of all costs plus a bending energy.
"""

from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np

from mocostream.core.arrays import Array, along_axes, namespace, ratio
from mocostream.core.operators.fields import linear_resize

SOLVER_STEPS = 16
STIFFNESS = 40.0


@dataclass(frozen=True)
class NormalEquations:
    """A further displacement d at a node costs d . precision d / 2 - d . rhs.

    `precision` is (image, axis, axis, *nodes) and `rhs` (image, axis, *nodes). By itself, a patch
    would choose the flow precision^-1 rhs.
    """

    precision: Array
    rhs: Array

    def __add__(self, other: "NormalEquations") -> "NormalEquations":
        return NormalEquations(self.precision + other.precision, self.rhs + other.rhs)

    def product(self, step: Array) -> Array:
        """precision times `step` (image, axis, *nodes)."""
        return (self.precision * step[:, None]).sum(2)

    def after(self, step: Array) -> "NormalEquations":
        """What is left once the field has moved by `step`."""
        return NormalEquations(self.precision, self.rhs - self.product(step))

    def spread(self, nodes: tuple[int, ...]) -> "NormalEquations":
        """The same equations for each plane of the image, shared among more nodes."""
        share = (max(self.rhs.shape[2:]) / max(nodes)) ** 2
        return NormalEquations(
            linear_resize(share * self.precision, nodes), linear_resize(share * self.rhs, nodes)
        )


def _cosines(modes: int, positions: np.ndarray) -> np.ndarray:
    """(position, mode) of the orthonormal cosine transform, at fractions of the view."""
    scale = np.sqrt(np.where(np.arange(modes), 2, 1) / modes)
    return (scale * np.cos(np.pi * np.outer(positions, np.arange(modes)))).astype(np.float32)


def node_positions(count: int) -> np.ndarray:
    return (np.arange(count) + 0.5) / count


def pixel_positions(count: int) -> np.ndarray:
    return (np.arange(count) - count // 2) / count + 0.5


@lru_cache(maxsize=256)
def _interpolation(nodes: int, count: int, to_pixels: bool) -> np.ndarray:
    positions = pixel_positions(count) if to_pixels else node_positions(count)
    return _cosines(nodes, positions) @ _cosines(nodes, node_positions(nodes)).T


def interpolate(values: Array, shape: tuple[int, ...], to_pixels: bool) -> Array:
    """`values` (..., *nodes) at the pixels of an image of `shape`, or at that many other nodes."""
    sizes = zip(values.shape[-len(shape) :], shape, strict=True)
    xp = namespace(values)
    return along_axes([xp.asarray(_interpolation(old, new, to_pixels)) for old, new in sizes], values)


class BendingEnergy:
    """The bending energy of fields on `nodes` that span `extent`, in the fields' own unit of length."""

    def __init__(self, nodes: tuple[int, ...], extent: tuple[float, ...], xp: Any) -> None:
        self._synthesis = [xp.asarray(_cosines(count, node_positions(count))) for count in nodes]
        self._analysis = [matrix.T.copy() for matrix in self._synthesis]
        waves = np.ix_(*(np.pi * np.arange(count) / side for count, side in zip(nodes, extent, strict=True)))
        curvature = sum(wave**2 for wave in waves) * max(extent) ** 2
        # The widest waves cost a little too, and those of over 3.5 cycles a view cost extra.
        energy = (curvature + 10) ** 2 * (1 + curvature / 500) / (max(extent) * max(nodes)) ** 2
        self._energy = xp.asarray(STIFFNESS * energy, xp.float32)

    def restoring(self, field: Array) -> Array:
        """The rhs of the bending energy on `field` (image, axis, *nodes)."""
        return along_axes(self._synthesis, -self._energy * along_axes(self._analysis, field))

    def solve(self, equations: NormalEquations) -> Array:
        """The displacement (image, axis, *nodes) of least cost, by preconditioned conjugate gradients."""
        xp, axes = namespace(equations.rhs), tuple(range(1, equations.rhs.ndim))
        diagonal = xp.stack([equations.precision[:, axis, axis] for axis in range(len(axes) - 1)], 1)
        inverse = 1 / (self._energy + diagonal.mean(axes[1:], keepdims=True))
        residual = along_axes(self._analysis, equations.rhs)
        solution, direction = xp.zeros_like(residual), inverse * residual
        size = (residual * direction).sum(axes, keepdims=True)
        for _ in range(SOLVER_STEPS):
            product = equations.product(along_axes(self._synthesis, direction))
            product = along_axes(self._analysis, product) + self._energy * direction
            length = ratio(size, (direction * product).sum(axes, keepdims=True))
            solution += length * direction
            residual -= length * product
            descent = inverse * residual
            before, size = size, (residual * descent).sum(axes, keepdims=True)
            direction = descent + ratio(size, before) * direction
        return along_axes(self._synthesis, solution)
