from dataclasses import replace
from xml.etree.ElementTree import SubElement

import numpy as np
import pytest

from mocostream.chains.api import reconstruct_arrays
from mocostream.chains.loading import load_chain
from mocostream.chains.runner import run_chain
from mocostream.core.errors import Refusal
from mocostream.core.fourier import to_image
from mocostream.core.metrics import nrmse
from mocostream.gadgets.messages import Image, Series
from mocostream.gadgets.mrd.records import LINE, Flag
from support import cupy_stand_in
from support.dialects import Dialect, Protocol, header, picture, readouts, stream, written
from support.scans import scan_of
from support.sorted_shots import notices_in

CARTESIAN = Protocol(sampling="cartesian", shots=1, slices=1, coils=4, noise=0.3)
COUNTED = Dialect(units="absent")


def error(messages, protocol, scale=1, device="cpu"):
    """Of the chain's image, on the scale of the coils as received."""
    output = list(run_chain(load_chain("sense"), messages, device=device))
    assert not notices_in(output)
    (image,) = [item for item in output if isinstance(item, Image) and item.series == Series.CORRECTED]
    true = picture(image.view.output, protocol.coils) * np.prod(image.view.grid.spacing_mm) * scale
    return np.linalg.norm(image.pixels - true) / np.linalg.norm(true)


@pytest.mark.parametrize(
    "change",
    [
        {"coils": 1},
        {"skip": 2, "calibration": 8, "recon": (64, 48), "recon_fov": (200, 150)},
        {"averages": 2, "echo_start": 0.2, "phase_oversampling": 1.25, "matrix": 40},
        {"partitions": 24, "matrix": 24, "skip": 2, "calibration": 6, "oversampling": 1},
        {"sampling": "radial", "lines": 25},
        {"sampling": "spiral", "oversampling": 1},
        {"sampling": "blades", "shots": 6, "lines": 12},
    ],
    ids=str,
)
def test_any_trajectory_gives_the_object(change):
    protocol = replace(CARTESIAN, **change)
    assert error(written(protocol), protocol) < 0.04


def test_it_runs_on_each_device(device):
    protocol = replace(CARTESIAN, skip=2, calibration=8)
    cupy_stand_in.COUNTS.clear()
    assert error(written(protocol, COUNTED), protocol, device=device) < 0.03
    counts = cupy_stand_in.COUNTS  # Only the stand-in counts.
    assert counts["operations"] <= 18_000 and counts["synchronisations"] <= 35


@pytest.mark.parametrize("noise_scan", [True, False])
@pytest.mark.parametrize("scale", [1e-12, 1e12])
def test_the_image_follows_the_scale_of_the_data(scale, noise_scan):
    messages = written(CARTESIAN, replace(COUNTED, scale=scale, noise_scan=noise_scan))
    assert error(messages, CARTESIAN, np.float64(scale)) < 0.02


@pytest.mark.parametrize("kept", [slice(None), slice(16, 48)], ids=["same readout", "shorter readout"])
def test_a_separate_calibration_scan_gives_the_maps_but_not_its_contrast(kept):
    protocol, references = replace(CARTESIAN, skip=2), []
    for head, data, trajectory in readouts(CARTESIAN, COUNTED):
        if abs(int(head["idx"][LINE]) - 16) < 9:
            head["flags"], head["center_sample"] = Flag.CALIBRATION, 32 - (kept.start or 0)
            references.append((head, 3j * data[:, kept], trajectory[kept]))
    scan, items = header(protocol, COUNTED), readouts(protocol, COUNTED)
    SubElement(scan.root.find(".//parallelImaging"), "calibrationMode").text = "separate"
    assert error(stream(scan, items[:8] + references + items[8:]), protocol) < 0.05


def test_evenly_skipped_lines_without_calibration_are_refused():
    protocol = replace(CARTESIAN, skip=2)
    with pytest.raises(Refusal, match="calibration lines"):
        error(written(protocol, COUNTED), protocol)


@pytest.mark.parametrize("seed", range(12))
def test_no_pattern_of_lines_comes_out_worse_than_zero_filling(seed):
    rng, coils = np.random.default_rng(seed), 1 + 3 * (seed % 2)
    scan = scan_of(
        matrix=64, sampling="cartesian", shots=1, lines=64, coils=coils, motion="none", oversampling=1
    )
    lines = np.rint(scan.k[0, :, 0, 1] * 240)
    kept = (lines >= rng.choice([-32, -20, -12])) & (
        (rng.random(64) > rng.uniform(0, 0.3)) | (abs(lines) < 9)
    )
    data, k = scan.data[..., kept, :], scan.k[:, kept]
    result = reconstruct_arrays(
        data, k, 64, 240, "sense", noise=scan.noise, sampling="cartesian", device="cpu"
    )
    zero_filled = to_image((scan.data[0, 0] * kept[:, None])[:, lines.argsort()])
    assert nrmse(result.corrected[0], scan.truth[0]) < 1.05 * nrmse(
        np.linalg.norm(zero_filled, axis=0), scan.truth[0]
    )
