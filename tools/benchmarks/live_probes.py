"""Clients that measure a server."""

import json
import re
import socket
import subprocess
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from threading import Thread
from time import perf_counter, sleep

import numpy as np

from mocostream.core.errors import Refusal
from mocostream.gadgets.io import wire
from mocostream.gadgets.io.image_record import ImageRecord
from mocostream.gadgets.messages import Message, Readouts, Series
from mocostream.gadgets.mrd.records import Flag, flagged
from mocostream.tools.live.client import exchange, opening, parse_address, play, rows


@dataclass(frozen=True)
class TimedScan:
    pixels: np.ndarray
    wait_s: float
    pose_delays_s: list[float]
    """These begin with the second blade: only then is the first known to be a blade."""


@dataclass
class Endurance:
    broken: int = 0
    answered: int = 0
    megabytes: list[float] = field(default_factory=list)
    """This much is resident in the server and its workers, after each scan."""


@contextmanager
def running_server(*options: str, command: str = "serve") -> Iterator[tuple[subprocess.Popen, str]]:
    """Give a server's process and its address, a free port of loopback."""
    words = [sys.executable, "-m", "mocostream.tools.cli", command, "--port", "0", *options]
    with subprocess.Popen(words, stderr=subprocess.PIPE, text=True) as process:
        assert process.stderr
        try:
            line = ""
            for line in process.stderr:
                if found := re.search(r"listening on (\S+)", line):
                    break
            else:
                raise Refusal(f"the server did not start: {line.strip()}")
            Thread(target=process.stderr.read, daemon=True).start()
            yield process, found[1]
        finally:
            process.kill()


def timed_scan(address: str, scan: Sequence[Message], pause_s: float) -> TimedScan:
    """Send one slice line by line, with a pause before each blade. A run of `scan` is a blade, or noise."""
    sent: list[float] = []

    def paced() -> Iterator:
        for message in opening("default", ["output.poses=true"], scan):
            if not isinstance(message, Readouts) or flagged(message.heads, Flag.NOISE).all():
                yield message
                continue
            sleep(pause_s)
            *lines, last = (rows(message, slice(line, line + 1)) for line in range(len(message.heads)))
            yield from lines
            sent.append(perf_counter())
            yield last

    delays, images = [], []
    for reply in exchange(address, paced()):
        now = perf_counter()
        if isinstance(reply, ImageRecord) and reply.head["image_series_index"] == Series.CORRECTED:
            images.append((reply.pixels[0, 0], now - sent[-1]))
        elif isinstance(reply, wire.Text):
            if str(reply).startswith("ERROR"):
                raise Refusal(str(reply))
            if (pose := str(reply).partition("INFO: pose ")[2]) and (shot := json.loads(pose)["shot"]):
                delays.append(now - sent[shot])
    return TimedScan(*images[-1], delays)


def endure(
    process: subprocess.Popen, address: str, scan: Sequence[Message], scans: int, break_every: int
) -> Endurance:
    """Send a scan again and again. Every `break_every`th stops at a random byte; 0 breaks none."""
    try:
        import psutil
    except ImportError as error:
        raise Refusal("measuring memory needs the extra mocostream[peers]") from error

    result, server, rng = Endurance(), psutil.Process(process.pid), np.random.default_rng(0)
    frames = b"".join(map(wire.encode, opening("default", [], scan)))
    for number in range(1, scans + 1):
        if break_every and number % break_every == break_every // 2:
            result.broken += 1
            with socket.create_connection(parse_address(address)) as connection:
                connection.sendall(frames[: rng.integers(len(frames))])
        else:
            with suppress(Refusal):
                images = [reply for reply in play(address, "default", scan) if isinstance(reply, ImageRecord)]
                series = {int(image.head["image_series_index"]) for image in images}
                result.answered += series >= {Series.CORRECTED, Series.UNCORRECTED}
        resident = 0
        for member in (server, *server.children()):
            with suppress(psutil.NoSuchProcess):
                resident += member.memory_info().rss
        result.megabytes.append(resident / 1e6)
    return result
