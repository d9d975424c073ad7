"""Accepting connections until told to stop."""

import logging
import signal
import socket
from contextlib import ExitStack, closing
from itertools import count
from select import select
from threading import Thread
from time import sleep

from mocostream.core.errors import Refusal
from mocostream.tools.live.link import Link
from mocostream.tools.live.noise_store import NoiseStore
from mocostream.tools.live.pool import Pool
from mocostream.tools.live.session import Session, log
from mocostream.tools.live.settings import Settings

SPARE_CONNECTIONS = 32
"""Beyond the scans, these serve queries and clients that are being turned away."""
TICK_S = 0.25


class Server:
    """It listens once a worker is warm, so that an open port means a server that is ready."""

    def __init__(self, host: str, port: int, settings: Settings) -> None:
        if settings.record:
            settings.record.mkdir(mode=0o700, parents=True, exist_ok=True)
        self._settings, self._pool, self._noise = settings, Pool(settings), NoiseStore()
        self._sessions: dict[Thread, Session] = {}
        self._numbers = count(1)
        self._stops = 0
        with ExitStack() as on_failure:
            on_failure.enter_context(closing(self._pool)).start()
            family = socket.AF_INET6 if ":" in host else socket.AF_INET
            try:
                self._listener = socket.create_server((host, port), family=family)
            except OSError as error:
                raise Refusal(f"cannot listen on {host}:{port}: {error.strerror}") from error
            on_failure.pop_all()
        self._listener.setblocking(False)
        self.port = self._listener.getsockname()[1]

    def stop(self) -> None:
        """The first call lets running scans finish; the second ends them. Signal handlers may call it."""
        self._stops += 1

    def run(self) -> None:
        with closing(self._pool):
            with self._listener:
                while not self._stops:
                    self._tend()
            log.info("stopping once the running scans have finished")
            while self._open_sessions():
                for session in self._sessions.values():
                    if self._stops > 1 or not session.scanning:
                        session.abort("the server is stopping")
                sleep(TICK_S / 5)

    def _open_sessions(self) -> int:
        self._sessions = {thread: session for thread, session in self._sessions.items() if thread.is_alive()}
        return len(self._sessions)

    def _tend(self) -> None:
        try:
            if select([self._listener], [], [], TICK_S)[0]:
                self._admit(*self._listener.accept())
            else:
                self._open_sessions()
            self._pool.replenish()
        except (OSError, RuntimeError) as error:  # out of descriptors, processes or threads, for now
            log.error("cannot take a connection: %s", error)
            sleep(TICK_S)

    def _admit(self, peer: socket.socket, address: tuple) -> None:
        link = Link(peer, self._settings)
        if self._open_sessions() >= self._settings.max_scans + SPARE_CONNECTIONS:
            with peer:
                link.end("the server is busy: too many connections are open")
            return
        name = f"connection {next(self._numbers)} from {address[0]}"
        session = Session(name, link, self._settings, self._pool, self._noise)

        def attend() -> None:
            with peer:
                session.run()

        thread = Thread(target=attend)
        thread.start()
        self._sessions[thread] = session


def serve(host: str, port: int, settings: Settings) -> None:
    """Run a server until SIGTERM or SIGINT."""
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s", level=logging.INFO)
    server = Server(host, port, settings)
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda *_: server.stop())
    log.info("listening on %s:%d", host, server.port)
    server.run()
