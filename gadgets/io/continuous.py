"""A simulated free-breathing scan as the start of a stream."""

from collections.abc import Iterator

import numpy as np

from mocostream.core.simulation.continuous import ContinuousScan
from mocostream.core.simulation.continuous_protocol import ContinuousProtocol
from mocostream.gadgets.messages import Header, Message, Readouts
from mocostream.gadgets.mrd.records import READOUT_HEAD, TICK_S, Flag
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
    heads = np.zeros(len(data), READOUT_HEAD)
    heads["version"], heads["flags"], heads["sample_time_us"] = 1, flags, 2.5
    heads["available_channels"] = heads["active_channels"] = data.shape[1]
    heads["number_of_samples"], heads["center_sample"] = data.shape[2], data.shape[2] // 2
    heads["read_dir"], heads["phase_dir"], heads["slice_dir"] = np.eye(3)
    heads["acquisition_time_stamp"] = np.rint((START_S + seconds) / TICK_S)
    return Readouts(heads, data, np.zeros((len(data), data.shape[2], 0), np.float32))


def _waveform(number: int, start_s: float, step_s: float, values: np.ndarray) -> Waveform:
    head = np.zeros((), WAVEFORM_HEAD)
    head["version"], head["waveform_id"], head["sample_time_us"] = 1, number, step_s * 1e6
    head["time_stamp"] = round((START_S + start_s) / TICK_S)
    head["channels"], head["number_of_samples"] = 1, len(values)
    return Waveform(head, np.rint(2048 + 500 * values[None]).clip(0).astype(np.uint32))


def _header(protocol: ContinuousProtocol) -> Header:
    is_radial, partitions = protocol.sampling == "radial", protocol.partitions

    def space(name: str, factor: int) -> str:
        return (
            f"<{name}><matrixSize><x>{protocol.matrix * factor}</x><y>{protocol.matrix}</y>"
            f"<z>{partitions}</z></matrixSize><fieldOfView_mm><x>{protocol.fov_mm * factor}</x>"
            f"<y>{protocol.fov_mm}</y><z>{partitions * protocol.partition_mm}</z></fieldOfView_mm></{name}>"
        )

    limits = "".join(
        f"<kspace_encoding_step_{axis}><minimum>0</minimum><maximum>{count - 1}</maximum>"
        f"<center>{count // 2}</center></kspace_encoding_step_{axis}>"
        for axis, count in ((1, protocol.lines if is_radial else protocol.matrix), (2, partitions))
    )
    return Header(
        '<?xml version="1.0"?><ismrmrdHeader xmlns="http://www.ismrm.org/ISMRMRD">'
        "<acquisitionSystemInformation><relativeReceiverNoiseBandwidth>1</relativeReceiverNoiseBandwidth>"
        f"<receiverChannels>{protocol.coils}</receiverChannels></acquisitionSystemInformation>"
        "<experimentalConditions><H1resonanceFrequency_Hz>63870000</H1resonanceFrequency_Hz>"
        f"</experimentalConditions><encoding>{space('encodedSpace', 2)}{space('reconSpace', 1)}"
        f"<encodingLimits>{limits}</encodingLimits>"
        f"<trajectory>{'goldenangle' if is_radial else 'cartesian'}</trajectory></encoding>"
        "</ismrmrdHeader>".encode()
    )
