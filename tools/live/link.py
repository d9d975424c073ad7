"""The server's end of one connection."""

import socket
from contextlib import suppress
from select import select
from threading import RLock
from time import monotonic

from mocostream.core.errors import Refusal
from mocostream.gadgets.io import wire
from mocostream.gadgets.io.wire import Id, Text
from mocostream.tools.live.settings import Settings

RECEIVE_BYTES = 2**20
PROBE_S = 2
KEEP_ALIVE = {"TCP_KEEPIDLE": 20, "TCP_KEEPINTVL": 10, "TCP_KEEPCNT": 6}
"""With these, a peer whose machine has vanished is given up after 80 s. Not every system has them all."""


class Link:
    """Threads may send side by side. Nothing is sent after the end, which is sent once."""

    def __init__(self, peer: socket.socket, settings: Settings, farewell: bytes = wire.CLOSE) -> None:
        self._peer, self._settings, self._farewell = peer, settings, farewell
        self._turn = RLock()
        self._ended = self._deaf = False
        self._next_probe = 0.0
        peer.settimeout(settings.stall_s)
        with suppress(OSError):
            peer.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            peer.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
            for name in KEEP_ALIVE.keys() & vars(socket):
                peer.setsockopt(socket.IPPROTO_TCP, getattr(socket, name), KEEP_ALIVE[name])

    def receive(self, size: int) -> bytes:
        try:
            return b"" if self._deaf else self._peer.recv(min(size, RECEIVE_BYTES))
        except TimeoutError:
            self.stop_receiving()
            raise Refusal(f"nothing arrived for {self._settings.stall_s:g} s") from None
        except OSError:
            return b""

    def stop_receiving(self) -> None:
        """From now on `receive` gives nothing, also where it is waiting."""
        self._deaf = True
        with suppress(OSError):
            self._peer.shutdown(socket.SHUT_RD)

    def drain(self) -> None:
        """Clients that are cut off while they send never read the error, so let them finish."""
        with suppress(Refusal):
            while self.receive(RECEIVE_BYTES):
                pass

    def hung_up(self) -> bool:
        """Tell whether the peer, which has nothing more to send, has gone.

        A client may close only its sending half and read on. That looks the same until something is sent
        to it, which a socket that is wholly closed answers with a reset.
        """
        if self._peer.getsockopt(socket.SOL_SOCKET, socket.SO_ERROR):
            return True
        if not select([self._peer], [], [], 0)[0] or self.receive(RECEIVE_BYTES):
            return False
        if self._settings.inside_gadgetron:
            return True
        if monotonic() >= self._next_probe:
            self._next_probe = monotonic() + PROBE_S
            self.send(wire.encode(STILL_COMPUTING))
        return False

    def send(self, frames: bytes) -> None:
        with self._turn:
            if self._ended:
                return
            try:
                self._peer.sendall(frames)
            except OSError as error:
                self._ended = True
                raise Refusal("the client has gone, or no longer reads") from error

    def end(self, error: str = "") -> None:
        inside = self._settings.inside_gadgetron
        report = (
            Text(Id.ERROR, f"mocostream: {error}".encode(errors="replace"))
            if inside
            else log_line("ERROR", error)
        )
        with self._turn, suppress(Refusal):
            self.send((wire.encode(report) if error else b"") + self._farewell)
            self._ended = True


def log_line(grade: str, text: object) -> Text:
    """FIRE grades a line by its first letters."""
    return Text(Id.TEXT, f"{grade}: {text}".encode(errors="replace"))


def warning(text: object) -> Text:
    return log_line("WRN", text)


STILL_COMPUTING = log_line("INFO", "still computing")
PARAMETERS_READ = log_line("INFO", "the JSON parameters were read")
"""A server that does not know them says nothing, so a client needs to hear this."""
