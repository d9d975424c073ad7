import json

import nibabel
import numpy as np
import pytest

from mocostream.core.grid import Grid
from mocostream.gadgets.io.outputs import Outputs
from mocostream.gadgets.messages import Key, Notice, Series
from support.finished_images import OBLIQUE, finished_image, save, tissue


def slices(offsets, **options):
    key = options.pop("key", Key())
    return [finished_image(key._replace(slice=n), offset_mm=mm, **options) for n, mm in enumerate(offsets)]


def checked_shape(path):
    """Every voxel must hold the tissue that lies where either of the file's affines puts it."""
    volume = nibabel.load(path)
    data = volume.get_fdata().reshape(*volume.shape[:3], -1)
    for affine, code in (volume.get_sform(coded=True), volume.get_qform(coded=True)):
        ras = nibabel.affines.apply_affine(affine, np.moveaxis(np.indices(data.shape[:3]), 0, -1))
        assert code == 1 and np.abs(data - tissue(ras * [-1, -1, 1])[..., None]).max() < 0.02
    return volume.shape


@pytest.mark.parametrize("hand", [1, -1])
@pytest.mark.parametrize("offsets", [[0], [0, 6, 12], [10, 0, 15, 5], [0, -3]])
def test_oblique_slices_lie_where_they_were_in_the_patient(tmp_path, offsets, hand):
    axes = OBLIQUE * [[1], [1], [hand]]
    images = slices(offsets, axes=axes) + slices(offsets, axes=axes, series=Series.UNCORRECTED)
    save(Outputs(tmp_path / "out.nii.gz"), images)
    for name in ("out.nii.gz", "out_uncorrected.nii.gz"):
        assert checked_shape(tmp_path / name) == (16, 11, len(offsets))


@pytest.mark.parametrize("hand", [1, -1])
def test_an_oblique_slab_does_too(tmp_path, hand):
    save(
        Outputs(tmp_path / "out.nii"),
        slices([3], grid=Grid((6, 5, 8), (30, 10, 8)), axes=OBLIQUE * [[1], [hand], [1]]),
    )
    assert checked_shape(tmp_path / "out.nii") == (8, 5, 6)


def test_repetitions_share_a_file_and_are_listed_with_their_warnings(tmp_path):
    images = slices([0, 5], key=Key(repetition=1)) + slices([0, 5])
    save(Outputs(tmp_path / "out.nii"), [*images, Notice("lines lost", Key(repetition=1))])
    assert checked_shape(tmp_path / "out.nii") == (16, 11, 2, 2)
    header = nibabel.load(tmp_path / "out.nii").header
    notes = json.loads(header.extensions[0].get_content())["images"]
    assert [(note["repetition"], note["slice"]) for note in notes] == [(0, 0), (0, 1), (1, 0), (1, 1)]
    assert notes[2]["mocostream_warnings"] == ["lines lost"] and b"lines lost" in header["descrip"].item()


def test_slices_that_no_affine_describes_are_split_and_force_clears_the_parts(tmp_path):
    turned = finished_image(Key(slice=9), axes=np.eye(3))
    save(Outputs(tmp_path / "out.nii"), [*slices([0, 10, 15, 20]), turned])
    names = ["out.nii", "out_corrected_stack2.nii", "out_corrected_stack3.nii"]
    assert [checked_shape(tmp_path / name)[2] for name in names] == [1, 3, 1]
    save(Outputs(tmp_path / "out.nii"), [turned], force=True)
    assert [path.name for path in tmp_path.iterdir()] == ["out.nii"]


def test_no_orientation_is_invented(tmp_path):
    summary = save(Outputs(tmp_path / "out.nii"), slices([0, 0, 0], axes=np.zeros((3, 3))))
    header = nibabel.load(tmp_path / "out.nii").header
    assert header["sform_code"] == header["qform_code"] == 0 and header.get_zooms() == (2, 3, 4)
    assert header.get_data_shape() == (16, 11, 3) and "no orientation" in summary.warnings[0]
