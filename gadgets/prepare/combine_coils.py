"""One channel from many, blade by blade."""

from collections.abc import Iterator
from dataclasses import replace
from typing import TypeGuard

import numpy as np

from mocostream.core.arrays import namespace
from mocostream.core.batching import in_batch
from mocostream.core.coils.combination import (
    ABRUPT_SHARE,
    OWN_PHASE_SHARE,
    ObjectPhase,
    abrupt_share,
    combine,
    object_phase,
)
from mocostream.core.shots import ShotKind
from mocostream.gadgets.base import Gadget
from mocostream.gadgets.messages import EndOfImage, Message, Motion, Shot


class CombineCoils(Gadget):
    """Combine each blade's coils, and remove its phase error and the offset of its k-space centre.

    Sensitivities come from the blade's own centre. Tissue of inverted sign or abrupt phase keeps it, if the
    first two blades agree on it. Such objects need the tracker's poses, so put this gadget after the
    tracker. Shots that are not blades pass unchanged.
    """

    gives = ("combined blades",)

    def __call__(self, stream: Iterator[Message]) -> Iterator[Message]:
        phase, pose = None, np.zeros(3)
        held: list[Message] = []
        for message in stream:
            held.append(message)
            if _is_blade(message) and message.index == 0 and _abrupt(message, None, pose) > ABRUPT_SHARE:
                phase = in_batch(object_phase, message.data, blade=message.geometry("combine_coils"))
            blades = list(filter(_is_blade, held))
            if phase and blades:
                # The first blade waits for the second, and that and each later one for its pose.
                newest = blades[-1]
                if isinstance(message, Motion) and len(message.poses) > newest.index:
                    pose = message.poses[newest.index]
                if not isinstance(message, EndOfImage) and (
                    newest.index == 0 or (message is newest and len(blades) < 3)
                ):
                    continue
                if blades[0].index == 0 < newest.index and not _shares(blades[1], phase, pose):
                    phase = None
            yield from (
                _combined(each, phase, pose * (each.index > 0)) if _is_blade(each) else each for each in held
            )
            held.clear()


def _is_blade(message: Message) -> TypeGuard[Shot]:
    return isinstance(message, Shot) and message.kind is ShotKind.BLADE


def _abrupt(shot: Shot, phase: ObjectPhase | None, pose: np.ndarray) -> float:
    return float(in_batch(abrupt_share, shot.data, phase, pose, blade=shot.geometry("combine_coils")))


def _shares(shot: Shot, phase: ObjectPhase, pose: np.ndarray) -> bool:
    """Tell whether a blade has the abrupt phase of the first. A diffusion-weighted one has its own."""
    return _abrupt(shot, phase, pose) <= max(_abrupt(shot, None, pose), OWN_PHASE_SHARE)


def _combined(shot: Shot, phase: ObjectPhase | None, pose: np.ndarray) -> Shot:
    xp, blade = namespace(shot.data), shot.geometry("combine_coils")
    data, measured, (noise_gain, spread) = in_batch(
        combine, shot.data, shot.measured, shot.colouring, phase, pose, blade=blade
    )
    if any(blade.offset):  # it went with the blade's phase
        blade = replace(blade, offset=(0.0, 0.0))
        shot = replace(shot, blade=blade, k=blade.k(xp))
    noise, colouring = shot.noise * float(noise_gain), xp.ones((1, 1), xp.complex64)
    return replace(
        shot,
        kind=ShotKind.COMBINED_BLADE,
        data=data,
        measured=measured,
        noise=noise,
        spread=float(spread),
        colouring=colouring,
    )
