from dataclasses import replace

import numpy as np
import pytest

from mocostream.chains.loading import load_chain
from mocostream.core.errors import Refusal
from mocostream.core.simulation import physiology
from mocostream.gadgets.io.continuous import continuous_messages
from mocostream.gadgets.messages import Motion, Notice, Readouts
from support.breathing import HEART, breathing_scan, correlation


def gating_of(messages, *settings):
    chain = load_chain("free_breathing", settings)
    for gadget in chain.gadgets[: chain.gadget_names.index("gate") + 1]:
        messages = gadget(messages)
    sent = list(messages)
    [motion] = [each for each in sent if isinstance(each, Motion)]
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
