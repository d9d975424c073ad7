"""Breathing and heartbeat over time, as curves from about 0 to 1."""

import numpy as np

SYSTOLE = 0.35
"""The heart is smallest after this share of a beat."""
COUGH_S = 1.5


def cycle_starts(rng: np.random.Generator, duration_s: float, period_s: float, scatter: float) -> np.ndarray:
    """Give the times at which cycles start, from well before 0 to after `duration_s`."""
    lengths = period_s * np.exp(scatter * rng.standard_normal(int(2 * duration_s / period_s) + 8))
    return np.cumsum(lengths) - lengths[:3].sum() + rng.uniform(0, period_s)


def cycles(starts: np.ndarray, seconds: np.ndarray) -> np.ndarray:
    """Count the cycles that have passed, with their fraction."""
    return np.interp(seconds, starts, np.arange(len(starts)))


def breaths(rng: np.random.Generator, seconds: np.ndarray, period_s: float, scatter: float) -> np.ndarray:
    """Give breaths that are drawn in quickly, let out slowly and followed by a rest.

    Their lengths and depths scatter by the share `scatter`; a breath of the usual depth reaches 1.
    """
    starts = cycle_starts(rng, seconds.max(), period_s, scatter)
    depths = np.exp(scatter * rng.standard_normal(len(starts)))
    count, phase = np.divmod(cycles(starts, seconds), 1)
    stroke = np.interp(phase, (0, 0.33, 0.85), (0, 0.5, 1))
    return depths[count.astype(int)] * ((1 - np.cos(2 * np.pi * stroke)) / 2) ** 1.3


def contraction(phase: np.ndarray) -> np.ndarray:
    """Give the heart's contraction at a phase from 0, the R wave, to 1."""
    return np.sin(np.pi * np.interp(phase, (0, SYSTOLE, 0.8), (0, 0.5, 1))) ** 2


def electrocardiogram(starts: np.ndarray, seconds: np.ndarray) -> np.ndarray:
    """Give R waves of height 1 at `starts`, each followed by a T wave."""
    after = seconds[:, None] - starts
    return (np.exp(-((after / 0.012) ** 2)) + 0.35 * np.exp(-(((after - 0.28) / 0.06) ** 2))).sum(1)


def cough(seconds: np.ndarray, start_s: float) -> np.ndarray:
    """Give three jolts within `COUGH_S`."""
    phase = ((seconds - start_s) / COUGH_S).clip(0, 1)
    return np.sin(np.pi * phase) ** 0.5 * (0.75 + 0.25 * np.cos(6 * np.pi * phase)) * (phase < 1)


def enhancement(seconds: np.ndarray, arrival_s: float) -> np.ndarray:
    """Give a contrast agent's first pass, which peaks after 4 s, and the plateau that follows."""
    since = (seconds - arrival_s).clip(0) / 4
    return 0.6 * since**2 * np.exp(2 - 2 * since) + 0.5 * (1 - np.exp(-since))
