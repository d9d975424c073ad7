"""Coarse poses of blades as they arrive, from the magnitude of their central discs."""

from collections import deque
from functools import lru_cache
from typing import Any

import numpy as np

from mocostream.core.arrays import Array, energy, namespace, phasor, ratio, root_sum_of_squares, to_host
from mocostream.core.batching import in_batch
from mocostream.core.blades.centre import CentralDisc
from mocostream.core.blades.geometry import BladeGeometry
from mocostream.core.fourier import to_kspace
from mocostream.core.grid import Grid
from mocostream.core.motion.rigid.lattice import Lattice, vertex
from mocostream.core.motion.rigid.viterbi import Viterbi
from mocostream.core.poses import turn, undo_poses

ROTATION_COST = 0.2
"""A rotation must lower the error by this share of what remains.

Noise in a round object lowers it by less.
"""


@lru_cache(64)
def _half_disc(grid: Grid, radius: float, xp: Any) -> tuple[Array, Array, Array]:
    """Give the flat indices of its points in the grid's spectrum, their k (point, 2), and their |k|."""
    along, across = k = grid.frequencies().reshape(2, -1)
    distance = np.hypot(along, across)
    half = np.flatnonzero((distance < radius) & ((across > 0) | ((across == 0) & (along >= 0))))
    return xp.asarray(half), xp.asarray(k.T[half]), xp.asarray(distance[half])


def magnitude_spectrum(data: Array, blade: BladeGeometry) -> tuple[Array, Array, Array]:
    """Give the spectrum of blades' coarse magnitude images, which no coil or blade phase can disturb.

    `data` is (image, channel, line, sample). A real image's spectrum is symmetric, so half the disc holds it
    all. The results are k (point, 2), the samples (image, point) and their weights |k|, under which the
    energy of each image's samples is 1.
    """
    xp, disc = namespace(data), CentralDisc(blade)
    half, k, weights = _half_disc(disc.geometry.grid, disc.radius, xp)
    spectrum = to_kspace(root_sum_of_squares(disc.images(data), 1)).reshape(len(data), -1).take(half, 1)
    spectrum = ratio(spectrum, xp.sqrt(energy(spectrum * xp.sqrt(weights), 1))[:, None])
    return turn(k, xp.asarray(blade.angle, xp.float32)), spectrum, weights


def coarse_image(k: Array, spectrum: Array, poses: np.ndarray, *, grid: Grid) -> Array:
    """Give the real images at rest behind half spectra (image, point), sampled a step of `grid` apart."""
    xp, size = namespace(k), grid.shape[0]
    counted = spectrum * ((1 + (energy(k, -1) > 0)) / size**2).astype(np.float32)
    k, counted = undo_poses(k, counted, poses)
    radians = (xp.arange(size, dtype=np.float32) - size // 2) * (2 * np.pi * grid.spacing_mm[0])
    along_x, along_y = phasor(xp.moveaxis(k, -1, 0)[..., None] * radians)
    return ((along_y * counted[..., None]).swapaxes(1, 2) @ along_x).real


def _score(
    data: Array, template: Array | None, *, blade: BladeGeometry, grid: Grid, lattice: Lattice
) -> tuple[Array, Array, Array, Array, np.ndarray]:
    """Give k and the spectra of blades, their errors, the tolls on rotation, and the errors on the host."""
    xp, (k, spectrum, weights) = namespace(data), magnitude_spectrum(data, blade)
    each_k = xp.broadcast_to(k, (len(data), *k.shape))
    if template is None:
        template = coarse_image(each_k, spectrum, np.zeros((len(data), 3)), grid=grid)
    errors = lattice.errors(template, grid, k, spectrum, weights, np.zeros(3))
    turned = xp.asarray(np.arange(lattice.shape[0]) != lattice.rotation_steps, np.float32)[:, None, None]
    return (
        each_k,
        spectrum,
        errors,
        turned * (ROTATION_COST * errors.min((1, 2, 3), keepdims=True)),
        to_host(errors),
    )


class Tracker:
    """This matches each blade to the mean of those before it, in the frame of the first."""

    def __init__(self, lattice: Lattice, reach: int, jump_cost: float, depth: int) -> None:
        self._lattice = lattice
        self._search = Viterbi(reach, jump_cost, depth)
        self._tables: deque[np.ndarray] = deque(maxlen=depth + 1)
        self._states: list[tuple[int, int, int]] = []
        self._poses: list[np.ndarray] = []
        self._template: Array = None

    def add(self, data: Array, blade: BladeGeometry) -> np.ndarray:
        """Take a blade's (channel, line, sample) k-space, and give the (shot, 3) poses so far."""
        fov_mm = blade.grid.fov_mm[0]
        grid = Grid((2 * round(CentralDisc(blade).radius * fov_mm) + 6,) * 2, (fov_mm, fov_mm))
        k, spectrum, errors, tolls, on_host = in_batch(
            _score, data, self._template, blade=blade, grid=grid, lattice=self._lattice
        )
        self._search.step(errors, tolls)
        self._tables.append(on_host)
        self._follow_path()
        aligned = in_batch(coarse_image, k, spectrum, self._poses[-1], grid=grid)
        self._template = (
            aligned
            if len(self._poses) == 1
            else self._template + (aligned - self._template) / len(self._poses)
        )
        return np.array(self._poses)

    def _follow_path(self) -> None:
        self._states.append((-1, -1, -1))
        self._poses.append(np.zeros(3))
        for back, errors in enumerate(reversed(self._tables), 1):
            state = self._search.path[-back]
            if state == self._states[-back] or back == len(self._poses):
                break
            self._states[-back], self._poses[-back] = state, self._lattice.offset(vertex(errors, state))
