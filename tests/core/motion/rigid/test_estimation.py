"""The tracker, the refinement and the water's place, on blades alone."""

from dataclasses import replace

import numpy as np
import pytest

from mocostream.chains.loading import parse_chain
from mocostream.chains.runner import run_chain
from mocostream.core.grid import Grid
from mocostream.core.motion.rigid.lattice import Lattice
from mocostream.core.motion.rigid.placing import with_last_placed
from mocostream.core.motion.rigid.refinement import BladeFit, radii_for, refine
from mocostream.core.motion.rigid.scalp import outer_layer
from mocostream.core.motion.rigid.tracking import Tracker
from mocostream.core.motion.rigid.water import along_readouts, shift_to_rest_mm
from mocostream.core.poses import displacement_mm, relative_to
from mocostream.core.samples import Samples
from mocostream.gadgets.io.simulated import simulated_messages
from mocostream.gadgets.messages import Shot
from support.scans import pose_error, scan_of

GRID = Grid((120, 120), (240, 240))


def blades_of(scan):
    gadgets = b"gadgets: [whiten_noise, accumulate_shots, remove_oversampling, combine_coils, recover]"
    messages = run_chain(parse_chain(gadgets, "blades"), simulated_messages(scan), device="cpu")
    return [message for message in messages if isinstance(message, Shot)]


@pytest.mark.parametrize("seed", range(3))
def test_the_tracker_follows_large_jerks_to_within_a_pixel(seed):
    scan = scan_of(shift_px=10, rotation_deg=20, echo_decay=0, seed=seed)
    tracker = Tracker(Lattice(2.4, 20, np.radians(2), 15), 2, 0.01, 8)
    for count, blade in enumerate(blades_of(scan), 1):
        poses = tracker.add(blade.data, blade.blade)
        assert len(poses) == count
    assert pose_error(poses, scan) < 1


@pytest.mark.parametrize("seed", range(3))
def test_the_refinement_takes_poses_from_a_pixel_to_a_tenth(seed):
    scan = scan_of(echo_decay=0, seed=seed)
    samples = Samples.of(blades_of(scan), scan.protocol.grid)
    guess = scan.poses + np.random.default_rng(seed).normal(0, [1.5, 1.5, 0.015], scan.poses.shape)
    fit = refine(samples, BladeFit.first(samples).following(guess[:0], guess), radii_for(samples, 44), 6)
    assert pose_error(relative_to(fit.poses, 0), scan) < 0.1 < 0.5 < pose_error(guess, scan)


@pytest.mark.parametrize("seed", range(3))
def test_a_last_blade_is_placed_against_the_others_which_stay(seed):
    scan = scan_of(echo_decay=0, seed=seed)
    blades, grid, poses = blades_of(scan), scan.protocol.grid, scan.poses
    if seed:  # The last blade need not tell the order of the echoes.
        order = np.random.default_rng(seed).permutation(blades[-1].timing.order)
        blades[-1] = replace(blades[-1], timing=replace(blades[-1].timing, order=order))
    earlier = Samples.of(blades[:-1], grid)
    fit = refine(earlier, BladeFit.first(earlier).following(poses[:0], poses[:-1]), radii_for(earlier, 44), 1)
    guess = np.vstack([poses[:-1], poses[-1] + (2, -1.5, 0.02)])
    placed = with_last_placed(Samples.of(blades, grid), fit.following(poses[:-1], guess)).poses
    np.testing.assert_array_equal(placed[:-1], fit.poses)
    assert displacement_mm(placed[-1] - poses[-1], 100) < 0.1 * displacement_mm(guess[-1] - poses[-1], 100)


def test_a_fitted_pose_outlives_a_small_revision_by_the_tracker_but_not_a_large_one():
    samples, tracked = Samples.of(blades_of(scan_of())[:1], GRID), np.zeros((4, 3))
    fit = BladeFit.first(samples).following(tracked[:0], tracked)
    fit.poses[:3, 0] = 0.3
    revised = np.outer([0, 1, 9, 1], [1, 0, 0])
    assert fit.following(tracked, revised + 0.0, 240).poses[:, 0].tolist() == [0.3, 0.3, 9, 1]


@pytest.mark.parametrize(("drift_mm", "expected_mm"), [(0, -0.7), (0.5, 0)])
def test_only_a_patient_who_mostly_rests_fixes_the_shift_along_the_readouts(drift_mm, expected_mm):
    angles, poses = np.arange(14) * np.pi / 14, np.zeros((14, 3))
    poses[5:] = 6, -3, 0.05
    poses[:, :2] += np.random.default_rng(0).normal(0, drift_mm, (14, 2))
    found = shift_to_rest_mm(poses + along_readouts(np.array(0.7), angles), angles, GRID)
    assert found == pytest.approx(expected_mm, abs=1e-6)


def test_the_outer_layer_is_the_scalp_and_a_solid_body_has_none():
    radius = np.hypot(*GRID.positions())
    scalp, brain = (radius > 88) & (radius < 96), radius < 80
    layer = outer_layer((scalp + 0.4 * brain).astype(np.float32), GRID)
    assert layer[scalp].min() > 0.99 and not layer[brain].any()
    assert not outer_layer((radius < 96).astype(np.float32), GRID).any()
