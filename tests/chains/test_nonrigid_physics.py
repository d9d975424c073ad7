"""The chains for dense fields, on scans with fat, echo trains and loop coils."""

from dataclasses import replace

import numpy as np
import pytest

from mocostream.chains.api import reconstruct
from mocostream.chains.loading import load_chain
from mocostream.core.metrics import end_point_error, nrmse
from mocostream.core.motion.dense.tissues import TissueTerm
from mocostream.core.simulation.protocol import Protocol
from mocostream.core.simulation.scan import simulate
from mocostream.gadgets.io.simulated import simulated_messages
from mocostream.gadgets.messages import Series

SMALL = {"matrix": 64, "shots": 8, "lines": 16, "coils": 2, "shift_px": 3}
ALONE = {"echo_trains": False, "fat_ppm": 0, "loop_coils": False}


def scanned(contrast, motion, **settings):
    return simulate(Protocol.scanner(contrast, motion=motion, **SMALL | settings))


def run(scan, chain="nonrigid", *settings, device="cpu"):
    return reconstruct(simulated_messages(scan), load_chain(chain, settings), device=device, threads=1)


def error(images, scan):
    return nrmse(images[0], scan.truth[0], scan.brain[0])


def field_error_px(fields, scan):
    pairs = zip(fields[1:], scan.fields[1:], strict=True)
    return (
        np.mean([end_point_error(*pair, scan.brain[0]) for pair in pairs]) / scan.protocol.grid.spacing_mm[0]
    )


@pytest.mark.parametrize(
    ("chain", "contrast", "motion", "settings"),
    [
        ("nonrigid", "t2", "none", {}),
        ("nonrigid", "flair", "none", {"dummy_repetition": False}),
        ("nonrigid", "pd", "none", {"echo_order": "shifted"}),
        ("attention", "t1", "breathing", {"shift_px": 0}),
    ],
)
def test_a_still_scan_is_called_still_and_comes_to_no_harm(chain, contrast, motion, settings):
    scan = scanned(contrast, motion, **settings)
    result = run(scan, chain)
    assert result.images[0].verdict.level == "still" and not result.warnings
    assert result.motion[0].fields.shape == (8, 2, 64, 64) and not result.motion[0].fields.any()
    assert error(result.corrected, scan) < 1.05 * error(run(scan, "rigid").corrected, scan)


def test_a_head_that_moves_rigidly_comes_out_as_from_the_rigid_chain():
    scan = scanned("t2", "jerky")
    result = run(scan, "nonrigid", "recover_fields.every_state=true")
    assert result.images[0].verdict.level == "corrected" and len(result.series(Series.STATES)) == 8
    assert error(result.corrected, scan) < 1.1 * error(run(scan, "rigid").corrected, scan)


@pytest.mark.parametrize(
    ("contrast", "settings"),
    [
        ("t2", ALONE | {"fat_ppm": -3.4}),
        ("t2", ALONE | {"fat_ppm": 3.4}),
        ("pd", ALONE | {"echo_trains": True}),
        ("t2", ALONE | {"loop_coils": True}),
        ("t1", {}),
    ],
)
def test_breathing_is_corrected_with_fields_that_follow_the_water(contrast, settings):
    scan = scanned(contrast, "breathing", **settings)
    result = run(scan)
    assert result.images[0].verdict.level == "corrected"
    assert field_error_px(result.motion[0].fields, scan) < 0.4 * field_error_px(0 * scan.fields, scan)
    assert error(result.corrected, scan) < 0.67 * error(result.uncorrected, scan)


def test_a_heartbeat_behind_bright_fat_is_not_called_still(device):
    scan = scanned("t2", "heartbeat")
    result = run(scan, "attention", device=device)
    assert result.images[0].verdict.level == "corrected"
    assert error(result.corrected, scan) < 0.75 * error(result.uncorrected, scan)


def test_blades_of_different_bodies_are_not_called_corrected():
    scan = scanned("t2", "breathing", slices=8)
    schedule = replace(scan.schedule, start_s=scan.schedule.start_s[:1])
    mixed = replace(scan, data=scan.data[range(8), range(8)][None], schedule=schedule)
    assert run(mixed).images[0].verdict.level in ("doubtful", "uncorrected")


def test_breathing_without_such_physics_never_pays_for_its_model(monkeypatch):
    monkeypatch.delattr(TissueTerm, "__init__")
    assert run(scanned("t2", "breathing", **ALONE)).images[0].verdict.level == "corrected"
