import numpy as np
import pytest

from mocostream.core.grid import Grid
from mocostream.core.operators.base import Diagonal
from mocostream.core.operators.sampling import OffGridSampling, OnGridSampling
from mocostream.core.operators.sense import Sense
from support.arrays import assert_adjoint, complex_noise, relative_error

GRID = Grid((12, 14), (100, 90))


def encoding_of(kind, k, maps, gains, batch):
    return Diagonal(gains) @ (kind(GRID, k, batch=batch) @ Sense(maps, 2))


@pytest.mark.parametrize("kind", [OffGridSampling, OnGridSampling])
def test_a_batch_of_encodings_treats_each_image_by_itself(xp, kind):
    steps = (np.random.default_rng(0).uniform(-0.45, 0.45, (3, 4, 30, 2)) * GRID.shape[::-1]).round()
    k = xp.asarray((steps / GRID.fov_mm[::-1]).astype(np.float32))
    maps, gains = xp.asarray(complex_noise(1, 3, 2, *GRID.shape)), xp.asarray(complex_noise(2, 3, 1, 4, 30))
    images, weights = (
        xp.asarray(complex_noise(3, 3, *GRID.shape)),
        xp.asarray(abs(complex_noise(4, 3, 1, 4, 30))),
    )
    together = encoding_of(kind, k, maps, gains, 1)
    alone = [encoding_of(kind, k[at], maps[at], gains[at], 0).forward(images[at]) for at in range(3)]
    assert relative_error(together.forward(images), xp.stack(alone)) < 1e-4
    assert_adjoint(together, complex_noise(3, 3, *GRID.shape), xp)
    slow = together.adjoint(weights * together.forward(images))
    assert relative_error(together.normal(weights)(images), slow) < 2e-3
