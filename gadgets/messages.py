"""What travels down a chain. Lengths are in mm, k in cycles/mm and angles in radians."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import Enum, IntEnum, auto
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from mocostream.core.arrays import Array
from mocostream.core.blades.geometry import BladeGeometry
from mocostream.core.errors import Refusal
from mocostream.core.grid import Grid
from mocostream.core.motion.verdict import Verdict
from mocostream.core.samples import Samples
from mocostream.core.shots import ShotKind, Timing
from mocostream.gadgets.mrd.header import Header
from mocostream.gadgets.mrd.waveforms import Waveform

if TYPE_CHECKING:
    from mocostream.core.motion.gating.gating import Gating
    from mocostream.core.motion.models import MotionModel

__all__ = [
    "EndOfImage",
    "Header",
    "Image",
    "Key",
    "LateReadouts",
    "Message",
    "Motion",
    "Noise",
    "Notice",
    "Readouts",
    "Series",
    "Shot",
    "Status",
    "Verdict",
    "View",
    "Waveform",
]

FAT_PPM = 3.4
"""The methylene protons of fat resonate this far from water. The direction depends on the producer."""


@dataclass(frozen=True, eq=False)
class Readouts:
    """These are consecutive readouts of equal shape, as the producer wrote them.

    How a stream is cut into such runs never changes a result.
    """

    heads: np.ndarray
    """Each readout has one `records.READOUT_HEAD`."""
    data: np.ndarray
    """The samples are (readout, coil, sample) complex64."""
    trajectory: np.ndarray
    """The trajectory is (readout, sample, column) float32 in the producer's units, and may be empty."""


@dataclass(frozen=True, eq=False)
class Noise:
    """The readouts after this message were whitened: each sample's noise has variance 1."""

    colouring: np.ndarray
    """This (coil, coil) complex64 matrix undoes the prewhitening, and gives the coils as received."""


class Key(NamedTuple):
    """This tells which image a message belongs to. A counter that counts the shots is 0 here."""

    encoding: int = 0
    repetition: int = 0
    set: int = 0
    contrast: int = 0
    phase: int = 0
    slice: int = 0

    def __str__(self) -> str:
        others = [f"{name} {value}" for name, value in self._asdict().items() if value and name != "slice"]
        return ", ".join([f"slice {self.slice}", *others])


@dataclass(frozen=True, eq=False)
class View:
    """This tells where an image lies. Its x runs along the head's `read_dir`, its y along `phase_dir`."""

    grid: Grid
    """The samples encode this grid, and recovery works on it."""
    output: Grid
    """The header's `reconSpace`: the recovered image is cropped and interpolated to it."""
    head: np.ndarray
    """This is the `records.READOUT_HEAD` of the image's first readout, 0-dimensional."""
    thickness_mm: float
    """This is the thickness of the slice, or of the whole slab in 3D."""
    larmor_hz: float = 0
    """The header gives this frequency for water; 0 stands for unknown."""
    slices: int | None = None
    """The scan has this many slices, where the header says so."""


@dataclass(frozen=True, eq=False, kw_only=True)
class Shot:
    """These samples were taken in one state of motion: a blade, a motion state, or a whole still image."""

    key: Key
    view: View
    kind: ShotKind
    timing: Timing
    index: int
    """This counts from 0 within its image, in the order in which shots are sent."""
    expected: int | None
    """The image will have this many shots, where the scan says so."""
    data: Array
    """The samples are (channel, line, sample) complex64, each the sum of image * exp(-2 pi i k.x)."""
    k: Array
    """The positions are (line, sample, axis) float32, with the components x, y[, z]."""
    measured: Array
    """The mask is (line, sample) float32: 1 if measured, 0 if missing, and between if doubtful."""
    noise: float
    """This is the standard deviation of one complex sample's noise, measured or estimated."""
    colouring: Array
    """This (coil, channel) complex64 matrix turns the channels back into the coils as received."""
    blade: BladeGeometry | None = None
    """Set if the shot is a blade; `k` then equals `blade.k()`."""
    maps: Array | None = None
    """The coil sensitivities are (channel, *view.grid.shape), for shots that are not combined."""
    spread: float = 0
    """Coils and phase had spread each line of a combined blade over this share of its half width."""

    @property
    def chemical_shift_mm(self) -> float:
        """Fat is displaced this far along a blade's readout, in either direction; 0 stands for unknown."""
        cycles = FAT_PPM * 1e-6 * self.view.larmor_hz * self.timing.readout_s
        return cycles * self.blade.grid.spacing_mm[1] if self.blade else 0

    def geometry(self, gadget: str) -> BladeGeometry:
        """Give the blade's geometry, or refuse the scan in the name of a gadget that needs blades."""
        if self.blade is None:
            raise Refusal(
                f"{gadget} needs PROPELLER blades, which this scan does not have; try the sense chain"
            )
        return self.blade


class Status(Enum):
    """This says how far an estimate of motion has come."""

    PROVISIONAL = auto()
    SETTLED = auto()
    """Only the last shot is missing, and the others are nearly final."""
    DEFERRED = auto()
    """The head has left its planes. The stack gives the last estimate, so no slice need refine this one."""
    FINAL = auto()
    FAILED = auto()
    """A gadget has failed. The estimate holds no shots, no other follows, and the image stays uncorrected."""


@dataclass(frozen=True, eq=False, kw_only=True)
class Motion:
    """This is the estimate for an image's first n shots. It follows them, and replaces earlier ones."""

    key: Key
    poses: np.ndarray
    """The poses are (n, 3) shift x, shift y, rotation: tissue at u in the reference lies at R u + shift."""
    weights: np.ndarray
    """Each of the n shots counts this much, from 0 to 1."""
    reference: int = 0
    gains: np.ndarray | None = None
    """By these (n, line) factors each line's signal exceeds that of the others, as along an echo train."""
    line_weights: np.ndarray | None = None
    """In the image, each line of the blades counts this much (line,), by its distance from the echo time."""
    residue: Array | None = None
    """Fat, shading and the echo train have added these (n, line, sample) values to combined blades."""
    fields: Array | None = None
    """They are (n, axis, [z,] y, x) float32: tissue at u lies at u + field(u), rigid part included.

    Between gadgets they may lie on a coarser grid over `view.grid`'s field of view.
    """
    model: "MotionModel | None" = None
    """Recovery goes through this model. By default it goes through `poses`."""
    head_poses: np.ndarray | None = None
    """In a stack of slices, these (n, 6) poses hold the head's shift and its rotation vector."""
    times_s: np.ndarray | None = None
    """On an image, these (n,) times say when each shot began, from the scan's first imaging readout."""
    status: Status = Status.PROVISIONAL

    @staticmethod
    def none(key: Key, shots: int, status: Status = Status.PROVISIONAL) -> "Motion":
        """Give the estimate that nothing has moved."""
        return Motion(key=key, poses=np.zeros((shots, 3)), weights=np.ones(shots), status=status)

    def undone(self) -> "Motion":
        """Give this estimate without its motion, and so without a residue that was found with that."""
        moved = self.model is not None or self.poses.any()
        head_poses = None if self.head_poses is None else 0 * self.head_poses
        residue = None if moved else self.residue
        return replace(
            self, poses=0 * self.poses, head_poses=head_poses, residue=residue, fields=None, model=None
        )

    def samples(self, shots: Sequence[Shot]) -> Samples:
        """Give the shots that this estimate covers, weighted, and with all but their motion undone."""
        samples = Samples.of(shots, shots[0].view.grid)
        return samples.weighted(self.weights, self.gains, self.residue, self.line_weights)

    def covers(self, shots: Sequence[Shot]) -> bool:
        """Tell whether this estimate is up to date with `shots`."""
        return len(self.poses) == len(shots) > 0


@dataclass(frozen=True)
class EndOfImage:
    """No further shot will come for this key. A gadget sends its last estimates before passing it on."""

    key: Key


class Series(IntEnum):
    CORRECTED = 0
    UNCORRECTED = 1
    PREVIEW = 2
    STATES = 3


@dataclass(frozen=True, eq=False, kw_only=True)
class Image:
    key: Key
    view: View
    series: Series
    pixels: np.ndarray
    """The pixels are (*view.output.shape): float32 magnitudes, or complex64 with `recover.complex`."""
    kspace: Samples | None = None
    """With `recover.kspace`, these are the image's samples with their motion undone, on the host."""
    motion: Motion | None = None
    """The corrected series has the motion that it was recovered with, fields on `view.output`."""
    gating: "Gating | None" = None
    """The corrected series of a gated scan has its signals, and the states in which it was recovered."""
    verdict: Verdict | None = None
    warnings: tuple[str, ...] = ()
    """The runner adds the notices that bear on this image."""
    attributes: Mapping[str, str] = field(default_factory=dict)
    """These are further ISMRMRD Meta entries. The runner adds the chain's settings and the version."""
    seconds: float = 0
    """The runner sets this to the computing time spent on the key until the image left."""


@dataclass(frozen=True)
class Notice:
    """This is a warning for the user, about one image or, without a key, about the whole scan."""

    text: str
    key: Key | None = None

    def __str__(self) -> str:
        return self.text if self.key is None else f"{self.key}: {self.text}"


class LateReadouts(Notice):
    """Readouts came after their image had ended. A source that can be read again need not lose them."""


Message = Header | Readouts | Waveform | Noise | Shot | Motion | EndOfImage | Image | Notice
