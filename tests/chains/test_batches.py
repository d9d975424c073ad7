"""Slices share array calls, and gadgets that see a whole stack get it in one order."""

from dataclasses import replace
from typing import ClassVar

import numpy as np
import pytest

from mocostream.chains import lanes
from mocostream.chains.api import reconstruct
from mocostream.chains.loading import load_chain
from mocostream.chains.outlet import Outlet
from mocostream.chains.workers import Worker
from mocostream.core.batching import Call, in_batch, run_together
from mocostream.gadgets.base import ShotGadget, StackGadget
from mocostream.gadgets.io.simulated import simulated_messages
from mocostream.gadgets.messages import EndOfImage, Motion, Shot
from support import cupy_stand_in
from support.scans import scan_of

TINY = {"matrix": 48, "shots": 6, "coils": 2, "shift_px": 2, "slices": 4}
SEEN = []


@pytest.fixture(autouse=True)
def forget():
    SEEN.clear()


@pytest.fixture
def fast_source(monkeypatch):
    """Workers start once the scan has been read, as if reading took no time."""
    wake = Worker.wake
    monkeypatch.setattr(Worker, "wake", lambda self: (self._closed or self._cancelled) and wake(self))


def rigid_with(gadget, after="refine_poses"):
    chain = load_chain("rigid")
    at = chain.gadget_names.index(after) + 1
    names, gadgets = chain.gadget_names, chain.gadgets
    return replace(
        chain,
        gadget_names=(*names[:at], "extra", *names[at:]),
        gadgets=(*gadgets[:at], gadget, *gadgets[at:]),
    )


def doubled(slices, *, forbidden):
    SEEN.append(len(slices))
    if forbidden in slices:
        raise ArithmeticError("lost")
    return 2 * slices


class Double(ShotGadget):
    estimates_motion: ClassVar[bool] = True
    forbidden: int = -1

    def process(self, shot):
        assert in_batch(doubled, np.array(shot.key.slice), forbidden=self.forbidden) == 2 * shot.key.slice
        return shot


class Watch(StackGadget):
    estimates_motion: ClassVar[bool] = True
    fails: bool = False

    def __call__(self, stream):
        for message in stream:
            if isinstance(message, Shot | Motion | EndOfImage):
                SEEN.append((type(message), message.key.slice, getattr(message, "index", None)))
            if self.fails and isinstance(message, EndOfImage):
                raise ArithmeticError("lost")
            yield message


def test_slices_share_a_call_and_each_gets_its_own_result(fast_source):
    result = reconstruct(simulated_messages(scan_of(**TINY)), rigid_with(Double()), device="cpu", threads=1)
    assert not result.warnings
    assert sum(SEEN) == 4 * 6 and max(SEEN) == 4


def test_light_slices_before_a_stack_stay_in_one_batch_on_many_cores(fast_source):
    chain = rigid_with(Double(), after="track_viterbi")
    assert not reconstruct(simulated_messages(scan_of(**TINY)), chain, device="cpu", threads=4).warnings
    assert set(SEEN) == {4}


@pytest.mark.parametrize("order", [(0, 1, 2), (2, 1, 0), (0, 0, 2), (0, 1)])
def test_results_of_a_batch_enter_the_next_in_any_order_and_uncopied_in_their_own(order):
    whole, given = np.random.default_rng(0).random((3, 2**15)), []

    def negated(rows):
        given.append(rows)
        return -rows

    results = run_together([Call(negated, (whole[index],), {}) for index in order])
    np.testing.assert_array_equal(results, -whole[list(order)])
    assert (given[0] is whole) == (order == (0, 1, 2))


def test_a_failure_in_a_batch_costs_only_its_own_slice(fast_source):
    chain = rigid_with(Double(forbidden=2))
    result = reconstruct(simulated_messages(scan_of(**TINY)), chain, device="cpu", threads=1)
    levels = [image.verdict.level for image in result.series(0)]
    assert [level == "uncorrected" for level in levels] == [False, False, True, False]


def test_a_stack_gadget_sees_one_order_on_any_number_of_threads(monkeypatch):
    monkeypatch.setattr(lanes, "LIGHT_BYTES", 1)
    orders = []
    for threads in (1, 3):
        reconstruct(simulated_messages(scan_of(**TINY)), rigid_with(Watch()), device="cpu", threads=threads)
        orders.append(SEEN.copy())
        SEEN.clear()
    assert orders[0] == orders[1]
    assert [seen[1:] for seen in orders[0] if seen[0] is Shot] == [
        (z, shot) for shot in range(6) for z in range(4)
    ]


def test_a_stack_gadget_that_fails_loses_no_image():
    result = reconstruct(simulated_messages(scan_of(**TINY)), rigid_with(Watch(fails=True)), device="cpu")
    assert len(result.corrected) == 4
    assert all("extra failed" in image.warnings[0] for image in result.series(0))


def test_answers_leave_in_the_order_of_their_questions():
    outlet = Outlet(in_order=True)
    first, second, third = (EndOfImage(number) for number in range(3))
    outlet.expect("slow")
    outlet.expect("quick")
    outlet.send("quick", second)
    outlet.answered("quick")
    outlet.bypass(third)
    outlet.send("slow", first)
    outlet.answered("slow")
    outlet.channel.close()
    assert list(outlet.channel) == [first, second, third]


def test_24_slices_keep_within_the_budget_of_operations_on_a_gpu(stand_in_gpu, fast_source):
    scan = scan_of(matrix=64, shots=18, lines=8, coils=10, slices=24, shift_px=3)
    cupy_stand_in.COUNTS.clear()
    assert not reconstruct(simulated_messages(scan), device="cuda").warnings
    assert 0 < cupy_stand_in.COUNTS["operations"] / 24 <= 1500
    assert 0 < cupy_stand_in.COUNTS["synchronisations"] / 24 <= 20
