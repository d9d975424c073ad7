import shutil
import subprocess
from dataclasses import replace

import numpy as np
import pydicom
import pytest

from mocostream.core.errors import Refusal
from mocostream.core.grid import Grid
from mocostream.gadgets.io.outputs import Outputs
from mocostream.gadgets.messages import Header, Key, Notice, Series
from support.finished_images import HEADER, OBLIQUE, finished_image, moved_image, save, tissue

SLAB = Grid((4, 5, 8), (20, 10, 8))
UNFIT = Header(
    HEADER.xml.replace(b"PX-40417", b"A\\B")
    .replace(b"880123", b"8" * 17)
    .replace(b"1971-03-09", b"unknown")
    .replace(b"1.2.826.0.1.99.5", b"1.02.x")
    .replace(b">F<", b">female<")
    .replace(b">HFS<", b">head first<")
    .replace(b"t2_blade", "ü\\\n".encode() * 40)
    .replace(b">90<", b">nan<")
)


def written(folder, images, **options):
    save(Outputs(folder), images, **options)
    return [pydicom.dcmread(path) for path in sorted(folder.glob("*.dcm"))]


def values(instance):
    return instance.pixel_array * instance.RealWorldValueMappingSequence[0].RealWorldValueSlope


@pytest.mark.parametrize("hand", [1, -1])
def test_oblique_slices_and_slabs_lie_where_they_were_in_the_patient(tmp_path, hand):
    axes = OBLIQUE * [[1], [1], [hand]]
    images = [finished_image(Key(slice=n), offset_mm=7.0 * n, axes=axes) for n in range(2)]
    instances = written(tmp_path / "out", [*images, finished_image(Key(encoding=1), grid=SLAB, axes=axes)])
    assert [instance.SeriesNumber for instance in instances] == [1000] * 2 + [1010] * 4
    for instance in instances:
        along_row, along_column = np.reshape(instance.ImageOrientationPatient, (2, 3))
        rows, columns = np.indices((instance.Rows, instance.Columns))[..., None]
        row_mm, column_mm = instance.PixelSpacing
        points = (
            np.array(instance.ImagePositionPatient)
            + rows * row_mm * along_column
            + columns * column_mm * along_row
        )
        np.testing.assert_allclose(values(instance), tissue(points), atol=0.05)


def test_the_patient_study_and_warnings_are_carried_over(tmp_path):
    images = [moved_image(), moved_image(Key(contrast=1)), finished_image(series=Series.UNCORRECTED)]
    first, second, plain = written(tmp_path / "out.dcm", [*images, Notice("lines lost", Key(contrast=1))])
    assert (first.PatientName, first.PatientID, first.PatientBirthDate) == (
        "Müller^Zoë",
        "PX-40417",
        "19710309",
    )
    assert (first.StudyInstanceUID, first.StudyTime, first.AccessionNumber) == (
        "1.2.826.0.1.99.5",
        "070809",
        "880123",
    )
    assert first.ImageType[0] == "DERIVED" and (first.EchoTime, second.EchoTime, second.RepetitionTime) == (
        90,
        120,
        4000,
    )
    assert first.SeriesInstanceUID == second.SeriesInstanceUID != plain.SeriesInstanceUID
    assert first.SeriesDescription == second.SeriesDescription == "t2_blade MOCO_WARNING"
    assert "lines lost" in second.ImageComments and "lines lost" not in first.ImageComments


@pytest.mark.parametrize("scale", [0, 1e-12, 1e12])
def test_both_series_share_one_scale_at_any_strength(tmp_path, scale):
    image = finished_image()
    images = [
        replace(image, pixels=image.pixels * scale * (1 + series), series=Series(series)) for series in (0, 1)
    ]
    instances = written(tmp_path / "out", images)
    assert len({instance.RealWorldValueMappingSequence[0].RealWorldValueSlope for instance in instances}) == 1
    for instance, image in zip(instances, images, strict=True):
        np.testing.assert_allclose(values(instance), image.pixels, rtol=1e-4)


def test_an_identifier_that_dicom_cannot_hold_is_left_out_and_never_altered(tmp_path):
    [instance] = written(tmp_path / "out", [finished_image()], header=UNFIT)
    assert instance.PatientID == instance.AccessionNumber == instance.PatientBirthDate == ""
    assert "patientID" in instance.ImageComments and instance.ProtocolName.startswith("ü  ü")


def test_no_orientation_is_invented(tmp_path):
    [instance] = written(tmp_path / "out", [finished_image(axes=np.zeros((3, 3)))])
    assert "ImageOrientationPatient" not in instance and "no orientation" in instance.ImageComments


def test_force_replaces_an_earlier_run_and_nothing_else(tmp_path):
    (tmp_path / "scanner.txt").write_text("stays")
    written(tmp_path, [finished_image(grid=SLAB)])
    with pytest.raises(Refusal, match="--force"):
        written(tmp_path, [finished_image()])
    written(tmp_path, [finished_image()], force=True)
    assert {path.name for path in tmp_path.iterdir()} == {"corrected_0001.dcm", "scanner.txt"}


@pytest.mark.skipif(not shutil.which("dciodvfy"), reason="dicom3tools is not installed")
@pytest.mark.parametrize(
    "header", [HEADER, UNFIT, Header(b"<ismrmrdHeader/>")], ids=["full", "unfit", "bare"]
)
@pytest.mark.parametrize(
    "options", [{}, {"grid": SLAB}, {"axes": np.zeros((3, 3))}], ids=["2D", "3D", "unoriented"]
)
def test_dciodvfy_finds_no_error(tmp_path, header, options):
    save(Outputs(tmp_path / "out"), [moved_image(**options), Notice("a\\b\n±")], header=header)
    checked = subprocess.run(
        ["dciodvfy", tmp_path / "out/corrected_0001.dcm"], capture_output=True, errors="replace"
    )
    assert checked.returncode == 0 and "Error" not in checked.stderr, checked.stderr
