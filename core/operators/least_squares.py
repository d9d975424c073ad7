"""The weighted least-squares problem that samples pose, whatever the motion."""

from functools import cached_property
from math import prod

from mocostream.core.arrays import Array, energy, namespace
from mocostream.core.grid import Grid
from mocostream.core.operators.base import LinearMap, LinearOperator
from mocostream.core.operators.density import density_compensation


class LeastSquares:
    """The problem is min over x of |D^(1/2) (E x - data)|^2, with the encoding E = W F S T.

    `encoding` takes an image (*batch, *grid.shape) to `data` (*batch, channel, *points). Each sample tells
    of the image's spectrum at `k` (*batch, *points, axis), in cycles/mm, and counts as far as `mask`
    (*batch, *points) says. D is their density compensation, scaled so that the normal operator is near 1
    wherever k-space is covered. A `folded` sample of a real image also stands for one at -k.
    """

    def __init__(
        self,
        grid: Grid,
        encoding: LinearOperator,
        data: Array,
        k: Array,
        mask: Array,
        batch: int = 0,
        folded: bool = False,
    ) -> None:
        self.grid, self.encoding, self.batch = grid, encoding, batch
        self.data, self.k, self.mask = data, k, mask
        self.density_compensation = density_compensation(grid, k, mask, batch, folded)
        """It is shaped like `mask`, and 1 for a lone sample."""
        self.weights = namespace(k).expand_dims(self.density_compensation / prod(grid.shape), batch)
        """This is D, which broadcasts against `data`."""

    @cached_property
    def rhs(self) -> Array:
        """E^H D data is also the gridded image."""
        return self.encoding.adjoint(self.weights * self.data)

    @cached_property
    def normal(self) -> LinearMap:
        """This is x -> E^H D E x."""
        return self.encoding.normal(self.weights)

    @cached_property
    def precondition(self) -> LinearMap | None:
        """An encoding that sees pixels unevenly gives a guess at the inverse of `normal`."""
        return None

    @property
    def noise_gain(self) -> Array:
        """A pixel of `rhs` has this much noise, (*batch,), if that of a sample is 1."""
        return energy(self.weights, tuple(range(self.batch, self.weights.ndim))) ** 0.5
