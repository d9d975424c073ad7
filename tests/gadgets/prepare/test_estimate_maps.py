import numpy as np
import pytest

from mocostream.core.arrays import to_host
from mocostream.gadgets.messages import EndOfImage, Key
from mocostream.gadgets.prepare.estimate_maps import EstimateMaps
from support.dialects import Dialect, Protocol, coil_maps, picture, written
from support.sorted_shots import accumulated, moved_to, shots_in


@pytest.mark.parametrize(
    "change",
    [
        {"sampling": "cartesian", "skip": 2, "calibration": 6},
        {"sampling": "cartesian", "partitions": 16, "matrix": 16},
        {"sampling": "radial", "lines": 9, "shots": 2},
    ],
    ids=str,
)
def test_maps_are_those_of_the_coils_as_received(xp, change):
    protocol = Protocol(**{"shots": 1, "slices": 1, "coils": 4, "noise": 1, "oversampling": 1, **change})
    shot = "state" if protocol.shots > 1 else "auto"
    shots = shots_in(accumulated(written(protocol, Dialect(counter="phase")), shot=shot))
    *found, _ = EstimateMaps()(iter([*(moved_to(xp, shot) for shot in shots), EndOfImage(Key())]))
    assert len(found) == protocol.shots
    maps, grid = np.tensordot(shots[0].colouring, to_host(found[-1].maps), 1), shots[0].view.grid
    np.testing.assert_allclose(np.linalg.norm(maps, axis=0), 1, rtol=1e-4)
    true, tissue = coil_maps(grid, 4), picture(grid, 4) > 0.3
    likeness = abs((true.conj() * maps).sum(0)) / np.linalg.norm(true, axis=0)
    assert likeness[tissue].min() > 0.99


def test_blades_pass_at_once():
    shot = shots_in(accumulated(written(Protocol())))[0]
    assert next(EstimateMaps()(iter([shot]))) is shot
