"""The gadget that moves radial spokes to where they were really measured."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from mocostream.core.arrays import Array, namespace, phasor, ratio, to_host
from mocostream.core.trajectories.spoke_delay import REACH, spoke_delay
from mocostream.gadgets.base import Gadget
from mocostream.gadgets.messages import EndOfImage, Message, Shot

ENOUGH_SPOKES = 256
"""Shots wait until this many spokes have come through the centre; later ones pass at once."""
FEWEST_SPOKES, LONGEST_WAIT_S = 64, 10
"""A stack of stars turns slowly, and gating should start. So after this time, fewer spokes will do."""


class CorrectGradientDelay(Gadget):
    """Find the gradient delay of radial spokes from where they cross, and correct position and phase.

    It applies to 2D scans and stacks of stars whose spokes pass through the centre, and only if a delay
    makes the crossings agree much better. Other shots pass unchanged.
    """

    precedes = ("maps", "images")

    def __call__(self, stream: Iterator[Message]) -> Iterator[Message]:
        held: list[Shot] = []
        spokes, delay, is_waiting = 0, None, True
        for message in stream:
            if isinstance(message, Shot) and not message.blade:
                held.append(message)
                if is_waiting:
                    spokes += int((~message.k[..., 2:].any((1, 2))).sum())
                    is_late = message.timing.start_s - held[0].timing.start_s >= LONGEST_WAIT_S
                    if is_waiting := spokes < (FEWEST_SPOKES if is_late else ENOUGH_SPOKES):
                        continue
                    delay = _delay(held)
            elif isinstance(message, EndOfImage) and held:
                delay = _delay(held)
            else:
                yield message
                continue
            while held:
                yield _moved(held.pop(0), *delay) if delay else held.pop(0)
            if isinstance(message, EndOfImage):
                yield message


def _steps(k: Array) -> Array:
    """Give the (line, 2) steps from one sample of a line to the next, in the plane."""
    return (k[:, -1, :2] - k[:, 0, :2]) / (k.shape[1] - 1)


def _centres(shot: Shot) -> np.ndarray | None:
    """Give the fractional index at which each spoke passes k = 0, or None if these are no such spokes."""
    k, samples = shot.k[..., :2], shot.k.shape[1]
    steps, lengths = to_host(_steps(k)), to_host((_steps(k) ** 2).sum(1))
    first, third = to_host(k[:, 0]), to_host(k[:, samples // 3])
    centres = -ratio((first * steps).sum(1), lengths)
    misses = np.hstack([first + centres[:, None] * steps, third - first - samples // 3 * steps])
    through = (misses**2).sum(1) < 0.1**2 * lengths
    return centres if (through & (centres > REACH) & (centres < samples - REACH)).all() else None


def _delay(shots: list[Shot]) -> tuple[np.ndarray, np.ndarray] | None:
    data: list[np.ndarray] = []
    steps: list[np.ndarray] = []
    centres: list[float] = []
    for shot in shots:
        crossings = _centres(shot)
        if crossings is None or shot.data.shape[2] != shots[0].data.shape[2]:
            return None
        in_plane = ~shot.k[..., 2:].any((1, 2))
        data.append(to_host(shot.data[:, in_plane]))
        steps.extend(to_host(_steps(shot.k[in_plane])))
        centres.extend(crossings[to_host(in_plane)])
    if not steps:
        return None
    directions = steps / np.linalg.norm(steps, axis=1, keepdims=True)
    return spoke_delay(np.concatenate(data, 1), directions, np.array(centres))


def _moved(shot: Shot, delay: np.ndarray, phase: np.ndarray) -> Shot:
    xp, k, steps = namespace(shot.k), shot.k.copy(), _steps(shot.k)
    k[..., :2] += (steps @ xp.asarray(delay.astype(np.float32)))[:, None]
    angles = steps @ xp.asarray(phase.astype(np.float32)) / xp.sqrt((steps**2).sum(1))
    return replace(shot, k=k, data=shot.data * phasor(-angles)[:, None])
