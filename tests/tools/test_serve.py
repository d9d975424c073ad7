import os
import signal
from contextlib import contextmanager
from unittest.mock import patch

import psutil

from mocostream.gadgets.io.wire import Id
from mocostream.tools.benchmarks.live_probes import running_server
from mocostream.tools.live.client import parse_address
from support.live import (
    CLOSE,
    ECHO,
    attribute,
    brightness,
    connect,
    eventually,
    header,
    is_gone,
    plugin_environment,
    readout,
    scan,
    text,
)
from support.live_gadgets import HANG, REFUSE, WARN


@contextmanager
def running(command, folder):
    options = ("--max-scans", "1", "--chain", str(folder / "echo.xml"))
    with (
        patch.dict(os.environ, plugin_environment(folder)),
        running_server(*options, command=command) as started,
    ):
        yield started[0], parse_address(started[1])[1]


def test_it_listens_on_loopback_and_sigterm_lets_a_scan_finish(tmp_path):
    with running("serve", tmp_path) as (process, port):

        def listening():
            sockets = psutil.Process(process.pid).net_connections()
            return [one.laddr.ip for one in sockets if one.status == psutil.CONN_LISTEN]

        assert listening() == ["127.0.0.1"]
        client = connect(port, header(), readout(1))
        worker = int(attribute(next(client.replies), "process"))
        process.terminate()
        os.kill(worker, signal.SIGTERM)
        eventually(lambda: not listening())
        assert brightness(client.finish(readout(2), CLOSE)) == [2]
        assert process.wait() == 0 and is_gone(worker)


def test_a_worker_does_not_outlive_a_killed_server(tmp_path):
    with running("serve", tmp_path) as (_, port):
        client = connect(port, header(), readout(1), readout(HANG))
        worker = int(attribute(next(client.replies), "process"))
    eventually(lambda: is_gone(worker))
    client.socket.close()


def test_external_speaks_only_what_gadgetron_takes(tmp_path):
    with running("external", tmp_path) as (_, port):
        (image,) = scan(port, text(2, ECHO), header(noise="never"), readout(WARN))
        assert "lines are missing" in attribute(image, "ImageComments")
        (error,) = scan(port, text(2, ECHO), header(), readout(REFUSE))
        assert error.id == Id.ERROR and "no angles" in str(error)
