"""What a shot is, and when it was taken."""

from dataclasses import dataclass, replace
from enum import Enum
from typing import Literal

import numpy as np


class ShotKind(Enum):
    BLADE = "a PROPELLER blade, with one channel for each coil"
    COMBINED_BLADE = "a PROPELLER blade of one channel, from which the phase of the coils has been removed"
    SPOKES = "radial spokes, in one plane or in a stack of stars"
    LINES = "Cartesian lines"
    CURVES = "readouts of any other trajectory"

    @property
    def is_blade(self) -> bool:
        return self in (ShotKind.BLADE, ShotKind.COMBINED_BLADE)


TraceKind = Literal["respiration", "ecg", "pulse", "navigator"]


@dataclass(frozen=True, eq=False)
class Trace:
    """This is a stretch of a physiological waveform, or a series of navigator readouts, on the host."""

    kind: TraceKind
    seconds: np.ndarray
    """They are (n,), on the clock of `Timing.seconds`."""
    values: np.ndarray
    """Waveforms are (n, channel) float32, and navigators are (n, coil, sample) complex64 k-space."""


@dataclass(frozen=True, eq=False)
class Timing:
    """When each line of a shot was taken. The arrays are (line,), and stay on the host."""

    seconds: np.ndarray
    """They count from the scan's first imaging readout, and are NaN where no time stamp tells."""
    order: np.ndarray
    """Each line has the number of its readout within the scan, or -1 if it was not measured."""
    readout_s: float = 0
    """A readout takes this long to cross the shot's whole width in k-space; 0 stands for unknown."""
    since_trigger_s: np.ndarray | None = None
    """Each line came this long after the last ECG trigger, if the scan's `physiology_time_stamp` is set."""
    traces: tuple[Trace, ...] = ()
    """In a continuous scan these came since the image's previous shot; its last shot takes the rest."""

    @staticmethod
    def unknown(lines: int) -> "Timing":
        return Timing(np.full(lines, np.nan), np.full(lines, -1))

    def __getitem__(self, lines: np.ndarray | slice) -> "Timing":
        triggers = None if self.since_trigger_s is None else self.since_trigger_s[lines]
        return replace(self, seconds=self.seconds[lines], order=self.order[lines], since_trigger_s=triggers)

    @property
    def start_s(self) -> float:
        """This is the time of the shot's first line, or NaN."""
        return float(np.fmin.reduce(self.seconds))
