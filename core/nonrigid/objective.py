"""The cost of a template image and one field a shot, given the k-space samples, at one resolution.

Shot n shows the template at v + field_n(v). The cost is the squared misfit of the samples, plus the
template's total variation, plus a Gaussian prior on the fields. Tissue has a brightness of about 1.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from math import prod

import numpy as np

from mocostream.core.arrays import Array, energy, namespace, ratio, scipy_module
from mocostream.core.grid import Grid
from mocostream.core.nonrigid.encodings import Samples, encodings_of, places, shares_of_kspace
from mocostream.core.nonrigid.fields import scale_components
from mocostream.core.nonrigid.interpolation import LinearTaps, Oversampling
from mocostream.core.nonrigid.lattice import LatticeToPoints, Modes, Waves
from mocostream.core.nonrigid.quasi_newton import minimise

REACH, FADE = 0.9, 0.15
"""Samples fade out over this share of a level's k-space, up to that: beyond, a warp brings in finer detail."""
FLAT = 0.03
"""Differences between pixels below this count as in a quadratic prior."""


class Level:
    """The shots' samples within the k-space of `level`, divided by `brightness`.

    Samples within about `corner` steps of the centre count for less: changes of contrast show most there.
    """

    def __init__(
        self, shots: Sequence[Samples], grid: Grid, level: Grid, brightness: float, corner: float
    ) -> None:
        self.view, self.grid, self.xp = grid, level, namespace(shots[0].data)
        self.encodings = encodings_of(shots, grid, level)
        self.data = [each.data * (1 / brightness) for each in self.encodings]
        self.noise = float(np.mean([(shot.noise / brightness) ** 2 for shot in shots]))
        """The variance of a sample."""
        self.weights = [each.trust * self._emphasis(each.k, corner) for each in self.encodings]
        self.local: list[Array | None] = [None] * len(shots)
        """Each blade's weights within its own coarse image."""
        self.oversampling = Oversampling(level.shape, shots[0].maps is None, shots[0].data)
        per_mm = tuple(1 / step for step in level.spacing_mm)
        self.steps_per_mm = tuple(np.multiply(per_mm, self.oversampling.factors).tolist())
        self._origins = [
            self.oversampling.indices(scale_components(places(each, self.xp), per_mm))
            for each in self.encodings
        ]
        self._carriers: dict[tuple[int, ...], list[LatticeToPoints]] = {}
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

    def gridded(self) -> Array:
        """The complex image of the samples as if nothing had moved."""
        shares = shares_of_kspace(self.encodings, [each.trust for each in self.encodings], self.grid)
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

    def _taps(self, lattices: Array) -> list[tuple[LatticeToPoints, Array, Array]]:
        counts = lattices.shape[2:]
        if counts not in self._carriers:
            self._carriers[counts] = [LatticeToPoints(each, self.view, counts) for each in self.encodings]
        steps = scale_components(lattices, self.steps_per_mm)
        return list(zip(self._carriers[counts], self._origins, steps, strict=True))

    def predicted(self, template: Array, lattices: Array) -> list[Array]:
        fine = self.oversampling.forward(template)
        return [
            encoding.forward(LinearTaps(origins + carrier.forward(lattice), fine.shape).forward(fine))
            for encoding, (carrier, origins, lattice) in zip(
                self.encodings, self._taps(lattices), strict=True
            )
        ]

    def misfit(self, template: Array, lattices: Array) -> tuple[float, Array, Array]:
        """The weighted squared residual, and half its gradients by the template and by the lattices."""
        xp, fft, real = self.xp, scipy_module("fft", template), template.dtype.kind != "c"
        fine = self.oversampling.forward(template)
        total, by_fine, by_lattices = 0, xp.zeros(fine.shape, fine.dtype), []
        for index, (carrier, origins, lattice) in enumerate(self._taps(lattices)):
            encoding, weights, local = self.encodings[index], self.weights[index], self.local[index]
            taps = LinearTaps(origins + carrier.forward(lattice), fine.shape)
            moved, slopes = taps.with_slopes(fine)
            residual = encoding.forward(moved) - self.data[index]
            if local is None:
                weighted = weights * residual
            else:
                roots = xp.sqrt(weights)
                weighted = roots * fft.fft2(local * fft.ifft2(roots * residual))
            total += xp.vdot(residual, weighted).real.astype(np.float64)
            pull = encoding.adjoint(weighted, real)
            taps.add_adjoint(pull, by_fine)
            pull = pull if real else pull.conj()
            by_lattices.append(carrier.adjoint(xp.stack([(pull * slope).real for slope in slopes])))
        by_steps = scale_components(xp.stack(by_lattices), self.steps_per_mm)
        return float(total), self.oversampling.adjoint(by_fine), by_steps


def variation(image: Array) -> tuple[float, Array]:
    """The smoothed total variation of a real image, and its gradient."""
    xp = namespace(image)
    rises = [xp.roll(image, -1, axis) - image for axis in range(image.ndim)]
    sizes = xp.sqrt(sum(rise * rise for rise in rises) + FLAT**2)
    fluxes = [rise / sizes for rise in rises]
    gradient = sum(xp.roll(flux, 1, axis) - flux for axis, flux in enumerate(fluxes))
    return float((sizes - FLAT).sum(dtype=np.float64)), gradient


@dataclass(frozen=True)
class Priors:
    """All in the units of the misfit."""

    variation: tuple[float, ...]
    """The weight of the total variation of the template's real part and, if it has one, its imaginary part."""
    waves: Waves
    modes: Modes
    error: float
    """The variance of a sample's misfit, against which the fields' prior is weighed."""
    curvature: float
    """Of the misfit by a wave's amplitude, as far as the preconditioner is concerned."""


class Objective:
    """The cost as a function of one real vector: the template's parts, then the amplitudes of the waves.

    A complex template is `phase` times its parts, so that the imaginary one is small where phase is smooth.
    """

    def __init__(self, level: Level, priors: Priors, phase: Array | None) -> None:
        xp = level.xp
        self._level, self._priors, self._phase = level, priors, phase
        self._shape = (len(priors.variation), *level.grid.shape)
        self._patterns = xp.asarray(priors.modes.patterns, np.float32)
        precision = priors.error / np.multiply.outer(priors.modes.variances, priors.waves.spectrum)[:, None]
        self._precision = xp.asarray(precision.clip(max=1e30), np.float32)

        axes = tuple(range(len(level.grid.shape)))
        cycles = scale_components(level.grid.frequencies(xp), level.grid.spacing_mm)
        roughness = scipy_module("fft", cycles).ifftshift(2 * (xp.sin(np.pi * cycles) ** 2).sum(0) + 1e-3)
        density = level.density + xp.roll(xp.flip(level.density), (1,) * len(axes), axes)
        curvatures = xp.stack([density + weight / FLAT * roughness for weight in priors.variation])
        self._compliance = 1 / curvatures[..., : self._shape[-1] // 2 + 1]

    def pack(self, template: Array, lattices: Array) -> Array:
        xp = self._level.xp
        amplitudes = self._priors.waves.inverse(xp.tensordot(self._patterns.T, lattices, 1))
        return xp.concatenate([part.ravel() for part in (*self._parts(template), amplitudes)])

    def unpack(self, vector: Array) -> tuple[Array, Array]:
        """The template and the lattices."""
        parts, amplitudes = self._split(vector)
        template = parts[0] if self._phase is None else (parts[0] + 1j * parts[1]) * self._phase
        return template, self._priors.waves.forward(self._level.xp.tensordot(self._patterns, amplitudes, 1))

    def _parts(self, image: Array) -> list[Array]:
        if self._phase is None:
            return [image]
        image = image * self._phase.conj()
        return [image.real, image.imag]

    def _split(self, vector: Array) -> tuple[Array, Array]:
        parts, amplitudes = vector[: prod(self._shape)], vector[prod(self._shape) :]
        nodes = self._precision.shape[2:]
        return parts.reshape(self._shape), amplitudes.reshape(-1, len(nodes), *nodes)

    def __call__(self, vector: Array) -> tuple[float, Array]:
        xp, (parts, amplitudes) = self._level.xp, self._split(vector)
        cost, by_template, by_lattices = self._level.misfit(*self.unpack(vector))
        gradients = []
        for part, by_part, weight in zip(
            parts, self._parts(by_template), self._priors.variation, strict=True
        ):
            size, slope = variation(part)
            cost += weight * size
            gradients.append(2 * by_part + weight * slope)
        restoring = self._precision * amplitudes
        by_amplitudes = self._priors.waves.adjoint(xp.tensordot(self._patterns.T, by_lattices, 1))
        gradients.append(2 * by_amplitudes + restoring)
        cost += float(xp.vdot(restoring, amplitudes)) / 2
        return cost, xp.concatenate([each.ravel() for each in gradients])

    def improved(
        self, template: Array, lattices: Array, evaluations: int, hold_template: bool = False
    ) -> tuple[Array, Array]:
        xp, fft, axes = self._level.xp, scipy_module("fft", template), tuple(range(1, len(self._shape)))
        compliance = self._compliance * (not hold_template)

        def precondition(gradient: Array) -> Array:
            parts, amplitudes = self._split(gradient)
            parts = fft.irfftn(fft.rfftn(parts, axes=axes) * compliance, self._shape[1:], axes)
            amplitudes = ratio(amplitudes, self._priors.curvature + self._precision)
            return xp.concatenate([parts.ravel(), amplitudes.ravel()])

        return self.unpack(minimise(self, self.pack(template, lattices), precondition, evaluations))
