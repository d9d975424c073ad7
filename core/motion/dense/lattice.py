"""Smooth fields, interpolated cubically from a lattice of nodes, and their Gaussian prior.

Lattices are (shot, axis, *nodes) in mm. The outermost nodes lie on the edges of the view.
"""

from dataclasses import dataclass
from functools import lru_cache, reduce
from math import prod

import numpy as np

from mocostream.core.arrays import Array, namespace, to_host
from mocostream.core.grid import Grid
from mocostream.core.motion.dense.encoding import ShotGroup
from mocostream.core.operators.base import LinearOperator
from mocostream.core.operators.blade import centred_axis, mesh, turned_meshes
from mocostream.core.operators.interpolation import CubicInterpolation, Separable, interpolation_matrix

TURNED_SPACING = 0.8
"""A lattice that is turned with a blade has this share of the spacing, so that it loses little detail."""
WEAKEST_MODE = 1e-3
"""No mode's variance falls below this share of the largest, so that a weak one can still grow."""


def node_counts(grid: Grid, nodes: int) -> tuple[int, ...]:
    """Give `nodes` along the longest side, and as many for each millimetre along the others."""
    return tuple(max(4, 1 + round((nodes - 1) * fov / max(grid.fov_mm))) for fov in grid.fov_mm)


def _node_axes(grid: Grid, counts: tuple[int, ...]) -> list[np.ndarray]:
    return [np.linspace(-w / 2, w / 2, n, dtype=np.float32) for w, n in zip(grid.fov_mm, counts, strict=True)]


def nodes_mm(grid: Grid, lattices: Array) -> Array:
    """Give the places (axis, *nodes) of the nodes."""
    return mesh(_node_axes(grid, lattices.shape[2:]), namespace(lattices))


def _between(nodes: list[np.ndarray], places: list[np.ndarray], like: Array) -> Separable:
    axes = zip(nodes, places, strict=True)
    matrices = [interpolation_matrix((new - old[0]) / (old[1] - old[0]), len(old)) for old, new in axes]
    return Separable(matrices, like)


def at_pixels(lattices: Array, grid: Grid) -> Array:
    """Evaluate the fields (..., *nodes) on `grid`."""
    nodes = _node_axes(grid, lattices.shape[-len(grid.shape) :])
    return _between(nodes, list(map(centred_axis, grid.shape, grid.spacing_mm)), lattices).forward(lattices)


def with_nodes(lattices: Array, grid: Grid, counts: tuple[int, ...]) -> Array:
    """Give the same fields on another lattice."""
    old, new = _node_axes(grid, lattices.shape[2:]), _node_axes(grid, counts)
    return _between(old, new, lattices).forward(lattices)


def to_points(group: ShotGroup, grid: Grid, counts: tuple[int, ...]) -> LinearOperator:
    """Give the map from a group's lattices (axis, shot, *counts) to the fields at its points.

    For a blade it passes through a turned lattice, from which the rest is separable.
    """
    nodes = _node_axes(grid, counts)
    if not any(group.angles):
        return _between(nodes, group.axes, group.k)
    steps = np.array([axis[1] - axis[0] for axis in nodes[::-1]])
    spacing = TURNED_SPACING * steps.min()
    turned = [np.linspace(axis[0], axis[-1], int((axis[-1] - axis[0]) / spacing) + 2) for axis in group.axes]
    indices = (turned_meshes(turned, group.angles).T + np.array(grid.fov_mm[::-1]) / 2) / steps
    turning = CubicInterpolation(namespace(group.k).asarray(indices.T, np.float32), counts, batch=1)
    return _between(turned, group.axes, group.k) @ turning


@lru_cache(32)
def _vibrations(count: int) -> tuple[np.ndarray, np.ndarray]:
    """Give the vibrations (node, vibration) of a free beam, of mean square 1, and their cycles.

    The first two are a constant and a ramp, so that shifts and rotations are the likeliest motions.
    With the cosines of LAP in their place, the error of simulated fields was 2 to 13% larger.
    """
    slope, bend = (np.diff(np.eye(count), order, axis=0) for order in (1, 2))
    stiffness, basis = np.linalg.eigh(bend.T @ bend + 1e-5 * slope.T @ slope)
    cycles = np.arcsin(stiffness.clip(0, 16) ** 0.25 / 2) * (count - 1) / np.pi
    return (basis * count**0.5).astype(np.float32), cycles


class BendingBasis(Separable):
    """This takes amplitudes to lattices of `counts` nodes, and is orthogonal but for a factor.

    `spectrum` is each amplitude's share of a field's variance, in proportion to (1 + cycles^2)^-smoothness.
    """

    def __init__(self, grid: Grid, counts: tuple[int, ...], smoothness: float, like: Array) -> None:
        vibrations, cycles = zip(*map(_vibrations, counts), strict=True)
        super().__init__(vibrations, like)
        squares = [
            (each * max(grid.fov_mm) / fov) ** 2 for each, fov in zip(cycles, grid.fov_mm, strict=True)
        ]
        spectrum = (1 + reduce(np.add.outer, squares)) ** -smoothness
        self.spectrum = spectrum / spectrum.sum()

    def inverse(self, lattices: Array) -> Array:
        return self.adjoint(lattices) / prod(self.spectrum.shape)


@dataclass(frozen=True)
class Modes:
    """These are patterns across the shots, each with a field of its own: breathing needs two or three."""

    patterns: np.ndarray
    """They are orthonormal, (shot, mode)."""
    variances: np.ndarray
    """The field of each has this variance (mode,), in square millimetres."""

    @staticmethod
    def alike(shots: int, deviation_mm: float) -> "Modes":
        """Give all patterns whose mean over the shots is zero, so that a template keeps the mean geometry."""
        patterns = np.linalg.qr(np.ones((shots, 1)), "complete")[0][:, 1:]
        return Modes(patterns, np.full(shots - 1, shots * deviation_mm**2))

    @staticmethod
    def learned(lattices: Array, basis: BendingBasis, precision: float) -> "Modes":
        """Give the principal components of these fields, with the variances that the data bear out.

        The data alone give an amplitude this `precision`, per square millimetre. Each variance becomes its
        mode's energy over its number of well-determined amplitudes (MacKay, Neural Comput 4:415, 1992).
        """
        patterns, axes = Modes.alike(len(lattices), 0).patterns, lattices.shape[1]
        whitened = (to_host(basis.inverse(lattices)) / np.sqrt(basis.spectrum)).reshape(len(lattices), -1)
        energies, mixtures = np.linalg.eigh(patterns.T @ (whitened @ whitened.T) @ patterns)
        variances = energies = energies.clip(1e-6)
        for _ in range(8):
            certainty = precision * np.outer(variances, basis.spectrum)
            variances = energies / (axes * (certainty / (1 + certainty)).sum(1)).clip(1)
        return Modes(patterns @ mixtures, variances.clip(WEAKEST_MODE * variances.max()))
