"""The data term of the fit, at one resolution: the sum over shots of |W_n (F_n S T_n template - data_n)|^2.

T_n follows from the lattice of shot n. The samples are scaled so that tissue has a brightness of about 1.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import reduce
from math import prod
from operator import add
from typing import TypeVar

import numpy as np

from mocostream.core.arrays import Array, energy, namespace, scipy_module
from mocostream.core.grid import Grid
from mocostream.core.motion.dense.encoding import Encoder
from mocostream.core.motion.dense.lattice import to_points
from mocostream.core.operators.base import LinearOperator
from mocostream.core.operators.fields import scale_components
from mocostream.core.operators.interpolation import Interpolation, LinearInterpolation, SparseInterpolation
from mocostream.core.samples import Samples
from mocostream.core.threads import in_threads

R = TypeVar("R")

REACH, FADE = 0.9, 0.15
"""Samples fade out over this share of a coarse grid's k-space, up to that: warps bring finer detail in."""


class DataTerm:
    """This holds the samples within the k-space of `grid`, divided by `brightness`.

    Samples within about `corner` steps of the centre count for less: changes of contrast show most there.
    Lists have one entry for each of the encoder's groups.
    """

    def __init__(self, samples: Samples, grid: Grid, brightness: float, corner: float, real: bool) -> None:
        self.view, self.grid, self.xp = samples.grid, grid, namespace(samples.data)
        self._samples, self._scale = samples, 1 / brightness
        self._area = prod(self.view.shape) / prod(grid.shape)
        self.encoder = encoder = Encoder(samples, grid, real)
        self.data = self.measured = [each * self._scale for each in encoder.data]
        """The first has the gains of the lines divided out."""
        self.noise = (float(samples.noise) / brightness) ** 2
        """This is the variance of a sample."""
        self.weights = [group.mask * self._emphasis(group.k, corner) for group in encoder.groups]
        self.local: list[Array | None] = [None] * len(self.data)
        """A blade may have further weights within its own coarse image."""
        self.whole: list[Array] = []
        """Or it may have one further weight, as `by_group` gives it."""
        self._origins = [encoder.indices(encoder.points_mm(group)) for group in encoder.groups]
        self._to_points: dict[tuple[int, ...], list[LinearOperator]] = {}
        self.density = self._density(self.weights)

    def _emphasis(self, k: Array, corner: float) -> Array:
        reduced = np.less(self.grid.shape, self.view.shape) * 2 * np.array(self.grid.spacing_mm)
        outward = energy(k * self.xp.asarray(reduced[::-1], np.float32), -1) ** 0.5
        steps = 1 + energy(k, -1) * max(self.view.fov_mm) ** 2
        return steps / (steps + corner**2) * ((REACH - outward) / FADE).clip(0, 1)

    def _density(self, weights: list[Array]) -> Array:
        """Approximate the spectrum of the Hessian by the template, in the FFT's order.

        Leading axes of each group's `weights` stay.
        """
        xp, shape = self.xp, self.grid.shape
        k = xp.concatenate([group.k.reshape(-1, len(shape)) for group in self.encoder.groups])
        cells = k * xp.asarray(self.grid.fov_mm[::-1], np.float32) + xp.asarray(shape[::-1], np.float32) // 2
        leading, axes = weights[0].shape[: -self.weights[0].ndim], tuple(range(-len(shape), 0))
        flat = xp.concatenate([each.reshape(*leading, -1) for each in weights], -1)
        density = LinearInterpolation(cells.T, shape).adjoint(flat)
        # Coils and warps spread each sample over its neighbours.
        sizes = (1,) * len(leading) + (3,) * len(shape)
        density = (density + scipy_module("ndimage", k).uniform_filter(density, sizes, mode="wrap")) / 2
        return scipy_module("fft", k).ifftshift(density, axes) * (self._area**2 * prod(shape))

    def divide_lines(self, gains: np.ndarray | None) -> None:
        """Take the gains (line,) out of the data, if they are for blades of this width."""
        if gains is not None and len(gains) == self._samples.mask.shape[1]:
            self.data = self.encoder.select(self._samples.weighted(np.ones(1), gains[None] / self._scale))

    def gridded(self) -> Array:
        """Give the image of the samples as if nothing had moved."""
        return self.encoder.problem(list(map(self.encoder.warp, self._origins))).rhs * (
            self._scale / self._area
        )

    def shift_curvature(self) -> float:
        """Give the second derivative of one shot's term by a shift of the whole image, per mm^2."""
        total = sum(
            (energy(group.k, -1) * weights * (energy(data, 0) - len(data) * self.noise)).sum()
            for group, weights, data in zip(self.encoder.groups, self.weights, self.data, strict=True)
        )
        return max(float(total), 0) * 8 * np.pi**2 / len(self.grid.shape) / len(self._samples.k)

    def by_group(self, values: np.ndarray) -> list[Array]:
        """Split one number a blade, so that the parts broadcast against the groups' samples."""
        values = self.xp.asarray(values, np.float32)
        return [values[group.members, None, None] for group in self.encoder.groups]

    def _splines(self, lattices: Array) -> list[LinearOperator]:
        if (counts := lattices.shape[2:]) not in self._to_points:
            self._to_points[counts] = [to_points(group, self.view, counts) for group in self.encoder.groups]
        return self._to_points[counts]

    def _warps(self, lattices: Array) -> Callable[[int], LinearInterpolation]:
        """Give the function from the number of a group to its T_n."""
        splines, encoder = self._splines(lattices), self.encoder
        steps = scale_components(lattices, encoder.steps_per_mm).swapaxes(0, 1)
        return lambda index: encoder.warp(
            self._origins[index] + splines[index].forward(steps[:, encoder.groups[index].members])
        )

    def held_warps(self, lattices: Array) -> list[SparseInterpolation]:
        """Give each group's T_n, for a fit of the template alone."""
        warps = self._warps(lattices)
        return list(self._each_group(lambda index: warps(index).as_matrix()))

    def _images(self, template: Array) -> Sequence[Array]:
        """Give the images that a template consists of. `_template` joins them again."""
        return [template]

    def _template(self, images: Sequence[Array]) -> Array:
        return images[0]

    def _mixed(self, parts: Sequence[Array]) -> Array:
        """Give a group's samples from those of each image. `_unmixed` is the adjoint."""
        return parts[0]

    def _unmixed(self, samples: Array) -> Sequence[Array]:
        return [samples]

    def _finer(self, template: Array) -> list[Array]:
        return [self.encoder.prepare.forward(image * self._area) for image in self._images(template)]

    def _each_group(self, function: Callable[[int], R]) -> Iterator[R]:
        return in_threads(function, range(len(self.data)), self._origins[0][0].size)

    def parts(self, template: Array, lattices: Array) -> list[list[Array]]:
        """Give each group's samples of each image."""
        fine, warps = self._finer(template), self._warps(lattices)

        def sampled(index: int) -> list[Array]:
            return list(map((self.encoder.groups[index].operator @ warps(index)).forward, fine))

        return list(self._each_group(sampled))

    def predicted(self, template: Array, lattices: Array) -> list[Array]:
        return list(map(self._mixed, self.parts(template, lattices)))

    def _weighted(self, residual: Array, index: int) -> Array:
        weights, local, fft = self.weights[index], self.local[index], scipy_module("fft", residual)
        if local is None:
            return (weights * self.whole[index] if self.whole else weights) * residual
        roots = self.xp.sqrt(weights)
        return roots * fft.fft2(local * fft.ifft2(roots * residual))

    def misfit(
        self, template: Array, lattices: Array, held: Sequence[SparseInterpolation] = ()
    ) -> tuple[float, Array, Array]:
        """Give the value, and half its gradients by the template and by the lattices.

        If the lattices are `held`, these are their warps, and their gradient is left at 0.
        """
        xp, fine, splines = self.xp, self._finer(template), self._splines(lattices)
        warps, by_steps = self._warps(lattices), xp.zeros_like(lattices)

        def through(index: int) -> tuple[Array, Interpolation, list[Array]]:
            group, warp = self.encoder.groups[index], held[index] if held else warps(index)
            if isinstance(warp, SparseInterpolation):
                moved, slopes = tuple(map(warp.forward, fine)), ()
            else:
                moved, slopes = zip(*map(warp.with_slopes, fine), strict=True)
            residual = self._mixed(list(map(group.operator.forward, moved))) - self.data[index]
            weighted = self._weighted(residual, index)
            gradients = list(map(group.operator.adjoint, self._unmixed(weighted)))
            if slopes:
                pairs = zip(gradients, slopes, strict=True)
                by_points = reduce(add, ((each.conj() * slope).real for each, slope in pairs))
                by_steps[group.members] = splines[index].adjoint(by_points).swapaxes(0, 1)
            return xp.vdot(residual, weighted).real.astype(np.float64), warp, gradients

        total, by_fine = 0, [xp.zeros(image.shape, image.dtype) for image in fine]
        for value, warp, gradients in self._each_group(through):
            total += value
            for gradient, by_image in zip(gradients, by_fine, strict=True):
                warp.add_adjoint(gradient, by_image)
        by_template = self._template(list(map(self.encoder.prepare.adjoint, by_fine))) * self._area
        return float(total), by_template, scale_components(by_steps, self.encoder.steps_per_mm)
