"""Blind autofocus by a multi-resolution grid search."""

from collections.abc import Sequence
from math import radians
from typing import Annotated

import numpy as np
from pydantic import Field

from mocostream.core.motion.rigid.autofocus import GridSearch
from mocostream.core.motion.rigid.lattice import Lattice
from mocostream.core.motion.rigid.restoration import following_water
from mocostream.core.samples import Samples
from mocostream.core.solvers.recovery import Solver
from mocostream.gadgets.messages import Motion, Shot
from mocostream.gadgets.whole_image import WholeImageMotion


class SearchGrid(WholeImageMotion):
    """Alternate a short recovery with a Viterbi search on a lattice that halves at each stage.

    Each sweep scores the blades' centres against the current image, on a lattice centred on their
    poses. A sample counts as far as other blades saw it too. The gadget waits for the last blade. Its
    lattice, stages and iterations are by default those that the method was published with.
    """

    needs = ("combined blades",)

    stages: Annotated[int, Field(ge=1, le=12)] = 7
    """Each stage halves the range and the step of the lattice."""
    shift_step_px: Annotated[float, Field(gt=0, le=20)] = 2.0
    """The first stage tries shifts this far apart."""
    rotation_step_deg: Annotated[float, Field(gt=0, le=10)] = 2.0
    """The first stage tries rotations this far apart."""
    steps: Annotated[int, Field(ge=1, le=20)] = 10
    """The lattice has this many steps to each side of its centre, for both shifts and the rotation."""
    reach: Annotated[int, Field(ge=0, le=40)] = 5
    """A sweep's correction may differ by this many steps from one blade to the next."""
    sweeps: Annotated[int, Field(ge=1, le=10)] = 2
    """Each stage recovers an image and searches this many times."""
    radius: Annotated[int, Field(ge=8, le=512)] = 16
    """The search uses the samples within this many steps of the centre of k-space."""
    iterations: Annotated[int, Field(ge=1, le=30)] = 5
    """Each sweep recovers its image with this many iterations of ADMM."""
    strength: Annotated[float, Field(ge=0, le=100)] = 30.0
    """The first stage has this wavelet regularisation, in the unit of `recover.strength`."""

    def estimate(self, shots: Sequence[Shot]) -> Motion:
        shots[0].geometry("search_grid")
        samples = Samples.of(shots, shots[0].view.grid)
        shift_step_mm = self.shift_step_px * samples.grid.spacing_mm[0]
        search = GridSearch(
            lattice=Lattice(shift_step_mm, self.steps, radians(self.rotation_step_deg), self.steps),
            solver=Solver(strength=self.strength, iterations=self.iterations),
            stages=self.stages,
            sweeps=self.sweeps,
            reach=self.reach,
            radius=self.radius,
        )
        poses = following_water(samples, search.poses(samples))
        return Motion(key=shots[0].key, poses=poses, weights=np.ones(len(shots)))
