"""Zero-filled images with their point-spread function (PSF), which is what registration compares."""

from math import prod

from mocostream.core.arrays import Array, namespace
from mocostream.core.fourier import to_kspace
from mocostream.core.grid import Grid
from mocostream.core.operators.density import density_compensation
from mocostream.core.operators.sampling import sampling


def within_nyquist(grid: Grid, k: Array) -> Array:
    """Say for each of `k` (..., axis), in cycles/mm, whether it lies within the k-space of `grid`."""
    return (abs(k) * namespace(k).asarray(grid.spacing_mm[::-1], "float32") <= 0.5001).all(-1)


def zero_filled(grid: Grid, k: Array, data: Array, mask: Array, maps: Array | None) -> tuple[Array, Array]:
    """Return the image S^H F^H D data, with D the density compensation, and its transfer function.

    `k` is (*points, axis) in cycles/mm, `data` (channel, *points), `mask` (*points) and `maps`
    (channel, *grid.shape), or None for one plain channel. The transfer function is the centred spectrum
    of the PSF F^H D: it is near 1 where k-space is sampled.
    """
    xp, near = namespace(k), within_nyquist(grid, k)
    mask = mask * near
    near[(0,) * near.ndim] = True  # A Fourier operator needs one sample, if only a masked one.
    k, data = k[near], data[:, near]
    weights = density_compensation(grid, k, mask[near]) / prod(grid.shape)
    images = sampling(grid, k).adjoint(xp.concatenate([weights * data, weights[None]]))
    image = images[0] if maps is None else (maps.conj() * images[:-1]).sum(0)
    return image, to_kspace(images[-1], tuple(range(image.ndim))).real
