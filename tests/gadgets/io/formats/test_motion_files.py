import csv

import numpy as np
import pytest

from mocostream.core.errors import Refusal
from mocostream.core.grid import Grid
from mocostream.gadgets.io.outputs import Outputs
from mocostream.gadgets.messages import Key
from support.finished_images import PLANE, finished_image, moved_image, save


def test_poses_are_listed_in_key_order_in_mm_and_degrees(tmp_path):
    images = [moved_image(Key(repetition=2)), moved_image(Key(slice=1), shots=2), finished_image()]
    save(Outputs(motion=tmp_path / "m.csv"), images)
    rows = list(csv.DictReader((tmp_path / "m.csv").read_text().splitlines()))
    assert [row["repetition"] + row["slice"] + row["shot"] for row in rows] == [
        "010",
        "011",
        "200",
        "201",
        "202",
    ]
    last = [float(rows[-1][name]) for name in ("shift_x_mm", "shift_y_mm", "rotation_deg", "weight")]
    assert last == [3, -1, 4, 0.25]


def test_fields_are_dense_or_rigid_or_unknown(tmp_path):
    dense = np.random.default_rng(0).standard_normal((2, 2, *PLANE.shape), np.float32)
    images = [moved_image(Key(slice=2), shots=2, fields=dense), moved_image(), finished_image(Key(slice=1))]
    save(Outputs(fields=tmp_path / "f.npy"), images)
    fields = np.load(tmp_path / "f.npy")
    assert fields.shape == (3, 3, 2, 11, 16) and fields.dtype == np.float32
    np.testing.assert_array_equal(fields[2, :2], dense)
    assert np.isnan(fields[1]).all() and np.isnan(fields[2, 2]).all()
    angle = np.radians(4)
    np.testing.assert_allclose(fields[0, 2, :, 5, 8], [3, -1], atol=1e-6)
    np.testing.assert_allclose(
        fields[0, 2, :, 5, 13], [3 + 10 * np.cos(angle) - 10, -1 + 10 * np.sin(angle)], 1e-5
    )


def test_fields_that_do_not_fit_leave_no_file_at_all(tmp_path):
    images = [moved_image(), moved_image(Key(encoding=1), grid=Grid((4, 4), (8, 8)))]
    with pytest.raises(Refusal, match=r"f\.npy: .*differ in size"):
        save(Outputs(tmp_path / "out.h5", fields=tmp_path / "f.npy"), images)
    assert not list(tmp_path.iterdir())
