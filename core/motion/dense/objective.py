"""The cost of a template image and one field a shot.

It is the squared misfit of the samples, plus the template's total variation, plus a Gaussian prior on the
fields.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from math import prod

import numpy as np

from mocostream.core.arrays import Array, namespace, ratio, scipy_module
from mocostream.core.motion.dense.data_term import DataTerm
from mocostream.core.motion.dense.lattice import BendingBasis, Modes
from mocostream.core.operators.fields import scale_components
from mocostream.core.solvers.lbfgs import minimise

FLAT = 0.03
"""Differences between pixels below this count as in a quadratic prior."""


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

    variation: Sequence[float]
    """Weights of the total variation of the template's real part and, if it has one, its imaginary part."""
    basis: BendingBasis
    modes: Modes
    error: float
    """The variance of a sample's misfit, against which the fields' prior is weighed."""
    curvature: float
    """Of the misfit by a wave's amplitude, as far as the preconditioner is concerned."""


class Objective:
    """The cost as a function of one real vector: the template's parts, then the amplitudes of the basis.

    What the first `lattices` have outside the modes stays as it is.
    A complex template is `phase` times its parts, so that the imaginary one is small where phase is smooth.
    """

    def __init__(self, level: DataTerm, priors: Priors, phase: Array | None, lattices: Array) -> None:
        xp = level.xp
        self._level, self._priors, self._phase = level, priors, phase
        self._shape = (len(priors.variation), *level.grid.shape)
        self._patterns = xp.asarray(priors.modes.patterns, np.float32)
        mixed = xp.tensordot(self._patterns.T, lattices, 1)
        self._amplitudes = priors.basis.inverse(mixed)
        self._common = lattices - xp.tensordot(self._patterns, mixed, 1)
        precision = priors.error / np.multiply.outer(priors.modes.variances, priors.basis.spectrum)[:, None]
        self._precision = xp.asarray(precision.clip(max=1e30), np.float32)

        axes = tuple(range(len(level.grid.shape)))
        cycles = scale_components(level.grid.frequencies(xp), level.grid.spacing_mm)
        roughness = scipy_module("fft", cycles).ifftshift(2 * (xp.sin(np.pi * cycles) ** 2).sum(0) + 1e-3)
        density = level.density + xp.roll(xp.flip(level.density), (1,) * len(axes), axes)
        curvatures = xp.stack([density + weight / FLAT * roughness for weight in priors.variation])
        self._compliance = 1 / curvatures[..., : self._shape[-1] // 2 + 1]

    def pack(self, template: Array) -> Array:
        """The vector for this template and the first lattices."""
        return self._level.xp.concatenate(
            [part.ravel() for part in (*self._parts(template), self._amplitudes)]
        )

    def unpack(self, vector: Array) -> tuple[Array, Array]:
        """The template and the lattices."""
        parts, amplitudes = self._split(vector)
        template = parts[0] if self._phase is None else (parts[0] + 1j * parts[1]) * self._phase
        mixed = self._priors.basis.forward(amplitudes)
        return template, self._common + self._level.xp.tensordot(self._patterns, mixed, 1)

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
        by_amplitudes = self._priors.basis.adjoint(xp.tensordot(self._patterns.T, by_lattices, 1))
        gradients.append(2 * by_amplitudes + restoring)
        cost += float(xp.vdot(restoring, amplitudes)) / 2
        return cost, xp.concatenate([each.ravel() for each in gradients])

    def improved(self, template: Array, evaluations: int, hold_template: bool = False) -> tuple[Array, Array]:
        xp, fft, axes = self._level.xp, scipy_module("fft", template), tuple(range(1, len(self._shape)))
        compliance = self._compliance * (not hold_template)

        def precondition(gradient: Array) -> Array:
            parts, amplitudes = self._split(gradient)
            parts = fft.irfftn(fft.rfftn(parts, axes=axes) * compliance, self._shape[1:], axes)
            amplitudes = ratio(amplitudes, self._priors.curvature + self._precision)
            return xp.concatenate([parts.ravel(), amplitudes.ravel()])

        return self.unpack(minimise(self, self.pack(template), precondition, evaluations))
