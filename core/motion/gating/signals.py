"""Finding a periodic motion in many features, by principal components within its band of frequencies."""

from dataclasses import dataclass

import numpy as np
from scipy import fft, ndimage

from mocostream.core.arrays import energy, ratio
from mocostream.core.motion.gating.centre import CENTRAL_STEPS
from mocostream.core.motion.weights import shot_weights

BREATHING_HZ = (0.08, 0.85)
"""This holds breaths of 1.5 to 10 s, and the second harmonic of usual ones, but no heartbeat."""
HEARTBEAT_HZ = (0.7, 3.0)
"""This holds 45 to 170 beats a minute."""
SETTLING_S = np.geomspace(0.03, 1.5, 120)
"""A steady state is approached with one of these time constants."""
UNSETTLED = 0.05
"""A frame counts half if it is this much brighter than the steady state."""
ANGLE_HARMONICS = 8
"""Higher harmonics are weak, and their aliases would take away from the breathing."""
SIGNIFICANCE = 5
"""A component is a signal if it has this many times the variance of the strongest that noise would give."""
FAINTEST = 4e-4
"""Breathing changes the features by more than this share: simulated breaths of 2 mm gave 1e-3 or more."""
LEAKAGE = 3
"""If a faster motion has this many times a component's variance, the component has only leaked from it."""
UNUSUAL = 6
"""A time counts fully unless its features stray this many times as far as usual, squared."""
BASELINE_S = 12
"""Any window this long holds a rest at end-expiration."""
REST_PERCENTILE = 15
"""The rests take up about a third of the time, so this lies in their middle."""


@dataclass(frozen=True)
class Clock:
    """This filters values that were taken at `seconds`, which ascend but need not be even."""

    seconds: np.ndarray

    @property
    def step_s(self) -> float:
        return float(np.ptp(self.seconds)) / (len(self.seconds) - 1)

    def lowpass(self, values: np.ndarray, hz: float) -> np.ndarray:
        """Keep what is slower than `hz` in (time, ...), with a slope from 0.75 to 1.25 times that."""
        even = np.linspace(self.seconds[0], self.seconds[-1], len(values))
        frequencies = np.arange(len(values)) / (2 * len(values) * self.step_s)
        response = np.sin(np.pi * (1.25 - frequencies / hz).clip(0, 0.5)) ** 2
        spectrum = fft.dct(resampled(even, self.seconds, values), axis=0)
        return resampled(self.seconds, even, fft.idct((spectrum.T * response).T, axis=0))

    def averaged(self, values: np.ndarray, width_s: float) -> np.ndarray:
        """Blur (time, ...) by a Gaussian of this standard deviation. Unlike `lowpass`, it never rings."""
        return ndimage.gaussian_filter1d(values, max(width_s / self.step_s, 0.01), 0)


def resampled(wanted: np.ndarray, seconds: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Interpolate (time, ...) linearly, holding the first and the last value."""
    place = np.interp(wanted, seconds, np.arange(len(seconds)))
    below = place.astype(int).clip(0, len(seconds) - 2)
    return (values[below].T * (below + 1 - place) + values[below + 1].T * (place - below)).T


def settled(
    clock: Clock, features: np.ndarray, angles: np.ndarray | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """Remove an approach to steady state from (time, feature) magnitudes, and give each time a weight.

    The approach is an exponential decay from a start that lies well above all that follows it. Spokes come
    with their `angles`, and their features also lose what follows those.
    """
    at_centre = slice(CENTRAL_STEPS.index(0), None, len(CENTRAL_STEPS))
    since, total = (
        clock.seconds - clock.seconds[0],
        features[:, slice(None) if angles is None else at_centre].sum(1),
    )
    early = since <= max(4 * SETTLING_S[-1], since[min(8, len(since) - 1)])
    designs = [np.column_stack([np.exp(-since / each), since**0]) for each in SETTLING_S]
    fits = [np.linalg.lstsq(design[early], total[early])[0] for design in designs]
    left = [(total - design @ fit)[early].std() for design, fit in zip(designs, fits, strict=True)]
    design, (excess, level) = designs[np.argmin(left)], fits[np.argmin(left)]
    surplus = design[:, 0] * (excess / max(level, 1e-3 * excess) if excess > 6 * min(left) else 0)
    # What follows the angle decays too, so the common gain goes first, and each feature's own decay last.
    features, weights = features / (1 + surplus[:, None]), 1 / (1 + (surplus / UNSETTLED) ** 2)
    if angles is not None:
        features = without_angle_harmonics(clock, features, angles)
    if surplus.any():
        features = features - np.outer(design[:, 0], np.linalg.lstsq(design[early], features[early])[0][0])
    return features, weights


def without_angle_harmonics(clock: Clock, features: np.ndarray, angles: np.ndarray) -> np.ndarray:
    """Remove from (time, feature) magnitudes what follows the angle: the body's shape, and eddy currents.

    A magnitude has kinks where it nears 0, whose high harmonics would alias and pass for breathing. Its
    square has none, so that takes its place, scaled to the same mean and slope.
    """
    size = (features**2).mean(0) ** 0.5
    features = (ratio(features**2, size) + size) / 2
    turns = np.outer(angles, np.arange(1, min(ANGLE_HARMONICS, len(angles) // 16) + 1))
    waves = np.hstack([np.cos(turns), np.sin(turns)])
    varying = features - clock.lowpass(features, BREATHING_HZ[0])
    return features - waves @ np.linalg.lstsq(waves, varying, rcond=1e-3)[0]


def periodic_component(
    clock: Clock, features: np.ndarray, band_hz: tuple[float, float], noise: float
) -> np.ndarray | None:
    """Give the strongest lasting motion within a band, up to its sign, or None if there is only noise.

    `features` is (time, feature), each with the standard deviation `noise`. Spells of unusual strength, such
    as a cough or the arrival of a contrast agent, have little say in the direction a. The signal is then read
    out by the minimum-variance filter (C + lambda I)^-1 a, which cancels whatever else outweighs the motion.
    """
    smooth = clock.lowpass(features - features.mean(0), band_hz[1])
    band = smooth - clock.lowpass(smooth, band_hz[0])
    strength = clock.averaged((band**2).sum(1), 1)
    usual = band * ratio(np.percentile(strength, 40), strength).clip(0, 1)[:, None]
    _, sizes, directions = np.linalg.svd(usual, full_matrices=False)
    share = min(1, 2 * clock.step_s * (band_hz[1] - band_hz[0]))
    # This is the edge of the Marchenko-Pastur distribution.
    by_chance = noise**2 * ((share * len(band)) ** 0.5 + band.shape[1] ** 0.5) ** 2
    if sizes[0] ** 2 <= max(SIGNIFICANCE * by_chance, FAINTEST**2 * energy(features)):
        return None
    faster = clock.lowpass(features @ directions[0], HEARTBEAT_HZ[1]) - smooth @ directions[0]
    if faster.var() > LEAKAGE * (band @ directions[0]).var():
        return None
    covariance = smooth.T @ smooth + 0.1 * sizes[0] ** 2 * np.eye(band.shape[1])
    return smooth @ np.linalg.solve(covariance, directions[0])


def usual_times(clock: Clock, features: np.ndarray, signal: np.ndarray) -> np.ndarray:
    """Give weights that are low where breathing does not explain the features, as after a shift of the body.

    This is robust regression, by iterated reweighting. Straying by much less than a breath never counts.
    """
    smooth, signal = clock.lowpass(features, BREATHING_HZ[1]), ratio(signal - signal.mean(), signal.std())
    design, weights = (
        np.column_stack([signal**0, signal, signal**2, np.gradient(signal)]),
        np.ones(len(signal)),
    )
    for _ in range(12):
        fit = np.linalg.lstsq(design * weights[:, None] ** 0.5, smooth * weights[:, None] ** 0.5)[0]
        misfits = clock.averaged(energy(smooth - design @ fit, 1), 0.2)
        weights = shot_weights(misfits, 1, energy(fit[1]) / UNUSUAL)
    return shot_weights(misfits, UNUSUAL, energy(fit[1]))


def resting_low(clock: Clock, signal: np.ndarray, slowest_hz: float) -> np.ndarray:
    """Give the signal or its negative, whichever dwells at its low end, as breath and heartbeat do."""
    wave = signal - clock.lowpass(signal, slowest_hz)
    low, middle, high = np.percentile(wave, (12, 50, 88))
    return signal if high - middle >= middle - low else -signal


def without_drift(clock: Clock, signal: np.ndarray) -> np.ndarray:
    """Subtract the level of the rests, which coils and contrast change more than the diaphragm does."""
    knots = np.linspace(clock.seconds[0], clock.seconds[-1], 2 + int(np.ptp(clock.seconds)))
    centres = knots.clip(knots[0] + BASELINE_S / 3, knots[-1] - BASELINE_S / 3)
    windows = (abs(clock.seconds - centre) for centre in centres)
    rests = [
        np.percentile(signal[away <= max(BASELINE_S / 2, away.min())], REST_PERCENTILE) for away in windows
    ]
    return signal - clock.averaged(np.interp(clock.seconds, knots, rests), BASELINE_S / 6)


def is_periodic(signal: np.ndarray) -> bool:
    """Tell whether the signal swings through two cycles. A field fitted to a bolus would invent motion."""
    rest, depth = levels(signal, np.ones(len(signal)))
    sides = np.sign(signal - rest - 0.45 * depth)[abs(signal - rest - 0.45 * depth) > 0.15 * depth]
    return bool(np.count_nonzero(np.diff(sides)) >= 4)


def levels(signal: np.ndarray, weights: np.ndarray) -> tuple[float, float]:
    """Give the signal at end-expiration, and how far a usual breath rises above it."""
    rest, top = np.percentile(signal, (REST_PERCENTILE, 92), weights=weights, method="inverted_cdf")
    return float(rest), max(float(top - rest), 1e-30)
