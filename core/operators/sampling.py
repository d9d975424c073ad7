"""Taking k-space samples of an image, on or off its grid."""

from collections.abc import Callable
from math import prod

from mocostream.core.arrays import Array, namespace, scipy_module
from mocostream.core.fourier import to_image, to_kspace
from mocostream.core.grid import Grid
from mocostream.core.operators.nufft import TOLERANCE, Nufft

Operator = Callable[[Array], Array]


class OffGridSampling(Nufft):
    """Samples at any `k` (*points, axis), in cycles/mm."""

    def __init__(self, grid: Grid, k: Array, tolerance: float = TOLERANCE) -> None:
        xp = namespace(k)
        self._cycles_per_pixel = k * xp.asarray(grid.spacing_mm[::-1], xp.float32)
        super().__init__(grid.shape, self._cycles_per_pixel, tolerance)

    def gram(self, weights: Array) -> Operator:
        """image -> adjoint(weights * forward(image)), as one convolution on a grid of twice the size."""
        fft, shape = scipy_module("fft", weights), self.shape
        axes = range(-len(shape), 0)
        spread = Nufft(tuple(2 * size for size in shape), self._cycles_per_pixel).adjoint(weights)
        spectrum = fft.fftn(fft.ifftshift(spread)).real.astype("complex64")

        def convolve(image: Array) -> Array:
            # One axis at a time, so that no transform runs over padding alone.
            for axis in axes:
                image = fft.fft(image, 2 * shape[axis], axis)
            image *= spectrum
            for axis in reversed(axes):
                kept = (..., slice(shape[axis])) + (slice(None),) * (-1 - axis)
                image = fft.ifft(image, axis=axis, overwrite_x=True)[kept]
            return image

        return convolve


class OnGridSampling:
    """The same for samples that lie on the grid's own k-space raster: FFTs alone."""

    def __init__(self, grid: Grid, k: Array) -> None:
        xp = namespace(k)
        self.shape, self.points = grid.shape, k.shape[:-1]
        self._axes = tuple(range(-len(grid.shape), 0))
        self._cells = xp.zeros(prod(self.points), xp.int64)
        for axis, (size, fov) in enumerate(zip(grid.shape, grid.fov_mm, strict=True)):
            step = xp.rint(k[..., -1 - axis].ravel() * fov).astype(xp.int64)
            self._cells = self._cells * size + (step + size // 2) % size

    def forward(self, images: Array) -> Array:
        leading = images.shape[: -len(self.shape)]
        spectra = to_kspace(images, self._axes).reshape(*leading, -1)
        return spectra[..., self._cells].reshape(leading + self.points)

    def adjoint(self, samples: Array) -> Array:
        xp, leading = namespace(samples), samples.shape[: -len(self.points)]
        rows = samples.reshape(-1, len(self._cells))
        spectra = xp.stack([self._scatter(row.real) + 1j * self._scatter(row.imag) for row in rows])
        return to_image(spectra.reshape(leading + self.shape), self._axes) * prod(self.shape)

    def gram(self, weights: Array) -> Operator:
        fft = scipy_module("fft", weights)
        spectrum = fft.ifftshift(self._scatter(weights.ravel()).reshape(self.shape)) * prod(self.shape)
        return lambda image: fft.ifftn(fft.fftn(image, axes=self._axes) * spectrum, axes=self._axes)

    def _scatter(self, values: Array) -> Array:
        xp = namespace(values)
        return xp.bincount(self._cells, values, prod(self.shape)).astype(xp.float32)


def sampling(grid: Grid, k: Array) -> OnGridSampling | OffGridSampling:
    """The fastest operator for these positions."""
    xp = namespace(k)
    steps = k * xp.asarray(grid.fov_mm[::-1], xp.float32)
    on_grid = float(xp.abs(steps - xp.rint(steps)).max()) < 1e-3
    return OnGridSampling(grid, k) if on_grid else OffGridSampling(grid, k)
