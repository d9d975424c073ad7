"""The frame of the gadgets that register shots to the first one."""

from abc import abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import replace
from math import prod
from pathlib import Path
from typing import Annotated, ClassVar

import numpy as np
from pydantic import Field

from mocostream.core.arrays import Array, namespace, ratio
from mocostream.core.fourier import to_kspace
from mocostream.core.grid import Grid
from mocostream.core.motion.dense.encodings import coarser, maps_on
from mocostream.core.motion.dense.problem import MovingProblem, inverted_mm
from mocostream.core.operators.fields import compose, in_mm, in_pixels, invert, remove_folds
from mocostream.core.operators.least_squares import LeastSquares
from mocostream.core.operators.sampling import sampling
from mocostream.core.operators.sense import Sense
from mocostream.core.poses import relative_to, undo_poses
from mocostream.core.solvers.admm import admm
from mocostream.core.solvers.proximal import shrink_total_variation
from mocostream.gadgets.base import Gadget
from mocostream.gadgets.dense_motion import checked, then_moved
from mocostream.gadgets.messages import EndOfImage, Message, Motion, Shot
from mocostream.gadgets.stack import no_motion
from mocostream.models.registration import Method, register

SHRINKAGE, PENALTY, ITERATIONS = 0.002, 0.05, 12
"""Of the recovery between two rounds; the first is relative to the image's peak."""


def zero_filled(shot: Shot, pose: np.ndarray, level: Grid) -> tuple[Array, Array]:
    """A shot's own image on `level` with `pose` undone, and the part of k-space that it covers."""
    xp = namespace(shot.data)
    within = (abs(shot.k) * xp.asarray(level.spacing_mm[::-1], np.float32) <= 0.5001).all(-1)
    mask = shot.measured * within
    within[0, 0] = True  # so that there is a sample, if of no mask
    k, data = shot.k[within], shot.data[:, within]
    if pose.any():
        k, data = undo_poses(k[None], data[:, None], pose[None])
        k, data = k[0], data[:, 0]
    coils = Sense(None if shot.maps is None else maps_on(level, shot.maps), len(level.shape))
    problem = LeastSquares(level, sampling(level, k) @ coils, data, k, mask[within])
    spread = sampling(level, k).adjoint(problem.density_compensation)
    return problem.rhs, to_kspace(spread, tuple(range(spread.ndim))).real / prod(level.shape)


class Registration(Gadget):
    """Each shot is first registered to the first one, both zero-filled and with their rigid poses undone."""

    gives = ("fields",)
    precedes = ("fields", "images")
    estimates_motion = True
    streams: ClassVar[bool] = True
    """Whether a shot can be registered without the later ones."""

    matrix: Annotated[int, Field(ge=16, le=256)] = 64
    """Pixels along the longest side of the images that are registered."""
    rounds: Annotated[int, Field(ge=0, le=10)] = 0
    """How often an image is then recovered through the fields, and all shots are registered to it."""

    @abstractmethod
    def method(self) -> tuple[Method, Path | None]:
        """The method of registration, and the weights that replace its shipped ones."""

    def __call__(self, stream: Iterator[Message]) -> Iterator[Message]:
        shots: list[Shot] = []
        motion, found = None, _Found(self)
        for message in stream:
            if isinstance(message, Shot):
                shots.append(checked(message, type(self).__name__.lower()))
            elif isinstance(message, Motion):
                motion = message
                if self.streams and len(motion.poses) == len(shots) > 0:
                    message = found.extended(shots, motion)
            elif isinstance(message, EndOfImage) and shots:
                motion = motion or no_motion(shots)
                if len(motion.poses) == len(shots):
                    motion = found.extended(shots, motion)
                    for _ in range(self.rounds if len(shots) > 1 else 0):
                        motion = found.repeated(shots, motion)
                    yield motion
            yield message


class _Found:
    """The zero-filled images and the fields of one image's shots."""

    def __init__(self, gadget: Registration) -> None:
        self._gadget = gadget
        self._images: list[Array] = []
        self._transfers: list[Array] = []
        self._poses: list[np.ndarray] = []
        self._fields: Array = None
        """It has room for more shots, so that adding one does not copy the others."""

    def extended(self, shots: Sequence[Shot], motion: Motion) -> Motion:
        """With the fields of all `shots`; only the new ones are registered."""
        xp, known = namespace(shots[0].data), len(self._images)
        level = coarser(shots[0].view.grid, self._gadget.matrix)
        poses = relative_to(motion.poses, 0)
        for shot, pose in zip(shots[known:], poses[known:], strict=True):
            image, transfer = zero_filled(shot, pose, level)
            self._images.append(image)
            self._transfers.append(transfer)
            self._poses.append(pose)
        if self._fields is None or len(self._fields) < len(shots):
            room = xp.zeros((2 * len(shots) - known, len(level.shape), *level.shape), np.float32)
            self._fields = room if self._fields is None else xp.concatenate([self._fields[:known], room])
        if len(shots) > (first := max(known, 1)):
            fields = self._registered(self._images[0], self._transfers[0], first, level)
            self._fields[first : len(shots)] = fields
        return replace(motion, poses=poses, reference=0, fields=self._fields[: len(shots)])

    def repeated(self, shots: Sequence[Shot], motion: Motion) -> Motion:
        """After registering every shot to the image that the fields so far give."""
        grid = shots[0].view.grid
        level = coarser(grid, self._gadget.matrix)
        problem = MovingProblem(shots, grid, level, inverted_mm(motion.fields, grid), motion.weights)
        rhs = problem.rhs()
        rhs = ratio(rhs, abs(rhs).max())
        image = admm(problem.normal, rhs, shrink_total_variation, SHRINKAGE, PENALTY, ITERATIONS).image
        # That image has drifted toward the shots' mean geometry, so the first shot's field is taken out.
        first, *others = in_pixels(self._registered(image, None, 0, level), level)
        back = invert(first)
        fields = namespace(image).stack([0 * first, *(remove_folds(compose(back, each)) for each in others)])
        return replace(motion, fields=in_mm(fields, level))

    def _registered(self, reference: Array, transfer: Array | None, first: int, level: Grid) -> Array:
        """Fields in mm to the shots from `first` on, their poses included."""
        xp = namespace(reference)
        moving, transfers = xp.stack(self._images[first:]), xp.stack(self._transfers[first:])
        reference, moving = (ratio(each, abs(each).max()) for each in (reference, moving))
        method, weights = self._gadget.method()
        fields = register(
            reference, moving, method, reference_coverage=transfer, moving_coverage=transfers, weights=weights
        )
        fields = in_mm(xp.stack([remove_folds(field) for field in fields]), level)
        return xp.stack([then_moved(*each, level) for each in zip(fields, self._poses[first:], strict=True)])
