"""Splitting a stream by image or by stack, so that gadgets stay sequential and images run together."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from threading import Thread

from mocostream.chains.channel import Buffer, Channel, start_feeding
from mocostream.chains.guard import guarded, on_gpu
from mocostream.chains.outlet import Outlet
from mocostream.chains.workers import Cores, Lane, Worker
from mocostream.gadgets.base import Gadget, StackGadget
from mocostream.gadgets.messages import EndOfImage, Image, Key, Message, Notice, Shot

Steps = Sequence[tuple[str, Gadget]]

LIGHT_BYTES = 2**18
"""Before a stack, a worker takes lanes until a shot of each adds up to this. Less work cannot use a core."""


@dataclass(eq=False)
class _Route:
    worker: Worker
    lane: Lane
    open_keys: dict[Key, None] = field(default_factory=dict)
    ended: int = 0
    images: int | None = 1
    """The lane closes once this many images have ended and none is open, or else with the scan."""


class Lanes:
    """This gives each open image, or each stack of slices, a lane that runs `steps`.

    With `in_order`, messages leave in the order in which a single thread would have sent them.
    """

    def __init__(self, steps: Steps, cores: Cores, in_order: bool) -> None:
        self._steps, self._cores, self._by_stack = steps, cores, isinstance(steps[0][1], StackGadget)
        self._backlog, self._outlet, self._in_order = Buffer(), Outlet(in_order), in_order
        self._workers: dict[Worker, Thread] = {}
        self._routes: dict[Key, _Route] = {}
        self._closed: dict[Key, _Route] = {}

    def __call__(self, stream: Iterator[Message], source: Channel) -> Channel:
        """Give what the lanes send for a `stream` that draws on `source`."""
        source.before_waiting = self._wake
        start_feeding(self._outlet.channel, lambda: self._dispatch(stream))
        return self._outlet.channel

    def stop(self, wait: bool) -> None:
        """End every lane at its next pause."""
        self._outlet.channel.cancel()
        Channel(self._backlog).cancel()
        for worker, thread in self._workers.copy().items():
            worker.cancel()
            if wait:
                thread.join()

    def _wake(self) -> None:
        for worker in list(self._workers):
            worker.wake()

    def _dispatch(self, stream: Iterator[Message]) -> None:
        for message in stream:
            key = getattr(message, "key", None)
            name = key._replace(slice=0) if key is not None and self._by_stack else key
            if name is None or (
                name not in self._routes and isinstance(message, Notice | Image | EndOfImage)
            ):
                self._outlet.bypass(message)
            else:
                self._send(name, message)
        for name, route in list(self._routes.items()):
            route.images = None
            for key in list(route.open_keys):
                self._send(name, EndOfImage(key))
            self._close(name)
        for worker in self._workers:
            worker.close()
        for thread in self._workers.values():
            thread.join()
        self._outlet.channel.close()

    def _send(self, name: Key, message: Message) -> None:
        route = self._routes.get(name) or self._open(name, message)
        self._outlet.expect(route.lane)
        # While input is waiting, idle workers sleep until a backlog has gathered. Sorting holds Python's
        # lock, so beside it they would gain little, and get narrow batches.
        if self._backlog.is_filling:
            self._wake()
        route.lane.inbox.put(message)
        if isinstance(message, Shot):
            route.open_keys[message.key] = None
            route.images = message.view.slices if self._by_stack else 1
        elif isinstance(message, EndOfImage):
            route.open_keys.pop(message.key, None)
            route.ended += 1
            if not route.open_keys and route.images is not None and route.ended >= route.images:
                self._close(name)

    def _open(self, name: Key, first: Message) -> _Route:
        enough = LIGHT_BYTES / first.data.nbytes if self._in_order and isinstance(first, Shot) else 1
        worker = min(self._workers, key=Worker.load, default=None)
        if worker is None or (worker.load() >= enough and len(self._workers) < self._cores.workers):
            worker = Worker(self._cores, self._outlet)
            self._workers[worker] = start_feeding(self._outlet.channel, worker.work)
        self._closed = {other: route for other, route in self._closed.items() if not route.lane.finished}
        lane = Lane(self._run_on_gpu if self._cores.device == "cuda" else self._run, Channel(self._backlog))
        if earlier := self._closed.pop(name, None):  # an image that supersedes another must leave after it
            worker, lane.follows = earlier.worker, earlier.lane
        worker.adopt(lane)
        return self._routes.setdefault(name, _Route(worker, lane))

    def _close(self, name: Key) -> None:
        route = self._closed[name] = self._routes.pop(name)
        self._outlet.expect(route.lane)
        route.lane.inbox.close()

    def _run(self, stream: Iterator[Message], guard: bool = True) -> Iterator[Message]:
        for name, gadget in self._steps:
            stream = guarded(name, gadget, stream) if guard and gadget.estimates_motion else gadget(stream)
        return stream

    def _run_on_gpu(self, stream: Iterator[Message]) -> Iterator[Message]:
        return on_gpu(self._run, stream)
