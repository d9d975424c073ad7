"""Refinement of the tracker's poses."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Annotated

import numpy as np
from pydantic import Field

from mocostream.core import limits
from mocostream.core.errors import Refusal
from mocostream.core.motion.rigid.refinement import Blades, Estimate, refine
from mocostream.core.poses import relative_to
from mocostream.gadgets.base import Gadget
from mocostream.gadgets.messages import EndOfImage, Message, Motion, Shot, Status
from mocostream.gadgets.stack import Stack, reference_shot

STRAY_WEIGHT = 0.5


class RefinePoses(Gadget):
    """Refine poses to hundredths of a pixel, and weigh down blades that no pose explains.

    Through-plane motion makes such blades. Refinement advances whenever the number of blades has
    doubled, so its total work is linear in them, and is nearly finished before the last one arrives.
    """

    needs = ("poses", "combined blades")
    precedes = ("fields", "images")
    estimates_motion = True

    radius: Annotated[int, Field(ge=8, le=256)] = 44
    """Of the k-space that is used, in steps of 1 / field of view; wide blades get more."""
    rounds: Annotated[int, Field(ge=1, le=20)] = 4
    """The most Gauss-Newton rounds at that radius; they stop once the poses have settled."""
    reference: Annotated[int | None, Field(ge=0, le=limits.SHOTS)] = None
    """The blade whose pose the image takes; by default the first that is not an outlier."""

    def __call__(self, stream: Iterator[Message]) -> Iterator[Message]:
        shots: list[Shot] = []
        tracked = np.zeros((0, 3))
        estimate = Estimate(tracked, np.zeros(0), np.ones(1))
        settled = False
        for message in stream:
            if isinstance(message, Motion):
                estimate, tracked = estimate.following(tracked, message.poses), message.poses
                yield self._motion(shots, estimate)
                count = len(tracked)
                if count == len(shots) > 2 and count + 1 == shots[-1].expected:
                    estimate, settled = self._refine(shots, estimate, slice(None), 1), True
                    yield replace(self._motion(shots, estimate), status=Status.SETTLED)
                elif count == len(shots) >= 4 and count.bit_count() == 1 and count != shots[-1].expected:
                    estimate = self._refine(shots, estimate, slice(1), 1)
                    yield self._motion(shots, estimate)
                continue
            if isinstance(message, Shot):
                shots.append(message)
            elif isinstance(message, EndOfImage) and len(tracked) == len(shots) > 1:
                if (self.reference or 0) >= len(shots):
                    raise Refusal(
                        f"refine_poses.reference is {self.reference}, but there are {len(shots)} blades"
                    )
                scales = slice(-1, None) if settled and len(shots) == shots[-1].expected else slice(None)
                yield self._motion(shots, self._refine(shots, estimate, scales, self.rounds))
            yield message

    def _refine(self, shots: Sequence[Shot], estimate: Estimate, scales: slice, rounds: int) -> Estimate:
        stack, fov_mm = Stack.of(shots), shots[0].geometry("refine_poses").grid.fov_mm[0]
        lines = stack.trust.shape[1]
        widest = min(max(self.radius, lines / 2 + 12), min(shots[0].view.grid.shape) / 2)
        radii = [0.36 * widest, 0.64 * widest, widest][scales]
        if len(estimate.gains) != lines:
            estimate = replace(estimate, gains=np.ones(lines))
        return refine(Blades(stack.k, stack.data[0], stack.trust, fov_mm), estimate, radii, rounds)

    def _motion(self, shots: Sequence[Shot], estimate: Estimate) -> Motion:
        count = len(estimate.poses)
        reference = reference_shot(estimate.weights, STRAY_WEIGHT, self.reference)
        fits = len(estimate.gains) == max(len(shot.measured) for shot in shots)
        return Motion(
            key=shots[0].key,
            poses=relative_to(estimate.poses, reference),
            weights=estimate.weights,
            reference=reference,
            gains=np.broadcast_to(estimate.gains, (count, len(estimate.gains))) if fits else None,
        )
