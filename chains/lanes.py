"""Splitting a stream by image, so that images are computed side by side and gadgets stay sequential."""

import sys
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import chain
from threading import Semaphore, Thread
from time import perf_counter

import scipy.fft

from mocostream.chains.channel import Buffer, Channel, start_feeding
from mocostream.chains.device import is_out_of_memory, to_gpu
from mocostream.chains.guard import MotionGuard
from mocostream.gadgets.base import Gadget
from mocostream.gadgets.messages import EndOfImage, Image, Key, Message, Notice

Steps = Sequence[tuple[str, Gadget]]


class Lanes:
    """Gives each open image a thread that runs `steps`. At most `threads` of them compute at a time."""

    def __init__(self, steps: Steps, device: str, threads: int) -> None:
        self._steps, self._device, self._threads = steps, device, threads
        self._turns = Semaphore(threads)
        self._backlog = Buffer()
        self._inboxes: dict[Key, Channel] = {}
        self._running: dict[Channel, Thread] = {}
        self._results = Channel()

    def __call__(self, stream: Iterator[Message]) -> Iterator[Message]:
        start_feeding(self._results, lambda: self._dispatch(stream))
        return self._results

    def stop(self) -> None:
        """End every lane at its next message, and wait for that."""
        self._results.cancel()
        Channel(self._backlog).cancel()
        for inbox, thread in self._running.copy().items():
            inbox.cancel()
            thread.join()

    def _dispatch(self, stream: Iterator[Message]) -> None:
        for message in stream:
            key = getattr(message, "key", None)
            if key is None or (key not in self._inboxes and isinstance(message, Notice | Image | EndOfImage)):
                self._results.put(message)
            else:
                self._send(key, message)
        for key in list(self._inboxes):
            self._send(key, EndOfImage(key))
        for thread in self._running.copy().values():
            thread.join()
        self._results.close()

    def _send(self, key: Key, message: Message) -> None:
        if key in self._inboxes:
            self._inboxes[key].put(message)
        else:
            inbox = self._inboxes[key] = Channel(self._backlog)
            inbox.put(message)
            self._running = {other: thread for other, thread in self._running.items() if thread.is_alive()}
            self._running[inbox] = start_feeding(self._results, lambda: self._serve(key, inbox))
        if isinstance(message, EndOfImage):
            self._inboxes.pop(key).close()

    def _serve(self, key: Key, inbox: Channel) -> None:
        idle, began = 0.0, perf_counter()

        def arrivals() -> Iterator[Message]:
            nonlocal idle
            while True:
                if inbox.ready():
                    message = next(inbox, None)
                else:
                    idle -= perf_counter()
                    self._turns.release()
                    try:
                        message = next(inbox, None)
                    finally:
                        self._turns.acquire()
                    idle += perf_counter()
                if message is None:
                    return
                # PyTorch's threads spin while they wait, which is many times slower on a shared core.
                if set_torch_threads := getattr(sys.modules.get("torch"), "set_num_threads", None):
                    set_torch_threads(1)
                # The cores that other images leave free go to this one's FFTs.
                with scipy.fft.set_workers(max(1, self._threads // max(1, len(self._running)))):
                    yield message

        with self._turns:
            idle += perf_counter() - began
            run = self._run_on_gpu if self._device == "cuda" else self._run
            for message in run(key, arrivals()):
                if isinstance(message, Image):
                    message = replace(message, seconds=message.seconds + perf_counter() - began - idle)
                self._results.put(message)

    def _run(self, key: Key, stream: Iterator[Message]) -> Iterator[Message]:
        guard = MotionGuard(key)
        for name, gadget in self._steps:
            stream = guard(name, gadget, stream) if gadget.estimates_motion else gadget(stream)
        return stream

    def _run_on_gpu(self, key: Key, stream: Iterator[Message]) -> Iterator[Message]:
        """Keep the host's copy of each shot, so that the image can start again on the CPU."""
        received: list[Message] = []
        sent: Counter[type] = Counter()

        def uploads() -> Iterator[Message]:
            for message in stream:
                received.append(message)
                yield to_gpu(message)

        try:
            for message in self._run(key, uploads()):
                sent[type(message)] += 1
                yield message
            return
        except Exception as error:
            if not is_out_of_memory(error):
                raise
        yield Notice("the GPU ran out of memory, so this image was computed on the CPU", key)
        for message in self._run(key, chain(received, stream)):
            sent[type(message)] -= 1
            if sent[type(message)] < 0:
                yield message
