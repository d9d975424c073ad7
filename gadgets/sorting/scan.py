"""One scan goes from readouts, as the producer wrote them, to shots."""

from collections.abc import Iterator
from contextlib import closing
from dataclasses import replace

import numpy as np

from mocostream.core import limits
from mocostream.core.errors import Refusal
from mocostream.gadgets.messages import Header, LateReadouts, Message, Noise, Notice, Readouts
from mocostream.gadgets.mrd.waveforms import Waveform
from mocostream.gadgets.sorting.angles import ReadoutAngles
from mocostream.gadgets.sorting.blade_sorter import BladeSorter
from mocostream.gadgets.sorting.continuous_sorter import ContinuousSorter
from mocostream.gadgets.sorting.conventions import Conventions
from mocostream.gadgets.sorting.encoding import HeaderEncoding, read_encoding
from mocostream.gadgets.sorting.journal import Journal
from mocostream.gadgets.sorting.layout import Layout, LayoutFinder
from mocostream.gadgets.sorting.physiology import Physiology
from mocostream.gadgets.sorting.receiver import Receiver
from mocostream.gadgets.sorting.screening import Lines, calibration_only, image_data, screen
from mocostream.gadgets.sorting.sorter import DAMAGE, Sorter
from mocostream.gadgets.sorting.state_sorter import StateSorter


class ScanSorter:
    """Each encoding is held back until its layout is clear, and sorted from then on."""

    def __init__(self, header: Header, conventions: Conventions) -> None:
        self.sorters: dict[int, Sorter] = {}
        self.colouring: np.ndarray | None = None
        """It is set if the readouts were whitened."""
        self._header, self._conventions = header, conventions.completed_from(header)
        self._continuous = conventions.shot == "continuous"
        self._encodings: dict[int, HeaderEncoding] = {}
        self._channels: np.ndarray | None = None
        self._angles: dict[int, ReadoutAngles] = {}
        self._finders: dict[int, LayoutFinder] = {}
        self._damaged: dict[int, list[np.ndarray]] = {}
        self._receiver: Receiver | None = None
        self._physiology, self._journal = Physiology(), Journal()
        if header.rereadable or conventions.wait_for_end or self._continuous:
            self._journal.close()
        self._count = 0
        self._first_stamp: int | None = None
        self._told_late = False

    def sort(self, stream: Iterator[Message]) -> Iterator[Message]:
        """Give what follows the header, with shots in place of readouts."""
        with closing(self._journal):
            for message in stream:
                if isinstance(message, Readouts):
                    yield from self._add(message)
                elif isinstance(message, Noise):
                    self.colouring = message.colouring
                elif not isinstance(message, Waveform):
                    yield message
                elif self._continuous:
                    self._physiology.add_waveform(message, self._count)
            yield from self._finish()

    def _add(self, readouts: Readouts) -> Iterator[Message]:
        if self._continuous:
            self._physiology.add_navigators(
                readouts, self._count + image_data(readouts, self._header).cumsum()
            )
        for part in screen(readouts, self._header, self._count):
            self._count += len(part)
            if isinstance(part, Lines):
                yield from self._add_lines(part)
            elif (index := int(part["encoding_space_ref"][0])) in self.sorters:
                self.sorters[index].note_damaged(part)
            else:
                self._damaged.setdefault(index, []).append(part)
        if self._header.rereadable and not self._told_late and any(s.late for s in self.sorters.values()):
            self._told_late = True
            yield LateReadouts("readouts came after the header's limits or the flags had ended their image")

    def _finish(self) -> Iterator[Message]:
        for index, finder in list(self._finders.items()):
            if layout := finder.finish():
                yield from self._start_sorting(index, layout)
        if not self.sorters:
            raise Refusal(
                "the scan has no usable imaging readouts" + f": all have {DAMAGE}" * bool(self._damaged)
            )
        for index, sorter in sorted(self.sorters.items()):
            yield from sorter.finish()
            if sorter.late:
                yield from self._sort_again(index, sorter)

    def _sort_again(self, index: int, first: Sorter) -> Iterator[Message]:
        """Send anew the images that left before all their readouts had come."""
        text = (
            f"{first.late.total()} readouts came after limits or flags had ended their image "
            f"({min(first.late)}{' and others' * (len(first.late) > 1)})"
        )
        if not self._journal.whole:
            yield LateReadouts(
                f"{text}, and no copy of the earlier ones was kept: set accumulate_shots.wait_for_end=true"
            )
            return
        yield Notice(f"{text}; an image from all the data replaces the first")
        patient = self._conventions.model_copy(update={"wait_for_end": True})
        sorter = self._sorter(
            index, replace(first.layout, positions=replace(first.layout.positions, conventions=patient))
        )
        sorter.only, sorter.damaged = set(first.late), first.damaged
        for lines in self._journal.read(index):
            yield from sorter.add(lines)
        yield from sorter.finish()

    def _add_lines(self, lines: Lines) -> Iterator[Message]:
        index, coils = int(lines.heads["encoding_space_ref"][0]), lines.data.shape[1]
        self._receiver = self._receiver or Receiver(
            coils, self.colouring, self._conventions.fourier_sign == 1
        )
        if coils != len(self._receiver.colouring):
            raise Refusal(f"imaging readouts change from {len(self._receiver.colouring)} to {coils} coils")
        if index not in self._angles:
            if len(self._angles) >= limits.ENCODINGS:
                raise Refusal(f"the scan has more than {limits.ENCODINGS} encodings")
            encoding = read_encoding(self._header, index, self._conventions)
            self._encodings[index] = encoding
            self._angles[index] = ReadoutAngles(encoding, self._conventions)
            self._finders[index] = LayoutFinder(encoding, self._conventions)
        if self._first_stamp is None and len(imaging := lines.heads[~calibration_only(lines.heads)]):
            self._first_stamp = int(imaging["acquisition_time_stamp"][0])
        self._encodings[index].move_weightings(lines.heads)
        self._check_channels(lines.heads)
        self._angles[index].annotate(lines)
        self._journal.add(index, lines)
        if index in self.sorters:
            yield from self.sorters[index].add(lines)
        elif layout := self._finders[index].add(lines):
            yield from self._start_sorting(index, layout)

    def _check_channels(self, heads: np.ndarray) -> None:
        masks = heads["channel_mask"][heads["channel_mask"].any(1)]
        if self._channels is None and len(masks):
            self._channels = masks[0]
        if len(masks) and (masks != self._channels).any():
            raise Refusal("imaging readouts change their channel_mask, so their channels are different coils")

    def _sorter(self, index: int, layout: Layout) -> Sorter:
        assert self._receiver
        if self._continuous:
            return ContinuousSorter(layout, self._angles[index], self._receiver, self._physiology)
        return (BladeSorter if layout.raster else StateSorter)(layout, self._angles[index], self._receiver)

    def _start_sorting(self, index: int, layout: Layout) -> Iterator[Message]:
        assert self._first_stamp is not None
        layout = replace(layout, clock=replace(layout.clock, origin=self._first_stamp))
        sorter = self.sorters[index] = self._sorter(index, layout)
        for heads in self._damaged.pop(index, []):
            sorter.note_damaged(heads)
        held = self._finders.pop(index).held[::-1]
        while held:
            yield from sorter.add(held.pop())
