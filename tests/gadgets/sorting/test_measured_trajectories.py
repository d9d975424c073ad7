"""Blades that real gradients have bent off their raster are resampled onto it."""

from dataclasses import dataclass

import numpy as np
import pytest

from support.dialects import FOV, Dialect, Protocol, signal, written
from support.sorted_shots import accumulated, assert_faithful, notices_in, shots_in


@dataclass(frozen=True, kw_only=True)
class Bent(Protocol):
    """A delay, a late ramp, uneven gains, lines that drift and a noisy measurement, in cycles per view."""

    seed: int = 0
    delay: float = -0.25

    def paths(self):
        rng, straight = np.random.default_rng(self.seed), super().paths()
        each_blade = rng.uniform(-1, 1, (3, self.shots, 1, 1))
        along, across = self.along, self.across[:, None]
        error = self.delay + 0.05 * each_blade[0] + 0.3 * np.exp(along[0] - along) + 0.003 * along
        error = error + 1j * (0.2 * each_blade[1] + 0.03 * each_blade[2] * across + 0.002 * along)
        error += 0.03 * (rng.standard_normal((*straight.shape, 2)) @ (1, 1j))
        return straight + error * np.exp(1j * self.step * np.arange(self.shots))[:, None, None] / FOV


@dataclass(frozen=True, kw_only=True)
class OneSided(Protocol):
    @property
    def across(self):
        return np.arange(-2, 6)


def relative_error(shots, protocol):
    found = np.stack([np.tensordot(shot.colouring, shot.data, 1) for shot in shots])
    true = np.stack([signal(shot.k, protocol.coils, shot.key) * shot.measured for shot in shots])
    return np.linalg.norm(found - true) / np.linalg.norm(true)


@pytest.mark.parametrize(
    ("seed", "delay", "echo_start", "way"),
    [
        (0, -0.3, 0.25, {}),
        (1, -0.3, 0, {"units": "per metre", "reversal": "flagged"}),
        (2, -0.25, 0, {"first_line": 5, "limits": "none"}),
        (3, 0.2, 0.25, {"units": "cycles"}),
        (4, 0.6, 0, {}),
        (5, 0, 0, {"counter": None}),
    ],
)
def test_stored_positions_are_used(seed, delay, echo_start, way):
    protocol = Bent(seed=seed, delay=delay, matrix=96, lines=16, slices=1, echo_start=echo_start)
    messages = accumulated(written(protocol, Dialect(**way)))
    shots = shots_in(messages)
    assert not notices_in(messages)
    assert {(shot.blade.grid.shape, shot.blade.grid.fov_mm) for shot in shots} == {
        ((16, 192), (FOV, 2 * FOV))
    }
    assert len(shots) == 8 and all(shot.measured.any(1).all() for shot in shots)
    assert relative_error(shots, protocol) < 0.015


def test_bent_blades_that_skip_lines_keep_them_all():
    messages = accumulated(written(Bent(matrix=96, lines=8, skip=2, slices=1)))
    assert not notices_in(messages)
    assert [shot.measured.any(1).sum() for shot in shots_in(messages)] == [8] * 8


def test_the_slices_of_a_blade_share_its_geometry():
    shots = shots_in(accumulated(written(Bent(matrix=96, lines=16))))
    assert [shot.blade for shot in shots[:8]] == [shot.blade for shot in shots[8:]]


@pytest.mark.parametrize("way", [{}, {"units": "absent", "turning_axes": True}, {"limits": "none"}], ids=str)
def test_partial_blades_with_asymmetric_echoes_keep_every_sample_in_its_place(way):
    protocol = OneSided(echo_start=0.3)
    messages = accumulated(written(protocol, Dialect(**way)))
    assert_faithful(messages, protocol)
    assert shots_in(messages)[0].measured.any(1).tolist() == [False] * 4 + [True] * 8
