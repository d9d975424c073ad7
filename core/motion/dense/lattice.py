"""Smooth fields given at a lattice of nodes, and what such fields are expected to look like.

Lattices are (shot, axis, *nodes) in mm. The outermost nodes lie on the edges of the view.
"""

from dataclasses import dataclass
from functools import lru_cache, reduce
from math import prod

import numpy as np

from mocostream.core.arrays import Array, along_axes, namespace, to_host
from mocostream.core.grid import Grid
from mocostream.core.motion.dense.encodings import Encoding, turned_mesh
from mocostream.core.operators.interpolation import CubicTaps, tap_matrix

TURNED_SPACING = 0.8
"""Of a lattice that is turned with a blade, relative to the lattice that it is interpolated from."""
WEAKEST_MODE = 1e-3
"""No mode's variance falls below this share of the largest."""


def node_counts(grid: Grid, nodes: int) -> tuple[int, ...]:
    """`nodes` along the longest side, and as many for each millimetre along the others."""
    return tuple(max(4, 1 + round((nodes - 1) * fov / max(grid.fov_mm))) for fov in grid.fov_mm)


def node_places(grid: Grid, counts: tuple[int, ...]) -> list[np.ndarray]:
    return [
        np.linspace(-fov / 2, fov / 2, n, dtype=np.float32)
        for fov, n in zip(grid.fov_mm, counts, strict=True)
    ]


def _between(nodes: list[np.ndarray], places: list[np.ndarray], like: Array) -> list[Array]:
    """One interpolation matrix for each axis."""
    return [
        namespace(like).asarray(tap_matrix((wanted - given[0]) / (given[1] - given[0]), len(given)))
        for given, wanted in zip(nodes, places, strict=True)
    ]


def at_pixels(lattices: Array, grid: Grid) -> Array:
    """The dense fields on `grid`."""
    pixels = [(np.arange(n) - n // 2) * step for n, step in zip(grid.shape, grid.spacing_mm, strict=True)]
    return along_axes(_between(node_places(grid, lattices.shape[2:]), pixels, lattices), lattices)


def with_nodes(lattices: Array, grid: Grid, counts: tuple[int, ...]) -> Array:
    """The same fields on another lattice."""
    nodes = node_places(grid, lattices.shape[2:])
    return along_axes(_between(nodes, node_places(grid, counts), lattices), lattices)


class LatticeToPoints:
    """The linear map from one lattice (axis, *counts) to the field at an encoding's points."""

    def __init__(self, encoding: Encoding, grid: Grid, counts: tuple[int, ...]) -> None:
        self._xp, self._counts, self._turn = namespace(encoding.k), counts, None
        nodes = node_places(grid, counts)
        if encoding.angle:
            steps = np.array([axis[1] - axis[0] for axis in nodes[::-1]])
            spacing = TURNED_SPACING * steps.min()
            nodes = [np.linspace(a[0], a[-1], int((a[-1] - a[0]) / spacing) + 2) for a in encoding.axes]
            indices = (turned_mesh(nodes, encoding.angle).T + np.array(grid.fov_mm[::-1]) / 2) / steps
            self._turn = CubicTaps(self._xp.asarray(indices.T, np.float32), counts)
        self._matrices = _between(nodes, encoding.axes, encoding.k)
        self._transposed = [matrix.T.copy() for matrix in self._matrices]

    def forward(self, lattice: Array) -> Array:
        if self._turn:
            lattice = self._xp.stack([self._turn.forward(component) for component in lattice])
        return along_axes(self._matrices, lattice)

    def adjoint(self, field: Array) -> Array:
        turned = along_axes(self._transposed, field)
        if not self._turn:
            return turned
        lattice = self._xp.zeros((len(field), *self._counts), np.float32)
        for component, target in zip(turned, lattice, strict=True):
            self._turn.add_adjoint(component, target)
        return lattice


@lru_cache(32)
def _bending_waves(count: int) -> tuple[np.ndarray, np.ndarray]:
    """The vibrations of a free beam, (node, wave) of mean square 1, and the cycles that each makes.

    The first two are a constant and a ramp, so that shifts and rotations are the likeliest motions.
    """
    slope, bend = (np.diff(np.eye(count), order, axis=0) for order in (1, 2))
    stiffness, waves = np.linalg.eigh(bend.T @ bend + 1e-5 * slope.T @ slope)
    cycles = np.arcsin(stiffness.clip(0, 16) ** 0.25 / 2) * (count - 1) / np.pi
    return (waves * count**0.5).astype(np.float32), cycles


class BendingBasis:
    """A basis for lattices of `counts` nodes, and the share of a field's variance that each wave has.

    That share falls with the power `smoothness` of 1 + cycles squared.
    """

    def __init__(self, grid: Grid, counts: tuple[int, ...], smoothness: float, like: Array) -> None:
        waves, cycles = zip(*map(_bending_waves, counts), strict=True)
        self._waves = [namespace(like).asarray(each) for each in waves]
        squares = [
            (each * max(grid.fov_mm) / fov) ** 2 for each, fov in zip(cycles, grid.fov_mm, strict=True)
        ]
        spectrum = (1 + reduce(np.add.outer, squares)) ** -smoothness
        self.spectrum = spectrum / spectrum.sum()

    def forward(self, coefficients: Array) -> Array:
        return along_axes(self._waves, coefficients)

    def adjoint(self, lattices: Array) -> Array:
        return along_axes([each.T for each in self._waves], lattices)

    def inverse(self, lattices: Array) -> Array:
        return self.adjoint(lattices) / prod(self.spectrum.shape)


@dataclass(frozen=True)
class Modes:
    """Patterns across the shots, each with a field of its own: breathing needs two or three."""

    patterns: np.ndarray
    """(shot, mode), orthonormal."""
    variances: np.ndarray
    """(mode,) in square millimetres."""

    @staticmethod
    def alike(shots: int, deviation_mm: float) -> "Modes":
        """All patterns whose mean over the shots is zero, so that a template stays in the mean geometry."""
        patterns = np.linalg.qr(np.ones((shots, 1)), "complete")[0][:, 1:]
        return Modes(patterns, np.full(shots - 1, shots * deviation_mm**2))

    @staticmethod
    def learned(lattices: Array, waves: BendingBasis, precision: float) -> "Modes":
        """The modes that these fields show, each as likely as the data bear out (MacKay's update).

        `precision` is the precision that the data alone give a wave's amplitude, per square millimetre.
        """
        patterns, axes = Modes.alike(len(lattices), 0).patterns, lattices.shape[1]
        whitened = (to_host(waves.inverse(lattices)) / np.sqrt(waves.spectrum)).reshape(len(lattices), -1)
        energies, mixtures = np.linalg.eigh(patterns.T @ (whitened @ whitened.T) @ patterns)
        variances = energies = energies.clip(1e-6)
        for _ in range(8):
            certainty = precision * np.outer(variances, waves.spectrum)
            variances = energies / (axes * (certainty / (1 + certainty)).sum(1)).clip(1)
        return Modes(patterns @ mixtures, variances.clip(WEAKEST_MODE * variances.max()))
