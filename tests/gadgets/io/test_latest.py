import re
from base64 import b64decode
from io import BytesIO

import numpy as np
from PIL import Image as Picture

from mocostream.chains.api import Reconstruction
from mocostream.gadgets.io.latest import Latest
from mocostream.gadgets.messages import EndOfImage, Key, Notice, Series
from support.finished_images import finished_image, moved_image


def test_an_image_that_is_made_again_replaces_the_first_with_its_warnings():
    def making(text, key):
        series = [
            finished_image(key, series=each) for each in (Series.PREVIEW, Series.PREVIEW, Series.CORRECTED)
        ]
        return [
            Notice(text, key),
            *series,
            finished_image(key._replace(phase=1), series=Series.STATES),
            EndOfImage(key),
        ]

    first, other, second = making("short", Key()), making("other", Key(slice=1)), making("whole", Key())
    latest = Latest(lambda image: image)
    for message in [*first, *other, Notice("late"), *second]:
        latest.add(message)
    assert latest.images() == [*other[1:-1], *second[1:-1]]
    assert sorted(latest.warnings()) == ["late", "slice 0: whole", "slice 1: other"]


def test_a_notebook_shows_a_few_pictures_and_text_as_text():
    keys = [Key(slice=number) for number in range(20)]
    images = [*map(moved_image, keys), *(finished_image(key, series=Series.UNCORRECTED) for key in keys)]
    page = Reconstruction(images, ["<b>lost</b>"])._repr_html_()
    pictures = [
        np.asarray(Picture.open(BytesIO(b64decode(text)))) for text in re.findall(r'base64,(.*?)"', page)
    ]
    assert len(pictures) == 12 and np.corrcoef(pictures[1].ravel(), images[0].pixels.ravel())[0, 1] > 0.99
    assert "slice 19" in page and "6 of 20" in page and "is corrected" in page and "<b>" not in page
