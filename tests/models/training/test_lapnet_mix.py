import numpy as np
import pytest

from mocostream.core.metrics import end_point_error
from mocostream.core.motion.lap.kspace import passes
from mocostream.core.motion.lap.nodes import interpolate
from mocostream.core.motion.lap.patches import plain_weights
from mocostream.models import lapnet
from mocostream.models.storage import load_weights
from mocostream.models.training import scanned_blades
from mocostream.models.training.lapnet_mix import KINDS, LapnetMix


def error(truth, weigh):
    """The mean error as a share of the motion."""
    fields = interpolate(list(passes(truth.pairs, weigh))[-1].field, truth.tissue.shape[1:], to_pixels=True)
    found, still = (
        sum(map(end_point_error, each, truth.fields, truth.tissue)) for each in (fields, 0 * fields)
    )
    return found / still


@pytest.mark.parametrize("kind", KINDS)
def test_each_kind_of_pair_shows_its_true_field_and_training_has_helped(kind, monkeypatch):
    monkeypatch.setattr(scanned_blades, "SCANS", 4)
    truth = LapnetMix([], seed=2).batch(
        kind, 12 if kind in ("blades", "volumes") else 6, False, np.random.default_rng(5)
    )
    trained = error(truth, lapnet.weighting(load_weights("lapnet"), np))
    assert trained < min(0.6, 0.95 * error(truth, plain_weights))
