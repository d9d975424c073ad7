"""Recovery of an image from shots and their dense fields."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Annotated, Literal

import numpy as np
from pydantic import Field

from mocostream.core.arrays import Array, namespace
from mocostream.core.motion.dense.mixing import disagreement, own_images
from mocostream.core.motion.dense.model import Fields, RigidFields
from mocostream.core.motion.gating.model import GatedMotion
from mocostream.core.motion.models import MotionModel
from mocostream.core.motion.weights import OUTLIER_WEIGHT
from mocostream.core.samples import Samples
from mocostream.core.solvers.recovery import Solver
from mocostream.gadgets.messages import Motion, Shot
from mocostream.gadgets.motion._fields import fields_of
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

    method: Literal["admm", "fista"] = "admm"
    """FISTA fills the gaps of undersampled states faster. It has no use for `cg_steps` and `penalty`."""
    iterations: Annotated[int, Field(ge=0, le=200)] = 6
    """The solver takes this many iterations; 0 gives plain density-weighted gridding."""
    cg_steps: Annotated[int, Field(ge=1, le=30)] = 1
    """Each iteration takes this many conjugate-gradient steps."""
    mixing_rounds: Annotated[int, Field(ge=0, le=50)] = 12
    """For this many rounds, each shot keeps an image of its own and borrows from those like it."""
    mixing_threshold: Annotated[float, Field(ge=0, le=10)] = 0.06
    """Those rounds run only if the shots disagree somewhere by this share of the tissue's brightness."""
    every_state: bool = False
    """Also send the image as it lay in each shot, as series 3, with the shot's number as its phase."""

    def solver(self, iterations: int) -> Solver:
        return replace(super().solver(iterations), method=self.method)

    def model(self, motion: Motion, shots: Sequence[Shot]) -> MotionModel:
        """Fields are unfolded here, once, so that recovery and the export agree."""
        if motion.model is None and motion.fields is None:
            return RigidFields(motion.poses)
        if motion.model and not isinstance(motion.model, Fields):
            return motion.model
        return fields_of(motion, shots[0]).unfolded()

    def corrected(
        self, model: MotionModel, samples: Samples, motion: Motion
    ) -> tuple[Array, Sequence[Array]]:
        if isinstance(model, GatedMotion):
            centres = model.gating.centres[: None if self.every_state else 0]
            return model.images(samples, self.solver(self.iterations), centres)
        if isinstance(model, RigidFields) and self.every_state:
            image = super().corrected(model, samples, motion)[0]
            fields = Fields.of_poses(model.poses, samples.grid, namespace(image))
            return image, [fields.moved(image, shot) for shot in range(len(model.poses))]
        if not isinstance(model, Fields):
            return super().corrected(model, samples, motion)
        common = model.solve(samples, self.solver(self.iterations)).image
        inliers = np.flatnonzero(motion.weights >= OUTLIER_WEIGHT).tolist()
        may_mix = self.mixing_rounds and len(inliers) > 1 and common.size <= MIXED_PIXELS
        images = [common] * len(motion.weights)
        if may_mix and disagreement(model, samples, inliers) > self.mixing_threshold:
            images = own_images(model, samples, common, motion.reference, self.mixing_rounds)
        wanted = enumerate(images if self.every_state else ())
        states = [model.moved(model.finish(samples, image), shot) for shot, image in wanted]
        return model.finish(samples, images[motion.reference]), states
