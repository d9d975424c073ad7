"""An image as ISMRMRD stores and sends it: a fixed header, Meta XML and pixels."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from xml.etree import ElementTree

import numpy as np

from mocostream.core.errors import Refusal
from mocostream.gadgets.messages import Image, Series

IMAGE_HEAD = np.dtype(
    [
        ("version", "<u2"),
        ("data_type", "<u2"),
        ("flags", "<u8"),
        ("measurement_uid", "<u4"),
        ("matrix_size", "<u2", (3,)),
        ("field_of_view", "<f4", (3,)),
        ("channels", "<u2"),
        ("position", "<f4", (3,)),
        ("read_dir", "<f4", (3,)),
        ("phase_dir", "<f4", (3,)),
        ("slice_dir", "<f4", (3,)),
        ("patient_table_position", "<f4", (3,)),
        ("average", "<u2"),
        ("slice", "<u2"),
        ("contrast", "<u2"),
        ("phase", "<u2"),
        ("repetition", "<u2"),
        ("set", "<u2"),
        ("acquisition_time_stamp", "<u4"),
        ("physiology_time_stamp", "<u4", (3,)),
        ("image_type", "<u2"),
        ("image_index", "<u2"),
        ("image_series_index", "<u2"),
        ("user_int", "<i4", (8,)),
        ("user_float", "<f4", (8,)),
        ("attribute_string_len", "<u4"),
    ]
)
PIXEL_TYPES = dict(enumerate(map(np.dtype, ["<u2", "<i2", "<u4", "<i4", "<f4", "<f8", "<c8", "<c16"]), 1))
MAGNITUDE, COMPLEX = 1, 5
FROM_READOUT = (
    "measurement_uid",
    "position",
    "read_dir",
    "phase_dir",
    "slice_dir",
    "patient_table_position",
    "acquisition_time_stamp",
    "physiology_time_stamp",
)
SERIES_NAMES = {
    Series.CORRECTED: "MOCO",
    Series.UNCORRECTED: "UNCORRECTED",
    Series.PREVIEW: "PREVIEW",
    Series.STATES: "MOCO_STATES",
}
NOT_IN_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")
ENTITIES = str.maketrans({"&": "&amp;", "<": "&lt;", ">": "&gt;"})

Meta = Mapping[str, str | Sequence[str]]


@dataclass(frozen=True, eq=False)
class ImageRecord:
    head: np.ndarray
    """This is a 0-dimensional `IMAGE_HEAD`."""
    meta: bytes
    """This is Meta XML, without a final NUL."""
    pixels: np.ndarray
    """They are (channel, z, y, x)."""


def meta_xml(meta: Meta) -> bytes:
    def element(tag: str, text: str) -> str:
        return f"<{tag}>{NOT_IN_XML.sub('?', text).translate(ENTITIES)}</{tag}>"

    entries = (
        element("name", name)
        + "".join(element("value", value) for value in ([values] if isinstance(values, str) else values))
        for name, values in meta.items()
    )
    xml = "".join(["<ismrmrdMeta>", *(f"<meta>{entry}</meta>" for entry in entries), "</ismrmrdMeta>"])
    return xml.encode("ascii", "xmlcharrefreplace")


def parse_meta(xml: bytes) -> dict[str, list[str]]:
    try:
        entries = ElementTree.fromstring(xml).findall("meta") if xml else []
    except (ElementTree.ParseError, LookupError, ValueError) as error:
        raise Refusal(f"an image's attributes are not well-formed XML: {error}") from error
    return {
        entry.findtext("name", ""): [value.text or "" for value in entry.findall("value")]
        for entry in entries
    }


def series_description(image: Image) -> str:
    """Give a few words for the image's series, which claim no correction that was not made."""
    declined = image.attributes.get("MotionCorrected") == "false"
    name = "NO_MOCO" if declined and image.series == Series.CORRECTED else SERIES_NAMES[image.series]
    return f"{name}_WARNING" if image.warnings else name


def image_comments(image: Image) -> str:
    """Give the warnings, then the verdict."""
    verdict = [image.verdict.text] if image.verdict else []
    return "; ".join([*(f"warning: {text}" for text in image.warnings), *verdict])


def image_meta(image: Image) -> Meta:
    head, description = image.view.head, series_description(image)
    meta = {
        "DataRole": "Image",
        "ImageProcessingHistory": "MOCOSTREAM",
        "SequenceDescriptionAdditional": description,
        "SeriesDescriptionAdditional": description,
        "ImageComments": image_comments(image),
        "ImageComment": image_comments(image),  # FIRE's spelling
        "Keep_image_geometry": "1",
        "ImageRowDir": [f"{value:.8f}" for value in head["read_dir"]],
        "ImageColumnDir": [f"{value:.8f}" for value in head["phase_dir"]],
        "mocostream_encoding": str(image.key.encoding),
        "mocostream_warnings": image.warnings,
    }
    if image.verdict:
        meta["mocostream_verdict"] = image.verdict.level
        meta["mocostream_motion_mm"] = f"{image.verdict.motion_mm:.3f}"
    return {name: value for name, value in (meta | dict(image.attributes)).items() if value}


def image_record(image: Image, index: int, extra: Meta | None = None) -> ImageRecord:
    """`index` numbers the images of a series from 1. The record's pixel type is that of `image.pixels`."""
    grid = image.view.output
    pixels = image.pixels.reshape(1, -1, *grid.shape[-2:])
    meta = meta_xml({**image_meta(image), **(extra or {})})
    head = np.zeros((), IMAGE_HEAD)
    for name in FROM_READOUT:
        head[name] = image.view.head[name]
    for name in ("slice", "contrast", "phase", "repetition", "set"):
        head[name] = getattr(image.key, name)
    head["version"] = head["channels"] = 1
    head["data_type"] = next(code for code, dtype in PIXEL_TYPES.items() if dtype == pixels.dtype)
    head["matrix_size"] = pixels.shape[:0:-1]
    head["field_of_view"] = (*grid.fov_mm[::-1], image.view.thickness_mm)[:3]
    head["image_type"] = COMPLEX if np.iscomplexobj(pixels) else MAGNITUDE
    head["image_index"] = index % 2**16
    head["image_series_index"] = image.series
    head["attribute_string_len"] = len(meta)
    return ImageRecord(head, meta, pixels)
