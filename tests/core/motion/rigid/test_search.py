from itertools import pairwise, product

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from mocostream.core.grid import Grid
from mocostream.core.motion.rigid.lattice import Lattice, vertex
from mocostream.core.motion.rigid.viterbi import Viterbi
from mocostream.core.poses import compose, relative_to, turn
from support.arrays import complex_noise, relative_error


def transition_cost(a, b, reach, jump_cost):
    rotation, y, x = np.subtract(a, b)
    return 0 if abs(rotation) <= reach and y * y + x * x <= reach * reach else jump_cost


@given(st.integers(0, 10**6), st.integers(0, 2), st.sampled_from([0.05, 0.4, np.inf]))
def test_viterbi_finds_the_path_that_brute_force_finds(seed, reach, jump_cost):
    tables = np.random.default_rng(seed).random((4, 3, 3, 4), np.float32)
    states = list(np.ndindex(tables.shape[1:]))
    moves = np.array([[transition_cost(a, b, reach, jump_cost) for b in states] for a in states])
    search, every_path = Viterbi(reach, jump_cost), np.zeros(())
    for count, table in enumerate(tables, 1):
        search.step(table)
        every_path = every_path[..., None] + table.ravel() + (moves if count > 1 else 0)
        cost = sum(errors[state] for errors, state in zip(tables, search.path, strict=False))
        cost += sum(transition_cost(a, b, reach, jump_cost) for a, b in pairwise(search.path))
        assert len(search.path) == count
        assert cost == pytest.approx(every_path.min(), abs=1e-5)


@pytest.mark.parametrize(("depth", "expected"), [(None, [4, 4, 4, 4]), (2, [0, 4, 4, 4])])
def test_later_evidence_revises_poses_as_far_back_as_the_depth(xp, depth, expected):
    search = Viterbi(1, depth=depth)
    for errors in [[0, 9, 9, 9, 1]] * 3 + [[50, 50, 50, 50, 0]]:
        search.step(xp.asarray(np.float32([[errors]])))
    assert [x for _, _, x in search.path] == expected


def test_error_table_equals_a_loop_over_poses(xp):
    grid, lattice, centre = Grid((8, 8), (80, 80)), Lattice(3, 2, 0.1, 1), np.array([1, -2, 0.3])
    rng = np.random.default_rng(0)
    k, weights = rng.uniform(-0.04, 0.04, (20, 2)).astype("f"), rng.random(20, np.float32)
    image, data = complex_noise(1, 8, 8), 8 * complex_noise(2, 20)
    expected = np.empty(lattice.shape)
    for state in np.ndindex(lattice.shape):
        pose = centre + lattice.offset(state)
        moved = turn(grid.positions().reshape(2, -1).T, pose[2]) + pose[:2]
        expected[state] = weights @ np.abs(np.exp(-2j * np.pi * k @ moved.T) @ image.ravel() - data) ** 2
    image, k, data, weights = map(xp.asarray, (image, k, data, weights))
    assert relative_error(lattice.errors(image, grid, k, data, weights, centre), expected) < 1e-3


def test_vertex_is_the_minimum_of_a_quadratic():
    bottom, curvature = np.array([1.3, 0.8, 1.1]), np.array([[2, 0.5, 0], [0.5, 1, 0.3], [0, 0.3, 3]])
    errors = np.array([(at - bottom) @ curvature @ (at - bottom) for at in product(range(3), repeat=3)])
    np.testing.assert_allclose(vertex(errors.reshape(3, 3, 3), (1, 1, 1)), bottom)


@given(st.integers(0, 10**6), st.integers(0, 3))
def test_a_new_reference_leaves_tissue_where_it_was(seed, reference):
    poses = np.random.default_rng(seed).normal(size=(4, 3))
    np.testing.assert_allclose(compose(poses[reference], relative_to(poses, reference)), poses, atol=1e-12)
