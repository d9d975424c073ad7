"""Undoing the decay along the echo train."""

from collections.abc import Iterator
from dataclasses import replace

from mocostream.core.blades.echoes import DecayFit
from mocostream.gadgets.base import Gadget
from mocostream.gadgets.messages import Message, Shot


class EqualiseEchoes(Gadget):
    """Divide out the signal's exponential decay across each blade, which would mimic rotation.

    It is measured from the blades themselves. `refine_poses` fits what remains line by line, which
    covers other echo orders. Shots that are not blades pass unchanged.
    """

    precedes = ("poses", "combined blades", "images")

    def __call__(self, stream: Iterator[Message]) -> Iterator[Message]:
        fit = DecayFit()
        for message in stream:
            if isinstance(message, Shot) and message.blade is not None:
                gains = fit.add(message.data, message.measured, message.noise)
                message = replace(message, data=message.data * (1 / gains[:, None]))
            yield message
