"""The readouts that belong in an image are picked, and each one's path in k-space is noted."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from itertools import pairwise

import numpy as np

from mocostream.gadgets.messages import Readouts
from mocostream.gadgets.mrd.header import Header, number
from mocostream.gadgets.mrd.records import LINE, Flag, check_size, counter, flagged
from mocostream.gadgets.sorting.unsupported import check_flags

NOT_IMAGE_DATA = (
    Flag.NOISE
    | Flag.NAVIGATOR
    | Flag.PHASE_CORRECTION
    | Flag.HP_FEEDBACK
    | Flag.DUMMY
    | Flag.RT_FEEDBACK
    | Flag.SURFACE_COIL_CORRECTION
    | Flag.PHASE_STABILISATION_REFERENCE
    | Flag.PHASE_STABILISATION
)

LEAST_BEND, MOST_BEND = 0.1, 2.5
"""In steps, rounding bends a stored line by less than the first, and a scanner by less than the second.

On a measured Philips trajectory, the first samples lie 1.4 steps from the line through the others.
"""

ZERO_BLOCK = 32
"""Noise never gives this many zeros in a row."""

PATH = np.dtype(
    [
        ("samples", int),  # without the discarded ones
        ("order", int),  # how many image readouts came before it
        ("stored", bool),  # whether a trajectory is stored
        ("first", complex),  # x + iy of the first sample, in the producer's units
        ("step", complex),  # the fitted step from one sample to the next
        ("bend", float),  # how many steps its samples stray from that line
        ("straight", bool),  # whether real gradients explain the bend
        ("turn", float),  # of `read_dir`, from that of the slice's first readout
        ("leading_step", complex),  # the forward step of that first readout
        ("mirrored", bool),  # whether `phase_dir` has changed sides since then
        ("line", int),  # its line counter
        ("blade", int),  # the number that `angle_step_deg` multiplies
    ]
)


@dataclass(frozen=True, eq=False)
class Lines:
    """These sound `Readouts` belong to one encoding, and lack their discarded samples."""

    heads: np.ndarray
    data: np.ndarray
    trajectory: np.ndarray
    paths: np.ndarray
    """They are (readout,) of `PATH`."""

    def __getitem__(self, rows: slice | np.ndarray) -> "Lines":
        return Lines(self.heads[rows], self.data[rows], self.trajectory[rows], self.paths[rows])

    def __len__(self) -> int:
        return len(self.heads)


def calibration_only(heads: np.ndarray) -> np.ndarray:
    return flagged(heads, Flag.CALIBRATION) & ~flagged(heads, Flag.CALIBRATION_AND_IMAGING)


def image_data(readouts: Readouts, header: Header) -> np.ndarray:
    """Tell which readouts are meant for an image. Calibration lines from other coils are not."""
    coils = readouts.data.shape[1]
    wanted = ~flagged(readouts.heads, NOT_IMAGE_DATA)
    if coils != number(header.root, "acquisitionSystemInformation/receiverChannels", coils):
        wanted &= ~calibration_only(readouts.heads)
    return wanted


def stretches(*columns: np.ndarray) -> Iterator[slice]:
    """Give the longest slices within which no column changes."""
    table = np.array(columns)
    changes = np.flatnonzero((table[:, 1:] != table[:, :-1]).any(0)) + 1
    edges = [0, *changes.tolist(), table.shape[1]]
    return (slice(start, stop) for start, stop in pairwise(edges) if stop > start)


def kept_samples(head: np.ndarray, samples: int) -> slice:
    return slice(int(head["discard_pre"]), max(0, samples - int(head["discard_post"])))


def screen(readouts: Readouts, header: Header, earlier: int) -> Iterator[Lines | np.ndarray]:
    """Give the sound image readouts as `Lines` and the heads of the damaged ones, in order of arrival.

    `earlier` is the number of image readouts that have come before these.
    """
    check_size(*readouts.data.shape[1:])
    check_flags(readouts.heads)
    rows = np.flatnonzero(image_data(readouts, header))
    heads = readouts.heads.take(rows)
    for part in stretches(heads["discard_pre"], heads["discard_post"], heads["encoding_space_ref"]):
        chosen = rows[part]
        index = slice(chosen[0], chosen[-1] + 1) if np.ptp(chosen) < len(chosen) else chosen
        kept = kept_samples(heads[part.start], readouts.data.shape[2])
        data, trajectory = readouts.data[index, :, kept], readouts.trajectory[index, kept]
        sound = _sound(data, trajectory)
        for run in stretches(sound):
            if sound[run.start]:
                paths = _paths(trajectory[run])
                paths["order"] = earlier + part.start + np.arange(run.start, run.stop)
                paths["line"] = counter(heads[part][run], LINE)
                yield Lines(heads[part][run], data[run], trajectory[run], paths)
            else:
                yield heads[part][run]


def has_block_of_zeros(data: np.ndarray) -> np.ndarray:
    """Tell which readouts, before whitening, have lost a stretch of their samples to a damaged disk.

    Padding lies at the ends of all coils alike, a dead coil is all zeros, and a simulation fades into zeros.
    """
    found = np.zeros(len(data), bool)
    probes = data[..., ::ZERO_BLOCK] == 0
    if not probes.any():
        return found
    probes = probes & ~probes.all(2, keepdims=True)
    inner = np.maximum.accumulate(~probes, 2) & np.maximum.accumulate(~probes[..., ::-1], 2)[..., ::-1]
    for row in np.flatnonzero((probes & (inner | ~probes.all(1, keepdims=True))).any((1, 2))):
        used = np.flatnonzero(data[row].any(0))
        values = abs(data[row][data[row].any(1), used[0] : used[-1] + 1]).ravel()
        starts, stops = np.flatnonzero(np.diff(values == 0, prepend=False, append=False)).reshape(-1, 2).T
        if len(starts) == 1 and stops[0] - starts[0] >= ZERO_BLOCK:
            found[row] = values[[starts[0] - 1, stops[0] % len(values)]].min() > 1e-7 * values.max()
    return found


def _sound(data: np.ndarray, trajectory: np.ndarray) -> np.ndarray:
    """Tell which readouts have samples, all finite and not all zero."""
    if data.shape[2] < 2:
        return np.zeros(len(data), bool)
    with np.errstate(all="ignore"):
        totals = (data @ np.ones(data.shape[2], data.dtype)).sum(1)
        sound = np.isfinite(totals) & np.isfinite(trajectory.sum((1, 2)))
    sound[totals == 0] &= data[totals == 0].any((1, 2))
    return sound


@lru_cache(maxsize=16)
def _probes(samples: int) -> tuple[np.ndarray, np.ndarray]:
    """Choose samples of a readout, and (2, probe) weights that fit its first point and its step to them.

    The outer twelfths, where a real gradient may still be on its ramp, do not count in the fit.
    """
    margin = samples // 12
    inner = np.linspace(margin, samples - 1 - margin, 16).round().astype(int)
    weights = np.linalg.pinv(np.stack([np.ones(len(inner)), inner], 1))
    return np.append(inner, [0, samples - 1]), np.pad(weights, ((0, 0), (0, 2)))


def _paths(trajectory: np.ndarray) -> np.ndarray:
    count, samples, columns = trajectory.shape
    paths = np.zeros(count, PATH)
    paths["samples"], paths["straight"] = samples, True
    if columns >= 2:
        probes, weights = _probes(samples)
        probed = trajectory[:, probes].astype(float)
        points = probed[..., 0] + 1j * probed[..., 1]
        moves = points - points[:, :1]
        first, step = ((moves * row).sum(1, keepdims=True) for row in weights)
        paths["first"], paths["step"] = first[:, 0] + points[:, 0], step[:, 0]
        paths["bend"] = abs(moves - first - probes * step).max(1) / np.maximum(abs(step[:, 0]), 1e-30)
        paths["straight"] = paths["bend"] <= min(MOST_BEND, LEAST_BEND + samples / 100)
        paths["stored"] = probed[..., :3].any((1, 2))
    return paths
