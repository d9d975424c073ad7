import numpy as np
import pytest

from mocostream.core.simulation.phantoms import torso
from mocostream.models.training import validation
from mocostream.tools.benchmarks import attention, registration, registration_peers


def first_cells(printed):
    """The first figure in each row of the last table."""
    rows = [line.split("|") for line in printed.split("---|\n")[-1].splitlines()]
    return {row[1].strip(): row[2].split("/")[0] for row in rows}


@pytest.mark.parametrize("volume", [None, (32, 32, 24)])
def test_lapnet_lowers_the_error(volume, tmp_path, capsys):
    registration.command(
        pairs=1,
        matrix=64,
        accelerations=[2],
        volume=volume,
        only=["no", "lap,", "lapnet, our", "cine"],
        plot=tmp_path / "p.png",
    )
    errors = first_cells(capsys.readouterr().out)
    assert float(errors["LAPNet, our variant"]) < 0.4 * float(errors["no registration"])
    assert (tmp_path / "p.png").read_bytes().startswith(b"\x89PNG")


def test_the_shipped_attention_network_raises_the_overlap(tmp_path, capsys):
    image = torso(64, np.random.default_rng(0))
    frames = np.stack([image, np.roll(image, 2, 1)])
    np.savez(tmp_path / "pair.npz", frames=frames, labels=frames > 0.5 * image.max())
    attention.command(test=tmp_path / "pair.npz", steps=0)
    overlap = first_cells(capsys.readouterr().out)
    assert float(overlap["shipped network alone"]) > float(overlap["no registration"])


def test_each_placement_of_the_published_networks_gets_a_row(capsys, monkeypatch):
    monkeypatch.setattr(validation, "GENERATED_PAIRS", 2)
    attention.command(published=True, steps=1, seeds=1, width=2, depth=2, side=16)
    rows = capsys.readouterr().out.split("---|\n")[-1].splitlines()
    assert [row.split(" | ")[1] for row in rows] == ["none", "skips", "before", "after", "none", "skips"]
    assert all(0 < float(row.split(" | ")[5].split()[0]) < 1 for row in rows)


@pytest.mark.parametrize(("name", "setting"), [("demons", 2), ("niftyreg", 16)])
def test_the_peers_follow_our_convention(name, setting):
    if not getattr(registration_peers, f"has_{name}")():
        pytest.skip(f"{name} is not installed")
    image = torso(64, np.random.default_rng(0))
    field = getattr(registration_peers, name)(image, np.roll(image, (-1, 2), (0, 1)), setting)
    np.testing.assert_allclose(np.median(field[:, 16:48, 16:48], (1, 2)), [2, -1], atol=0.3)
