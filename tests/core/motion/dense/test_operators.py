"""The linear operators between a template and its samples, and the gradient of the cost built on them."""

from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage

from mocostream.core.blades.geometry import BladeGeometry
from mocostream.core.fourier import resample
from mocostream.core.grid import Grid
from mocostream.core.motion.dense.data_term import DataTerm
from mocostream.core.motion.dense.encodings import encodings_of, places, turned_mesh
from mocostream.core.motion.dense.lattice import BendingBasis, LatticeToPoints, Modes, node_places
from mocostream.core.motion.dense.objective import Objective, Priors
from mocostream.core.motion.dense.problem import MovingProblem
from mocostream.core.motion.dense.residuals import Residuals
from mocostream.core.operators.interpolation import LinearTaps, Oversampling
from mocostream.core.solvers.lbfgs import minimise

PLANE, VOLUME = Grid((32, 32), (200, 200)), Grid((12, 15, 16), (120, 120, 160))


def noise(shape, seed=0, real=False):
    parts = np.random.default_rng(seed).standard_normal((*shape, 2), np.float32)
    return parts[..., 0].copy() if real else parts.view(np.complex64)[..., 0]


def blob(places_mm):
    centre = np.reshape([12, -7, 3][: len(places_mm)], (-1,) + (1,) * len(places_mm))
    return np.exp(-((places_mm - centre) ** 2).sum(0) / (2 * 15**2)).astype(np.float32)


def shots_of(kind):
    """Three shots with arbitrary data, and their grid."""
    grid, shots = VOLUME if kind == "volume" else PLANE, []
    for index in range(3):
        blade, maps = None, None
        if kind == "blades":
            blade = BladeGeometry(1.1 * index, Grid((8, 32), (220, 200)), (0.001, -0.002))
            k = blade.k()
        else:
            k = np.random.default_rng(index).uniform(-0.04, 0.04, (6, 20, len(grid.shape))).astype(np.float32)
            maps = resample(noise((2,) + (2,) * len(grid.shape)), grid.shape)
        data, measured = noise((1 if blade else 2, *k.shape[:2]), index), np.ones(k.shape[:2], np.float32)
        shots.append(SimpleNamespace(data=data, k=k, measured=measured, noise=0.1, blade=blade, maps=maps))
    return shots, grid


def shears(grid):
    """(shot, axis, *shape) in mm."""
    axes = len(grid.shape)
    matrices = np.random.default_rng(1).uniform(-0.1, 0.1, (3, axes, axes))
    return (np.tensordot(matrices, grid.positions(), 1) + 3).astype(np.float32)


@given(st.lists(st.integers(2, 11), min_size=2, max_size=3).map(tuple), st.booleans(), st.booleans())
def test_oversampling_has_an_exact_adjoint(shape, real, round_only):
    image = noise(shape, 0, real)
    operator = Oversampling(shape, round_only, image)
    other = noise(operator.fine, 1, real)
    assert np.vdot(other, operator.forward(image)) == pytest.approx(
        np.vdot(operator.adjoint(other), image), rel=1e-3, abs=1e-3
    )


@pytest.mark.parametrize("shift", [0, 0.13, 0.25, 0.5])
def test_oversampled_taps_come_close_to_sinc_interpolation(shift):
    offsets = Grid((32, 31), (32, 31)).positions()
    image, expected = (np.cos(2 * np.pi * 4 * (offsets[0] + each) / 31) for each in (0, shift))
    operator = Oversampling(image.shape, True, image)
    taps = LinearTaps(operator.indices(offsets + np.float32([[[shift]], [[0]]])), operator.fine)
    np.testing.assert_allclose(taps.forward(operator.forward(image))[:, :-1], expected[:, :-1], atol=0.01)


@pytest.mark.parametrize("kind", ["blades", "states", "volume"])
def test_moving_problem_equals_the_plain_sum_over_the_moved_image(kind):
    shots, grid = shots_of(kind)
    backward, pixels = shears(grid), grid.positions()
    problem = MovingProblem(shots, grid, grid, backward, np.ones(3))
    found = problem.forward(blob(pixels), problem.everyone)
    for encoding, field, samples in zip(problem.encodings, backward, found, strict=True):
        seen = blob(pixels + field) * getattr(encoding, "maps", np.ones((1,) * (pixels.ndim)))
        waves = np.exp(-2j * np.pi * np.tensordot(encoding.k, pixels, 1))
        exact = np.tensordot(seen, waves, (range(1, pixels.ndim), range(-len(pixels), 0)))
        assert np.linalg.norm(samples - exact) < 0.015 * np.linalg.norm(exact)


@pytest.mark.parametrize("real", [False, True])
@pytest.mark.parametrize("kind", ["blades", "states", "volume"])
def test_moving_problem_has_an_exact_adjoint(kind, real):
    shots, grid = shots_of(kind)
    problem = MovingProblem(shots, grid, grid, shears(grid), np.ones(3))
    image, samples = noise(grid.shape, 5, real), [each.data for each in problem.encodings]
    there = sum(map(np.vdot, samples, problem.forward(image, problem.everyone)))
    back = np.vdot(problem.adjoint(samples, problem.everyone, real), image)
    assert (there.real if real else there) == pytest.approx(back, rel=1e-3)


@pytest.mark.parametrize("kind", ["blades", "states", "volume"])
def test_the_normal_operator_equals_its_two_halves(kind):
    shots, grid = shots_of(kind)
    problem, image = MovingProblem(shots, grid, grid, shears(grid), [1, 0.3, 1]), noise(grid.shape)
    weighted = list(map(np.multiply, problem.weights, problem.forward(image, problem.everyone)))
    expected = problem.adjoint(weighted, problem.everyone)
    assert np.linalg.norm(problem.normal(image) - expected) < 2e-3 * np.linalg.norm(expected)


@pytest.mark.parametrize("kind", ["blades", "volume"])
def test_a_lattice_reaches_each_encodings_points(kind):
    shots, grid = shots_of(kind)
    counts, encoding = (9, 8, 10)[: len(grid.shape)], encodings_of(shots, grid, grid)[1]
    to_points, points = LatticeToPoints(encoding, grid, counts), places(encoding, np)
    found = to_points.forward(turned_mesh(node_places(grid, counts), 0))
    inner = (points**2).sum(0) < (0.2 * min(grid.fov_mm)) ** 2
    np.testing.assert_allclose(found[:, inner], points[:, inner], atol=0.01)
    lattice, field = noise((len(counts), *counts), 0, True), noise(points.shape, 1, True)
    assert np.vdot(field, to_points.forward(lattice)) == pytest.approx(
        np.vdot(to_points.adjoint(field), lattice), rel=1e-3
    )


@pytest.mark.parametrize("kind", ["blades", "states", "volume"])
def test_the_gradient_of_the_cost_matches_its_differences(kind):
    shots, grid = shots_of(kind)
    level, axes = DataTerm(shots, grid, grid, 0.1, 4), len(grid.shape)
    template, phase, weights = blob(grid.positions()), None, (30.0,)
    lattices = noise((3, axes) + (5,) * axes, 0, True)
    if kind == "blades":
        level.local = Residuals(level, template, lattices).local_weights(np.ones(3), 1)
    else:
        phase, weights = np.exp(0.01j * grid.positions()[0]), (30.0, 60.0)
        template = template * np.complex64(1 + 0.5j)
    priors = Priors(weights, BendingBasis(grid, lattices.shape[2:], 1, lattices), Modes.alike(3, 2), 10, 1)
    cost = Objective(level, priors, phase, lattices)
    point, pixels = cost.pack(template), len(weights) * template.size
    np.testing.assert_allclose(cost.unpack(point)[1], lattices, atol=1e-4)
    gradient = cost(point)[1]
    for part, length in ((slice(pixels), 0.01), (slice(pixels, None), 0.05)):
        step = np.zeros_like(point)
        step[part] = gradient[part] * length / np.linalg.norm(gradient[part])
        assert (cost(point + step)[0] - cost(point - step)[0]) / 2 == pytest.approx(gradient @ step, rel=0.03)


def test_the_modes_of_breathing_are_learned():
    depth = np.sin(np.arange(10.0))
    pattern = ndimage.gaussian_filter(noise((2, 9, 9), 0, True), (0, 2, 2))
    lattices = np.multiply.outer(depth, 20 * pattern) + 0.002 * noise((10, 2, 9, 9), 1, True)
    modes = Modes.learned(lattices, BendingBasis(PLANE, (9, 9), 2, lattices), 1e3)
    *others, main = np.argsort(modes.variances)
    assert abs(np.corrcoef(modes.patterns[:, main], depth)[0, 1]) > 0.999
    assert modes.variances[others].max() < 0.01 * modes.variances[main]


def test_minimise_finds_the_bottom_of_a_curved_valley():
    def rosenbrock(point):
        x, y = point
        return (1 - x) ** 2 + 100 * (y - x**2) ** 2, np.array(
            [2 * (x - 1) - 400 * x * (y - x**2), 200 * (y - x**2)]
        )

    found = minimise(rosenbrock, np.array([-1.2, 1]), lambda gradient: gradient * [0.001, 0.004], 1000)
    np.testing.assert_allclose(found, 1, atol=1e-4)
