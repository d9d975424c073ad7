"""The lines of a blade are given their direction, and their places on a raster."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from mocostream.gadgets.sorting.samples import LineTime
from mocostream.gadgets.sorting.units import STEP_ERROR, full_length

UNEVEN_GAP = 0.35
"""Gaps between lines may miss a whole number of steps by this. A measured Philips scan's miss by 0.2."""


class BladeLine(NamedTuple):
    """This is a straight readout. Points are x + iy in cycles/mm."""

    first: complex
    step: complex
    reversed: bool
    calibration: bool
    time: LineTime
    data: np.ndarray
    """It is (coil, sample)."""
    points: np.ndarray | None
    """They are (sample,), and are kept only if they stray from the straight line."""


def _fraction(indices: np.ndarray) -> float:
    """Find what lies between `indices` and whole numbers, from just over -0.5 to just over 0.5."""
    mean = np.angle(np.exp(2j * np.pi * indices).sum()) / (2 * np.pi)
    return 0.0 if abs(mean) < 1e-3 else round(float(mean + (mean < -0.49)), 4)


def line_ends(blade: list[BladeLine]) -> tuple[complex, np.ndarray, np.ndarray]:
    """Give a blade's direction, its lines' two ends (2, line) in that frame, and their numbers of samples."""
    first, steps = np.array([line[:2] for line in blade]).T
    samples = np.array([line.data.shape[1] for line in blade])
    leader = min(range(len(blade)), key=lambda index: blade[index].time[1])
    total = (steps * np.sign((steps / steps[leader]).real)).sum()
    forward = complex(total / abs(total)) * (-1 if blade[leader].reversed else 1)
    return forward, np.stack([first, first + steps * (samples - 1)]) / forward, samples


def direction_is_open(blade: list[BladeLine]) -> bool:
    """Tell whether some lines run backward without their flag, so that either way may be forward."""
    steps = np.array([-line.step if line.reversed else line.step for line in blade])
    return bool(((steps / steps[0]).real < 0).any())


class RasterIndices(NamedTuple):
    """They place a blade's lines on a raster, counting from its centre. Arrays are (line,)."""

    rows: np.ndarray
    columns: np.ndarray
    """Each is the lowest of its line."""
    samples: np.ndarray
    offset: complex
    """The raster's centre lies this many steps from k = 0, as along + i across."""
    regular: bool

    @staticmethod
    def of(ends: np.ndarray, samples: np.ndarray, fov: Sequence[float]) -> "RasterIndices":
        middle, span = (ends[0] + ends[1]) / 2, ends[1] - ends[0]
        starts, across = middle.real * fov[1] - (samples - 1) / 2, middle.imag * fov[0]
        order = np.argsort(across)
        gaps, rows = np.diff(across[order]), np.zeros(len(across))
        rows[order[1:]] = gaps.round().cumsum()  # gaps stay true where the lines as a whole have drifted
        mean = (across - rows).mean()
        offset = complex(_fraction(starts), _fraction(mean))
        regular = (
            abs(gaps - gaps.round()).max(initial=0) < UNEVEN_GAP
            and abs(across - rows - mean).max() < 0.5
            and abs(span.imag).max() * fov[0] < 1
            and (abs(abs(span.real) * fov[1] + 1 - samples) < 0.25 + STEP_ERROR * samples).all()
        )
        rows, columns = rows + round(mean - offset.imag), (starts - offset.real).round()
        return RasterIndices(rows.astype(int), columns.astype(int), samples, offset, bool(regular))

    def extents(self) -> tuple[tuple[int, int], tuple[int, int]]:
        """Give the lowest and the highest row, and the same for the columns."""
        columns = int(self.columns.min()), int((self.columns + self.samples).max()) - 1
        return (int(self.rows.min()), int(self.rows.max())), columns

    def shape(self) -> tuple[int, ...]:
        return tuple(full_length(low, high) for low, high in self.extents())

    def outside(self, shape: Sequence[int], slack: int) -> int:
        """Count the lines that miss a raster, and the ends of lines that miss it by more than `slack`."""
        ends = np.stack([self.columns, self.columns + self.samples - 1])
        return sum(
            int((abs(index + size // 2 - (size - 1) / 2) > size / 2 + room).sum())
            for index, size, room in zip((self.rows, ends), shape, (0, slack), strict=True)
        )

    def kept_inside(self, shape: Sequence[int]) -> "RasterIndices":
        """Lines that lie a little more than half a step off are moved back, rather than lose their ends."""
        moves, offsets = [], [self.offset.imag, self.offset.real]
        for axis, ((low, high), size) in enumerate(zip(self.extents(), shape, strict=True)):
            move = (low == -(size // 2) - 1) - (high == size - size // 2)
            moves.append(move if move * offsets[axis] > 0.2 else 0)
            offsets[axis] = -moves[-1] / 2 or offsets[axis]
        offset = complex(offsets[1], offsets[0])
        return self._replace(rows=self.rows + moves[0], columns=self.columns + moves[1], offset=offset)
