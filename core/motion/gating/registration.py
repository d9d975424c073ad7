"""First patterns of motion, from the registration of a few states."""

from collections.abc import Sequence
from dataclasses import replace
from math import prod

import numpy as np

from mocostream.core.arrays import Array, namespace, ratio
from mocostream.core.coils.lines import coarser, parts_of
from mocostream.core.fourier import to_kspace
from mocostream.core.motion.dense.registration import Register
from mocostream.core.motion.gating.deformer import Deformer
from mocostream.core.motion.gating.gating import clustered
from mocostream.core.motion.gating.model import GatedMotion
from mocostream.core.operators.density import density_compensation
from mocostream.core.operators.fields import in_mm
from mocostream.core.operators.sampling import sampling
from mocostream.core.samples import ShotArrays

FAINTEST = 0.2
"""The faces of a slab would pass for edges that stay still, so they are brightened from this level."""
RIDGE = 1e-3
"""A pattern stays near 0 unless the states' coordinates for it have more variance than this."""


def registered(
    shots: Sequence[ShotArrays], motion: GatedMotion, count: int, size: int, register: Register
) -> GatedMotion:
    """Sort the frames into `count` states, register them to state 0, and regress the fields on the signals.

    The states' images have `size` pixels along their longest side.
    """
    xp, gating, grid = namespace(motion.patterns), motion.gating, coarser(motion.view, size)
    gating = gating.grouped(clustered(gating.coordinates, gating.weights, count))
    motion = replace(motion, gating=gating)
    lines, coils = motion.lines(parts_of(shots), grid).with_coils(shots[0].maps)
    own = {state: part for state, part in enumerate(lines.states) if part.stop > part.start}
    if len(own) < 2:
        return motion

    def zero_filled(part: slice) -> tuple[Array, Array]:
        fourier, data = sampling(grid, lines.k[part]), lines.data[:, part]
        weights = density_compensation(grid, lines.k[part], lines.mask[part]) / prod(grid.shape)
        psf = fourier.adjoint(weights + 0j)
        return coils.sense.adjoint(fourier.adjoint(weights * data)), to_kspace(
            psf, tuple(range(psf.ndim))
        ).real

    pairs = [zero_filled(part) for part in own.values()]
    images, transfers = (xp.stack(each) for each in zip(*pairs, strict=True))
    images /= Deformer(grid, motion.slab, images).slab.clip(FAINTEST)
    images = ratio(images, abs(images[0]).max())
    fields = in_mm(register(images[0], images[1:], transfers[0], transfers[1:]), grid)
    return following(motion, list(own), xp.concatenate([0 * fields[:1], fields]))


def following(motion: GatedMotion, states: list[int], fields: Array) -> GatedMotion:
    """Regress the patterns on backward `fields` (state, axis, *any shape) in mm, relative to the first."""
    xp, gating = namespace(fields), motion.gating
    design = gating.centres[states] - gating.centres[states[0]]
    weighted = design.T * gating.shares[states]
    fit = np.linalg.solve(weighted @ design + RIDGE * np.eye(len(weighted)), weighted)
    patterns = xp.tensordot(xp.asarray(fit, np.float32), fields - fields[0], 1)
    return replace(motion, patterns=xp.concatenate([patterns, 0 * patterns[:, :1]], 1))
