"""The data term of the fit, at one resolution: the sum over shots of |W_n (F_n S T_n template - data_n)|^2.

T_n follows from the lattice of shot n. The samples are scaled so that tissue has a brightness of about 1.
"""

from collections.abc import Iterator
from math import prod

import numpy as np

from mocostream.core.arrays import Array, energy, namespace, scipy_module
from mocostream.core.grid import Grid
from mocostream.core.motion.dense.encoding import Encoder
from mocostream.core.motion.dense.lattice import to_points
from mocostream.core.operators.base import LinearOperator
from mocostream.core.operators.fields import scale_components
from mocostream.core.operators.interpolation import LinearInterpolation
from mocostream.core.samples import Samples

REACH, FADE = 0.9, 0.15
"""Samples fade out over this share of a coarse grid's k-space, up to that: warps bring finer detail in."""


class DataTerm:
    """This holds the samples within the k-space of `grid`, divided by `brightness`.

    Samples within about `corner` steps of the centre count for less: changes of contrast show most there.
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
        self.weights = [shot.mask * self._emphasis(shot.k, corner) for shot in encoder.shots]
        self.local: list[Array | None] = [None] * len(self.data)
        """A blade may have further weights within its own coarse image."""
        self._origins = [encoder.indices(encoder.points_mm(index)) for index in range(len(self.data))]
        self._to_points: dict[tuple[int, ...], list[LinearOperator]] = {}
        self.density = self._density(self.weights)

    def _emphasis(self, k: Array, corner: float) -> Array:
        reduced = np.less(self.grid.shape, self.view.shape) * 2 * np.array(self.grid.spacing_mm)
        outward = energy(k * self.xp.asarray(reduced[::-1], np.float32), -1) ** 0.5
        steps = 1 + energy(k, -1) * max(self.view.fov_mm) ** 2
        return steps / (steps + corner**2) * ((REACH - outward) / FADE).clip(0, 1)

    def _density(self, weights: list[Array]) -> Array:
        """Approximate the spectrum of the Hessian by the template, in the FFT's order.

        Leading axes of each shot's `weights` stay.
        """
        xp, shape = self.xp, self.grid.shape
        k = xp.concatenate([shot.k.reshape(-1, len(shape)) for shot in self.encoder.shots])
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
            (energy(shot.k, -1) * weights * (energy(data, 0) - len(data) * self.noise)).sum()
            for shot, weights, data in zip(self.encoder.shots, self.weights, self.data, strict=True)
        )
        return max(float(total), 0) * 8 * np.pi**2 / len(self.grid.shape) / len(self.data)

    def _warps(self, lattices: Array) -> Iterator[tuple[LinearOperator, LinearOperator, LinearInterpolation]]:
        """Yield for each shot F_n S, the map from its lattice to its points, and T_n."""
        counts, shots = lattices.shape[2:], self.encoder.shots
        if counts not in self._to_points:
            self._to_points[counts] = [to_points(shot, self.view, counts) for shot in shots]
        steps = scale_components(lattices, self.encoder.steps_per_mm)
        for shot, spline, origins, lattice in zip(
            shots, self._to_points[counts], self._origins, steps, strict=True
        ):
            yield shot.operator, spline, self.encoder.warp(origins + spline.forward(lattice))

    def predicted(self, template: Array, lattices: Array) -> list[Array]:
        fine = self.encoder.prepare.forward(template * self._area)
        return [(operator @ warp).forward(fine) for operator, _, warp in self._warps(lattices)]

    def _weighted(self, residual: Array, index: int) -> Array:
        weights, local, fft = self.weights[index], self.local[index], scipy_module("fft", residual)
        if local is None:
            return weights * residual
        roots = self.xp.sqrt(weights)
        return roots * fft.fft2(local * fft.ifft2(roots * residual))

    def misfit(self, template: Array, lattices: Array) -> tuple[float, Array, Array]:
        """Give the value, and half its gradients by the template and by the lattices."""
        xp, fine = self.xp, self.encoder.prepare.forward(template * self._area)
        total, by_fine, by_lattices = 0, xp.zeros(fine.shape, fine.dtype), []
        for index, (operator, spline, warp) in enumerate(self._warps(lattices)):
            moved, slopes = warp.with_slopes(fine)
            residual = operator.forward(moved) - self.data[index]
            weighted = self._weighted(residual, index)
            total += xp.vdot(residual, weighted).real.astype(np.float64)
            gradient = operator.adjoint(weighted)
            warp.add_adjoint(gradient, by_fine)
            gradient = gradient.conj()
            by_lattices.append(spline.adjoint(xp.stack([(gradient * slope).real for slope in slopes])))
        by_steps = scale_components(xp.stack(by_lattices), self.encoder.steps_per_mm)
        return float(total), self.encoder.prepare.adjoint(by_fine) * self._area, by_steps
