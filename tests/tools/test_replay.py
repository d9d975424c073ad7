import os
import pty
import signal
import subprocess
import sys
from pathlib import Path

import h5py
import nibabel
import numpy as np
import pytest

from mocostream.core.errors import Refusal
from mocostream.core.metrics import nrmse
from mocostream.core.simulation.protocol import Protocol
from mocostream.core.simulation.scan import simulate
from mocostream.gadgets.io import wire
from mocostream.gadgets.io.raw_file import write_raw
from mocostream.gadgets.io.simulated import simulated_messages
from mocostream.tools import replay
from support.finished_images import CENTRE, OBLIQUE
from support.live import serving

SCRIPT = [sys.executable, str(Path(replay.__file__))]
SLOW_MODULES = ("torch", "ismrmrd", "matplotlib", "pydicom", "nibabel", "jinja2", "rich", "distributed")


@pytest.fixture(scope="module")
def scan():
    return simulate(Protocol(matrix=64, shots=8, coils=2, slices=2, shift_px=2, seed=4))


@pytest.fixture
def raw(scan, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(signal, "signal", lambda *_: None)
    write_raw("raw.h5", simulated_messages(scan))
    return Path("raw.h5")


def series(path, index=0):
    with h5py.File(path) as file:
        return file[f"dataset/image_{index}/data"][:, 0, 0]


def test_the_script_corrects_a_scan_and_imports_only_what_it_needs(raw, scan):
    words = [*SCRIPT, raw, "-o", "out.h5", "--motion", "m.csv", "--fields", "f.npy", "--device", "cpu"]
    done = subprocess.run(
        words, capture_output=True, text=True, env=os.environ | {"PYTHONPROFILEIMPORTTIME": "1"}
    )
    assert done.returncode == 0 and "rigid on cpu: 2 images" in done.stdout
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "h5py" in imported and imported.isdisjoint(SLOW_MODULES)
    for index, truth in enumerate(scan.truth):
        assert nrmse(series("out.h5")[index], truth) < nrmse(series("out.h5", 1)[index], truth) / 2
    motion = np.genfromtxt("m.csv", delimiter=",", names=True)[8:]
    np.testing.assert_allclose(motion["rotation_deg"], np.degrees(scan.poses[:, 2]), atol=0.5)
    np.testing.assert_allclose(np.load("f.npy")[1, :, :, 32, 32], scan.poses[:, :2], atol=1)


def test_an_oblique_scan_ends_up_in_the_right_place_in_the_patient(raw, scan):
    header, *runs = simulated_messages(scan)
    for run in runs:
        run.heads["read_dir"], run.heads["phase_dir"], run.heads["slice_dir"] = OBLIQUE
        run.heads["position"] = run.heads["position"] @ OBLIQUE + CENTRE
    write_raw(raw, [header, *runs])
    replay.command(raw, output=Path("out.nii"))
    volume = nibabel.load("out.nii")
    ras = nibabel.affines.apply_affine(volume.affine, np.moveaxis(np.indices(volume.shape), 0, -1))
    along_axes = (ras * [-1, -1, 1] - CENTRE) @ OBLIQUE.T
    x, y, z = np.rint(along_axes / [240 / 64, 240 / 64, 5] + [32, 32, 0.5]).astype(int).T
    found = volume.get_fdata().T
    assert nrmse(found, scan.truth[z, y, x]) < 0.1 < nrmse(found, scan.truth[z, y, -x])


def test_trouble_is_one_line_and_leaves_no_file(raw):
    raw.write_bytes(raw.read_bytes()[:50_000])
    done = subprocess.run([*SCRIPT, raw, "-o", "out.h5"], capture_output=True, text=True)
    assert done.returncode == 1 and done.stderr.startswith("error: raw.h5: ") and done.stderr.count("\n") == 1
    assert list(Path().iterdir()) == [raw]


@pytest.mark.parametrize("name", ["out.h5", "dicom"])
def test_so_is_a_disk_that_fills_up(raw, name):
    limited = ["sh", "-c", 'ulimit -f 8; exec "$@"', "sh", *SCRIPT, raw, "-o", name]
    done = subprocess.run(limited, capture_output=True, text=True)
    assert done.returncode == 1 and done.stderr.startswith(f"error: cannot write {name}: ")
    assert done.stderr.count("\n") == 1 and list(Path().iterdir()) == [raw]


def test_a_terminal_shows_progress_and_a_signal_ends_a_stalled_pipe_cleanly(raw, scan):
    screen, terminal = pty.openpty()
    environment = os.environ | {"TERM": "xterm"}
    with subprocess.Popen(
        [*SCRIPT, "-", "-o", "out.h5"], stdin=subprocess.PIPE, stderr=terminal, env=environment
    ) as process:
        os.close(terminal)
        process.stdin.write(b"".join(map(wire.encode, list(simulated_messages(scan))[:-3])))
        process.stdin.flush()
        shown = b""
        while b"%" not in shown:
            shown += os.read(screen, 4096)
        process.terminate()
        assert process.wait(60) == 130
    os.close(screen)
    assert b"rigid on" in shown and list(Path().iterdir()) == [raw]


def test_a_server_gives_the_images_of_a_local_run(raw, tmp_path):
    replay.command(raw, output=Path("local.h5"))
    with serving(tmp_path) as server:
        replay.command(raw, output=Path("served.h5"), to=f"127.0.0.1:{server.port}")
    for index in (0, 1):
        np.testing.assert_allclose(
            series("served.h5", index), series("local.h5", index), atol=1e-3 * series("local.h5").max()
        )


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"realtime": True}, "needs --to"),
        ({"to": "127.0.0.1:1", "output": Path("out.nii")}, r"needs -o OUT\.h5"),
        ({"to": "127.0.0.1:1", "output": Path("raw.h5"), "force": True}, "is an input"),
        ({"to": "127.0.0.1:1", "motion": Path("m.csv")}, "excludes --motion"),
        ({"chain": "sense", "motion": Path("m.csv")}, "estimates no motion"),
        ({"chain": "rigd", "output": Path("out.h5")}, "rigid"),
    ],
)
def test_options_that_cannot_work_are_refused(raw, options, cause):
    with pytest.raises(Refusal, match=cause):
        replay.command(raw, **options)
