from contextlib import ExitStack
from time import sleep

import pytest

from mocostream.core.errors import Refusal
from mocostream.tools.live.link import Link
from mocostream.tools.live.server import SPARE_CONNECTIONS
from support.live import CLOSE, brightness, connect, header, lines, readout, scan, serving
from support.live_gadgets import CRASH, HANG


def test_scans_run_side_by_side_and_a_crash_spares_the_other(tmp_path):
    with serving(tmp_path, max_scans=2) as server:
        first, second = (connect(server.port, header(), readout(value)) for value in (1, 2))
        assert brightness([next(first.replies), next(second.replies)]) == [1, 2]
        assert "died" in lines(first.finish(readout(CRASH), CLOSE))[0]
        assert brightness(second.finish(readout(3), CLOSE)) == [3]


def test_a_stalled_client_and_a_stuck_chain_are_ended(tmp_path, monkeypatch):
    # However slow the thread that ends a connection is, the socket stays open for its message.
    end = Link.end
    monkeypatch.setattr(Link, "end", lambda link, error="": (sleep(0.2), end(link, error)))
    with serving(tmp_path, max_scans=1, stall_s=0.2, time_limit_s=1) as server:
        assert lines(connect(server.port).finish(header())) == ["ERROR: nothing arrived for 0.2 s"]
        assert "beyond the limit of 1 s" in lines(scan(server.port, header(), readout(HANG)))[0]


def test_too_many_connections_are_told_so_and_idle_ones_do_not_delay_the_stop(tmp_path):
    with ExitStack() as stack, serving(tmp_path, max_scans=1) as server:
        idle = [connect(server.port) for _ in range(1 + SPARE_CONNECTIONS)]
        for client in idle:
            stack.enter_context(client.socket)
        assert "too many connections" in lines(connect(server.port).finish())[0]
        server.stop()
        assert lines(idle[0].finish()) == ["ERROR: the server is stopping"]


def test_a_server_with_a_wrong_chain_does_not_start(tmp_path):
    with pytest.raises(Refusal, match="rigid"), serving(tmp_path, chain="rigd"):
        pass
