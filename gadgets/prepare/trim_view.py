"""The gadget that keeps recovery from working on air."""

from collections.abc import Iterator
from dataclasses import replace

from mocostream.core.motion.gating.extent import occupied_grid, with_headroom
from mocostream.core.shots import ShotKind
from mocostream.gadgets.base import Gadget
from mocostream.gadgets.messages import Message, Shot
from mocostream.gadgets.prepare._pooling import pooled


class TrimView(Gadget):
    """Shrink the grid of a radial scan to the rectangle that holds the body, which saves time.

    The air outside it comes out black. A slice is recovered with a tenth more pixels along each axis,
    which makes its finest detail more exact. Other shots pass unchanged.
    """

    precedes = ("maps", "fields", "images")

    slices: bool = True
    """Trim 2D scans too, and not only stacks of stars."""

    def __call__(self, stream: Iterator[Message]) -> Iterator[Message]:
        return pooled(stream, self._trimmed)

    def _trimmed(self, shots: list[Shot]) -> list[Shot]:
        view = shots[0].view
        if shots[0].kind is not ShotKind.SPOKES or not (self.slices or len(view.grid.shape) == 3):
            return shots
        view = replace(view, grid=with_headroom(occupied_grid(shots, view.grid)))
        return [replace(shot, view=view) for shot in shots]
