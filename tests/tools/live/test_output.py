import json
from dataclasses import replace

import numpy as np
import pytest

from mocostream.core.errors import Refusal
from mocostream.gadgets.io.image_record import parse_meta
from mocostream.gadgets.messages import Header, Key, Series
from mocostream.tools.live.output import Output, for_client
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


def test_no_image_is_an_error():
    with pytest.raises(Refusal, match="no image"):
        sent([HEADER])
