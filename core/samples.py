"""The shots of one image as arrays."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np

from mocostream.core.arrays import Array, namespace
from mocostream.core.batching import Batchable
from mocostream.core.blades.echoes import echo_positions
from mocostream.core.blades.geometry import BladeGeometry
from mocostream.core.fourier import centred
from mocostream.core.grid import Grid
from mocostream.core.shots import ShotKind, Timing


class ShotArrays(Protocol):
    """The core uses this part of the message `Shot`."""

    @property
    def kind(self) -> ShotKind: ...
    @property
    def timing(self) -> Timing: ...
    @property
    def data(self) -> Array: ...
    @property
    def k(self) -> Array: ...
    @property
    def measured(self) -> Array: ...
    @property
    def noise(self) -> float: ...
    @property
    def spread(self) -> float: ...
    @property
    def chemical_shift_mm(self) -> float: ...
    @property
    def blade(self) -> BladeGeometry | None: ...
    @property
    def maps(self) -> Array | None: ...


@dataclass(frozen=True, eq=False)
class Samples(Batchable):
    """Smaller shots are padded about their centre with samples that the mask leaves out."""

    grid: Grid
    """The samples encode this grid."""
    kind: ShotKind
    k: Array
    """The positions are (shot, line, sample, axis), in cycles/mm."""
    data: Array
    """The values are (channel, shot, line, sample)."""
    mask: Array
    """It is (shot, line, sample), and says from 0 to 1 how much each sample counts."""
    noise: Array
    """This NumPy scalar is the standard deviation of a sample's noise."""
    maps: Array | None
    """The coil sensitivities are (channel, *grid.shape); a single channel needs none."""
    blades: tuple[BladeGeometry, ...]
    """Each shot has one if the shots are blades."""
    spread: Array = 0
    """This NumPy scalar is the mean of that of the shots."""
    chemical_shift_mm: float = 0
    echoes: tuple[float, ...] = ()
    """Each line of the blades has this place in the echo train, as `echo_positions` gives it."""

    @staticmethod
    def of(shots: Sequence[ShotArrays], grid: Grid) -> "Samples":
        xp, first = namespace(shots[0].data), shots[0]
        shape = tuple(np.max([shot.measured.shape for shot in shots], 0).tolist())

        def stacked(arrays: list[Array], axis: int, size: tuple[int, ...]) -> Array:
            return xp.stack([a if a.shape[-len(size) :] == size else centred(a, size) for a in arrays], axis)

        return Samples(
            grid,
            first.kind,
            stacked([shot.k for shot in shots], 0, (*shape, first.k.shape[-1])),
            stacked([shot.data for shot in shots], 1, shape),
            stacked([shot.measured for shot in shots], 0, shape),
            np.sqrt(np.mean([shot.noise**2 for shot in shots])),
            first.maps,
            tuple(shot.blade for shot in shots if shot.blade),
            np.mean([shot.spread for shot in shots], dtype=float),
            first.chemical_shift_mm,
            echo_positions(max(shots[:3], key=lambda shot: (shot.timing.order >= 0).sum()).timing)
            if first.blade
            else (),
        )

    @property
    def batch(self) -> int:
        """This many leading axes count images."""
        return self.noise.ndim

    def weighted(
        self,
        weights: np.ndarray,
        gains: np.ndarray | None = None,
        residue: Array | None = None,
        line_weights: np.ndarray | None = None,
    ) -> "Samples":
        """Undo W: take off `residue`, divide by the lines' `gains`, and weight the shots and the lines.

        `weights` is (shot,), `gains` (shot, line), `residue` (shot, line, sample) and `line_weights` (line,).
        """
        xp, data = namespace(self.data), self.data
        if residue is not None:
            data = data - xp.asarray(residue)
        if gains is not None:
            data = data * xp.asarray(1 / gains[..., None, :, :, None], np.float32)
        weights = weights[..., None] * (1 if line_weights is None else line_weights)
        return replace(self, data=data, mask=self.mask * xp.asarray(weights[..., None], np.float32))

    def central(self, radius: float) -> "Samples":
        """Crop blades to `radius` steps from the centre of k-space along their readouts. Others stay."""
        if not self.blades:
            return self
        middle, reach = (
            self.mask.shape[-1] // 2,
            round(radius * self.blades[0].grid.fov_mm[1] / self.grid.fov_mm[1]),
        )
        kept = slice(max(middle - reach, 0), middle + reach + 1)
        return replace(self, k=self.k[..., kept, :], data=self.data[..., kept], mask=self.mask[..., kept])
