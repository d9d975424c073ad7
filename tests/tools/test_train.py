import numpy as np
import pytest

from mocostream.core.errors import Refusal
from mocostream.core.simulation.random_objects import organs
from mocostream.models.registration import register
from mocostream.models.storage import load_weights
from mocostream.models.training import lapnet_pairs
from mocostream.tools.train import Model, Placement, command


@pytest.fixture
def data(tmp_path, monkeypatch):
    monkeypatch.setattr(lapnet_pairs, "VALIDATION_PAIRS", 1)
    (tmp_path / "data").mkdir()
    for seed, name in enumerate(["ann", "bob"]):
        image = organs(np.random.default_rng(seed), (40, 48))
        frames = np.stack([image, np.roll(image, 2, 0)])
        np.savez(tmp_path / "data" / name, frames=frames, labels=frames > 0.4)
    return [tmp_path / "data"]


@pytest.mark.parametrize("model", [Model.LAPNET, Model.LAPNET_CNN, Model.CSA])
def test_fine_tuning_starts_from_the_shipped_weights(model, data, tmp_path, capsys):
    command(model, tmp_path / "new" / "w.safetensors", data, start="shipped", steps=1, batch=2, folds=2)
    assert [path.name for path in (tmp_path / "new").iterdir()] == ["w.safetensors"]
    assert ("Dice" if model is Model.CSA else "end-point error") in capsys.readouterr().out
    shipped, tuned = load_weights(model), load_weights(model, tmp_path / "new" / "w.safetensors")
    learned = [name for name in shipped.arrays if "running" not in name and "tracked" not in name]
    assert 0 < max(abs(tuned.arrays[name] - shipped.arrays[name]).max() for name in learned) < 1e-3


def test_cross_validation_gives_usable_weights_of_the_chosen_size_for_each_fold(data, tmp_path, capsys):
    size = {"width": 2, "depth": 2, "placement": Placement.AFTER, "heads": 2}
    command(
        Model.CSA, tmp_path / "w.safetensors", data, steps=1, batch=2, folds=2, cross_validate=True, **size
    )
    printed = capsys.readouterr().out
    assert "validation: ann\n" in printed
    assert "validation: bob\n" in printed
    for fold in (1, 2):
        path = tmp_path / f"w-fold{fold}.safetensors"
        assert load_weights("csa", path).size == size
        assert np.isfinite(register(np.eye(20), np.eye(20)[None], "csa", weights=path, refine=False)).all()


@pytest.mark.parametrize(("model", "frames"), [(Model.CSA_PAIR, None), (Model.CSA_SEQUENCE, 3)])
def test_the_published_attention_networks_learn_and_serve_as_csa(model, frames, data, tmp_path, capsys):
    path, size = tmp_path / "w.safetensors", {"width": 2, "depth": 2, "side": 16, "frames": frames}
    command(model, path, data, steps=2, batch=2, folds=2, **size)
    assert "Dice" in capsys.readouterr().out and load_weights("csa", path).model == model
    image = organs(np.random.default_rng(0), (20, 24))
    fields = register(image, np.stack([image, image]), "csa", weights=path)
    assert fields.shape == (2, 2, 20, 24) and 0 < abs(fields).max() < 2
    with pytest.raises(Refusal, match="are shipped"):
        command(model, tmp_path / "other.safetensors", data, start="shipped")


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({}, "5 folds need"),
        ({"heads": 2}, "no setting of lapnet"),
        ({"start": "shipped", "width": 8}, "fixes"),
    ],
)
def test_refusals(options, cause, data, tmp_path):
    with pytest.raises(Refusal, match=cause):
        command(Model.LAPNET, tmp_path / "w.safetensors", data, **options)
