"""The readouts of any trajectory are gathered into one shot for each image, or for each motion state."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from math import prod

import numpy as np

from mocostream.core import limits
from mocostream.core.errors import Refusal
from mocostream.gadgets.messages import Key, Message, Notice
from mocostream.gadgets.mrd.records import LINE, PARTITION, Flag, counter, flagged
from mocostream.gadgets.sorting.angles import ReadoutAngles
from mocostream.gadgets.sorting.layout import Layout
from mocostream.gadgets.sorting.proportion import check_proportion
from mocostream.gadgets.sorting.receiver import Receiver
from mocostream.gadgets.sorting.repeats import combine_averages
from mocostream.gadgets.sorting.samples import DraftShot
from mocostream.gadgets.sorting.screening import Lines
from mocostream.gadgets.sorting.sorter import OpenImage, Sorter
from mocostream.gadgets.sorting.stacking import Row, rows_of, stack_rows

ELLIPSE_SHARE = 0.75
"""Elliptical scanning measures pi / 4 of the lines and partitions."""


@dataclass(kw_only=True)
class _Image(OpenImage):
    states: dict[int, list[Row]] = field(default_factory=dict)
    places: set[tuple[int, ...]] = field(default_factory=set)
    """These are the distinct counters of its image data: line, partition, average, state and segment."""
    partition: int | None = None
    last_flags: int = 0
    readouts: int = 0
    longest: int = 0
    """The longest readout has this many bytes, and the others will be padded to it."""


class StateSorter(Sorter[_Image]):
    def __init__(self, layout: Layout, angles: ReadoutAngles, receiver: Receiver) -> None:
        self._by_state = layout.positions.conventions.shot == "state"
        super().__init__(layout, angles, receiver, ("phase",) if self._by_state else ())
        self._cartesian = layout.kind == "Cartesian"
        self._counted = np.array([True, True, True, self._by_state, not self._cartesian])
        self._names = (LINE, PARTITION, "average", "phase", "segment")
        sizes = np.where(self._counted, [self._encoding.limit(name).size for name in self._names], 1)
        self._passes, self._promised = int(sizes[2] * sizes[3]), prod(sizes.tolist())
        self._has_states = False
        self._limits_hold = sizes[0] > 1 and (sizes[3] > 1 or not self._by_state)

    def add(self, lines: Lines) -> Iterator[Message]:
        (lines, rows), encoding = rows_of(lines, self.layout), self._encoding
        heads = lines.heads
        places = np.stack([counter(heads, name) for name in self._names], -1) * self._counted
        within = (places <= [encoding.limit(name).last for name in self._names]).all(1)
        columns = zip(
            self._keys(heads),
            rows,
            map(tuple, places.tolist()),
            within.tolist(),
            flagged(heads, Flag.LAST_IN_SLICE).tolist(),
            self._poses(heads),
            strict=True,
        )
        for index, (key, row, place, inside, last, pose) in enumerate(columns):
            if image := self._image(key, lines, index, pose):
                image.states.setdefault(place[3], []).append(row)
                image.readouts, image.longest = image.readouts + 1, max(image.longest, row.data.nbytes)
                if image.readouts * image.longest > limits.IMAGE_BYTES:
                    raise Refusal(f"{key} has more than {limits.IMAGE_BYTES >> 30} GB of raw data")
                if row.imaging:
                    if self._cartesian and encoding.axes == 2 and place[1] != image.partition:
                        self._note_partition(image, place[1])
                    self._limits_hold &= inside
                    image.places.add(place)
                    image.last_flags += last
                    if self._limits_hold and self._may_end_early and self._complete(image, last):
                        yield from self._end(image)

    def _begin(self, key: Key, head: np.ndarray) -> _Image:
        return _Image(key=key, head=head)

    def _note_partition(self, image: _Image, partition: int) -> None:
        if image.partition is not None:
            raise Refusal(
                f"{PARTITION} counts partitions in {image.key}, but the header's encodedSpace is 2D"
            )
        image.partition = partition

    def _complete(self, image: _Image, flagged_last: bool) -> bool:
        """Every promised readout has come or, with acceleration, enough of them and the flag."""
        enough = len(image.places) >= self._promised // prod(self._encoding.acceleration)
        return len(image.places) == self._promised or (
            enough and flagged_last and image.last_flags == self._passes
        )

    def _flush(self, image: _Image) -> Iterator[Message]:
        references = [row for rows in image.states.values() for row in rows if not row.imaging]
        states = [[row for row in image.states[state] if row.imaging] for state in sorted(image.states)]
        states = [rows for rows in states if rows]
        if not states:
            return
        if len(states) > limits.SHOTS:
            raise Refusal(f"{image.key} has more than {limits.SHOTS} shots")
        states[0] += references
        stacks = [stack_rows(rows, self._cartesian) for rows in states]
        if not any(_has_centre(samples, self._encoding.recon.fov) for samples in stacks):
            return
        self._has_states |= len(stacks) > 1
        if self._by_state and not self._has_states:
            raise Refusal(
                f"{image.key} has only one motion state, one value of the counter phase, and this chain "
                "needs two or more: use the chain free_breathing for a continuous scan, or sense for a "
                "still one"
            )
        yield from self._condition(image, stacks)
        grid = self._grid_of(stacks, states[0])
        check_proportion(grid, self._encoding.output, sum(samples.measured.size for samples in stacks))
        for samples, rows in zip(stacks, states, strict=True):
            averages = np.array([row.average for row in rows])
            combine_averages(image.key, self._encoding, samples, averages, self._cartesian)
        for samples in stacks:
            yield from self._shot(image, grid, len(stacks), samples)
        promised = self._encoding.limit("phase").size
        if self._by_state and len(stacks) < promised:
            yield Notice(f"only {len(stacks)} of {promised} motion states came", image.key)
        if not self._by_state and (missing := self._missing(image)):
            yield Notice(f"{missing} line(s) that the header promises are missing", image.key)

    def _missing(self, image: _Image) -> int:
        """Count the missing lines among those that acceleration leaves."""
        encoding, places = self._encoding, np.array(list(image.places))
        limit = encoding.limit(LINE)
        if not (limit.holds(places[:, 0]) and np.ptp(places[:, 0])):
            return 0
        if not self._cartesian:  # a limit that repeats the matrix is a placeholder
            spokes = limit.size * encoding.limit(PARTITION).size // prod(encoding.acceleration)
            return max(0, spokes - len(places)) if limit.size != encoding.encoded.matrix[1] else 0
        wanted = self._promised // prod(encoding.acceleration)
        if encoding.axes == 3:
            return wanted - len(places) if len(places) < ELLIPSE_SHARE * wanted else 0
        skip = encoding.acceleration[0]
        lattice = np.bincount(places[:, 0] % skip).argmax()
        promised = np.count_nonzero(np.arange(limit.first, limit.last + 1) % skip == lattice) * self._passes
        return max(0, int(promised - (places[:, 0] % skip == lattice).sum()))


def _has_centre(samples: DraftShot, fov: np.ndarray) -> bool:
    """Tell whether any sample lies where the image's contrast is decided, within 3.5 steps of k = 0."""
    near = samples.measured > 0
    for axis in range(samples.k.shape[-1]):
        near &= abs(samples.k[..., axis]) < 3.5 / float(fov[axis])
    return bool(near.any())
