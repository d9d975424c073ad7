"""One channel from many, blade by blade."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from mocostream.core.arrays import namespace
from mocostream.core.coils.combination import Carrier, combine, find_carrier
from mocostream.core.shots import ShotKind
from mocostream.gadgets.base import Gadget
from mocostream.gadgets.messages import Message, Motion, Shot


class CombineCoils(Gadget):
    """Combine each blade's coils, and remove its phase error and the offset of its k-space centre.

    Sensitivities come from the blade's own centre. Tissue of inverted sign or abrupt phase keeps it;
    such objects need the tracker's poses, so put this gadget after the tracker. Shots that are not
    blades pass unchanged.
    """

    gives = ("combined blades",)

    def __call__(self, stream: Iterator[Message]) -> Iterator[Message]:
        carrier, waiting, pose = None, None, np.zeros(3)
        for message in stream:
            if waiting is not None:
                if isinstance(message, Motion) and len(message.poses) > waiting.index:
                    pose = message.poses[waiting.index]
                yield _combined(waiting, carrier, pose)
                waiting = None
            if not isinstance(message, Shot) or message.blade is None:
                yield message
                continue
            if message.index == 0:
                carrier = find_carrier(message.data, message.blade)
            if carrier is None or message.index == 0:
                yield _combined(message, carrier, pose)
            else:
                waiting = message


def _combined(shot: Shot, carrier: Carrier | None, pose: np.ndarray) -> Shot:
    xp = namespace(shot.data)
    data, noise_gain, edge_trust = combine(
        shot.data, shot.colouring, shot.geometry("combine_coils"), carrier, pose
    )
    measured = shot.measured.copy()
    measured[:: max(len(measured) - 1, 1)] *= edge_trust
    noise = shot.noise * float(noise_gain)
    return replace(
        shot,
        kind=ShotKind.COMBINED_BLADE,
        data=data[None],
        measured=measured,
        noise=noise,
        colouring=xp.ones((1, 1), xp.complex64),
    )
