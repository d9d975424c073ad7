"""All blades of a scan share one small Cartesian raster."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import ceil, prod
from typing import NamedTuple

import numpy as np

from mocostream.core.blades.geometry import BladeGeometry
from mocostream.core.errors import Refusal
from mocostream.core.grid import Grid
from mocostream.core.trajectories.resampling import NEGLIGIBLE_STEPS
from mocostream.gadgets.sorting.encoding import HeaderEncoding, checked_grid
from mocostream.gadgets.sorting.positions import line_gap
from mocostream.gadgets.sorting.samples import LineTime, Samples
from mocostream.gadgets.sorting.units import GAP_ERROR, STEP_ERROR, full_length

UNEVEN_GAP = 0.35
"""Gaps between lines may miss a whole number of steps by this. A measured Philips scan's miss by 0.2."""
SPARSEST = 16
"""Acceleration with partial Fourier measures more than one in this many lines of a blade's raster."""
DELAY_SAMPLES = 2
"""A gradient delay of a few microseconds moves a readout by at most this many samples."""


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


def _ends(blade: list[BladeLine]) -> tuple[complex, np.ndarray, np.ndarray]:
    """Give a blade's direction, its lines' two ends (2, line) in that frame, and their numbers of samples."""
    first, steps = np.array([line[:2] for line in blade]).T
    samples = np.array([line.data.shape[1] for line in blade])
    leader = min(range(len(blade)), key=lambda index: blade[index].time[1])
    total = (steps * np.sign((steps / steps[leader]).real)).sum()
    forward = complex(total / abs(total)) * (-1 if blade[leader].reversed else 1)
    return forward, np.stack([first, first + steps * (samples - 1)]) / forward, samples


def _direction_is_open(blade: list[BladeLine]) -> bool:
    """Tell whether some lines run backward without their flag, so that either way may be forward."""
    steps = np.array([-line.step if line.reversed else line.step for line in blade])
    return bool(((steps / steps[0]).real < 0).any())


class _Indices(NamedTuple):
    """They place a blade's lines on a raster, counting from its centre. Arrays are (line,)."""

    rows: np.ndarray
    columns: np.ndarray
    """Each is the lowest of its line."""
    samples: np.ndarray
    offset: complex
    """The raster's centre lies this many steps from k = 0, as along + i across."""
    regular: bool

    @staticmethod
    def of(ends: np.ndarray, samples: np.ndarray, fov: Sequence[float]) -> "_Indices":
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
        return _Indices(rows.astype(int), columns.astype(int), samples, offset, bool(regular))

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

    def kept_inside(self, shape: Sequence[int]) -> "_Indices":
        """Lines that lie a little more than half a step off are moved back, rather than lose their ends."""
        moves, offsets = [], [self.offset.imag, self.offset.real]
        for axis, ((low, high), size) in enumerate(zip(self.extents(), shape, strict=True)):
            move = (low == -(size // 2) - 1) - (high == size - size // 2)
            moves.append(move if move * offsets[axis] > 0.2 else 0)
            offsets[axis] = -moves[-1] / 2 or offsets[axis]
        offset = complex(offsets[1], offsets[0])
        return self._replace(rows=self.rows + moves[0], columns=self.columns + moves[1], offset=offset)


def _skip(gap: float, encoding: HeaderEncoding, error: float) -> int:
    """Find by how many steps of a raster without aliasing lines `gap` apart advance."""
    encoded, shown = gap * encoding.encoded.fov[1], gap * encoding.recon.fov[:2].max()
    if shown > 1.1 and abs(encoded / encoding.acceleration[0] - 1) < error:
        return encoding.acceleration[0]
    whole = abs(shown - round(shown)) < error * shown
    return max(1, round(shown) if whole else ceil(gap * encoding.recon.fov[:2].min() - 0.1))


def _nominal(fov: float, encoding: HeaderEncoding, error: float) -> float:
    """Take the header's field of view, or twice that, for one that measured gradients miss by `error`."""
    stated = np.outer([*encoding.encoded.fov[:2], *encoding.recon.fov[:2]], (1, 2)).ravel()
    nearest = float(stated[abs(stated - fov).argmin()])
    return round(nearest if abs(nearest / fov - 1) < error else fov, 3)


@dataclass(frozen=True)
class BladeRaster:
    grid: Grid
    """It is the (line, sample) grid of a blade."""
    lines: int
    """A complete blade has measured this many lines."""
    imaging_lines: int
    """This many of those are not for calibration alone."""

    @classmethod
    def fit(cls, blade: list[BladeLine], encoding: HeaderEncoding) -> "BladeRaster":
        """Find the raster of a complete blade."""
        first, step = np.array([line[:2] for line in blade]).T
        spacing = float(np.median(abs(step)))
        gap, (_, ends, samples) = line_gap(first, step) or spacing, _ends(blade)
        gaps = np.diff(np.sort(ends.imag.mean(0))) / gap
        uneven = abs(gaps - gaps.round()).max(initial=0) > NEGLIGIBLE_STEPS
        measured = uneven or any(line.points is not None for line in blade)
        height = _skip(gap, encoding, GAP_ERROR if measured else 0.03) / gap
        fov = (
            _nominal(height, encoding, GAP_ERROR * measured),
            _nominal(1 / spacing, encoding, STEP_ERROR * measured),
        )
        ways = (ends, -ends) if _direction_is_open(blade) else (ends,)
        indices = min((_Indices.of(way, samples, fov) for way in ways), key=lambda each: prod(each.shape()))
        shape = indices.shape()
        if measured:  # a delay makes the raster neither longer nor wider
            stated = round(encoding.encoded.matrix[0] * fov[1] / encoding.encoded.fov[0])
            usual = [int(np.ptp(indices.rows)) + 1], [int(samples.max()), stated]
            shape = tuple(
                next((size for size in sizes if abs(size - found) <= 2 * slack), found)
                for found, sizes, slack in zip(shape, usual, (1, DELAY_SAMPLES), strict=True)
            )
        if shape[0] > SPARSEST * len(blade) or shape[1] > SPARSEST * samples.max():
            raise Refusal(
                f"the {len(blade)} lines of a blade lie scattered over {shape[1]} x {shape[0]} steps"
            )
        checked_grid(np.array([shape[1] / 4, shape[0]]), np.array(fov))
        return cls(Grid(shape, fov), len(blade), sum(not line.calibration for line in blade))

    def suits(self, blade: list[BladeLine]) -> bool:
        """Tell whether these parallel lines have the raster's spacings."""
        return _Indices.of(*_ends(blade)[1:], self.grid.fov_mm).regular

    def image_grid(self, encoding: HeaderEncoding) -> Grid:
        """It is square, at the readouts' resolution, and holds the field of view and what all blades see."""
        wanted, pixel = encoding.recon.fov[:2].max(), self.grid.spacing_mm[1]
        encoding.check_reach(0.5 / min(self.grid.spacing_mm))
        size = round(max(wanted, min(*self.grid.fov_mm, 1.5 * wanted)) / pixel)
        fov = wanted if abs(size * pixel / wanted - 1) < 1e-4 else size * pixel
        return checked_grid(np.full(2, size), np.full(2, fov))

    def assemble(self, blade: list[BladeLine]) -> Samples:
        """Put each sample on its nearest point of the raster, and note how far from that it lies."""
        (height, width), fov, (forward, ends, samples) = self.grid.shape, self.grid.fov_mm, _ends(blade)
        indices = _Indices.of(ends, samples, fov)
        if indices.outside(self.grid.shape, 0):
            indices = indices.kept_inside(self.grid.shape)
            opposite = _Indices.of(-ends, samples, fov).kept_inside(self.grid.shape)
            slack = 0 if _direction_is_open(blade) else DELAY_SAMPLES
            if opposite.outside(self.grid.shape, slack) < indices.outside(self.grid.shape, slack):
                forward, ends, indices = -forward, -ends, opposite
        if not indices.regular:
            raise Refusal("the blades change the spacing of their lines or samples during the scan")

        backward = ends[1].real < ends[0].real
        scaled = self._in_steps(np.where(backward, ends[::-1], ends)) - indices.offset - 1j * indices.rows
        strays = abs(scaled - [indices.columns, indices.columns + samples - 1]).max() > NEGLIGIBLE_STEPS
        strays = strays or any(line.points is not None for line in blade)
        data = np.zeros((len(blade[0].data), height, width), np.complex64)
        measured, times = np.zeros((height, width), np.float32), np.full((height, 3), -1)
        deviation = np.zeros((height, width), complex) if strays else None
        places = (
            (indices.rows + height // 2).tolist(),
            (indices.columns + width // 2).tolist(),
            backward.tolist(),
        )
        for line, row, column, flip in zip(blade, *places, strict=True):
            count, order = line.data.shape[1], slice(None, None, -1 if flip else 1)
            start, stop = max(column, 0), min(column + count, width)
            if 0 <= row < height and start < stop:
                kept = slice(start - column, stop - column)
                data[:, row, start:stop] = line.data[:, order][:, kept]
                measured[row, start:stop], times[row] = 1, line.time
                if deviation is not None:
                    points = line.first + line.step * np.arange(count) if line.points is None else line.points
                    raster = np.arange(start, stop) - width // 2 + 1j * (row - height // 2) + indices.offset
                    deviation[row, start:stop] = self._in_steps(points[order][kept] / forward) - raster
        shift = indices.offset.real / fov[1], indices.offset.imag / fov[0]
        geometry = BladeGeometry(float(np.angle(forward)), self.grid, shift)
        return Samples(data, geometry.k(), measured, times, geometry, deviation)

    def _in_steps(self, points: np.ndarray) -> np.ndarray:
        return points.real * self.grid.fov_mm[1] + 1j * points.imag * self.grid.fov_mm[0]
