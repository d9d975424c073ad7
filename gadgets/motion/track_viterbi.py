"""The streaming Viterbi tracker."""

from collections.abc import Sequence
from dataclasses import replace
from math import radians
from typing import Annotated

from pydantic import Field

from mocostream.core.motion.rigid.lattice import Lattice
from mocostream.core.motion.rigid.tracking import Tracker
from mocostream.gadgets.base import Estimator, Moment
from mocostream.gadgets.messages import Motion, Shot


class TrackViterbi(Estimator[Tracker]):
    """Give each blade a pose as it arrives, and revise earlier poses by back-trace.

    Each blade is scored at every pose of a lattice, on the magnitude of the central disc of k-space,
    and takes one forward step of a Viterbi search. The work for a blade does not depend on how many
    came before. Poses are good to about half a pixel and one degree.
    """

    gives = ("poses",)
    precedes = ("fields", "images")
    leads = True

    shift_step: Annotated[float, Field(ge=1e-4, le=0.05)] = 0.01
    """The shifts of the lattice lie this far apart, as a share of the field of view."""
    shift_steps: Annotated[int, Field(ge=1, le=50)] = 20
    """This many shifts lie to each side of the first blade's position, along each axis."""
    rotation_step_deg: Annotated[float, Field(ge=0.01, le=10)] = 2.0
    """The rotations of the lattice lie this far apart."""
    rotation_steps: Annotated[int, Field(ge=1, le=45)] = 15
    """This many rotations lie to each side."""
    reach: Annotated[int, Field(ge=0, le=10)] = 2
    """The pose may move this many steps from blade to blade at no cost."""
    jump_cost: Annotated[float, Field(ge=0)] = 0.01
    """This is the price of a larger jump, as a share of one blade's signal energy."""
    depth: Annotated[int, Field(ge=1, le=64)] = 8
    """This many earlier blades stay open to revision."""

    def begin(self, first: Shot) -> Tracker:
        shift_step = self.shift_step * min(first.geometry("track_viterbi").grid.fov_mm)
        lattice = Lattice(shift_step, self.shift_steps, radians(self.rotation_step_deg), self.rotation_steps)
        return Tracker(lattice, self.reach, self.jump_cost, self.depth)

    def update(self, state: Tracker, shots: Sequence[Shot], guess: Motion, moment: Moment) -> Motion | None:
        if moment is not Moment.ARRIVAL:
            return None
        return replace(guess, poses=state.add(shots[-1].data, shots[-1].geometry("track_viterbi")))
