"""The small Cartesian raster that all blades of a scan share."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import ceil, prod
from typing import NamedTuple

import numpy as np

from mocostream.core.blades.geometry import BladeGeometry
from mocostream.core.errors import Refusal
from mocostream.core.grid import Grid
from mocostream.gadgets.sorting.encoding import HeaderEncoding, checked_grid
from mocostream.gadgets.sorting.positions import line_gap
from mocostream.gadgets.sorting.samples import LineTime
from mocostream.gadgets.sorting.units import full_length


class BladeLine(NamedTuple):
    """A straight readout; points are x + iy in cycles/mm."""

    first: complex
    step: complex
    reversed: bool
    calibration: bool
    time: LineTime
    data: np.ndarray
    """(coil, sample)."""


def _fraction(indices: np.ndarray) -> float:
    """What lies between `indices` and whole numbers, from just over -0.5 to just over 0.5."""
    mean = np.angle(np.exp(2j * np.pi * indices).sum()) / (2 * np.pi)
    return 0.0 if abs(mean) < 1e-3 else float(mean + (mean < -0.49))


def _ends(blade: list[BladeLine]) -> tuple[complex, np.ndarray]:
    """A blade's direction as a unit vector, and (2, line) its lines' first and last samples in that frame."""
    first, step, backward, *_, data = zip(*blade, strict=True)
    steps, samples = np.array(step), np.array([item.shape[1] for item in data])
    total = (steps * np.sign((steps / steps[0]).real)).sum()
    forward = complex(total / abs(total)) * (-1 if backward[0] else 1)
    return forward, np.stack([first, first + steps * (samples - 1)]) / forward


def _indices(ends: np.ndarray, fov: Sequence[float]) -> tuple[np.ndarray, np.ndarray, tuple[float, float]]:
    """Indices from the centre, (2, line) along and (line,) across, and the raster's offset in steps."""
    along, across = ends.real * fov[1], ends[0].imag * fov[0]
    offset = _fraction(along), _fraction(across)
    return along - offset[0], across - offset[1], offset


def _regular(blade: list[BladeLine], along: np.ndarray, across: np.ndarray) -> bool:
    excess = abs(along[1] - along[0]) + 1 - [line.data.shape[1] for line in blade]
    return bool(abs(across - across.round()).max() < 0.1 and abs(excess).max() < 0.25)


def _shape(ends: np.ndarray, fov: Sequence[float]) -> tuple[int, int]:
    along, across, _ = _indices(ends, fov)
    return full_length(across.min(), across.max()), full_length(along.min(), along.max())


def _skip(gap: float, encoding: HeaderEncoding) -> int:
    """By how many steps of a raster without aliasing lines `gap` apart advance."""
    encoded, shown = gap * encoding.encoded.fov[1], gap * encoding.recon.fov[:2].max()
    if shown > 1.1 and abs(encoded - encoding.acceleration[0]) < 0.03:
        return encoding.acceleration[0]
    skip = (
        round(shown) if abs(shown - round(shown)) < 0.03 else ceil(gap * encoding.recon.fov[:2].min() - 0.1)
    )
    return max(1, skip)


@dataclass(frozen=True)
class BladeRaster:
    grid: Grid
    """(line, sample) of a blade."""
    lines: int
    """How many lines a complete blade has measured."""
    imaging_lines: int
    """How many of those are not for calibration alone."""

    @classmethod
    def fit(cls, blade: list[BladeLine], encoding: HeaderEncoding) -> "BladeRaster":
        """The raster of a complete blade."""
        first, step = np.array([line.first for line in blade]), np.array([line.step for line in blade])
        spacing = float(np.median(abs(step)))
        gap, ends = line_gap(first, step) or spacing, _ends(blade)[1]
        fov = round(_skip(gap, encoding) / gap, 3), round(1 / spacing, 3)
        shape = min(_shape(ends, fov), _shape(-ends, fov), key=prod)
        checked_grid(np.array([shape[1] / 4, shape[0]]), np.array(fov))
        return cls(Grid(shape, fov), len(blade), sum(not line.calibration for line in blade))

    def suits(self, blade: list[BladeLine]) -> bool:
        """Whether these parallel lines have the raster's spacings."""
        return _regular(blade, *_indices(_ends(blade)[1], self.grid.fov_mm)[:2])

    def image_grid(self, encoding: HeaderEncoding) -> Grid:
        """Square, at the readouts' resolution, over the field of view and what every blade sees beyond."""
        wanted, pixel = encoding.recon.fov[:2].max(), self.grid.spacing_mm[1]
        encoding.check_reach(0.5 / min(self.grid.spacing_mm))
        size = round(max(wanted, min(*self.grid.fov_mm, 1.5 * wanted)) / pixel)
        fov = wanted if abs(size * pixel / wanted - 1) < 1e-4 else size * pixel
        return checked_grid(np.full(2, size), np.full(2, fov))

    def assemble(self, blade: list[BladeLine]) -> tuple[BladeGeometry, np.ndarray, np.ndarray, np.ndarray]:
        """Give the geometry, the data (coil, line, sample), what was measured, and the row of each line."""
        (height, width), fov, (forward, ends) = self.grid.shape, self.grid.fov_mm, _ends(blade)
        along, across, offset = _indices(ends, fov)
        if self._outside(along, across) and self._outside(*_indices(-ends, fov)[:2]) < self._outside(
            along, across
        ):
            forward, (along, across, offset) = -forward, _indices(-ends, fov)  # reversal may lack its flag
        if not _regular(blade, along, across):
            raise Refusal("the blades change the spacing of their lines or samples during the scan")

        data = np.zeros((len(blade[0].data), height, width), np.complex64)
        measured = np.zeros((height, width), np.float32)
        starts, backward = along.min(0), along[1] < along[0]
        rows, columns = across.round().astype(int) + height // 2, starts.round().astype(int) + width // 2
        places = zip(
            rows.tolist(), columns.tolist(), (starts - starts.round()).tolist(), backward, strict=True
        )
        for line, (row, column, excess, flip) in zip(blade, places, strict=True):
            values = line.data[:, ::-1] if flip else line.data
            if abs(excess) > 0.01:
                ramp = np.exp(-2j * np.pi * excess * np.fft.fftfreq(values.shape[1]))
                values = np.fft.ifft(np.fft.fft(values) * ramp)
            start, stop = max(column, 0), min(column + values.shape[1], width)
            if 0 <= row < height and start < stop:
                data[:, row, start:stop] = values[:, start - column : stop - column]
                measured[row, start:stop] = 1
        shift = offset[0] / fov[1], offset[1] / fov[0]
        return BladeGeometry(float(np.angle(forward)), self.grid, shift), data, measured, rows

    def _outside(self, along: np.ndarray, across: np.ndarray) -> int:
        """How many of these indices miss the raster."""
        pairs = zip((across, along), self.grid.shape, strict=True)
        return sum(int((abs(index + size // 2 - (size - 1) / 2) > size / 2).sum()) for index, size in pairs)
