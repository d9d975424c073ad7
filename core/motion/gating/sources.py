"""Gating a scan from what it offers: the centre of k-space, navigators, a belt, an ECG or triggers."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import Literal

import numpy as np

from mocostream.core.arrays import energy
from mocostream.core.errors import Refusal
from mocostream.core.motion.gating import heartbeat, signals
from mocostream.core.motion.gating.centre import Centre, projections
from mocostream.core.motion.gating.gating import Gating
from mocostream.core.motion.gating.signals import BREATHING_HZ, HEARTBEAT_HZ, Clock, resampled
from mocostream.core.shots import Timing, TraceKind

BreathingSource = Literal["auto", "centre", "navigator", "belt", "none"]
HeartbeatSource = Literal["auto", "centre", "ecg", "triggers", "none"]

NAMES = {
    "centre": "the centre of k-space",
    "navigator": "the navigators",
    "belt": "the respiratory waveform",
    "ecg": "the ECG",
    "triggers": "the triggers",
}
FRAME_S = 0.015
"""Lines within this time form one frame; so do the partitions of one spoke."""
FEWEST_READINGS = 16
LONGEST_GAP_S = 1.0
"""A source follows the breathing if it is read this often, for nine tenths of the scan."""
AGREEMENT = 0.5
"""A belt or a navigator that correlates less with the centre of k-space does not see the same breathing."""


class Sources:
    """These are the readings of one scan. `noise` is that of a sample."""

    def __init__(
        self, centres: Sequence[Centre], timings: Sequence[Timing], noise: float, is_radial: bool
    ) -> None:
        self._timings, self._noise = timings, noise
        self.notes: list[str] = []
        """The user should hear of these."""
        angles = np.concatenate([each.angles for each in centres])
        is_central = np.concatenate([each.is_central for each in centres])
        magnitudes = np.concatenate(
            [each.magnitudes for each in centres if each.magnitudes.size] or [np.zeros(0)]
        )
        self._seconds = np.concatenate([each.seconds for each in timings])
        if not (np.isfinite(self._seconds).all() and np.ptp(self._seconds) > 0):
            self._seconds = self._paced(np.concatenate([each.order for each in timings]), magnitudes)
        self.gating = _frames(self._seconds, angles if is_radial else None)
        """So far it has frames, and no signal."""
        self._centre = None
        if reading := self._reading(
            self._seconds[is_central], np.column_stack([angles[is_central], magnitudes])
        ):
            clock, values = reading
            features, weights = signals.settled(clock, values[:, 1:], values[:, 0] if is_radial else None)
            self._centre = clock, features
            self.gating = self.gating.weighted(self._at_frames(clock, weights))

    @cached_property
    def offered(self) -> dict[str, tuple[Clock, np.ndarray]]:
        """These sources are read often enough to follow the breathing, and the preferred one comes first."""
        readings = {
            "navigator": self._navigators(),
            "belt": self._trace("respiration"),
            "centre": self._centre,
        }
        return {name: reading for name, reading in readings.items() if reading}

    def with_breathing(self, gating: Gating, wanted: BreathingSource, invert: bool) -> Gating:
        if wanted == "none":
            return gating
        if wanted != "auto" and wanted not in self.offered:
            raise Refusal(f"breathing is to come from {NAMES[wanted]}, of which this scan has too little")
        offered = {name: each for name, each in self.offered.items() if wanted in (name, "auto")}
        if not offered:
            return replace(
                gating,
                fault="No breathing signal was found: the scan does not pass the centre of k-space every "
                "second, and has neither navigators nor a respiratory waveform.",
            )
        found = {name: self._breathing(name, *reading) for name, reading in offered.items()}
        changes = found.get("centre") is not None
        periodic = {
            name: each for name, each in found.items() if each is not None and signals.is_periodic(each)
        }
        centre = periodic.get("centre")
        for name in found:
            signal = periodic.get(name)
            if signal is not None and (centre is None or abs(np.corrcoef(signal, centre)[0, 1]) >= AGREEMENT):
                gating = self._without_unusual(gating, signal).breathed(-signal if invert else signal)
                return replace(gating, breathing_source=NAMES[name])
            if centre is not None:
                self.notes.append(f"the breathing does not show in {NAMES[name]}, so another source is used")
        return replace(self._without_unusual(gating, 0 * gating.seconds), changes=True) if changes else gating

    def with_heartbeat(self, gating: Gating, wanted: HeartbeatSource) -> Gating:
        if wanted == "none":
            return gating
        for name in ("triggers", "ecg", "centre") if wanted == "auto" else (wanted,):
            if found := heartbeat.cardiac_phase(self._beats(name), gating.seconds):
                return replace(
                    gating.weighted(found[1]), cardiac_phase=found[0], heartbeat_source=NAMES[name]
                )
        where = NAMES.get(wanted, "triggers, an ECG or the centre of k-space")
        return replace(gating, fault=f"{gating.fault} No regular heartbeat was found in {where}.".strip())

    def _without_unusual(self, gating: Gating, signal: np.ndarray) -> Gating:
        if not self._centre:
            return gating
        clock, features = self._centre
        usual = signals.usual_times(clock, features, resampled(clock.seconds, gating.seconds, signal))
        return gating.weighted(self._at_frames(clock, usual))

    def _breathing(self, name: str, clock: Clock, features: np.ndarray) -> np.ndarray | None:
        noise = self._noise
        if name != "centre":  # Prewhitening does not reach these.
            noise = float(np.median(abs(np.diff(features, 2, 0)))) / 1.65
        signal = signals.periodic_component(
            clock, features[:, :1] if name == "belt" else features, BREATHING_HZ, noise
        )
        if signal is None:
            return None
        if name == "belt":
            signal = clock.lowpass(features[:, 0], BREATHING_HZ[1])
        else:
            signal = signals.resting_low(clock, signal, BREATHING_HZ[0])
        return signals.without_drift(Clock(self.gating.seconds), self._at_frames(clock, signal))

    def _beats(self, name: str) -> np.ndarray:
        if name == "triggers":
            since = [
                np.nan * each.seconds if each.since_trigger_s is None else each.since_trigger_s
                for each in self._timings
            ]
            return heartbeat.trigger_times(self._seconds, np.concatenate(since))
        if name == "ecg" and (ecg := self._trace("ecg")):
            return heartbeat.r_waves(*ecg)
        if name == "centre" and self._centre and self._centre[0].step_s < 0.5 / HEARTBEAT_HZ[1]:
            clock, features = self._centre
            signal = signals.periodic_component(clock, features, HEARTBEAT_HZ, self._noise)
            if signal is not None:
                return heartbeat.contractions(clock, signals.resting_low(clock, signal, HEARTBEAT_HZ[0]))
        return np.zeros(0)

    def _trace(self, kind: TraceKind) -> tuple[Clock, np.ndarray] | None:
        """Join the traces of one kind that are shaped like the longest."""
        traces = [trace for timing in self._timings for trace in timing.traces if trace.kind == kind]
        if not traces:
            return None
        shape = max(traces, key=lambda trace: len(trace.values)).values.shape[1:]
        alike = [(trace.seconds, trace.values) for trace in traces if trace.values.shape[1:] == shape]
        return self._reading(*map(np.concatenate, zip(*alike, strict=True)))

    def _navigators(self) -> tuple[Clock, np.ndarray] | None:
        if not (found := self._trace("navigator")):
            return None
        clock, readouts = found
        return clock, signals.settled(clock, projections(readouts, int(energy(readouts, (0, 1)).argmax())))[0]

    def _reading(self, seconds: np.ndarray, values: np.ndarray) -> tuple[Clock, np.ndarray] | None:
        """Keep one reading for each time within the scan, if those cover it."""
        first, last = self._seconds.min(), self._seconds.max()
        seconds, chosen = np.unique(seconds, return_index=True)
        within = (seconds >= first - LONGEST_GAP_S) & (seconds <= last + LONGEST_GAP_S)
        gaps = np.diff(np.concatenate([[first], seconds[within], [last]]))
        if within.sum() < FEWEST_READINGS or gaps[gaps > LONGEST_GAP_S].sum() > 0.1 * (last - first):
            return None
        return Clock(seconds[within]), values[chosen[within]].astype(np.result_type(values, float))

    def _at_frames(self, clock: Clock, values: np.ndarray) -> np.ndarray:
        return resampled(self.gating.seconds, clock.seconds, values)

    def _paced(self, order: np.ndarray, magnitudes: np.ndarray) -> np.ndarray:
        """Give times for a scan without a clock, as if its strongest rhythm were a breath every 4 s."""
        self.notes.append("the scan has neither time stamps nor a TR, so times assume a breath every 4 s")
        cycles = 8
        if len(magnitudes) >= FEWEST_READINGS:
            window = np.hanning(len(magnitudes))[:, None]
            power = energy(np.fft.rfft((magnitudes - magnitudes.mean(0)) * window, axis=0), 1)
            cycles = 2 + int(power[2 : max(3, len(magnitudes) // 10)].argmax())
        return order * (4 * cycles / max(np.ptp(order), 1))


def _frames(seconds: np.ndarray, angles: np.ndarray | None) -> Gating:
    """Group the lines. Those of one spoke stay together, so that all planes of a stack are sampled alike."""
    turned = np.ones(len(seconds), bool) if angles is None else abs(np.diff(angles, prepend=np.inf)) > 1e-4
    runs = np.cumsum(turned) - 1
    middles = np.bincount(runs, seconds) / np.bincount(runs)
    frames = np.unique(np.floor(middles / FRAME_S), return_inverse=True)[1][runs]
    frame_seconds = np.bincount(frames, seconds) / np.bincount(frames)
    return Gating(
        frames=frames,
        seconds=frame_seconds,
        weights=np.ones(len(frame_seconds)),
        states=np.zeros(len(frame_seconds), int),
    )
