"""How one shot sees an image that is given at a grid of points of the shot's own choice.

A blade chooses a grid that is turned with it, and coarse across it. Sampling a moved image there costs no
more than any warp, and what remains of the Fourier transform is one small matrix and one FFT.
"""

from collections.abc import Sequence
from math import ceil, cos, prod, sin
from typing import Any, Protocol

import numpy as np

from mocostream.core.arrays import Array, namespace, phasor, ratio, scipy_module
from mocostream.core.blades.geometry import BladeGeometry
from mocostream.core.fourier import centred
from mocostream.core.grid import Grid
from mocostream.core.operators.base import LinearMap
from mocostream.core.operators.density import density_compensation
from mocostream.core.operators.fields import linear_resize
from mocostream.core.operators.sampling import sampling

SQUEEZE_MARGIN = 1.15
"""Points across a blade lie this much closer than a still image needs, for tissue that is squeezed."""


class Samples(Protocol):
    """The part of a shot message that is used here: a single-channel blade, or any shot with maps."""

    @property
    def data(self) -> Array: ...
    @property
    def k(self) -> Array: ...
    @property
    def measured(self) -> Array: ...
    @property
    def noise(self) -> float: ...
    @property
    def blade(self) -> BladeGeometry | None: ...
    @property
    def maps(self) -> Array | None: ...


def coarser(grid: Grid, size: int) -> Grid:
    """`grid` with at most `size` pixels along its longest side, and pixels as nearly square as it allows."""
    sides = zip(grid.shape, grid.fov_mm, strict=True)
    return grid.resized(
        *(min(count, max(8, 2 * round(size * fov / max(grid.fov_mm) / 2))) for count, fov in sides)
    )


def _line(count: int, step: float) -> np.ndarray:
    return ((np.arange(count) - count // 2) * step).astype(np.float32)


class BladeEncoding:
    """The samples of a blade that lie within the k-space of `level`, a copy of `grid` that may be coarser.

    `axes` are the points' coordinates in mm across and along the blade, which is turned by `angle`.
    `k` is (*samples, axis), `mask` (*samples) and `data` (channel, *samples), as in a shot.
    """

    def __init__(self, shot: Samples, blade: BladeGeometry, grid: Grid, level: Grid) -> None:
        xp, self.angle, finest = namespace(shot.data), float(blade.angle), min(level.spacing_mm)
        across_mm, along_mm = blade.grid.fov_mm
        wanted = ceil(across_mm / finest - 1e-3), ceil(along_mm / finest - 1e-3)
        lines, samples = min(wanted[0], blade.grid.shape[0]), wanted[1]
        self.data, self.mask = centred(shot.data, (lines, samples)), centred(shot.measured, (lines, samples))
        self.k = centred(shot.k, (lines, samples, 2))

        step = 2 * across_mm / ((wanted[0] + lines) * SQUEEZE_MARGIN)
        width = abs(cos(self.angle)) * grid.fov_mm[0] + abs(sin(self.angle)) * grid.fov_mm[1]
        self.axes = [_line(ceil(width / step), step), _line(samples, along_mm / samples)]
        x, y = places(self, xp)
        inside = (abs(x) <= grid.fov_mm[1] / 2 + 1e-3) & (abs(y) <= grid.fov_mm[0] / 2 + 1e-3)
        self._areas = inside.astype(xp.float32) * (step * along_mm / samples / prod(grid.spacing_mm))
        waves = 2 * np.pi * np.outer(_line(lines, 1 / across_mm) + blade.offset[1], self.axes[0])
        self._waves = xp.asarray(np.vstack([np.cos(waves), np.sin(waves)]), xp.float32)
        # Two phase ramps centre the FFT along the blade.
        centring = samples // 2 * np.arange(samples) / samples
        self._before = xp.asarray(phasor(2 * np.pi * ((centring - blade.offset[0] * self.axes[1]) % 1)))
        self._after = xp.asarray(phasor(2 * np.pi * ((centring - centring[samples // 2]) % 1)))
        self._fft = scipy_module("fft", shot.data)

    def forward(self, image: Array) -> Array:
        image = image * self._areas
        cosines, sines = (
            (self._waves @ image.view("float32")).view(image.dtype).reshape(2, -1, image.shape[1])
        )
        return self._fft.fft((cosines - 1j * sines) * self._before, overwrite_x=True)[None] * self._after

    def adjoint(self, samples: Array, real: bool) -> Array:
        """If `real`, the real part alone."""
        xp = namespace(samples)
        lines = self._fft.ifft(samples[0] * self._after.conj(), norm="forward") * self._before.conj()
        parts = xp.concatenate([lines.real, -lines.imag] if real else [lines, 1j * lines])
        return (self._waves.T @ parts.view("float32")).view(parts.dtype) * self._areas

    def gram(self, weights: Array) -> LinearMap:
        """image -> adjoint(weights * forward(image)), for complex images."""
        return lambda image: self.adjoint(weights * self.forward(image), False)


class StateEncoding:
    """The same for a shot of any trajectory that has coil maps. Its points are the pixels of `level`."""

    angle = 0.0

    def __init__(self, shot: Samples, maps: Array, grid: Grid, level: Grid) -> None:
        xp = namespace(shot.data)
        within = (abs(shot.k) * xp.asarray(level.spacing_mm[::-1], xp.float32) <= 0.5001).all(-1)
        kept = within & (shot.measured > 0)
        kept[0, 0] |= ~kept.any()  # one sample of no mask stands for none
        self.k, self.mask, self.data = shot.k[kept], (shot.measured * within)[kept], shot.data[:, kept]
        self.axes = [_line(*side) for side in zip(level.shape, level.spacing_mm, strict=True)]
        self.maps, self._sampling = maps, sampling(level, self.k)
        self._area = prod(grid.shape) / prod(level.shape)

    def forward(self, image: Array) -> Array:
        return self._sampling.forward(self.maps * image) * self._area

    def adjoint(self, samples: Array, real: bool) -> Array:
        image = (self._sampling.adjoint(samples * self._area) * self.maps.conj()).sum(0)
        return image.real if real else image

    def gram(self, weights: Array) -> LinearMap:
        convolve = self._sampling.normal(weights * self._area**2)
        return lambda image: sum(gain.conj() * convolve(gain * image) for gain in self.maps)


Encoding = BladeEncoding | StateEncoding


def typical_gain(maps: Array) -> Array:
    """The maps are divided by this number, so that images have about the scale of their samples."""
    return (abs(maps[(slice(None),) + (slice(None, None, 4),) * (maps.ndim - 1)]) ** 2).sum(0).mean() ** 0.5


def maps_on(level: Grid, maps: Array) -> Array:
    return ratio(linear_resize(maps, level.shape), typical_gain(maps))


def encodings_of(shots: Sequence[Samples], grid: Grid, level: Grid) -> list[Encoding]:
    if shots[0].maps is None:
        return [BladeEncoding(shot, shot.blade, grid, level) for shot in shots if shot.blade]
    maps = maps_on(level, shots[0].maps)
    return [StateEncoding(shot, maps, grid, level) for shot in shots]


def turned_mesh(axes: list[np.ndarray], angle: float, xp: Any = np) -> Array:
    """(axis, *points) in the image's axes, of a grid that is turned by `angle` within the plane."""
    mesh = xp.meshgrid(*map(xp.asarray, axes), indexing="ij", sparse=True)
    x, y, *z = mesh[::-1]
    turned = [cos(angle) * x - sin(angle) * y, sin(angle) * x + cos(angle) * y, *z]
    return xp.stack(xp.broadcast_arrays(*turned))


def places(encoding: Encoding, xp: Any) -> Array:
    """(axis, *points) in mm: where in the scanner an encoding wants the image."""
    return turned_mesh(encoding.axes, encoding.angle, xp)


def shares_of_kspace(encodings: Sequence[Encoding], masks: Sequence[Array], level: Grid) -> list[Array]:
    """The density weights of each encoding's samples among all of them."""
    xp = namespace(masks[0])
    k = xp.concatenate([encoding.k.reshape(-1, len(level.shape)) for encoding in encodings])
    weights = density_compensation(level, k, xp.concatenate([mask.ravel() for mask in masks]))
    pieces = xp.split(weights, np.cumsum([mask.size for mask in masks[:-1]], dtype=int).tolist())
    return [piece.reshape(mask.shape) for piece, mask in zip(pieces, masks, strict=True)]
