"""The gadget that finds breathing and heartbeat in a continuous scan."""

from collections.abc import Iterator
from dataclasses import replace

from mocostream.core.errors import Refusal
from mocostream.core.motion.gating.centre import Centre
from mocostream.core.motion.gating.model import GatedMotion
from mocostream.core.motion.gating.sources import BreathingSource, HeartbeatSource, Sources
from mocostream.core.shots import ShotKind, Timing
from mocostream.gadgets.base import Gadget
from mocostream.gadgets.messages import EndOfImage, Message, Motion, Notice, Shot


class Gate(Gadget):
    """Find the breathing, and if wanted the heartbeat, of a radial or Cartesian scan that runs on.

    The centre of k-space is read as the lines arrive. End-expiration is the end at which the signal
    dwells, and becomes the reference. The approach to steady state counts for less.
    """

    gives = ("gating",)
    precedes = ("gating", "fields", "images")
    estimates_motion = True

    breathing: BreathingSource = "auto"
    """By default navigators come first, then a belt, if they agree with the centre of k-space."""
    heartbeat: HeartbeatSource = "none"
    """With `auto`, the triggers of `physiology_time_stamp` come first, then an ECG, then the centre."""
    invert: bool = False
    """Swap the two ends of the breath, for a patient who rests with full lungs."""

    def __call__(self, stream: Iterator[Message]) -> Iterator[Message]:
        centres: list[Centre] = []
        timings: list[Timing] = []
        for message in stream:
            if isinstance(message, Shot):
                if message.kind not in (ShotKind.SPOKES, ShotKind.LINES):
                    raise Refusal(
                        f"gate needs radial spokes or Cartesian lines, not {message.kind.value}; "
                        "try the chain nonrigid or sense"
                    )
                shot, is_radial = message, message.kind is ShotKind.SPOKES
                centres.append(Centre.of(shot.view.grid, shot.k, shot.data, shot.measured, is_radial))
                timings.append(shot.timing)
            elif isinstance(message, EndOfImage) and centres:
                sources = Sources(centres, timings, shot.noise, is_radial)
                gating = sources.with_breathing(sources.gating, self.breathing, self.invert)
                gating = sources.with_heartbeat(gating, self.heartbeat)
                yield from (Notice(note, shot.key) for note in sources.notes)
                model = GatedMotion.at_first(shot.view.grid, gating, shot.k)
                yield replace(Motion.none(shot.key, len(centres)), model=model)
            yield message
