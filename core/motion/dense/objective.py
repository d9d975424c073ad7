"""The cost of a template x and one field a shot:

    data term + sum over x's parts of weight TV(part) + error / 2 * sum of amplitude^2 / its prior variance

The amplitudes are those of the fields, by mode across the shots and by vibration across the view.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from math import prod
from typing import Literal

import numpy as np

from mocostream.core.arrays import Array, ratio, scipy_module
from mocostream.core.motion.dense.data_term import DataTerm
from mocostream.core.motion.dense.lattice import BendingBasis, Modes
from mocostream.core.operators.fields import scale_components
from mocostream.core.operators.interpolation import SparseInterpolation
from mocostream.core.solvers.differences import smoothed_total_variation
from mocostream.core.solvers.lbfgs import minimise

KNEE = 0.03
"""The total variation is quadratic in differences below this share of the tissue, about the usual noise."""


@dataclass(frozen=True)
class Priors:
    """All weights are in the units of the data term."""

    variation: Sequence[float]
    """These weigh the total variation of the template's real part and, if it has one, its imaginary part."""
    basis: BendingBasis
    modes: Modes
    error: float
    """This is the variance of a sample's residual, against which the fields' prior is weighed."""
    curvature: float
    """The preconditioner takes this for the second derivative of the data term by an amplitude."""


class Objective:
    """This is the cost as a function of one real vector: the template's parts, then the amplitudes.

    What the first `lattices` have outside the modes stays as it is.
    A complex template is `phase` times its parts, so that the imaginary one is small where phase is smooth.
    """

    def __init__(self, term: DataTerm, priors: Priors, phase: Array | None, lattices: Array) -> None:
        xp = term.xp
        self._term, self._priors, self._phase = term, priors, phase
        self._shape = (len(priors.variation), *term.grid.shape)
        self._patterns = xp.asarray(priors.modes.patterns, np.float32)
        mixed = xp.tensordot(self._patterns.T, lattices, 1)
        self._amplitudes = priors.basis.inverse(mixed)
        self._common = lattices - xp.tensordot(self._patterns, mixed, 1)
        precision = priors.error / np.multiply.outer(priors.modes.variances, priors.basis.spectrum)[:, None]
        self._precision = xp.asarray(precision.clip(max=1e30), np.float32)

        axes, half = tuple(range(-len(term.grid.shape), 0)), slice(self._shape[-1] // 2 + 1)
        cycles = scale_components(term.grid.frequencies(xp), term.grid.spacing_mm)
        roughness = scipy_module("fft", cycles).ifftshift(2 * (xp.sin(np.pi * cycles) ** 2).sum(0) + 1e-3)
        density = term.density + xp.roll(xp.flip(term.density, axes), (1,) * len(axes), axes).conj()
        stiffness = xp.stack([weight / KNEE * roughness for weight in priors.variation])
        self._inverse_hessian = self._inverted(density[..., half], stiffness[..., half])

    def _inverted(self, density: Array, stiffness: Array) -> Array:
        """Invert the sum of the data term's and the priors' curvatures, at each point of k-space."""
        return 1 / (density + stiffness)

    def _divided(self, spectra: Array) -> Array:
        return spectra * self._inverse_hessian

    def pack(self, template: Array) -> Array:
        """Give the vector for this template and the first lattices."""
        return self._term.xp.concatenate(
            [part.ravel() for part in (*self._parts(template), self._amplitudes)]
        )

    def unpack(self, vector: Array) -> tuple[Array, Array]:
        """Give the template and the lattices."""
        parts, amplitudes = self._split(vector)
        mixed = self._priors.basis.forward(amplitudes)
        return self._template(parts), self._common + self._term.xp.tensordot(self._patterns, mixed, 1)

    def _template(self, parts: Array) -> Array:
        return parts[0] if self._phase is None else (parts[0] + 1j * parts[1]) * self._phase

    def _parts(self, template: Array) -> Sequence[Array]:
        if self._phase is None:
            return [template]
        image = template * self._phase.conj()
        return [image.real, image.imag]

    def _split(self, vector: Array) -> tuple[Array, Array]:
        parts, amplitudes = vector[: prod(self._shape)], vector[prod(self._shape) :]
        nodes = self._precision.shape[2:]
        return parts.reshape(self._shape), amplitudes.reshape(-1, len(nodes), *nodes)

    def __call__(self, vector: Array, held: Sequence[SparseInterpolation] = ()) -> tuple[float, Array]:
        xp, (parts, amplitudes) = self._term.xp, self._split(vector)
        cost, by_template, by_lattices = self._term.misfit(*self.unpack(vector), held)
        gradients = []
        for part, by_part, weight in zip(
            parts, self._parts(by_template), self._priors.variation, strict=True
        ):
            size, slope = smoothed_total_variation(part, KNEE)
            cost += weight * size
            gradients.append(2 * by_part + weight * slope)
        restoring = self._precision * amplitudes
        by_amplitudes = self._priors.basis.adjoint(xp.tensordot(self._patterns.T, by_lattices, 1))
        gradients.append(2 * by_amplitudes + restoring)
        cost += float(xp.vdot(restoring, amplitudes)) / 2
        return cost, xp.concatenate([each.ravel() for each in gradients])

    def minimised(
        self, template: Array, evaluations: int, held: Literal["template", "fields"] | None = None
    ) -> tuple[Array, Array]:
        """Run L-BFGS, with a preconditioner that is circulant for the template and diagonal for the rest."""
        xp, fft, axes = self._term.xp, scipy_module("fft", template), tuple(range(1, len(self._shape)))

        def precondition(gradient: Array) -> Array:
            parts, amplitudes = self._split(gradient)
            spectra = self._divided(fft.rfftn(parts, axes=axes)) * (held != "template")
            parts = fft.irfftn(spectra, self._shape[1:], axes)
            amplitudes = ratio(amplitudes * (held != "fields"), self._priors.curvature + self._precision)
            return xp.concatenate([parts.ravel(), amplitudes.ravel()])

        start = self.pack(template)
        warps = self._term.held_warps(self.unpack(start)[1]) if held == "fields" else []
        return self.unpack(minimise(partial(self, held=warps), start, precondition, evaluations))
