"""Quick pictures of end-expiration while a continuous scan runs."""

from collections.abc import Iterator, Sequence
from typing import Annotated

import numpy as np
from pydantic import Field

from mocostream.core.coils.lines import Lines, coarser, parts_of
from mocostream.core.motion.gating.extent import overview
from mocostream.core.motion.gating.gating import Gating
from mocostream.core.motion.gating.model import GatedMotion
from mocostream.gadgets.base import Gadget
from mocostream.gadgets.messages import Image, Message, Motion, Series, Shot
from mocostream.gadgets.recon._delivery import output_pixels

WINDOW = 0.25
"""A frame counts 1/e where its breath is this share of a usual one."""


class PreviewRest(Gadget):
    """Send a coarse picture of end-expiration with each estimate of `gate`, as series 2.

    It shows while the scan runs whether gating works. In Python, it carries the signals so far.
    """

    needs = ("shots", "gating")
    precedes = ("maps", "images")

    matrix: Annotated[int, Field(ge=0, le=256)] = 0
    """The picture resolves this many pixels along its longest side; 0 sends none."""

    def __call__(self, stream: Iterator[Message]) -> Iterator[Message]:
        shots: list[Shot] = []
        for message in stream:
            yield message
            if isinstance(message, Shot) and self.matrix:
                shots.append(message)
            elif (
                isinstance(message, Motion)
                and message.covers(shots)
                and isinstance(message.model, GatedMotion)
            ):
                yield self._picture(shots, message.model.gating)

    def _picture(self, shots: Sequence[Shot], gating: Gating) -> Image:
        key, view, weights = shots[0].key, shots[0].view, gating.weights
        if gating.breathing is not None:
            weights = gating.weighted(np.exp(-((gating.breathing / WINDOW) ** 2))).weights
        grid, frames = coarser(view.grid, self.matrix), gating.frames
        lines = Lines.gathered(parts_of(shots), 0 * frames, weights[frames], grid)
        pixels = output_pixels(overview(lines, len(grid.shape)), view)
        return Image(key=key, view=view, series=Series.PREVIEW, pixels=pixels, gating=gating)
