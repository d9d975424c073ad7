"""Pairing the readouts of a scan with the ADC events of a sequence, which must be the one that it ran."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from mocostream.core.errors import Refusal
from mocostream.gadgets.io.inputs.sequence import Sequence
from mocostream.gadgets.messages import Readouts
from mocostream.gadgets.mrd.records import TICK_S, Flag

CLOCK_TOLERANCE = 0.02
"""Measured scans took up to 0.4% longer than their sequences."""


class Mismatch(Refusal):
    def __init__(self, cause: str) -> None:
        super().__init__(f"the sequence is not the one that this scan ran: {cause}")


class Paired(NamedTuple):
    event: int | None
    """A noise scan that the scanner made by itself belongs to no ADC event."""
    head: np.ndarray
    data: np.ndarray
    """The samples are (coil, sample)."""


def paired(runs: Iterator[Readouts], sequence: Sequence) -> Iterator[Paired]:
    """Follow the sequence's order. The pieces into which a scanner splits a long ADC event are joined."""
    events, event = len(sequence.k), 0
    pieces: list[np.ndarray] = []
    noise: list[Paired] = []

    def placed_noise(measurement: int) -> Iterator[Paired]:
        nonlocal event
        for _, head, data in noise:
            own = event < events and sequence.noise[event] and head["measurement_uid"] == measurement
            own = own and data.shape[1] == len(sequence.k[event])
            yield Paired(event if own else None, head, data)
            event += int(own)
        noise.clear()

    measurement = 0
    for head, data in (readout for run in runs for readout in zip(run.heads, run.data, strict=True)):
        measurement = head["measurement_uid"]
        if int(head["flags"]) & Flag.NOISE:
            noise.append(Paired(None, head, data))
            continue
        yield from placed_noise(measurement)
        if event == events:
            raise Mismatch(f"there are more readouts than its {events} ADC events")
        pieces.append(data)
        wanted, samples = len(sequence.k[event]), data.shape[1]
        if not samples or wanted % samples or data.shape != pieces[0].shape:
            raise Mismatch(f"its ADC event {event + 1} takes {wanted} samples, and the readout has {samples}")
        if len(pieces) * samples == wanted:
            yield Paired(event, head, np.concatenate(pieces, 1))
            event, pieces = event + 1, []
    yield from placed_noise(measurement)
    if event < events:
        raise Mismatch(f"the readouts end after {event} of its {events} ADC events")


def check_echoes(energies: np.ndarray, cycles: np.ndarray) -> None:
    """Readouts that pass k = 0 must be the strong ones; each comes within `cycles` per field of view."""
    central, outer = cycles < cycles.min() + 1.5, cycles > cycles.min() + 4
    if np.count_nonzero(outer) > 3:
        tamed = np.minimum(np.nan_to_num(energies), np.sort(np.nan_to_num(energies))[-3])  # against spikes
        if tamed[central].mean() < 0.5 * tamed[outer].mean():
            raise Mismatch("the readouts that it puts at the centre of k-space are weaker than the others")


def check_duration(stamps: np.ndarray, sequence: Sequence) -> None:
    """Compare the Siemens time stamps of the ADC events, which start over at midnight."""
    taken, planned = (stamps[-1] - stamps[0]) * TICK_S % 86400, sequence.start_s[-1] - sequence.start_s[0]
    if sequence.timed and taken and abs(taken - planned) > CLOCK_TOLERANCE * planned + 0.05:
        raise Mismatch(f"its readouts span {planned:.2f} s, and the scan's {taken:.2f} s")
