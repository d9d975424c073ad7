"""The example sequence in another simulator. `pip install MRzeroCore` makes this test run."""

import runpy
from pathlib import Path

import numpy as np
import pytest

from mocostream.chains.api import reconstruct
from mocostream.core.grid import Grid
from mocostream.core.metrics import nrmse
from mocostream.core.poses import turn
from mocostream.gadgets.io.raw_file import write_raw
from mocostream.gadgets.messages import Header, Readouts
from mocostream.gadgets.mrd.records import READOUT_HEAD
from support.arrays import complex_noise

mrzero = pytest.importorskip("MRzeroCore")
torch = pytest.importorskip("torch")

MATRIX, LINES, BLADES, NOISE_READOUTS, ECHO_TIME_S = 64, 12, 9, 16, 0.07
GRID = Grid((MATRIX, MATRIX), (240, 240))
POSE = np.array([7, -5, np.radians(6)])


def tissues():
    """Give (y, x) maps of the proton density, T2 in s and the frequency in Hz: brain, fluid and fat."""
    x, y = GRID.positions()
    radius = np.hypot(x / 80, y / 98)
    fluid = (np.hypot((x - 18) / 9, (y + 8) / 28) < 1) | (np.hypot(x + 30, y - 35) < 12)
    regions = [fluid, radius < 0.76, (radius > 0.9) & (radius < 1)]
    return [np.select(regions, values) for values in ([1, 0.75, 0.9], [1.5, 0.08, 0.13], [0, 0, -220])]


def signal(sequence, pose):
    density, t2_s, frequency_hz = tissues()
    inside = density > 0
    places_mm = turn(np.moveaxis(GRID.positions(), 0, -1)[inside], pose[2]) + pose[:2]
    values = {"PD": density, "T2": t2_s, "B0": frequency_hz}
    phantom = mrzero.CustomVoxelPhantom(
        torch.tensor(np.pad(places_mm / 1000, [(0, 0), (0, 1)]), dtype=torch.float32),
        **{name: torch.tensor(each[inside], dtype=torch.float32) for name, each in values.items()},
        T1=1.0,
        T2dash=0.05,
        D=0.0,
        voxel_size=[0.24 / MATRIX, 0.24 / MATRIX, 0.005],
        voxel_shape="sinc",
    ).build()
    graph = mrzero.compute_graph(sequence, phantom, 200, 1e-3)
    samples = mrzero.execute_graph(graph, sequence, phantom, 1e-2, 1e-2, print_progress=False)
    return samples.numpy().reshape(-1, 1, 2 * MATRIX)[-BLADES * LINES :]


def test_a_bloch_simulated_head_is_still_or_corrected(tmp_path):
    example = runpy.run_path(Path(__file__).parents[2] / "examples" / "tse_propeller.py")
    example["tse_propeller"](matrix=MATRIX, lines=LINES, slices=1).write(file := str(tmp_path / "tse.seq"))
    sequence = mrzero.Sequence.import_file(file)
    still, moved = signal(sequence, 0 * POSE), signal(sequence, POSE)

    def result_of(name, *parts):
        data = np.concatenate([0 * still[:NOISE_READOUTS], *parts])
        data += 1e-4 * abs(data).max() * complex_noise(0, *data.shape)
        readouts = Readouts(np.zeros(len(data), READOUT_HEAD), data, np.zeros((len(data), 2 * MATRIX, 0)))
        write_raw(tmp_path / name, [Header(b"<a/>"), readouts])
        return reconstruct(tmp_path / name, sequence=file, device="cpu")

    at_rest, restless = result_of("a.h5", still), result_of("b.h5", still[: 4 * LINES], moved[4 * LINES :])
    density, t2_s, _ = tissues()
    brain = np.hypot(*(GRID.positions() / np.array([80, 98])[:, None, None])) < 0.68
    truth = density * np.exp(-ECHO_TIME_S / t2_s.clip(1e-3))
    assert [each.images[0].verdict.level for each in (at_rest, restless)] == ["still", "corrected"]
    assert nrmse(at_rest.corrected[0], truth, brain) < 0.1
    assert nrmse(restless.corrected[0], truth, brain) < 0.12 < nrmse(restless.uncorrected[0], truth, brain)
    errors = restless.motion[0].poses - POSE * (np.arange(BLADES) >= 4)[:, None]
    assert abs(errors * [1, 1, 100]).max() < 0.4 * GRID.spacing_mm[0]
