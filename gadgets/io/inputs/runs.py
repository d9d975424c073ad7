"""Gathering single readouts into runs."""

from collections.abc import Iterable, Iterator
from itertools import groupby, islice

import numpy as np

from mocostream.gadgets.messages import Readouts

Readout = tuple[np.ndarray, np.ndarray, np.ndarray]
"""It has a head, data (coil, sample) and a trajectory (sample, column)."""

RUN_BYTES, RUN_READOUTS = 4 * 2**20, 128
"""A run is long enough to hide Python's cost of a message, and short enough to stay in the cache."""


def run_length(readout_bytes: int) -> int:
    return min(RUN_READOUTS, 1 + RUN_BYTES // (1 + readout_bytes))


def state_shape(heads: np.ndarray, data: np.ndarray, trajectory: np.ndarray) -> Readouts:
    """Make a run whose heads state the shape of its arrays."""
    heads["version"], heads["trajectory_dimensions"] = 1, trajectory.shape[2]
    heads["active_channels"], heads["number_of_samples"] = data.shape[1:]
    heads["available_channels"] = np.maximum(heads["available_channels"], data.shape[1])
    return Readouts(heads, data, trajectory)


def in_runs(readouts: Iterable[Readout]) -> Iterator[Readouts]:
    for (shape, _), alike in groupby(readouts, lambda readout: (readout[1].shape, readout[2].shape)):
        while run := list(islice(alike, run_length(8 * shape[0] * shape[1]))):
            heads, data, trajectory = zip(*run, strict=True)
            yield state_shape(np.array(heads), np.array(data, np.complex64), np.array(trajectory, np.float32))
