"""The times of the heartbeats, from triggers, an ECG or a cardiac signal, and the phase between them."""

import numpy as np
from scipy import ndimage

from mocostream.core.motion.gating.signals import HEARTBEAT_HZ, Clock

QRS_HZ = (8, 35)
"""The R wave lies in this band, and the T wave below it."""
REFRACTORY_S = 0.3
"""No two beats are closer than this."""
IRREGULAR = 0.3
"""A beat whose length departs from the median by more than this share is an arrhythmia, and is left out."""


def trigger_times(seconds: np.ndarray, since_trigger_s: np.ndarray) -> np.ndarray:
    """Give the triggers that lines name, each by its time and the time since the last trigger."""
    named = np.sort((seconds - since_trigger_s)[np.isfinite(since_trigger_s)])
    groups = np.split(named, np.flatnonzero(np.diff(named) > REFRACTORY_S / 2) + 1)
    return np.array([np.median(group) for group in groups if len(group) and np.ptp(group) < REFRACTORY_S])


def r_waves(clock: Clock, leads: np.ndarray) -> np.ndarray:
    """Give the times of the R waves in the lead of (time, channel) whose peaks stand out most."""
    qrs = abs(clock.lowpass(leads, QRS_HZ[1]) - clock.lowpass(leads, QRS_HZ[0]))
    usual_peak = np.median(ndimage.maximum_filter1d(qrs, max(1, round(2 / clock.step_s)), 0), 0)
    clarity = usual_peak / (np.percentile(qrs, 70, 0) + 1e-6 * qrs.max() + 1e-30)
    if clarity.max() < 5:  # Noise alone reaches about 3.
        return np.zeros(0)
    lead = qrs[:, clarity.argmax()]
    nearby = ndimage.maximum_filter1d(lead, 2 * round(REFRACTORY_S / clock.step_s) + 1)
    return clock.seconds[(lead == nearby) & (lead > usual_peak[clarity.argmax()] / 2)]


def contractions(clock: Clock, signal: np.ndarray) -> np.ndarray:
    """Give the times at which a cardiac signal that rests low starts to rise, as it does after the R wave."""
    wave = signal - clock.lowpass(signal, HEARTBEAT_HZ[0])
    spectrum = abs(np.fft.rfft(wave * np.hanning(len(wave)), 4 * len(wave)))
    rate_hz = max(spectrum.argmax() / (4 * len(wave) * clock.step_s), HEARTBEAT_HZ[0])
    wave = clock.lowpass(wave, 1.7 * rate_hz)
    rising = np.flatnonzero((wave[:-1] < 0) & (wave[1:] >= 0))
    share = wave[rising] / (wave[rising] - wave[rising + 1])
    return clock.seconds[rising] + share * np.diff(clock.seconds)[rising] - 0.15 / rate_hz


def cardiac_phase(beats: np.ndarray, seconds: np.ndarray) -> tuple[np.ndarray, np.ndarray] | None:
    """Give each time its phase from 0 to 1, and whether its beat is regular; None if these are no beats."""
    if len(beats) < 3 or not REFRACTORY_S < (usual := np.median(np.diff(beats))) < 2.5:
        return None
    ends = min(seconds[0], beats[0] - usual), max(seconds[-1], beats[-1] + usual) + 1e-9
    beats = np.concatenate([ends[:1], beats, ends[1:]])
    number, phase = np.divmod(np.interp(seconds, beats, np.arange(len(beats))), 1)
    is_regular = (abs(np.diff(beats) / usual - 1) <= IRREGULAR)[number.astype(int)]
    return (phase, is_regular) if is_regular.mean() > 0.5 else None
