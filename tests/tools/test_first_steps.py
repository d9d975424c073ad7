import subprocess
import sys
from pathlib import Path

import nibabel
import numpy as np
import pytest
from PIL import Image

from mocostream.chains.api import reconstruct
from mocostream.chains.loading import load_chain, parse_chain, shipped_chains
from mocostream.core.metrics import nrmse

REPOSITORY = Path(__file__).parents[2]


def mocostream(*words):
    command = [sys.executable, "-m", "mocostream.tools.cli", *map(str, words)]
    return subprocess.run(command, capture_output=True, text=True, timeout=300)


def imported_by(code):
    code += "; import sys; print(*sys.modules)"
    return set(subprocess.check_output([sys.executable, "-c", code], text=True).split())


def test_help_imports_no_array_library():
    modules = imported_by(
        "from mocostream.tools import cli; "
        "[cli.import_module('mocostream.tools.' + name) for name in cli.COMMANDS.values()]"
    )
    assert "mocostream.tools.replay" in modules
    assert not modules & {"numpy", "scipy", "torch", "h5py"}


def test_the_rigid_chain_imports_no_slow_library():
    modules = imported_by("from mocostream.chains import files, loading; loading.load_chain('rigid')")
    assert "finufft" in modules
    assert not modules & {"torch", "sigpy", "matplotlib", "ismrmrd", "pydicom", "scipy.signal"}


def test_the_demo_leaves_its_picture_and_keeps_an_earlier_one(tmp_path):
    assert mocostream("demo", tmp_path / "demo").returncode == 0
    with Image.open(tmp_path / "demo" / "demo.png") as picture:
        assert np.asarray(picture).std() > 50
    assert "--force" in mocostream("demo", tmp_path / "demo").stderr


@pytest.mark.parametrize("name", ["object.png", "object.npy", "object.nii.gz"])
def test_any_image_can_be_the_simulated_object(tmp_path, name):
    wedge = np.tril(np.full((30, 24), 200, np.uint8)) * (np.hypot(*np.ogrid[-15:15, -12:12]) < 14)
    if name.endswith("png"):
        Image.fromarray(wedge).convert("RGB").save(tmp_path / name)
    elif name.endswith("npy"):
        np.save(tmp_path / name, wedge)
    else:
        nibabel.save(nibabel.Nifti1Image(wedge.T[..., None], np.eye(4)), tmp_path / name)
    options = ["--matrix", 40, "--shots", 6, "--coils", 2, "--shift-px", 2, "--image", tmp_path / name]
    assert mocostream("simulate", tmp_path / "raw.h5", *options).returncode == 0
    with np.load(tmp_path / "raw.truth.npz") as truth:
        assert nrmse(truth["image"][0, 5:35, 8:32], wedge / 200) < 0.15
        result = reconstruct(tmp_path / "raw.h5", device="cpu")
        assert nrmse(result.corrected[0], truth["image"][0]) < 0.06
        np.testing.assert_allclose(result.motion[0].poses[:, :2], truth["shift_mm"], atol=0.5)


def test_chains_are_listed_and_printed_as_files_that_load():
    assert [line.split()[0] for line in mocostream("chains").stdout.splitlines()] == shipped_chains()
    printed = mocostream("chains", "nonrigid").stdout.encode()
    assert parse_chain(printed, "printed").settings() == load_chain("nonrigid").settings()


def test_the_gadget_reference_is_current():
    assert mocostream("gadgets", "--all").stdout == (REPOSITORY / "docs" / "gadgets.md").read_text()


def test_a_misspelt_gadget_is_one_line_of_error():
    done = mocostream("gadgets", "recovr")
    assert (done.returncode, done.stderr) == (1, "error: unknown gadget 'recovr'; did you mean 'recover'?\n")
