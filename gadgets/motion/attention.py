"""Registration with the convolutive attention network."""

from collections.abc import Iterator
from dataclasses import replace
from importlib import import_module
from pathlib import Path
from typing import Annotated

from pydantic import Field

from mocostream.gadgets.messages import Message, Shot
from mocostream.gadgets.motion._registration import Registration
from mocostream.models.registration import Method


class Attention(Registration):
    """Give the shots of a beating heart dense fields, by a U-Net that attends to the whole sequence.

    This is our variant of the published networks. It takes any number of 2D shots, once they are all there,
    and alternates with recovery.
    """

    streams = False
    is_rough = True

    matrix: Annotated[int, Field(ge=16, le=256)] = 128
    """The registered images have this many pixels along their longest side."""
    rounds: Annotated[int, Field(ge=0, le=10)] = 1
    """This many times, an image is recovered through the fields, and all shots are registered to it."""
    weights: Path | None = None
    """This file from `mocostream train csa` takes the place of the shipped weights."""

    def method(self) -> tuple[Method, Path | None]:
        return "csa", self.weights

    def __call__(self, stream: Iterator[Message]) -> Iterator[Message]:
        import_module("mocostream.models.csa")  # PyTorch loads while the scan still runs
        for message in super().__call__(stream):
            # A gadget that knew the number of shots would finish early, without these fields.
            yield replace(message, expected=None) if isinstance(message, Shot) else message
