"""The linear operators between a template and its samples, and the gradient of the cost built on them."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
from scipy import ndimage

from mocostream.core import threads
from mocostream.core.blades.geometry import BladeGeometry
from mocostream.core.fourier import resample
from mocostream.core.grid import Grid
from mocostream.core.motion.dense import encoding
from mocostream.core.motion.dense.data_term import DataTerm
from mocostream.core.motion.dense.encoding import Encoder
from mocostream.core.motion.dense.lattice import BendingBasis, Modes, nodes_mm, to_points
from mocostream.core.motion.dense.model import Fields
from mocostream.core.motion.dense.objective import Objective, Priors
from mocostream.core.motion.dense.residuals import Residuals
from mocostream.core.motion.dense.tissues import TissueObjective, TissueTerm
from mocostream.core.operators.warps import by_shot
from mocostream.core.samples import Samples
from mocostream.core.shots import ShotKind, Timing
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
        fields = {"data": data, "k": k, "measured": measured, "noise": 0.1, "blade": blade, "maps": maps}
        fields |= {"spread": 0, "chemical_shift_mm": 7, "timing": Timing.unknown(len(k))}
        shots.append(SimpleNamespace(kind=ShotKind.COMBINED_BLADE if blade else ShotKind.CURVES, **fields))
    return Samples.of(shots, grid), grid


def shears(grid):
    """(shot, axis, *shape) in mm."""
    axes = len(grid.shape)
    matrices = np.random.default_rng(1).uniform(-0.1, 0.1, (3, axes, axes))
    return (np.tensordot(matrices, grid.positions(), 1) + 3).astype(np.float32)


@pytest.mark.parametrize("kind", ["blades", "states", "volume"])
def test_the_encoding_equals_the_plain_sum_over_the_moved_image_under_coils_that_stay(kind):
    samples, grid = shots_of(kind)
    backward, pixels = shears(grid), grid.positions()
    maps = np.ones((1,) * pixels.ndim) if samples.maps is None else samples.maps
    problem = Fields(backward, grid).problem(samples, grid)
    found = problem.encoding.forward(blob(pixels) * np.linalg.norm(maps, axis=0))
    groups = Encoder(samples, grid).groups
    found, k = by_shot(found, [group.mask.shape for group in groups]), [group.k for group in groups]
    if kind == "blades":
        [found], [k] = found, k
        found = found.swapaxes(0, 1)
    for own_k, field, own in zip(k, backward, found, strict=True):
        waves = np.exp(-2j * np.pi * np.tensordot(own_k, pixels, 1))
        exact = np.tensordot(
            blob(pixels + field) * maps, waves, (range(1, pixels.ndim), range(-len(pixels), 0))
        )
        assert np.linalg.norm(own - exact) < 0.015 * np.linalg.norm(exact)


@pytest.mark.parametrize(
    ("kind", "real"), [("blades", True), ("blades", False), ("states", False), ("volume", False)]
)
def test_the_encoding_has_an_exact_adjoint(kind, real):
    samples, grid = shots_of(kind)
    encoder, image = Encoder(samples, grid, real, apart=True), noise(grid.shape, 5, real)
    problem = encoder.problem(Fields(shears(grid), grid).warps(encoder), [2, 0])
    there = np.vdot(problem.data, problem.encoding.forward(image))
    back = np.vdot(problem.encoding.adjoint(problem.data), image)
    assert (there.real if real else there) == pytest.approx(back, rel=1e-3)


@pytest.mark.parametrize("kind", ["blades", "states", "volume"])
def test_the_normal_operator_equals_its_two_halves(kind):
    samples, grid = shots_of(kind)
    problem = Fields(shears(grid), grid).problem(samples.weighted(np.array([1, 0.3, 1])), grid)
    image = noise(grid.shape)
    expected = problem.encoding.adjoint(problem.weights * problem.encoding.forward(image))
    assert np.linalg.norm(problem.normal(image) - expected) < 2e-3 * np.linalg.norm(expected)


@pytest.mark.parametrize("kind", ["blades", "volume"])
def test_a_lattice_reaches_each_shots_points(kind):
    samples, grid = shots_of(kind)
    counts, encoder = (9, 8, 10)[: len(grid.shape)], Encoder(samples, grid)
    group = encoder.groups[-1]
    spline, points = to_points(group, grid, counts), encoder.points_mm(group)
    lattice, field = noise((*points.shape[:2], *counts), 0, True), noise(points.shape, 1, True)
    found = spline.forward(nodes_mm(grid, lattice)[:, None].repeat(points.shape[1], 1))
    inner = (points**2).sum(0) < (0.2 * min(grid.fov_mm)) ** 2
    np.testing.assert_allclose(found[:, inner], points[:, inner], atol=0.01)
    assert np.vdot(field, spline.forward(lattice)) == pytest.approx(
        np.vdot(spline.adjoint(field), lattice), rel=1e-3
    )


@pytest.mark.parametrize("kind", ["blades", "states", "volume"])
def test_the_gradient_of_the_cost_matches_its_differences(kind):
    samples, grid = shots_of(kind)
    level, axes = DataTerm(samples, grid, 0.1, 4, kind == "blades"), len(grid.shape)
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


def test_the_gradient_with_fat_and_decay_matches_its_differences():
    samples, grid = shots_of("blades")
    term, lattices = TissueTerm(samples, grid, 0.1, 4, 7), noise((3, 2, 5, 5), 0, True)
    template = np.stack([blob(grid.positions() + offset) for offset in (0, 20, -20)])
    priors = Priors([30.0] * 3, BendingBasis(grid, (5, 5), 1, lattices), Modes.alike(3, 2), 10, 1)
    cost = TissueObjective(term, priors, None, lattices)
    point = cost.pack(template)
    gradient = cost(point)[1]
    for part in np.split(np.arange(len(point)), np.arange(1, 4) * template[0].size):
        step = np.zeros_like(point)
        step[part] = gradient[part] * 0.02 / np.linalg.norm(gradient[part])
        assert (cost(point + step)[0] - cost(point - step)[0]) / 2 == pytest.approx(gradient @ step, rel=0.03)


@pytest.mark.parametrize("has_fat", [False, True])
def test_the_misfit_is_the_same_however_the_blades_are_grouped_and_if_their_warps_are_held(
    has_fat, monkeypatch
):
    samples, grid = shots_of("blades")
    shift_mm = np.float32([[3, -2], [0, 5], [-4, 1]])
    lattices = shift_mm[..., None, None] + np.zeros((5, 5), np.float32)
    template = np.stack([blob(grid.positions() + offset) for offset in (0, 20, -20)])
    template = template if has_fat else template[0]

    def term():
        return TissueTerm(samples, grid, 0.1, 4, 7) if has_fat else DataTerm(samples, grid, 0.1, 4, True)

    together = term()
    value, by_template, by_lattices = together.misfit(template, lattices)
    held = together.misfit(template, lattices, together.held_warps(lattices))
    assert held[0] == pytest.approx(value, rel=1e-5)
    np.testing.assert_allclose(held[1], by_template, atol=1e-4 * abs(by_template).max())
    assert not held[2].any()

    monkeypatch.setattr(encoding, "BLOCK", 0)
    monkeypatch.setattr(encoding, "LEAST_RUN", 1)
    apart = term()
    assert (len(together.data), len(apart.data)) == (1, 3)
    found = apart.misfit(template, lattices)
    assert found[0] == pytest.approx(value, rel=0.01)
    np.testing.assert_allclose(
        found[2].sum((2, 3)), by_lattices.sum((2, 3)), atol=0.05 * abs(by_lattices.sum((2, 3))).max()
    )


def test_threads_change_neither_the_misfit_nor_the_normal_operator(monkeypatch):
    samples, grid = shots_of("blades")
    for name, value in (("BLOCK", 0), ("LEAST_RUN", 1)):
        monkeypatch.setattr(encoding, name, value)
    monkeypatch.setattr(threads, "SMALLEST", 0)

    def results():
        term, problem = (
            DataTerm(samples, grid, 0.1, 4, True),
            Fields(shears(grid), grid).problem(samples, grid),
        )
        return *term.misfit(blob(grid.positions()), noise((3, 2, 5, 5), 0, True)), problem.normal(
            noise(grid.shape)
        )

    alone = results()
    monkeypatch.setattr(threads.BUDGET, "cores", 2)
    np.testing.assert_equal(results(), alone)


def test_blades_of_another_geometry_form_a_group_of_their_own():
    samples, grid = shots_of("blades")
    blades = (*samples.blades[:2], replace(samples.blades[2], offset=(0, 0)))
    groups = Encoder(replace(samples, blades=blades), grid).groups
    assert [group.members for group in groups] == [slice(0, 2), slice(2, 3)]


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
