"""All blades of a scan share one small Cartesian raster."""

from dataclasses import dataclass, field
from math import ceil, prod
from typing import NamedTuple

import numpy as np

from mocostream.core.blades.geometry import BladeGeometry
from mocostream.core.errors import Refusal
from mocostream.core.grid import Grid
from mocostream.core.trajectories.resampling import NEGLIGIBLE_STEPS
from mocostream.gadgets.sorting.blade_lines import BladeLine, RasterIndices, direction_is_open, line_ends
from mocostream.gadgets.sorting.encoding import HeaderEncoding, checked_grid
from mocostream.gadgets.sorting.positions import line_gap
from mocostream.gadgets.sorting.samples import DraftShot
from mocostream.gadgets.sorting.units import GAP_ERROR, STEP_ERROR

PLANS = 64
"""This many blades' plans are kept, which serves scans that finish one slice before the next too."""
SPARSEST = 16
"""Acceleration with partial Fourier measures more than one in this many lines of a blade's raster."""
DELAY_SAMPLES = 2
"""A gradient delay of a few microseconds moves a readout by at most this many samples."""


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


class _Plan(NamedTuple):
    """This is how the lines of one blade go onto the raster. Its slices all share it."""

    geometry: BladeGeometry
    k: np.ndarray
    measured: np.ndarray
    moves: list[tuple[int, int, slice, slice]]
    """Each names a line, its row, its columns, and its samples in the order of those."""
    strays: bool
    """It is true if the straight lines miss the raster's points."""


@dataclass(frozen=True)
class BladeRaster:
    grid: Grid
    """It is the (line, sample) grid of a blade."""
    lines: int
    """A complete blade has measured this many lines."""
    imaging_lines: int
    """This many of those are not for calibration alone."""
    _plans: dict[tuple, _Plan] = field(default_factory=dict, compare=False, repr=False)

    @classmethod
    def fit(cls, blade: list[BladeLine], encoding: HeaderEncoding) -> "BladeRaster":
        """Find the raster of a complete blade."""
        first, step = np.array([line[:2] for line in blade]).T
        spacing = float(np.median(abs(step)))
        gap, (_, ends, samples) = line_gap(first, step) or spacing, line_ends(blade)
        gaps = np.diff(np.sort(ends.imag.mean(0))) / gap
        uneven = abs(gaps - gaps.round()).max(initial=0) > NEGLIGIBLE_STEPS
        measured = uneven or any(line.points is not None for line in blade)
        height = _skip(gap, encoding, GAP_ERROR if measured else 0.03) / gap
        fov = (
            _nominal(height, encoding, GAP_ERROR * measured),
            _nominal(1 / spacing, encoding, STEP_ERROR * measured),
        )
        ways = (ends, -ends) if direction_is_open(blade) else (ends,)
        indices = min(
            (RasterIndices.of(way, samples, fov) for way in ways), key=lambda each: prod(each.shape())
        )
        shape = indices.shape()
        if measured:  # a delay makes the raster neither longer nor wider
            stated = round(encoding.encoded.matrix[0] * fov[1] / encoding.encoded.fov[0])
            length = next(
                (n for n in (int(samples.max()), stated) if abs(n - shape[1]) <= 2 * DELAY_SAMPLES), shape[1]
            )
            narrower = int(np.ptp(indices.rows)) + 1, length
            fits = not indices.kept_inside(narrower).outside(narrower, 2 * DELAY_SAMPLES)
            shape = narrower if fits else (shape[0], length)
        if shape[0] > SPARSEST * len(blade) or shape[1] > SPARSEST * samples.max():
            raise Refusal(
                f"the {len(blade)} lines of a blade lie scattered over {shape[1]} x {shape[0]} steps"
            )
        checked_grid(np.array([shape[1] / 4, shape[0]]), np.array(fov))
        return cls(Grid(shape, fov), len(blade), sum(not line.calibration for line in blade))

    def suits(self, blade: list[BladeLine]) -> bool:
        """Tell whether these parallel lines have the raster's spacings."""
        return RasterIndices.of(*line_ends(blade)[1:], self.grid.fov_mm).regular

    def image_grid(self, encoding: HeaderEncoding) -> Grid:
        """It is square, at the readouts' resolution, and holds the field of view and what all blades see."""
        wanted, pixel = encoding.recon.fov[:2].max(), self.grid.spacing_mm[1]
        encoding.check_reach(0.5 / min(self.grid.spacing_mm))
        size = round(max(wanted, min(*self.grid.fov_mm, 1.5 * wanted)) / pixel)
        fov = wanted if abs(size * pixel / wanted - 1) < 1e-4 else size * pixel
        return checked_grid(np.full(2, size), np.full(2, fov))

    def assemble(self, blade: list[BladeLine]) -> DraftShot:
        """Put each sample on its nearest point of the raster, and note how far from that it lies."""
        paths = tuple((*line[:3], line.data.shape[1]) for line in blade)
        leader = min(range(len(blade)), key=lambda index: blade[index].time[1])
        if (paths, leader) not in self._plans:
            if len(self._plans) >= PLANS:
                del self._plans[next(iter(self._plans))]
            self._plans[paths, leader] = self._plan(blade)
        plan, (height, width) = self._plans[paths, leader], self.grid.shape
        data, times = np.empty((len(blade[0].data), height, width), np.complex64), np.full((height, 3), -1)
        if not plan.measured.all():
            data[:] = 0
        for index, row, columns, samples in plan.moves:
            data[:, row, columns], times[row] = blade[index].data[:, samples], blade[index].time
        strays = plan.strays or any(line.points is not None for line in blade)
        deviation = self._deviation(blade, plan) if strays else None
        return DraftShot(data, plan.k.copy(), plan.measured.copy(), times, plan.geometry, deviation)

    def _plan(self, blade: list[BladeLine]) -> _Plan:
        (height, width), fov, (forward, ends, samples) = self.grid.shape, self.grid.fov_mm, line_ends(blade)
        indices = RasterIndices.of(ends, samples, fov)
        if indices.outside(self.grid.shape, 0):
            indices = indices.kept_inside(self.grid.shape)
            opposite = RasterIndices.of(-ends, samples, fov).kept_inside(self.grid.shape)
            slack = 0 if direction_is_open(blade) else DELAY_SAMPLES
            if opposite.outside(self.grid.shape, slack) < indices.outside(self.grid.shape, slack):
                forward, ends, indices = -forward, -ends, opposite
        if not indices.regular:
            raise Refusal("the blades change the spacing of their lines or samples during the scan")

        backward = ends[1].real < ends[0].real
        scaled = self._in_steps(np.where(backward, ends[::-1], ends)) - indices.offset - 1j * indices.rows
        strays = abs(scaled - [indices.columns, indices.columns + samples - 1]).max() > NEGLIGIBLE_STEPS
        measured, moves = np.zeros((height, width), np.float32), []
        places = np.stack([indices.rows + height // 2, indices.columns + width // 2, samples, backward], 1)
        for index, (row, column, count, flip) in enumerate(places.tolist()):
            start, stop = max(column, 0), min(column + count, width)
            if 0 <= row < height and start < stop:
                low, high = start - column, stop - column
                kept = slice(-1 - low, -1 - high, -1) if flip else slice(low, high)
                moves.append((index, row, slice(start, stop), kept))
                measured[row, start:stop] = 1
        shift = indices.offset.real / fov[1], indices.offset.imag / fov[0]
        geometry = BladeGeometry(float(np.angle(forward)), self.grid, shift)
        return _Plan(geometry, geometry.k(), measured, moves, bool(strays))

    def _deviation(self, blade: list[BladeLine], plan: _Plan) -> np.ndarray:
        raster = plan.k[..., 0] + 1j * plan.k[..., 1]
        points = raster.copy()
        for index, row, columns, samples in plan.moves:
            line = blade[index]
            straight = line.first + line.step * np.arange(line.data.shape[1])
            points[row, columns] = (straight if line.points is None else line.points)[samples]
        return self._in_steps((points - raster) * np.exp(-1j * plan.geometry.angle))

    def _in_steps(self, points: np.ndarray) -> np.ndarray:
        return points.real * self.grid.fov_mm[1] + 1j * points.imag * self.grid.fov_mm[0]
