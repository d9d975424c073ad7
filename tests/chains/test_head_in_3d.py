"""Stacks of slices through the whole rigid chain."""

import csv
from dataclasses import replace
from functools import cache

import numpy as np
import pytest

from mocostream.chains.loading import load_chain
from mocostream.chains.runner import run_chain
from mocostream.core.metrics import nrmse
from mocostream.core.motion.head.geometry import compose, distances_mm, invert
from mocostream.core.simulation.protocol import Protocol
from mocostream.core.simulation.scan import simulate
from mocostream.gadgets.io.outputs import Outputs
from mocostream.gadgets.io.simulated import simulated_messages
from mocostream.gadgets.messages import EndOfImage, Image, Motion, Readouts, Series, Shot, Status
from support import cupy_stand_in
from support.finished_images import save

STACK = Protocol.scanner(
    matrix=64,
    slices=10,
    shots=7,
    lines=16,
    coils=4,
    bandwidth_hz=900,
    motion="restless",
    shift_px=1,
    rotation_deg=3,
)
NOD = {"nod_deg": 6, "slide_mm": 3, "seed": 5, "oblique_deg": 25}
INNER = slice(2, -2)


@cache
def scan_of(**changes):
    return simulate(replace(STACK, **changes))


def through(messages, *settings, device="cpu"):
    return list(run_chain(load_chain("rigid", settings), messages, device=device, threads=1))


def corrected(messages):
    images = [each for each in messages if isinstance(each, Image) and each.series == Series.CORRECTED]
    return sorted(images, key=lambda image: image.key)


@cache
def messages_of(**changes):
    return through(simulated_messages(scan_of(**changes)))


def image_error(images, scan):
    return nrmse(np.stack([image.pixels for image in images])[INNER], scan.truth[INNER], scan.brain[INNER])


def pose_error_mm(images, scan, reference=None):
    true = scan.head_poses if reference is None else compose(invert(reference), scan.head_poses)
    found = np.stack([image.motion.head_poses for image in images])
    return np.sqrt(np.mean(distances_mm(found, true, scan.schedule.heights_mm[:, None])[INNER] ** 2))


def changed_heads(messages, change):
    for message in messages:
        if isinstance(message, Readouts):
            change(message.heads)
        yield message


def spread_out(heads):
    heads["position"] *= 3


def test_a_nod_of_an_oblique_stack_is_found_and_undone():
    scan, images = scan_of(**NOD), corrected(messages_of(**NOD))
    apart = corrected(through(changed_heads(simulated_messages(scan), spread_out)))
    assert all(image.motion.head_poses is None for image in apart)
    assert image_error(images, scan) < 0.6 * image_error(apart, scan)
    assert pose_error_mm(images, scan) < 0.7


@pytest.mark.parametrize("device", ["stand-in", pytest.param("cuda", marks=pytest.mark.gpu)], indirect=True)
def test_a_gpu_gives_the_same_images(device):
    cupy_stand_in.COUNTS.clear()
    images = corrected(through(simulated_messages(scan_of(**NOD)), device=device))
    counts = cupy_stand_in.COUNTS  # Only the stand-in counts.
    assert counts["operations"] <= 4500 * STACK.slices and counts["synchronisations"] <= 50 * STACK.slices
    assert not any("GPU" in text for image in images for text in image.warnings), images[0].warnings
    pairs = [(a.pixels, b.pixels) for a, b in zip(images, corrected(messages_of(**NOD)), strict=True)]
    assert max(nrmse(*pair) for pair in pairs) < 0.005


def test_only_slices_at_the_ends_say_that_they_lost_tissue():
    lost = ["out of reach" in image.verdict.text for image in corrected(messages_of(**NOD))]
    assert any(lost) and not any(lost[3:-3])


def test_the_pose_leaves_once_a_repetition_while_the_scan_runs():
    early = [
        each for each in messages_of(**NOD) if isinstance(each, Motion) and each.status is not Status.FINAL
    ]
    counts = [len(each.poses) for each in early if each.head_poses is not None]
    assert counts == list(range(1, STACK.shots + 1))


def test_a_move_between_passes_leaves_no_zigzag():
    settings = {"passes": 2, "motion": "between_passes", "shift_px": 1.3, "slices": 9}
    scan, images = scan_of(**settings), corrected(messages_of(**settings))
    assert image_error(images, scan) < 0.06 and pose_error_mm(images, scan) < 0.7
    assert min(image.verdict.motion_mm for image in images[1::2]) > 6


@pytest.mark.parametrize("settings", [{"motion": "none"}, {"motion": "none", "passes": 2}, {"seed": 2}])
def test_a_head_that_keeps_its_planes_gets_the_same_images_as_slice_by_slice(settings):
    scan, images = scan_of(**settings), corrected(messages_of(**settings))
    apart = corrected(through(changed_heads(simulated_messages(scan), spread_out)))
    for image, alone in zip(images, apart, strict=True):
        np.testing.assert_allclose(image.pixels, alone.pixels, atol=1e-3 * alone.pixels.max())
        assert not image.motion.head_poses[:, 2:5].any()


def test_unrelated_slices_flow_on_without_waiting():
    scan = simulate(Protocol(matrix=32, slices=6, shots=4, coils=1, shift_px=1))
    shots = [each for each in through(simulated_messages(scan)) if isinstance(each, Shot)]
    shots.sort(key=lambda shot: shot.timing.start_s)
    stream = [
        each for shot in shots for each in ([shot, EndOfImage(shot.key)] if shot.index == 3 else [shot])
    ]
    chain = load_chain("rigid")
    assert list(chain.gadgets[chain.gadget_names.index("align_head")](iter(stream))) == stream


def test_a_file_sorted_by_slice_is_put_in_the_order_of_its_time_stamps():
    header, *readouts = simulated_messages(scan_of(**NOD))
    readouts.sort(key=lambda each: each.heads["idx"]["slice"][0])
    assert pose_error_mm(corrected(through([header, *readouts])), scan_of(**NOD)) < 0.7


def test_two_stacks_without_time_stamps_are_corrected_each_by_itself():
    scan = scan_of(**NOD)

    def second(heads):
        heads["idx"]["slice"] = 2 * STACK.slices - 1 - heads["idx"]["slice"]
        for name in ("position", "read_dir", "phase_dir", "slice_dir"):
            heads[name] = np.roll(heads[name], 1, 1)

    (header, *ours), (_, *theirs) = simulated_messages(scan), changed_heads(simulated_messages(scan), second)
    both = [each for pair in zip(ours, theirs, strict=True) for each in pair]
    header = type(header)(header.xml.replace(b"<maximum>9</maximum>", b"<maximum>19</maximum>"))
    images = corrected(
        through(changed_heads([header, *both], lambda heads: heads["acquisition_time_stamp"].fill(0)))
    )
    assert max(pose_error_mm(images[:10], scan), pose_error_mm(images[:9:-1], scan)) < 0.7


def test_the_stack_takes_the_pose_of_the_repetition_that_the_user_names():
    scan = scan_of(**NOD)
    images = corrected(through(simulated_messages(scan), "refine_poses.reference=6"))
    assert pose_error_mm(images, scan, np.median(scan.head_poses[:, 6], 0)) < 0.7


def test_the_table_and_the_report_show_the_head(tmp_path):
    messages = [each for each in messages_of(**NOD) if isinstance(each, Image)]
    save(Outputs(motion=tmp_path / "m.csv", report=tmp_path / "r.html"), messages)
    rows, scan = list(csv.DictReader((tmp_path / "m.csv").read_text().splitlines())), scan_of(**NOD)
    np.testing.assert_allclose(
        [float(row["time_s"]) for row in rows], scan.schedule.start_s.ravel(), atol=0.003
    )
    nods = np.array([float(row["head_rx_deg"]) for row in rows])
    assert np.median(np.abs(nods - np.degrees(scan.head_poses[..., 3]).ravel())) < 0.5
    page = (tmp_path / "r.html").read_text()
    assert (
        "The head across 10 slices" in page
        and "Coronal cut, after" in page
        and "Sagittal cut, before" in page
    )
