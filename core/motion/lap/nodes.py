"""One smooth field from the flows at the centres of the patches, which are its nodes.

A patch may fix its flow well, along one direction only, or not at all. So it gives normal equations
rather than a vector, and the field minimises the costs of all patches plus a bending energy.
"""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from mocostream.core.arrays import Array, along_axes, namespace
from mocostream.core.operators.fields import linear_resize
from mocostream.core.operators.interpolation import Separable
from mocostream.core.solvers.cg import conjugate_gradients

SOLVER_STEPS = 16
STIFFNESS = 40.0
"""LAPNet's shipped weights were trained with these two, and with the shape of the bending energy."""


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
        """Multiply `step` (image, axis, *nodes) by the precision."""
        return (self.precision * step[:, None]).sum(2)

    def after(self, step: Array) -> "NormalEquations":
        """Return the equations that remain once the field has moved by `step`."""
        return NormalEquations(self.precision, self.rhs - self.product(step))

    def on_nodes(self, nodes: tuple[int, ...]) -> "NormalEquations":
        """Share the equations among more nodes, so that each plane of the image keeps its weight."""
        share = (max(self.rhs.shape[2:]) / max(nodes)) ** 2
        return NormalEquations(*(linear_resize(share * each, nodes) for each in (self.precision, self.rhs)))


def _cosines(modes: int, positions: np.ndarray) -> np.ndarray:
    """Return the basis (position, mode) of the orthonormal DCT-II, at fractions of the view."""
    scale = np.sqrt(np.where(np.arange(modes), 2, 1) / modes)
    return (scale * np.cos(np.pi * np.outer(positions, np.arange(modes)))).astype(np.float32)


def node_positions(count: int) -> np.ndarray:
    return (np.arange(count) + 0.5) / count


@lru_cache(maxsize=256)
def _interpolation(nodes: int, count: int, to_pixels: bool) -> np.ndarray:
    positions = (np.arange(count) - count // 2) / count + 0.5 if to_pixels else node_positions(count)
    return _cosines(nodes, positions) @ _cosines(nodes, node_positions(nodes)).T


def interpolate(values: Array, shape: tuple[int, ...], to_pixels: bool) -> Array:
    """Evaluate the cosine series through `values` (..., *nodes) at the pixels, or the nodes, of `shape`."""
    sizes = zip(values.shape[-len(shape) :], shape, strict=True)
    xp = namespace(values)
    return along_axes([xp.asarray(_interpolation(old, new, to_pixels)) for old, new in sizes], values)


class BendingEnergy:
    """The quadratic prior f . B f / 2 on fields f at `nodes` that span `extent`, in the fields' own unit.

    B is about the squared Laplacian, and is diagonal in the cosine basis.
    """

    def __init__(self, nodes: tuple[int, ...], extent: tuple[float, ...], like: Array) -> None:
        self._basis = Separable([_cosines(count, node_positions(count)) for count in nodes], like)
        waves = np.ix_(*(np.pi * np.arange(count) / side for count, side in zip(nodes, extent, strict=True)))
        curvature = sum(wave**2 for wave in waves) * max(extent) ** 2
        # A shift costs as much as half a cycle a view (10 is about pi²); beyond 3.5 cycles (500) costs extra.
        energy = (curvature + 10) ** 2 * (1 + curvature / 500) / (max(extent) * max(nodes)) ** 2
        self._energy = namespace(like).asarray(STIFFNESS * energy, np.float32)

    def gradient(self, field: Array) -> Array:
        """Return B `field`, for a field (image, axis, *nodes)."""
        return self._basis.forward(self._energy * self._basis.adjoint(field))

    def solve(self, precision: Array, rhs: Array) -> Array:
        """Solve (precision + B) step = rhs for each image, by CG with a Jacobi preconditioner."""
        xp, axes, equations = namespace(rhs), tuple(range(1, rhs.ndim)), NormalEquations(precision, rhs)
        diagonal = xp.stack([precision[:, axis, axis] for axis in range(len(axes) - 1)], 1)
        inverse = 1 / (self._energy + diagonal.mean(axes[1:], keepdims=True))

        def normal(amplitudes: Array) -> Array:
            return (
                self._basis.adjoint(equations.product(self._basis.forward(amplitudes)))
                + self._energy * amplitudes
            )

        rhs = self._basis.adjoint(rhs)
        return self._basis.forward(
            conjugate_gradients(normal, 0 * rhs, rhs, SOLVER_STEPS, 1, lambda x: inverse * x)[0]
        )
