"""Arrays in memory as the start of a stream."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Literal

import numpy as np

from mocostream.core.errors import Refusal
from mocostream.core.grid import Grid
from mocostream.gadgets.io.inputs.headers import header_of, space
from mocostream.gadgets.messages import Header, Message, Readouts
from mocostream.gadgets.mrd.records import READOUT_HEAD, TICK_S, Flag

UNIT_ERROR = 0.03
"""A readout of 32 samples or more ends within this share of the edge of k-space."""

Sampling = Literal["blades", "radial", "cartesian"]


@dataclass(frozen=True, kw_only=True, eq=False)
class Circumstances:
    """A scanner records this about a scan beyond its samples. The defaults serve bare arrays."""

    seconds: np.ndarray | None = None
    """Each (slice, shot, line) was taken at this time. By default they go shot by shot, without stamps."""
    thickness_mm: float = 5.0
    spacing_mm: float = 5.0
    axes: np.ndarray = field(default_factory=lambda: np.eye(3))
    """The rows are the read, phase and slice directions."""
    dwell_us: float = 5.0
    larmor_hz: int = 63_870_000
    sequence_ms: Mapping[str, float] = field(default_factory=dict)
    """These are the header's `sequenceParameters`, in the order of its schema."""


def scan_from_arrays(
    data: np.ndarray,
    k: np.ndarray,
    grid: Grid,
    noise: np.ndarray | None = None,
    sampling: Sampling = "blades",
    circumstances: Circumstances | None = None,
) -> Iterator[Message]:
    """Yield a header and readouts as a scanner would send them, in the order of time.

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
    _check_unit(k[0, 0], grid)
    if sampling == "cartesian":
        _check_raster(k, grid)
    known = circumstances or Circumstances()
    counter = "segment" if sampling == "blades" else "phase"
    steps = grid.shape[0] if sampling == "cartesian" else lines
    counts = {"kspace_encoding_step_1": steps, "slice": slices, counter: shots}
    sample_step = float(np.linalg.norm(k[0, 0, -1] - k[0, 0, 0])) / (samples - 1)
    oversampling = round(1 / (sample_step * grid.fov_mm[1]), 4)
    yield scan_header(grid, oversampling, coils, counts, "other" if sampling == "blades" else sampling, known)

    for piece in [] if noise is None else np.array_split(noise[None], noise.shape[1] // samples or 1, -1):
        piece = piece.astype(np.complex64)
        heads = readout_heads(piece, 0, known)
        heads["flags"] = Flag.NOISE
        yield Readouts(heads, piece, np.zeros((1, piece.shape[-1], 0), np.float32))

    seconds = np.zeros((slices, shots, lines)) if known.seconds is None else known.seconds
    for turn in seconds.min(-1).T.argsort(None, kind="stable"):
        shot, z = divmod(turn, slices)
        order = seconds[z, shot].argsort(kind="stable")
        trajectory, step = (k[shot, order] * grid.spacing_mm[::-1]).astype(np.float32), order
        if sampling == "cartesian":
            trajectory, step = (
                trajectory[..., :0],
                np.rint(k[shot, order, 0, 1] * grid.fov_mm[0]) + steps // 2,
            )
        samples_of = np.ascontiguousarray(data[z, shot].swapaxes(0, 1)[order], np.complex64)
        heads = readout_heads(samples_of, trajectory.shape[-1], known)
        heads["center_sample"] = np.linalg.norm(k[shot, order], axis=-1).argmin(1)
        heads["position"] = (z - (slices - 1) / 2) * known.spacing_mm * known.axes[2]
        heads["acquisition_time_stamp"] = np.rint(seconds[z, shot, order] / TICK_S)
        heads["idx"]["kspace_encode_step_1"], heads["idx"]["slice"], heads["idx"][counter] = step, z, shot
        yield Readouts(heads, samples_of, trajectory)


def _check_unit(line: np.ndarray, grid: Grid) -> None:
    """Refuse a line of k (sample, 2) that ends on the edge of k-space in a unit other than cycles/mm."""
    pixel, fov, span = grid.spacing_mm[-1], grid.fov_mm[-1], float(np.linalg.norm(line[-1] - line[0]))
    if not 0 < span < np.inf:
        raise Refusal("k must be finite, and advance along each line")
    reach = 2 * pixel * float(abs(line @ (line[-1] - line[0])).max()) / span
    units = {
        "+-0.5": pixel,
        "radians per pixel": 2 * np.pi * pixel,
        "cycles per field of view": fov,
        "1/m": 1000,
    }
    for name, factor in units.items():
        if abs(reach / factor - 1) < min(UNIT_ERROR, abs(reach - 1) / 2):
            raise Refusal(f"k must be in cycles/mm, but seems to be in {name}: divide it by {factor:.6g}")
    if not 1 / 8 < reach < 3:
        raise Refusal(f"k must be in cycles/mm, but it reaches {reach:.3g} times as far as the matrix does")


def _check_raster(k: np.ndarray, grid: Grid) -> None:
    """Cartesian readouts go without their trajectory, so counters must be able to tell all of it."""
    rows, size = k[..., 1] * grid.fov_mm[0], grid.shape[0]
    steps = np.rint(rows[..., :1]).clip(-(size // 2), size - 1 - size // 2)
    if not ((np.diff(k[..., 0]) > 0).all() and abs(rows - steps).max() < 0.05):
        raise Refusal(
            "Cartesian lines must run toward +x, at multiples of 1 / fov_mm in y, within the matrix"
        )


def readout_heads(data: np.ndarray, trajectory_columns: int, known: Circumstances) -> np.ndarray:
    """Give heads for (readout, coil, sample) `data`, without flags, counters or times."""
    heads = np.zeros(len(data), READOUT_HEAD)
    heads["version"], heads["sample_time_us"] = 1, known.dwell_us
    heads["available_channels"] = heads["active_channels"] = data.shape[1]
    heads["number_of_samples"], heads["trajectory_dimensions"] = data.shape[2], trajectory_columns
    heads["read_dir"], heads["phase_dir"], heads["slice_dir"] = known.axes
    return heads


def scan_header(
    grid: Grid, oversampling: float, coils: int, counts: dict[str, int], trajectory: str, known: Circumstances
) -> Header:
    """Describe a scan of `grid`. `counts` gives the number of values of each counter, by its limit's tag."""
    matrix, fov_mm = (*grid.shape[::-1], 1)[:3], (*grid.fov_mm[::-1], known.thickness_mm)[:3]
    wider = np.array([oversampling, 1, 1])
    limits = {
        name: {"minimum": 0, "maximum": count - 1, "center": count // 2 if name.startswith("kspace") else 0}
        for name, count in counts.items()
    }
    return header_of(
        {
            "acquisitionSystemInformation": {"relativeReceiverNoiseBandwidth": 1, "receiverChannels": coils},
            "experimentalConditions": {"H1resonanceFrequency_Hz": known.larmor_hz},
            "encoding": {
                "encodedSpace": space(wider * matrix, wider * fov_mm),
                "reconSpace": space(matrix, fov_mm),
                "encodingLimits": limits,
                "trajectory": trajectory,
            },
            "sequenceParameters": known.sequence_ms,
        }
    )
