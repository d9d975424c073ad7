"""Refinement of the tracker's poses."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Annotated

import numpy as np
from pydantic import Field

from mocostream.core import limits
from mocostream.core.errors import Refusal
from mocostream.core.motion.head.geometry import lifted
from mocostream.core.motion.head.model import SliceOfHead
from mocostream.core.motion.rigid.placing import with_last_placed
from mocostream.core.motion.rigid.refinement import BladeFit, radii_for, refine
from mocostream.core.motion.rigid.restoration import USUAL_RADIUS, USUAL_ROUNDS, restore
from mocostream.core.motion.weights import reference_shot
from mocostream.core.poses import relative_to
from mocostream.core.samples import Samples
from mocostream.gadgets.base import Estimator, Moment
from mocostream.gadgets.messages import Motion, Shot, Status


@dataclass
class _Progress:
    fit: BladeFit
    tracked: np.ndarray
    settled: int = 0
    """This many blades have been fitted at the full radius."""
    deferred: list[tuple[int, Motion, Moment]] = field(default_factory=list)
    """This work, each on so many blades, waits for the stack's decision."""


class RefinePoses(Estimator[_Progress]):
    """Refine poses to hundredths of a pixel, and weigh down blades that no pose explains.

    Fat, each tissue's decay along the echo train and coil shading are fitted with the poses, and taken out
    of the image. Refinement advances whenever the number of blades has doubled, so its total work is linear
    in them, and is nearly finished before the last one arrives.
    """

    needs = ("poses", "combined blades")
    precedes = ("fields", "images")

    radius: Annotated[int, Field(ge=8, le=256)] = USUAL_RADIUS
    """K-space is used up to this many steps of 1 / field of view from its centre; wide blades get more."""
    rounds: Annotated[int, Field(ge=1, le=20)] = USUAL_ROUNDS
    """Gauss-Newton takes at most this many last rounds; they stop once the poses have settled."""
    reference: Annotated[int | None, Field(ge=0, le=limits.SHOTS)] = None
    """The image takes the pose of this blade; by default of the first that is not an outlier."""

    def begin(self, first: Shot) -> _Progress:
        first.geometry("refine_poses")
        return _Progress(BladeFit.first(Samples.of([first], first.view.grid)), np.zeros((0, 3)))

    def update(self, state: _Progress, shots: Sequence[Shot], guess: Motion, moment: Moment) -> Motion | None:
        if moment is Moment.END and (self.reference or 0) >= len(shots):
            raise Refusal(f"refine_poses.reference is {self.reference}, but there are {len(shots)} blades")
        if isinstance(guess.model, SliceOfHead) or (
            guess.status is Status.FINAL and moment is Moment.ARRIVAL
        ):
            return None
        if guess.status is Status.DEFERRED and moment is not Moment.END:
            state.deferred.append((len(shots), guess, moment))
            return None
        while state.deferred:  # The head has kept its planes after all.
            count, earlier, then = state.deferred.pop(0)
            self._advance(state, shots[:count], earlier, then)
        return self._advance(state, shots, guess, moment)

    def _advance(self, state: _Progress, shots: Sequence[Shot], guess: Motion, moment: Moment) -> Motion:
        state.fit = state.fit.following(state.tracked, guess.poses, shots[0].view.grid.fov_mm[0])
        state.tracked = guess.poses
        if moment is Moment.ARRIVAL or len(shots) == 1:
            return replace(self._motion(guess, state.fit), head_poses=guess.head_poses)

        samples = Samples.of(shots, shots[0].view.grid)
        radii, is_final = radii_for(samples, self.radius), moment is Moment.END
        if moment is Moment.DOUBLING:
            state.fit = refine(samples, state.fit, radii[:1], 1)
            return self._motion(guess, state.fit)
        if state.settled + 1 == len(shots):
            state.fit, radii = with_last_placed(samples, state.fit), radii[-1:]
        state.fit = refine(samples, state.fit, radii, self.rounds if is_final else 1)
        state.settled = len(shots)
        motion = self._motion(guess, state.fit)
        if not is_final:
            return motion
        poses, physics = restore(samples, state.fit, radii[-1], motion.reference)
        head_poses = lifted(poses) if guess.status is Status.FINAL and guess.head_poses is not None else None
        return replace(motion, poses=poses, head_poses=head_poses, **vars(physics))

    def _motion(self, guess: Motion, fit: BladeFit) -> Motion:
        reference = reference_shot(fit.weights, self.reference)
        poses, gains = (
            relative_to(fit.poses, reference),
            np.broadcast_to(fit.gains, (len(fit.poses), len(fit.gains))),
        )
        return Motion(key=guess.key, poses=poses, weights=fit.weights, reference=reference, gains=gains)
