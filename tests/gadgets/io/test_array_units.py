"""Arrays whose k is not in cycles/mm are refused with a message about k."""

import numpy as np
import pytest

from mocostream.core.errors import Refusal
from mocostream.core.grid import Grid
from mocostream.core.simulation.protocol import Protocol
from mocostream.gadgets.io.arrays import scan_from_arrays


def start(fov_mm, factor, matrix=64):
    k = np.moveaxis(Grid((8, 128), (fov_mm, 2 * fov_mm)).frequencies(), 0, -1)[None] * factor
    return next(scan_from_arrays(np.ones((1, 1, 1, 8, 128)), k, Grid((matrix, matrix), (fov_mm, fov_mm))))


@pytest.mark.parametrize("fov_mm", [60, 128, 160])
@pytest.mark.parametrize("unit", ["half", "radians", "cycles", "per metre", "unknown"])
def test_k_in_another_unit_is_refused(fov_mm, unit):
    pixel = fov_mm / 64
    factors = {
        "half": pixel,
        "radians": 2 * np.pi * pixel,
        "cycles": fov_mm,
        "per metre": 1000,
        "unknown": 37,
    }
    with pytest.raises(Refusal, match="k must be in cycles/mm"):
        start(fov_mm, factors[unit])


@pytest.mark.parametrize(("fov_mm", "matrix"), [(64, 64), (65, 64), (256, 128), (240, 48)])
def test_k_in_cycles_per_mm_passes_at_any_resolution(fov_mm, matrix):
    assert start(fov_mm, 1, matrix).text("encoding/reconSpace/matrixSize/x") == str(matrix)


@pytest.mark.parametrize(
    "change",
    [lambda k: k * (-1, 1), lambda k: k[..., ::-1], lambda k: np.add(k, (0, 0.5 / 240))],
    ids=["reversed", "along y", "between rows"],
)
def test_cartesian_lines_that_counters_cannot_place_are_refused(change):
    k = Protocol(matrix=32, sampling="cartesian", shots=1, lines=32).trajectory(np.random.default_rng(0))
    data, grid = np.ones((1, 1, 1, *k.shape[1:3]), np.complex64), Grid((32, 32), (240, 240))
    assert list(scan_from_arrays(data, k, grid, sampling="cartesian"))
    with pytest.raises(Refusal, match="Cartesian lines must"):
        list(scan_from_arrays(data, change(k), grid, sampling="cartesian"))
