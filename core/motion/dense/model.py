"""The motion model in which each shot has a dense field."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from math import cos, prod, sin
from typing import Any

import numpy as np

from mocostream.core import poses as rigid
from mocostream.core.arrays import Array, namespace, ratio, root_sum_of_squares, to_host
from mocostream.core.fourier import resample
from mocostream.core.grid import Grid
from mocostream.core.motion.dense.encoding import Encoder, ShotGroup, coarser
from mocostream.core.motion.misfit import Misfit
from mocostream.core.motion.models import MotionModel, RigidMotion
from mocostream.core.operators.blade import BladeSampling
from mocostream.core.operators.fields import (
    field_at,
    in_mm,
    in_pixels,
    invert,
    linear_resize,
    remove_folds,
    warp,
)
from mocostream.core.operators.interpolation import Interpolation
from mocostream.core.operators.least_squares import LeastSquares
from mocostream.core.samples import Samples
from mocostream.core.threads import in_threads

INVERSION_ROUNDS = 10
"""Where a field has a slope of a half, this many leave a thousandth of it."""
MOST_SQUEEZE = 2.5
"""A ventricle's cavity narrows by up to about this factor."""


def inverted_mm(field_mm: Array, view: Grid) -> Array:
    return in_mm(invert(in_pixels(field_mm, view), INVERSION_ROUNDS), view)


@dataclass(frozen=True, eq=False)
class Fields(MotionModel):
    """Shot n shows at v the tissue that lies at v + backward_n(v) in the reference."""

    backward_mm: Sequence[Array]
    """Each field is (axis, *any shape) over the field of view, and is interpolated linearly."""
    view: Grid
    evidence: tuple[Misfit, Misfit] | None = None
    """An estimator that knows more than one image can explain gives the `misfits` itself."""
    start: "Fields | None" = None
    """Rough fields come with a smoother copy, from which a fit starts."""

    deforms = True

    @staticmethod
    def of_poses(poses: np.ndarray, grid: Grid, xp: Any) -> "Fields":
        return Fields(rigid.pose_fields(rigid.invert(poses), grid, xp), grid)

    @staticmethod
    def of_forward(fields_mm: Array, view: Grid) -> "Fields":
        """Take fields (shot, axis, *any shape) that lead from the reference to each shot."""
        return Fields([inverted_mm(field, view) for field in fields_mm], view)

    def relative_to(self, reference: int) -> "Fields":
        """Give the same motion, as seen from the geometry of shot `reference`."""
        back = inverted_mm(self._unfolded(self.backward_mm[reference]), self.view)
        places = self.view.resized(*back.shape[1:]).positions(namespace(back))
        fields = [field + field_at(back, self.view, places + field) for field in self.backward_mm]
        fields[reference] *= 0
        return replace(self, backward_mm=fields)

    def unfolded(self) -> "Fields":
        return replace(self, backward_mm=[self._unfolded(field) for field in self.backward_mm])

    def encoder(self, samples: Samples, grid: Grid, real: bool = False, apart: bool = False) -> Encoder:
        """Give the encoder whose points resolve the tissue that these fields squeeze."""
        if not samples.blades:
            return Encoder(samples, grid, real)
        squeezes = map(self._squeeze, self.backward_mm, (blade.angle for blade in samples.blades))
        return Encoder(
            samples, grid, real, to_host(namespace(samples.k).stack(list(squeezes))).tolist(), apart
        )

    def _squeeze(self, field_mm: Array, angle: float) -> Array:
        """Give the largest factor by which rows of points along a blade lie further apart in the reference.

        Rows that lie too far apart would print their own pattern into the image.
        """
        xp, cosine, sine = namespace(field_mm), cos(angle), sin(angle)
        spacing_mm = self.view.resized(*field_mm.shape[1:]).spacing_mm
        (xy, xx), (yy, yx) = (xp.gradient(component, *spacing_mm) for component in field_mm)
        along = xp.hypot((1 + xx) * cosine + xy * sine, yx * cosine + (1 + yy) * sine)
        return ratio((1 + xx) * (1 + yy) - xy * yx, along).max().clip(1, MOST_SQUEEZE)

    def warps(self, encoder: Encoder) -> list[Interpolation]:
        """Give T_n for each of the encoder's groups."""

        def through_fields(group: ShotGroup) -> Interpolation:
            places = encoder.points_mm(group)
            for field, own in zip(self.backward_mm[group.members], places.swapaxes(0, 1), strict=True):
                own += field_at(field, self.view, own)
            warp = encoder.warp(encoder.indices(places))
            return warp.as_matrix() if isinstance(group.operator, BladeSampling) else warp

        return list(in_threads(through_fields, encoder.groups, prod(encoder.grid.shape)))

    def problem(self, samples: Samples, grid: Grid) -> LeastSquares:
        encoder = self.encoder(samples, grid)
        return encoder.problem(self.warps(encoder))

    def misfits(self, samples: Samples) -> tuple[Misfit, Misfit]:
        return self.evidence or super().misfits(samples)

    def still(self) -> "Fields":
        return replace(self, backward_mm=[0 * self.backward_mm[0]] * len(self.backward_mm))

    def fields(self, grid: Grid) -> Array:
        """These are the inverses of the fields that recovery uses. Resizing must not fold them."""
        resized = (self._unfolded(linear_resize(field, grid.shape)) for field in self._forward_mm)
        return namespace(self.backward_mm[0]).stack(list(resized))

    def moved(self, image: Array, shot: int) -> Array:
        """Give an image of the reference's geometry as it lay in `shot`."""
        field = in_pixels(linear_resize(self.backward_mm[shot], image.shape), self.view)
        return warp(image, field, cubic=image.ndim == 2)

    def nearest_poses(self, tissue: Array) -> np.ndarray:
        """Give the poses (shot, 3) that match the fields best over `tissue`, an image on their grid.

        This is the weighted Procrustes fit in the plane, with points as complex numbers.
        """
        x, y = self.view.resized(*tissue.shape).positions()[:2].reshape(2, -1)
        after, poses = x + 1j * y, []
        for field in self.backward_mm:
            weights = to_host(warp(tissue, in_pixels(field, self.view))).ravel().astype(float) + 1e-9
            weights /= weights.sum()
            before = after + np.array([1, 1j]) @ to_host(field[:2]).reshape(2, -1)
            angle = np.angle(np.vdot(before - before @ weights, weights * after))
            shift = (after - np.exp(1j * angle) * before) @ weights
            poses.append(np.multiply([shift.real, shift.imag, angle], (before != after).any()))
        return np.array(poses)

    @cached_property
    def _forward_mm(self) -> list[Array]:
        return [inverted_mm(field, self.view) for field in self.backward_mm]

    def _unfolded(self, field_mm: Array) -> Array:
        return in_mm(remove_folds(in_pixels(field_mm, self.view)), self.view)


class EstablishedFields(Fields):
    """These fields explain more than the best poses, which were tried and found wanting."""

    established = True

    def displacement_mm(self, image: Array, grid: Grid) -> np.ndarray:
        """Tissue counts as far as it moves, so that a still chest wall does not hide a heartbeat."""
        coarse = coarser(grid, 64)
        tissue, lengths = abs(resample(image, coarse.shape)), root_sum_of_squares(self.fields(coarse), 1)
        return to_host(ratio((tissue * lengths**2).sum((1, 2)), (tissue * lengths).sum((1, 2))))


class RigidFields(RigidMotion):
    """Poses explain the scan, and the image carries them as fields."""

    deforms = True

    def still(self) -> "RigidFields":
        return RigidFields(0 * self.poses)
