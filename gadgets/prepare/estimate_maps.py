"""The gadget that finds the coils' sensitivities."""

from collections.abc import Iterator
from dataclasses import replace
from math import prod

from pydantic import Field

from mocostream.core import limits
from mocostream.core.arrays import Array, namespace, ratio, to_host
from mocostream.core.coils.lines import parts_of
from mocostream.core.coils.nlinv import sensitivities
from mocostream.core.errors import Refusal
from mocostream.gadgets.base import Gadget
from mocostream.gadgets.messages import Message, Shot
from mocostream.gadgets.prepare._pooling import pooled


class EstimateMaps(Gadget):
    """Fit smooth coil maps, together with a coarse image, to the centre of k-space of all an image's shots.

    Any trajectory will do. Calibration lines from a separate scan are used alone, and then dropped. Blades
    pass unchanged.
    """

    gives = ("maps",)

    matrix: int = Field(48, ge=16, le=128)
    """The coarse image has this many pixels along each axis, and two thirds of that in 3D."""

    def __call__(self, stream: Iterator[Message]) -> Iterator[Message]:
        return pooled(stream, self._with_maps)

    def _with_maps(self, shots: list[Shot]) -> list[Shot]:
        first, grid = shots[0], shots[0].view.grid
        if len(first.data) * prod(grid.shape) * first.data.dtype.itemsize > limits.IMAGE_BYTES:
            raise Refusal(
                f"the coil maps would exceed {limits.IMAGE_BYTES >> 30} GB: set compress_coils.max_channels"
            )
        separate = ~first.measured.any(1, keepdims=True) & (first.data[0] != 0)
        parts = [(first.k, first.data, separate)] if separate.any() else parts_of(shots)
        size = self.matrix if len(grid.shape) == 2 else self.matrix * 2 // 3
        maps = _shaded_as_received(sensitivities(grid, parts, size), first.colouring)
        return [replace(_without_calibration(shot), maps=maps) for shot in shots]


def _shaded_as_received(maps: Array, colouring: Array) -> Array:
    """Give maps whose root sum of squares is 1 in the coils as received."""
    xp = namespace(maps)
    scale = abs(colouring).max()
    colouring = colouring / scale
    weighted = xp.tensordot(colouring.conj().T @ colouring, maps, 1)
    return ratio(maps, xp.sqrt(abs((maps.conj() * weighted).sum(0))) * scale)


def _without_calibration(shot: Shot) -> Shot:
    lines = shot.measured.any(1)
    if lines.all():
        return shot
    return replace(
        shot,
        data=shot.data[:, lines],
        k=shot.k[lines],
        measured=shot.measured[lines],
        timing=shot.timing[to_host(lines)],
    )
