"""One scan, from readouts as the producer wrote them to shots."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from mocostream.core import limits
from mocostream.core.errors import Refusal
from mocostream.gadgets.messages import Header, Message, Noise, Readouts
from mocostream.gadgets.sorting.angles import ReadoutAngles
from mocostream.gadgets.sorting.blade_sorter import BladeSorter
from mocostream.gadgets.sorting.conventions import Conventions
from mocostream.gadgets.sorting.encoding import read_encoding
from mocostream.gadgets.sorting.layout import Layout, LayoutFinder
from mocostream.gadgets.sorting.screening import Lines, calibration_only, screen
from mocostream.gadgets.sorting.sorter import Receiver, Sorter
from mocostream.gadgets.sorting.state_sorter import StateSorter


class ScanSorter:
    """Each encoding is held back until its layout is clear, and sorted from then on."""

    def __init__(self, header: Header, conventions: Conventions) -> None:
        self.sorters: dict[int, Sorter] = {}
        self.colouring: np.ndarray | None = None
        """Set if the readouts were whitened."""
        self._header, self._conventions = header, conventions
        self._angles: dict[int, ReadoutAngles] = {}
        self._finders: dict[int, LayoutFinder] = {}
        self._damaged: dict[int, list[np.ndarray]] = {}
        self._receiver: Receiver | None = None
        self._count = 0
        self._first_stamp: int | None = None

    def sort(self, stream: Iterator[Message]) -> Iterator[Message]:
        """What follows the header, with shots in place of readouts."""
        for message in stream:
            if isinstance(message, Readouts):
                yield from self._add(message)
            elif isinstance(message, Noise):
                self.colouring = message.colouring
            else:
                yield message
        yield from self._finish()

    def _add(self, readouts: Readouts) -> Iterator[Message]:
        for part in screen(readouts, self._header, self._count):
            self._count += len(part)
            if isinstance(part, Lines):
                yield from self._add_lines(part)
            elif (index := int(part["encoding_space_ref"][0])) in self.sorters:
                self.sorters[index].note_damaged(part)
            else:
                self._damaged.setdefault(index, []).append(part)

    def _finish(self) -> Iterator[Message]:
        for index, finder in list(self._finders.items()):
            if layout := finder.finish():
                yield from self._start_sorting(index, layout)
        if not self.sorters:
            damaged = ": all have no samples, only zeros or values that are not numbers" * bool(self._damaged)
            raise Refusal(f"the scan has no usable imaging readouts{damaged}")
        for index in sorted(self.sorters):
            yield from self.sorters[index].finish()

    def _add_lines(self, lines: Lines) -> Iterator[Message]:
        index, coils = int(lines.heads["encoding_space_ref"][0]), lines.data.shape[1]
        self._receiver = self._receiver or self._first_receiver(lines.data[0])
        if coils != len(self._receiver.colouring):
            raise Refusal(f"imaging readouts change from {len(self._receiver.colouring)} to {coils} coils")
        if index not in self._angles:
            if len(self._angles) >= limits.ENCODINGS:
                raise Refusal(f"the scan has more than {limits.ENCODINGS} encodings")
            encoding = read_encoding(self._header, index)
            self._angles[index] = ReadoutAngles(encoding, self._conventions)
            self._finders[index] = LayoutFinder(encoding, self._conventions)
        if self._first_stamp is None and len(imaging := lines.heads[~calibration_only(lines.heads)]):
            self._first_stamp = int(imaging["acquisition_time_stamp"][0])
        self._angles[index].annotate(lines)
        if index in self.sorters:
            yield from self.sorters[index].add(lines)
        elif layout := self._finders[index].add(lines):
            yield from self._start_sorting(index, layout)

    def _first_receiver(self, readout: np.ndarray) -> Receiver:
        if self.colouring is not None:
            return Receiver(self.colouring, 1, whitened=True)
        gain = 2.0 ** -np.clip(np.frexp(abs(readout).max())[1], -100, 100)
        return Receiver(np.eye(len(readout), dtype=np.complex64) / float(gain), float(gain), whitened=False)

    def _start_sorting(self, index: int, layout: Layout) -> Iterator[Message]:
        assert self._receiver and self._first_stamp is not None
        layout = replace(layout, clock=replace(layout.clock, origin=self._first_stamp))
        kind = BladeSorter if layout.raster else StateSorter
        sorter = self.sorters[index] = kind(layout, self._angles[index], self._receiver)
        for heads in self._damaged.pop(index, []):
            sorter.note_damaged(heads)
        held = self._finders.pop(index).held[::-1]
        while held:
            yield from sorter.add(held.pop())
