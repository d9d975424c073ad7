"""Lines are gathered into blades, and each is sent as soon as it is known to be complete."""

from bisect import bisect_left
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from math import prod

import numpy as np

from mocostream.core import limits
from mocostream.core.errors import Refusal
from mocostream.gadgets.messages import Key, Message, Notice
from mocostream.gadgets.mrd.records import Flag, counter, flagged
from mocostream.gadgets.sorting.angles import PARALLEL, ReadoutAngles
from mocostream.gadgets.sorting.blade_lines import BladeLine
from mocostream.gadgets.sorting.counting import IMAGE_COUNTERS
from mocostream.gadgets.sorting.layout import Layout, like_imaging, straight_lines
from mocostream.gadgets.sorting.proportion import check_proportion
from mocostream.gadgets.sorting.receiver import Receiver
from mocostream.gadgets.sorting.repeats import check_repeats
from mocostream.gadgets.sorting.screening import Lines
from mocostream.gadgets.sorting.sorter import OpenImage, Sorter

WEDGE = 2.2
"""At the edge of k-space a blade spans 2 x width / length radians. A tenth more is still no wedge."""
EVEN = 1.05
"""Gaps between blades that are meant to be equal differ by less than this factor."""
GOLDEN_RATIO = (1 + 5**0.5) / 2


@dataclass
class _Blade:
    back: complex
    """It turns the blade's forward direction onto +x."""
    average: int
    began: int
    latest: int = 0
    """Both count the readouts of the encoding."""
    flagged_last: bool = False
    lines: list[BladeLine] = field(default_factory=list)
    places: list[float] = field(default_factory=list)
    """The lines lie this many steps from k = 0, in ascending order."""


@dataclass(kw_only=True)
class _Image(OpenImage):
    began: int
    latest: int = 0
    waiting: list[_Blade] = field(default_factory=list)
    directions: dict[int, complex] = field(default_factory=dict)
    """There is one for each value of a counter that was taken out of the key."""
    angles: list[float] = field(default_factory=list)
    energies: dict[tuple[int, int], float] = field(default_factory=dict)
    """The first blade of each average and direction had this energy."""
    repeats: list[float] = field(default_factory=list)
    """Later ones had this many times as much."""
    closed: int = 0
    averages: Counter[int] = field(default_factory=Counter)
    last_flags: int = 0
    lost_lines: int = 0
    dropped: int = 0


def _across(line: BladeLine, heading: float) -> float:
    """Find how far left of k = 0 a line passes, looking along its blade, or against it if `heading` < 0."""
    distance = (line.first * abs(line.step) / line.step).imag
    return -distance if line.reversed != (heading < 0) else distance


class BladeSorter(Sorter[_Image]):
    def __init__(self, layout: Layout, angles: ReadoutAngles, receiver: Receiver) -> None:
        assert layout.raster and layout.counting
        super().__init__(layout, angles, receiver, layout.counting.counters)
        self._raster, self._counting = layout.raster, layout.counting
        self._grid = self._raster.image_grid(self._encoding)
        # The fewest blades that give an image are three.
        check_proportion(self._grid, self._encoding.output, 3 * prod(self._raster.grid.shape))
        self._borrowed = [name for name in self._counting.counters if name in IMAGE_COUNTERS]
        self._clock = 0
        self._interleaved = False
        """Once the scan has returned to a blade after beginning another, silence proves nothing."""

    def add(self, lines: Lines) -> Iterator[Message]:
        layout = self.layout
        if flagged(lines.heads, Flag.CALIBRATION).any():
            lines = lines[
                like_imaging(lines.heads, lines.paths, layout.samples, layout.stored, self._encoding)
            ]
            if not len(lines):
                return
        if not (lines.paths["straight"] & (lines.paths["stored"] == layout.stored)).all():
            raise Refusal("some readouts of the blades lack their trajectory, or are not straight")
        heads = lines.heads
        columns = zip(
            self._keys(heads),
            straight_lines(lines, layout.positions),
            counter(heads, "average").tolist(),
            flagged(heads, Flag.LAST_IN_SLICE).tolist(),
            self._poses(heads),
            strict=True,
        )
        for row, (key, line, average, last, pose) in enumerate(columns):
            self._clock += 1
            if line.calibration and key in self._ended:
                continue
            if image := self._image(key, lines, row, pose):
                blade = self._file(image, line, average)
                blade.latest = image.latest = self._clock
                blade.flagged_last |= last
                if self._borrowed and blade.began == self._clock:
                    self._check_counter(image, blade, int(counter(heads[row], self._borrowed[0])))
                if len(blade.lines) == self._raster.lines and not self._conventions.wait_for_end:
                    yield from self._release(image, blade)

    def _begin(self, key: Key, head: np.ndarray) -> _Image:
        return _Image(key=key, head=head, began=self._clock)

    def _file(self, image: _Image, line: BladeLine, average: int) -> _Blade:
        """Put a line into the oldest waiting blade that lacks it, or into a new one."""
        fov, tolerance = self._raster.grid.fov_mm[0], PARALLEL * abs(line.step)
        step = -line.step if line.reversed else line.step
        for blade in image.waiting:
            turned = step * blade.back
            opposite = turned.real < 0 and self._counting.signed
            if blade.average == average and abs(turned.imag) < tolerance and not opposite:
                place = _across(line, turned.real) * fov
                index = bisect_left(blade.places, place - 0.5)
                taken = index < len(blade.places) and blade.places[index] < place + 0.5
                if not taken or (blade.lines[index].calibration and not line.calibration):
                    blade.lines[index : index + taken], blade.places[index : index + taken] = [line], [place]
                    newest = image.waiting[-1]
                    self._interleaved |= newest.began > blade.latest and newest.average == average
                    return blade
                if line.calibration:
                    return blade
        if len(image.waiting) >= limits.SHOTS:
            raise Refusal(f"{image.key} has more than {limits.SHOTS} shots")
        image.waiting.append(
            _Blade(abs(step) / step, average, self._clock, lines=[line], places=[_across(line, 1) * fov])
        )
        return image.waiting[-1]

    def _check_counter(self, image: _Image, blade: _Blade, value: int) -> None:
        turn = blade.back / image.directions.setdefault(value, blade.back)
        if abs(turn.imag) > PARALLEL and self._conventions.blade_counter == "auto":
            raise Refusal(
                f"{self._borrowed[0]} seemed to count the blades, but one value of it has several: "
                "set accumulate_shots.blade_counter"
            )

    def _release(self, image: _Image, complete: _Blade) -> Iterator[Message]:
        """Send blades in order, giving up lost lines once a whole blade has come since."""
        flagged_last = False
        while image.waiting:
            blade = image.waiting[0]
            if len(blade.lines) < self._raster.lines and (self._interleaved or blade.latest > complete.began):
                return
            flagged_last = blade.flagged_last
            yield from self._send(image, image.waiting.pop(0))
        expected, averages = self._counting.expected, self._counting.averages
        if expected:
            done = image.closed >= expected
        else:  # a flag that comes with every blade, or every few, says nothing about the image
            even = len(image.averages) >= averages and len(set(image.averages.values())) == 1
            done = flagged_last and even and image.last_flags <= len(image.averages) and self._covered(image)
        if not self._may_end_early:
            return
        if done:
            yield from self._end(image)
        for other in list(self._open.values()):
            if other.latest < image.began and not self._interleaved and self._overtaken(other, image, done):
                yield from self._end(other)

    def _overtaken(self, earlier: _Image, later: _Image, later_is_done: bool) -> bool:
        """An image has had all its blades if another has had as many after its last line."""
        begun = earlier.closed + len(earlier.waiting)
        if self._counting.expected:
            return later_is_done and begun >= self._counting.expected
        return self._counting.averages == 1 and later.closed >= begun and self._covered(earlier)

    def _gaps(self, image: _Image) -> np.ndarray:
        """Give the angles between neighbouring directions of its blades, in ascending order."""
        angles = np.sort(np.array(image.angles or [0]) % np.pi)
        gaps = np.sort(np.diff(angles, append=angles[0] + np.pi))
        return gaps[gaps > PARALLEL]

    def _covered(self, image: _Image) -> bool:
        """Tell whether the blades so far are evenly spread, or leave no wedge much wider than a blade."""
        gaps, (height, width) = (
            self._gaps(image),
            np.divide(self._raster.grid.shape, self._raster.grid.fov_mm),
        )
        return len(gaps) > 2 and gaps[-1] < max(WEDGE * height / width, EVEN * gaps[0])

    def _looks_aborted(self, image: _Image) -> bool:
        """Golden-angle blades may stop anywhere; their gaps differ by the golden ratio or its square."""
        gaps = self._gaps(image)
        golden = len(gaps) > 2 and np.isclose(gaps[-1] / gaps[0], (GOLDEN_RATIO, GOLDEN_RATIO**2), 0.02).any()
        return not (golden or self._covered(image))

    def _send(self, image: _Image, blade: _Blade) -> Iterator[Message]:
        lines, raster = blade.lines, self._raster
        imaging = sum(not line.calibration for line in lines)
        if not imaging:
            return
        samples = raster.assemble(lines)
        assert samples.blade
        angle, rows = samples.blade.angle, np.flatnonzero(samples.measured.any(1)) - len(samples.k) // 2
        image.closed += 2 * imaging >= raster.imaging_lines
        image.averages[blade.average * ("average" not in self._counting.counters)] += 1
        image.last_flags += blade.flagged_last
        if 2 * len(rows) < raster.imaging_lines or not rows[0] < 0 <= rows[-1]:
            image.dropped += 1
            known = abs(np.sin(np.subtract(image.angles, angle))) < PARALLEL
            if image.lost_lines and known.any() and not self._conventions.wait_for_end:
                self.late[image.key] += len(lines)  # they were measured again after their blade had left
            return
        image.lost_lines += max(0, raster.imaging_lines - imaging) + len(lines) - len(rows)
        image.angles.append(angle)
        yield from self._condition(image, [samples])
        self._check_repeat(image, blade, angle, float(samples.powers.sum()))
        if image.sent >= limits.SHOTS:
            raise Refusal(f"{image.key} has more than {limits.SHOTS} shots")
        expected = None if self.late or self.only else self._counting.expected
        yield from self._shot(image, self._grid, expected, samples)

    def _check_repeat(self, image: _Image, blade: _Blade, angle: float, energy: float) -> None:
        """A first blade without a dummy repetition is brighter too, so it takes three repeats to tell."""
        name = blade.average, round(angle % (2 * np.pi) / PARALLEL)
        if name in image.energies and energy > 0:
            image.repeats.append(energy / image.energies[name])
            if len(image.repeats) == 3:
                check_repeats(image.key, self._encoding, image.repeats)
        elif energy > 0:
            image.energies[name] = energy

    def _flush(self, image: _Image) -> Iterator[Message]:
        for blade in image.waiting:
            yield from self._send(image, blade)
        if image.lost_lines:
            yield Notice(f"{image.lost_lines} line(s) are missing from its blades", image.key)
        if image.dropped:
            yield Notice(f"left out {image.dropped} blade(s) that lack half their lines or more", image.key)
        expected = self._counting.expected
        if expected and image.sent + image.dropped < expected:
            yield Notice(f"only {image.sent} of {expected} blades came: was the scan aborted?", image.key)
        elif not expected and self._looks_aborted(image):
            yield Notice(
                f"its {image.sent} blades leave wedges of k-space empty: was the scan aborted?", image.key
            )
