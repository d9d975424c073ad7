import sys
import threading
import time
from dataclasses import replace
from typing import ClassVar

import numpy as np
import pytest

from mocostream.chains import channel, lanes
from mocostream.chains.api import reconstruct
from mocostream.chains.device import choose_device, gpu_fault
from mocostream.chains.loading import load_chain
from mocostream.chains.runner import run_chain
from mocostream.core.arrays import on_host
from mocostream.core.errors import Refusal
from mocostream.gadgets.base import Gadget, ShotGadget
from mocostream.gadgets.io.simulated import simulated_messages
from mocostream.gadgets.messages import Image, Motion, Shot
from support.arrays import relative_error
from support.scans import image_error, run, scan_of


class Stumble(Gadget):
    estimates_motion: ClassVar[bool] = True
    at: int

    def __call__(self, stream):
        for count, message in enumerate(stream):
            if count == self.at or (self.at < 0 and not isinstance(message, Shot | Motion)):
                raise ArithmeticError("lost")
            yield message


class Mislead(Gadget):
    def __call__(self, stream):
        for message in stream:
            yield replace(message, poses=-2 * message.poses) if isinstance(message, Motion) else message


class Break(ShotGadget):
    only_on_gpu: bool = False

    def process(self, shot):
        if shot.index == 4 and not (self.only_on_gpu and on_host(shot.data)):
            raise MemoryError("no room")
        return shot


def rigid_with(gadget, before):
    chain = load_chain("rigid")
    at = chain.gadget_names.index(before)
    names, gadgets = list(chain.gadget_names), list(chain.gadgets)
    names.insert(at, "extra")
    gadgets.insert(at, gadget)
    return replace(chain, gadget_names=tuple(names), gadgets=tuple(gadgets))


@pytest.mark.parametrize("before", ["track_viterbi", "combine_coils", "recover"])
@pytest.mark.parametrize("at", [0, 5, -1])
def test_when_a_motion_gadget_fails_the_uncorrected_image_leaves_with_a_warning(before, at):
    scan = scan_of()
    result = reconstruct(simulated_messages(scan), rigid_with(Stumble(at=at), before), device="cpu")
    assert result.images[0].verdict.level == "uncorrected"
    assert "extra failed" in result.images[0].warnings[0]
    assert len(result.motion[0].poses) == 10
    np.testing.assert_array_equal(result.corrected, result.uncorrected)
    assert relative_error(result.corrected, run(scan).uncorrected) < 0.1


def test_a_correction_that_explains_the_data_worse_is_not_delivered():
    result = reconstruct(simulated_messages(scan_of()), rigid_with(Mislead(), "recover"), device="cpu")
    assert result.images[0].attributes["MotionCorrected"] == "false"
    assert "uncorrected" in result.warnings[0]
    assert not result.motion[0].poses.any()
    np.testing.assert_array_equal(result.corrected, result.uncorrected)


def test_the_failure_of_any_other_gadget_reaches_the_caller():
    with pytest.raises(MemoryError, match="no room"):
        reconstruct(simulated_messages(scan_of(slices=2)), rigid_with(Break(), "track_viterbi"), device="cpu")


def test_a_gpu_that_fails_after_a_stack_gadget_hands_its_estimate_to_the_cpu(stand_in_gpu):
    chain = rigid_with(Break(only_on_gpu=True), "recover")
    result = reconstruct(simulated_messages(scan_of()), chain, device="cuda")
    assert "computed on the CPU" in result.warnings[0]
    assert relative_error(result.corrected, run(scan_of()).corrected) < 2e-3


def test_an_image_that_exhausts_the_gpu_moves_to_the_cpu(stand_in_gpu):
    scan, chain = scan_of(), rigid_with(Break(only_on_gpu=True), "recover")
    names, gadgets = zip(
        *(step for step in zip(chain.gadget_names, chain.gadgets, strict=True) if step[0] != "align_head"),
        strict=True,
    )
    chain = replace(chain, gadget_names=names, gadgets=gadgets)
    messages = list(run_chain(chain, simulated_messages(scan), device="cuda"))
    image = next(message for message in messages if isinstance(message, Image))
    assert "computed on the CPU" in image.warnings[0]
    assert [message.index for message in messages if isinstance(message, Shot)] == list(range(10))
    np.testing.assert_array_equal(image.pixels, run(scan).corrected[0])


def test_the_device_is_a_working_gpu_or_a_clear_refusal():
    if not gpu_fault():
        pytest.skip("this machine has a GPU")
    assert choose_device("auto") == "cpu"
    with pytest.raises(Refusal, match=r"mocostream\[gpu\]"):
        choose_device("cuda")


def test_a_gpu_without_sigpy_is_left_alone(stand_in_gpu, monkeypatch):
    monkeypatch.setitem(sys.modules, "sigpy", None)
    assert choose_device("auto") == "cpu"
    with pytest.raises(Refusal, match="SigPy is not installed"):
        choose_device("cuda")


def test_threads_and_buffers_do_not_change_a_result(monkeypatch):
    scan = scan_of(slices=2)
    expected = reconstruct(simulated_messages(scan), device="cpu", threads=1)
    monkeypatch.setattr(channel, "BUFFER_BYTES", 1)
    monkeypatch.setattr(lanes, "LIGHT_BYTES", 1)
    found = reconstruct(simulated_messages(scan), device="cpu", threads=3)
    assert relative_error(found.corrected, expected.corrected) < 1e-4  # batches may round differently
    assert image_error(found, scan) < 0.03


def test_a_consumer_that_leaves_stops_the_reading_and_every_thread(monkeypatch):
    monkeypatch.setattr(channel, "BUFFER_BYTES", 1)
    source, before = simulated_messages(scan_of(slices=2, shots=20)), set(threading.enumerate())
    messages = run_chain(load_chain("rigid"), source, device="cpu")
    next(message for message in messages if isinstance(message, Motion))
    time.sleep(0.2)
    messages.close()
    for thread in set(threading.enumerate()) - before:
        thread.join(20)
        assert not thread.is_alive()
    assert next(source, None) is not None
