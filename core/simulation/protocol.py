"""The settings of a simulated scan, and where it samples k-space."""

from dataclasses import dataclass
from math import ceil
from typing import Any, Literal

import numpy as np

from mocostream.core.errors import Refusal
from mocostream.core.grid import Grid
from mocostream.core.poses import turn
from mocostream.core.simulation.tissues import Contrast

GOLDEN_ANGLE = np.pi * 2 / (1 + np.sqrt(5))
PROTON_HZ_PER_T = 42.58e6
PLAIN_DWELL_US = 5.0
RANGES = {
    "echo_spacing_ms": (1, 100),
    "refocusing_deg": (10, 180),
    "field_t": (0.01, 20),
    "bandwidth_hz": (10, 1e4),
    "fat_ppm": (-20, 20),
    "offset_hz": (-1e4, 1e4),
    "diffusion_phase_rad": (0, 100),
    "echo_offset_steps": (0, 50),
    "delay_steps": (-10, 10),
    "echo_fraction": (0.55, 1),
    "line_fraction": (0.55, 1),
    "thickness_mm": (0.5, 20),
    "gap_mm": (0, 100),
    "height_mm": (-500, 500),
    "oblique_deg": (-180, 180),
    "nod_deg": (0, 30),
    "roll_deg": (0, 30),
    "slide_mm": (0, 50),
}
"""These bounds lie well beyond any real scan."""

Movement = Literal["none", "arma", "jerky", "restless", "between_passes", "breathing", "heartbeat"]


@dataclass(frozen=True, kw_only=True)
class Protocol:
    """A shot is one blade or, with radial and Cartesian sampling, one motion state of a cine scan.

    The defaults give the plain model: one tissue, even coil shading and unrelated slices. Each effect of a
    real scanner has a setting of its own, and `Protocol.scanner` switches the usual ones on together.
    """

    matrix: int = 256
    fov_mm: float = 240
    slices: int = 1
    coils: int = 8
    snr: float | None = 30
    """This is the mean tissue signal over one channel's noise in a fully sampled image; None for no noise."""

    sampling: Literal["blades", "radial", "cartesian"] = "blades"
    shots: int = 18
    lines: int | None = None
    """Each shot has this many; by default there are enough for blades to cover k-space."""
    golden: bool = False
    """Turn blades by the golden angle, and not evenly."""
    line_step: int = 1
    calibration_lines: int = 0
    """These ACS lines at the centre of each blade are kept whatever the `line_step`."""
    oversampling: int = 2

    motion: Movement = "jerky"
    """`arma` and `jerky` move between repetitions, `restless` at any time, and `between_passes` once."""
    shift_px: float = 6
    """This is the largest shift along each axis, or the largest displacement of a deformation."""
    rotation_deg: float = 6
    stray_shots: tuple[int, ...] = ()
    """These shots see another slice, as after through-plane motion."""

    phase_errors: bool = True
    """Give each blade a random phase and an offset of its k-space centre."""
    echo_decay: float = 0.3
    """The signal falls by exp(-echo_decay) from the first line of a blade to the last."""
    seed: int = 0

    contrast: Contrast | None = None
    """With a contrast, the slices are cut from one head of tissues; breathing and a heartbeat get a torso."""
    echo_trains: bool = False
    """Each tissue decays in its own way, stimulated echoes included, in place of `echo_decay`."""
    echo_spacing_ms: float = 7
    refocusing_deg: float = 150
    echo_order: Literal["linear", "centric", "shifted"] = "linear"
    centre_echo: int = 2
    """In the shifted order this echo, counted from 0, takes the central line, and the lines wrap around."""
    dummy_repetition: bool = True
    """Without one, the first blade of each slice finds the tissue fully relaxed."""

    field_t: float = 1.5
    bandwidth_hz: float | None = None
    """This is the readout's bandwidth a pixel; by default the dwell time is 5 microseconds."""
    fat_ppm: float = 0
    """This is the chemical shift of fat: -3.4, or 3.4 under the opposite convention."""
    offset_hz: float = 0
    """The centre frequency misses that of water by this much."""
    loop_coils: bool = False
    """The coils are loops, whose root sum of squares rises toward the scalp."""
    diffusion_phase_rad: float = 0
    """Each blade has a smooth phase of its own, which peaks at about this value."""
    echo_offset_steps: float = 0
    """Each blade's echo lies up to this many steps of k-space off centre, along each axis."""
    delay_steps: tuple[float, float] = (0, 0)
    """Delays of the x and y gradients move the samples by this much, unknown to the stored trajectory."""
    echo_fraction: float = 1
    """An asymmetric echo keeps this share of each readout, and loses its start."""
    line_fraction: float = 1
    """A partial blade keeps this share of its lines, and loses the first."""

    thickness_mm: float = 5
    gap_mm: float = 0
    slice_profile: Literal["box", "rounded"] = "box"
    slice_order: Literal["ascending", "descending", "interleaved"] = "ascending"
    passes: int = 1
    """Pass p takes all shots of the slices p, p + passes, and so on."""
    height_mm: float = 10
    """The centre of the stack lies this far above the ventricles; the head ends near 80."""
    oblique_deg: float = 0
    """The stack, and the head with it, is tilted about the scanner's x axis."""
    nod_deg: float = 0
    roll_deg: float = 0
    slide_mm: float = 0
    """These three are the largest rotations about x and y, which pivot on the neck, and shift along z."""
    spin_history: bool = False
    """Tissue that a move carries into another slice has had more or less time to recover."""

    def __post_init__(self) -> None:
        if self.lines and self.sampling != "radial" and self.lines * self.line_step > self.matrix:
            raise Refusal(f"{self.lines} lines {self.line_step} apart do not fit a matrix of {self.matrix}")
        for name, (least, most) in RANGES.items():
            value = getattr(self, name)
            if value is not None and not all(least <= each <= most for each in np.ravel(value)):
                raise Refusal(f"{name} must lie from {least} to {most}, not at {value}")
        if not 1 <= self.passes <= self.slices:
            raise Refusal(f"{self.slices} slices cannot be taken in {self.passes} passes")
        if self.motion == "between_passes" and self.passes == 1:
            raise Refusal("a move between passes needs at least 2 passes")
        if self.contrast and self.sampling != "blades":
            raise Refusal("a contrast gives a body of tissues, which is scanned with blades")
        of_heads = self.nod_deg or self.roll_deg or self.slide_mm or self.spin_history or self.stray_shots
        if self.contrast and self.motion in ("breathing", "heartbeat") and of_heads:
            raise Refusal("a torso of tissues moves within its slices: only a rigid head can leave them")
        of_tissues = ["echo_trains", "fat_ppm", "nod_deg", "roll_deg", "slide_mm", "spin_history"]
        asked = [name for name in of_tissues if getattr(self, name)]
        if not self.contrast and (asked or not self.dummy_repetition):
            raise Refusal(f"{[*asked, 'dummy_repetition'][0]} acts on a head of tissues: choose a contrast")

    @staticmethod
    def scanner(contrast: Contrast = "t2", **settings: Any) -> "Protocol":
        """Return a turbo-spin-echo scan of a head at 3 T, in which fat shifts by 1.1 pixels."""
        usual: dict[str, Any] = {
            "echo_trains": True,
            "echo_order": "centric" if contrast in ("t1", "pd") else "linear",
            "field_t": 3,
            "bandwidth_hz": 390,
            "fat_ppm": -3.4,
            "loop_coils": True,
            "thickness_mm": 4,
            "slice_order": "interleaved",
        }
        return Protocol(contrast=contrast, **usual | settings)

    @property
    def grid(self) -> Grid:
        return Grid((self.matrix,) * 2, (self.fov_mm,) * 2)

    @property
    def slice_spacing_mm(self) -> float:
        return self.thickness_mm + self.gap_mm

    @property
    def larmor_hz(self) -> int:
        return round(PROTON_HZ_PER_T * self.field_t)

    @property
    def dwell_us(self) -> float:
        samples = self.matrix * self.oversampling
        return 1e6 / (self.bandwidth_hz * samples) if self.bandwidth_hz else PLAIN_DWELL_US

    @property
    def lines_a_shot(self) -> int:
        """This count leaves out the calibration lines, and includes those that a partial blade loses."""
        covering = 2 * ceil(0.95 * self.matrix / self.shots / self.line_step)
        return self.lines or min(covering, self.matrix // self.line_step)

    @property
    def blade_lines(self) -> np.ndarray:
        """Each (line,) of a blade lies this many steps of k-space from its middle."""
        lines = self.lines_a_shot
        regular = (np.arange(lines) - lines // 2)[lines - ceil(lines * self.line_fraction) :] * self.line_step
        return np.union1d(regular, np.arange(self.calibration_lines) - self.calibration_lines // 2)

    @property
    def readout_steps(self) -> np.ndarray:
        """Each (sample,) of a readout lies this many steps of k-space from the echo."""
        samples = self.matrix * self.oversampling
        lost = 2 * int(samples * (1 - self.echo_fraction) / 2)
        return (np.arange(lost, samples) - samples // 2) / self.oversampling

    def trajectory(self, rng: np.random.Generator) -> np.ndarray:
        """Return the (shot, line, sample, 2) positions in cycles/mm."""
        shots, matrix, lines = np.arange(self.shots)[:, None], self.matrix, self.lines_a_shot
        across: np.ndarray
        if self.sampling == "blades":
            angles = shots * (GOLDEN_ANGLE if self.golden else np.pi / self.shots)
            across = self.blade_lines[None]
        elif self.sampling == "radial":
            angles, across = (shots * lines + np.arange(lines)) * GOLDEN_ANGLE, np.zeros((1, lines))
        else:
            # Weighted draws without replacement: the lines nearest the centre are all but certain.
            every = np.arange(matrix) - matrix // 2
            ranks = rng.exponential(size=(self.shots, matrix)) * (np.abs(every) - 2).clip(0) ** 1.5
            angles, across = 0 * shots, np.sort(every[np.argsort(ranks)[:, :lines]])
        unturned = np.stack(np.broadcast_arrays(self.readout_steps, across[..., None]), -1) / self.fov_mm
        return turn(unturned, angles[..., None]).astype(np.float32)
