import os
import re
import signal
import subprocess
import sys
from contextlib import contextmanager

import psutil

from mocostream.gadgets.io.wire import Id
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
    words = [sys.executable, "-m", "mocostream.tools.cli", command, "--port", "0", "--max-scans", "1"]
    words += ["--chain", str(folder / "echo.xml")]
    environment = os.environ | plugin_environment(folder)
    with subprocess.Popen(words, env=environment, stderr=subprocess.PIPE, text=True) as process:
        try:
            yield (
                process,
                int(
                    next(
                        filter(None, (re.search(r"listening on .*:(\d+)", line) for line in process.stderr))
                    )[1]
                ),
            )
        finally:
            process.kill()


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
