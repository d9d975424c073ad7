"""The small Cartesian raster that all blades of a scan share."""

from dataclasses import dataclass
from math import ceil
from typing import NamedTuple

import numpy as np

from mocostream.core.blades.geometry import BladeGeometry
from mocostream.core.errors import Refusal
from mocostream.core.grid import Grid
from mocostream.gadgets.layout.encoding import Encoding, checked_grid
from mocostream.gadgets.layout.placement import along_and_across, line_gap
from mocostream.gadgets.layout.units import full_length


class Line(NamedTuple):
    """A straight readout; points are x + iy in cycles/mm."""

    first: complex
    step: complex
    reversed: bool
    calibration: bool
    data: np.ndarray
    """(coil, sample)."""


def _fraction(indices: np.ndarray) -> float:
    """What lies between `indices` and whole numbers, from just over -0.5 to just over 0.5."""
    mean = np.angle(np.exp(2j * np.pi * indices).sum()) / (2 * np.pi)
    return 0.0 if abs(mean) < 1e-3 else float(mean + (mean < -0.49))


def _forward(step: np.ndarray, reversed_: np.ndarray, first: np.ndarray, samples: np.ndarray) -> complex:
    """The unit vector along which a blade's readouts run forward."""
    meant = np.where(reversed_, -step, step)
    agrees = (meant / meant[0]).real > 0
    if not agrees.all():  # unflagged reversal: forward is where k = 0 is sample n // 2
        agrees = abs(along_and_across(first, meant).real + samples // 2) < 0.25
    leader = meant[np.argmax(agrees)]
    total = (step * np.sign((step / leader).real)).sum()
    return complex(total / abs(total))


@dataclass(frozen=True)
class BladeRaster:
    grid: Grid
    """(line, sample) of a blade."""
    lines: int
    """How many lines a complete blade has measured."""
    imaging_lines: int
    """How many of those are not for calibration alone."""

    @classmethod
    def fit(cls, blade: list[Line], encoding: Encoding) -> "BladeRaster":
        """The raster of a complete blade."""
        first, step, reversed_, calibration, samples = _columns(blade)
        forward = _forward(step, reversed_, first, samples)
        ends = np.stack([first, first + step * (samples - 1)]) / forward
        sample_step, gap = float(np.median(abs(step))), line_gap(first, step) or 1.0
        skip = gap * encoding.recon.fov[:2].max()
        if abs(skip - round(skip)) > 0.03:
            skip = ceil(gap * encoding.recon.fov[:2].min() - 0.1)
        steps = np.array([sample_step, gap / max(1, round(skip))])
        along, across = ends.real / steps[0], ends[0].imag / steps[1]
        along, across = along - _fraction(along), across - _fraction(across)
        shape = full_length(across.min(), across.max()), full_length(along.min(), along.max())
        checked_grid(np.array([shape[1] / 4, shape[0]]), 1 / steps)
        fov = (float(np.float32(1 / step).round(3)) for step in steps[::-1])
        return cls(Grid(shape, tuple(fov)), len(blade), int((~calibration).sum()))

    def image_grid(self, encoding: Encoding) -> Grid:
        """Square, at the readouts' resolution, over the field of view and what every blade sees beyond."""
        wanted, pixel = encoding.recon.fov[:2].max(), self.grid.spacing_mm[1]
        size = round(max(wanted, min(*self.grid.fov_mm, 1.5 * wanted)) / pixel)
        fov = wanted if abs(size * pixel / wanted - 1) < 1e-4 else size * pixel
        return checked_grid(np.full(2, size), np.full(2, fov))

    def assemble(self, blade: list[Line]) -> tuple[BladeGeometry, np.ndarray, np.ndarray]:
        """A blade's geometry, its (coil, line, sample) data, and (line, sample) which were measured."""
        first, step, reversed_, _, samples = _columns(blade)
        forward = _forward(step, reversed_, first, samples)
        backward = (step / forward).real < 0
        starts = np.where(backward, first + step * (samples - 1), first) / forward
        (height, width), (across_fov, along_fov) = self.grid.shape, self.grid.fov_mm
        along, across = starts.real * along_fov, starts.imag * across_fov
        offset = _fraction(along), _fraction(across)
        along, across = along - offset[0], across - offset[1]
        if abs(across - across.round()).max() > 0.1 or abs(abs(step) * along_fov - 1).max() > 0.005:
            raise Refusal(
                "the blades differ in the spacing of their lines or samples, which is not supported"
            )

        data = np.zeros((len(blade[0].data), height, width), np.complex64)
        measured = np.zeros((height, width), np.float32)
        rows, columns = across.round().astype(int) + height // 2, along.round().astype(int) + width // 2
        places = zip(rows.tolist(), columns.tolist(), (along - along.round()).tolist(), backward, strict=True)
        for line, (row, column, excess, flip) in zip(blade, places, strict=True):
            values = line.data[:, ::-1] if flip else line.data
            if abs(excess) > 0.01:
                ramp = np.exp(-2j * np.pi * excess * np.fft.fftfreq(values.shape[1]))
                values = np.fft.ifft(np.fft.fft(values) * ramp)
            start, stop = max(column, 0), min(column + values.shape[1], width)
            if 0 <= row < height and start < stop:
                data[:, row, start:stop] = values[:, start - column : stop - column]
                measured[row, start:stop] = 1
        shift = offset[0] / along_fov, offset[1] / across_fov
        return BladeGeometry(float(np.angle(forward)), self.grid, shift), data, measured


def _columns(blade: list[Line]) -> tuple[np.ndarray, ...]:
    """First samples, steps, reversal and calibration flags, and sample counts."""
    first, step, reversed_, calibration, data = zip(*blade, strict=True)
    return *map(np.array, (first, step, reversed_, calibration)), np.array([item.shape[1] for item in data])
