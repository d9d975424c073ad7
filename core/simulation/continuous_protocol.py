"""The settings of a simulated free-breathing scan, and where it samples k-space."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from mocostream.core.errors import Refusal
from mocostream.core.grid import Grid
from mocostream.core.simulation.protocol import GOLDEN_ANGLE

CENTRE_EVERY = 12
"""A Cartesian scan returns to its central line this often."""
RANGES = {
    "lines": (2, 65535),
    "partition_mm": (0.5, 20),
    "fov_mm": (100, 1000),
    "duration_s": (1, 3600),
    "depth_mm": (0, 60),
    "breath_s": (0.5, 30),
    "irregularity": (0, 0.5),
    "drift_mm": (-30, 30),
    "heartbeat_mm": (0, 20),
    "beat_s": (0.25, 3),
    "settling_s": (0, 10),
    "fineness": (1, 4),
    "step_px": (0.05, 4),
}


@dataclass(frozen=True, kw_only=True)
class ContinuousProtocol:
    """A golden-angle radial scan or stack of stars, or a Cartesian scan that repeats its central line."""

    sampling: Literal["radial", "cartesian"] = "radial"
    matrix: int = 128
    partitions: int = 1
    fov_mm: float = 380
    partition_mm: float = 4
    lines: int = 600
    """Each partition has this many spokes, or this many lines on average."""
    duration_s: float = 30
    coils: int = 6
    snr: float | None = 30
    """This is the mean signal of tissue over the noise of a fully sampled image; None adds no noise."""
    delay_samples: tuple[float, float] = (0.8, 0.4)
    """The x and y gradients of a radial scan lag by this much."""

    depth_mm: float = 16
    """The diaphragm moves this far in a usual breath."""
    slides: bool = True
    """The organs slide along the body wall, or else they stick to it."""
    breath_s: float = 4.2
    irregularity: float = 0.15
    """The lengths and depths of the breaths scatter by this share."""
    drift_mm: float = 0
    """The diaphragm's resting place creeps this far toward the head during the scan."""
    heartbeat_mm: float = 0
    beat_s: float = 0.9
    cough_s: float | None = None
    shift_s: float | None = None
    """At this time the whole body moves 10 mm to one side, and stays there."""
    contrast_s: float | None = None
    """A contrast agent arrives at this time."""
    settling_s: float = 0.3
    """The signal starts at twice its steady state, and approaches that with this time constant."""
    recorded: tuple[Literal["navigator", "belt", "ecg", "triggers"], ...] = ()
    """The file also holds these."""

    fineness: float = 1.5
    """The body is drawn on a grid that is this much finer than the scan's."""
    step_px: float = 0.3
    """It is drawn anew whenever it has moved this far."""
    seed: int = 0

    def __post_init__(self) -> None:
        for name, (least, most) in RANGES.items():
            if not least <= getattr(self, name) <= most:
                raise Refusal(f"{name} must lie between {least} and {most}, not at {getattr(self, name)}")

    @property
    def grid(self) -> Grid:
        shape, fov = (self.matrix,) * 2, (self.fov_mm,) * 2
        if self.partitions == 1:
            return Grid(shape, fov)
        return Grid((self.partitions, *shape), (self.partitions * self.partition_mm, *fov))

    @property
    def footward(self) -> int:
        """The trunk lies along this axis: a Cartesian readout, a radial slice's y, or a stack's z."""
        return 0 if self.sampling == "cartesian" else len(self.grid.shape) - 1

    def steps(self, rng: np.random.Generator) -> np.ndarray:
        """Give (readout, 2): the number of the spoke or line, and of the partition."""
        if self.sampling == "radial":
            return np.indices((self.lines, self.partitions)).reshape(2, -1).T
        sizes = np.array([self.matrix, self.partitions])
        every = np.indices((self.matrix, self.partitions)).reshape(2, -1).T
        radius = np.linalg.norm((every - sizes // 2) / sizes, axis=1)
        density = 1 / (radius + 0.08)
        turns = np.cumsum(density) * (self.lines * self.partitions / density.sum())
        steps = every[rng.permutation(np.searchsorted(turns, np.arange(self.lines * self.partitions) + 0.5))]
        steps[::CENTRE_EVERY] = sizes // 2
        return steps

    def trajectory(self, steps: np.ndarray, delayed: bool = False) -> np.ndarray:
        """Give (readout, sample, axis) in cycles/mm; readouts are oversampled twofold."""
        along = (np.arange(2 * self.matrix, dtype=np.float32) - self.matrix) / 2
        k = np.empty((len(steps), len(along), len(self.grid.shape)), np.float32)
        if self.sampling == "radial":
            for axis, wave in enumerate((np.cos, np.sin)):
                k[..., axis] = np.outer(
                    wave(steps[:, 0] * GOLDEN_ANGLE), along + delayed * self.delay_samples[axis] / 2
                )
        else:
            k[..., 0], k[..., 1] = along, steps[:, :1] - self.matrix // 2
        k[..., 2:] = steps[:, 1:, None] - self.partitions // 2
        k /= np.array(self.grid.fov_mm[::-1], np.float32)
        return k
