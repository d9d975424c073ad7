"""The samples of any producer's readouts are placed here, in cycles/mm along the image's axes.

A point of the plane is the complex number x + iy here.
"""

from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from mocostream.core.errors import Refusal
from mocostream.core.faults.geometry import echo_period
from mocostream.core.faults.spikes import power
from mocostream.core.trajectories.resampling import NEGLIGIBLE_STEPS
from mocostream.gadgets.mrd.records import LINE, PARTITION, Flag, counter, flagged
from mocostream.gadgets.sorting import units
from mocostream.gadgets.sorting.angles import LEAST_TURN, direction_labels
from mocostream.gadgets.sorting.conventions import Conventions
from mocostream.gadgets.sorting.encoding import HeaderEncoding
from mocostream.gadgets.sorting.screening import LEAST_BEND, Lines, calibration_only

NEXT_LINE = 1.6
"""A gap of this many times the smallest has skipped a line."""
SAME_LINE = 0.4
"""Parallel readouts closer than this many steps of their samples are one line, measured twice."""


@dataclass(frozen=True)
class CounterRaster:
    """On this raster, readouts are placed by their counters."""

    sample_step: float
    line_step: float
    """It is 0 for spokes."""
    centre_line: int
    forward_centre: int
    """Readouts that are not reversed have this `center_sample`."""
    period: int = 2**16
    """A blade has this many lines, where the line counter runs on from blade to blade."""

    def segments(self, heads: np.ndarray, paths: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        centre, sign = _echo_centres(heads, paths, self.forward_centre)
        line = counter(heads, LINE) % self.period - self.centre_line
        return -sign * centre * self.sample_step + 1j * line * self.line_step, sign * self.sample_step + 0j


@dataclass(frozen=True)
class SamplePositions:
    encoding: HeaderEncoding
    conventions: Conventions
    raster: CounterRaster | np.ndarray
    """It is a raster of counters, or the cycles/mm in one unit of the stored trajectory along x, y and z."""
    angles: Literal["trajectory", "axes", "settings", "none"]
    """The direction of a readout comes from there."""
    axes_turn_too: bool = False
    """If so, the image's x lies along the slice's first readout, wherever the trajectory puts that."""
    stored_kz: bool = False
    blade_lines: int | None = None
    """Where only a line counter that runs on numbers the blades, each has this many of its values."""

    def segments(self, heads: np.ndarray, paths: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Give the first sample and the step of straight readouts, each (readout,) complex."""
        if isinstance(self.raster, CounterRaster):
            first, step = self.raster.segments(heads, paths)
        else:
            first, step = (units.stretched(paths[name], self.raster) for name in ("first", "step"))
        return self._turned(first, paths), self._turned(step, paths)

    def points(self, lines: Lines) -> np.ndarray:
        """Give the samples' (readout, sample) places in the plane."""
        if isinstance(self.raster, CounterRaster):
            first, step = self.segments(lines.heads, lines.paths)
            return first[:, None] + step[:, None] * np.arange(lines.data.shape[2])
        stored = np.empty(lines.trajectory.shape[:2], np.complex64)
        stored.real = lines.trajectory[..., 0] * np.float32(self.raster[0])
        stored.imag = lines.trajectory[..., 1] * np.float32(self.raster[1])
        return self._turned(stored, lines.paths[:, None])

    def k(self, lines: Lines) -> np.ndarray:
        """Give the samples' (readout, sample, axis) float32 positions."""
        plane = self.points(lines)
        k = np.empty((*plane.shape, self.encoding.axes), np.float32)
        k[..., 0], k[..., 1] = plane.real, plane.imag
        if self.stored_kz and not isinstance(self.raster, CounterRaster):
            k[..., 2] = lines.trajectory[..., 2] * self.raster[2]
        elif self.encoding.axes == 3:
            partitions = counter(lines.heads, PARTITION) - self.encoding.middle(PARTITION)
            k[..., 2] = partitions[:, None] / self.encoding.encoded.fov[2]
        return k

    def _turned(self, points: np.ndarray, paths: np.ndarray) -> np.ndarray:
        settings = self.conventions
        angle = np.deg2rad(settings.first_angle_deg)
        if self.axes_turn_too and not isinstance(self.raster, CounterRaster):
            angle = angle - np.angle(units.stretched(paths["leading_step"], self.raster))
        if self.angles == "axes":
            points, angle = np.where(paths["mirrored"], points.conj(), points), angle + paths["turn"]
        elif settings.angle_step_deg is not None:
            number = paths["line"] // self.blade_lines if self.blade_lines else paths["blade"]
            angle = angle + np.deg2rad(settings.angle_step_deg) * settings.angle_sign * number
        return points * np.exp(1j * angle).astype(points.dtype) if np.any(angle) else points


def along_and_across(first: np.ndarray, step: np.ndarray) -> np.ndarray:
    """Give the first samples in their readouts' own frames, in steps: along + i across."""
    return first / np.where(step == 0, np.inf, step)


def find_positions(
    heads: np.ndarray,
    paths: np.ndarray,
    runs: list[Lines],
    encoding: HeaderEncoding,
    conventions: Conventions,
) -> SamplePositions:
    """Find the positions that the opening readouts of a scan imply; `runs` hold their trajectories."""
    stored, stepped = paths["stored"].all(), conventions.angle_step_deg is not None
    curved = stored and not paths["straight"].all()
    bent = paths["bend"].max() > LEAST_BEND
    axes_turn = abs(np.sin(paths["turn"])).max() > LEAST_TURN
    turns = stored and (bent or direction_labels(np.angle(paths["step"])).any())
    if turns and stepped:
        raise Refusal("the stored trajectory holds angles already: unset accumulate_shots.angle_step_deg")
    angles: Literal["trajectory", "axes", "settings", "none"]
    angles = "trajectory" if turns else "settings" if stepped else "axes" if axes_turn else "none"
    positions = SamplePositions(encoding, conventions, np.ones(3), angles)
    if stepped and not paths["blade"].any():
        positions = replace(positions, blade_lines=_blade_lines(paths, runs, encoding))
    unscaled = angles == "none" and not conventions.trajectory_scale
    if not stored or (unscaled and _follows_counters(heads, paths, encoding)):
        return replace(positions, raster=_counted(heads, paths, positions))
    both = bool(turns and axes_turn and not curved)
    return replace(positions, axes_turn_too=both, stored_kz=_holds_kz(runs, heads, encoding))


def _blade_lines(paths: np.ndarray, runs: list[Lines], encoding: HeaderEncoding) -> int | None:
    """Count the lines from one echo at k = 0 to the next, once there are enough."""
    if np.ptp(paths["samples"]):
        return None
    period = echo_period(np.concatenate([power(run.data.swapaxes(0, 1)) for run in runs]), paths["line"])
    if period is None:
        return None
    nearby = sorted((int(period), int(period) + 1), key=lambda lines: abs(lines - period))
    return next(
        (n for n in nearby if encoding.limit(LINE).size % n == 0 and abs(n - period) < 0.8), nearby[0]
    )


def scaled(positions: SamplePositions, paths: np.ndarray, runs: list[Lines], blades: bool) -> SamplePositions:
    """Add the unit of the trajectory; for `blades`, the spacing of their lines must agree."""
    encoding, given = positions.encoding, positions.conventions.trajectory_scale
    if isinstance(positions.raster, CounterRaster):
        return positions
    if given:
        return replace(positions, raster=np.full(3, given / 1000))
    even = paths["straight"].all() and paths["step"].all() and not positions.stored_kz
    ratio = units.aspect(encoding, paths["step"]) if even else None
    if ratio is None:
        points = np.concatenate([run.trajectory[..., :2].reshape(-1, 2) for run in runs]) @ (1, 1j)
        return replace(positions, raster=units.scale_by_reach(encoding, points))
    first, step = (units.stretched(paths[name], np.array([1, ratio])) for name in ("first", "step"))
    starts, spacing = along_and_across(first, step), float(np.median(abs(step)))
    ends = np.stack([starts.real, starts.real + paths["samples"] - 1])
    length = min(units.full_length(*np.sort(sign * ends[:, 0])) for sign in (1, -1))
    gap = line_gap(first, step)
    if positions.angles != "trajectory" and gap:  # nothing has tied the unit of y to that of x
        scales = units.axis_scales(encoding, units.scale_by_spacing(encoding, spacing, length, None), gap)
        if scales is not None:
            return replace(positions, raster=scales)
    scale = units.scale_by_spacing(encoding, spacing, length, gap if blades else None)
    if paths["bend"].max() > NEGLIGIBLE_STEPS:
        scale = units.nearest_named(encoding, scale)
    return replace(positions, raster=np.array([scale, scale * ratio, scale]))


def line_gap(first: np.ndarray, step: np.ndarray) -> float | None:
    """Give the distance between neighbouring parallel readouts, or None if no two are parallel."""
    labels = direction_labels(np.angle(step))
    _, leaders = np.unique(labels, return_index=True)
    across = along_and_across(first, step * np.sign((step / step[leaders][labels]).real)).imag
    order = np.lexsort((across, labels))
    gaps = np.diff(across[order])[np.diff(labels[order]) == 0]
    gaps = gaps[gaps > SAME_LINE]
    return float(np.mean(gaps[gaps < NEXT_LINE * gaps.min()]) * np.median(abs(step))) if len(gaps) else None


def _echo_centres(heads: np.ndarray, paths: np.ndarray, forward: int) -> tuple[np.ndarray, np.ndarray]:
    """Give the index of k = 0 among the kept samples as stored, and 1 or -1 for the way that they run."""
    stated, samples = heads["center_sample"].astype(int), paths["samples"]
    centre, backward = stated - heads["discard_pre"], flagged(heads, Flag.REVERSE)
    unset = (centre <= 0) | (centre >= samples)
    centre = np.where(unset, samples // 2, centre)
    counted_after_flip = backward & (unset | (stated == forward))
    return np.where(counted_after_flip, samples - 1 - centre, centre), np.where(backward, -1, 1)


def _follows_counters(heads: np.ndarray, paths: np.ndarray, encoding: HeaderEncoding) -> bool:
    """Tell whether the stored trajectory of a Cartesian scan only repeats what the counters say."""
    lines, ky = counter(heads, LINE), paths["first"].imag
    along_x = abs(np.angle(paths["step"] * np.where(flagged(heads, Flag.REVERSE), -1, 1))).max() < 1e-3
    if not (along_x and encoding.trajectory == "cartesian" and np.ptp(lines) and np.ptp(ky)):
        return False
    return bool(np.corrcoef(lines, ky)[0, 1] > 0.9999 and encoding.limit(LINE).holds(lines))


def _holds_kz(runs: list[Lines], heads: np.ndarray, encoding: HeaderEncoding) -> bool:
    """Tell whether a third column is the only source of kz. Density weights are never negative."""
    if min(run.trajectory.shape[2] for run in runs) < 3:
        return False
    third = [run.trajectory[..., 2] for run in runs]
    negative, varies = any(z.min() < 0 for z in third), any(np.ptp(z, axis=1).any() for z in third)
    if encoding.axes == 3:
        return (negative and varies) or (
            encoding.limit(PARTITION).size == 1 and not counter(heads, PARTITION).any()
        )
    reach = max(abs(run.trajectory[..., :2]).max() for run in runs)
    if varies and min(z.min() for z in third) < -0.01 * reach:
        raise Refusal("the trajectory leaves the plane of the slice, but the header's encodedSpace is 2D")
    return False


def _counted(heads: np.ndarray, paths: np.ndarray, positions: SamplePositions) -> CounterRaster:
    encoding, lines = positions.encoding, counter(heads, LINE)
    forward = heads["center_sample"][~flagged(heads, Flag.REVERSE)]
    forward_centre = int(forward[0]) if len(forward) else -1
    centre, sign = (value[0] for value in _echo_centres(heads[:1], paths[:1], forward_centre))
    length = units.full_length(*np.sort(sign * (np.array([0, paths["samples"][0] - 1]) - centre)))
    sample_step = 1 / units.readout_fovs(encoding, length)[0]
    raster = CounterRaster(sample_step, 1 / encoding.encoded.fov[1], encoding.middle(LINE), forward_centre)
    if positions.angles == "none":
        limit, skip = encoding.limit(LINE), encoding.acceleration[0]
        if limit.size == 1 and lines.max() >= encoding.encoded.matrix[1]:  # the matrix tells no centre
            raster = replace(raster, centre_line=int(lines.min() + lines.max() + 1) // 2)
        unbroken = np.ptp(lines) < len(np.unique(lines)) and not calibration_only(heads).any()
        ranked = unbroken and 1 < limit.size <= 1.1 * encoding.encoded.matrix[1] / skip
        counts_no_skips = ranked or positions.conventions.line_step
        return replace(raster, line_step=raster.line_step * skip) if counts_no_skips else raster

    labels = direction_labels(np.angle(replace(positions, raster=raster).segments(heads, paths)[1]))
    groups = [lines[labels == label] for label in np.unique(labels)]
    width = max(int(np.ptp(group)) for group in groups) + 1
    if width == 1 or (len(groups) > 2 * width and encoding.trajectory in ("radial", "goldenangle")):
        return replace(raster, line_step=0)
    if all(np.ptp(group) < len(np.unique(group)) for group in groups) and not calibration_only(heads).any():
        raster = replace(
            raster, line_step=raster.line_step * encoding.acceleration[0]
        )  # skips are not counted
    runs_on = len(groups) > 1 and len(np.unique(lines)) == sum(len(np.unique(group)) for group in groups)
    if runs_on and all(np.ptp(group // width) == 0 for group in groups):
        return replace(raster, centre_line=width // 2, period=width)
    values, stated = np.unique(lines), (encoding.limit(LINE).centre, int(counter(heads, "user_5")[0]))
    inside = [centre for centre in stated if values[0] < centre < values[-1]]
    return replace(raster, centre_line=inside[0] if inside else int(values[len(values) // 2]))
