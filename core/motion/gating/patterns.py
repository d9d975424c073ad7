"""Fitting the patterns of motion and an image to the samples, by Gauss-Newton steps.

The cost is the sum over states of |D^(1/2) (F S T x - data)|^2, plus stiffness x <patterns, R patterns>, with
R = L + BENDING_MM^2 L^2. The Laplacian L has weights that fall at steep gradients (Charbonnier et al. 1994),
which lets organs slide. With density compensation, F^H D F is on average a state's share times the identity.
So the Hessian is that of optical flow (Horn and Schunck 1981), and a step costs one Toeplitz product a state.
"""

from dataclasses import replace
from itertools import combinations_with_replacement
from math import prod

import numpy as np

from mocostream.core.arrays import Array, namespace
from mocostream.core.grid import Grid
from mocostream.core.motion.gating.level import Level
from mocostream.core.motion.gating.model import GatedMotion
from mocostream.core.operators.fields import linear_resize, resizing
from mocostream.core.operators.interpolation import LinearInterpolation
from mocostream.core.solvers.cg import conjugate_gradients

SLIDING_STRAIN = 0.15
"""Beyond this gradient of the field, tissue is taken to slide, and not to stretch."""
BENDING_MM = 60
"""Over shorter distances than this, a field resists bending more than stretching."""
GAIN_MM = 300
"""Changing the gain by a factor of e is as unlikely as moving tissue this far."""
DAMPING, CG_STEPS, MOMENTUM = 0.02, 24, 0.5
"""These set how fast the steps converge, and not where to."""


def improved(
    level: Level, motion: GatedMotion, image: Array, stiffness: float, steps: int
) -> tuple[GatedMotion, Array]:
    """Take that many steps from the patterns of `motion` and from `image`, which lies on `level.grid`."""
    xp, deformer, gating = namespace(image), level.deformer, motion.gating
    nodes = motion.view.resized(*motion.patterns.shape[2:])
    spreading = resizing(nodes.shape, level.grid.shape, image)
    # The image takes up any motion that all states share, so only their departures from the mean tell.
    mean = gating.shares @ gating.centres
    departures = gating.centres - mean
    variances, modes = np.linalg.eigh((departures.T * gating.shares) @ departures)
    leverages = gating.shares * (departures**2).sum(1) / max(variances.sum(), 1e-30)
    amounts, modes = xp.asarray(departures @ modes, np.float32), xp.asarray(modes, np.float32)
    pairs = list(combinations_with_replacement(range(image.ndim + 1), 2))
    share = prod(nodes.shape) / image.size

    def linearised(state: int) -> tuple[LinearInterpolation, Array, Array, Array]:
        """Give a state's warp, and its terms of the gradients by image and field, and of the Hessian."""
        seen = level.seen(fine, motion.deformations(gating.centres[state]))
        residual = level.residual(state, seen.image)
        conjugates = seen.derivatives.conj() * (deformer.pixel_weights(seen.sources) * share)
        products = xp.stack([(conjugates[row] * seen.derivatives[column]).real for row, column in pairs])
        descent = spreading.adjoint((conjugates * residual).real.copy())
        return seen.warp, seen.gain * residual, descent, spreading.adjoint(products)

    change = 0 * motion.patterns
    for _ in range(steps):
        fine = deformer.oversampling.forward(image)
        correction, force = xp.zeros_like(fine), xp.zeros_like(change)
        hessian = xp.zeros((image.ndim + 1, *force.shape[1:]), np.float32)
        for state, (warp, residual, descent, products) in level.each_state(linearised):
            warp.add_adjoint(residual, correction)
            force += amounts[state].reshape((-1,) + (1,) * descent.ndim) * descent
            for product, (row, column) in zip(products, pairs, strict=True):
                hessian[row, column] += float(leverages[state]) * product
                hessian[column, row] = hessian[row, column]
        step = _step(xp.tensordot(modes.T, motion.patterns, 1), force, hessian, variances, stiffness, nodes)
        change = xp.tensordot(modes, step, 1) + MOMENTUM * change
        motion = replace(motion, patterns=motion.patterns + change)
        # The image moves back by the part of that change which all states share.
        shared = -xp.tensordot(xp.asarray(mean, np.float32), change, 1)
        moved, resting = (
            deformer.warp(deformer.sources(each)).forward(fine) for each in (shared, 0 * shared)
        )
        moved *= xp.exp(linear_resize(shared[-1], image.shape))
        image = image + (moved - resting) + deformer.oversampling.adjoint(correction) / level.cover
    return motion, image


def _step(
    patterns: Array, force: Array, hessian: Array, variances: np.ndarray, stiffness: float, nodes: Grid
) -> Array:
    """Solve (variance H + stiffness R) step = force - stiffness R patterns, for uncorrelated patterns."""
    xp, axes = namespace(patterns), range(2, patterns.ndim)
    units = xp.asarray([1] * len(axes) + [GAIN_MM], np.float32).reshape((-1,) + (1,) * len(axes))
    variances = xp.asarray(variances.clip(1e-9), np.float32).reshape((-1,) + (1,) * (len(axes) + 1))
    patterns, force, hessian = patterns * units, force / units, hessian / units / units[:, None]

    def sides(axis: int) -> tuple[tuple[slice, ...], ...]:
        return tuple((slice(None),) * axis + (side,) for side in (slice(None, -1), slice(1, None)))

    strain = xp.zeros((1, 1, *nodes.shape), np.float32)
    for axis, spacing in zip(axes, nodes.spacing_mm, strict=True):
        squares = (xp.diff(patterns[:, :-1], axis=axis) ** 2).sum((0, 1), keepdims=True) / (2 * spacing**2)
        for side in sides(axis):
            strain[side] += squares
    bond = 0.5 / xp.sqrt(1 + strain / SLIDING_STRAIN**2)
    bonds = [
        sum(bond[side] for side in sides(axis)) / spacing**2
        for axis, spacing in zip(axes, nodes.spacing_mm, strict=True)
    ]

    def laplacian(values: Array) -> Array:
        result = xp.zeros_like(values)
        for axis, weights in zip(axes, bonds, strict=True):
            (before, after), flux = sides(axis), weights * xp.diff(values, axis=axis)
            result[before] -= flux
            result[after] += flux
        return result

    own = xp.stack([hessian[row, row] for row in range(len(hessian))])
    damping = DAMPING * own.mean(tuple(axis - 1 for axis in axes), keepdims=True) + 1e-12
    degree = xp.zeros_like(bond)
    for axis, weights in zip(axes, bonds, strict=True):
        for side in sides(axis):
            degree[side] += weights
    diagonal = variances * (own + damping) + stiffness * degree * (1 + 1.2 * BENDING_MM**2 * degree)

    def restoring(values: Array) -> Array:
        curvature = laplacian(values)
        return stiffness * (curvature + BENDING_MM**2 * laplacian(curvature))

    def normal(step: Array) -> Array:
        curved = sum(hessian[column] * step[:, column, None] for column in range(len(hessian)))
        return variances * (curved + damping * step) + restoring(step)

    residual = force - restoring(patterns)
    return conjugate_gradients(normal, 0 * residual, residual, CG_STEPS, 1, lambda x: x / diagonal)[0] / units
