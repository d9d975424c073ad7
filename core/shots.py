"""What a shot is, and when it was taken."""

from dataclasses import dataclass, replace
from enum import Enum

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


@dataclass(frozen=True, eq=False)
class Timing:
    """When each line of a shot was taken. The arrays are (line,), and stay on the host."""

    seconds: np.ndarray
    """They count from the scan's first imaging readout, and are NaN where no time stamp tells."""
    order: np.ndarray
    """Each line has the number of its readout within the scan, or -1 if it was not measured."""
    readout_s: float = 0
    """A readout takes this long to cross the shot's whole width in k-space; 0 stands for unknown."""

    @staticmethod
    def unknown(lines: int) -> "Timing":
        return Timing(np.full(lines, np.nan), np.full(lines, -1))

    def __getitem__(self, lines: np.ndarray | slice) -> "Timing":
        return replace(self, seconds=self.seconds[lines], order=self.order[lines])

    @property
    def start_s(self) -> float:
        """This is the time of the shot's first line, or NaN."""
        return float(np.fmin.reduce(self.seconds))
