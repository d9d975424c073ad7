"""A continuous scan goes on in chunks of readouts, in order of time, while it runs."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace

import numpy as np

from mocostream.core import limits
from mocostream.core.errors import Refusal
from mocostream.gadgets.messages import Key, Message
from mocostream.gadgets.mrd.records import PARTITION
from mocostream.gadgets.sorting.angles import ReadoutAngles
from mocostream.gadgets.sorting.layout import Layout
from mocostream.gadgets.sorting.physiology import Physiology
from mocostream.gadgets.sorting.proportion import check_proportion
from mocostream.gadgets.sorting.receiver import Receiver
from mocostream.gadgets.sorting.screening import Lines
from mocostream.gadgets.sorting.sorter import OpenImage, Sorter
from mocostream.gadgets.sorting.stacking import Row, rows_of, stack_rows

CHUNK_READOUTS = 256
"""This is about a second of a gradient-echo scan."""
CHUNK_ANGLES = 8
"""A chunk of a stack of stars has this many angles or more, because the first shows the body's extent."""


@dataclass(kw_only=True)
class _Image(OpenImage):
    rows: list[Row] = field(default_factory=list)
    began: int = -1
    sent_until: int = -1
    """Both are readouts' numbers in order of arrival."""
    nbytes: int = 0


class ContinuousSorter(Sorter[_Image]):
    """Counters of time (`repetition`, `phase`, `average`) split no image, and only the scan ends one."""

    def __init__(self, layout: Layout, angles: ReadoutAngles, receiver: Receiver, log: Physiology) -> None:
        encoding = layout.positions.encoding
        layout = replace(
            layout, clock=replace(layout.clock, readout_interval_s=encoding.repetition_s or np.nan)
        )
        super().__init__(layout, angles, receiver, ("repetition", "phase"))
        self._physiology = log
        partitions = encoding.limit(PARTITION).size if layout.kind == "radial" else 1
        self._chunk = partitions * max(CHUNK_ANGLES, CHUNK_READOUTS // partitions)

    def add(self, lines: Lines) -> Iterator[Message]:
        lines, rows = rows_of(lines, self.layout)
        columns = zip(self._keys(lines.heads), rows, self._poses(lines.heads), strict=True)
        for index, (key, row, pose) in enumerate(columns):
            if image := self._image(key, lines, index, pose):
                # A full chunk waits for one more readout, so that a last one is left for the last traces.
                if len(image.rows) >= self._chunk and row.imaging and image.rows[-1].imaging:
                    yield from self._send(image, image.rows[-1].time[1])
                if image.began < 0:
                    image.began = row.time[1]
                image.rows.append(row)

    def _begin(self, key: Key, head: np.ndarray) -> _Image:
        return _Image(key=key, head=head)

    def _flush(self, image: _Image) -> Iterator[Message]:
        if any(row.imaging for row in image.rows):
            yield from self._send(image, np.inf)

    def _send(self, image: _Image, until: float) -> Iterator[Message]:
        rows, image.rows = image.rows, []
        samples = stack_rows(rows, self.layout.kind == "Cartesian")
        image.nbytes += samples.data.nbytes
        if image.nbytes > limits.IMAGE_BYTES:
            raise Refusal(f"{image.key} has more than {limits.IMAGE_BYTES >> 30} GB of raw data")
        yield from self._condition(image, [samples])
        grid = image.view.grid if image.view else self._grid_of([samples], rows)
        if until == np.inf:
            check_proportion(grid, self._encoding.output, image.nbytes // samples.data[:, 0, 0].nbytes)
        clock = self.layout.clock
        traces = self._physiology.traces(image.sent_until, until, image.began, image.key.slice, clock)
        image.sent_until = rows[-1].time[1]
        yield from self._shot(image, grid, None, samples, traces)
