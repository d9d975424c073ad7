from dataclasses import replace
from importlib.resources import files

import numpy as np
import pytest

from mocostream.chains.api import reconstruct_arrays
from mocostream.chains.loading import load_chain
from mocostream.chains.runner import run_chain
from mocostream.core.errors import Refusal
from mocostream.core.grid import Grid
from mocostream.core.metrics import nrmse
from mocostream.core.poses import relative_to
from mocostream.core.simulation.phantoms import head
from mocostream.core.simulation.scan import simulate
from mocostream.gadgets.io.simulated import simulated_messages
from mocostream.gadgets.messages import Image, Motion, Series, Shot
from mocostream.tools.benchmarks.protocols import NARROW_BLADES
from support import cupy_stand_in
from support.arrays import relative_error
from support.scans import SMALL, image_error, pose_error, run, scan_of

PIPE = str(files("mocostream.tools") / "benchmarks" / "pipe.yaml")
CLEAN = {"coils": 1, "snr": None, "phase_errors": False, "echo_decay": 0, "motion": "arma"}


def test_a_restless_scan_comes_out_as_sharp_as_a_still_one(device):
    scan = scan_of(slices=2)
    result = run(scan, device=device)
    assert image_error(result, scan) < 1.3 * image_error(run(scan_of(motion="none")), scan_of(motion="none"))
    assert nrmse(result.uncorrected[0], scan.truth[0]) > 0.2
    assert max(pose_error(motion.poses, scan) for motion in result.motion) < 0.06
    assert result.images[0].verdict.level == "corrected"
    assert not result.warnings
    assert relative_error(result.corrected, run(scan).corrected) < 0.005


def test_noiseless_poses_are_ten_times_finer_than_the_grid_search_resolves():
    scan = scan_of(**CLEAN, golden=True, shots=16, lines=10, shift_px=10, rotation_deg=20)
    assert pose_error(run(scan).motion[0].poses, scan) < 0.016


def test_images_have_the_scale_of_the_object():
    scan = scan_of()
    result = run(scan)
    assert relative_error(result.corrected, scan.truth) < 0.06
    assert result.uncorrected.sum() == pytest.approx(scan.truth.sum(), rel=0.1)


@pytest.mark.parametrize("with_noise_scan", [True, False])
@pytest.mark.parametrize("scale", [1e-10, 1e9])
def test_the_prior_follows_the_scale_of_the_data(scale, with_noise_scan):
    scan = scan_of()
    noise = scan.noise * scale if with_noise_scan else None
    result = reconstruct_arrays(scan.data * scale, scan.k, 96, 240, noise=noise, device="cpu")
    assert relative_error(result.corrected / scale, run(scan).corrected) < (
        0.002 if with_noise_scan else 0.02
    )


@pytest.mark.parametrize("order", ["linear", "centric", "rolled"])
def test_decay_along_the_echo_train_is_not_taken_for_motion(order):
    scan = scan_of(motion="none", echo_decay=0)
    place = np.linspace(0, 1, scan.k.shape[1])
    echo = {"linear": 2.5 * place, "centric": np.abs(2 * place - 1), "rolled": 0.7 * np.roll(place, 5)}[order]
    result = run(replace(scan, data=scan.data * np.exp(-echo[:, None], dtype="f") * np.exp(echo.mean())))
    assert result.images[0].verdict.level == "still"
    assert pose_error(result.motion[0].poses, scan) < 0.1
    assert image_error(result, scan) < 0.035


@pytest.mark.parametrize("coils", [1, 4])
@pytest.mark.parametrize("tissue", ["inverted", "half inverted", "opposed fat", "quadrature"])
def test_tissue_of_other_sign_or_abrupt_phase_comes_out_right(device, coils, tissue):
    body, (x, y) = head(192, np.random.default_rng(1)), Grid((192, 192), (1, 1)).positions()
    factor = {
        "inverted": np.where(body < 0.6, -1, 1),
        "half inverted": np.sign(x + 0.01),
        "opposed fat": np.where(np.hypot(x / 0.3, y / 0.37) > 0.85, np.exp(2.2j), 1),
        "quadrature": np.where(np.hypot(x - 0.1, y) < 0.15, 1j, 1),
    }[tissue]
    scan = simulate(replace(SMALL, coils=coils), (body * factor)[None])
    assert image_error(run(scan, device=device), scan) < 0.04


@pytest.mark.parametrize("strays", [(3, 7), (0,)])
def test_through_plane_blades_lose_their_weight_and_are_never_the_reference(strays):
    scan = scan_of(stray_shots=strays)
    motion = run(scan).motion[0]
    assert np.flatnonzero(motion.weights < 0.5).tolist() == list(strays)
    assert motion.reference == (1 if 0 in strays else 0)
    good = motion.weights > 0.5
    expected = replace(scan, poses=relative_to(scan.poses, motion.reference)[good])
    assert pose_error(motion.poses[good], expected) < 0.1


def test_another_blade_can_be_the_reference():
    scan = scan_of()
    motion = run(scan, "rigid", "refine_poses.reference=9").motion[0]
    assert pose_error(motion.poses, replace(scan, poses=relative_to(scan.poses, 9))) < 0.1
    with pytest.raises(Refusal, match="there are 10 blades"):
        run(scan, "rigid", "refine_poses.reference=10")


@pytest.mark.parametrize(
    "protocol", [{"lines": 10}, {"lines": 11}, {"lines": 10, "calibration_lines": 6}], ids=str
)
def test_blades_with_skipped_lines_are_unfolded(device, protocol):
    scan = scan_of(coils=6, line_step=2, **protocol)
    assert image_error(run(scan, device=device), scan) < 0.045


def test_skipped_lines_need_enough_coils():
    with pytest.raises(Refusal, match="one line in 2"):
        run(scan_of(coils=2, line_step=2))


def test_motion_that_is_not_rigid_is_reported():
    result = run(scan_of(motion="heartbeat", shift_px=5))
    assert result.images[0].verdict.level in ("doubtful", "uncorrected")
    assert result.warnings
    assert result.images[0].warnings


def test_total_variation_is_a_working_prior():
    scan = scan_of(snr=10)
    plain = run(scan, "rigid", "recover.strength=0")
    smoothed = run(scan, "rigid", "recover.prior=total_variation")
    assert image_error(smoothed, scan) < 0.95 * image_error(plain, scan)


def test_each_blade_gets_a_pose_and_a_preview_before_the_next_is_looked_at():
    scan = scan_of()
    messages = list(
        run_chain(load_chain("rigid", ["preview.every=1"]), simulated_messages(scan), device="cpu")
    )
    starts = [at for at, message in enumerate(messages) if isinstance(message, Shot)]
    assert len(starts) == 10
    for count, start in enumerate(starts, 1):
        motion, preview = messages[start + 1 : start + 3]
        assert isinstance(motion, Motion)
        assert isinstance(preview, Image)
        assert preview.series == Series.PREVIEW
        assert pose_error(motion.poses, replace(scan, poses=scan.poses[:count])) < 1.5
    assert nrmse(preview.pixels, scan.truth[0]) < 0.1


@pytest.mark.parametrize(("chain", "poses", "image"), [("autofocus", 0.5, 0.05), (PIPE, 0.6, 0.06)])
def test_the_older_methods_correct_gentle_motion(device, chain, poses, image):
    scan = scan_of(**CLEAN, matrix=64, golden=True, lines=14, shift_px=3, rotation_deg=4)
    result = run(scan, chain, device=device)
    assert pose_error(result.motion[0].poses, scan) < poses
    assert image_error(result, scan) < image


def test_autofocus_reaches_its_published_resolution_at_its_largest_motion(stand_in_gpu):
    scan = simulate(replace(NARROW_BLADES, shift_px=30, rotation_deg=20, seed=3))
    cupy_stand_in.COUNTS.clear()
    errors = run(scan, "autofocus", device="cuda").motion[0].poses - scan.poses
    assert np.hypot(*errors.T[:2]).max() < 0.16 * scan.protocol.grid.spacing_mm[0]
    assert np.degrees(abs(errors[:, 2]).mean()) < 0.16
    assert 0 < cupy_stand_in.COUNTS["operations"] <= 120_000
    assert cupy_stand_in.COUNTS["synchronisations"] <= 1150


def test_arrays_of_the_wrong_shape_are_refused():
    scan = scan_of()
    with pytest.raises(Refusal, match=r"\(slice, shot, coil, line, sample\)"):
        reconstruct_arrays(scan.data[0], scan.k, 96, 240)


def test_poses_stay_exact_when_the_head_moves_partly_out_of_view():
    scan = scan_of(**CLEAN, golden=True, shots=16, lines=10, shift_px=17, rotation_deg=10, oversampling=1)
    assert pose_error(run(scan).motion[0].poses, scan) < 0.016
