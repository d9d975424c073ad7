"""Worker processes, kept warm for the next scan. A crash in one costs the scan in it and no more."""

import pickle
import subprocess
import sys
from contextlib import suppress
from dataclasses import dataclass
from threading import RLock
from typing import cast

from mocostream.core.errors import Refusal
from mocostream.gadgets.io.wire import Text
from mocostream.tools.live.settings import Settings

MAX_IDLE = 2


@dataclass(frozen=True)
class Order:
    config: Text | None
    parameters: bytes
    header: bytes


@dataclass(frozen=True)
class Done:
    error: str = ""
    trace: str = ""
    """This tells the log where an unforeseen error arose."""


class Worker:
    def __init__(self, settings: Settings) -> None:
        command = [sys.executable, "-P", "-m", f"{__package__}.worker"]
        self.process = subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, process_group=0
        )
        assert self.process.stdin and self.process.stdout
        self._input, self._output = self.process.stdin, self.process.stdout
        self._started: Done | None = None
        self.send(settings)

    def send(self, item: object) -> None:
        """A worker's death shows in `receive`, not here."""
        with suppress(OSError, ValueError):
            pickle.dump(item, self._input, pickle.HIGHEST_PROTOCOL)
            self._input.flush()

    def receive(self) -> bytes | Done:
        try:
            return pickle.load(self._output)
        except (EOFError, pickle.UnpicklingError):
            self.process.kill()
            return Done(f"the reconstruction process died with status {self.process.wait()}")

    def started(self) -> Done:
        """Wait until the worker is warm, or has failed to start."""
        self._started = self._started or cast(Done, self.receive())
        return self._started

    def close(self) -> None:
        self.process.kill()
        with suppress(OSError), self.process:
            pass


class Pool:
    """This gives each scan a worker of its own, and keeps one in reserve while there is room for a scan."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._idle: list[Worker] = []
        self._busy = 0
        self._turn = RLock()

    def start(self) -> None:
        """Return when a worker is warm; refuse settings that no scan could run with."""
        self.replenish()
        if error := self._idle[0].started().error:
            raise Refusal(error)

    def replenish(self) -> None:
        with self._turn:
            for worker in [worker for worker in self._idle if worker.process.poll() is not None]:
                self._idle.remove(worker)
                worker.close()
            if not self._idle and self._busy < self._settings.max_scans:
                self._idle.append(Worker(self._settings))

    def take(self) -> Worker:
        with self._turn:
            if self._busy >= self._settings.max_scans:
                raise Refusal(f"the server is busy: it runs at most {self._busy} scans at a time")
            self.replenish()
            self._busy += 1
            return self._idle.pop()

    def give_back(self, worker: Worker) -> None:
        """The worker that ran last is the warmest, so it is the next to be taken."""
        with self._turn:
            self._busy -= 1
            if worker.process.poll() is None and len(self._idle) < MAX_IDLE:
                self._idle.append(worker)
                return
        worker.close()

    def close(self) -> None:
        with self._turn:
            while self._idle:
                self._idle.pop().close()
