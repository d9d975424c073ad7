"""The real chain on a socket, beside the same scan from a file."""

import json
from contextlib import nullcontext
from itertools import islice

import h5py
import numpy as np
import pytest

from mocostream.chains.api import reconstruct
from mocostream.chains.loading import load_chain
from mocostream.core.metrics import nrmse
from mocostream.core.simulation.protocol import Protocol
from mocostream.core.simulation.scan import simulate
from mocostream.gadgets.io import wire
from mocostream.gadgets.io.continuous import continuous_messages
from mocostream.gadgets.io.image_record import ImageRecord
from mocostream.gadgets.io.raw_file import write_raw
from mocostream.gadgets.io.simulated import simulated_messages
from mocostream.gadgets.messages import Header, Series
from mocostream.tools.live.client import opening
from mocostream.tools.live.output import SUPERSEDES
from mocostream.tools.remote_replay import replay_remotely
from support.breathing import breathing_scan
from support.live import CLOSE, attribute, connect, lines, scan, serving, text

SHOTS = 6


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("server")


@pytest.fixture(scope="module")
def port(folder):
    with serving(folder, chain="rigid", max_scans=1, record=folder / "raw") as server:
        yield server.port


@pytest.fixture(scope="module")
def messages():
    """Two interleaved slices, without any flag that would end one."""
    protocol = Protocol(matrix=48, coils=2, slices=2, shots=SHOTS, shift_px=2)
    return list(simulated_messages(simulate(protocol)))


@pytest.fixture(scope="module")
def replayed(messages):
    return reconstruct(messages)


def frames(messages, *overrides):
    return list(map(wire.encode, opening("rigid", overrides, messages)))


def series(replies, index):
    images = [reply for reply in replies if isinstance(reply, ImageRecord)]
    return [image for image in images if image.head["image_series_index"] == index]


def test_a_slice_leaves_when_it_is_complete_and_agrees_with_replay_and_the_recording(
    port, folder, messages, replayed
):
    *early, last = frames(messages)
    client = connect(port, *early)
    first = next(reply for reply in client.replies if series([reply], Series.CORRECTED))
    (second,) = series(client.finish(last, CLOSE), Series.CORRECTED)
    assert (first.head["slice"], second.head["slice"]) == (0, 1)
    assert nrmse(np.concatenate([first.pixels[0], second.pixels[0]]), replayed.corrected) < 1e-3
    assert (
        nrmse(
            reconstruct(max((folder / "raw").iterdir(), key=lambda path: path.stat().st_mtime_ns)).corrected,
            replayed.corrected,
        )
        < 1e-3
    )


def test_a_preview_and_a_pose_follow_each_blade(port, messages, replayed):
    replies = scan(port, *frames(messages, "preview.every=1", "output.poses=true", "output.pixels=int16"))
    assert len(series(replies, Series.PREVIEW)) == 2 * SHOTS
    poses = [json.loads(line.partition("pose ")[2]) for line in lines(replies) if "pose " in line]
    turns = [pose["rotation_deg"] for pose in poses if pose["slice"] == 1]
    assert np.allclose(turns, np.degrees(replayed.motion[1].poses[:, 2]), atol=3)
    assert all(image.pixels.dtype == np.int16 and image.pixels.max() > 100 for image in series(replies, 0))


@pytest.mark.parametrize("setting", ["output.pixels=complex64", "recover.complex=true"])
def test_complex_images_have_the_phase_of_a_replay(port, messages, setting):
    expected = reconstruct(messages, load_chain("rigid", ["recover.complex=true"])).corrected
    images = sorted(
        series(scan(port, *frames(messages, setting)), 0), key=lambda image: int(image.head["slice"])
    )
    error = np.concatenate([image.pixels[0] for image in images]) - expected
    assert (
        abs(error).max() < 1e-2 * abs(expected).max() and abs(error.imag).max() < abs(expected.imag).max() / 2
    )


def test_a_continuous_scan_gives_the_image_of_a_replay(port):
    messages, settings = list(continuous_messages(breathing_scan())), ["fit_patterns.matrix=32"]
    (image,) = series(scan(port, *map(wire.encode, opening("free_breathing", settings, messages))), 0)
    assert (
        nrmse(image.pixels[0], reconstruct(messages, load_chain("free_breathing", settings)).corrected) < 1e-3
    )


def test_if_a_motion_gadget_fails_the_image_leaves_uncorrected_with_a_warning(port, messages):
    chain = b"gadgets: [whiten_noise, accumulate_shots, broken_tracker, combine_coils, refine_poses, recover]"
    replies = scan(port, text(2, chain), *frames(messages)[1:])
    assert all(line.startswith("WRN") for line in lines(replies)) and "diverged" in lines(replies)[0]
    assert len(series(replies, Series.UNCORRECTED)) == 2
    assert ["diverged" in attribute(image, "ImageComments") for image in series(replies, 0)] == [True] * 2


@pytest.mark.parametrize("inside_gadgetron", [False, True])
def test_blades_that_come_after_their_image_has_left_give_one_that_supersedes_it(
    port, folder, messages, replayed, inside_gadgetron
):
    """The scanner is slower than the chain: the first images are out before the fifth blade is sent."""
    header, *runs = messages
    promise = f"<maximum>{SHOTS - 1}</maximum>".encode()
    assert header.xml.count(promise) == 1
    early = [run for run in runs if run.heads["idx"]["segment"].max() < 4]
    first_part = frames([Header(header.xml.replace(promise, b"<maximum>3</maximum>")), *early])
    with serving(folder, inside_gadgetron=True) if inside_gadgetron else nullcontext() as gadget:
        client = connect(gadget.port if gadget else port, *first_part)
        first = list(islice((reply for reply in client.replies if series([reply], 0)), 2))
        replies = client.finish(*map(wire.encode, runs[len(early) :]), CLOSE)
    again = sorted(series(replies, 0), key=lambda image: int(image.head["image_index"]))
    assert {int(image.head["image_index"]) for image in first} == {1, 2}
    assert [(image.head["image_index"], attribute(image, SUPERSEDES)) for image in again] == [
        (1, "true"),
        (2, "true"),
    ]
    assert nrmse(np.concatenate([image.pixels[0] for image in again]), replayed.corrected) < 0.01
    assert all("warning" in attribute(image, "ImageComments") for image in again)
    assert bool(lines(replies)) != inside_gadgetron


def test_replay_to_a_server_saves_its_images(port, tmp_path, messages, replayed):
    write_raw(raw := tmp_path / "raw.h5", messages)
    options = {"settings": [], "noise": None, "group": None, "force": False, "realtime": False}
    replay_remotely(raw, f"127.0.0.1:{port}", "rigid", tmp_path / "out.h5", **options)
    with h5py.File(tmp_path / "out.h5") as file:
        assert nrmse(file["dataset/image_0/data"][:, 0, 0], replayed.corrected) < 1e-3
