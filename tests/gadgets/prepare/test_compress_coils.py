import numpy as np
import pytest

from mocostream.core.arrays import to_host
from mocostream.gadgets.prepare.compress_coils import CompressCoils
from support.dialects import Protocol, written
from support.sorted_shots import accumulated, moved_to, shots_in


@pytest.fixture(scope="module")
def shots():
    return shots_in(accumulated(written(Protocol(coils=24, slices=1, noise=0.01))))


def as_received(shot):
    return np.tensordot(to_host(shot.colouring), to_host(shot.data), 1)


@pytest.mark.parametrize(("settings", "channels"), [({}, [8]), ({"min_channels": 1}, range(3, 8))])
def test_the_coils_as_received_can_be_restored_from_fewer_channels(xp, shots, settings, channels):
    compressed = list(CompressCoils(**settings)(moved_to(xp, shot) for shot in shots))
    for shot, original in zip(compressed, shots, strict=True):
        assert len(shot.data) in channels
        np.testing.assert_array_equal(to_host(shot.colouring), to_host(compressed[0].colouring))
        error = np.linalg.norm(as_received(shot) - as_received(original))
        assert error < 0.03 * np.linalg.norm(as_received(original))


def test_max_channels_wins(shots):
    assert len(next(CompressCoils(max_channels=2)(iter(shots))).data) == 2


def test_few_coils_pass():
    shot = shots_in(accumulated(written(Protocol(coils=4))))[0]
    assert next(CompressCoils()(iter([shot]))) is shot
