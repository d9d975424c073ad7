"""Undoing the decay along the echo train."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from mocostream.core.arrays import namespace
from mocostream.core.blades.echoes import DecayFit
from mocostream.gadgets.base import Gadget
from mocostream.gadgets.messages import Message, Shot


class EqualiseEchoes(Gadget):
    """Divide out the signal's exponential decay along each blade's echo train, which would mimic rotation.

    It is measured from the blades themselves, in the order in which their lines came. Of two lines at +k
    and -k, the one nearer to the echo time counts for more, so that the image has that time's contrast.
    `refine_poses` fits what remains line by line. Shots that are not blades pass unchanged.
    """

    precedes = ("poses", "combined blades", "images")

    def __call__(self, stream: Iterator[Message]) -> Iterator[Message]:
        fit = DecayFit()
        for message in stream:
            if isinstance(message, Shot) and message.kind.is_blade:
                gains, weights = fit.add(message.data, message.measured, message.noise, message.timing)
                factors = namespace(message.data).asarray(np.stack([1 / gains, weights])[..., None])
                message = replace(
                    message, data=message.data * factors[0], measured=message.measured * factors[1]
                )
            yield message
