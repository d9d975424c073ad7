"""The Fourier sampling F of blades, from an image that is given at points of each blade's own choice.

The points lie on a grid that is turned with the blade, and coarse across it. Sampling a moved image there
costs no more than any warp, and what remains of the Fourier transform is one small matrix and one FFT.
"""

from collections.abc import Sequence
from math import ceil, cos, prod, sin
from typing import Any

import numpy as np

from mocostream.core.arrays import Array, namespace, phasor, scipy_module
from mocostream.core.blades.geometry import BladeGeometry
from mocostream.core.grid import Grid
from mocostream.core.operators.base import LinearOperator

SQUEEZE_MARGIN = 1.15
"""Points across a blade lie this much closer than a still image needs, for tissue that is squeezed."""


def centred_axis(count: int, step: float) -> np.ndarray:
    return ((np.arange(count) - count // 2) * step).astype(np.float32)


def mesh(axes: list[np.ndarray], xp: Any = np) -> Array:
    """Give the points (axis, *points) of a grid with these `axes`."""
    return xp.stack(xp.meshgrid(*map(xp.asarray, axes), indexing="ij")[::-1])


def turned_meshes(axes: list[np.ndarray], angles: Sequence[float], xp: Any = np) -> Array:
    """Give the points (axis, angle, *points) of that grid turned by each angle, which is 0 for a volume."""
    if not any(angles):
        return mesh(axes, xp)[:, None].repeat(len(angles), 1)
    across, along = xp.asarray(axes[0])[:, None], xp.asarray(axes[1])
    cosine, sine = xp.asarray(np.array([np.cos(angles), np.sin(angles)]), np.float32)[..., None, None]
    return xp.stack([cosine * along - sine * across, sine * along + cosine * across])


class BladeSampling(LinearOperator):
    """This takes an image at the points `turned_meshes(axes, angles)` to samples (1, blade, *shape).

    The `blades` differ in their angles alone. The samples are those of their central `lines` that lie within
    the k-space of `grid`, and equal the sum of image * exp(-2 pi i k.x) over its pixels. If `real`, so are
    the images, and the adjoint's too. Tissue may be squeezed across a blade by the factor `squeeze`.
    """

    def __init__(
        self, blades: Sequence[BladeGeometry], lines: int, grid: Grid, real: bool, xp: Any, squeeze: float = 1
    ) -> None:
        blade, self.angles = blades[0], [each.angle for each in blades]
        across_mm, along_mm = blade.grid.fov_mm
        resolved, samples = (ceil(fov / min(grid.spacing_mm) - 1e-3) for fov in blade.grid.fov_mm)
        lines = min(resolved, lines)
        self.shape, self._real = (lines, samples), real
        # No frequency of the image aliases onto a line if the step is the inverse of their two half widths.
        step = 2 * across_mm / ((resolved + lines) * max(SQUEEZE_MARGIN, squeeze))
        width = max(abs(cos(each)) * grid.fov_mm[0] + abs(sin(each)) * grid.fov_mm[1] for each in self.angles)
        self.axes = [centred_axis(ceil(width / step), step), centred_axis(samples, along_mm / samples)]
        x, y = turned_meshes(self.axes, self.angles, xp)
        inside = (abs(x) <= grid.fov_mm[1] / 2 + 1e-3) & (abs(y) <= grid.fov_mm[0] / 2 + 1e-3)
        self._areas = inside.astype(xp.float32) * (step * along_mm / samples / prod(grid.spacing_mm))
        angles = 2 * np.pi * np.outer(centred_axis(lines, 1 / across_mm) + blade.offset[1], self.axes[0])
        self._across = xp.asarray(np.vstack([np.cos(angles), np.sin(angles)]), xp.float32)
        # Two phase ramps centre the FFT along the blade.
        centring = samples // 2 * np.arange(samples) / samples
        self._before = xp.asarray(phasor(2 * np.pi * ((centring - blade.offset[0] * self.axes[1]) % 1)))
        self._after = xp.asarray(phasor(2 * np.pi * ((centring - centring[samples // 2]) % 1)))
        self._fft = scipy_module("fft", x)

    def forward(self, image: Array, /) -> Array:
        image = image.astype("complex64" if image.dtype.kind == "c" else "float32", copy=False) * self._areas
        parts = (self._across @ image.view("float32")).view(image.dtype)
        cosines, sines = parts[:, : self.shape[0]], parts[:, self.shape[0] :]
        return self._fft.fft((cosines - 1j * sines) * self._before, overwrite_x=True)[None] * self._after

    def adjoint(self, samples: Array, /) -> Array:
        lines = self._fft.ifft(samples[0] * self._after.conj(), norm="forward") * self._before.conj()
        parts = namespace(lines).concatenate(
            [lines.real, -lines.imag] if self._real else [lines, 1j * lines], 1
        )
        return (self._across.T @ parts.view("float32")).view(parts.dtype) * self._areas
