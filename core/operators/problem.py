"""The weighted least-squares problem that samples of one still image pose."""

from functools import cached_property
from math import prod

from mocostream.core.arrays import Array, energy, namespace
from mocostream.core.grid import Grid
from mocostream.core.operators.density import density_weights
from mocostream.core.operators.sampling import Operator, sampling


class Problem:
    """Samples are weighted by their density, so that `normal` is near 1 wherever k-space is covered.

    `k` is (*points, axis) in cycles/mm, `data` (channel, *points) and `trust` (*points) from 0 to 1.
    `maps` is (channel, *grid.shape) with a root sum of squares of at most 1, or None for one plain channel.
    """

    def __init__(self, grid: Grid, k: Array, data: Array, trust: Array, maps: Array | None = None) -> None:
        self.weights = density_weights(grid, k, trust)
        self._maps, self._sampling = maps, sampling(grid, k)
        scaled = self.weights / prod(grid.shape)
        self.rhs = self.adjoint(scaled * data)
        self.noise_gain = float(namespace(k).sqrt(energy(scaled)))
        """The noise of a pixel of `rhs`, for samples whose noise is 1."""

    @cached_property
    def _gram(self) -> Operator:
        return self._sampling.gram(self.weights / prod(self._sampling.shape))

    def forward(self, image: Array) -> Array:
        return self._sampling.forward(image[None] if self._maps is None else self._maps * image)

    def adjoint(self, samples: Array) -> Array:
        images = self._sampling.adjoint(samples)
        return images[0] if self._maps is None else (self._maps.conj() * images).sum(0)

    def normal(self, image: Array) -> Array:
        if self._maps is None:
            return self._gram(image)
        return sum(gain.conj() * self._gram(gain * image) for gain in self._maps)
