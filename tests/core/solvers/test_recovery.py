import numpy as np
import pytest
import pywt

from mocostream.core.grid import Grid
from mocostream.core.motion.misfit import least_misfit
from mocostream.core.operators.least_squares import LeastSquares
from mocostream.core.operators.sampling import OffGridSampling, OnGridSampling, sampling
from mocostream.core.operators.sense import Sense
from mocostream.core.solvers.admm import admm
from mocostream.core.solvers.cg import conjugate_gradients
from mocostream.core.solvers.proximal import (
    COARSER_LEVEL_SHARE,
    shrink_total_variation,
    shrink_toward_positive,
    shrink_wavelets,
)
from support.arrays import assert_adjoint, complex_noise, relative_error

GRIDS = [Grid((12, 15), (100, 90)), Grid((5, 6, 8), (30, 40, 50))]


def positions(grid, on_grid):
    steps = np.random.default_rng(0).uniform(-0.45, 0.45, (4, 50, len(grid.shape))) * grid.shape[::-1]
    return ((steps.round() if on_grid else steps) / grid.fov_mm[::-1]).astype(np.float32)


@pytest.mark.parametrize("grid", GRIDS)
def test_on_grid_sampling_equals_the_general_one(xp, grid):
    k, images = xp.asarray(positions(grid, True)), xp.asarray(complex_noise(1, 2, *grid.shape))
    assert isinstance(sampling(grid, k), OnGridSampling)
    assert relative_error(sampling(grid, k).forward(images), OffGridSampling(grid, k).forward(images)) < 1e-3


@pytest.mark.parametrize("grid", GRIDS)
@pytest.mark.parametrize("on_grid", [True, False])
@pytest.mark.parametrize("coils", [1, 3])
def test_problem_has_its_adjoint_and_a_fast_normal_operator(xp, grid, on_grid, coils):
    k, image = positions(grid, on_grid), complex_noise(2, *grid.shape)
    maps = xp.asarray(complex_noise(3, coils, *grid.shape)) if coils > 1 else None
    data, trust = xp.asarray(complex_noise(4, coils, 4, 50)), xp.ones((4, 50), xp.float32)
    encoding = sampling(grid, xp.asarray(k)) @ Sense(maps, image.ndim)
    problem = LeastSquares(grid, encoding, data, xp.asarray(k), trust)
    assert_adjoint(encoding, image, xp)
    slow = encoding.adjoint(problem.weights * encoding.forward(xp.asarray(image)))
    assert relative_error(problem.normal(xp.asarray(image)), slow) < 2e-3


def test_conjugate_gradients_solve_a_small_system_exactly(xp):
    root, rhs = complex_noise(5, 4, 4), complex_noise(6, 4)
    matrix = root @ root.conj().T + np.eye(4, dtype=np.float32)
    found, _ = conjugate_gradients(lambda x: xp.asarray(matrix) @ x, xp.zeros(4, "F"), xp.asarray(rhs), 5)
    assert relative_error(found, np.linalg.solve(matrix, rhs)) < 1e-4


def test_admm_reaches_the_lasso_solution(xp):
    gains, rhs = np.linspace(0.3, 1, 20, dtype=np.float32), complex_noise(7, 20).real
    expected = pywt.threshold(rhs, 0.4) / gains

    def shrink(x, threshold, _):
        return x - x.clip(-threshold, threshold)

    found = admm(lambda x: xp.asarray(gains) * x, xp.asarray(rhs), shrink, 0.4, 0.5, 30, 3)
    assert relative_error(found.image, expected) < 1e-3


@pytest.mark.filterwarnings("ignore:Level value")
@pytest.mark.parametrize("shape", [(32, 48), (16, 16, 24)])
def test_wavelet_shrinkage_equals_that_of_pywavelets(xp, shape):
    image = complex_noise(8, *shape)
    coarse, *details = pywt.wavedecn(image, "bior4.4", "periodization", 3)
    for level, bands in enumerate(reversed(details)):
        bands.update({name: pywt.threshold(band, COARSER_LEVEL_SHARE**level) for name, band in bands.items()})
    expected = pywt.waverecn([coarse, *details], "bior4.4", "periodization")
    assert relative_error(shrink_wavelets(xp.asarray(image), 1, 0), expected) < 1e-4


@pytest.mark.parametrize("shrink", [shrink_wavelets, shrink_total_variation])
@pytest.mark.parametrize("shape", [(13, 21), (1, 9), (3, 10, 7)])
def test_no_threshold_changes_nothing_at_any_size(xp, shrink, shape):
    image = complex_noise(9, *shape)
    assert relative_error(shrink(xp.asarray(image), 0, 5), image) < 1e-5


def test_total_variation_lowers_a_step_by_the_known_amount(xp):
    step = np.repeat(np.float32([[0, 0, 0, 0, 1, 1, 1, 1]]), 4, 0)
    assert relative_error(shrink_total_variation(xp.asarray(step), 0.2, 0, 200), 0.1 + 0.8 * step) < 1e-3


def test_inverted_tissue_survives_the_pull_toward_positive(xp):
    pulled = shrink_toward_positive(xp.asarray(np.complex64([2, -0.05, 1 + 0.05j, -2, 3j])), 0.1)
    assert relative_error(pulled, np.array([2, 0, 1, -1.9, 2.9j])) < 1e-6


def test_misfit_is_the_disagreement_beyond_the_noise(xp):
    grid = Grid((32, 32), (100, 100))
    k = xp.asarray(np.stack([np.moveaxis(grid.frequencies(), 0, -1)] * 2))
    data = complex_noise(10, 32, 32) + 0.3 * complex_noise(11, 1, 2, 32, 32)

    problem = LeastSquares(
        grid, sampling(grid, k) @ Sense(None, 2), xp.asarray(data), k, xp.ones((2, 32, 32), "f")
    )

    def measured(noise):
        return least_misfit(problem, noise).relative

    assert measured(0) == pytest.approx(0.3 / np.sqrt(2 * 1.09), rel=0.06)
    assert abs(measured(0.3 * np.sqrt(2))) < 0.06
