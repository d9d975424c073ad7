"""The streaming Viterbi tracker."""

from collections.abc import Iterator
from math import radians
from typing import Annotated

import numpy as np
from pydantic import Field

from mocostream.core.motion.rigid.lattice import Lattice
from mocostream.core.motion.rigid.tracking import Tracker
from mocostream.gadgets.base import Gadget
from mocostream.gadgets.messages import Message, Motion, Shot
from mocostream.gadgets.stack import blade_of


class TrackViterbi(Gadget):
    """Give each blade a pose as it arrives, and revise earlier poses by back-trace.

    Each blade is scored at every pose of a lattice, on the magnitude of the central disc of k-space,
    and takes one forward step of a Viterbi search. The work for a blade does not depend on how many
    came before. Poses are good to about half a pixel and one degree.
    """

    gives = ("poses",)
    estimates_motion = True

    shift_step: Annotated[float, Field(ge=1e-4, le=0.05)] = 0.01
    """Between shifts of the lattice, as a share of the field of view."""
    shift_steps: Annotated[int, Field(ge=1, le=50)] = 20
    """Shifts to each side of the first blade's position, along each axis."""
    rotation_step_deg: Annotated[float, Field(ge=0.01, le=10)] = 2.0
    """Between rotations of the lattice."""
    rotation_steps: Annotated[int, Field(ge=1, le=45)] = 15
    """Rotations to each side."""
    reach: Annotated[int, Field(ge=0, le=10)] = 2
    """Steps that the pose may move from blade to blade at no cost."""
    jump_cost: Annotated[float, Field(ge=0)] = 0.01
    """The price of a larger jump, as a share of one blade's signal energy."""
    depth: Annotated[int, Field(ge=1, le=64)] = 8
    """How many earlier blades stay open to revision."""

    def __call__(self, stream: Iterator[Message]) -> Iterator[Message]:
        tracker = None
        for message in stream:
            yield message
            if isinstance(message, Shot):
                blade = blade_of(message, "track_viterbi")
                tracker = tracker or self._tracker(min(blade.grid.fov_mm))
                poses = tracker.add(message.data, blade)
                yield Motion(key=message.key, poses=poses, weights=np.ones(len(poses)))

    def _tracker(self, fov_mm: float) -> Tracker:
        rotation_step = radians(self.rotation_step_deg)
        lattice = Lattice(self.shift_step * fov_mm, self.shift_steps, rotation_step, self.rotation_steps)
        return Tracker(lattice, self.reach, self.jump_cost, self.depth)
