from dataclasses import replace

import numpy as np
import pytest

from mocostream.core.arrays import to_host
from mocostream.gadgets.prepare.remove_oversampling import RemoveOversampling
from support.dialects import Protocol, gaussian, signal, written
from support.sorted_shots import accumulated, moved_to, shots_in


def last_shot(**change):
    protocol = Protocol(**{"slices": 1, "matrix": 48, **change})
    return shots_in(accumulated(written(protocol), shot="auto"))[-1]


@pytest.mark.parametrize("sampling", ["blades", "cartesian"])
@pytest.mark.parametrize(("matrix", "oversampling", "echo_start"), [(48, 2, 0), (47, 3, 0), (48, 2, 0.15)])
def test_cropped_samples_are_those_of_their_positions(xp, sampling, matrix, oversampling, echo_start):
    shots = 8 if sampling == "blades" else 1
    shot = last_shot(
        sampling=sampling, shots=shots, matrix=matrix, oversampling=oversampling, echo_start=echo_start
    )
    cropped = RemoveOversampling().process(moved_to(xp, shot))
    data, k, measured = map(to_host, (cropped.data, cropped.k, cropped.measured))
    assert data.shape[-1] == matrix
    assert measured.mean() == pytest.approx(1 - echo_start, abs=0.03)
    true = signal(k, 2) * measured
    np.testing.assert_allclose(np.tensordot(shot.colouring, data, 1), true, atol=3e-3 * abs(true).max())


def test_the_noise_level_follows():
    shot = last_shot()
    shot = replace(shot, data=gaussian(np.random.default_rng(0), 20, 8, 96).astype(np.complex64), noise=1)
    cropped = RemoveOversampling().process(shot)
    assert cropped.noise == pytest.approx(cropped.data.std(), rel=0.03)


@pytest.mark.parametrize("change", [{"oversampling": 1}, {"sampling": "radial"}, {"sampling": "spiral"}])
def test_other_shots_pass(change):
    shot = last_shot(**change)
    assert RemoveOversampling().process(shot) is shot
