import socket
from contextlib import contextmanager, suppress
from threading import Thread

import h5py
import numpy as np
import pytest

from mocostream.core.errors import Refusal
from mocostream.gadgets.io import wire
from mocostream.gadgets.io.image_record import image_record
from mocostream.gadgets.io.raw_file import write_raw
from mocostream.gadgets.io.wire import Id, Text
from mocostream.gadgets.messages import Notice, Waveform
from mocostream.gadgets.mrd.records import Flag
from mocostream.gadgets.mrd.waveforms import WAVEFORM_HEAD
from mocostream.tools.live import client
from mocostream.tools.live.link import PARAMETERS_READ
from mocostream.tools.live.output import SUPERSEDES
from mocostream.tools.remote_replay import replay_remotely
from support.finished_images import HEADER, PLANE, finished_image
from support.plain_chain import random_readouts

IMAGE = image_record(finished_image(warnings=("lines are missing",)), 1)
SCAN = (HEADER, random_readouts(3))


@contextmanager
def scripted(*replies, farewell=wire.CLOSE):
    """A server that reads a whole scan, then sends `replies`. Gives its address and what it has read."""
    heard = []

    def attend():
        with listener.accept()[0] as peer, suppress(Refusal):
            heard.extend(wire.read_messages(peer.recv))
            peer.sendall(b"".join(map(wire.encode, replies)) + farewell)

    with socket.create_server(("127.0.0.1", 0)) as listener:
        Thread(target=attend, daemon=True).start()
        yield f"127.0.0.1:{listener.getsockname()[1]}", heard


def notices(results):
    return [result.text for result in results if isinstance(result, Notice)]


def test_a_name_settings_and_readouts_are_sent_and_each_warning_is_given_once():
    warning = Text(Id.TEXT, b"WRN: slice 0: lines are missing")
    with scripted(PARAMETERS_READ, Text(Id.TEXT, b"INFO no ERROR"), warning, IMAGE) as (address, heard):
        results = list(client.play(address, "rigid", SCAN, overrides=["a.b=1"]))
    assert [message.id for message in heard[:3]] == [Id.CONFIG_NAME, Id.HEADER, Id.TEXT]
    assert b'"parameters": {"a.b": "1"}' in heard[2].body and np.array_equal(heard[3].data, SCAN[1].data)
    assert notices(results) == ["slice 0: lines are missing"] and np.array_equal(
        results[1].pixels, IMAGE.pixels
    )


def test_a_gadgetron_gets_a_files_text_and_its_silence_about_settings_is_noted(tmp_path):
    (chain := tmp_path / "chain.xml").write_bytes(b"<configuration/>")
    with scripted(IMAGE, IMAGE) as (address, heard):
        missing, unheard = notices(client.play(address, str(chain), SCAN, overrides=["a.b=1"]))
    assert heard[0] == Text(Id.CONFIG_TEXT, b"<configuration/>")
    assert missing == "lines are missing" and "did not confirm" in unheard


@pytest.mark.parametrize(
    ("replies", "farewell", "cause"),
    [
        (
            [IMAGE, Text(Id.TEXT, b"[Main Thread/Stream] ERROR: Errors: \nno\x1b angles\n")],
            wire.CLOSE,
            "Errors: no angles$",
        ),
        ([Text(Id.TEXT, b"ERROR    no angles")], wire.CLOSE, "reports: no angles"),
        ([Text(Id.ERROR, b"no angles")], wire.CLOSE, "reports: no angles"),
        ([], wire.CLOSE, "no image"),
        ([IMAGE], b"", "broke"),
    ],
)
def test_a_servers_failure_is_never_a_success(replies, farewell, cause):
    with scripted(*replies, farewell=farewell) as (address, _), pytest.raises(Refusal, match=cause):
        list(client.play(address, "rigid", SCAN))


def test_a_saved_image_gives_way_only_to_one_that_supersedes_it_and_waveforms_are_sent(tmp_path):
    write_raw(tmp_path / "raw.h5", [*SCAN, Waveform(np.zeros((), WAVEFORM_HEAD), np.ones((1, 3), np.uint32))])
    replies = [
        image_record(finished_image(pixels=np.full(PLANE.shape, value, np.float32)), index, meta)
        for value, index, meta in [(1, 1, {}), (2, 2, {}), (3, 2, {}), (4, 1, {SUPERSEDES: "true"})]
    ]
    options = {"settings": [], "noise": None, "group": None, "force": False, "realtime": False}
    with scripted(*replies) as (address, heard):
        replay_remotely(tmp_path / "raw.h5", address, "rigid", tmp_path / "out.h5", **options)
    with h5py.File(tmp_path / "out.h5") as file:
        assert file["dataset/image_0/data"][:, 0, 0, 0, 0].tolist() == [4, 2, 3]
    assert heard[2].data.tolist() == [[1, 1, 1]]


def test_a_damaged_file_is_reported_as_such():
    def damaged():
        yield from SCAN
        raise Refusal("the file is cut short")

    with scripted(IMAGE) as (address, _), pytest.raises(Refusal, match="cut short"):
        list(client.play(address, "rigid", damaged()))


@pytest.mark.parametrize("address", ["9002", "127.0.0.1:", "127.0.0.1:70000"])
def test_bad_addresses(address):
    with pytest.raises(Refusal, match="HOST:PORT"):
        list(client.play(address, "rigid", SCAN))


def test_realtime_follows_the_time_stamps(monkeypatch):
    waits = []
    monkeypatch.setattr(client, "monotonic", lambda: 0)
    monkeypatch.setattr(client, "Event", lambda: type("", (), {"wait": waits.append, "set": list})())
    stamps = [5, 9000, 9000, 9400, 100, 500, 10**9]
    readouts = random_readouts(7, acquisition_time_stamp=stamps, flags=[Flag.NOISE] + [0] * 6)
    with scripted(IMAGE) as (address, heard):
        list(client.play(address, "rigid", [HEADER, readouts], realtime=True))
    assert waits == [0, 0, 1, 1, 2, 2 + client.LONGEST_PAUSE_S]
    assert np.array_equal(np.concatenate([run.data for run in heard[2:]]), readouts.data)
