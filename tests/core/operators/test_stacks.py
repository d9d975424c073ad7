import numpy as np
import pytest

from mocostream.core.arrays import to_host
from mocostream.core.grid import Grid
from mocostream.core.operators.density import density_compensation
from mocostream.core.operators.sampling import sampling
from mocostream.core.operators.stacks import StackSampling

GRID = Grid((5, 12, 10), (20, 60, 50))


def stars(rng, kind):
    angle, partition = np.indices((7, 5)).reshape(2, -1)
    kept = {
        "complete": slice(None),
        "partial Fourier": partition > 0,
        "shuffled, with gaps and repeats": rng.integers(0, 35, 40),
    }[kind]
    along = np.linspace(-0.095, 0.09, 20)
    turn = 1.94 * angle[kept, None]
    parts = np.cos(turn) * along, np.sin(turn) * along, (partition[kept, None] - 2) / 20
    return np.stack(np.broadcast_arrays(*parts), -1).astype(np.float32)


@pytest.mark.parametrize("kind", ["complete", "partial Fourier", "shuffled, with gaps and repeats"])
def test_a_stack_of_stars_matches_the_exact_transform(xp, kind):
    rng = np.random.default_rng(0)
    k = stars(rng, kind)
    operator = sampling(GRID, xp.asarray(k))
    assert isinstance(operator, StackSampling)
    exact = np.exp(-2j * np.pi * k.reshape(-1, 3) @ GRID.positions().reshape(3, -1))
    images, samples = (
        rng.standard_normal((2, *shape, 2), np.float32).view(np.complex64)[..., 0]
        for shape in (GRID.shape, k.shape[:2])
    )
    weights = density_compensation(GRID, xp.asarray(k), xp.ones(k.shape[:2], np.float32))
    forward = images.reshape(2, -1) @ exact.T
    pairs = [
        (operator.forward(xp.asarray(images)), forward),
        (operator.adjoint(xp.asarray(samples)), samples.reshape(2, -1) @ exact.conj()),
        (operator.normal(weights)(xp.asarray(images)), forward * to_host(weights).ravel() @ exact.conj()),
    ]
    for found, true in pairs:
        assert np.linalg.norm(to_host(found).reshape(2, -1) - true) < 2e-3 * np.linalg.norm(true)


def test_a_stack_has_the_density_of_its_samples_one_by_one():
    k = stars(np.random.default_rng(0), "partial Fourier")
    mask = np.repeat(np.linspace(0.2, 1, 7, dtype=np.float32), 4 * 20).reshape(k.shape[:2])
    one_by_one = density_compensation(GRID, k.reshape(-1, 3), mask.ravel())
    np.testing.assert_allclose(density_compensation(GRID, k, mask).ravel(), one_by_one, rtol=1e-4)
