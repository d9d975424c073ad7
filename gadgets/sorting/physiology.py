"""Waveforms and navigator readouts wait here for the shots that carry them."""

from bisect import bisect_right
from typing import NamedTuple

import numpy as np

from mocostream.core.shots import Trace, TraceKind
from mocostream.gadgets.messages import Readouts
from mocostream.gadgets.mrd.records import Flag, counter, flagged
from mocostream.gadgets.mrd.waveforms import Waveform
from mocostream.gadgets.sorting.clock import Clock
from mocostream.gadgets.sorting.screening import kept_samples

WAVEFORM_KINDS: dict[int, TraceKind] = {0: "ecg", 1: "pulse", 2: "respiration"}
"""The format reserves these values of `waveform_id`."""


class _Piece(NamedTuple):
    kind: TraceKind
    order: int
    """This many image readouts came before it."""
    stamp: int
    step_s: float
    slice: int
    values: np.ndarray
    """The first axis is time."""


class Physiology:
    """This is a log of one scan's waveforms and navigators, in order of arrival."""

    def __init__(self) -> None:
        self._pieces: list[_Piece] = []

    def add_waveform(self, waveform: Waveform, order: int) -> None:
        head, values = waveform.head, waveform.data.T.astype(np.float32)
        kind, step_s = WAVEFORM_KINDS.get(int(head["waveform_id"])), 1e-6 * float(head["sample_time_us"])
        if kind and values.size and 0 <= step_s < np.inf:
            self._pieces.append(_Piece(kind, order, int(head["time_stamp"]), step_s, 0, values))

    def add_navigators(self, readouts: Readouts, orders: np.ndarray) -> None:
        """Keep those among `readouts`; `orders` tells for each how many image readouts came before it."""
        heads = readouts.heads
        wanted = flagged(heads, Flag.NAVIGATOR | Flag.RT_FEEDBACK) & ~flagged(heads, Flag.DUMMY | Flag.NOISE)
        for row in np.flatnonzero(wanted):
            values = readouts.data[row : row + 1, :, kept_samples(heads[row], readouts.data.shape[2])].copy()
            if values.size and np.isfinite(values).all():
                stamp, slice_ = int(heads["acquisition_time_stamp"][row]), int(counter(heads[row], "slice"))
                self._pieces.append(_Piece("navigator", int(orders[row]), stamp, 0, slice_, values))

    def traces(self, after: int, until: float, began: int, slice_: int, clock: Clock) -> tuple[Trace, ...]:
        """Join what came between two image readouts into one trace of each kind and shape.

        An image takes no navigator from before the readout with which it `began`, and none of another slice
        if its own slice has some.
        """
        start, stop = (
            bisect_right(self._pieces, end, key=lambda piece: piece.order) for end in (after, until)
        )
        pieces = self._pieces[start:stop]
        own = any(piece.kind == "navigator" and piece.slice == slice_ for piece in pieces)
        groups: dict[tuple, list[_Piece]] = {}
        for piece in pieces:
            if piece.kind != "navigator" or (piece.order >= began and (piece.slice == slice_ or not own)):
                groups.setdefault((piece.kind, piece.values.shape[1:]), []).append(piece)
        return tuple(_joined(group, clock) for group in groups.values())


def _joined(pieces: list[_Piece], clock: Clock) -> Trace:
    seconds = [
        clock.seconds(np.array(piece.stamp), np.array(piece.order))
        + piece.step_s * np.arange(len(piece.values))
        for piece in pieces
    ]
    return Trace(pieces[0].kind, np.concatenate(seconds), np.concatenate([piece.values for piece in pieces]))
