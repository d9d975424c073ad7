"""Coil sensitivities from the centre of k-space, however it was sampled.

The image and smooth maps are fitted together by regularised Gauss-Newton steps, the nonlinear inversion
of Uecker et al. (2008). Calibration lines help, but are not needed.
"""

from collections.abc import Sequence
from functools import reduce
from math import prod

import numpy as np

from mocostream.core.arrays import Array, along_axes, energy, namespace, ratio, root_sum_of_squares
from mocostream.core.coils.lines import Lines, Part
from mocostream.core.errors import Refusal
from mocostream.core.grid import Grid
from mocostream.core.operators.base import LinearMap
from mocostream.core.operators.density import density_compensation
from mocostream.core.operators.sampling import sampling
from mocostream.core.solvers.cg import conjugate_gradients

WAVES = 20
"""A map has this many cosines along each axis."""
MARGIN = 1.25
"""They span this many fields of view, so that a map may have any slope at the edge."""
CORNER = 2.0
"""Beyond this many cycles per field of view, waves are increasingly unlikely."""
DAMPINGS = tuple(0.1 / 3**step for step in range(8))
CG_STEPS = 9


class SmoothMaps:
    """These are sums of cosines, from coefficients (channel, *waves) that are of equal prior variance."""

    def __init__(self, shape: tuple[int, ...], waves: tuple[int, ...], like: Array) -> None:
        xp = namespace(like)
        self._bases = []
        for size, count in zip(shape, waves, strict=True):
            position = (np.arange(size) - size // 2) / size / MARGIN + 0.5
            self._bases.append(xp.asarray(np.cos(np.pi * np.outer(position, np.arange(count))), xp.complex64))
        squares = reduce(np.add.outer, [(np.arange(count) / (2 * MARGIN * CORNER)) ** 2 for count in waves])
        self._likelihood = xp.asarray((1 + squares) ** -2, xp.float32)

    def forward(self, coefficients: Array) -> Array:
        return along_axes(self._bases, coefficients * self._likelihood)

    def adjoint(self, maps: Array) -> Array:
        return along_axes([basis.T for basis in self._bases], maps) * self._likelihood


def sensitivities(grid: Grid, parts: Sequence[Part], size: int) -> Array:
    """Give (channel, *grid.shape) maps whose root sum of squares is 1.

    The lines of `parts` may come in any trajectory. The fit uses `size` pixels along an axis.
    """
    xp = namespace(parts[0][1])
    coarse = grid.resized(*(min(size, length) for length in grid.shape))
    # The maps spread the image's spectrum, so samples near the coarse grid's edge would wrap around.
    reach = np.where(np.equal(coarse.shape, grid.shape), 0.501, 0.42) / coarse.spacing_mm
    lines = Lines.within(parts, coarse, reach)
    operator, data = sampling(coarse, lines.k), lines.data
    weights = density_compensation(coarse, lines.k, lines.mask) / prod(coarse.shape)
    if lines.mask.sum() > 0.05 * prod(coarse.shape) and _folds(operator.adjoint(weights + 0j), coarse):
        raise Refusal(
            "lines are skipped evenly and there are no calibration lines, so the image would fold over"
        )
    if len(data) == 1:
        return xp.ones((1, *grid.shape), xp.complex64)
    aliased = operator.adjoint(weights * data)
    aliased *= ratio(1, xp.sqrt(energy(aliased, 0).mean()))
    waves = tuple(min(WAVES, length) for length in coarse.shape)
    coefficients = _invert(operator.normal(weights), aliased, SmoothMaps(coarse.shape, waves, data))
    maps = SmoothMaps(grid.shape, waves, data).forward(coefficients)
    return ratio(maps, root_sum_of_squares(maps))


def _folds(spread: Array, grid: Grid) -> bool:
    """Tell whether the image of a point has a twin elsewhere, as bright as itself."""
    xp = namespace(spread)
    far = energy(grid.positions(xp), 0) > (min(grid.fov_mm) / 5) ** 2
    return bool((abs(spread) * far).max() > 0.97 * abs(spread).max())


def _invert(gram: LinearMap, aliased: Array, smooth: SmoothMaps) -> Array:
    """Give the coefficients of maps for which gram(maps * image) comes nearest to `aliased`."""
    xp, shape = namespace(aliased), aliased.shape[1:]
    pixels, blank = prod(shape), xp.zeros_like(smooth.adjoint(aliased))
    unit = pixels**-0.5  # gives a coefficient the same effect on the data as a pixel has

    def split(unknowns: Array) -> tuple[Array, Array]:
        return unknowns[:pixels].reshape(shape), smooth.forward(unknowns[pixels:].reshape(blank.shape) * unit)

    def improved(unknowns: Array, damping: float) -> Array:
        image, maps = split(unknowns)
        image_conjugate, maps_conjugate = image.conj(), maps.conj()

        def back(misfit: Array) -> Array:
            parts = (maps_conjugate * misfit).sum(0), smooth.adjoint(image_conjugate * misfit) * unit
            return xp.concatenate([part.ravel() for part in parts])

        def normal(change: Array) -> Array:
            image_change, maps_change = split(change)
            return back(gram(maps * image_change + maps_change * image)) + damping * change

        residual = back(aliased - gram(maps * image)) - damping * unknowns
        return conjugate_gradients(normal, unknowns, residual, CG_STEPS)[0]

    unknowns = xp.concatenate([xp.ones(pixels, xp.complex64), blank.ravel()])
    for damping in DAMPINGS:
        unknowns = improved(unknowns, damping)
    return unknowns[pixels:].reshape(blank.shape)
