from dataclasses import replace

import numpy as np
import pytest

from mocostream.core.arrays import to_host
from mocostream.gadgets.messages import EndOfImage, Key
from mocostream.gadgets.prepare.correct_gradient_delay import CorrectGradientDelay
from support.dialects import Protocol, signal, written
from support.sorted_shots import accumulated, moved_to, shots_in


def scanned(**change):
    protocol = Protocol(**{"sampling": "radial", "shots": 1, "lines": 15, "slices": 1, **change})
    return shots_in(accumulated(written(protocol), shot="auto"))[0]


def corrected(shot):
    return next(CorrectGradientDelay()(iter([shot, EndOfImage(Key())])))


@pytest.mark.parametrize("change", [{"coils": 4}, {"coils": 1}, {"partitions": 2}, {"step_deg": 12}], ids=str)
def test_a_delay_and_its_phase_are_undone(xp, change):
    shot = scanned(**change)
    step, k = shot.k[:, 1, :2] - shot.k[:, 0, :2], shot.k.copy()
    k[..., :2] += (step @ [[1.3, 0.2], [0.2, 0.7]])[:, None]
    true = signal(k, len(shot.data))
    phase = step @ (0.2, -0.3) / np.linalg.norm(step, axis=1)
    found = corrected(moved_to(xp, replace(shot, data=(true * np.exp(1j * phase)[:, None]).astype("c8"))))
    assert abs(to_host(found.k) - k).max() < 0.05 * np.linalg.norm(step[0])
    assert abs(to_host(found.data) - true).max() < 0.02 * abs(true).max()


@pytest.mark.parametrize(
    "change",
    [{"noise": 20}, {"sampling": "cartesian"}, {"sampling": "spiral"}, {"echo_start": 0.5}, {"lines": 2}],
    ids=str,
)
def test_nothing_changes_without_a_clear_delay(change):
    shot = scanned(**change)
    assert corrected(shot) is shot
