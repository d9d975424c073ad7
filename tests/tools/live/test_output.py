import json
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from mocostream.core.errors import Refusal
from mocostream.gadgets.io.image_record import parse_meta
from mocostream.gadgets.messages import Header, Key, Notice, Series
from mocostream.tools.live.output import Output, for_client, with_warnings_in_images
from support.finished_images import HEADER, finished_image, moved_image


def sent(messages, header=HEADER, **output):
    return list(for_client(iter(messages), header, Output(**output)))


@pytest.mark.parametrize("unit", [1e-12, 1, 1e12])
@pytest.mark.parametrize(
    ("dtype", "bits", "top"), [("int16", "", 4095), ("int16", 16, 32767), ("uint16", 16, 65535)]
)
def test_integer_images_share_one_scale_and_are_never_clipped(unit, dtype, bits, top):
    parameter = f"<userParameterLong><name>BitsStored</name><value>{bits}</value></userParameterLong>"
    header = Header(f"<ismrmrdHeader><userParameters>{parameter}</userParameters></ismrmrdHeader>".encode())
    image = finished_image()
    images = [replace(image, pixels=image.pixels * np.float32(unit * gain)) for gain in (0, 1, 3, 50)]
    records = sent(images, header, pixels=dtype)
    scale = float(parse_meta(records[1].meta)["mocostream_scale"][0])
    slopes = [int(parse_meta(record.meta).get("RescaleSlope", [1])[0]) for record in records]
    assert slopes == [1, 1, 1, 16] and records[1].pixels.max() == round(top / 4)
    for image, record, slope in zip(images, records, slopes, strict=True):
        assert record.pixels.dtype == dtype and record.pixels.max() <= top
        assert np.allclose(record.pixels[0, 0], image.pixels * scale / slope, atol=0.51, rtol=0)
        assert {"WindowCenter", "WindowWidth", "DataRole", "Keep_image_geometry"} <= set(
            parse_meta(record.meta)
        )


def test_each_series_is_numbered_from_one():
    series = [Series.PREVIEW, Series.PREVIEW, Series.CORRECTED]
    assert [record.head["image_index"] for record in sent(finished_image(series=s) for s in series)] == [
        1,
        2,
        1,
    ]


def limited(**counts):
    limits = "".join(f"<{name}><maximum>{count - 1}</maximum></{name}>" for name, count in counts.items())
    return Header(f"<h><encoding><encodingLimits>{limits}</encodingLimits></encoding></h>".encode())


KEYS = sorted(Key(repetition=r, contrast=c, slice=s) for r in range(2) for c in range(2) for s in range(3))


@given(st.permutations(KEYS))
def test_numbers_are_those_of_a_file_in_whichever_order_images_are_finished(keys):
    records = sent(map(finished_image, keys), limited(repetition=2, contrast=2, slice=3))
    assert [record.head["image_index"] for record in records] == [KEYS.index(key) + 1 for key in keys]


@given(st.permutations(KEYS))
def test_numbers_differ_also_under_a_header_that_promises_one_image(keys):
    assert len({int(record.head["image_index"]) for record in sent(map(finished_image, keys))}) == len(keys)


def test_an_image_that_is_sent_again_keeps_its_number_and_says_that_it_supersedes():
    records = sent(finished_image(Key(slice=number)) for number in (1, 0, 1))
    assert [record.head["image_index"] for record in records] == [2, 1, 2]
    assert ["mocostream_supersedes" in parse_meta(record.meta) for record in records] == [False, False, True]


@pytest.mark.parametrize("pixels", ["auto", "complex64", "float32", "uint16"])
def test_a_complex_image_keeps_its_phase_or_gives_its_magnitude(pixels):
    magnitude = finished_image().pixels
    image = finished_image(pixels=(magnitude * np.exp(2j)).astype(np.complex64))
    (record,) = sent([image], pixels=pixels)
    scale = float(parse_meta(record.meta).get("mocostream_scale", [1])[0])
    expected = image.pixels if pixels in ("auto", "complex64") else magnitude
    assert np.allclose(record.pixels[0, 0] / scale, expected, rtol=2e-3)


@given(st.lists(st.tuples(st.booleans(), st.sampled_from([None, Key(), Key(slice=1), Key(slice=2)]))))
def test_inside_gadgetron_each_warning_is_in_an_image_wherever_it_comes(events):
    stream = [finished_image()] + [
        finished_image(key) if is_image else Notice(f"warning {number}.", key)
        for number, (is_image, key) in enumerate(events)
    ]
    images = list(with_warnings_in_images(iter(stream)))
    for notice in (message for message in stream if isinstance(message, Notice)):
        assert any(
            str(notice) in image.warnings or (notice.text in image.warnings and notice.key == image.key)
            for image in images
        )
    assert len(images) <= 2 + sum(is_image for is_image, _ in events)


def test_each_pose_is_sent_once_as_it_is_found_and_the_image_has_the_final_ones():
    images = [moved_image(Key(slice=4), shots=shots) for shots in (1, 2, 2, 3)]
    messages = [*(image.motion for image in images), images[-1]]
    *lines, record = sent(messages, poses=True)
    poses = [json.loads(str(line).removeprefix("INFO: pose ")) for line in lines]
    assert [(pose["slice"], pose["shot"], pose["rotation_deg"]) for pose in poses] == [
        (4, 0, 0),
        (4, 1, 2),
        (4, 2, 4),
    ]
    assert json.loads(parse_meta(record.meta)["mocostream_poses"][0])[2]["shift_x_mm"] == 3
    assert len(sent(messages)) == 1


def test_the_head_pose_of_a_stack_is_sent_once_a_repetition():
    head_poses = np.arange(3)[:, None] * [1, 2, 3, *np.radians([4, 5, 6])]
    motions = [
        replace(moved_image(Key(slice=number), shots=shots).motion, head_poses=head_poses[:shots])
        for shots in (1, 3)
        for number in (2, 0)
    ]
    *lines, record = sent([*motions, replace(moved_image(), motion=motions[-1])], poses=True)
    heads = [json.loads(str(line)[10:]) for line in lines if str(line).startswith("INFO: head ")]
    assert [(head["slice"], head["shot"], head["head_z_mm"], head["head_rx_deg"]) for head in heads] == [
        (2, shot, 3 * shot, 4 * shot) for shot in range(3)
    ]
    assert json.loads(parse_meta(record.meta)["mocostream_poses"][0])[2]["head_rz_deg"] == 12


def test_no_image_is_an_error():
    with pytest.raises(Refusal, match="no image"):
        sent([HEADER])


def test_the_comment_is_also_under_the_name_that_fire_reads():
    (record,) = sent([finished_image(warnings=("a <coil> & more",))])
    meta = parse_meta(record.meta)
    assert meta["ImageComment"] == meta["ImageComments"] == ["warning: a <coil> & more"]
