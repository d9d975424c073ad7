"""The threads that compute. Each takes turns among its lanes, and sends their array calls off in batches."""

import sys
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from queue import SimpleQueue
from threading import Event
from time import perf_counter
from typing import Any

from greenlet import getcurrent, greenlet

from mocostream.chains.channel import Cancelled, Channel
from mocostream.chains.outlet import Outlet
from mocostream.core.batching import EXECUTOR, Call, run_together
from mocostream.core.threads import BUDGET
from mocostream.gadgets.messages import Image, Key, Message

BATCH_BYTES = {"cpu": 2**22, "cuda": 2**29}
"""The arguments of a batch stay below this size: on a CPU, a few times that of a core's cache."""
BATCH_LANES = {"cpu": 24, "cuda": 64}
"""This many lanes of a worker advance together, which bounds their memory and the first image's wait."""


class Cores:
    """This is the one budget of a run: at most `count` workers compute at a time, whatever their stage."""

    def __init__(self, count: int, device: str) -> None:
        self.device = device
        self._turns: SimpleQueue[None] = SimpleQueue()
        for _ in range(count):
            self._turns.put(None)
        self.workers = 1 if device == "cuda" else count
        """A stage has this many. A GPU's plans and handles belong to a thread, so one worker serves it."""
        self.busy: set[Worker] = set()
        self.seconds: dict[Key, float] = defaultdict(float)
        """This much computing time has gone into each image."""

    def __enter__(self) -> None:
        """Wait for a turn. The cores that other workers leave free go to this one, but a GPU's has one."""
        self._turns.get()
        BUDGET.cores = max(1, self.workers // max(1, len(self.busy)))
        # PyTorch's threads spin while they wait, which is many times slower on a shared core.
        if set_torch_threads := getattr(sys.modules.get("torch"), "set_num_threads", None):
            set_torch_threads(1)

    def __exit__(self, *_: object) -> None:
        self._turns.put(None)


class Lane:
    """One image's or one stack's gadgets run here, as plain generators on a greenlet."""

    def __init__(self, run: Callable[[Iterator[Message]], Iterator[Message]], inbox: Channel) -> None:
        self.inbox, self._run = inbox, run
        self.call: Call | None = None
        """The lane waits for the result of this call or, without one, for its inbox."""
        self.calls, self.seconds = 0, 0.0
        self.follows: Lane | None = None
        """The lane starts once this one, of the same worker, has finished."""
        self._greenlet: greenlet | None = None

    @property
    def has_work(self) -> bool:
        if self.follows and not self.follows.finished:
            return False
        return not self.finished and (self.call is not None or self.inbox.ready())

    @property
    def finished(self) -> bool:
        return self._greenlet is not None and self._greenlet.dead

    def resume(self, result: Any = None) -> Call | Message | None:
        """Run on until the lane makes a call, sends a message, or wants the next one.

        A `result` that is an exception is raised within the lane.
        """
        if self._greenlet is None:
            self._greenlet = greenlet(self._main)
        began = perf_counter()
        pause = (
            self._greenlet.throw(result) if isinstance(result, Exception) else self._greenlet.switch(result)
        )
        self.seconds += perf_counter() - began
        self.call = pause if isinstance(pause, Call) else None
        return pause

    def abandon(self) -> None:
        if self._greenlet:
            self._greenlet.throw()

    def _main(self, _: None) -> None:
        pause = getcurrent().parent.switch

        def arrivals() -> Iterator[Message]:
            for message in self.inbox:
                yield message
                pause(None)

        EXECUTOR.set(pause)
        for message in self._run(arrivals()):
            pause(message)


class Worker:
    """A thread runs `work`. Its oldest lanes advance together, and those that lag go first, to catch up."""

    def __init__(self, cores: Cores, outlet: Outlet) -> None:
        self._cores, self._outlet, self._stirred = cores, outlet, Event()
        self._lanes: list[Lane] = []
        self._closed = self._cancelled = False

    def load(self) -> int:
        return len(self._lanes)

    def adopt(self, lane: Lane) -> None:
        self._lanes.append(lane)

    def wake(self) -> None:
        self._stirred.set()

    def close(self) -> None:
        """Let the thread end once its lanes have."""
        self._closed = True
        self.wake()

    def cancel(self) -> None:
        self._cancelled = True
        self.wake()

    def work(self) -> None:
        try:
            while not (self._closed and not self._lanes):
                self._stirred.wait()
                self._stirred.clear()
                self._cores.busy.add(self)
                while self._advance_together():
                    pass
                self._cores.busy.discard(self)
        finally:
            for lane in self._lanes:
                lane.abandon()

    def _advance_together(self) -> bool:
        """Take whatever is waiting until the first lane finishes, and see the others through."""
        device, admitting = self._cores.device, True
        together: list[Lane] = []
        while not self._cancelled:
            together = [lane for lane in (self._lanes if admitting else together) if lane.has_work]
            if not (together := together[: BATCH_LANES[device]]):
                return not admitting
            for lane in together:
                while lane.call is None and lane.has_work and not self._cancelled:
                    self._resume(lane)
            if calls := {
                lane: lane.call for lane in sorted(together, key=lambda lane: lane.calls) if lane.call
            }:
                first = next(iter(calls.values()))
                alike = [lane for lane, call in calls.items() if call.signature == first.signature]
                alike = alike[: max(1, BATCH_BYTES[device] // max(first.nbytes, 1))]
                with self._cores:
                    began, results = perf_counter(), _results([calls[lane] for lane in alike])
                    seconds = (perf_counter() - began) / len(alike)
                for lane, result in zip(alike, results, strict=True):
                    lane.calls, lane.seconds = lane.calls + 1, lane.seconds + seconds
                    self._resume(lane, result)
            admitting &= not any(lane.finished for lane in together)
        raise Cancelled

    def _resume(self, lane: Lane, result: Any = None) -> None:
        """Run a lane until it makes a call or wants a message. Sending may block, so takes no turn."""
        while True:
            with self._cores:
                pause, result = lane.resume(result), None
            if pause is None or isinstance(pause, Call):
                break
            if key := getattr(pause, "key", None):
                self._cores.seconds[key] += lane.seconds
                lane.seconds = 0
            if isinstance(pause, Image) and not pause.seconds:
                pause = replace(pause, seconds=self._cores.seconds[pause.key])
            self._outlet.send(lane, pause)
        if pause is None:
            self._outlet.answered(lane, lane.finished)
        if lane.finished:
            self._lanes.remove(lane)


def _results(calls: Sequence[Call]) -> list[Any]:
    """Give each call's result or exception. One image's failure must not become that of its batch."""
    try:
        return run_together(calls)
    except Exception as error:
        return [error] if len(calls) == 1 else [_results([call])[0] for call in calls]
