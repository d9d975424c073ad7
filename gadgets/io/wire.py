"""MRD messages on a binary stream: a socket, a pipe or a file.

Every length is checked against a limit, and memory is taken only for bytes that have really arrived.
"""

import struct
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from enum import IntEnum
from io import BufferedIOBase
from math import prod

import numpy as np

from mocostream.core import limits
from mocostream.core.errors import Refusal
from mocostream.gadgets.io.image_record import IMAGE_HEAD, PIXEL_TYPES, ImageRecord
from mocostream.gadgets.io.wire_readouts import READOUT_ID, readout_frames, take_readouts
from mocostream.gadgets.io.wire_source import Source, checked
from mocostream.gadgets.messages import Header, Readouts
from mocostream.gadgets.mrd.waveforms import WAVEFORM_HEAD, Waveform

NAME_BYTES = 1024
TEXT_BYTES = 2**20
WAVEFORM_BYTES = 16 * 2**20
ARRAY_AXES, ARRAY_BYTES = 64, 2**35


class Id(IntEnum):
    CONFIG_NAME = 1
    CONFIG_TEXT = 2
    HEADER = 3
    CLOSE = 4
    TEXT = 5
    QUERY = 6
    RESPONSE = 7
    ERROR = 8
    READOUT = READOUT_ID
    NOISE_REPLY = 1019
    IMAGE = 1022
    WAVEFORM = 1026
    ARRAY = 1030


UNREAD_IDS = {
    1001: "a readout in the layout that came before ISMRMRD",
    **dict.fromkeys(
        (1004, 1005, 1006, 1009, 1010, 1011, 1015, 1016, 1017, 1020, 1021), "an old kind of image"
    ),
    **dict.fromkeys((1012, 1018), "a DICOM file"),
    1023: "a buffer of Gadgetron's, so a gadget before this one has sorted the readouts",
    1024: "an image array of Gadgetron's",
    1050: "a bucket of Gadgetron's, so a gadget before this one has gathered the readouts",
}

TEXT_PREFIXES = {
    Id.CONFIG_TEXT: "<I",
    Id.HEADER: "<I",
    Id.TEXT: "<I",
    Id.QUERY: "<8xQQ",
    Id.RESPONSE: "<QQ",
    Id.ERROR: "<Q",
    Id.NOISE_REPLY: "<Q",
}
"""This precedes the text: a tag, for queries and responses, and the length."""
TEXT_LIMITS = {Id.CONFIG_TEXT: limits.CHAIN_BYTES, Id.HEADER: limits.HEADER_BYTES}
ALL_IDS = frozenset(Id)
CLOSE = struct.pack("<H", Id.CLOSE)


@dataclass(frozen=True)
class Text:
    """This is any message that holds text, such as a chain or its name, the header or a log line."""

    id: Id
    body: bytes
    tag: int = 0
    """It pairs a response with its query."""

    def __str__(self) -> str:
        return self.body.decode(errors="replace")


@dataclass(frozen=True)
class Skipped:
    """An array or an image went by, which no chain takes. Its bytes were not kept."""

    id: Id


WireMessage = Text | Readouts | Waveform | ImageRecord


def read_messages(
    read: Callable[[int], bytes], *, keep_images: bool = True
) -> Iterator[WireMessage | Skipped]:
    """Give the messages up to CLOSE. `read(n)` gives from 1 to n bytes, or none at the end, as `recv` does.

    A run holds the readouts that have arrived in full: none is held back for more to come.
    """
    source = Source(read)
    while (code := struct.unpack("<H", source.peek(2))[0]) != Id.CLOSE:
        if code not in ALL_IDS:
            kind = f"it carries {UNREAD_IDS[code]}" if code in UNREAD_IDS else "this is not an MRD stream"
            raise Refusal(
                f"unexpected message id {code}: {kind}, and only plain readouts and images are read"
            )
        if code == Id.READOUT:
            yield take_readouts(source)
            continue
        source.take(2)
        if code == Id.WAVEFORM:
            yield _waveform(source)
        elif code == Id.ARRAY:
            yield _skipped_array(source)
        else:
            yield _image(source, keep_images) if code == Id.IMAGE else _text(source, Id(code))


def read_scan(
    stream: BufferedIOBase, on_waveform: Callable[[Waveform], None] | None = None
) -> Iterator[Header | Readouts]:
    """Give the header and readouts of an MRD stream file or pipe. Texts, images and arrays are skipped."""
    headed = False
    for message in read_messages(stream.read1, keep_images=False):
        if isinstance(message, Text) and message.id == Id.HEADER:
            if headed:
                raise Refusal("the stream has a second header")
            headed = True
            yield Header(message.body)
        elif isinstance(message, Readouts):
            if not headed:
                raise Refusal("the stream has no header before its readouts")
            yield message
        elif isinstance(message, Waveform) and on_waveform:
            on_waveform(message)
    if not headed:
        raise Refusal("the stream has no header")


def encode(message: WireMessage | Header) -> bytes:
    match message:
        case Header():
            return encode(Text(Id.HEADER, message.xml))
        case Text(Id.CONFIG_NAME, name):
            checked(len(name), NAME_BYTES - 1, "bytes in a chain's name")
            return struct.pack(f"<H{NAME_BYTES}s", Id.CONFIG_NAME, name)
        case Text(code, body, tag):
            body += b"\0" * (code == Id.TEXT)  # FIRE reads a C string
            prefix = (tag, len(body)) if code in (Id.QUERY, Id.RESPONSE) else (len(body),)
            return struct.pack("<H", code) + struct.pack(TEXT_PREFIXES[code], *prefix) + body
        case Waveform(_, data):
            return (
                struct.pack("<H", Id.WAVEFORM) + sized_head(message).tobytes() + data.astype("<u4").tobytes()
            )
        case ImageRecord(head, meta, pixels):
            prefix_bytes = struct.pack(f"<H{IMAGE_HEAD.itemsize}sQ", Id.IMAGE, head.tobytes(), len(meta))
            return prefix_bytes + meta + pixels.tobytes()
    return readout_frames(message)


def sized_head(waveform: Waveform) -> np.ndarray:
    """Give the waveform's head with the sizes of its samples, and with zeros in its padding."""
    head = np.zeros((), WAVEFORM_HEAD)
    for name in WAVEFORM_HEAD.names or ():
        head[name] = waveform.head[name]
    head["channels"], head["number_of_samples"] = waveform.data.shape
    return head


def _text(source: Source, code: Id) -> Text:
    if code == Id.CONFIG_NAME:
        return Text(code, bytes(source.take(NAME_BYTES)).partition(b"\0")[0])
    *tag, size = source.unpack(TEXT_PREFIXES[code])
    checked(size, TEXT_LIMITS.get(code, TEXT_BYTES), f"bytes in a {code.name} message")
    return Text(code, bytes(source.take(size)).rstrip(b"\0"), *tag)


def _waveform(source: Source) -> Waveform:
    head = np.frombuffer(source.take(WAVEFORM_HEAD.itemsize), WAVEFORM_HEAD).reshape(())
    shape = int(head["channels"]), int(head["number_of_samples"])
    size = checked(4 * prod(shape), WAVEFORM_BYTES, "bytes in a waveform")
    return Waveform(head, np.ndarray(shape, "<u4", source.take(size)))


def _pixel_type(code: int) -> np.dtype:
    if code not in PIXEL_TYPES:
        raise Refusal(f"an image or array has the unknown pixel type {code}")
    return PIXEL_TYPES[code]


def _skipped_array(source: Source) -> Skipped:
    """An NDArray is its type, a version, the number of its axes, their sizes and its values."""
    code, _, axes = source.unpack("<HHH")
    shape = source.unpack(f"<{checked(axes, ARRAY_AXES, 'axes in an array')}Q")
    source.skip(checked(prod(shape) * _pixel_type(code).itemsize, ARRAY_BYTES, "bytes in an array"))
    return Skipped(Id.ARRAY)


def _image(source: Source, keep: bool) -> ImageRecord | Skipped:
    head = np.frombuffer(source.take(IMAGE_HEAD.itemsize), IMAGE_HEAD).reshape(())
    dtype = _pixel_type(int(head["data_type"]))
    shape = (int(head["channels"]), *head["matrix_size"].tolist()[::-1])
    checked(prod(max(size, 1) for size in shape), limits.VOXELS, "pixels in an image")
    size = checked(source.unpack("<Q")[0], TEXT_BYTES, "bytes in an image's attributes")
    if not keep:
        source.skip(size + prod(shape) * dtype.itemsize)
        return Skipped(Id.IMAGE)
    meta = bytes(source.take(size)).rstrip(b"\0")
    head["attribute_string_len"] = len(meta)
    return ImageRecord(head, meta, np.ndarray(shape, dtype, source.take(prod(shape) * dtype.itemsize)))
