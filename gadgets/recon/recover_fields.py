"""Recovery of an image from shots and their dense fields."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from math import prod
from typing import Annotated

import numpy as np
from pydantic import Field

from mocostream.core.arrays import Array, namespace, ratio, root_sum_of_squares
from mocostream.core.grid import Grid
from mocostream.core.motion.dense.encodings import coarser, typical_gain
from mocostream.core.motion.dense.mixing import disagreement, own_images
from mocostream.core.motion.dense.problem import MovingProblem, inverted_mm
from mocostream.core.motion.misfit import RADIUS
from mocostream.core.motion.models import MotionModel
from mocostream.core.operators.base import LinearMap, LinearOperator
from mocostream.core.operators.fields import in_mm, in_pixels, linear_resize, remove_folds, warp
from mocostream.core.operators.least_squares import LeastSquares
from mocostream.core.samples import Samples
from mocostream.core.solvers.admm import AdmmState
from mocostream.core.solvers.cg import conjugate_gradients
from mocostream.gadgets.dense_motion import STRAY_WEIGHT, levelled
from mocostream.gadgets.messages import Motion, Shot
from mocostream.gadgets.recon.recover import Recover

MIXED_PIXELS = 2**19
"""Larger images, and so all but small volumes, are not mixed: each shot would need a copy."""


class RecoverFields(Recover):
    """Recover the image through the dense fields found before, from all the shots.

    Where the fields leave the shots in disagreement, as flowing blood does, a shot counts only as far as
    it looks like the reference there. The uncorrected image always goes out as a second series, and takes
    the place of the corrected one if correction does not explain the data better.
    """

    needs = ("shots", "fields")
    precedes = ("images",)

    iterations: Annotated[int, Field(ge=0, le=200)] = 6
    """ADMM iterations; 0 gives plain density-weighted gridding."""
    cg_steps: Annotated[int, Field(ge=1, le=30)] = 1
    """Conjugate-gradient steps in each iteration."""
    mixing_rounds: Annotated[int, Field(ge=0, le=50)] = 12
    """Rounds in which each shot keeps an image of its own and borrows from those like it; 0 for none."""
    mixing_threshold: Annotated[float, Field(ge=0, le=10)] = 0.06
    """Those rounds run only if the shots disagree somewhere by this share of the tissue's brightness."""
    every_state: bool = False
    """Also send the image as it lay in each shot, as series 3, with the shot's number as its phase."""

    def model(self, motion: Motion, shots: Sequence[Shot]) -> MotionModel:
        backward = inverted_mm(motion.fields, shots[0].view.grid)
        return _Fields(levelled(list(shots), motion), motion.fields, backward, motion.weights)

    def corrected(
        self, model: MotionModel, samples: Samples, motion: Motion, start: AdmmState | None
    ) -> tuple[Array, Sequence[Array]]:
        assert isinstance(model, _Fields)
        grid, blades = samples.grid, samples.maps is None
        images = [model.solve(samples, self.solver(self.iterations)).image] * len(model.shots)
        trusted = [index for index, weight in enumerate(motion.weights) if weight > STRAY_WEIGHT]
        if self.mixing_rounds and len(trusted) > 1 and images[0].size <= MIXED_PIXELS:
            centre = model.moving(coarser(grid, 3 * RADIUS))
            rhs = centre.rhs()
            unit = conjugate_gradients(centre.normal, 0 * rhs, ratio(rhs, abs(rhs).max()), 8)[0]
            if disagreement(centre, unit * abs(rhs).max(), trusted, blades) > self.mixing_threshold:
                images = own_images(
                    model.moving(grid), images[0], motion.reference, self.mixing_rounds, blades
                )
        fields = in_pixels(linear_resize(model.backward, grid.shape), grid) if self.every_state else []
        states = [
            model.finish(samples, warp(*each, cubic=len(grid.shape) == 2))
            for each in zip(images, fields, strict=False)
        ]
        return model.finish(samples, images[motion.reference]), states


class _Encoding(LinearOperator):
    def __init__(self, problem: MovingProblem, scale: float) -> None:
        self._problem, self._scale = problem, scale

    def forward(self, image: Array, /) -> Array:
        parts = self._problem.forward(image * self._scale, self._problem.everyone)
        return namespace(image).concatenate([each.reshape(len(each), -1) for each in parts], 1)

    def adjoint(self, samples: Array, /) -> Array:
        shapes = [each.data.shape for each in self._problem.encodings]
        parts = namespace(samples).split(
            samples, np.cumsum([prod(shape[1:]) for shape in shapes])[:-1].tolist(), 1
        )
        parts = [part.reshape(shape) for part, shape in zip(parts, shapes, strict=True)]
        return self._problem.adjoint(parts, self._problem.everyone) * self._scale

    def normal(self, weights: Array) -> LinearMap:
        return self._problem.normal


@dataclass(frozen=True, eq=False)
class _Fields(MotionModel):
    deforms = True
    shots: list[Shot]
    forward: Array
    backward: Array
    weights: np.ndarray

    def moving(self, grid: Grid) -> MovingProblem:
        return MovingProblem(self.shots, self.shots[0].view.grid, grid, self.backward, self.weights)

    def problem(self, samples: Samples, grid: Grid) -> LeastSquares:
        xp, moving = namespace(samples.k), self.moving(grid)
        data = xp.concatenate([each.data.reshape(len(each.data), -1) for each in moving.encodings], 1)
        k = xp.concatenate([each.k.reshape(-1, len(grid.shape)) for each in moving.encodings])
        encoding = _Encoding(moving, prod(grid.shape) / prod(samples.grid.shape))
        return LeastSquares(grid, encoding, data, k, xp.concatenate([each.ravel() for each in moving.masks]))

    def fields(self, grid: Grid) -> Array:
        fields = [remove_folds(field) for field in in_pixels(linear_resize(self.forward, grid.shape), grid)]
        return in_mm(namespace(self.forward).stack(fields), grid)

    def still(self) -> "_Fields":
        return replace(self, forward=0 * self.forward, backward=0 * self.backward)

    def finish(self, samples: Samples, image: Array) -> Array:
        if samples.maps is not None:
            image = image * ratio(root_sum_of_squares(samples.maps), typical_gain(samples.maps))
        return super().finish(samples, image)
