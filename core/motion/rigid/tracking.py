"""Coarse poses of blades as they arrive, from the magnitude of their central discs."""

from collections import deque
from functools import lru_cache
from typing import Any

import numpy as np

from mocostream.core.arrays import Array, energy, namespace, ratio, root_sum_of_squares, to_host
from mocostream.core.blades.centre import CentralDisc
from mocostream.core.blades.geometry import BladeGeometry
from mocostream.core.fourier import to_kspace
from mocostream.core.grid import Grid
from mocostream.core.motion.rigid.lattice import Lattice, vertex
from mocostream.core.motion.rigid.viterbi import Viterbi
from mocostream.core.operators.sampling import OffGridSampling
from mocostream.core.poses import turn, undo_poses


@lru_cache(64)
def _half_disc(grid: Grid, radius: float, xp: Any) -> tuple[Array, Array, Array]:
    """The flat indices of its points in the grid's spectrum, their k (point, 2), and their |k|."""
    along, across = k = grid.frequencies().reshape(2, -1)
    distance = np.hypot(along, across)
    half = np.flatnonzero((distance < radius) & ((across > 0) | ((across == 0) & (along >= 0))))
    return xp.asarray(half), xp.asarray(k.T[half]), xp.asarray(distance[half])


def magnitude_spectrum(data: Array, blade: BladeGeometry) -> tuple[Array, Array, Array]:
    """The spectrum of a blade's coarse magnitude image, which no coil or blade phase can disturb.

    A real image's spectrum is symmetric, so half the disc holds it all. Returns k (point, 2), the
    samples and their weights: |k|, scaled so that the weighted energy of the samples is 1.
    """
    xp, disc = namespace(data), CentralDisc(blade)
    half, k, weights = _half_disc(disc.geometry.grid, disc.radius, xp)
    spectrum = to_kspace(root_sum_of_squares(disc.images(data))).ravel()[half]
    spectrum = ratio(spectrum, xp.sqrt(energy(spectrum * xp.sqrt(weights))))
    return turn(k, xp.asarray(blade.angle, xp.float32)), spectrum, weights


def coarse_image(grid: Grid, k: Array, spectrum: Array) -> Array:
    """The real image behind half a spectrum that was sampled one step of `grid` apart."""
    counted = spectrum * (1 + (energy(k, -1) > 0)).astype("float32")
    return OffGridSampling(grid, k).adjoint(counted).real / float(np.prod(grid.shape))


class Tracker:
    """Matches each blade to the mean of those before it, in the frame of the first."""

    def __init__(self, lattice: Lattice, reach: int, jump_cost: float, depth: int) -> None:
        self._lattice = lattice
        self._search = Viterbi(reach, jump_cost, depth)
        self._tables: deque[np.ndarray] = deque(maxlen=depth + 1)
        self._states: list[tuple[int, int, int]] = []
        self._poses: list[np.ndarray] = []
        self._template: Array = None
        self._grid: Grid

    def add(self, data: Array, blade: BladeGeometry) -> np.ndarray:
        """Take a blade's (channel, line, sample) k-space; give the (shot, 3) poses so far."""
        k, spectrum, weights = magnitude_spectrum(data, blade)
        if self._template is None:
            fov = blade.grid.fov_mm[0]
            size = 2 * round(CentralDisc(blade).radius * fov) + 6
            self._grid = Grid((size, size), (fov, fov))
            self._template = coarse_image(self._grid, k, spectrum)
        errors = self._lattice.errors(self._template, self._grid, k, spectrum, weights, np.zeros(3))
        self._search.step(errors)
        self._tables.append(to_host(errors))
        self._follow_path()

        k, spectrum = undo_poses(k[None], spectrum[None], self._poses[-1][None])
        aligned = coarse_image(self._grid, k[0], spectrum[0])
        self._template += (aligned - self._template) / len(self._poses)
        return np.array(self._poses)

    def _follow_path(self) -> None:
        self._states.append((-1, -1, -1))
        self._poses.append(np.zeros(3))
        for back, errors in enumerate(reversed(self._tables), 1):
            state = self._search.path[-back]
            if state == self._states[-back] or back == len(self._poses):
                break
            self._states[-back], self._poses[-back] = state, self._lattice.offset(vertex(errors, state))
