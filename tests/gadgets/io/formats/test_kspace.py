import shutil
import subprocess

import ismrmrd
import numpy as np
import pytest

from mocostream.chains.api import reconstruct
from mocostream.chains.files import reconstruct_file
from mocostream.chains.loading import load_chain
from mocostream.core.errors import Refusal
from mocostream.core.metrics import nrmse
from mocostream.gadgets.io.outputs import Outputs
from mocostream.gadgets.io.raw_file import write_raw
from mocostream.gadgets.io.simulated import simulated_messages
from mocostream.gadgets.io.sources import open_raw
from mocostream.gadgets.messages import Header, Key, Notice, Series
from support.finished_images import PLANE, finished_image, save
from support.scans import scan_of

needs_bart = pytest.mark.skipif(not shutil.which("bart"), reason="BART is not installed")


def read_cfl(path):
    sizes = path.with_suffix(".hdr").read_text().splitlines()[1].split()
    return np.fromfile(path.with_suffix(".cfl"), np.complex64).reshape(list(map(int, sizes)), order="F")


def bart(folder, *commands):
    for command in commands:
        subprocess.run(["bart", *command.split()], cwd=folder, check=True, capture_output=True)
    return abs(read_cfl(folder / command.split()[-1]).squeeze().T)


def exported(folder, scan, chain):
    write_raw(folder / "raw.h5", simulated_messages(scan))
    for outputs in (Outputs(folder / "out.cfl", kspace=folder / "k.cfl"), Outputs(kspace=folder / "k.h5")):
        reconstruct_file(folder / "raw.h5", load_chain(chain), outputs)
    return folder


@pytest.fixture(scope="module")
def corrected(tmp_path_factory):
    return exported(tmp_path_factory.mktemp("kspace"), scan_of(slices=2), "rigid")


def assert_sharp(images, folder, truths):
    blurred = abs(read_cfl(folder / "out_uncorrected").squeeze().T)
    for image, before, truth in zip(images, blurred, truths, strict=True):
        assert nrmse(image, truth) < min(0.1, nrmse(before, truth) / 3)


def test_sense_makes_a_sharp_image_of_the_corrected_samples(corrected):
    result = reconstruct(corrected / "k.h5", "sense")
    assert_sharp(result.corrected, corrected, scan_of(slices=2).truth)
    assert not result.warnings


def test_the_ismrmrd_library_reads_samples_trajectory_and_weights(corrected):
    with ismrmrd.Dataset(str(corrected / "k.h5"), mode="r") as file:
        encoding = ismrmrd.xsd.CreateFromDocument(file.read_xml_header()).encoding[0]
        first = file.read_acquisition(0)
    assert (encoding.encodedSpace.matrixSize.x, encoding.encodingLimits.slice.maximum) == (96, 1)
    samples, trajectory, weights = (read_cfl(corrected / name) for name in ("k", "k_traj", "k_weights"))
    assert np.array_equal(first.data[0], samples.squeeze()[:, 0, 0])
    assert np.allclose(96 * first.traj[:, :2].T, trajectory.squeeze()[:2, :, 0, 0].real, atol=1e-4)
    assert np.array_equal(first.traj[:, 2], weights.squeeze()[:, 0, 0].real)


@needs_bart
def test_bart_makes_a_sharp_image_of_them(corrected):
    images = []
    for number in range(2):
        sliced = [f"slice 13 {number} {name} one_{name}" for name in ("k", "k_traj", "k_weights")]
        images.append(
            bart(corrected, *sliced, "fmac one_k one_k_weights w", "nufft -a -d 96:96:1 one_k_traj w x")
        )
    assert_sharp(images, corrected, scan_of(slices=2).truth)


@needs_bart
def test_bart_unfolds_coils_with_the_maps(tmp_path):
    scan = scan_of(sampling="radial", shots=1, lines=64, motion="none")
    exported(tmp_path, scan, "sense")
    image = bart(tmp_path, "spow 0.5 k_weights p", "normalize 8 k_maps m", "pics -i 15 -t k_traj -p p k m x")
    ours, shading = abs(read_cfl(tmp_path / "out").squeeze().T), bart(tmp_path, "rss 8 k_maps s")
    assert nrmse(image / shading, ours) < 0.15


@needs_bart
def test_images_lie_along_barts_dimensions(tmp_path):
    keys = [Key(contrast=1, slice=4), Key(slice=4), Key(slice=2)]
    images = [finished_image(key, offset_mm=9.0 * number) for number, key in enumerate(keys)]
    others = [finished_image(series=Series.UNCORRECTED), Notice("one\n# Dimensions\n1 ±")]
    save(Outputs(tmp_path / "out.cfl"), [*images, *others])
    assert read_cfl(tmp_path / "out").shape == (*PLANE.shape[::-1], 1, 1, 1, 2, *[1] * 7, 2, 1, 1)
    assert np.allclose(bart(tmp_path, "slice 5 1 13 1 out a"), images[0].pixels)
    assert np.allclose(bart(tmp_path, "slice 5 0 13 0 out a"), images[2].pixels)
    assert "one" in (tmp_path / "out_uncorrected.hdr").read_text()


def test_what_has_no_corrected_kspace_is_refused_before_reading(tmp_path):
    for chain, name, cause in [("nonrigid", "k.h5", "deformations"), ("rigid", "k.nii", r"\.cfl")]:
        with pytest.raises(Refusal, match=cause):
            reconstruct_file(tmp_path / "absent.h5", load_chain(chain), Outputs(kspace=tmp_path / name))


def test_the_header_says_that_diffusion_weightings_have_moved_to_set(tmp_path):
    header, *runs = simulated_messages(scan_of())
    stated = b"<sequenceParameters><diffusionDimension>user_0</diffusionDimension></sequenceParameters>"
    header = Header(header.xml.replace(b"</encoding>", b"</encoding>" + stated))
    write_raw(tmp_path / "raw.h5", [header, *runs])
    reconstruct_file(tmp_path / "raw.h5", load_chain("rigid"), Outputs(kspace=tmp_path / "k.h5"))
    with open_raw(tmp_path / "k.h5") as scan:
        assert scan.header.text("sequenceParameters/diffusionDimension") == "set"
