"""The misfit between the samples and a moving template, at one resolution.

Shot n shows the template at v + field_n(v). Tissue has a brightness of about 1.
"""

from collections.abc import Sequence
from math import prod

import numpy as np

from mocostream.core.arrays import Array, energy, namespace, scipy_module
from mocostream.core.fourier import centred
from mocostream.core.grid import Grid
from mocostream.core.motion.dense.encodings import Samples, encodings_of, places, shares_of_kspace
from mocostream.core.motion.dense.lattice import LatticeToPoints
from mocostream.core.operators.fields import scale_components
from mocostream.core.operators.interpolation import LinearTaps, Oversampling

REACH, FADE = 0.9, 0.15
"""Samples fade out over this share of a level's k-space, up to that: warps bring finer detail in."""


class DataTerm:
    """The shots' samples within the k-space of `level`, divided by `brightness`.

    Samples within about `corner` steps of the centre count for less: changes of contrast show most there.
    """

    def __init__(
        self, shots: Sequence[Samples], grid: Grid, level: Grid, brightness: float, corner: float
    ) -> None:
        self.view, self.grid, self.xp = grid, level, namespace(shots[0].data)
        self.encodings = encodings_of(shots, grid, level)
        self.brightness = brightness
        self.data = [each.data * (1 / brightness) for each in self.encodings]
        self.noise = float(np.mean([(shot.noise / brightness) ** 2 for shot in shots]))
        """The variance of a sample."""
        self.weights = [each.mask * self._emphasis(each.k, corner) for each in self.encodings]
        self.local: list[Array | None] = [None] * len(shots)
        """Each blade's weights within its own coarse image."""
        self.oversampling = Oversampling(level.shape, shots[0].maps is None, shots[0].data)
        per_mm = tuple(1 / step for step in level.spacing_mm)
        self.steps_per_mm = tuple(np.multiply(per_mm, self.oversampling.factors).tolist())
        self._origins = [
            self.oversampling.indices(scale_components(places(each, self.xp), per_mm))
            for each in self.encodings
        ]
        self._to_points: dict[tuple[int, ...], list[LatticeToPoints]] = {}
        self.density = self._density()

    def _emphasis(self, k: Array, corner: float) -> Array:
        reduced = np.less(self.grid.shape, self.view.shape) * 2 * np.array(self.grid.spacing_mm)
        outward = energy(k * self.xp.asarray(reduced[::-1], np.float32), -1) ** 0.5
        steps = 1 + energy(k, -1) * max(self.view.fov_mm) ** 2
        return steps / (steps + corner**2) * ((REACH - outward) / FADE).clip(0, 1)

    def _density(self) -> Array:
        """About the spectrum of the misfit's Hessian for the template, in the FFT's order."""
        xp, shape = self.xp, self.grid.shape
        k = xp.concatenate([each.k.reshape(-1, len(shape)) for each in self.encodings])
        cells = k * xp.asarray(self.grid.fov_mm[::-1], np.float32) + xp.asarray(shape[::-1], np.float32) // 2
        density = xp.zeros(shape, np.float32)
        LinearTaps(cells.T, shape).add_adjoint(
            xp.concatenate([each.ravel() for each in self.weights]), density
        )
        # Coils and warps spread each sample over its neighbours.
        density = (density + scipy_module("ndimage", k).uniform_filter(density, 3, mode="wrap")) / 2
        return scipy_module("fft", k).ifftshift(density) * (prod(self.view.shape) ** 2 / prod(shape))

    def divide_lines(self, gains: np.ndarray | None) -> None:
        """Take out the gains (line,) of the blades' lines."""
        if gains is not None and all(len(each.mask) <= len(gains) for each in self.encodings):
            factors = self.xp.asarray(1 / (self.brightness * gains[:, None]), np.float32)
            self.data = [each.data * centred(factors, (len(each.mask), 1)) for each in self.encodings]

    def gridded(self) -> Array:
        """The complex image of the samples as if nothing had moved."""
        shares = shares_of_kspace(self.encodings, [each.mask for each in self.encodings], self.grid)
        fine = self.xp.zeros(self.oversampling.fine, np.complex64)
        for encoding, share, data, origins in zip(
            self.encodings, shares, self.data, self._origins, strict=True
        ):
            LinearTaps(origins, fine.shape).add_adjoint(encoding.adjoint(share * data, False), fine)
        return self.oversampling.adjoint(fine) * (prod(self.grid.shape) / prod(self.view.shape) ** 2)

    def shift_curvature(self) -> float:
        """The second derivative of one shot's misfit by a shift of the whole image, per square millimetre."""
        total = sum(
            (energy(each.k, -1) * weights * (energy(data, 0) - len(data) * self.noise)).sum()
            for each, weights, data in zip(self.encodings, self.weights, self.data, strict=True)
        )
        return max(float(total), 0) * 8 * np.pi**2 / len(self.grid.shape) / len(self.data)

    def _per_shot(self, lattices: Array) -> list[tuple[LatticeToPoints, Array, Array]]:
        counts = lattices.shape[2:]
        if counts not in self._to_points:
            self._to_points[counts] = [LatticeToPoints(each, self.view, counts) for each in self.encodings]
        steps = scale_components(lattices, self.steps_per_mm)
        return list(zip(self._to_points[counts], self._origins, steps, strict=True))

    def predicted(self, template: Array, lattices: Array) -> list[Array]:
        fine = self.oversampling.forward(template)
        return [
            encoding.forward(LinearTaps(origins + to_points.forward(lattice), fine.shape).forward(fine))
            for encoding, (to_points, origins, lattice) in zip(
                self.encodings, self._per_shot(lattices), strict=True
            )
        ]

    def misfit(self, template: Array, lattices: Array) -> tuple[float, Array, Array]:
        """The weighted squared residual, and half its gradients by the template and by the lattices."""
        xp, fft, real = self.xp, scipy_module("fft", template), template.dtype.kind != "c"
        fine = self.oversampling.forward(template)
        total, by_fine, by_lattices = 0, xp.zeros(fine.shape, fine.dtype), []
        for index, (to_points, origins, lattice) in enumerate(self._per_shot(lattices)):
            encoding, weights, local = self.encodings[index], self.weights[index], self.local[index]
            taps = LinearTaps(origins + to_points.forward(lattice), fine.shape)
            moved, slopes = taps.with_slopes(fine)
            residual = encoding.forward(moved) - self.data[index]
            if local is None:
                weighted = weights * residual
            else:
                roots = xp.sqrt(weights)
                weighted = roots * fft.fft2(local * fft.ifft2(roots * residual))
            total += xp.vdot(residual, weighted).real.astype(np.float64)
            gradient = encoding.adjoint(weighted, real)
            taps.add_adjoint(gradient, by_fine)
            gradient = gradient if real else gradient.conj()
            by_lattices.append(to_points.adjoint(xp.stack([(gradient * slope).real for slope in slopes])))
        by_steps = scale_components(xp.stack(by_lattices), self.steps_per_mm)
        return float(total), self.oversampling.adjoint(by_fine), by_steps
