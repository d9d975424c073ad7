"""One scan's way through a worker."""

from collections.abc import Callable
from contextlib import suppress
from threading import Lock, Thread

from mocostream.chains.channel import Cancelled, Channel
from mocostream.core.errors import Refusal
from mocostream.gadgets.messages import Message
from mocostream.tools.live.pool import Done, Order, Pool


class Job:
    """A job holds a worker from its creation until it is done or cancelled.

    `deliver` gets the bytes for the client. `finish` is called last, when the worker is free again.
    """

    def __init__(self, pool: Pool, deliver: Callable[[bytes], None], finish: Callable[[Done], None]) -> None:
        self._pool, self._deliver, self._finish = pool, deliver, finish
        self._worker = pool.take()
        self._held, self._turn = True, Lock()
        self._readouts = Channel()
        self._relay: Thread | None = None

    @property
    def started(self) -> bool:
        return self._relay is not None

    def start(self, order: Order) -> None:
        with self._turn:
            if self._held:
                self._relay = Thread(target=self._run, args=(order,), daemon=True)
                self._relay.start()

    def put(self, message: Message) -> None:
        """Wait only while the buffer is full. After a failure, messages are dropped."""
        with suppress(Cancelled):
            self._readouts.put(message)

    def end_input(self) -> None:
        self._readouts.close()

    def wait(self, seconds: float | None = None) -> bool:
        """Tell whether the job is over."""
        if self._relay:
            self._relay.join(seconds)
        return not (self._relay and self._relay.is_alive())

    def cancel(self) -> None:
        """Nothing short of ending its process stops native code, so a worker at work is killed."""
        self._readouts.cancel()
        with self._turn:
            if self._held and self.started:
                self._worker.process.kill()
                self._worker.process.wait()
            elif self._held:
                self._held = False
                self._pool.give_back(self._worker)

    def _feed(self, order: Order) -> None:
        self._worker.send(order)
        with suppress(Cancelled):
            for run in self._readouts:
                self._worker.send(run)
        self._worker.send(None)

    def _run(self, order: Order) -> None:
        feeder = Thread(target=self._feed, args=(order,), daemon=True)
        feeder.start()
        try:
            if error := self._worker.started().error:
                raise Refusal(error)
            while not isinstance(reply := self._worker.receive(), Done):
                self._deliver(reply)
        except Refusal as refusal:
            reply = Done(str(refusal))
            self.cancel()
        self._readouts.cancel()
        feeder.join()
        with self._turn:
            self._held = False
            self._pool.give_back(self._worker)
        self._finish(reply)
