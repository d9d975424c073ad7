import csv

import numpy as np
import pytest

from mocostream.chains.files import reconstruct_file
from mocostream.chains.loading import load_chain
from mocostream.core.errors import Refusal
from mocostream.gadgets.io.continuous import continuous_messages
from mocostream.gadgets.io.outputs import Outputs
from mocostream.gadgets.io.raw_file import write_raw
from mocostream.gadgets.messages import Series
from support.breathing import breathing_scan, correlation, gated, organ_error

VOLUME = {"matrix": 24, "partitions": 16, "partition_mm": 7, "fineness": 1.25, "step_px": 0.5, "coils": 2}


def test_a_radial_scan_is_recovered_at_end_expiration(device):
    scan = breathing_scan()
    result, image = gated(scan, "recover_states.every_state=true", device=device)
    assert image.verdict.level == "corrected" and not result.warnings
    assert correlation(image.gating, scan) > 0.99
    assert organ_error(image.pixels, scan) < 0.3 * organ_error(result.uncorrected[0], scan)
    errors = [organ_error(state.pixels, scan) for state in result.series(Series.STATES)]
    assert len(errors) == len(image.motion.fields) == len(image.gating.shares) > 4
    assert errors[0] < 0.2 * errors[-1]
    assert 0.7 < image.motion.fields[-1, 1, 24:28, 12:36].mean() / scan.breathing_mm.max() < 1.1


@pytest.mark.parametrize(("sampling", "lines"), [("radial", 110), ("cartesian", 90)])
def test_a_volume_is_recovered(sampling, lines):
    scan = breathing_scan(**VOLUME, sampling=sampling, lines=lines)
    result, image = gated(scan, "fit_patterns.states=6")
    assert image.verdict.level == "corrected"
    assert correlation(image.gating, scan) > 0.98
    assert organ_error(image.pixels, scan) < 0.5 * organ_error(result.uncorrected[0], scan)


def test_without_breathing_the_scan_is_still():
    scan = breathing_scan(depth_mm=0)
    _, image = gated(scan)
    assert image.verdict.level == "still" and image.gating.breathing is None
    assert organ_error(image.pixels, scan) < 0.04


def test_the_signal_is_written(tmp_path):
    scan, raw, table = breathing_scan(), tmp_path / "raw.h5", tmp_path / "signal.csv"
    write_raw(raw, continuous_messages(scan))
    with pytest.raises(Refusal, match="free_breathing does"):
        reconstruct_file(raw, load_chain("sense"), Outputs(signal=table))
    outputs = Outputs(
        signal=table, motion=tmp_path / "m.csv", fields=tmp_path / "f.npy", report=tmp_path / "r.html"
    )
    reconstruct_file(raw, load_chain("free_breathing", ["fit_patterns.matrix=32"]), outputs)
    with table.open() as file:
        rows = np.array([(row["time_s"], row["breathing"]) for row in csv.DictReader(file)], float)
    np.testing.assert_allclose(rows[:, 0], scan.seconds, atol=0.003)
    assert np.corrcoef(rows[10:, 1], scan.breathing_mm[10:])[0, 1] > 0.99
