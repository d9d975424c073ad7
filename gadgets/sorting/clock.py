"""Time stamps become seconds here. The format leaves their unit open."""

from dataclasses import dataclass

import numpy as np

from mocostream.gadgets.mrd.records import TICK_S, TICKS_PER_DAY

LONGEST_PAUSE_S = 10
"""No sequence waits longer than this between most of its readouts; stamps that seem to are microseconds."""


@dataclass(frozen=True)
class Clock:
    origin: int
    """This is the stamp of the scan's first imaging readout."""
    tick_s: float
    """It is NaN if the stamps tell nothing."""
    readout_interval_s: float = np.nan
    """Where readouts follow each other evenly, this stands in for stamps that tell nothing."""

    @staticmethod
    def fit(heads: np.ndarray, repetition_s: float) -> "Clock":
        """Find the unit from a scan's opening imaging readouts, and from its TR unless that is 0."""
        stamps = heads["acquisition_time_stamp"].astype(int)
        steps = np.diff(stamps)
        if not (steps > 0).any():
            return Clock(int(stamps[0]), np.nan)
        pause_s = np.median(steps[steps > 0]) * TICK_S
        longest_s = min(LONGEST_PAUSE_S, 200 * repetition_s) if repetition_s else LONGEST_PAUSE_S
        in_microseconds = pause_s > max(longest_s, 2 * repetition_s) and steps.all()
        return Clock(int(stamps[0]), 1e-6 if in_microseconds else TICK_S)

    def seconds(self, stamps: np.ndarray, order: np.ndarray) -> np.ndarray:
        """Count from the origin, across midnight and across the overflow of 32 bits."""
        if np.isnan(self.tick_s):
            return order * self.readout_interval_s
        period = TICKS_PER_DAY if self.tick_s == TICK_S and self.origin < TICKS_PER_DAY else 2**32
        earliest = period // 16  # noise scans and waveforms begin before the origin
        return ((np.asarray(stamps, int) - self.origin + earliest) % period - earliest) * self.tick_s

    def duration(self, ticks: np.ndarray) -> np.ndarray:
        return ticks * (TICK_S if np.isnan(self.tick_s) else self.tick_s)
