"""What one connection can ask for, and what it cannot break."""

import gc
import io
import json
import logging
import os
import socket
import struct

import ismrmrd.serialization
import numpy as np
import psutil
import pytest

from mocostream.chains import channel
from mocostream.gadgets.io import wire
from mocostream.gadgets.io.image_record import parse_meta
from mocostream.gadgets.io.wire import Id, Text
from mocostream.tools.live.job import Job
from support import live_gadgets
from support.live import (
    CLOSE,
    ECHO,
    attribute,
    brightness,
    connect,
    eventually,
    header,
    is_gone,
    lines,
    name,
    readout,
    scan,
    serving,
    text,
    waveform,
)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("server")


@pytest.fixture(scope="module")
def port(folder):
    """With room for one scan, so each test also shows that the one before gave its place back."""
    with serving(folder, max_scans=1, record=folder / "raw") as server:
        yield server.port


def parameters(**values):
    return text(5, json.dumps({"version": "1.1.0", "parameters": values}).encode() + b"\0")


def noise_summary(port, measurement):
    query = (
        f"<a><classname>NoiseSummaryGadget</classname><v>GadgetronNoiseCovarianceMatrix_{measurement}</v></a>"
    )
    (reply,) = scan(port, text(2, query.encode()))
    assert reply.id == Id.NOISE_REPLY
    return {key: value for key, (value,) in parse_meta(reply.body).items()}


def newest_recording(folder):
    return max((folder / "raw").iterdir(), key=lambda path: path.stat().st_mtime_ns)


def recorded_values(path):
    with path.open("rb") as file:
        _, *runs = wire.read_scan(file)
    return [value for run in runs for value in run.data[:, 0, 0].real]


@pytest.mark.parametrize(
    "config", [b"", name("echo"), name("invertcontrast"), text(2, ECHO + b"\0")], ids=range(4)
)
def test_an_image_leaves_before_the_client_closes(port, config):
    client = connect(port, config, header(), waveform(), readout(7))
    assert brightness([next(client.replies)]) == [7]
    assert brightness(client.finish(readout(8), CLOSE)) == [8]


def test_fire_parameters(port):
    values = {"config": "echo", "options": "", "typo": "1", "echo.gain": "2", "output.pixels": "complex64"}
    replies = scan(port, name("openrecon"), header(), parameters(**values), readout(7))
    assert brightness(replies) == [14] and replies[-1].head["image_type"] == 5
    assert lines(replies)[-1] == "WRN: the parameter 'typo' is unknown, and ignored"


def test_queries(port):
    queries = [struct.pack("<HQQQ", 6, 0, len(key), len(key)) + key for key in (b"gadgetron::version", b"x")]
    assert scan(port, *queries) == [Text(Id.RESPONSE, b"4.7.2", 18), Text(Id.RESPONSE, b"Unknown query", 1)]


@pytest.mark.parametrize("config", ["echo", "default_measurement_dependencies.xml"])
def test_noise_sent_as_an_earlier_measurement(port, folder, config):
    assert noise_summary(port, config) == {"status": "failed"}
    assert scan(port, name(config), header(config, coils="AB"), readout(3, 5, noise=True)) == []
    summary = noise_summary(port, config)
    assert summary.pop("status") == "success"
    assert list(map(float, summary.values())) == [2, 3, 4, 5, 5]
    (image,) = scan(port, header(noise=config, coils="BA"), readout(1, 1))
    assert attribute(image, "noise") == "[[5.0, 3.0]]"
    assert recorded_values(newest_recording(folder)) == [5, 1]
    warning, *_, image = scan(port, header(noise=config, coils="AC"), readout(1, 1))
    assert "without the scan's coils C" in str(warning) and attribute(image, "noise") == "[]"


def test_a_missing_noise_scan_is_mentioned_unless_the_scan_brings_its_own(port):
    assert "noise scan" in lines(scan(port, header(noise="never"), readout(1)))[0]
    (image,) = scan(port, header(noise="never"), readout(2, noise=True), readout(1))
    assert attribute(image, "noise") == "[[2.0]]"


@pytest.mark.parametrize(
    ("frames", "cause"),
    [
        (b"GET / HTTP/1.1\r\n\r\n", "unexpected message id"),
        (struct.pack("<HI", 3, 2**32 - 1), "the limit is"),
        (struct.pack("<H", 1050), "bucket"),
        (text(3, b"<unclosed>"), "not well-formed"),
        (readout(1), "before the header"),
        (header() * 2, "one header"),
        (header(), "no imaging readouts"),
        (header() + readout(1, noise=True), "no imaging readouts"),
        (name("rigd") + header() + readout(1), "rigid"),
        (header() + text(5, b"{broken") + readout(1), "JSON"),
        (header() + parameters(**{"echo.table": "/x"}) + readout(1), "may not set"),
        (header() + readout(live_gadgets.REFUSE), "no angles"),
        (header() + readout(live_gadgets.FAIL), "ZeroDivisionError"),
        (header() + readout(live_gadgets.CRASH), "process died"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_failure_is_told_and_ends_that_connection_alone(port, frames, cause, caplog):
    caplog.set_level(logging.INFO)
    (line,) = lines(scan(port, frames))
    assert line.startswith("ERROR: ") and cause in line
    assert brightness(scan(port, header(), readout(7))) == [7]
    assert "finished" in caplog.text and "Jane" not in caplog.text


def test_a_chain_file_cannot_be_named(port, folder):
    (other := folder / "other.xml").write_bytes(ECHO)
    assert lines(scan(port, name(str(other)), header(), readout(1)))[0].startswith("ERROR")


@pytest.mark.parametrize("trouble", [b"garbage!", readout(live_gadgets.REFUSE)], ids=range(2))
def test_a_client_can_finish_sending_after_an_error(port, trouble):
    client = connect(port, header(), trouble)
    assert str(next(client.replies)).startswith("ERROR")
    assert client.finish(readout(1, samples=2**15) * 64, CLOSE) == []


def test_reading_goes_on_while_the_chain_is_stuck_and_a_vanished_client_frees_the_worker(port, folder):
    client = connect(port, header(), readout(7))
    worker = int(attribute(next(client.replies), "process"))
    client.send(readout(live_gadgets.HANG), readout(1, samples=2**15) * 128, readout(2)[:100])
    client.socket.shutdown(socket.SHUT_WR)
    assert "cut off" in str(next(client.replies)) and is_gone(worker)
    client.socket.close()
    recording = newest_recording(folder)
    assert recorded_values(recording) == [7, live_gadgets.HANG] + [1] * 128
    assert recording.stat().st_mode & 0o077 == recording.parent.stat().st_mode & 0o077 == 0


@pytest.mark.parametrize("half_first", [False, True])
def test_a_client_that_leaves_after_close_frees_its_slot(port, half_first):
    client = connect(port, header(), readout(7), readout(live_gadgets.HANG), CLOSE)
    worker = int(attribute(next(client.replies), "process"))
    if half_first:
        client.socket.shutdown(socket.SHUT_WR)
        assert str(next(client.replies)) == "INFO: still computing" and not is_gone(worker)
    client.socket.close()
    eventually(lambda: is_gone(worker))
    eventually(lambda: brightness(scan(port, header(), readout(8))) == [8])


def test_a_client_that_closes_only_its_sending_half_gets_its_image(port):
    client = connect(port, header(), readout(live_gadgets.SLOW), CLOSE)
    client.socket.shutdown(socket.SHUT_WR)
    assert brightness(client.replies) == [live_gadgets.SLOW]


def test_arrays_and_images_are_passed_over_with_one_warning_each(port):
    stream = io.BytesIO()
    sender = ismrmrd.serialization.ProtocolSerializer(stream)
    for item in [np.ones((2, 3), "c8"), ismrmrd.Image.from_array(np.ones((3, 3), "f4"))] * 2:
        sender.serialize(item)
    replies = scan(port, header(), stream.getvalue(), readout(7), stream.getvalue(), readout(8))
    assert brightness(replies) == [7, 8]
    assert [line.split()[:3] for line in lines(replies)] == [
        ["WRN:", "the", kind] for kind in ("arrays", "images")
    ]


def test_waveforms_reach_the_chain_however_many_come_before_the_first_readout(port, monkeypatch):
    monkeypatch.setattr(channel, "BUFFER_BYTES", 10_000)
    first, second = scan(port, header(), waveform() * 50, readout(1), waveform(), readout(2))
    assert [attribute(image, "waveforms") for image in (first, second)] == ["50", "51"]


def test_text_ends_in_nul_as_fire_expects(port):
    with connect(port, header(), readout(live_gadgets.REFUSE), CLOSE).socket as peer:
        assert peer.makefile("rb").read().endswith(b"Doe^Jane\0" + CLOSE)


def test_a_scan_beyond_the_limit_is_told_so_and_still_recorded(port, folder):
    first = connect(port, header(), readout(1))
    next(first.replies)
    assert "busy" in lines(scan(port, header(), readout(2)))[0]
    eventually(lambda: recorded_values(newest_recording(folder)) == [2])
    assert noise_summary(port, "none")["status"] == "failed"
    assert brightness(first.finish(readout(3), CLOSE)) == [3]


def test_a_worker_is_reused_and_replaced_if_it_dies_while_idle(port):
    first, second = (int(attribute(scan(port, header(), readout(1))[0], "process")) for _ in range(2))
    assert first == second != os.getpid()
    os.kill(first, 9)
    eventually(lambda: not psutil.pid_exists(first))
    assert brightness(scan(port, header(), readout(7))) == [7]


def test_a_scan_goes_on_if_it_cannot_be_recorded(port, folder):
    (folder / "raw").rename(folder / "away")
    replies = scan(port, header(), readout(7))
    (folder / "away").rename(folder / "raw")
    assert "cannot be recorded" in lines(replies)[0] and brightness(replies) == [7]


def test_a_connections_buffers_are_freed_without_a_garbage_collection(port):
    gc.collect()
    gc.disable()
    try:
        for last in (readout(1), readout(live_gadgets.REFUSE), b"garbage!"):
            scan(port, header(), last)
        eventually(lambda: not any(type(thing) is Job for thing in gc.get_objects()))
    finally:
        gc.enable()
