"""Where the slices of a stack lie, and their shots as arrays."""

from collections.abc import Sequence

import numpy as np

from mocostream.core.arrays import Array, namespace
from mocostream.core.fourier import centred
from mocostream.core.motion.head.blades import OUTLINE_RADIUS, StackBlades
from mocostream.core.shots import ShotKind
from mocostream.gadgets.messages import Key, Shot
from mocostream.gadgets.mrd.records import stated_axes

NOISE_FLOOR = 1e-3
"""The noise counts as at least this share of the signal near the centre of k-space."""
SAME_PLACE_MM = 0.2
MOST_PASSES = 3
"""Where the header does not count the slices, this many passes may come to fill the gaps of the first."""


class ParallelSlices:
    """These slices so far lie above and below the first. `widest_spacing` is in slice thicknesses."""

    def __init__(self, first: Shot, widest_spacing: float) -> None:
        self._first, self._widest_mm = first, widest_spacing * first.view.thickness_mm + 1e-3
        self._axes = stated_axes(first.view.head)
        self.heights_mm: dict[Key, float] = {}
        self.unit = 0.0
        """The folded values count in this multiple of the samples, which is about their noise."""

    @property
    def are_placed(self) -> bool:
        axes, view = self._axes, self._first.view
        upright = (
            np.allclose(axes @ axes.T, np.eye(3), atol=1e-2) and np.isfinite(view.head["position"]).all()
        )
        return bool(upright and view.thickness_mm > 0 and self._first.kind is ShotKind.COMBINED_BLADE)

    @property
    def are_dense(self) -> bool:
        return len(self.heights_mm) > 1 and bool(self._gaps_mm().max() <= self._widest_mm)

    def is_parallel(self, shot: Shot) -> bool:
        """Tell whether a slice lies straight above or below this stack's, and is as large."""
        ours, theirs = self._first.view, shot.view
        if (ours.grid, ours.thickness_mm) != (theirs.grid, theirs.thickness_mm):
            return False
        sideways = stated_axes(theirs.head)[:2] @ (theirs.head["position"] - ours.head["position"])
        return np.allclose(stated_axes(theirs.head), self._axes, atol=1e-3) and bool(
            (abs(sideways) < SAME_PLACE_MM).all()
        )

    def fits(self, shot: Shot) -> bool:
        """Tell whether a shot is a blade on the same raster as the first."""
        ours, theirs = self._first.blade, shot.blade
        if ours is None or theirs is None or ours.grid.shape != theirs.grid.shape:
            return False
        return np.allclose(ours.grid.fov_mm, theirs.grid.fov_mm, rtol=1e-3)

    def add(self, shot: Shot) -> None:
        self.heights_mm[shot.key] = float(self._axes[2] @ shot.view.head["position"])

    def can_stack(self, shots: Sequence[Shot]) -> bool:
        """Tell from the first repetition whether the slices show one object, and set `unit` by it."""
        promised, gaps_mm = self._first.view.slices, self._gaps_mm()
        passes = MOST_PASSES if promised is None else -(-promised // len(shots))
        if gaps_mm.min() < SAME_PLACE_MM or gaps_mm.max() > passes * self._widest_mm:
            return False
        xp = namespace(shots[0].data)
        signal = float(xp.stack([abs(centred(shot.data, (16, 16))) for shot in shots]).mean())
        self.unit = max(float(np.median([shot.noise for shot in shots])), NOISE_FLOOR * signal)
        return self.unit > 0 and self.blades(shots, OUTLINE_RADIUS).show_one_object()

    def blades(self, shots: Sequence[Shot], radius: int | None = None) -> StackBlades:
        """Fold the shots, up to `radius` steps from the centre of k-space along each axis."""
        xp, shape = namespace(shots[0].data), self._first.measured.shape
        shape = tuple(min(size, 2 * radius + 1) for size in shape) if radius else shape
        data = xp.stack([centred(shot.data[0], shape) for shot in shots]) / self.unit
        inverse_variance = [
            centred(shot.measured, shape) * (self.unit / max(shot.noise, self.unit)) ** 2 for shot in shots
        ]
        return self.placed(shots, *StackBlades.fold(data, xp.stack(inverse_variance)))

    def placed(self, shots: Sequence[Shot], values: Array, inverse_variance: Array) -> StackBlades:
        levels = np.sort(list(self.heights_mm.values()))
        return StackBlades(
            values,
            inverse_variance,
            self._first.geometry("align_head").grid.fov_mm,
            np.array([shot.geometry("align_head").angle for shot in shots]),
            np.array([self.heights_mm[shot.key] for shot in shots]) - (levels[0] + levels[-1]) / 2,
            self._first.view.thickness_mm,
            float(np.median(np.diff(levels))),
            np.array([shot.index for shot in shots]),
        )

    def _gaps_mm(self) -> np.ndarray:
        return np.diff(sorted(self.heights_mm.values()))
