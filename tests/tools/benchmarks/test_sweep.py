import re

from mocostream.chains.api import reconstruct
from mocostream.chains.loading import load_chain
from mocostream.gadgets.io.sources import open_raw
from mocostream.tools.benchmarks.sweep_runs import measure, write_scan


def test_a_case_has_the_size_asked_for_and_is_measured_or_reported_as_failed(tmp_path):
    raw = tmp_path / "raw.h5"
    write_scan(raw, load_chain("rigid"), 0, matrix=48, coils=2, blades=6, slices=2, repetitions=3)
    result = reconstruct(raw)
    assert result.corrected.shape == (6, 48, 48) and len(result.motion[-1].poses) == 6
    wall_s, cpu_s, megabytes = map(float, re.findall(r"[\d.]+", measure("replay", raw, "rigid", "cpu")))
    assert min(wall_s, cpu_s) > 0 and megabytes > 30
    assert measure("replay", raw, "absent", "cpu").startswith("failed: error: ")


def test_free_breathing_gets_a_continuous_scan(tmp_path):
    raw = tmp_path / "raw.h5"
    write_scan(raw, load_chain("free_breathing"), 0, matrix=32, coils=2, blades=2, slices=1, repetitions=2)
    with open_raw(raw) as scan:
        assert scan.header.text("encoding/trajectory") == "goldenangle" and scan.total == 1 + 2 * 32 * 2
