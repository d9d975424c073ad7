"""The data term of blades from a real scanner, whose template is a stack of real images:

    blade n = F_n T_n water + exp(-2 pi i s shift) F_n T_n fat + sum over c of t_c(l) F_n T_n decay_c,

where s and l are the place of a sample along and across its blade. The t_c are those of `decay_terms`.
All the images move with the tissue, and each has a total variation of its own, which is what parts them where
a single blade covers k-space.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from mocostream.core.arrays import Array, namespace, phasor, ratio
from mocostream.core.blades.echoes import decay_terms
from mocostream.core.fourier import centred
from mocostream.core.grid import Grid
from mocostream.core.motion.dense.data_term import DataTerm
from mocostream.core.motion.dense.objective import Objective
from mocostream.core.samples import Samples

WATER, FAT = 0, 1


def real_blades(samples: Samples) -> Samples:
    """Give the real part of each blade's image: the weighted mean of the samples at +k and -k."""
    paired = tuple(size - 1 + size % 2 for size in samples.mask.shape[-2:])
    data, mask = centred(samples.data, paired), centred(samples.mask, paired)
    both = mask + mask[..., ::-1, ::-1]
    share = data * ratio(mask, both)
    data, mask = share + share[..., ::-1, ::-1].conj(), both / 2
    return replace(
        samples, data=centred(data, samples.mask.shape[-2:]), mask=centred(mask, samples.mask.shape[-2:])
    )


class TissueTerm(DataTerm):
    """Fat lies `shift_mm` further along each readout. `samples` come from `real_blades`."""

    def __init__(
        self, samples: Samples, grid: Grid, brightness: float, corner: float, shift_mm: float
    ) -> None:
        super().__init__(samples, grid, brightness, corner, real=True)
        lines, decay = samples.mask.shape[1], decay_terms(samples.echoes)
        rows = abs(np.arange(lines) - lines // 2).clip(max=decay.shape[1] - 1)
        along = samples.blades[0].grid.frequencies()[0]
        factors = np.broadcast_arrays(1, phasor(-2 * np.pi * shift_mm * along), *decay[:, rows, None])
        self.factors = self.encoder.groups[0].select(
            self.xp.asarray(np.stack(factors)[:, None], np.complex64)
        )
        """Each image is multiplied by these (term, 1, line, sample) in k-space."""
        products = self.factors.conj()[:, None] * self.factors
        self.density = self._density([weights * products for weights in self.weights])

    def _images(self, template: Array) -> Sequence[Array]:
        return template

    def _template(self, images: Sequence[Array]) -> Array:
        return self.xp.stack(images)

    def _mixed(self, parts: Sequence[Array]) -> Array:
        return sum(map(self.xp.multiply, self.factors, parts))

    def _unmixed(self, samples: Array) -> Sequence[Array]:
        return self.factors.conj()[:, None] * samples


class TissueObjective(Objective):
    """The parts are the images of a `TissueTerm`, which the preconditioner couples in k-space."""

    def _parts(self, template: Array) -> Sequence[Array]:
        return template

    def _template(self, parts: Array) -> Array:
        return parts

    def _inverted(self, density: Array, stiffness: Array) -> Array:
        xp = namespace(density)
        blocks = density + xp.eye(len(density), dtype=np.float32)[..., None, None] * stiffness
        return xp.linalg.inv(blocks.transpose(2, 3, 0, 1)).transpose(2, 3, 0, 1).copy()

    def _divided(self, spectra: Array) -> Array:
        return (self._inverse_hessian * spectra).sum(1)
