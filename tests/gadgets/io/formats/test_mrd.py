import h5py
import ismrmrd
import numpy as np

from mocostream.core.grid import Grid
from mocostream.gadgets.io import spool
from mocostream.gadgets.io.outputs import Outputs
from mocostream.gadgets.messages import Key, Notice, Series
from support.finished_images import HEADER, OBLIQUE, finished_image, moved_image, save


def test_the_reference_library_finds_the_images_in_key_order(tmp_path, monkeypatch):
    monkeypatch.setattr(spool, "MEMORY_BYTES", 100)
    keys = [Key(repetition=1), Key(slice=2), Key(), Key(contrast=1, slice=1)]
    images = {key: moved_image(key, offset_mm=5.0 * n, attributes={"A": "<b>"}) for n, key in enumerate(keys)}
    save(Outputs(tmp_path / "out.h5"), [*images.values(), finished_image(series=Series.UNCORRECTED)])
    with ismrmrd.Dataset(str(tmp_path / "out.h5"), mode="r") as file:
        assert file.read_xml_header() == HEADER.xml
        assert file.number_of_images("image_0") == 4 and file.read_image("image_1", 0).image_series_index == 1
        for index, key in enumerate(sorted(keys)):
            found = file.read_image("image_0", index)
            assert (found.slice, found.contrast, found.repetition) == (
                key.slice,
                key.contrast,
                key.repetition,
            )
            np.testing.assert_array_equal(found.data[0, 0], images[key].pixels)
            np.testing.assert_array_equal(found.position, images[key].view.head["position"])
            np.testing.assert_allclose(found.read_dir, OBLIQUE[0], atol=1e-6)
            assert tuple(found.field_of_view) == (32, 33, 4) and found.meta["A"] == "<b>"


def test_a_warning_that_comes_late_still_reaches_its_images(tmp_path):
    images = [finished_image(Key(slice=n)) for n in range(2)]
    save(Outputs(tmp_path / "out.h5"), [*images, Notice("aborted"), Notice("lines lost", Key(slice=1))])
    with ismrmrd.Dataset(str(tmp_path / "out.h5"), mode="r") as file:
        comments = [file.read_image("image_0", n).meta["ImageComments"] for n in range(2)]
    assert comments == ["warning: aborted", "warning: aborted; warning: lines lost"]


def test_images_of_another_size_get_a_series_of_their_own(tmp_path):
    volume = finished_image(Key(encoding=1), grid=Grid((3, 4, 5), (9, 8, 7)))
    save(Outputs(tmp_path / "out.h5"), [volume, finished_image()])
    with h5py.File(tmp_path / "out.h5") as file:
        assert file["dataset/image_0/data"].shape == (1, 1, 1, 11, 16)
        np.testing.assert_array_equal(file["dataset/image_100/data"][0, 0], volume.pixels)
        assert file["dataset/image_100/header"][0]["image_series_index"] == 100
