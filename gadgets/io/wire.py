"""MRD messages on a binary stream: a socket, a pipe or a file.

Every length is checked against a limit, and memory is taken only for bytes that have really arrived.
"""

import struct
from collections.abc import Callable, Container, Iterator
from dataclasses import dataclass
from enum import IntEnum
from io import BufferedIOBase
from math import prod

import numpy as np

from mocostream.core import limits
from mocostream.core.errors import Refusal
from mocostream.gadgets.io.image_record import IMAGE_HEAD, PIXEL_TYPES, ImageRecord
from mocostream.gadgets.messages import Header, Readouts
from mocostream.gadgets.mrd.records import READOUT_HEAD, Flag

CHUNK_BYTES = 4 * 2**20
NAME_BYTES = 1024
TEXT_BYTES = 2**20
WAVEFORM_BYTES = 16 * 2**20
TRAJECTORY_COLUMNS = 64
PACKED = 1 << 53
"""The one kind of `Flag.COMPRESSED` that is read: `gadgetron_ismrmrd_client -P` or `-T`."""


class Id(IntEnum):
    CONFIG_NAME = 1
    CONFIG_TEXT = 2
    HEADER = 3
    CLOSE = 4
    TEXT = 5
    QUERY = 6
    RESPONSE = 7
    ERROR = 8
    READOUT = 1008
    NOISE_REPLY = 1019
    IMAGE = 1022
    WAVEFORM = 1026


TEXT_PREFIXES = {
    Id.CONFIG_TEXT: "<I",
    Id.HEADER: "<I",
    Id.TEXT: "<I",
    Id.QUERY: "<8xQQ",
    Id.RESPONSE: "<QQ",
    Id.ERROR: "<Q",
    Id.NOISE_REPLY: "<Q",
}
"""What precedes the text: a tag, for queries and responses, and the length."""
TEXT_LIMITS = {Id.CONFIG_TEXT: limits.CHAIN_BYTES, Id.HEADER: limits.HEADER_BYTES}
ALL_IDS = frozenset(Id)
CLOSE = struct.pack("<H", Id.CLOSE)


@dataclass(frozen=True)
class Text:
    """Any of the messages that hold text: a chain or its name, the header, a log line, a query, ..."""

    id: Id
    body: bytes
    tag: int = 0
    """Pairs a response with its query."""

    def __str__(self) -> str:
        return self.body.decode(errors="replace")


@dataclass(frozen=True)
class Waveform:
    """No chain uses waveforms, so they stay as they came: header, then samples."""

    body: bytes


WireMessage = Text | Readouts | Waveform | ImageRecord


class CutOff(Refusal):
    """The bytes ended before CLOSE."""


def read_messages(read: Callable[[int], bytes], accepted: Container[int] = ALL_IDS) -> Iterator[WireMessage]:
    """The messages up to CLOSE. `read(n)` gives from 1 to n bytes, or none at the end, as `recv` does.

    A run holds the readouts that have arrived in full: none is held back for more to come.
    """
    source = _Source(read)
    while (code := struct.unpack("<H", source.peek(2))[0]) != Id.CLOSE:
        if code not in accepted:
            raise Refusal(f"unexpected message id {code}: this is not an MRD stream of plain readouts")
        if code == Id.READOUT:
            yield _readouts(source)
            continue
        source.take(2)
        if code == Id.WAVEFORM:
            samples, channels = struct.unpack_from("<HH", source.peek(40), 28)
            size = _checked(4 * samples * channels, WAVEFORM_BYTES, "bytes in a waveform")
            yield Waveform(bytes(source.take(40 + size)))
        else:
            yield _image(source) if code == Id.IMAGE else _text(source, Id(code))


def read_scan(stream: BufferedIOBase) -> Iterator[Header | Readouts]:
    """The header and readouts of an MRD stream file or pipe; all else in it is skipped."""
    headed = False
    for message in read_messages(stream.read1):
        if isinstance(message, Text) and message.id == Id.HEADER:
            if headed:
                raise Refusal("the stream has a second header")
            headed = True
            yield Header(message.body)
        elif isinstance(message, Readouts):
            if not headed:
                raise Refusal("the stream has no header before its readouts")
            yield message
    if not headed:
        raise Refusal("the stream has no header")


def encode(message: WireMessage | Header) -> bytes:
    match message:
        case Header():
            return encode(Text(Id.HEADER, message.xml))
        case Text(Id.CONFIG_NAME, name):
            _checked(len(name), NAME_BYTES - 1, "bytes in a chain's name")
            return struct.pack(f"<H{NAME_BYTES}s", Id.CONFIG_NAME, name)
        case Text(code, body, tag):
            prefix = (tag, len(body)) if code in (Id.QUERY, Id.RESPONSE) else (len(body),)
            return struct.pack("<H", code) + struct.pack(TEXT_PREFIXES[code], *prefix) + body
        case Waveform(body):
            return struct.pack("<H", Id.WAVEFORM) + body
        case ImageRecord(head, meta, pixels):
            prefix_bytes = struct.pack(f"<H{IMAGE_HEAD.itemsize}sQ", Id.IMAGE, head.tobytes(), len(meta))
            return prefix_bytes + meta + pixels.tobytes()
    count, coils, samples = message.data.shape
    rows = np.empty(count, _readout_type(coils, samples, message.trajectory.shape[2]))
    rows["id"], rows["head"] = Id.READOUT, message.heads
    rows["trajectory"], rows["data"] = message.trajectory, message.data
    rows["head"]["active_channels"], rows["head"]["number_of_samples"] = coils, samples
    rows["head"]["trajectory_dimensions"] = message.trajectory.shape[2]
    return rows.tobytes()


class _Source:
    def __init__(self, read: Callable[[int], bytes]) -> None:
        self.read, self.buffer = read, bytearray()

    def peek(self, size: int) -> bytearray:
        while len(self.buffer) < size:
            if not (chunk := self.read(CHUNK_BYTES)):
                raise CutOff("the stream is cut off: it ends without a CLOSE message")
            self.buffer += chunk
        return self.buffer[:size]

    def take(self, size: int) -> bytearray:
        taken = self.peek(size)
        del self.buffer[:size]
        return taken

    def unpack(self, layout: str) -> tuple:
        return struct.unpack(layout, self.take(struct.calcsize(layout)))


def _checked(count: int, limit: int, what: str) -> int:
    if count > limit:
        raise Refusal(f"{count} {what}; the limit is {limit}")
    return int(count)


def _text(source: _Source, code: Id) -> Text:
    if code == Id.CONFIG_NAME:
        return Text(code, bytes(source.take(NAME_BYTES)).partition(b"\0")[0])
    *tag, size = source.unpack(TEXT_PREFIXES[code])
    _checked(size, TEXT_LIMITS.get(code, TEXT_BYTES), f"bytes in a {code.name} message")
    return Text(code, bytes(source.take(size)).rstrip(b"\0"), *tag)


def _image(source: _Source) -> ImageRecord:
    head = np.frombuffer(source.take(IMAGE_HEAD.itemsize), IMAGE_HEAD).reshape(())
    if (dtype := PIXEL_TYPES.get(int(head["data_type"]))) is None:
        raise Refusal(f"an image has the unknown pixel type {head['data_type']}")
    shape = (int(head["channels"]), *head["matrix_size"].tolist()[::-1])
    _checked(prod(max(size, 1) for size in shape), limits.VOXELS, "pixels in an image")
    size = _checked(source.unpack("<Q")[0], TEXT_BYTES, "bytes in an image's attributes")
    meta = bytes(source.take(size)).rstrip(b"\0")
    head["attribute_string_len"] = len(meta)
    return ImageRecord(head, meta, np.ndarray(shape, dtype, source.take(prod(shape) * dtype.itemsize)))


def _readout_type(coils: int, samples: int, columns: int) -> np.dtype:
    trajectory, data = ("trajectory", "<f4", (samples, columns)), ("data", "<c8", (coils, samples))
    return np.dtype([("id", "<u2"), ("head", READOUT_HEAD), trajectory, data])


def _readouts(source: _Source) -> Readouts:
    head = np.frombuffer(source.peek(2 + READOUT_HEAD.itemsize), READOUT_HEAD, offset=2)
    shape = (
        _checked(head["active_channels"][0], limits.COILS, "coils in a readout"),
        _checked(head["number_of_samples"][0], limits.SAMPLES, "samples in a readout"),
        _checked(head["trajectory_dimensions"][0], TRAJECTORY_COLUMNS, "trajectory columns in a readout"),
    )
    if int(head["flags"][0]) & Flag.COMPRESSED:
        return _compressed_readout(source, head, *shape)
    row = _readout_type(*shape)
    source.peek(row.itemsize)
    run = _leading_run(source.buffer, row)
    del source.buffer[: len(run.heads) * row.itemsize]
    return run


def _leading_run(buffer: bytearray, row: np.dtype) -> Readouts:
    """A copy of the readouts at the start of `buffer` that are shaped like the first."""
    rows = np.frombuffer(buffer, row, min(len(buffer) // row.itemsize, 1024))
    heads = rows["head"]
    alike = (rows["id"] == Id.READOUT) & (heads["flags"] & np.uint64(Flag.COMPRESSED) == 0)
    for name in ("active_channels", "number_of_samples", "trajectory_dimensions"):
        alike &= heads[name] == heads[name][0]
    rows = rows if alike.all() else rows[: alike.argmin()]
    return Readouts(rows["head"].copy(), rows["data"].copy(), rows["trajectory"].copy())


def _compressed_readout(
    source: _Source, head: np.ndarray, coils: int, samples: int, columns: int
) -> Readouts:
    """After the trajectory: a length, a count, a scale, a bit width, then tightly packed signed integers."""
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
