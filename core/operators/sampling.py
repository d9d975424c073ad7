"""The Fourier sampling F of an image, on or off its own k-space raster."""

from math import prod

import numpy as np

from mocostream.core.arrays import Array, namespace, phasor, scatter, scipy_module
from mocostream.core.fourier import to_image, to_kspace
from mocostream.core.grid import Grid
from mocostream.core.operators.base import LinearMap, LinearOperator
from mocostream.core.operators.nufft import TOLERANCE, Nufft
from mocostream.core.operators.stacks import Stacking, StackSampling


def _spanning(spectrum: Array, batch: int, images: Array) -> Array:
    """Let a (*batch, *shape) spectrum broadcast against (*batch, ..., *shape) images."""
    return spectrum.reshape(
        spectrum.shape[:batch] + (1,) * (images.ndim - spectrum.ndim) + spectrum.shape[batch:]
    )


class OffGridSampling(Nufft):
    """This samples at any `k` (*batch, *points, axis), in cycles/mm."""

    def __init__(self, grid: Grid, k: Array, tolerance: float = TOLERANCE, batch: int = 0) -> None:
        self._cycles_per_pixel = k * namespace(k).asarray(grid.spacing_mm[::-1], "float32")
        super().__init__(grid.shape, self._cycles_per_pixel, tolerance, batch)

    def normal(self, weights: Array) -> LinearMap:
        """F^H diag(weights) F is Toeplitz: a convolution with the PSF on a grid of twice the size."""
        spectrum = self._psf_spectrum(weights).astype("complex64")
        return lambda images: self._convolved(images, spectrum, range(-len(self.shape), 0))

    def _psf_spectrum(self, weights: Array) -> Array:
        fft, shape, batch = scipy_module("fft", weights), self.shape, len(self.batch)
        axes = tuple(range(-len(shape), 0))
        # The weights are real, so the PSF at -x is the conjugate of that at x, and x >= 0 tells all.
        half = shape[-1] // 2 + 1
        doubled = Nufft((*(2 * size for size in shape[:-1]), 2 * half), self._cycles_per_pixel, batch=batch)
        ramp = phasor(2 * np.pi * half * self._cycles_per_pixel[..., 0])
        psf = doubled.adjoint(weights.reshape(self.batch + self.points) * ramp)[..., : shape[-1] + 1]
        return fft.irfftn(fft.ifftshift(psf, axes[:-1]).conj(), axes=axes, norm="forward")

    def _convolved(self, images: Array, spectrum: Array, axes: range) -> Array:
        """Take one axis at a time, so that no transform runs over padding alone."""
        fft = scipy_module("fft", images)
        for axis in axes:
            images = fft.fft(images, 2 * self.shape[axis], axis)
        images *= _spanning(spectrum, len(self.batch), images)
        for axis in reversed(axes):
            kept = (..., slice(self.shape[axis])) + (slice(None),) * (-1 - axis)
            images = fft.ifft(images, axis=axis, overwrite_x=True)[kept]
        return images


class RealSampling(OffGridSampling):
    """This samples real images. Its adjoint is real too, and its normal operator takes half the work."""

    def adjoint(self, samples: Array, /) -> Array:
        return super().adjoint(samples).real

    def normal(self, weights: Array) -> LinearMap:
        fft, width, axes = scipy_module("fft", weights), self.shape[-1], tuple(range(-len(self.shape), 0))
        spectrum = self._psf_spectrum(weights)
        opposite = self._xp.roll(self._xp.flip(spectrum, axes), 1, axes)
        even = ((spectrum[..., : width + 1] + opposite[..., : width + 1]) / 2).astype("complex64")

        def convolve(images: Array) -> Array:
            rows = self._convolved(fft.rfft(images, 2 * width), even, range(axes[0], -1))
            return fft.irfft(rows)[..., :width]

        return convolve


class OnGridSampling(LinearOperator):
    """This is the same for samples that lie on the grid's own k-space raster, and needs FFTs alone."""

    def __init__(self, grid: Grid, k: Array, batch: int = 0) -> None:
        xp = namespace(k)
        self.shape, self.batch, self.points = grid.shape, k.shape[:batch], k.shape[batch:-1]
        self._axes = tuple(range(-len(grid.shape), 0))
        self._cells = xp.arange(prod(self.batch))[:, None]
        for axis, (size, fov) in enumerate(zip(grid.shape, grid.fov_mm, strict=True)):
            step = xp.rint(k[..., -1 - axis].reshape(len(self._cells), -1) * fov).astype(xp.int64)
            self._cells = self._cells * size + (step + size // 2) % size

    def forward(self, images: Array, /) -> Array:
        spectra = self._by_channel(to_kspace(images, self._axes), self.shape)
        samples = spectra.reshape(len(spectra), -1)[:, self._cells].swapaxes(0, 1)
        return samples.reshape(images.shape[: -len(self.shape)] + self.points)

    def adjoint(self, samples: Array, /) -> Array:
        rows = self._by_channel(samples, self.points)
        spectra = namespace(samples).stack(
            [self._spread(row.real) + 1j * self._spread(row.imag) for row in rows], 1
        )
        return to_image(spectra.reshape(samples.shape[: -len(self.points)] + self.shape), self._axes) * prod(
            self.shape
        )

    def normal(self, weights: Array) -> LinearMap:
        fft, axes, batch = scipy_module("fft", weights), self._axes, len(self.batch)
        spectrum = fft.ifftshift(self._spread(weights).reshape(self.batch + self.shape), axes) * prod(
            self.shape
        )
        return lambda images: fft.ifftn(
            fft.fftn(images, axes=axes) * _spanning(spectrum, batch, images), axes=axes
        )

    def _by_channel(self, values: Array, last: tuple[int, ...]) -> Array:
        return values.reshape(len(self._cells), -1, prod(last)).swapaxes(0, 1)

    def _spread(self, values: Array) -> Array:
        images, values = len(self._cells), values.astype("float32").reshape(self._cells.shape)
        return scatter(self._cells, values, images * prod(self.shape)).reshape(images, -1)


def sampling(grid: Grid, k: Array, batch: int = 0) -> OnGridSampling | OffGridSampling | StackSampling:
    """Give the fastest operator for these positions."""
    xp = namespace(k)
    if stacking := Stacking.of(grid, k, batch):
        return StackSampling(
            grid, stacking, OffGridSampling(stacking.plane, stacking.paths), k.shape[batch:-1]
        )
    fov_mm, points = xp.asarray(grid.fov_mm[::-1], xp.float32), k.reshape(-1, k.shape[-1])
    trials = (some * fov_mm for some in (points[::97], points))  # a few points mostly settle it
    on_grid = all(float(abs(steps - xp.rint(steps)).max()) < 1e-3 for steps in trials)
    return OnGridSampling(grid, k, batch) if on_grid else OffGridSampling(grid, k, batch=batch)
