import csv
from dataclasses import replace

import numpy as np
import pytest

from mocostream.chains.api import reconstruct
from mocostream.chains.files import reconstruct_file
from mocostream.chains.loading import load_chain
from mocostream.core.errors import Refusal
from mocostream.gadgets.io.continuous import continuous_messages
from mocostream.gadgets.io.outputs import Outputs
from mocostream.gadgets.io.raw_file import write_raw
from mocostream.gadgets.messages import Readouts, Series
from support import cupy_stand_in
from support.breathing import HEART, breathing_scan, correlation, gated, organ_error

VOLUME = {"matrix": 24, "partitions": 16, "partition_mm": 7, "fineness": 1.25, "step_px": 0.5, "coils": 2}


def test_a_radial_scan_is_recovered_at_end_expiration(device):
    scan = breathing_scan()
    cupy_stand_in.COUNTS.clear()
    result, image = gated(scan, "recover_states.every_state=true", device=device)
    counts = cupy_stand_in.COUNTS  # Only the stand-in counts.
    assert counts["operations"] <= 210_000 and counts["synchronisations"] <= 750
    assert image.verdict.level == "corrected" and not result.warnings
    assert correlation(image.gating, scan) > 0.99
    assert organ_error(image.pixels, scan) < 0.3 * organ_error(result.uncorrected[0], scan)
    errors = [organ_error(state.pixels, scan) for state in result.series(Series.STATES)]
    assert len(errors) == len(image.motion.fields) == len(image.gating.shares) > 4
    assert errors[0] < 0.2 * errors[-1]
    assert 0.7 < image.motion.fields[-1, 1, 24:28, 12:36].mean() / scan.breathing_mm.max() < 1.1


def test_the_fit_does_not_run_away_when_the_body_moves_in_jerks():
    scan = breathing_scan(step_px=2, seed=4)
    assert organ_error(gated(scan)[1].pixels, scan) < 0.035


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


def test_cine_finds_the_motion_through_a_stack_of_stars():
    scan = breathing_scan(**VOLUME, sampling="radial", lines=110)
    by_angle = scan.breathing_mm.reshape(110, -1).mean(1)
    states = np.digitize(by_angle, (2, 10, 18))

    def counted(message):
        if isinstance(message, Readouts):
            message.heads["idx"]["phase"] = states[message.heads["idx"]["kspace_encode_step_1"]]
        return message

    chain = load_chain("cine", ["recover_fields.iterations=3", "recover_fields.every_state=true"])
    result = reconstruct(
        map(counted, continuous_messages(replace(scan, data=scan.data * settled(scan)))), chain
    )
    assert organ_error(result.corrected[0], scan) < 0.5 * organ_error(result.uncorrected[0], scan)
    assert 0.6 < result.motion[0].fields[-1, 2, 5:9, 9:15, 8:16].mean() / by_angle[states == 3].mean() < 1.2
    assert len(result.series(Series.STATES)) == 4


def settled(scan):
    return (1 / (1 + np.exp(-scan.seconds / scan.protocol.settling_s))).astype("f4")[:, None, None]


def test_a_cough_counts_for_less_and_drift_is_followed():
    scan = breathing_scan(cough_s=9, drift_mm=10)
    _, image = gated(scan)
    gating = image.gating
    assert image.verdict.level == "corrected" and "counts for less" in image.verdict.text
    assert np.median(gating.weights[abs(gating.seconds - 9.75) < 0.5]) < 0.5
    assert gating.weights[gating.seconds > 11.5].mean() > 0.9
    assert correlation(gating.weighted(abs(gating.seconds - 9.75) > 1), scan) > 0.98


def test_a_gated_heartbeat_gives_a_cine():
    scan = breathing_scan(**HEART)
    result, image = gated(scan, "gate.heartbeat=auto", "recover_states.phases=6", "fit_patterns.states=10")
    frames, blurred = [each.pixels for each in result.series(Series.STATES)], result.uncorrected[0]
    assert image.verdict.level == "corrected" and len(frames) == 6
    assert organ_error(frames[0], scan) < 0.5 * organ_error(blurred, scan)
    assert organ_error(frames[2], scan, scan.systole) < 0.5 * organ_error(blurred, scan, scan.systole)


def test_spokes_without_a_trajectory_take_their_angle():
    def bare(message):
        if not isinstance(message, Readouts):
            return message
        message.heads["trajectory_dimensions"] = 0
        return replace(message, trajectory=message.trajectory[..., :0])

    scan = breathing_scan(depth_mm=0)
    _, image = gated(
        scan, "accumulate_shots.angle_step_deg=111.24612", messages=map(bare, continuous_messages(scan))
    )
    assert organ_error(image.pixels, scan) < 0.04


def test_without_a_signal_the_image_is_uncorrected_and_says_why():
    scan = breathing_scan(sampling="cartesian", lines=300)
    kept = (scan.steps[:, 0] != 24) | (scan.seconds < 3)
    scan = replace(scan, steps=scan.steps[kept], seconds=scan.seconds[kept], data=scan.data[kept])
    result, image = gated(scan)
    assert image.verdict.level == "uncorrected" and "No breathing signal" in image.verdict.text
    assert any("No breathing signal" in text for text in result.warnings)
    np.testing.assert_array_equal(image.pixels, result.uncorrected[0])


def test_a_bolus_in_a_breath_hold_is_not_taken_for_breathing():
    _, image = gated(breathing_scan(depth_mm=0, contrast_s=3, duration_s=10))
    assert image.gating.breathing is None and not image.motion.fields.any()
    assert image.verdict.level == "uncorrected" and "fewer than two breaths" in image.verdict.text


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
