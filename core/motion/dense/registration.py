"""First fields for the shots of one image, by registering their zero-filled images."""

from collections.abc import Callable, Sequence

import numpy as np

from mocostream.core.arrays import Array, namespace, ratio, root_sum_of_squares, scipy_module
from mocostream.core.grid import Grid
from mocostream.core.motion.dense.encoding import check_channels, coarser
from mocostream.core.motion.dense.model import Fields
from mocostream.core.operators.fields import field_at, in_mm, linear_resize
from mocostream.core.operators.zero_filling import zero_filled
from mocostream.core.poses import undo_poses
from mocostream.core.samples import Samples, ShotArrays
from mocostream.core.solvers.admm import admm
from mocostream.core.solvers.proximal import shrink_total_variation

REGULARISATION, PENALTY, ITERATIONS = 0.002, 0.05, 12
"""ADMM has these settings between two rounds, for an image that peaks at 1. They were set by trial."""
SMOOTHING, FAINT = 1 / 16, 0.1
"""Smoothing spans half the step of the fit's first lattice, and fades where tissue fills the second share."""

Register = Callable[[Array, Array, Array | None, Array], Array]
"""It takes a reference, moving images and the transfer functions of both to backward fields in pixels."""


class ShotRegistration:
    """This registers each shot to the first, at `size` pixels, after undoing its rigid pose."""

    def __init__(self, first: ShotArrays, view: Grid, size: int, register: Register) -> None:
        check_channels(first)
        self._view, self._grid, self._register = view, coarser(view, size), register
        maps = None if first.maps is None else linear_resize(first.maps, self._grid.shape)
        self._maps = None if maps is None else ratio(maps, root_sum_of_squares(maps))
        self._images: list[tuple[Array, Array]] = []
        self._backward = [namespace(first.k).zeros((len(view.shape), *self._grid.shape), np.float32)]
        self.poses = np.zeros((0, 3))
        """Each shot keeps the pose that it came with, since its field is built on that."""

    def extend(self, shots: Sequence[ShotArrays], poses: np.ndarray, wait: bool = False) -> Fields:
        """Register those of `shots` that are new, given `poses` relative to the first; give all fields.

        Shots that `wait` for a later call have the fields of their poses until then.
        """
        known = len(self.poses)
        self.poses = np.concatenate([self.poses, poses[known:]])
        for shot, pose in zip(shots[known:], poses[known:], strict=True):
            k, data = undo_poses(shot.k, shot.data, pose) if pose.any() else (shot.k, shot.data)
            self._images.append(zero_filled(self._grid, k, data, shot.measured, self._maps))
        if wait:
            waiting = Fields.of_poses(self.poses[len(self._backward) :], self._grid, namespace(shots[0].k))
            return Fields((*self._backward, *waiting.backward_mm), self._view)
        if len(shots) > len(self._backward):
            self._backward += self._registered(*self._images[0], len(self._backward))
        return Fields(tuple(self._backward), self._view)

    def repeat(self, fields: Fields, samples: Samples) -> Fields:
        """Register every shot to the image that `fields` give."""
        problem = fields.problem(samples, self._grid)
        rhs = ratio(problem.rhs, abs(problem.rhs).max())
        image = admm(
            problem.normal,
            rhs,
            shrink_total_variation,
            REGULARISATION,
            PENALTY,
            ITERATIONS,
            precondition=problem.precondition,
        ).image
        # That image has drifted toward the mean geometry of the shots.
        return Fields(self._registered(image, None, 0), self._view).relative_to(0)

    def smoothed(self, fields: Fields) -> Fields:
        """Average what `fields` add to the poses over the tissue nearby, and let it fade in the air.

        A fit hardly moves a field where there is no signal, and would learn a weak prior from what it finds.
        """
        brightness: Array = sum(abs(image) for image, _ in self._images)
        xp, gaussian = namespace(brightness), scipy_module("ndimage", brightness).gaussian_filter
        tissue = ratio(brightness, brightness.mean()).clip(0, 1) ** 2
        width = SMOOTHING * max(self._grid.shape)
        total, rigid = gaussian(tissue, width) + FAINT, Fields.of_poses(self.poses, self._grid, xp)
        backward = [
            posed + gaussian(tissue * (field - posed), (0,) + (width,) * tissue.ndim) / total
            for field, posed in zip(fields.backward_mm, rigid.backward_mm, strict=True)
        ]
        return Fields(backward, self._view)

    def _registered(self, reference: Array, transfer: Array | None, first: int) -> list[Array]:
        """Give the backward fields of the shots from `first` on, with their poses."""
        xp, grid = namespace(reference), self._grid
        moving, transfers = (xp.stack(list(each)) for each in zip(*self._images[first:], strict=True))
        reference, moving = (ratio(each, abs(each).max()) for each in (reference, moving))
        residual = in_mm(self._register(reference, moving, transfer, transfers), grid)
        parts = zip(Fields.of_poses(self.poses[first:], grid, xp).backward_mm, residual, strict=True)
        return [rigid + field_at(field, grid, grid.positions(xp) + rigid) for rigid, field in parts]
