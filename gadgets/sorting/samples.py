"""These are the arrays of a shot that is being made."""

from dataclasses import dataclass, field

import numpy as np

from mocostream.core.blades.geometry import BladeGeometry
from mocostream.gadgets.sorting.screening import Lines

LineTime = tuple[int, int, int]
"""A readout has a time stamp, a number in order of arrival, and a stamp that counts from the last trigger."""


def line_times(lines: Lines) -> list[LineTime]:
    stamps, triggers = lines.heads["acquisition_time_stamp"], lines.heads["physiology_time_stamp"][:, 0]
    return list(zip(stamps.tolist(), lines.paths["order"].tolist(), triggers.tolist(), strict=True))


@dataclass(eq=False)
class DraftShot:
    """A draft has the arrays of a `Shot`, which are mended in place before it is sent."""

    data: np.ndarray
    k: np.ndarray
    measured: np.ndarray
    times: np.ndarray
    """It is (line, 3), a `LineTime` for each line, and -1 for lines that were not measured."""
    blade: BladeGeometry | None = None
    deviation: np.ndarray | None = None
    """A blade's samples lie this far from `k`: (line, sample), as along + i across in the raster's steps."""
    powers: np.ndarray = field(init=False)
    """They are (line, sample), summed over the channels, and are set once the spikes have gone."""

    @property
    def has_signal(self) -> bool:
        return bool((self.powers * self.measured).max() > 0)

    @property
    def step(self) -> float:
        """This is the distance between the samples of a straight line, in cycles/mm."""
        line = self.k[self.measured.sum(1).argmax()]
        return float(np.linalg.norm(line[-1] - line[0])) / (len(line) - 1)

    def true_k(self) -> np.ndarray:
        if self.deviation is None or self.blade is None:
            return self.k
        across, along = self.blade.grid.fov_mm
        off = (self.deviation.real / along + 1j * self.deviation.imag / across) * np.exp(
            1j * self.blade.angle
        )
        return self.k + np.stack([off.real, off.imag], -1)
