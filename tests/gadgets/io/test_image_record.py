import ismrmrd
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mocostream.core.grid import Grid
from mocostream.gadgets.io import wire
from mocostream.gadgets.io.image_record import image_record, meta_xml, parse_meta, series_description
from mocostream.gadgets.messages import Key, Series
from support.finished_images import CENTRE, OBLIQUE, finished_image, moved_image


def as_ismrmrd(image, index=1):
    return ismrmrd.Image.from_bytes(wire.encode(image_record(image, index))[2:])


def test_ismrmrd_reads_geometry_counters_and_attributes():
    key = Key(repetition=1, set=2, contrast=3, phase=4, slice=5)
    image = moved_image(key, series=Series.UNCORRECTED, warnings=("a < b",), attributes={"more": "1"})
    read = as_ismrmrd(image, 7)
    assert np.array_equal(read.data[0, 0], image.pixels)
    assert (read.repetition, read.set, read.contrast, read.phase, read.slice) == (1, 2, 3, 4, 5)
    assert (read.image_series_index, read.image_index, read.image_type) == (1, 7, ismrmrd.IMTYPE_MAGNITUDE)
    assert list(read.field_of_view) == [32, 33, 4]
    assert np.allclose([read.read_dir, read.phase_dir, read.slice_dir, read.position], [*OBLIQUE, CENTRE])
    assert np.allclose(np.array(read.meta["ImageColumnDir"], float), OBLIQUE[1])
    assert read.meta["ImageComments"] == "warning: a < b; This image is corrected."
    assert (read.meta["more"], read.meta["mocostream_verdict"]) == ("1", "corrected")


def test_a_volume_keeps_its_axes():
    read = as_ismrmrd(finished_image(grid=Grid((2, 3, 4), (10, 20, 30))))
    assert read.data.shape == (1, 2, 3, 4) and list(read.field_of_view) == [30, 20, 10]


@pytest.mark.parametrize(
    ("others", "description"),
    [
        ({}, "MOCO"),
        ({"attributes": {"MotionCorrected": "false"}}, "NO_MOCO"),
        ({"warnings": ("x",)}, "MOCO_WARNING"),
    ],
)
def test_the_description_claims_no_more_than_was_done(others, description):
    assert series_description(moved_image(**others)) == description


@settings(max_examples=50, deadline=None, derandomize=True)
@given(st.text(st.characters(exclude_characters="\r")))
def test_any_text_stays_text(text):
    (read,) = parse_meta(meta_xml({"name": text}))["name"]
    assert all(
        got == sent or (got == "?" and not sent.isprintable()) for got, sent in zip(read, text, strict=True)
    )
