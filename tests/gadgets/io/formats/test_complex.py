import shutil
import subprocess

import ismrmrd
import nibabel
import numpy as np
import pydicom
import pytest

from mocostream.gadgets.io.outputs import Outputs
from support.arrays import complex_noise
from support.finished_images import PLANE, finished_image, save

PIXELS = 1e-6 * complex_noise(0, *PLANE.shape)


def test_ismrmrd_and_nifti_keep_the_phase(tmp_path):
    for name in ("out.h5", "out.nii"):
        save(Outputs(tmp_path / name), [finished_image(pixels=PIXELS)])
    with ismrmrd.Dataset(str(tmp_path / "out.h5"), mode="r") as file:
        image = file.read_image("image_0", 0)
    assert image.image_type == ismrmrd.IMTYPE_COMPLEX and np.array_equal(image.data[0, 0], PIXELS)
    assert np.array_equal(np.asarray(nibabel.load(tmp_path / "out.nii").dataobj)[..., 0].T, PIXELS)


def test_dicom_gives_magnitude_and_phase_and_leaves_no_stale_phase(tmp_path):
    save(Outputs(tmp_path), [finished_image(pixels=PIXELS)])
    files = [pydicom.dcmread(tmp_path / f"corrected{part}_0001.dcm") for part in ("", "_phase")]
    mappings = [file.RealWorldValueMappingSequence[0] for file in files]
    magnitude, phase = (
        file.pixel_array * mapping.RealWorldValueSlope + mapping.RealWorldValueIntercept
        for file, mapping in zip(files, mappings, strict=True)
    )
    assert abs(magnitude * np.exp(1j * phase) - PIXELS).max() < 2e-4 * abs(PIXELS).max()
    assert files[1].SeriesNumber == files[0].SeriesNumber + 5 and files[1].ImageType[2] == "PHASE MAP"
    assert files[0].SeriesInstanceUID != files[1].SeriesInstanceUID
    save(Outputs(tmp_path), [finished_image()], force=True)
    assert [path.name for path in tmp_path.iterdir()] == ["corrected_0001.dcm"]


@pytest.mark.skipif(not shutil.which("dciodvfy"), reason="dicom3tools is not installed")
def test_the_phase_series_is_valid_dicom(tmp_path):
    save(Outputs(tmp_path), [finished_image(pixels=PIXELS)])
    checked = subprocess.run(
        ["dciodvfy", tmp_path / "corrected_phase_0001.dcm"], capture_output=True, text=True
    )
    assert "MRImage" in checked.stderr and "Error" not in checked.stderr
