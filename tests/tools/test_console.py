"""Ctrl-C and SIGTERM end a command whatever its threads are doing."""

import os
import signal
import subprocess
import sys

import pytest

from mocostream.gadgets.io.raw_file import write_raw
from support.dialects import Protocol, written
from support.live import PATIENCE_S, eventually, is_gone, plugin_environment


@pytest.mark.parametrize(
    ("words", "number"),
    [
        ("replay raw/a.h5 -o out/a.h5", signal.SIGINT),
        ("replay raw/a.h5 -o out/a.h5", signal.SIGTERM),
        ("batch raw -o out --workers 1", signal.SIGTERM),
    ],
)
def test_a_command_whose_gadget_never_returns_stops_and_leaves_no_output(tmp_path, words, number):
    for folder in ("raw", "out"):
        (tmp_path / folder).mkdir()
    write_raw(tmp_path / "raw/a.h5", written(Protocol(slices=1)))
    (tmp_path / "stuck.yaml").write_text("gadgets: [whiten_noise, accumulate_shots, stuck, recover]")
    with subprocess.Popen(
        [sys.executable, "-m", "mocostream.tools.cli", *words.split(), "-c", "stuck.yaml"],
        cwd=tmp_path,
        env=os.environ | plugin_environment(tmp_path),
        stdout=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as command:
        try:
            stuck = next(int(line.split()[1]) for line in command.stdout if line.startswith("stuck"))
            command.send_signal(number)
            assert command.wait(PATIENCE_S) == 130
        finally:
            command.kill()
    eventually(lambda: is_gone(stuck))
    assert {path.name for path in (tmp_path / "out").iterdir()} <= {"summary.csv"}
