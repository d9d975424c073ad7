"""Arrays in memory as the start of a stream."""

from collections.abc import Iterator
from typing import Literal

import numpy as np

from mocostream.core.errors import Refusal
from mocostream.core.grid import Grid
from mocostream.gadgets.messages import Header, Message, Readouts
from mocostream.gadgets.mrd.records import READOUT_HEAD, Flag

SLICE_MM = 5.0
DWELL_US = 5.0
TICKS_PER_SHOT = 120
"""Time stamps count 2.5 ms."""

Sampling = Literal["blades", "radial", "cartesian"]


def scan_from_arrays(
    data: np.ndarray,
    k: np.ndarray,
    grid: Grid,
    noise: np.ndarray | None = None,
    sampling: Sampling = "blades",
) -> Iterator[Message]:
    """A header and readouts as a scanner would send them: shot by shot, the slices interleaved.

    `data` is (slice, shot, coil, line, sample), `k` (shot, line, sample, 2) in cycles/mm, and `noise`
    (coil, sample). Blades are counted by `segment`; other shots are motion states, counted by `phase`.
    """
    if (
        data.ndim != 5
        or k.shape != (data.shape[1], *data.shape[3:], 2)
        or data.shape[-1] < 2
        or not data.size
    ):
        raise Refusal(
            f"data is (slice, shot, coil, line, sample) and k is (shot, line, sample, 2), "
            f"not {data.shape} and {k.shape}"
        )
    slices, shots, coils, lines, samples = data.shape
    if noise is not None and (noise.ndim != 2 or len(noise) != coils):
        raise Refusal(f"noise is (coil, sample) with {coils} coils, not {noise.shape}")
    counter = "segment" if sampling == "blades" else "phase"
    steps = grid.shape[0] if sampling == "cartesian" else lines
    counts = {"kspace_encoding_step_1": steps, "slice": slices, counter: shots}
    yield _header(grid, k, coils, counts, "other" if sampling == "blades" else sampling)

    for piece in [] if noise is None else np.array_split(noise[None], noise.shape[1] // samples or 1, -1):
        piece = piece.astype(np.complex64)
        heads = _heads(piece, 0)
        heads["flags"] = Flag.NOISE
        yield Readouts(heads, piece, np.zeros((1, piece.shape[-1], 0), np.float32))

    for shot in range(shots):
        trajectory = (k[shot] * grid.spacing_mm[::-1]).astype(np.float32)
        step = np.arange(lines)
        if sampling == "cartesian":
            trajectory, step = trajectory[..., :0], np.rint(k[shot, :, 0, 1] * grid.fov_mm[0]) + steps // 2
        for z in range(slices):
            samples_of = np.ascontiguousarray(data[z, shot].swapaxes(0, 1), np.complex64)
            heads = _heads(samples_of, trajectory.shape[-1])
            heads["center_sample"] = np.linalg.norm(k[shot], axis=-1).argmin(1)
            heads["position"][:, 2] = (z - (slices - 1) / 2) * SLICE_MM
            heads["acquisition_time_stamp"] = (shot + z / slices) * TICKS_PER_SHOT
            heads["idx"]["kspace_encode_step_1"], heads["idx"]["slice"], heads["idx"][counter] = step, z, shot
            yield Readouts(heads, samples_of, trajectory)


def _heads(data: np.ndarray, trajectory_columns: int) -> np.ndarray:
    heads = np.zeros(len(data), READOUT_HEAD)
    heads["version"], heads["sample_time_us"] = 1, DWELL_US
    heads["available_channels"] = heads["active_channels"] = data.shape[1]
    heads["number_of_samples"], heads["trajectory_dimensions"] = data.shape[2], trajectory_columns
    heads["read_dir"], heads["phase_dir"], heads["slice_dir"] = np.eye(3)
    return heads


def _header(grid: Grid, k: np.ndarray, coils: int, counts: dict[str, int], trajectory: str) -> Header:
    (rows, columns), (height, width) = grid.shape, grid.fov_mm
    sample_step = float(np.linalg.norm(k[0, 0, -1] - k[0, 0, 0])) / (k.shape[2] - 1)
    if not 0 < sample_step < np.inf:
        raise Refusal("k must be finite, and advance along each line")
    oversampling = round(1 / (sample_step * width), 4)

    def space(name: str, factor: float) -> str:
        return (
            f"<{name}><matrixSize><x>{round(columns * factor)}</x><y>{rows}</y><z>1</z></matrixSize>"
            f"<fieldOfView_mm><x>{width * factor}</x><y>{height}</y><z>{SLICE_MM}</z></fieldOfView_mm>"
            f"</{name}>"
        )

    limits = "".join(
        f"<{name}><minimum>0</minimum><maximum>{count - 1}</maximum>"
        f"<center>{count // 2 if name.startswith('kspace') else 0}</center></{name}>"
        for name, count in counts.items()
    )
    return Header(
        '<?xml version="1.0"?><ismrmrdHeader xmlns="http://www.ismrm.org/ISMRMRD">'
        "<acquisitionSystemInformation><relativeReceiverNoiseBandwidth>1</relativeReceiverNoiseBandwidth>"
        f"<receiverChannels>{coils}</receiverChannels></acquisitionSystemInformation>"
        "<experimentalConditions><H1resonanceFrequency_Hz>63870000</H1resonanceFrequency_Hz>"
        f"</experimentalConditions><encoding>{space('encodedSpace', oversampling)}{space('reconSpace', 1)}"
        f"<encodingLimits>{limits}</encodingLimits><trajectory>{trajectory}</trajectory></encoding>"
        "</ismrmrdHeader>".encode()
    )
