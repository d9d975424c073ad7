"""The decay of the signal along an echo train, which weighs a blade's lines unequally."""

from functools import lru_cache

import numpy as np

from mocostream.core.arrays import Array, energy, namespace, to_host
from mocostream.core.batching import in_batch
from mocostream.core.shots import Timing

LEAST_SPREAD = 0.05
"""This ridge holds the rate near 0 in a centric order, where the lines at +k and -k say nothing about it."""
CONTRAST_TOLERANCE = 0.4
"""Tissues differ visibly once the signal has changed by this many e-foldings since the echo time."""
LEAST_WEIGHT = 0.02
LEAST_ASYMMETRY = 0.1
"""With less of the echo times' variance between +k and -k, the rate would creep up from blade to blade."""


def echo_positions(timing: Timing) -> tuple[float, ...]:
    """Give each line's place in the train, counted from the central line's, as a share of the train.

    Lines that were not measured lie between their neighbours. Without an order, the lines count as linear.
    """
    ranks = timing.order.argsort(kind="stable").argsort()
    return _positions(tuple(np.where(timing.order >= 0, ranks, -1).tolist()))


@lru_cache(64)
def _positions(order: tuple[int, ...]) -> tuple[float, ...]:
    lines, taken = np.arange(len(order)), np.flatnonzero(np.array(order) >= 0)
    ranks = np.interp(lines, taken, np.take(order, taken)) if len(taken) > 1 else lines
    return tuple(((ranks - ranks[len(lines) // 2]) / (np.ptp(ranks) + 1)).tolist())


@lru_cache(64)
def decay_terms(echoes: tuple[float, ...]) -> np.ndarray:
    """Give (term, line 0, 1, ...) the ways in which tissues depart from the common decay, in a real blade.

    The lines at +k and -k count together there, so in a linear order only a parabola is left of any decay.
    Other orders need a second term.
    """
    lines, times = np.arange((len(echoes) + 1) // 2), np.array(echoes)
    pairs = times[len(times) // 2 + np.stack([lines, -lines])]
    decay = np.average(np.expm1(-2 * pairs), 0, (1 + (4 * pairs) ** 2) ** -2)
    parabola = (lines / len(lines)) ** 2
    rest = decay - parabola * (decay @ parabola) / (parabola @ parabola + 1e-9)
    return np.array([parabola, rest / abs(rest).max()] if abs(rest).max() > 0.05 else [parabola], np.float32)


def _line_powers(data: Array, measured: Array) -> tuple[np.ndarray, np.ndarray]:
    """Give each line's energy away from its centre, and its count of samples that also have their -k."""
    xp, (lines, samples) = namespace(data), data.shape[-2:]
    first, middle, near = 1 - lines % 2, samples // 2, (lines + 1) // 2
    far = min(max(samples // 4, lines), samples - 1 - middle)
    paired = measured[..., first:, middle - far : middle + far + 1]
    paired = paired * paired[..., ::-1, ::-1] * xp.asarray(abs(np.arange(-far, far + 1)) >= near)
    power = energy(data[..., first:, middle - far : middle + far + 1], -3) * paired
    power, count = to_host(xp.stack([power, paired]).sum(-1)).astype(float)
    return power, count


class DecayFit:
    """This fits one exponential in the time of the echoes to all the blades so far.

    Away from the centre of k-space, an object gives the lines at +k and -k the same energy: exactly
    if it is real, and on average if not. The centre is left out because any smooth phase moves it.
    """

    def __init__(self) -> None:
        self._moment, self._spread = 0.0, LEAST_SPREAD

    def add(
        self, data: Array, measured: Array, noise: float, timing: Timing
    ) -> tuple[np.ndarray, np.ndarray]:
        """Take a blade's (channel, line, sample) k-space, and give the gain and the weight of each line.

        The gains are 1 at the centre. A line weighs less if its mirror image, which tells the same of a real
        object, was taken nearer to the echo time.
        """
        times = np.array(echo_positions(timing))
        power, count = in_batch(_line_powers, data, measured)
        signal = power - len(data) * noise**2 * count
        clear = (signal > 0.2 * power) & (signal > 0.2 * power)[::-1]
        if clear.any():
            paired = times[-len(power) :][clear]
            offsets = (paired - paired[::-1]) / 2
            if offsets @ offsets > LEAST_ASYMMETRY * len(paired) * paired.var():
                self._moment += offsets @ np.log(signal[clear]) / 2
                self._spread += offsets @ offsets
        exponents = times * self._moment / self._spread
        squares = (exponents / CONTRAST_TOLERANCE) ** 2
        mirrored = squares[(2 * (len(times) // 2) - np.arange(len(times))).clip(max=len(times) - 1)]
        weights = np.exp(-(squares - 1.3 * mirrored).clip(0)).clip(LEAST_WEIGHT)
        return np.exp(exponents).astype(np.float32), weights.astype(np.float32)
