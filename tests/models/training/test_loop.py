from dataclasses import replace

import numpy as np
import pytest
import torch

from mocostream.core.errors import Refusal
from mocostream.core.motion.lap import kspace as lap_kspace
from mocostream.core.motion.lap import nodes as lap_nodes
from mocostream.core.simulation.random_objects import organs
from mocostream.models import lapnet
from mocostream.models.networks import untrained
from mocostream.models.training import lapnet_mix, lapnet_task, loop, scanned_blades
from mocostream.models.training.csa_task import CsaTask, registration_loss
from mocostream.models.training.lapnet_task import LapnetTask
from mocostream.models.training.loop import Schedule, train

TASKS = {
    "lapnet": lambda: LapnetTask(lapnet.untrained(0, width=4, depth=2), [], [], "cpu"),
    "csa": lambda: CsaTask(untrained("csa", 0, width=2, depth=2), [], [], "cpu"),
}
SCHEDULE = Schedule(steps=3, batch=2, rate=0.01, seed=0)


@pytest.mark.parametrize("make", TASKS.values(), ids=TASKS)
def test_a_resumed_run_ends_like_an_unbroken_one(make, tmp_path, monkeypatch):
    monkeypatch.setattr(loop, "CHECKPOINT_EVERY", 2)
    monkeypatch.setattr(lapnet_task, "KINDS", {"blades": 0.7, "images": 0.3})
    monkeypatch.setattr(scanned_blades, "SCANS", 2)
    whole, resumed = make(), make()
    list(train(whole, SCHEDULE, tmp_path / "whole", "data"))
    next(train(make(), SCHEDULE, tmp_path / "broken", "data"))
    assert [done for done, _ in train(resumed, SCHEDULE, tmp_path / "broken", "data")] == [3]
    np.testing.assert_equal(resumed.weights().arrays, whole.weights().arrays)
    assert any(
        (array != make().weights().arrays[name]).any() for name, array in whole.weights().arrays.items()
    )
    with pytest.raises(Refusal, match=r"other settings \(seed, data\)"):
        next(train(make(), replace(SCHEDULE, seed=1), tmp_path / "broken", "other data"))


def test_a_foreign_checkpoint_is_refused(tmp_path):
    (tmp_path / "checkpoint").write_text("notes")
    with pytest.raises(Refusal, match="not a checkpoint"):
        next(train(TASKS["lapnet"](), SCHEDULE, tmp_path / "checkpoint", ""))


@pytest.mark.parametrize(
    ("output", "kind"), [(slice(0, -1), "images"), (-1, "images"), (slice(0, -1), "volumes")], ids=str
)
def test_lapnets_gradient_through_the_solver_matches_finite_differences(output, kind, monkeypatch):
    monkeypatch.setattr(lapnet_task, "KINDS", {kind: 1})
    monkeypatch.setattr(lapnet_mix, "VOLUME_SHAPE", (16, 16, 16))
    monkeypatch.setattr(lap_kspace, "PASSES", {32: 1})
    monkeypatch.setattr(lap_nodes, "SOLVER_STEPS", 60)
    task = TASKS["lapnet"]()
    bias = task.network["output_bias"]

    def loss(value):
        bias.data[output] = value
        return task.loss(np.random.default_rng(3), 2)

    loss(0.0).backward()
    assert bias.grad[output].sum().item() == pytest.approx((loss(0.02) - loss(-0.02)).item() / 0.04, rel=0.03)


def test_the_loss_without_labels_prefers_the_true_smooth_steady_field():
    reference = torch.tensor(organs(np.random.default_rng(0), (32, 32))).expand(2, 1, -1, -1)
    true = torch.tensor([2.0, 0.0]).reshape(1, 2, 1, 1).expand(2, -1, 32, 32)
    moving, blank = reference.roll(2, -1), torch.zeros(2, 1, 32, 32)
    assert registration_loss(reference, moving, true, 2) < 0.3 * registration_loss(
        reference, moving, 0 * true, 2
    )
    unsteady = true * torch.tensor([1.0, -1.0]).reshape(2, 1, 1, 1)
    assert registration_loss(blank, blank, unsteady, 2) > registration_loss(blank, blank, unsteady, 1) == 0
    assert registration_loss(blank, blank, true * reference, 1) > 0
