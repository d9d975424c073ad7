"""The settings of a simulated scan, and where it samples k-space."""

from dataclasses import dataclass
from math import ceil
from typing import Literal

import numpy as np

from mocostream.core.errors import Refusal
from mocostream.core.grid import Grid
from mocostream.core.poses import turn

GOLDEN_ANGLE = np.pi * 2 / (1 + np.sqrt(5))


@dataclass(frozen=True, kw_only=True)
class Protocol:
    """A shot is one blade or, with radial and Cartesian sampling, one motion state of a cine scan."""

    matrix: int = 256
    fov_mm: float = 240
    slices: int = 1
    coils: int = 8
    snr: float | None = 30
    """Mean tissue signal over one channel's noise in a fully sampled image; None for no noise."""

    sampling: Literal["blades", "radial", "cartesian"] = "blades"
    shots: int = 18
    lines: int | None = None
    """In each shot; by default enough for blades to cover k-space."""
    golden: bool = False
    """Turn blades by the golden angle, and not evenly."""
    line_step: int = 1
    calibration_lines: int = 0
    """At the centre of each blade, which are kept whatever the `line_step`."""
    oversampling: int = 2

    motion: Literal["none", "arma", "jerky", "breathing", "heartbeat"] = "jerky"
    shift_px: float = 6
    """The largest shift along each axis or, for breathing and a heartbeat, the largest displacement."""
    rotation_deg: float = 6
    stray_shots: tuple[int, ...] = ()
    """Shots that see another slice, as after through-plane motion."""

    phase_errors: bool = True
    """Give each blade a random phase and an offset of its k-space centre."""
    echo_decay: float = 0.3
    """The signal falls by exp(-echo_decay) from the first line of a blade to the last."""
    seed: int = 0

    def __post_init__(self) -> None:
        if self.lines and self.sampling != "radial" and self.lines * self.line_step > self.matrix:
            raise Refusal(f"{self.lines} lines {self.line_step} apart do not fit a matrix of {self.matrix}")

    @property
    def grid(self) -> Grid:
        return Grid((self.matrix,) * 2, (self.fov_mm,) * 2)

    def trajectory(self, rng: np.random.Generator) -> np.ndarray:
        """(shot, line, sample, 2) in cycles/mm."""
        shots, matrix = np.arange(self.shots)[:, None], self.matrix
        lines = self.lines or min(
            2 * ceil(0.95 * matrix / self.shots / self.line_step), matrix // self.line_step
        )
        across: np.ndarray
        if self.sampling == "blades":
            angles = shots * (GOLDEN_ANGLE if self.golden else np.pi / self.shots)
            calibration = np.arange(self.calibration_lines) - self.calibration_lines // 2
            across = np.union1d((np.arange(lines) - lines // 2) * self.line_step, calibration)[None]
        elif self.sampling == "radial":
            angles, across = (shots * lines + np.arange(lines)) * GOLDEN_ANGLE, np.zeros((1, lines))
        else:
            # Weighted draws without replacement: the lines nearest the centre are all but certain.
            every = np.arange(matrix) - matrix // 2
            ranks = rng.exponential(size=(self.shots, matrix)) * (np.abs(every) - 2).clip(0) ** 1.5
            angles, across = 0 * shots, np.sort(every[np.argsort(ranks)[:, :lines]])
        samples = matrix * self.oversampling
        along = (np.arange(samples) - samples // 2) / self.oversampling
        unturned = np.stack(np.broadcast_arrays(along, across[..., None]), -1) / self.fov_mm
        return turn(unturned, angles[..., None]).astype(np.float32)
