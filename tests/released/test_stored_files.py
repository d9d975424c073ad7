"""What users stored with release 0.1 opens and runs, and no chain's image has become worse."""

import csv
import json
import os
from pathlib import Path
from typing import get_args

import h5py
import nibabel
import numpy as np
import pydicom
import pytest
import yaml
from typer import Exit

from mocostream.chains.api import reconstruct
from mocostream.chains.files import reconstruct_file
from mocostream.chains.loading import load_chain
from mocostream.chains.registry import gadget_class
from mocostream.core.metrics import nrmse
from mocostream.gadgets.io.image_record import parse_meta
from mocostream.gadgets.io.outputs import Outputs
from mocostream.tools import batch
from support.live import CLOSE, attribute, brightness, launched

HERE = Path(__file__).parent
CHAIN_FILES = sorted((HERE / "chains").iterdir())
SCANS = {
    "rigid": "head",
    "autofocus": "head",
    "nonrigid": "breathing",
    "attention": "breathing",
    "cine": "cine",
    "sense": "still",
}
SLACK = 1.1

pytestmark = pytest.mark.usefixtures("samples")


def assert_no_worse(result, chain):
    images = np.load("images.npz")
    truth, released = (images[name].astype(float) for name in (SCANS[chain], f"by {chain}"))
    assert nrmse(result.corrected[0], truth) < SLACK * nrmse(released, truth)


def raw(chain):
    return "study/still.h5" if chain == "sense" else f"{SCANS[chain]}.h5"


@pytest.mark.parametrize("chain", SCANS)
def test_each_chains_image_is_no_worse(chain):
    assert_no_worse(reconstruct(raw(chain), chain), chain)


@pytest.mark.parametrize("chain", SCANS)
def test_a_stored_chain_file_gives_an_image_that_is_no_worse(chain):
    assert_no_worse(reconstruct(raw(chain), HERE / f"chains/{chain}.yaml"), chain)


@pytest.mark.parametrize("file", CHAIN_FILES, ids=lambda file: file.name)
def test_each_stored_setting_is_read_from_both_dialects(file):
    entries = yaml.safe_load(file.with_suffix(".yaml").read_text())["gadgets"]
    for stored, loaded in zip(entries, load_chain(file).settings(), strict=True):
        ((name, values),) = ({stored: {}} if isinstance(stored, str) else stored).items()
        assert values.items() <= loaded[name].items()


@pytest.mark.parametrize(
    ("setting", "values"),
    {
        "accumulate_shots.shot": "blade state auto",
        "accumulate_shots.blade_counter": "auto none segment repetition set phase contrast average slice "
        "kspace_encode_step_1 kspace_encode_step_2 user_0 user_7",
        "lap.domain": "kspace image",
        "recover.prior": "wavelet total_variation",
        "recover_fields.prior": "wavelet total_variation",
    }.items(),
)
def test_each_named_value_is_still_offered(setting, values):
    gadget, parameter = setting.split(".")
    assert set(values.split()) <= set(get_args(gadget_class(gadget).model_fields[parameter].annotation))


def test_the_classic_chain_corrects():
    result, truth = reconstruct("head.h5", HERE / "chains/classic.yaml"), np.load("images.npz")["head"]
    assert nrmse(result.corrected[0], truth.astype(float)) < nrmse(result.uncorrected[0], truth.astype(float))


def test_a_chain_that_exports_writes_its_files():
    written = reconstruct_file("breathing.h5", load_chain(HERE / "chains/all_pass.yaml"), Outputs()).files
    assert {f"breathing.{suffix}" for suffix in ("nii", "csv", "npy", "html")} <= {f.name for f in written}


@pytest.mark.parametrize(
    ("chain", "setting"),
    [("nonrigid", "lapnet.weights=lapnet.safetensors"), ("attention", "attention.weights=csa.safetensors")],
)
def test_trained_weights_run(chain, setting):
    result = reconstruct("study/still.h5", load_chain(chain, [setting]))
    assert not [text for text in result.warnings if "failed" in text]
    assert nrmse(result.corrected[0], np.load("images.npz")["still"].astype(float)) < 0.15


def test_a_recording_gives_the_image_of_its_scan():
    assert np.array_equal(reconstruct("recording.mrd").corrected, reconstruct("study/still.h5").corrected)


def test_a_deployed_chain_runs_through_its_deployed_module(samples):
    from mocostream.gadgets.io import wire

    xml = (HERE / "deployed.xml").read_bytes()
    inner = xml[xml.rindex(b"<configuration>") : xml.index(b"</external>")]
    with Path("recording.mrd").open("rb") as file:
        frames = map(wire.encode, [wire.Text(wire.Id.CONFIG_TEXT, inner), *wire.read_scan(file)])
    with launched("mocostream_gadget", {"PYTHONPATH": str(samples)}, *frames) as (_, gadgetron):
        images = gadgetron.finish(CLOSE)
    assert len(brightness(images)) == len(images) and images[0].pixels.dtype == "uint16"
    assert {int(image.head["image_series_index"]) for image in images} == {0, 1, 2}
    assert attribute(images[-1], "MocostreamChain") == "rigid"


def rows(path):
    with Path(path).open(newline="", encoding="utf-8-sig") as file:
        return list(csv.DictReader(file))


def test_a_batch_folder_is_known_as_one_and_can_be_updated():
    os.utime("study/still.h5", (10**9, 10**9))
    (released,), before = rows("results/summary.csv"), Path("results/still.h5").read_bytes()
    with pytest.raises(Exit):
        batch.command(Path("study"), Path("results"), "sense")
    assert "--update" in rows("results/summary.csv")[0]["error"]
    assert Path("results/still.h5").read_bytes() == before
    batch.command(Path("study"), Path("results"), "sense", update=True)
    (row,) = rows("results/summary.csv")
    assert not Path("results/still.motion.csv").exists()
    assert row["status"] == "done" and list(row)[: len(released)] == list(released)


def test_outputs_keep_their_names_columns_and_attributes_and_replace_the_released_ones():
    def contents():
        with h5py.File("results/still.h5") as file:
            series = {name: group for name, group in file["dataset"].items() if name.startswith("image")}
            found = {(name, group["data"].shape, group["data"].dtype) for name, group in series.items()}
            meta = parse_meta(series["image_0"]["attributes"][0])
        volume, fields = nibabel.load("out.nii"), np.load("fields.npy")
        json.loads(meta["MocostreamSettings"][0])
        return found | {
            *meta,
            *rows("results/still.motion.csv")[0],
            *(
                (file.name, item.keyword)
                for file in Path("dicom").iterdir()
                for item in pydicom.dcmread(file)
            ),
            (volume.shape, volume.affine.round(3).tobytes(), fields.shape, fields.dtype),
        }

    released = contents()
    for outputs in (
        Outputs(images=Path("results/still.h5"), motion=Path("results/still.motion.csv")),
        Outputs(images=Path("out.nii"), fields=Path("fields.npy")),
        Outputs(images=Path("dicom")),
    ):
        reconstruct_file("study/still.h5", load_chain("rigid"), outputs, force=True)
    assert released - contents() == set()
