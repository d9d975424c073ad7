"""Recovery of an image from shots and their dense fields."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Annotated

from pydantic import Field

from mocostream.core.arrays import Array, namespace, ratio, root_sum_of_squares
from mocostream.core.motion.dense.encodings import coarser, typical_gain
from mocostream.core.motion.dense.mixing import disagreement, own_images
from mocostream.core.motion.dense.problem import MovingProblem, inverted_mm
from mocostream.core.motion.misfit import RADIUS, misfit
from mocostream.core.operators.fields import in_mm, in_pixels, linear_resize, remove_folds, warp
from mocostream.core.solvers.admm import conjugate_gradients
from mocostream.gadgets.dense_motion import STRAY_WEIGHT, checked, levelled
from mocostream.gadgets.messages import EndOfImage, Image, Message, Motion, Series, Shot
from mocostream.gadgets.recon._delivery import deliver, output_pixels
from mocostream.gadgets.recon.recover import Recover
from mocostream.gadgets.stack import Stack, pooled_noise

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

    def __call__(self, stream: Iterator[Message]) -> Iterator[Message]:
        shots: list[Shot] = []
        motion = None
        for message in stream:
            if isinstance(message, EndOfImage) and shots:
                yield from self._images(shots, motion)
            yield message
            if isinstance(message, Shot):
                shots.append(checked(message, "recover_fields"))
            elif isinstance(message, Motion):
                motion = message

    def _images(self, shots: list[Shot], motion: Motion | None) -> Iterator[Message]:
        grid, coarse = shots[0].view.grid, None
        states: list[Array] = []
        if motion is not None and len(motion.poses) == len(shots):
            coarse, xp = motion.fields, namespace(shots[0].data)
            fields = [remove_folds(field) for field in in_pixels(linear_resize(coarse, grid.shape), grid)]
            motion = replace(motion, fields=in_mm(xp.stack(fields), grid))

        def corrected(motion: Motion) -> tuple[Array, float, float]:
            backward, even = inverted_mm(coarse, grid), levelled(shots, motion)
            still, moving = (_Centre(even, each, motion) for each in (0 * backward, backward))
            images = self._solve(even, backward, motion, moving)
            finish = partial(self._shaded, shots[0], Stack.of(shots))
            if self.every_state:
                fields = in_pixels(linear_resize(backward, grid.shape), grid)
                states.extend(
                    finish(warp(*each, cubic=fields.ndim == 4)) for each in zip(images, fields, strict=True)
                )
            return finish(images[motion.reference]), still.misfit(), moving.misfit()

        for message in deliver(shots, motion, corrected, partial(self.uncorrected, shots, motion)):
            if isinstance(message, Image) and message.verdict and message.verdict.level == "uncorrected":
                states.clear()
            yield message
        for shot, state in zip(shots, states, strict=False):
            key, pixels = shot.key._replace(phase=shot.index), output_pixels(state, shot.view)
            yield Image(key=key, view=shot.view, series=Series.STATES, pixels=pixels)

    def _solve(self, shots: list[Shot], backward: Array, motion: Motion, centre: "_Centre") -> list[Array]:
        """One image a shot, all in the reference's geometry."""
        grid, blades = shots[0].view.grid, shots[0].maps is None
        problem = MovingProblem(shots, grid, grid, backward, motion.weights)
        noise = problem.noise_gain * pooled_noise(shots)
        image = self.run_admm(problem.normal, problem.rhs(), noise, blades, self.iterations).image
        trusted = [index for index, weight in enumerate(motion.weights) if weight > STRAY_WEIGHT]
        may_mix = self.mixing_rounds and len(trusted) > 1 and image.size <= MIXED_PIXELS
        if may_mix and disagreement(centre.problem, centre.image, trusted, blades) > self.mixing_threshold:
            return own_images(problem, image, motion.reference, self.mixing_rounds, blades)
        return [image] * len(shots)

    def _shaded(self, first: Shot, stack: Stack, image: Array) -> Array:
        if first.maps is not None:
            image = image * ratio(root_sum_of_squares(first.maps), typical_gain(first.maps))
        return self.finish(first, stack, image)


class _Centre:
    """The one coarse image that, through given fields, explains the centre of k-space best."""

    def __init__(self, shots: list[Shot], backward: Array, motion: Motion) -> None:
        self._grid = grid = shots[0].view.grid
        self.problem = MovingProblem(shots, grid, coarser(grid, 3 * RADIUS), backward, motion.weights)
        rhs = self.problem.rhs()
        self._scale = abs(rhs).max()
        unit = conjugate_gradients(self.problem.normal, 0 * rhs, ratio(rhs, self._scale), 8)[0]
        self.image = unit * self._scale
        self._noise = pooled_noise(shots)

    def misfit(self) -> float:
        xp, problem = namespace(self.image), self.problem
        measured, predicted = (
            [each.data for each in problem.encodings],
            problem.forward(self.image, problem.everyone),
        )
        measured, predicted = (
            ratio(xp.concatenate([each.reshape(len(each), -1) for each in samples], 1), self._scale)
            for samples in (measured, predicted)
        )
        k = xp.concatenate([each.k.reshape(-1, self.image.ndim) for each in problem.encodings])
        mask = xp.concatenate([each.ravel() for each in problem.masks])
        return misfit(self._grid, k, measured, predicted, mask, float(ratio(self._noise, self._scale)))
