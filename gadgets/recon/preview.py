"""Quick pictures while the scan runs."""

from collections.abc import Iterator
from typing import Annotated

from pydantic import Field

from mocostream.core import limits
from mocostream.core.motion.models import RigidMotion
from mocostream.gadgets.base import Gadget
from mocostream.gadgets.messages import Image, Message, Motion, Series, Shot
from mocostream.gadgets.recon._delivery import output_pixels


class Preview(Gadget):
    """Send a gridded image of the blades so far, with their poses undone, as series 2."""

    needs = ("poses", "combined blades")

    every: Annotated[int, Field(ge=0, le=limits.SHOTS)] = 0
    """This many blades lie between two previews; 0 sends none."""

    def __call__(self, stream: Iterator[Message]) -> Iterator[Message]:
        shots: list[Shot] = []
        shown = 0
        for message in stream:
            yield message
            if isinstance(message, Shot) and self.every:
                shots.append(message)
            elif isinstance(message, Motion) and message.covers(shots) and len(shots) >= shown + self.every:
                shown, view = len(shots), shots[0].view
                pixels = output_pixels(
                    RigidMotion(message.poses).problem(message.samples(shots), view.grid).rhs, view
                )
                yield Image(key=message.key, view=view, series=Series.PREVIEW, pixels=pixels)
