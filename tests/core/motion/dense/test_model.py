"""The model `Fields`, and the registration and the fit that make it."""

from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mocostream.core import poses as rigid
from mocostream.core.fourier import to_kspace
from mocostream.core.grid import Grid
from mocostream.core.motion.dense.fitting import FieldFit
from mocostream.core.motion.dense.model import Fields
from mocostream.core.motion.dense.registration import ShotRegistration
from mocostream.core.operators.fields import compose, in_pixels, jacobian_determinant
from mocostream.core.shots import ShotKind
from mocostream.core.simulation.phantoms import torso
from mocostream.core.simulation.random_objects import smooth_flow

GRID = Grid((32, 40), (200, 240))
INNER = (..., slice(8, -8), slice(8, -8))
seeds = st.integers(0, 2**16)


def random_poses(seed):
    return rigid.relative_to(np.random.default_rng(seed).uniform(-1, 1, (3, 3)) * [5, 5, 0.1], 0)


def state(image, grid):
    k, ones = np.moveaxis(grid.frequencies(), 0, -1), np.ones(grid.shape, np.float32)
    fields = {
        "measured": ones,
        "noise": 0.0,
        "blade": None,
        "maps": None,
        "spread": 0,
        "chemical_shift_mm": 0,
    }
    return SimpleNamespace(kind=ShotKind.LINES, data=to_kspace(image)[None], k=k, **fields)


@settings(max_examples=10)
@given(seeds, st.integers(0, 2))
def test_rigid_fields_change_their_reference_and_give_their_poses_as_poses_do(seed, reference):
    poses = random_poses(seed)
    model, expected = (
        Fields.of_poses(poses, GRID, np).relative_to(reference),
        rigid.relative_to(poses, reference),
    )
    np.testing.assert_allclose(model.fields(GRID)[INNER], rigid.pose_fields(expected, GRID)[INNER], atol=0.01)
    tissue = np.pad(np.ones((12, 20), np.float32), 10)
    np.testing.assert_allclose(model.nearest_poses(tissue), expected, atol=2e-3)
    assert not model.fields(GRID)[reference].any() and not model.nearest_poses(tissue)[reference].any()


@settings(max_examples=10)
@given(seeds)
def test_the_exported_fields_undo_those_of_recovery_even_after_unfolding(seed):
    backward = smooth_flow(np.random.default_rng(seed), GRID.shape, 8)
    backward[0, 15:18, 18:20] += 15
    assert jacobian_determinant(in_pixels(backward, GRID)).min() < 0
    model = Fields([backward], GRID).unfolded()
    forward, used = (in_pixels(each[0], GRID) for each in (model.fields(GRID), model.backward_mm))
    assert jacobian_determinant(used).min() > 0 < jacobian_determinant(forward).min()
    assert abs(compose(forward, used)).max() < 0.1


@pytest.mark.parametrize("angle", [0, 0.7, 2])
def test_only_tissue_squeezed_across_a_blade_calls_for_more_points(angle):
    along, across = np.array([[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]])
    for direction, expected in ((along, 1), (across, 1.8)):
        field = np.tensordot(0.8 * np.outer(direction, direction), GRID.positions(), 1)
        assert Fields([field], GRID)._squeeze(field, angle) == pytest.approx(expected, 1e-3)


def test_registration_builds_each_field_on_the_pose_that_it_reports():
    def shift_of_one_pixel(reference, moving, *transfers):
        return np.ones((len(moving), 2, *GRID.shape), np.float32)

    shots, first, revised = (
        [state(np.ones(GRID.shape, np.float32), GRID)] * 3,
        random_poses(0),
        random_poses(1),
    )
    registration = ShotRegistration(shots[0], GRID, 40, shift_of_one_pixel)
    registration.extend(shots[:2], first[:2])
    fields = registration.extend(shots, revised)
    np.testing.assert_array_equal(registration.poses, [*first[:2], revised[2]])
    whole = rigid.compose(np.array([-6, -6.25, 0]), registration.poses[1:])
    np.testing.assert_allclose(
        fields.backward_mm[1:], Fields.of_poses(whole, GRID, np).backward_mm, atol=1e-3
    )


def test_smoothing_keeps_the_poses_and_the_tissues_motion_and_drops_that_of_the_air():
    tissue, poses = np.pad(np.ones((16, 20), np.float32), ((8, 8), (10, 10))), random_poses(0) * [0.1, 0.1, 1]
    shots = [state(tissue, GRID)] * 3
    registration = ShotRegistration(
        shots[0], GRID, 40, lambda _, moving, *__: np.zeros((len(moving), 2, 32, 40))
    )
    rigid = np.array(registration.extend(shots, poses).backward_mm)
    air = np.pad(np.zeros((26, 34)), 3, constant_values=1)
    added = registration.smoothed(Fields(list(rigid + 1 + 30 * air), GRID)).backward_mm - rigid
    assert abs(added[..., 16, 20] - 1).max() < 0.15 and abs(added[..., 0, 0]).max() < 0.5


@pytest.mark.parametrize("settle", [False, True])
def test_the_fit_finds_shifts_whether_or_not_it_settles_before_the_last_shot(settle):
    grid, image, shifts = Grid((32, 32), (32, 32)), torso(32, np.random.default_rng(0)), [0, 1, -1]
    shots = [state(np.roll(image, shift, 0), grid) for shift in shifts]
    fit, guess = FieldFit(shots[0], grid, effort=0.6), Fields.of_poses(np.zeros((3, 3)), grid, np)
    if settle:
        fit.extend(shots[:2], Fields(guess.backward_mm[:2], grid))
        fit.settle()
    fit.extend(shots, guess)
    fit.finish()
    np.testing.assert_allclose(fit.result(0)[1], np.outer(shifts, [0, 1, 0]), atol=0.05)
