"""The gadget that finds breathing and heartbeat in a continuous scan."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

from mocostream.core.errors import Refusal
from mocostream.core.motion.gating.centre import Centre
from mocostream.core.motion.gating.model import GatedMotion
from mocostream.core.motion.gating.sources import BreathingSource, HeartbeatSource, Sources
from mocostream.core.shots import ShotKind, Timing
from mocostream.gadgets.base import Gadget
from mocostream.gadgets.messages import EndOfImage, Message, Motion, Notice, Shot, Status

FIRST_S, GROWTH = 10.0, 1.25
"""The first estimate waits for two breaths. All later ones together cost five times as much as the last."""


class Gate(Gadget):
    """Find the breathing, and if wanted the heartbeat, of a radial or Cartesian scan that runs on.

    The signals are found after 10 s, again whenever the scan has grown by a quarter, and at its end.
    End-expiration is the end at which the signal dwells, and becomes the reference. The approach to
    steady state counts for less.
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
        due_s, has_warned = FIRST_S, False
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
                motion = self._motion(sources, shot, len(centres))
                yield from (Notice(note, shot.key) for note in sources.notes)
                yield replace(motion, status=Status.FINAL)
            yield message
            if (
                isinstance(message, Shot)
                and (taken_s := shot.timing.seconds.max() - timings[0].start_s) >= due_s
            ):
                due_s, sources = GROWTH * taken_s, Sources(centres, timings, shot.noise, is_radial)
                with suppress(Refusal):  # A source that was asked for may yet come.
                    yield self._motion(sources, shot, len(centres))
                if self.breathing != "none" and not (sources.offered or has_warned):
                    has_warned = True
                    yield Notice(f"the first {taken_s:.0f} s offer no breathing signal", shot.key)

    def _motion(self, sources: Sources, last: Shot, shots: int) -> Motion:
        gating = sources.with_breathing(sources.gating, self.breathing, self.invert)
        model = GatedMotion.at_first(last.view.grid, sources.with_heartbeat(gating, self.heartbeat), last.k)
        return replace(Motion.none(last.key, shots), model=model)
