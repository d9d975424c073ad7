import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mocostream.core.arrays import to_host
from mocostream.core.grid import Grid
from mocostream.core.operators import coil_sampling
from mocostream.core.operators.coil_sampling import CoilSampling


def noise(rng, *shape):
    return rng.standard_normal((*shape, 2), np.float32).view(np.complex64)[..., 0]


def compare(rng, shape, on_raster, points, tolerance, xp=np, is_coarse=False):
    """Check the operator, its adjoint and its normal operator against the plain sum."""
    grid = Grid(shape, tuple(rng.uniform(100, 300, len(shape))))
    steps = rng.uniform(-0.5, 0.5, (points, 3, len(shape))) * shape[::-1]
    k = ((np.floor(steps + 0.5) if on_raster else steps) / grid.fov_mm[::-1]).astype(np.float32)
    image, maps, samples = noise(rng, *shape), noise(rng, 3, *shape), noise(rng, 3, points, 3)
    weights = rng.random((1, points, 3), np.float32)
    waves = np.exp(-2j * np.pi * k.reshape(-1, len(shape)) @ grid.positions().reshape(len(shape), -1))
    matrix = (maps.reshape(3, 1, -1) * waves).reshape(-1, image.size)
    operator = CoilSampling(grid, xp.asarray(maps), is_coarse).at(xp.asarray(k))
    seen, back = to_host(operator.forward(xp.asarray(image))), to_host(operator.adjoint(xp.asarray(samples)))
    exact = (matrix @ image.ravel()).reshape(samples.shape)
    for found, expected in (
        (seen, exact),
        (back, matrix.conj().T @ samples.ravel()),
        (
            operator.normal(xp.asarray(weights))(xp.asarray(image)),
            matrix.conj().T @ (weights * exact).ravel(),
        ),
    ):
        assert np.linalg.norm(to_host(found).ravel() - expected.ravel()) < tolerance * np.linalg.norm(
            expected
        )
    scale = np.linalg.norm(seen) * np.linalg.norm(samples)
    assert abs(np.vdot(seen, samples) - np.vdot(image, back)) < 1e-4 * scale


@settings(max_examples=25)
@given(
    st.integers(0, 1000),
    st.sampled_from([(16, 12), (10, 18), (9, 12), (6, 8, 10)]),
    st.booleans(),
    st.sampled_from([2, 20, 80]),
)
def test_every_path_equals_the_plain_sum(seed, shape, on_raster, points):
    compare(np.random.default_rng(seed), shape, on_raster, points, 1e-4 if on_raster else 0.01)


@pytest.mark.parametrize("on_raster", [False, True])
def test_coils_may_go_in_groups_through_the_narrow_kernel(on_raster, xp, monkeypatch):
    monkeypatch.setattr(coil_sampling, "GROUP_VALUES", 2 * 16 * 12)
    compare(np.random.default_rng(0), (16, 12), on_raster, 20, 0.03, xp, is_coarse=True)
