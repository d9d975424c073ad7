"""Correction of a head's motion in three dimensions."""

from collections.abc import Iterator
from typing import Annotated

from pydantic import Field

from mocostream.core import limits
from mocostream.gadgets.base import StackGadget
from mocostream.gadgets.messages import EndOfImage, Key, Message, Motion, Shot
from mocostream.gadgets.motion._head_stack import HeadStack


class AlignHead(StackGadget):
    """Follow the head in three dimensions across a stack of parallel slices, and undo its nods.

    Every blade of every slice gets six parameters. If the head has left its planes, or has moved between
    passes, the blades are resliced from one volume. Otherwise each slice keeps its own correction, as do
    slices that are too few, too far apart or unrelated.
    """

    needs = ("poses", "combined blades")
    precedes = ("fields", "images")
    shares = ("reference",)
    estimates_motion = True

    widest_spacing: Annotated[float, Field(ge=1, le=4)] = 1.75
    """Slices form a stack if their middles lie at most this many thicknesses apart."""
    reference: Annotated[int | None, Field(ge=0, le=limits.SHOTS)] = None
    """The stack takes the pose of this repetition: by default `refine_poses.reference`, or else the first."""

    def __call__(self, stream: Iterator[Message]) -> Iterator[Message]:
        stacks: list[HeadStack] = []
        stack_of: dict[Key, HeadStack] = {}
        for message in stream:
            if isinstance(message, Shot) and message.key not in stack_of:
                stack = next((each for each in stacks if each.slices.is_parallel(message)), None)
                if stack is None:
                    stacks.append(stack := HeadStack(message, self.widest_spacing, self.reference or 0))
                stack_of[message.key] = stack
            if not isinstance(message, Shot | Motion | EndOfImage) or message.key not in stack_of:
                yield message
                continue
            stack = stack_of.pop(message.key) if isinstance(message, EndOfImage) else stack_of[message.key]
            yield from stack.take(message)
            if stack.is_complete:
                stacks.remove(stack)
                yield from stack.conclude()
        for stack in stacks:
            yield from stack.conclude()
