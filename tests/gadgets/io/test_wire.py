import io
import struct
from contextlib import suppress

import ismrmrd.serialization
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mocostream.core.errors import Refusal
from mocostream.gadgets.io import wire
from mocostream.gadgets.io.image_record import IMAGE_HEAD
from mocostream.gadgets.io.wire import Id, Text
from mocostream.gadgets.io.wire_source import CutOff
from mocostream.gadgets.messages import Header, Readouts
from mocostream.gadgets.mrd.records import READOUT_HEAD
from support.live import CLOSE, header, name, readout, text, waveform

quick = settings(max_examples=60, deadline=None, derandomize=True)


def read(frames, at_a_time=2**30):
    stream = io.BytesIO(frames)
    return list(wire.read_messages(lambda size: stream.read(min(size, at_a_time))))


def framed(code, item):
    return struct.pack("<H", code) + item.to_bytes()


def head_frame(code, dtype, **fields):
    head = np.zeros((), dtype)
    for field, value in fields.items():
        head[field] = value
    return struct.pack("<H", code) + head.tobytes()


def compressed(integers, bits, scale, flag=54, count=None):
    packed = sum((int(value) % 2**bits) << (bits * place) for place, value in enumerate(integers))
    blob = struct.pack("<QfB", count or len(integers), scale, bits)
    blob += packed.to_bytes(-(-bits * len(integers) // 8), "little")
    sizes = {"active_channels": 2, "number_of_samples": len(integers) // 4}
    head = head_frame(1008, READOUT_HEAD, flags=1 << (flag - 1) | 1, **sizes)
    return head + struct.pack("<I", len(blob)) + blob


@quick
@given(
    st.lists(st.tuples(st.integers(1, 2), st.sampled_from([0, 3, 4]), st.sampled_from([0, 2])), max_size=8),
    st.integers(1, 2000),
)
def test_readouts_of_any_shape_survive_any_fragmentation(shapes, at_a_time):
    rng = np.random.default_rng(0)
    sent = [
        ismrmrd.Acquisition.from_array(
            rng.standard_normal((coils, 2 * samples), np.float32).view(np.complex64),
            rng.standard_normal((samples, columns), np.float32),
            scan_counter=number,
        )
        for number, (coils, samples, columns) in enumerate(shapes)
    ]
    frames = b"".join(framed(1008, one) for one in sent)
    runs = read(frames + CLOSE, at_a_time)
    rows = [row for run in runs for row in zip(run.heads, run.data, run.trajectory, strict=True)]
    for one, (head, data, trajectory) in zip(sent, rows, strict=True):
        assert head["scan_counter"] == one.scan_counter
        assert np.array_equal(data, one.data) and np.array_equal(trajectory, one.traj)
    assert b"".join(map(wire.encode, runs)) == frames


def test_readouts_that_have_arrived_form_one_run_and_wait_for_no_more():
    chunks = [readout(1) * 3 + readout(2)[:50]]
    assert len(next(wire.read_messages(lambda _: chunks.pop())).heads) == 3


@pytest.mark.parametrize(
    ("frame", "message"),
    [
        (name("rigid"), Text(Id.CONFIG_NAME, b"rigid")),
        (text(2, b"<a/>"), Text(Id.CONFIG_TEXT, b"<a/>")),
        (text(5, b"{}\0"), Text(Id.TEXT, b"{}")),
        (struct.pack("<HQQQ", 6, 0, 9, 2) + b"hi", Text(Id.QUERY, b"hi", 9)),
        (struct.pack("<HQQ", 7, 9, 2) + b"ho", Text(Id.RESPONSE, b"ho", 9)),
        (struct.pack("<HQ", 8, 2) + b"no", Text(Id.ERROR, b"no")),
        (struct.pack("<HQ", 1019, 2) + b"no", Text(Id.NOISE_REPLY, b"no")),
    ],
    ids=range(7),
)
def test_layouts(frame, message):
    assert read(frame + CLOSE) == [message]
    assert wire.encode(message) == frame


def test_a_waveform_is_read_as_ismrmrd_writes_it():
    (found,) = read(waveform() + CLOSE)
    assert found.data.tolist() == [[0, 1, 2, 3], [4, 5, 6, 7]] and wire.encode(found) == waveform()


@quick
@given(
    st.sampled_from(["u2", "i2", "f4", "f8", "c8", "c16"]),
    st.lists(st.integers(0, 3), min_size=1, max_size=4),
)
def test_an_array_of_any_type_and_shape_is_passed_over(dtype, shape):
    ismrmrd.serialization.ProtocolSerializer(stream := io.BytesIO()).serialize(np.ones(shape, dtype))
    skipped, run = read(stream.getvalue() + readout(7) + CLOSE, 5)
    assert skipped == wire.Skipped(Id.ARRAY) and run.data[0, 0, 0] == 7


def test_counted_nuls_are_stripped():
    assert read(text(3, b"<a/>\0") + CLOSE) == [Text(Id.HEADER, b"<a/>")]


@pytest.mark.parametrize("dtype", ["u2", "i2", "u4", "f4", "f8", "c8", "c16"])
def test_images_of_each_pixel_type_that_ismrmrd_writes(dtype):
    sent = ismrmrd.Image.from_array(np.arange(48).reshape(2, 2, 3, 4).astype(dtype), transpose=False)
    sent.meta = ismrmrd.Meta({"a": "b"})
    (image,) = read(framed(1022, sent) + CLOSE)
    assert image.pixels.dtype == dtype and np.array_equal(image.pixels, sent.data)
    assert wire.encode(image) == framed(1022, sent)


@quick
@given(st.integers(1, 31), st.integers(1, 9))
def test_compressed_readouts_are_unpacked(bits, samples):
    integers = np.random.default_rng(bits).integers(-(2 ** (bits - 1)), 2 ** (bits - 1), 4 * samples)
    plain, run = read(readout(1, 1, samples=samples) + compressed(integers, bits, 4) + CLOSE)
    assert len(plain.heads) == 1 and run.heads["flags"] == 1
    assert np.array_equal(run.data.view(np.float32).ravel(), integers.astype(np.float32) / 4)


@pytest.mark.parametrize(
    ("frame", "cause"),
    [
        (b"GET / HTTP/1.1", "unexpected message id"),
        (struct.pack("<HI", 2, 2**32 - 1), "CONFIG_TEXT message; the limit"),
        (struct.pack("<HI", 3, 2**32 - 1), "HEADER message; the limit"),
        (struct.pack("<HQQQ", 6, 0, 0, 2**64 - 1), "QUERY message; the limit"),
        (head_frame(1008, READOUT_HEAD, active_channels=65535), "coils"),
        (head_frame(1008, READOUT_HEAD, number_of_samples=65535), "samples"),
        (head_frame(1008, READOUT_HEAD, trajectory_dimensions=65535), "columns"),
        (struct.pack("<H", 1026) + b"\xff" * 40, "waveform"),
        (head_frame(1022, IMAGE_HEAD, data_type=9), "pixel type"),
        (head_frame(1022, IMAGE_HEAD, data_type=5, matrix_size=65535, channels=0), "pixels"),
        (head_frame(1022, IMAGE_HEAD, data_type=5) + b"\xff" * 8, "attributes"),
        (struct.pack("<HHHH2Q", 1030, 5, 0, 2, 2**40, 2**40), "bytes in an array"),
        (struct.pack("<HHHH", 1030, 5, 0, 65535), "axes"),
        (struct.pack("<H", 1018), "DICOM"),
        (compressed([0] * 4, 8, 1, flag=53), "ZFP"),
        (compressed([0] * 4, 8, 1, count=2**60), "damaged"),
        (compressed([0] * 4, 32, 1), "damaged"),
    ],
    ids=range(17),
)
def test_bad_sizes_are_refused_without_waiting_for_the_bytes(frame, cause):
    with pytest.raises(Refusal, match=cause):
        read(frame)


SCAN = name("x") + header() + readout(1) + waveform() + compressed([1] * 8, 5, 1) + CLOSE


@quick
@given(st.integers(0, len(SCAN) - 1))
def test_a_stream_that_stops_anywhere_is_cut_off(size):
    with pytest.raises(CutOff):
        read(SCAN[:size])


@quick
@given(st.dictionaries(st.integers(1000, len(SCAN) - 1), st.integers(0, 255), max_size=20))
def test_damage_gives_a_refusal_or_messages_that_can_be_sent_on(damage):
    with suppress(Refusal):
        frames = b"".join(map(wire.encode, read(bytes(damage.get(*byte) for byte in enumerate(SCAN)))))
        assert len(frames) > 1024


def test_a_stream_file_gives_its_header_and_readouts():
    assert [type(item) for item in wire.read_scan(io.BytesIO(SCAN))] == [Header, Readouts, Readouts]


@pytest.mark.parametrize("frames", [b"", readout(1), header() * 2], ids=range(3))
def test_a_stream_file_needs_one_header_first(frames):
    with pytest.raises(Refusal, match="header"):
        list(wire.read_scan(io.BytesIO(frames + CLOSE)))
