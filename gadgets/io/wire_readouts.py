"""Readouts on an MRD stream, plain or compressed."""

import numpy as np

from mocostream.core import limits
from mocostream.core.errors import Refusal
from mocostream.gadgets.io.wire_source import Source, checked
from mocostream.gadgets.messages import Readouts
from mocostream.gadgets.mrd.records import READOUT_HEAD, Flag

READOUT_ID = 1008
TRAJECTORY_COLUMNS = 64
PACKED = 1 << 53
"""Only this kind of `Flag.COMPRESSED` is read: `gadgetron_ismrmrd_client -P` or `-T`."""


def readout_frames(message: Readouts) -> bytes:
    count, coils, samples = message.data.shape
    rows = np.empty(count, _readout_type(coils, samples, message.trajectory.shape[2]))
    rows["id"], rows["head"] = READOUT_ID, message.heads
    rows["trajectory"], rows["data"] = message.trajectory, message.data
    rows["head"]["active_channels"], rows["head"]["number_of_samples"] = coils, samples
    rows["head"]["trajectory_dimensions"] = message.trajectory.shape[2]
    return rows.tobytes()


def _readout_type(coils: int, samples: int, columns: int) -> np.dtype:
    trajectory, data = ("trajectory", "<f4", (samples, columns)), ("data", "<c8", (coils, samples))
    return np.dtype([("id", "<u2"), ("head", READOUT_HEAD), trajectory, data])


def take_readouts(source: Source) -> Readouts:
    head = np.frombuffer(source.peek(2 + READOUT_HEAD.itemsize), READOUT_HEAD, offset=2)
    shape = (
        checked(head["active_channels"][0], limits.COILS, "coils in a readout"),
        checked(head["number_of_samples"][0], limits.SAMPLES, "samples in a readout"),
        checked(head["trajectory_dimensions"][0], TRAJECTORY_COLUMNS, "trajectory columns in a readout"),
    )
    if int(head["flags"][0]) & Flag.COMPRESSED:
        return _compressed_readout(source, head, *shape)
    row = _readout_type(*shape)
    source.peek(row.itemsize)
    run = _leading_run(source.buffer, row)
    del source.buffer[: len(run.heads) * row.itemsize]
    return run


def _leading_run(buffer: bytearray, row: np.dtype) -> Readouts:
    """Copy the readouts at the start of `buffer` that are shaped like the first."""
    rows = np.frombuffer(buffer, row, min(len(buffer) // row.itemsize, 1024))
    heads = rows["head"]
    alike = (rows["id"] == READOUT_ID) & (heads["flags"] & np.uint64(Flag.COMPRESSED) == 0)
    for name in ("active_channels", "number_of_samples", "trajectory_dimensions"):
        alike &= heads[name] == heads[name][0]
    rows = rows if alike.all() else rows[: alike.argmin()]
    return Readouts(rows["head"].copy(), rows["data"].copy(), rows["trajectory"].copy())


def _compressed_readout(source: Source, head: np.ndarray, coils: int, samples: int, columns: int) -> Readouts:
    """The trajectory is followed by a length, a count, a scale, a bit width and packed signed integers."""
    if int(head["flags"][0]) & Flag.COMPRESSED != PACKED:
        raise Refusal("readouts compressed with ZFP or a private method cannot be read; send them without -Z")
    source.take(2 + READOUT_HEAD.itemsize)
    trajectory = np.ndarray((1, samples, columns), "<f4", source.take(4 * samples * columns))
    size, count, scale, bits = source.unpack("<IQfB")
    needed = -(-count * bits // 8)
    # The client works out the size in single precision.
    if count != 2 * coils * samples or not 0 < bits < 32 or not 0 <= size - 13 - needed <= needed >> 22:
        raise Refusal("a compressed readout is damaged: its sizes disagree")
    packed = source.take(size - 13) + bytes(8)
    starts = np.arange(count) * bits
    words = np.ndarray(len(packed) - 7, "<i8", packed, strides=1)[starts // 8]
    with np.errstate(all="ignore"):
        values = ((words << (64 - bits - starts % 8)) >> (64 - bits)).astype(np.float32) / np.float32(scale)
    head["flags"] ^= np.uint64(PACKED)
    return Readouts(head, values.view(np.complex64).reshape(1, coils, samples), trajectory)
