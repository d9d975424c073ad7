"""What leaves a chain, in the form that a scanner or a Gadgetron takes."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import replace
from math import ceil, log2
from typing import Literal

import numpy as np
from pydantic import BaseModel, ConfigDict, ValidationError

from mocostream.chains.description import unknown
from mocostream.core.errors import Refusal
from mocostream.gadgets.io.image_record import Meta, image_record
from mocostream.gadgets.io.wire import WireMessage
from mocostream.gadgets.messages import EndOfImage, Header, Image, Message, Motion, Notice, Series
from mocostream.tools.live.link import warning
from mocostream.tools.live.numbering import ImageNumbers
from mocostream.tools.live.pose_lines import PoseLines, poses

PREFIX = "output."
SUPERSEDES = "mocostream_supersedes"
"""This attribute marks an image that takes the place of an earlier one with its series and number."""
HEADROOM = 4
"""Later images may be this many times brighter than the first before they need a slope."""


class Output(BaseModel):
    """The connection's settings are given like those of a gadget named `output`."""

    model_config = ConfigDict(frozen=True)

    pixels: Literal["auto", "float32", "int16", "uint16", "complex64"] = "auto"
    """With "auto", images are float32, or complex64 where the chain gives that."""
    poses: bool = False


def split_output(overrides: Sequence[str]) -> tuple[Output, list[str]]:
    """Give the output's settings, and the overrides that are left for the chain."""
    values, others = {}, []
    for override in overrides:
        name, _, value = (part.strip() for part in override.partition("="))
        if not name.startswith(PREFIX):
            others.append(override)
        elif (name := name.removeprefix(PREFIX)) in Output.model_fields:
            values[name] = value
        else:
            raise Refusal(unknown("output parameter", name, Output.model_fields))
    try:
        return Output.model_validate(values), others
    except ValidationError as error:
        fault = error.errors()[0]
        raise Refusal(f"{PREFIX}{fault['loc'][0]}: {fault['msg']}") from error


class IntegerScale:
    """A whole scan has one scale, which must be chosen when its first image leaves."""

    def __init__(self, header: Header) -> None:
        path = "userParameters/userParameterLong[name='BitsStored']/value"
        bits = int(stated) if (stated := header.text(path)) in map(str, range(8, 17)) else 12
        self._bits, self._factor = bits, 0.0

    def __call__(self, pixels: np.ndarray, dtype: str) -> tuple[np.ndarray, Meta]:
        """An image too bright for that scale is not clipped: it is halved until it fits, and says so."""
        top, peak = min(2**self._bits - 1, np.iinfo(dtype).max), float(pixels.max())
        if peak > 0 and not self._factor:
            self._factor = top / HEADROOM / peak
        slope = 2 ** ceil(log2(max(1, peak * self._factor / top)))
        stored = np.rint(pixels * np.float64(self._factor / slope)).astype(dtype)
        width = max(2, slope * int(np.percentile(stored, 99.5)))
        meta = {"WindowCenter": width // 2, "WindowWidth": width, "mocostream_scale": self._factor}
        if slope > 1:
            meta |= {"RescaleSlope": slope, "RescaleIntercept": 0}
        return stored, {name: str(value) for name, value in meta.items()}


def for_client(stream: Iterator[Message], header: Header, output: Output) -> Iterator[WireMessage]:
    scale, numbers, pose_lines = IntegerScale(header), ImageNumbers(header), PoseLines()
    sent = set[tuple[Series, int]]()
    for message in stream:
        if isinstance(message, Notice):
            yield warning(message)
        elif isinstance(message, Motion | EndOfImage) and output.poses:
            yield from pose_lines(message)
        elif isinstance(message, Image):
            pixels, meta = _converted(message.pixels, output.pixels, scale)
            if output.poses and message.motion:
                meta = {**meta, "mocostream_poses": json.dumps(poses(message.motion))}
            if (message.series, number := numbers(message)) in sent:
                meta = {**meta, SUPERSEDES: "true"}
            sent.add((message.series, number))
            yield image_record(replace(message, pixels=pixels), number, meta)
    if not sent:
        raise Refusal("the scan gave no image")


def _converted(pixels: np.ndarray, dtype: str, scale: IntegerScale) -> tuple[np.ndarray, Meta]:
    if dtype == "complex64" or (dtype == "auto" and np.iscomplexobj(pixels)):
        return pixels.astype(np.complex64, copy=False), {}
    magnitude = np.abs(pixels) if np.iscomplexobj(pixels) else pixels
    return scale(magnitude, dtype) if dtype.endswith("int16") else (magnitude.astype("f4", copy=False), {})


def with_warnings_in_images(stream: Iterator[Message]) -> Iterator[Message]:
    """Put each warning into a corrected image, for a Gadgetron, which passes on no text.

    If no such image follows a warning, the last one is sent again at the end.
    """
    notices, told, last = dict[Notice, None](), set[Notice](), None
    for message in stream:
        if isinstance(message, Notice):
            notices[Notice(message.text, message.key)] = None
            continue
        if isinstance(message, Image) and message.series == Series.CORRECTED:
            own = [notice.text for notice in notices if notice.key in (None, message.key)]
            message = last = _warned(message, own)
            told |= {Notice(text, key) for text in last.warnings for key in (None, last.key)}
        yield message
    if last and (texts := [str(notice) for notice in notices if notice not in told]):
        yield _warned(last, texts)


def _warned(image: Image, texts: list[str]) -> Image:
    return replace(image, warnings=tuple(dict.fromkeys([*image.warnings, *texts])))
