"""The gadget that keeps recovery from working on air."""

from collections.abc import Iterator
from dataclasses import replace

from mocostream.core.motion.gating.extent import occupied_grid, with_headroom
from mocostream.core.motion.gating.model import GatedMotion
from mocostream.core.shots import ShotKind
from mocostream.gadgets.base import Gadget
from mocostream.gadgets.messages import Message, Motion, Shot
from mocostream.gadgets.prepare._pooling import pooled


class TrimView(Gadget):
    """Shrink the grid of a radial scan to the rectangle that holds the body, which saves time.

    The air outside it comes out black. A slice is recovered with a tenth more pixels along each axis,
    which makes its finest detail more exact. One in which `gate` has found no motion is quick to recover,
    and keeps its whole view. Other shots pass unchanged.
    """

    precedes = ("maps", "fields", "images")

    slices: bool = True
    """Trim 2D scans too, and not only stacks of stars."""

    def __call__(self, stream: Iterator[Message]) -> Iterator[Message]:
        is_still = False

        def watched() -> Iterator[Message]:
            nonlocal is_still
            for message in stream:
                if isinstance(message, Motion) and isinstance(message.model, GatedMotion):
                    is_still = not len(message.model.patterns)
                yield message

        return pooled(watched(), lambda shots: self._trimmed(shots, is_still))

    def _trimmed(self, shots: list[Shot], is_still: bool) -> list[Shot]:
        view, is_stack = shots[0].view, len(shots[0].view.grid.shape) == 3
        if shots[0].kind is not ShotKind.SPOKES or not (self.slices or is_stack):
            return shots
        grid = view.grid if is_still and not is_stack else occupied_grid(shots, view.grid)
        view = replace(view, grid=with_headroom(grid))
        return [replace(shot, view=view) for shot in shots]
