"""Each effect of a turbo-spin-echo scan alone, and all together, through the rigid chain."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import ndimage

from mocostream.core.grid import Grid
from mocostream.core.metrics import nrmse
from mocostream.core.motion.rigid import scalp
from mocostream.core.simulation.protocol import Protocol
from mocostream.core.simulation.scan import simulate
from support.scans import SMALL, pose_error, run, scan_of

SIZE = {"matrix": 128, "shots": 12, "lines": 18, "coils": 6}
BARE = {"contrast": "t2", "phase_errors": True, "echo_decay": 0, "field_t": 3, "bandwidth_hz": 350, **SIZE}
SHORT_ECHO = {"contrast": "t1", "echo_trains": True}
EFFECTS = {
    "fat": {"fat_ppm": -3.4},
    "fat under the other convention": {"fat_ppm": 3.4},
    "off resonance": {"offset_hz": 40},
    "linear train": {"echo_trains": True},
    "centric train": {**SHORT_ECHO, "echo_order": "centric"},
    "shifted train": {**SHORT_ECHO, "echo_order": "shifted"},
    "no dummy repetition": {**SHORT_ECHO, "echo_order": "centric", "dummy_repetition": False},
    "loop coils": {"loop_coils": True, "coils": 12},
    "diffusion": {"diffusion_phase_rad": 3, "echo_offset_steps": 1},
    "asymmetric echo": {"echo_fraction": 0.7},
    "partial blade": {"line_fraction": 0.75},
}


def brain_error(result, scan):
    return nrmse(result.corrected, scan.truth, scan.brain)


@pytest.mark.parametrize("effect", EFFECTS)
def test_no_effect_makes_a_still_head_move(effect):
    scan = simulate(Protocol(**BARE | EFFECTS[effect], motion="none"))
    result = run(scan)
    assert result.images[0].verdict.level == "still"
    assert not result.motion[0].poses.any()
    assert brain_error(result, scan) < 0.07


@pytest.mark.parametrize("effect", ["fat", "linear train", "shifted train", "loop coils", "diffusion"])
def test_poses_follow_the_water_under_each_effect(effect):
    scan = simulate(Protocol(**BARE | EFFECTS[effect], shift_px=4))
    result = run(scan)
    assert result.images[0].verdict.level == "corrected"
    assert pose_error(result.motion[0].poses, scan) < 0.3
    assert brain_error(result, scan) < 0.06


def test_all_effects_together(device):
    scan = simulate(Protocol.scanner("t2", **SIZE, shift_px=4, seed=1))
    result = run(scan, device=device)
    assert pose_error(result.motion[0].poses, scan) < 0.3
    assert brain_error(result, scan) < 0.07 < 0.2 < nrmse(result.uncorrected, scan.truth, scan.brain)


def test_the_scalp_is_sharp_once_its_fat_is_moved_back(monkeypatch):
    scan = simulate(Protocol.scanner("t2", matrix=192, shots=14, lines=22, coils=6, motion="none"))
    sharp = run(scan).corrected
    monkeypatch.setattr(scalp, "outer_layer", lambda image, grid: 0 * image)
    assert nrmse(sharp, scan.truth) < 0.5 * nrmse(run(scan).corrected, scan.truth)


def test_where_one_coil_leaves_the_scalp_dark_no_part_of_the_brain_is_taken_for_it(monkeypatch):
    scan = simulate(Protocol.scanner("flair", **SIZE | {"coils": 1}, snr=20, motion="none", seed=2))
    error = brain_error(run(scan), scan)
    monkeypatch.setattr(scalp, "outer_layer", lambda image, grid: 0 * image)
    assert error < 1.03 * brain_error(run(scan), scan)


@pytest.mark.parametrize("seed", [0, 1])
def test_narrow_blades_and_many_coils_put_no_spot_into_the_brain(seed):
    settings = {"matrix": 128, "shots": 18, "lines": 12, "coils": 16, "fat_ppm": 0, "snr": 100}
    scan = simulate(Protocol.scanner("t2", **settings, motion="none", seed=seed))
    image, truth = (ndimage.gaussian_filter(each[0], 1.5) for each in (run(scan).corrected, scan.truth))
    ratios = (image / truth.clip(1e-6))[ndimage.binary_erosion(scan.brain[0], iterations=2)]
    assert np.abs(ratios / np.median(ratios) - 1).max() < 0.08


@pytest.mark.parametrize(
    "radius", [0, 0.03, 0.1, 0.35], ids=["air", "top of the head", "vial", "round phantom"]
)
@pytest.mark.parametrize("coils", [1, 4])
def test_a_slice_without_features_gives_no_motion(radius, coils):
    x, y = Grid((192, 192), (1, 1)).positions()
    disc = np.hypot(x - 0.06, y + 0.1) < radius
    result = run(simulate(replace(SMALL, motion="none", coils=coils), disc[None].astype(np.float32)))
    assert result.images[0].verdict.level == "still"
    assert not result.motion[0].poses.any()


@pytest.mark.parametrize(("coils", "snr", "seed"), [(4, 10, 62), (1, 100, 61)], ids=["faint", "bright"])
def test_a_spot_that_the_blades_do_not_resolve_is_still(coils, snr, seed):
    x, y = Grid((192, 192), (1, 1)).positions()
    spot = (np.hypot(x - 0.1, y - 0.11) < 0.015)[None].astype(np.float32)
    result = run(simulate(replace(SMALL, motion="none", coils=coils, snr=snr, seed=seed), spot))
    assert result.images[0].verdict.level == "still"


def test_a_single_slice_that_the_head_has_left_is_in_doubt():
    leaving = {"motion": "arma", "shift_px": 3, "nod_deg": 4, "roll_deg": 3, "slide_mm": 4, "seed": 2}
    verdict = run(simulate(Protocol.scanner("flair", **SIZE | leaving))).images[0].verdict
    assert verdict.level == "doubtful" and "left the slice" in verdict.text


def test_the_pose_of_a_rejected_blade_is_not_reported_as_motion():
    verdict = run(scan_of(motion="none", stray_shots=(4,))).images[0].verdict
    assert verdict.motion_mm < 1
    assert "1 of 10 shots" in verdict.text
