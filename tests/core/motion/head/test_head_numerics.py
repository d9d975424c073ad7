from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mocostream.core.fourier import to_kspace
from mocostream.core.grid import Grid
from mocostream.core.motion.head import geometry
from mocostream.core.motion.head.alignment import IN_MM, _pose_and_gain_columns
from mocostream.core.motion.head.blades import StackBlades, folded, images_of, unfolded, values_of
from mocostream.core.motion.head.pose_fit import DAMPING, STIFFNESS, PoseFit
from mocostream.core.motion.head.slices import SliceSampling, VolumeGrid, profile_spectrum, similar_rotations
from mocostream.core.motion.head.volume import VolumePrior
from mocostream.core.poses import turn
from support.arrays import relative_error

GRID = VolumeGrid(Grid((36, 36), (240, 240)), 80, 14)
BLOB_MM, WIDTHS_MM = np.array([25, -35, 3]), np.array([12, 12, 4])


def random_stack(seed, count=8):
    rng = np.random.default_rng(seed)
    values = rng.standard_normal((count, 13, 25), np.float32)
    angles, heights = np.repeat([0.3, 1.7], count // 2), np.tile(np.arange(count // 2) * 4.0 - 6, 2)
    blades = StackBlades(values, 0 * values + 2, (240, 240), angles, heights, 4, 4, (angles > 1).astype(int))
    return blades, rng.normal(0, [4, 4, 2, 0.06, 0.06, 0.06], (count, 6))


def blob_volume():
    x, y = GRID.plane.positions()
    plane = np.exp(-((x - BLOB_MM[0]) ** 2 + (y - BLOB_MM[1]) ** 2) / (2 * WIDTHS_MM[0] ** 2))
    kz = GRID.frequencies
    waves = np.exp(-2 * (np.pi * WIDTHS_MM[2] * kz) ** 2 - 2j * np.pi * kz * BLOB_MM[2]) * np.where(kz, 2, 1)
    return (waves[:, None, None] * plane / GRID.period_mm * GRID.plane.spacing_mm[0] ** 2).astype(
        np.complex64
    )


@settings(max_examples=20, deadline=None, derandomize=True)
@given(st.integers(0, 1000))
def test_poses_compose_and_invert_like_their_matrices(seed):
    first, then = np.random.default_rng(seed).normal(0, [9, 9, 9, 0.4, 0.4, 0.4], (2, 6))

    def moved(pose, point):
        return geometry.rotation_matrices(pose) @ point + pose[:3]

    np.testing.assert_allclose(
        moved(geometry.compose(first, then), BLOB_MM), moved(then, moved(first, BLOB_MM))
    )
    np.testing.assert_allclose(geometry.compose(first, geometry.invert(first)), 0, atol=1e-9)
    np.testing.assert_allclose(geometry.in_plane(geometry.lifted(first[1:4]), np.array(20)), first[1:4])


def test_folded_values_are_the_hartley_transform_of_the_real_image():
    image = np.random.default_rng(0).standard_normal((2, 7, 11), np.float32)
    assert relative_error(unfolded(values_of(image)), to_kspace(image)) < 1e-5
    assert relative_error(images_of(folded(to_kspace(image + 1j * image[::-1]))), image) < 1e-5


def test_a_missing_line_is_filled_from_its_mirror_image():
    spectrum, measured = to_kspace(np.random.default_rng(0).standard_normal((1, 7, 9))), np.ones((1, 7, 9))
    measured[:, :2] = 0
    values, inverse_variance = StackBlades.fold(spectrum * measured, measured)
    assert relative_error(values, folded(spectrum)) < 1e-6 and list(inverse_variance[0, :, 0]) == [
        1,
        1,
        2,
        2,
        2,
        1,
        1,
    ]


@pytest.mark.parametrize("tolerance", [0, 1])
def test_the_adjoints_are_exact(tolerance):
    blades, poses = random_stack(1)
    prior = VolumePrior(blades, 0.2)
    operator = SliceSampling(prior.grid, blades, poses, tolerance) @ prior
    shape = (*prior.coefficients(None).shape, 2)
    x = np.random.default_rng(2).standard_normal(shape, np.float32).view(np.complex64)[..., 0]
    forward = np.vdot(operator.forward(x), blades.values)
    assert np.vdot(x, operator.adjoint(blades.values)).real == pytest.approx(forward, rel=2e-3)


def test_the_slices_of_a_tilted_blob_have_its_analytic_spectrum():
    blades, poses = random_stack(3, 6)
    q = np.linspace(-0.3, 0.3, 301)[:, None, None]
    for found, pose, angle, height in zip(
        unfolded(SliceSampling(GRID, blades, poses, 0).forward(blob_volume())),
        poses,
        blades.angles,
        blades.heights_mm,
        strict=True,
    ):
        k = turn(np.moveaxis(blades.raster.frequencies(), 0, -1), angle)
        k = np.stack(np.broadcast_arrays(k[..., 0], k[..., 1], q), -1)
        in_head = k @ geometry.rotation_matrices(pose)
        phase = q * height - k @ pose[:3] - in_head @ BLOB_MM
        spectrum = np.exp(2j * np.pi * phase - 2 * ((np.pi * in_head * WIDTHS_MM) ** 2).sum(-1))
        exact = 2 * np.pi * WIDTHS_MM[0] ** 2 * (spectrum * profile_spectrum(q, 4)).sum(0) * 0.002
        assert np.abs(found - exact).max() < 0.01 * 2 * np.pi * WIDTHS_MM[0] ** 2 / (2.5 * WIDTHS_MM[2])


@pytest.mark.parametrize("parameter", range(6))
def test_the_columns_are_the_derivatives_by_the_pose(parameter):
    blades, poses = random_stack(4, 6)
    blades, poses = replace(blades, heights_mm=0 * blades.heights_mm), poses * [1, 1, 0, 0.3, 0.3, 0.3]
    step = 0.25 * np.eye(6)[parameter] / IN_MM
    ahead, behind = (
        SliceSampling(GRID, blades, poses + way, 0).forward(blob_volume()) for way in (step, -step)
    )
    columns = _pose_and_gain_columns(
        blades, poses, *SliceSampling(GRID, blades, poses, 0).with_slope(blob_volume())
    )
    assert relative_error(columns[:, parameter, 3:-3], 2 * (ahead - behind)[:, 3:-3]) < 0.12


def test_restless_poses_never_make_more_than_three_groups_an_angle():
    groups = similar_rotations(
        np.repeat([0, 1.0], 20), np.random.default_rng(0).normal(0, 0.1, (40, 3)), 1e-3
    )
    assert len(groups) <= 6 and sorted(np.concatenate(groups)) == list(range(40))


def test_the_banded_fit_equals_dense_least_squares():
    rng, spreads = np.random.default_rng(5), np.array([0.5, 0.1])
    columns, weights, residual = (
        rng.normal(size=(4, 8, 30)),
        rng.uniform(1, 2, (4, 30)),
        rng.normal(size=(4, 30)),
    )
    design, poses = rng.normal(size=(4, 2, 3)), rng.normal(size=(4, 6))
    springs = np.sqrt(STIFFNESS / ((np.diff(poses, axis=0) ** 2).sum(1, keepdims=True) + 0.3**2))

    def misfits(unknowns):
        own, shared = unknowns[:-3].reshape(4, 8), unknowns[-3:]
        parts = (
            np.sqrt(weights) * (residual - np.einsum("bc,bcv->bv", own, columns)),
            springs * np.diff(poses + own[:, :6], axis=0),
            np.sqrt(DAMPING) * own[:, :6],
            (own[:, 6:] - design @ shared) / spreads,
            shared,
        )
        return np.concatenate([part.ravel() for part in parts])

    at_zero = misfits(np.zeros(35))
    exact = np.linalg.lstsq(np.stack([misfits(unit) - at_zero for unit in np.eye(35)], 1), -at_zero)[0]
    own, shared = PoseFit(columns, weights, design, spreads, poses, 0.3).solve(residual)
    np.testing.assert_allclose(np.r_[own.ravel(), shared], exact, atol=1e-3)


def test_free_cores_share_the_waves_and_change_nothing(monkeypatch):
    for module in ("threads", "operators.nufft"):
        monkeypatch.setattr(f"mocostream.core.{module}.SMALLEST", 1)
    blades, poses = random_stack(6)
    operator = SliceSampling(GRID, blades, poses, 0.01)
    alone = operator.adjoint(operator.forward(blob_volume()))
    monkeypatch.setattr("mocostream.core.threads.BUDGET.cores", 3)
    np.testing.assert_array_equal(operator.adjoint(operator.forward(blob_volume())), alone)
