"""Servers on loopback, and a client whose bytes come from the `ismrmrd` package."""

import os
import socket
import struct
import subprocess
import sys
import time
from contextlib import closing, contextmanager
from pathlib import Path
from threading import Thread
from unittest.mock import patch

import ismrmrd
import numpy as np
import psutil

from mocostream.gadgets.io import wire
from mocostream.gadgets.io.image_record import ImageRecord, parse_meta
from mocostream.tools.live.server import Server
from mocostream.tools.live.settings import Settings

PATIENCE_S = 60
CLOSE = struct.pack("<H", 4)
ECHO = b"<configuration><gadget><classname>echo</classname></gadget></configuration>"


def plugin_environment(folder):
    """Variables under which a new process finds `live_gadgets` installed."""
    (info := folder / "live_gadgets-1.dist-info").mkdir(exist_ok=True)
    (info / "METADATA").write_text("Name: live_gadgets\nVersion: 1\n")
    (info / "entry_points.txt").write_text(
        "[mocostream.gadgets]\n"
        "echo = support.live_gadgets:Echo\n"
        "broken_tracker = support.live_gadgets:BrokenTracker\n"
        "stuck = support.live_gadgets:Stuck\n"
    )
    (folder / "echo.xml").write_bytes(ECHO)
    paths = [str(folder), str(Path(__file__).parents[1]), os.environ.get("PYTHONPATH")]
    return {"PYTHONPATH": os.pathsep.join(filter(None, paths))}


@contextmanager
def serving(folder, **settings):
    """A server on a thread of this process; its default chain is `echo`."""
    with patch.dict(os.environ, plugin_environment(folder)):
        server = Server("127.0.0.1", 0, Settings(**{"chain": str(folder / "echo.xml"), **settings}))
        (thread := Thread(target=server.run)).start()
        try:
            yield server
        finally:
            server.stop()
            server.stop()
            thread.join()


def name(chain):
    return struct.pack("<H1024s", 1, chain.encode())


def text(code, body):
    return struct.pack("<HI", code, len(body)) + body


def header(measurement="", noise="", coils="", more=""):
    dependency = f"<dependencyType>Noise</dependencyType><measurementID>{noise}</measurementID>"
    labels = "".join(
        f"<coilLabel><coilNumber>{number}</coilNumber><coilName>{coil}</coilName></coilLabel>"
        for number, coil in enumerate(coils)
    )
    xml = f"""<ismrmrdHeader xmlns="http://www.ismrm.org/ISMRMRD">
      <subjectInformation><patientName>Doe^Jane</patientName></subjectInformation>
      <measurementInformation><measurementID>{measurement}</measurementID>
        <patientPosition>HFS</patientPosition>
        {noise and f"<measurementDependency>{dependency}</measurementDependency>"}</measurementInformation>
      <acquisitionSystemInformation>{labels}</acquisitionSystemInformation>
      <experimentalConditions><H1resonanceFrequency_Hz>1</H1resonanceFrequency_Hz></experimentalConditions>
      {more}</ismrmrdHeader>"""
    return text(3, xml.encode())


def readout(*values, noise=False, samples=4):
    """One coil for each value."""
    data = np.repeat(np.array(values, np.complex64)[:, None], samples, 1)
    acquisition = ismrmrd.Acquisition.from_array(data, sample_time_us=5)
    if noise:
        acquisition.set_flag(ismrmrd.ACQ_IS_NOISE_MEASUREMENT)
    return struct.pack("<H", 1008) + acquisition.to_bytes()


def waveform():
    samples = np.arange(8, dtype=np.uint32).reshape(2, 4)
    return struct.pack("<H", 1026) + ismrmrd.Waveform.from_array(samples).to_bytes()


class Peer:
    """Our end of a connection."""

    def __init__(self, connection, *frames):
        self.socket = connection
        self.socket.settimeout(PATIENCE_S)
        self.replies = wire.read_messages(self.socket.recv)
        self.send(*frames)

    def send(self, *frames):
        self.socket.sendall(b"".join(frames))

    def finish(self, *frames):
        """All replies up to CLOSE, which must come."""
        with closing(self.socket):
            self.send(*frames)
            return list(self.replies)


def connect(port, *frames):
    return Peer(socket.create_connection(("127.0.0.1", port)), *frames)


def scan(port, *frames):
    return connect(port).finish(*frames, CLOSE)


def brightness(replies):
    return [reply.pixels.flat[0] for reply in replies if isinstance(reply, ImageRecord)]


def lines(replies):
    return [str(reply) for reply in replies if isinstance(reply, wire.Text)]


def attribute(image, key):
    return parse_meta(image.meta)[key][0]


def eventually(condition):
    deadline = time.monotonic() + PATIENCE_S
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def is_gone(process):
    """Orphans stay in the process table until something reaps them."""
    try:
        return psutil.Process(process).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@contextmanager
def launched(module, environment, *frames):
    """Do as Gadgetron's <execute> does. Gives the process of the real launcher, and its connection."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.settimeout(PATIENCE_S)
        words = [sys.executable, "-m", "gadgetron", str(listener.getsockname()[1]), module, "run"]
        with subprocess.Popen(words, env=os.environ | environment) as process:
            try:
                with listener.accept()[0] as connection:
                    yield process, Peer(connection, *frames)
            finally:
                process.kill()
