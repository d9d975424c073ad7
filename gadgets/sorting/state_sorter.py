"""Gathering the readouts of any trajectory into one shot for each image, or for each motion state."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from math import prod

import numpy as np

from mocostream.core import limits
from mocostream.core.arrays import energy
from mocostream.core.errors import Refusal
from mocostream.core.grid import Grid
from mocostream.gadgets.messages import Key, Message, Notice
from mocostream.gadgets.mrd.records import LINE, PARTITION, Flag, counter, flagged
from mocostream.gadgets.sorting.angles import ReadoutAngles
from mocostream.gadgets.sorting.encoding import checked_grid
from mocostream.gadgets.sorting.layout import Layout, like_imaging
from mocostream.gadgets.sorting.screening import Lines, calibration_only
from mocostream.gadgets.sorting.sorter import OpenImage, Receiver, Sorter
from mocostream.gadgets.sorting.units import full_length

Row = tuple[np.ndarray, np.ndarray, bool, tuple[int, int]]
"""A readout's (coil, sample) data, its (sample, axis) k, whether it is image data, its stamp and order."""


@dataclass(kw_only=True)
class _Image(OpenImage):
    states: dict[int, list[Row]] = field(default_factory=dict)
    places: set[tuple[int, ...]] = field(default_factory=set)
    """The distinct counters of its image data: line, partition, average, state and segment."""
    last_flags: int = 0
    readouts: int = 0
    longest: int = 0
    """In bytes; the others will be padded to it."""


class StateSorter(Sorter[_Image]):
    def __init__(self, layout: Layout, angles: ReadoutAngles, receiver: Receiver) -> None:
        self._by_state = layout.positions.conventions.shot == "state"
        super().__init__(layout, angles, receiver, ("phase",) if self._by_state else ())
        self._cartesian = layout.kind == "Cartesian"
        self._counted = np.array([True, True, True, self._by_state, not self._cartesian])
        self._names = (LINE, PARTITION, "average", "phase", "segment")
        sizes = np.where(self._counted, [self._encoding.limit(name).size for name in self._names], 1)
        self._passes, self._promised = int(sizes[2] * sizes[3]), prod(sizes.tolist())
        self._limits_hold = sizes[0] > 1 and not self._conventions.wait_for_end

    def add(self, lines: Lines) -> Iterator[Message]:
        layout, encoding = self.layout, self._encoding
        if (lines.paths["stored"] != layout.stored).any():
            if not calibration_only(lines.heads)[lines.paths["stored"] != layout.stored].all():
                raise Refusal("some readouts have a trajectory and others have none")
            lines = lines[lines.paths["stored"] == layout.stored]
            if not len(lines):
                return
        heads = lines.heads
        imaging = like_imaging(heads, lines.paths, layout.samples, layout.stored, encoding)
        places = np.stack([counter(heads, name) for name in self._names], -1) * self._counted
        within = (places <= [encoding.limit(name).last for name in self._names]).all(1)
        times = zip(heads["acquisition_time_stamp"].tolist(), lines.paths["order"].tolist(), strict=True)
        columns = zip(
            self._keys(heads),
            zip(lines.data, layout.positions.k(lines), imaging.tolist(), times, strict=True),
            map(tuple, places.tolist()),
            within.tolist(),
            flagged(heads, Flag.LAST_IN_SLICE).tolist(),
            heads["position"].tolist(),
            strict=True,
        )
        for index, (key, row, place, inside, last, position) in enumerate(columns):
            if image := self._image(key, lines, index, position):
                image.states.setdefault(place[3], []).append(row)
                image.readouts, image.longest = image.readouts + 1, max(image.longest, row[0].nbytes)
                if image.readouts * image.longest > limits.IMAGE_BYTES:
                    raise Refusal(f"{key} has more than {limits.IMAGE_BYTES >> 30} GB of raw data")
                if row[2]:
                    self._limits_hold &= inside
                    image.places.add(place)
                    image.last_flags += last
                    if self._limits_hold and self._complete(image, last):
                        yield from self._end(image)

    def _begin(self, key: Key, head: np.ndarray) -> _Image:
        return _Image(key=key, head=head, position=head["position"].tolist())

    def _complete(self, image: _Image, flagged_last: bool) -> bool:
        """Every promised readout has come or, with acceleration, enough of them and the flag."""
        enough = len(image.places) >= self._promised // prod(self._encoding.acceleration)
        return len(image.places) == self._promised or (
            enough and flagged_last and image.last_flags == self._passes
        )

    def _flush(self, image: _Image) -> Iterator[Message]:
        references = [row for rows in image.states.values() for row in rows if not row[2]]
        states = [[row for row in image.states[state] if row[2]] for state in sorted(image.states)]
        states = [rows for rows in states if rows]
        if not states:
            return
        states[0] += references
        stacks = [_stacked(rows, self._cartesian) for rows in states]
        if not any(_has_centre(k[measured > 0], self._encoding.recon.fov) for _, k, measured in stacks):
            return
        grid = self._grid([k for _, k, _ in stacks], states[0][0][1], stacks[0][0])
        for arrays, rows in zip(stacks, states, strict=True):
            yield from self._shots(image, grid, len(stacks), arrays, np.array([row[3] for row in rows]))
        promised = self._encoding.limit("phase").size
        if self._by_state and len(stacks) < promised:
            yield Notice(f"only {len(stacks)} of {promised} motion states came", image.key)
        if not self._by_state and (missing := self._missing(image)):
            yield Notice(f"{missing} line(s) that the header promises are missing", image.key)

    def _missing(self, image: _Image) -> int:
        """Of the lines that acceleration leaves; in 3D the corners of k-space are often left out too."""
        encoding, places = self._encoding, np.array(list(image.places))
        limit = encoding.limit(LINE)
        if not (limit.holds(places[:, 0]) and np.ptp(places[:, 0])):
            return 0
        if not self._cartesian:  # a limit that repeats the matrix is a placeholder
            spokes = limit.size * encoding.limit(PARTITION).size // prod(encoding.acceleration)
            return max(0, spokes - len(places)) if limit.size != encoding.encoded.matrix[1] else 0
        wanted = self._promised // prod(encoding.acceleration)
        if encoding.axes == 3:
            return wanted - len(places) if len(places) < 0.75 * wanted else 0
        skip = encoding.acceleration[0]
        lattice = np.bincount(places[:, 0] % skip).argmax()
        promised = np.count_nonzero(np.arange(limit.first, limit.last + 1) % skip == lattice) * self._passes
        return max(0, int(promised - (places[:, 0] % skip == lattice).sum()))

    def _grid(self, ks: list[np.ndarray], readout: np.ndarray, data: np.ndarray) -> Grid:
        """At the resolution of the samples, over the field of view that they encode without aliasing."""
        encoding, axes = self._encoding, self._encoding.axes
        low = np.min([k.min((0, 1)) for k in ks], 0)
        high = np.max([k.max((0, 1)) for k in ks], 0)
        fov, matrix = encoding.encoded.fov[:axes].copy(), encoding.encoded.matrix[:axes].copy()
        encoding.check_reach(np.maximum(-low, high).max())
        if self._cartesian and abs(readout[-1, 1] - readout[0, 1]) < 1e-6:
            fov[0], matrix[0] = (len(readout) - 1) / abs(readout[-1, 0] - readout[0, 0]), 0
            matrix = np.maximum(
                matrix, [full_length(*ends) for ends in zip(low * fov, high * fov, strict=True)]
            )
            kept = min(matrix[0], round(matrix[0] * encoding.recon.fov[0] / fov[0]))
            fov[0], matrix[0] = fov[0] * kept / matrix[0], kept
            return checked_grid(
                matrix,
                np.where(np.isclose(fov, encoding.recon.fov[:axes], 1e-4), encoding.recon.fov[:axes], fov),
            )
        pixel = fov / matrix
        pixel[:2] = pixel[:2].min()
        fov[:2] = encoding.recon.fov[:2].max()
        seen = 1 / max(np.median(np.linalg.norm(np.diff(readout, axis=0), axis=1)), 1e-9)
        if self.layout.kind == "radial" and seen > 1.1 * fov[0]:  # tissue beyond the grid would streak
            wanted = seen * _occupied_share(data * self._receiver.gain) / fov[0]
            fov[:2] *= np.clip(np.ceil(4 * wanted) / 4, 1, min(2, seen / fov[0]))
        return checked_grid(fov / pixel, fov)


def _has_centre(k: np.ndarray, fov: np.ndarray) -> bool:
    """Whether any of the points (point, axis) lies where the image's contrast is decided."""
    return bool((abs(k) < 3.5 / fov[: k.shape[1]]).all(1).any())


def _occupied_share(data: np.ndarray) -> float:
    """The share of the field of view of spokes (coil, line, sample), about its centre, that holds tissue."""
    spokes = data[:, :: max(1, data.shape[1] // 64)]
    profile = energy(np.fft.ifft(spokes * np.hanning(data.shape[2])), (0, 1))
    occupied = profile > 2 * np.quantile(profile, 0.1) + 1e-3 * profile.max()
    return float(2 * abs(np.fft.fftfreq(len(profile)))[occupied].max()) if occupied.any() else 1.0


def _stacked(rows: list[Row], cartesian: bool) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Data, k and measured of readouts. Short ones are padded; separate calibration counts as unmeasured."""
    if cartesian:
        rows = [
            (row[0][:, ::-1], row[1][::-1], *row[2:]) if row[1][0, 0] > row[1][-1, 0] else row for row in rows
        ]
    longest = max((k for _, k, *_ in rows), key=len)
    data = np.zeros((len(rows[0][0]), len(rows), len(longest)), np.complex64)
    k = np.zeros((len(rows), *longest.shape), np.float32)
    measured = np.zeros(k.shape[:2], np.float32)
    for index, (samples, points, imaging, _) in enumerate(rows):
        spare, start = len(longest) - len(points), 0
        if cartesian and spare:  # on the raster of the others, so that all can be cropped alike
            start = int(abs(longest[: spare + 1, 0] - points[0, 0]).argmin())
            k[index] = longest - longest[start] + points[0]
        place = slice(start, start + len(points))
        data[:, index, place], k[index, place], measured[index, place] = samples, points, imaging
    return data, k, measured
