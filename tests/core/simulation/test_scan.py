import numpy as np
import pytest

from mocostream.core.grid import Grid
from mocostream.core.operators.fields import jacobian_determinant
from mocostream.core.poses import turn
from mocostream.core.simulation.protocol import Protocol
from mocostream.core.simulation.scan import simulate
from support.arrays import relative_error

CLEAN = {"matrix": 32, "shots": 5, "coils": 1, "snr": None, "phase_errors": False, "echo_decay": 0}


@pytest.mark.parametrize("sampling", ["blades", "radial", "cartesian"])
def test_a_point_gives_the_signal_of_its_moving_position(sampling):
    point = np.zeros((1, 64, 64))
    point[0, 32 + 6, 32 - 10] = 4
    scan = simulate(Protocol(**CLEAN, sampling=sampling, rotation_deg=20), point)
    places = turn(np.array([-10, 6]) * 240 / 64, scan.poses[:, 2]) + scan.poses[:, :2]
    expected = np.exp(-2j * np.pi * np.einsum("slnd,sd->sln", scan.k, places))
    assert relative_error(scan.data[0, :, 0], expected) < 2e-3


@pytest.mark.parametrize("motion", ["breathing", "heartbeat"])
def test_a_blob_goes_where_the_field_says(motion):
    x, y = Grid((128, 128), (240, 240)).positions()
    blob = np.exp(-((x - 30) ** 2 + (y + 30) ** 2) / 20)
    scan = simulate(
        Protocol(**CLEAN | {"matrix": 64}, motion=motion, shift_px=2, sampling="radial"), blob[None]
    )
    assert np.hypot(*scan.fields.swapaxes(0, 1)).max() == pytest.approx(2 * 3.75)
    assert min(jacobian_determinant(field / 3.75).min() for field in scan.fields) > 0
    for data, k, field in zip(scan.data[0, :, 0], scan.k, scan.fields, strict=True):
        centre = np.linalg.lstsq(-2 * np.pi * k[:, 65], np.angle(data[:, 65]))[0]
        signal = blob[::2, ::2] * jacobian_determinant(field / 3.75)
        places = field + np.stack([x, y])[:, ::2, ::2]
        np.testing.assert_allclose(centre, (places * signal).sum((1, 2)) / signal.sum(), atol=0.25)


def test_the_noise_scan_has_the_covariance_of_the_noise_in_the_data():
    clean, noisy = (simulate(Protocol(matrix=32, shots=8, lines=8, coils=3, snr=snr)) for snr in (None, 10))
    added = (noisy.data - clean.data)[0].swapaxes(0, 1).reshape(3, -1)
    assert relative_error(np.cov(added), np.cov(noisy.noise)) < 0.1
