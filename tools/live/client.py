"""Playing a scan to any MRD server."""

import json
import re
import socket
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from threading import Event, Thread
from time import monotonic

import numpy as np

from mocostream.core import limits
from mocostream.core.errors import Refusal
from mocostream.gadgets.io import wire
from mocostream.gadgets.io.image_record import ImageRecord, parse_meta
from mocostream.gadgets.io.wire import Id, Skipped, Text, WireMessage
from mocostream.gadgets.io.wire_source import CutOff
from mocostream.gadgets.messages import Header, Message, Notice, Readouts, Waveform
from mocostream.gadgets.mrd.records import TICK_S, Flag, flagged
from mocostream.tools.live.link import PARAMETERS_READ
from mocostream.tools.live.settings import Settings

CONNECT_S = 10
LONGEST_PAUSE_S = 60
ERROR_LINE = re.compile(r"(?:\[.*?\] )?(?:ERR(?:OR)?|CRITICAL)\b:?(.*)", re.DOTALL)
WARNING_LINE = re.compile(r"(?:WRN|WARNING)\b:?(.*)", re.DOTALL)


def play(
    to: str, chain: str, messages: Iterable[Message], *, overrides: Sequence[str] = (), realtime: bool = False
) -> Iterator[ImageRecord | Notice]:
    """Send a scan to the server at `to`, "HOST:PORT", and give its images and warnings as they come.

    `chain` is a local file, whose text is sent, or else a name that the server knows.
    """
    told: list[str] = []
    images, unheard = 0, bool(overrides)
    for reply in exchange(to, opening(chain, overrides, messages), realtime=realtime):
        if isinstance(reply, ImageRecord):
            images += 1
            # A Gadgetron passes on no text from its gadgets, so their warnings are in the images alone.
            for text in map(_printable, parse_meta(reply.meta).get("mocostream_warnings", [])):
                if not any(earlier.endswith(text) for earlier in told):
                    told.append(text)
                    yield Notice(text)
            yield reply
        elif reply == PARAMETERS_READ:
            unheard = False
        elif isinstance(reply, Text):
            if (error := ERROR_LINE.match(str(reply))) or reply.id == Id.ERROR:
                raise Refusal(f"{to} reports: {_printable(error[1] if error else str(reply))}")
            if warning := WARNING_LINE.match(str(reply)):
                told.append(_printable(warning[1]))
                yield Notice(told[-1])
    if not images:
        raise Refusal(f"{to} sent no image")
    if unheard:
        yield Notice(f"{to} did not confirm the settings; a Gadgetron takes them from its XML chain alone")


def opening(chain: str, overrides: Sequence[str], scan: Iterable[Message]) -> Iterator[WireMessage | Header]:
    """Give what a client sends for a scan: the chain, the header, FIRE's JSON for overrides, the data."""
    parameters = {}
    for override in overrides:
        name, equals, value = override.partition("=")
        if not (equals and "." in name):
            raise Refusal(f"setting {override!r}: expected gadget.parameter=value")
        parameters[name] = value
    if Path(chain).suffix and Path(chain).is_file():
        with Path(chain).open("rb") as file:
            yield Text(Id.CONFIG_TEXT, file.read(limits.CHAIN_BYTES + 1))
    else:
        yield Text(Id.CONFIG_NAME, chain.encode())
    for message in scan:
        if isinstance(message, Header | Readouts | Waveform):
            yield message
        if isinstance(message, Header) and parameters:
            yield Text(Id.TEXT, json.dumps({"version": "1.1.0", "parameters": parameters}).encode())


def exchange(
    to: str, messages: Iterable[WireMessage | Header], *, realtime: bool = False
) -> Iterator[WireMessage | Skipped]:
    """Send `messages` and CLOSE from another thread, and give what comes back up to the server's CLOSE."""
    failures: list[Exception] = []
    over = Event()
    with _connect(to) as server:

        def hang_up() -> None:
            with suppress(OSError):
                server.shutdown(socket.SHUT_RDWR)

        def send() -> None:
            try:
                for message in _paced(messages, over) if realtime else messages:
                    if not _sent(server, wire.encode(message)):
                        return
                _sent(server, wire.CLOSE)
            except Exception as error:
                failures.append(error)
                hang_up()

        Thread(target=send, daemon=True).start()
        try:
            yield from wire.read_messages(server.recv)
        except (CutOff, OSError) as error:
            if not failures:
                raise Refusal(f"the connection to {to} broke before the server had finished") from error
        finally:
            over.set()
            hang_up()
        if failures:
            raise failures[0]


def _sent(server: socket.socket, frames: bytes) -> bool:
    """A server that hangs up has often said why, so a failure to send is left for the reader to find."""
    with suppress(OSError):
        server.sendall(frames)
        return True
    return False


def parse_address(text: str) -> tuple[str, int]:
    host, _, port = text.rpartition(":")
    if not (host and port.isdecimal() and 0 < int(port) < 2**16):
        raise Refusal(f"an address is HOST:PORT, not {text!r}")
    return host.strip("[]"), int(port)


def _connect(to: str) -> socket.socket:
    try:
        server = socket.create_connection(parse_address(to), CONNECT_S)
    except (OSError, UnicodeError) as error:
        raise Refusal(f"cannot connect to {to}: {error}") from error
    server.settimeout(Settings.time_limit_s)
    server.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return server


def _paced(messages: Iterable[WireMessage | Header], over: Event) -> Iterator[WireMessage | Header]:
    """Hold each readout until it is due. Noise, perhaps of another day, and steps back take no time."""
    due, last = monotonic(), None
    for message in messages:
        if not isinstance(message, Readouts):
            yield message
            continue
        stamps, noise = message.heads["acquisition_time_stamp"], flagged(message.heads, Flag.NOISE)
        starts = np.flatnonzero(np.diff(stamps.astype(int), prepend=-1)).tolist()
        for start, stop in zip(starts, [*starts[1:], len(stamps)], strict=False):
            if not noise[start:stop].all():
                stamp = int(stamps[start])
                due += 0 if last is None else min(max(0, stamp - last) * TICK_S, LONGEST_PAUSE_S)
                last = stamp
            if over.wait(due - monotonic()):
                return
            yield rows(message, slice(start, stop))


def rows(run: Readouts, chosen: slice) -> Readouts:
    return Readouts(run.heads[chosen], run.data[chosen], run.trajectory[chosen])


def _printable(text: str) -> str:
    return " ".join("".join(letter if letter.isprintable() else " " for letter in text).split())
