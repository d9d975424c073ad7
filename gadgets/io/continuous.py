"""A simulated free-breathing scan as the start of a stream."""

from collections.abc import Iterator

import numpy as np

from mocostream.core.simulation.continuous import ContinuousScan
from mocostream.core.simulation.continuous_protocol import ContinuousProtocol
from mocostream.gadgets.io.arrays import Circumstances, readout_heads, scan_header
from mocostream.gadgets.messages import Header, Message, Readouts
from mocostream.gadgets.mrd.records import TICK_S, Flag
from mocostream.gadgets.mrd.waveforms import WAVEFORM_HEAD, Waveform

START_S = 36000
"""Time stamps count from midnight."""
PIECE_S = 0.2
"""Readouts and waveforms take turns this often."""
WAVEFORM_IDS = {"ecg": 0, "belt": 2}


def continuous_messages(scan: ContinuousScan) -> Iterator[Message]:
    """Yield the scan as its scanner would send it. Spokes carry the trajectory that was asked for."""
    protocol = scan.protocol
    yield _header(protocol)
    if scan.noise is not None:
        yield _readouts(scan.noise[None], np.zeros(1), Flag.NOISE)
    for start in np.arange(0, protocol.duration_s, PIECE_S):
        for name, (seconds, values) in scan.traces.items():
            now = slice(*np.searchsorted(seconds, np.array([start, start + PIECE_S]) - 1e-9))
            if len(values[now]) and name == "navigator":
                yield _readouts(values[now], seconds[now], Flag.NAVIGATOR)
            elif len(values[now]):
                yield _waveform(WAVEFORM_IDS[name], seconds[now.start], seconds[1], values[now])
        now = slice(*np.searchsorted(scan.seconds, np.array([start, start + PIECE_S]) - 1e-9))
        if len(scan.seconds[now]):
            yield _lines(scan, now)


def _lines(scan: ContinuousScan, now: slice) -> Readouts:
    protocol, seconds, steps = scan.protocol, scan.seconds[now], scan.steps[now]
    lines = _readouts(scan.data[now], seconds, Flag(0))
    lines.heads["idx"]["kspace_encode_step_1"], lines.heads["idx"]["kspace_encode_step_2"] = steps.T
    if "triggers" in protocol.recorded:
        since = seconds - scan.beats_s[np.searchsorted(scan.beats_s, seconds, "right") - 1]
        lines.heads["physiology_time_stamp"][:, 0] = np.rint(since / TICK_S)
    if protocol.sampling == "cartesian":
        return lines
    lines.heads["trajectory_dimensions"] = 2
    return Readouts(
        lines.heads, lines.data, protocol.trajectory(steps)[..., :2] * protocol.grid.spacing_mm[-1]
    )


def _readouts(data: np.ndarray, seconds: np.ndarray, flags: Flag) -> Readouts:
    heads = readout_heads(data, 0, Circumstances(dwell_us=2.5))
    heads["flags"], heads["center_sample"] = flags, data.shape[2] // 2
    heads["acquisition_time_stamp"] = np.rint((START_S + seconds) / TICK_S)
    return Readouts(heads, data, np.zeros((len(data), data.shape[2], 0), np.float32))


def _waveform(number: int, start_s: float, step_s: float, values: np.ndarray) -> Waveform:
    head = np.zeros((), WAVEFORM_HEAD)
    head["version"], head["waveform_id"], head["sample_time_us"] = 1, number, step_s * 1e6
    head["time_stamp"] = round((START_S + start_s) / TICK_S)
    head["channels"], head["number_of_samples"] = 1, len(values)
    return Waveform(head, np.rint(2048 + 500 * values[None]).clip(0).astype(np.uint32))


def _header(protocol: ContinuousProtocol) -> Header:
    steps, trajectory = (
        (protocol.lines, "goldenangle") if protocol.sampling == "radial" else (protocol.matrix, "cartesian")
    )
    counts = {"kspace_encoding_step_1": steps, "kspace_encoding_step_2": protocol.partitions}
    known = Circumstances(thickness_mm=protocol.partition_mm)
    return scan_header(protocol.grid, 2, protocol.coils, counts, trajectory, known)
