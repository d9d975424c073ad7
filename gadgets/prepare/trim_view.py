"""The gadget that keeps recovery from working on air outside the image."""

from collections.abc import Iterator
from dataclasses import replace

from mocostream.core.motion.gating.extent import occupied_grid
from mocostream.core.shots import ShotKind
from mocostream.gadgets.base import Gadget
from mocostream.gadgets.messages import Message, Shot
from mocostream.gadgets.prepare._pooling import pooled


class TrimView(Gadget):
    """Shrink the grid of a radial scan to the body, but never to less than the image that is sent.

    Spokes are recovered on a wider grid if tissue lies beyond the image. Once all have come, they show how
    much of that margin is needed along each axis. Other shots pass unchanged.
    """

    precedes = ("maps", "fields", "images")

    def __call__(self, stream: Iterator[Message]) -> Iterator[Message]:
        return pooled(stream, _trimmed)


def _trimmed(shots: list[Shot]) -> list[Shot]:
    view = shots[0].view
    if shots[0].kind is not ShotKind.SPOKES or view.grid == view.output:
        return shots
    view = replace(view, grid=occupied_grid(shots, view.grid, view.output))
    return [replace(shot, view=view) for shot in shots]
