import re
from dataclasses import replace

import numpy as np
import pytest

from mocostream.chains.loading import load_chain
from mocostream.core.errors import Refusal
from mocostream.core.simulation import physiology
from mocostream.gadgets.io.continuous import continuous_messages
from mocostream.gadgets.messages import Image, Motion, Notice, Readouts
from support.breathing import HEART, breathing_scan, correlation, organ_error


def gating_of(messages, *settings):
    chain = load_chain("free_breathing", settings)
    for gadget in chain.gadgets[: chain.gadget_names.index("gate") + 1]:
        messages = gadget(messages)
    sent = list(messages)
    *_, motion = [each for each in sent if isinstance(each, Motion)]
    return motion.model.gating, " ".join(each.text for each in sent if isinstance(each, Notice))


@pytest.mark.parametrize(
    ("wanted", "used"), [("auto", "navigators"), ("belt", "waveform"), ("centre", "centre")]
)
def test_each_source_gives_the_breathing(wanted, used):
    scan = breathing_scan(recorded=("navigator", "belt"))
    gating, notes = gating_of(continuous_messages(scan), f"gate.breathing={wanted}")
    assert used in gating.breathing_source and not notes
    assert correlation(gating, scan) > 0.95


def test_a_belt_that_disagrees_is_passed_over_and_a_missing_one_is_refused():
    scan = breathing_scan(recorded=("navigator", "belt"))
    seconds, _ = scan.traces["belt"]
    gating, notes = gating_of(
        continuous_messages(replace(scan, traces={"belt": (seconds, np.sin(3 * seconds))}))
    )
    assert "centre" in gating.breathing_source and "does not show in the respiratory waveform" in notes
    with pytest.raises(Refusal, match="respiratory waveform"):
        gating_of(continuous_messages(breathing_scan()), "gate.breathing=belt")


def test_the_signal_and_pictures_of_end_expiration_come_while_the_scan_runs():
    scan, read = breathing_scan(lines=1200, duration_s=24, coils=2), []

    def counted(messages):
        for message in messages:
            read.append(len(message.heads) if isinstance(message, Readouts) else 0)
            yield message

    chain = load_chain("free_breathing", ["preview_rest.matrix=48"])
    stream = counted(continuous_messages(scan))
    for gadget in chain.gadgets[: chain.gadget_names.index("preview_rest") + 1]:
        stream = gadget(stream)
    previews = [(sum(read), each) for each in stream if isinstance(each, Image)]
    assert len(previews) >= 3 and previews[0][0] < 0.7 * sum(read)
    assert all(correlation(image.gating, scan) > 0.97 for _, image in previews)
    assert organ_error(previews[0][1].pixels, scan) < 0.12


def test_a_missing_signal_is_reported_before_the_scan_ends():
    scan = breathing_scan(sampling="cartesian", lines=1200, coils=1)
    kept = (scan.steps[:, 0] != 24) | (scan.seconds < 3)
    scan = replace(scan, steps=scan.steps[kept], seconds=scan.seconds[kept], data=scan.data[kept])
    assert re.fullmatch(r"the first 1\d s offer no breathing signal", gating_of(continuous_messages(scan))[1])


def test_the_signal_can_be_inverted():
    scan = breathing_scan()
    assert correlation(gating_of(continuous_messages(scan), "gate.invert=true")[0], scan) < -0.9


def test_a_scan_without_a_clock_is_gated_by_its_order():
    def unstamped(message):
        if isinstance(message, Readouts):
            message.heads["acquisition_time_stamp"] = 0
        return message

    scan = breathing_scan()
    gating, notes = gating_of(map(unstamped, continuous_messages(scan)))
    assert "a breath every 4 s" in notes
    assert correlation(replace(gating, seconds=scan.seconds), scan) > 0.95


@pytest.mark.parametrize(("source", "offset"), [("triggers", 0.01), ("ecg", 0.02), ("centre", 0.12)])
def test_each_source_gives_the_cardiac_phase(source, offset):
    scan = breathing_scan(**HEART)
    gating, _ = gating_of(continuous_messages(scan), f"gate.heartbeat={source}")
    errors = np.exp(2j * np.pi * (gating.cardiac_phase - physiology.cycles(scan.beats_s, gating.seconds)))
    mean = np.average(errors, weights=gating.weights)
    assert abs(mean) > 0.97 and abs(np.angle(mean)) < 2 * np.pi * offset
    assert gating.breathing is None


def test_a_stack_of_stars_is_gated_before_it_ends():
    scan = breathing_scan(
        matrix=24, partitions=4, partition_mm=20, lines=240, duration_s=24, coils=2, step_px=1
    )
    read = []

    def counted(messages):
        for message in messages:
            read.append(message)
            yield message

    chain, messages = load_chain("free_breathing"), list(continuous_messages(scan))
    stream = counted(messages)
    for gadget in chain.gadgets[: chain.gadget_names.index("gate") + 1]:
        stream = gadget(stream)
    next(each for each in stream if isinstance(each, Motion))
    assert len(read) < 0.9 * len(messages)
