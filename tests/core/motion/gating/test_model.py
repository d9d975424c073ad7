from dataclasses import replace

import numpy as np
import pytest

from mocostream.core import threads
from mocostream.core.grid import Grid
from mocostream.core.motion.gating.deformer import Deformer
from mocostream.core.motion.gating.extent import occupied_grid, slab_profile
from mocostream.core.motion.gating.gating import Gating
from mocostream.core.motion.gating.model import GatedMotion
from mocostream.core.operators.sampling import sampling
from mocostream.core.samples import Samples
from mocostream.core.shots import ShotKind
from mocostream.core.simulation.continuous_protocol import ContinuousProtocol
from support.arrays import assert_adjoint, complex_noise, relative_error

STARS = ContinuousProtocol(matrix=16, partitions=6, lines=6)


def problem_of(xp, protocol):
    grid, k = protocol.grid, protocol.trajectory(protocol.steps(np.random.default_rng(0)))
    k = k.reshape(3, -1, *k.shape[1:])
    arrays = k, complex_noise(0, 2, *k.shape[:3]), np.ones(k.shape[:3], "f4")
    maps = xp.asarray(complex_noise(1, 2, *grid.shape))
    samples = Samples(grid, ShotKind.SPOKES, *map(xp.asarray, arrays), np.float64(1), maps, ())
    patterns = 9 * complex_noise(2, 2, len(grid.shape) + 1, *(3,) * len(grid.shape)).real
    patterns[:, -1] /= 50
    slab = np.linspace(0.2, 1, 6, dtype="f4") if len(grid.shape) == 3 else None
    model = GatedMotion(grid, Gating.of_states([k.shape[1]] * 3, 0), xp.asarray(patterns), slab)
    return model.problem(samples, grid)


@pytest.mark.parametrize("change", [{}, {"partitions": 1}, {"sampling": "cartesian"}], ids=str)
def test_the_encoding_has_an_exact_adjoint_and_normal_operator(xp, change):
    problem = problem_of(xp, replace(STARS, **change))
    image = xp.asarray(complex_noise(3, *problem.grid.shape))
    assert_adjoint(problem.encoding, image, xp)
    slow = problem.encoding.adjoint(problem.weights * problem.encoding.forward(image))
    assert relative_error(problem.normal(image), slow) < 2e-3


def test_threads_change_no_result(monkeypatch):
    monkeypatch.setattr(threads, "SMALLEST", 0)
    problem, image = problem_of(np, STARS), complex_noise(3, *STARS.grid.shape)
    alone = problem.normal(image)
    monkeypatch.setattr(threads.BUDGET, "cores", 2)
    assert relative_error(problem.normal(image), alone) < 1e-6


def test_a_warp_is_close_to_the_exact_shift_and_keeps_the_faces_apart():
    grid = Grid((24, 16, 16), (48, 32, 32))
    x, y, z = grid.positions()
    deformation = np.broadcast_to(np.float32([0.7, -1.1, 3.3, 0])[:, None, None, None], (4, 2, 2, 2))
    deformer = Deformer(grid, None, x)
    image = np.cos(0.5 * x + 0.4 * y + 0.6 * z) + z
    moved = deformer.operators(deformation)[0].forward(deformer.oversampling.forward(image))
    exact = np.cos(0.5 * (x + 0.7) + 0.4 * (y - 1.1) + 0.6 * (z + 3.3)) + z + 3.3
    assert abs(moved - exact)[3:-5, 4:-4, 4:-4].max() < 0.06


def scanned(protocol, body):
    k = protocol.trajectory(protocol.steps(None))
    data, mask = sampling(protocol.grid, k).forward(body[None] + 0j), np.ones(k.shape[:2], "f4")
    return [type("Shot", (), {"k": k, "data": data, "measured": mask})]


def test_trimming_keeps_a_faint_arm():
    protocol = ContinuousProtocol(matrix=96, lines=160)
    x, y = protocol.grid.positions()
    trunk, arm = np.hypot(x, y) < 90, np.hypot(x - 140, y) < 15
    alone, both = (
        occupied_grid(scanned(protocol, trunk + share * arm), protocol.grid) for share in (0, 0.05)
    )
    assert 180 < alone.fov_mm[1] < 250 and both.fov_mm[0] == alone.fov_mm[0] and both.fov_mm[1] > 310
    np.testing.assert_allclose(both.spacing_mm, protocol.grid.spacing_mm)


def test_a_slab_fades_where_all_tissue_does_and_not_where_an_organ_ends():
    protocol = ContinuousProtocol(matrix=24, partitions=12, lines=40)
    x, y, z = protocol.grid.positions()
    profile = np.array([0.1, 0.5, *[1] * 9, 0.4])
    body = (np.hypot(x, y) < 140) * np.where((x > 40) & (z > 6), 0.2, 1) * profile[:, None, None]
    np.testing.assert_allclose(slab_profile(scanned(protocol, body), protocol.grid), profile, atol=0.03)
