import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from mocostream.core.motion.gating import heartbeat, signals
from mocostream.core.motion.gating.gating import clustered
from mocostream.core.motion.gating.signals import BREATHING_HZ, Clock
from mocostream.core.simulation import physiology

SECONDS = np.arange(800) * 0.05
CLOCK = Clock(SECONDS)


def seen(rng, *curves):
    """Give noisy features, to which each curve adds along a direction of its own."""
    return (
        100 + sum(np.outer(each, rng.standard_normal(20)) for each in curves) + rng.standard_normal((800, 20))
    )


@given(st.integers(0, 1000), st.floats(2.5, 6))
def test_breathing_is_found_the_right_way_up_among_stronger_changes(seed, period_s):
    rng = np.random.default_rng(seed)
    breath = physiology.breaths(rng, SECONDS, period_s, 0.15)
    features = seen(
        rng, 10 * breath, 60 * physiology.enhancement(SECONDS, 15), SECONDS, 5 * np.sin(8 * SECONDS)
    )
    signal = signals.periodic_component(CLOCK, features, BREATHING_HZ, 1)
    signal = signals.without_drift(CLOCK, signals.resting_low(CLOCK, signal, BREATHING_HZ[0]))
    assert np.corrcoef(signal, breath)[0, 1] > 0.85


@pytest.mark.parametrize("heart", [0, 300])
def test_noise_and_a_heartbeat_are_no_breathing(heart):
    rng = np.random.default_rng(0)
    beat = physiology.contraction(
        physiology.cycles(physiology.cycle_starts(rng, 40, 0.95, 0.05), SECONDS) % 1
    )
    assert signals.periodic_component(CLOCK, seen(rng, heart * beat), BREATHING_HZ, 1) is None


def test_only_a_bright_start_is_taken_for_the_approach_to_steady_state():
    features = abs(seen(np.random.default_rng(0), 5 * np.cos(1.5 * SECONDS)))
    assert signals.settled(CLOCK, features)[1].min() == 1
    steady, weights = signals.settled(CLOCK, features + 100 * np.exp(-SECONDS / 0.4)[:, None])
    assert weights[:10].max() < 0.05 and weights[60:].min() > 0.99
    assert abs(steady - features).mean(1).max() < 10


def test_the_time_after_a_shift_counts_for_less():
    rng = np.random.default_rng(0)
    breath = physiology.breaths(rng, SECONDS, 4, 0.15)
    weights = signals.usual_times(CLOCK, seen(rng, 10 * breath, 15 * (SECONDS > 28)), breath)
    assert weights[SECONDS < 27].min() == 1 and weights[SECONDS > 29].max() < 0.1


def test_r_waves_are_found_in_the_best_lead_of_either_sign_and_not_in_noise():
    rng, seconds = np.random.default_rng(0), np.arange(4000) * 0.0025
    beats, noise = physiology.cycle_starts(rng, 10, 0.8, 0.05), 0.04 * rng.standard_normal((4000, 2))
    leads = noise - np.outer(physiology.electrocardiogram(beats, seconds), (0, 1)) + np.sin(seconds)[:, None]
    inside = beats[(beats > 0) & (beats < 10)]
    np.testing.assert_allclose(heartbeat.r_waves(Clock(seconds), leads), inside, atol=0.01)
    assert not len(heartbeat.r_waves(Clock(seconds), noise))


def test_a_missed_beat_is_left_out():
    seconds = np.arange(0.25, 8, 0.5)
    phase, is_regular = heartbeat.cardiac_phase(np.array([0.0, 1, 2, 4, 5, 6, 7]), seconds)
    np.testing.assert_array_equal(is_regular, (seconds < 2) | (seconds > 4))
    np.testing.assert_allclose(phase[is_regular], seconds[is_regular] % 1, atol=1e-6)


@given(st.integers(0, 1000), st.integers(1, 12), st.floats(0, 1))
def test_clusters_are_as_few_as_their_spread_allows(seed, most, spread):
    points = np.random.default_rng(seed).standard_normal((60, 2)) * (1, 0.3)
    labels = clustered(points, np.ones(60), most, spread)
    count = labels.max() + 1
    left = sum(points[labels == label].var(0).sum() * (labels == label).mean() for label in range(count))
    assert len(np.unique(labels)) == count <= most
    assert count == most or left <= spread**2 + 1e-9
    assert count == 1 or points.var(0).sum() > spread**2


def test_clusters_are_no_fewer_than_asked_unless_the_points_are_alike():
    points = np.random.default_rng(0).standard_normal((60, 2))
    assert clustered(points, np.ones(60), 12, spread=9, fewest=8).max() + 1 == 8
    assert not clustered(0 * points, np.ones(60), 12, spread=9, fewest=8).any()
