"""When and where each readout of a simulated scan is taken."""

from dataclasses import dataclass

import numpy as np

from mocostream.core.simulation.protocol import Protocol
from mocostream.core.simulation.tissues import REPETITION_MS, Preparation

PLAIN_REPETITION_MS = 300


@dataclass(frozen=True, eq=False)
class Schedule:
    start_s: np.ndarray
    """Each (slice, shot) has its first echo at this time."""
    echoes: np.ndarray
    """Each (line,) is taken by this echo of the train, counted from 0."""
    centre_echo: int
    echo_spacing_ms: float
    repetition_ms: float
    preparation: Preparation | None
    heights_mm: np.ndarray
    """The middle of each (slice,) lies this far from the centre of the stack."""

    @property
    def order(self) -> list[tuple[int, int]]:
        """These are the (slice, shot) of all shots, in the order of time."""
        return [divmod(int(index), self.start_s.shape[1]) for index in self.start_s.argsort(None)]


def schedule_of(protocol: Protocol) -> Schedule:
    """Spread the slices of a pass evenly over the repetition time.

    With tissues, the repetition time grows until the echo trains fit. In the plain model the trains shrink.
    """
    passes = [_slices_of_pass(protocol, index) for index in range(protocol.passes)]
    echoes, centre_echo = _echo_order(protocol)
    trains = len(passes[0]) * (len(echoes) + 1)
    spacing_ms, preparation = protocol.echo_spacing_ms, None
    if protocol.contrast:
        repetition_ms = max(REPETITION_MS[protocol.contrast], trains * spacing_ms)
        preparation = Preparation(protocol.contrast, repetition_ms)
    else:
        repetition_ms, spacing_ms = PLAIN_REPETITION_MS, min(spacing_ms, PLAIN_REPETITION_MS / trains)
    start = np.empty((protocol.slices, protocol.shots))
    for index, slices in enumerate(passes):
        within = np.arange(len(slices))[:, None] / len(passes[0])
        start[slices] = index * protocol.shots + np.arange(protocol.shots) + within
    heights = (np.arange(protocol.slices) - (protocol.slices - 1) / 2) * protocol.slice_spacing_mm
    return Schedule(
        start * repetition_ms / 1000, echoes, centre_echo, spacing_ms, repetition_ms, preparation, heights
    )


def _slices_of_pass(protocol: Protocol, index: int) -> np.ndarray:
    slices = np.arange(index, protocol.slices, protocol.passes)
    if protocol.slice_order == "interleaved":
        return np.concatenate([slices[::2], slices[1::2]])
    return slices[::-1] if protocol.slice_order == "descending" else slices


def _echo_order(protocol: Protocol) -> tuple[np.ndarray, int]:
    """Return the echo of each line, and that of the central line."""
    across = protocol.blade_lines if protocol.sampling == "blades" else np.arange(protocol.lines_a_shot)
    echoes, centre = np.arange(len(across)), int(np.abs(across).argmin())
    if protocol.echo_order == "centric":
        echoes = np.abs(across).argsort(kind="stable").argsort()
    elif protocol.echo_order == "shifted":
        echoes = (echoes - centre + protocol.centre_echo) % len(across)
    return echoes, int(echoes[centre])
