"""Blind autofocus by a multi-resolution grid search."""

from collections.abc import Sequence
from math import radians
from typing import Annotated

from pydantic import Field

from mocostream.core.motion.rigid.lattice import Lattice
from mocostream.core.motion.rigid.viterbi import Viterbi
from mocostream.core.operators.density import density_weights
from mocostream.core.poses import relative_to
from mocostream.gadgets.messages import Motion, Shot
from mocostream.gadgets.recon.recover import Recover
from mocostream.gadgets.stack import Stack, blade_of, no_motion
from mocostream.gadgets.whole_image import WholeImageMotion


class SearchGrid(WholeImageMotion):
    """Alternate a short recovery with a Viterbi search on a lattice that halves at each stage.

    Each stage scores whole blades against the current image, on a lattice centred on their current
    poses. A sample counts as far as other blades saw it too. The gadget waits for the last blade. Its
    lattice, stages and iterations are by default those that the method was published with.
    """

    needs = ("combined blades",)

    stages: Annotated[int, Field(ge=1, le=12)] = 7
    """Each halves the lattice's range and step."""
    shift_step_px: Annotated[float, Field(gt=0, le=20)] = 2.0
    """Of the first stage."""
    rotation_step_deg: Annotated[float, Field(gt=0, le=10)] = 2.0
    """Of the first stage."""
    steps: Annotated[int, Field(ge=1, le=20)] = 10
    """To each side of the centre, for both shifts and the rotation."""
    reach: Annotated[int, Field(ge=0, le=40)] = 2
    """Steps by which a stage's correction may differ from one blade to the next."""
    iterations: Annotated[int, Field(ge=1, le=30)] = 5
    """Of ADMM, in each stage."""
    strength: Annotated[float, Field(ge=0, le=100)] = 30.0
    """Of the wavelet prior in the first stage, as for `recover`."""

    def estimate(self, shots: Sequence[Shot]) -> Motion:
        blade_of(shots[0], "search_grid")
        stack, grid = Stack.of(shots), shots[0].view.grid
        motion = no_motion(shots)
        for stage in range(self.stages):
            scale = 0.5**stage
            recovery = Recover(iterations=self.iterations, strength=self.strength * scale)
            still = stack.at_rest(motion)
            image = recovery.solve(shots[0], still, self.iterations).image
            shared = stack.trust * (1 - density_weights(grid, still.k, still.trust)).clip(0, 1)
            shift_step, rotation_step = (
                self.shift_step_px * grid.spacing_mm[0],
                radians(self.rotation_step_deg),
            )
            lattice = Lattice(scale * shift_step, self.steps, scale * rotation_step, self.steps)
            search = Viterbi(self.reach)
            for k, data, trust, pose in zip(stack.k, stack.data[0], shared, motion.poses, strict=True):
                search.step(lattice.errors(image, grid, k.reshape(-1, 2), data.ravel(), trust.ravel(), pose))
            poses = motion.poses + [lattice.offset(state) for state in search.path]
            motion = Motion(key=motion.key, poses=relative_to(poses, 0), weights=motion.weights)
        return motion
