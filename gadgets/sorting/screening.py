"""Picking the readouts that belong in an image, and noting what each says about its path in k-space."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from mocostream.core import limits
from mocostream.core.errors import Refusal
from mocostream.gadgets.messages import Readouts
from mocostream.gadgets.mrd.header import Header
from mocostream.gadgets.mrd.records import Flag, flagged
from mocostream.gadgets.sorting.encoding import number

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

PATH = np.dtype(
    [
        ("samples", int),  # without the discarded ones
        ("order", int),  # how many image readouts came before it
        ("stored", bool),  # whether a trajectory is stored
        ("first", complex),  # x + iy of the first sample, in the producer's units
        ("step", complex),  # the mean step from one sample to the next
        ("straight", bool),  # whether all steps are alike
        ("turn", float),  # of `read_dir`, from that of the slice's first readout
        ("leading_step", complex),  # the forward step of that first readout
        ("mirrored", bool),  # whether `phase_dir` has changed sides since then
        ("blade", int),  # the number that `angle_step_deg` multiplies
    ]
)


@dataclass(frozen=True, eq=False)
class Lines:
    """Sound readouts of one encoding, without their discarded samples; shapes are those of `Readouts`."""

    heads: np.ndarray
    data: np.ndarray
    trajectory: np.ndarray
    paths: np.ndarray
    """(readout,) of `PATH`."""

    def __getitem__(self, rows: slice | np.ndarray) -> "Lines":
        return Lines(self.heads[rows], self.data[rows], self.trajectory[rows], self.paths[rows])

    def __len__(self) -> int:
        return len(self.heads)


def calibration_only(heads: np.ndarray) -> np.ndarray:
    return flagged(heads, Flag.CALIBRATION) & ~flagged(heads, Flag.CALIBRATION_AND_IMAGING)


def image_data(readouts: Readouts, header: Header) -> np.ndarray:
    """Which readouts are meant for an image. Calibration lines from other coils are not."""
    coils = readouts.data.shape[1]
    wanted = ~flagged(readouts.heads, NOT_IMAGE_DATA)
    if coils != number(header.root, "acquisitionSystemInformation/receiverChannels", coils):
        wanted &= ~calibration_only(readouts.heads)
    return wanted


def check_size(readouts: Readouts) -> None:
    _, coils, samples = readouts.data.shape
    if coils > limits.COILS or samples > limits.SAMPLES:
        raise Refusal(
            f"a readout of {coils} coils and {samples} samples is beyond the limit of "
            f"{limits.COILS} coils and {limits.SAMPLES} samples"
        )


def stretches(*columns: np.ndarray) -> Iterator[slice]:
    """The longest slices within which no column changes."""
    table = np.stack(columns)
    changes = np.flatnonzero((table[:, 1:] != table[:, :-1]).any(0)) + 1
    edges = [0, *changes.tolist(), table.shape[1]]
    return (slice(start, stop) for start, stop in pairwise(edges) if stop > start)


def kept_samples(head: np.ndarray, samples: int) -> slice:
    return slice(int(head["discard_pre"]), max(0, samples - int(head["discard_post"])))


def screen(readouts: Readouts, header: Header, earlier: int) -> Iterator[Lines | np.ndarray]:
    """The sound image readouts as `Lines` and the heads of the damaged ones, in order of arrival.

    `earlier` is the number of image readouts that have come before these.
    """
    check_size(readouts)
    rows = np.flatnonzero(image_data(readouts, header))
    heads = readouts.heads[rows]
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
                yield Lines(heads[part][run], data[run], trajectory[run], paths)
            else:
                yield heads[part][run]


def _sound(data: np.ndarray, trajectory: np.ndarray) -> np.ndarray:
    """Which readouts have samples, all finite and not all zero."""
    if data.shape[2] < 2:
        return np.zeros(len(data), bool)
    with np.errstate(all="ignore"):
        totals = (data @ np.ones(data.shape[2], data.dtype)).sum(1)
        sound = np.isfinite(totals) & np.isfinite(trajectory.sum((1, 2)))
    sound[totals == 0] &= data[totals == 0].any((1, 2))
    return sound


def _paths(trajectory: np.ndarray) -> np.ndarray:
    count, samples, columns = trajectory.shape
    paths = np.zeros(count, PATH)
    paths["samples"], paths["straight"] = samples, True
    if columns >= 2:
        probes = np.linspace(0, samples - 1, 12).astype(int)
        points = trajectory[:, probes, 0].astype(float) + 1j * trajectory[:, probes, 1].astype(float)
        first, step = points[:, :1], (points[:, -1:] - points[:, :1]) / (samples - 1)
        paths["first"], paths["step"] = first[:, 0], step[:, 0]
        paths["straight"] = (abs(points - first - probes * step) <= 0.1 * abs(step)).all(1)
        paths["stored"] = trajectory[:, probes, :3].any((1, 2)) if columns > 2 else points.any(1)
    return paths
