"""Recovery where no field explains the shots: blood flows, tissue slides, and it leaves the slice.

Each group of similar shots keeps an image of its own, all in the reference's geometry. A step on the group's
own samples alternates with total variation, and with a Wiener filter across the groups. Its covariance is
that of the coarse images near each pixel, which all groups have measured. So where the images agree they are
averaged, and elsewhere each borrows the detail of those that change with it, as in locally low-rank recovery.
Brightness is relative to the tissue's. The constants were chosen on scans simulated from Sunnybrook cines,
with and without generated breathing.
"""

from collections.abc import Sequence

import numpy as np

from mocostream.core.arrays import Array, energy, inner, namespace, ratio, scipy_module, to_host
from mocostream.core.fourier import resample
from mocostream.core.grid import Grid
from mocostream.core.motion.dense.encoding import coarser
from mocostream.core.motion.dense.model import Fields
from mocostream.core.operators.fields import linear_resize
from mocostream.core.operators.warps import WarpedProblem
from mocostream.core.samples import Samples
from mocostream.core.shots import ShotKind
from mocostream.core.solvers.cg import conjugate_gradients
from mocostream.core.solvers.proximal import shrink_total_variation
from mocostream.core.threads import in_threads

MOST_GROUPS = 18
"""The work of mixing grows with the square of this, so further shots share images."""
LIKENESS_SIZE, LIKENESS_WIDTH = 48, 3.5
"""Images are compared at this many pixels along the longest side, under a Gaussian of that many."""
TOLERANCE = 0.03
"""The filter halves a change across the images whose root sum of squares is this large."""
TV_THRESHOLD, TV_STEPS = 0.004, 4
FULL_SPREAD, LEAST_TV_SHARE = 0.1, 0.2
"""Total variation acts in full where images differ by the first, and with the second share at least."""
MOMENTUM = 0.75
ROUNDS_PER_COMPARISON = 4


class _Group:
    """These shots share one image, which is in units of `brightness` and lacks the part `shared`."""

    def __init__(self, problem: WarpedProblem, brightness: Array, shared: Array | None = None) -> None:
        self._encoding, self._weights = problem.encoding, problem.weights
        self._precondition = problem.precondition
        data = problem.data if shared is None else problem.data - problem.encoding.forward(shared)
        self._data = ratio(data, brightness)

    def step(self, image: Array) -> Array:
        """Give a preconditioned gradient step on the group's own samples, with an exact line search."""
        descent = self._encoding.adjoint(self._weights * (self._data - self._encoding.forward(image)))
        direction = self._precondition(descent)
        curvature = (self._weights * energy(self._encoding.forward(direction), 0)).sum()
        return direction * ratio(inner(direction, descent), curvature)


def _brightness(image: Array) -> Array:
    return ratio(energy(image), abs(image).sum())


def _grouped(appearances: Array, reference: int) -> list[list[int]]:
    """Leave the reference alone, and gather the other shots by farthest-point clustering."""
    rows = to_host(appearances).reshape(len(appearances), -1)
    rows[reference] = rows[reference - 1]
    distances = [energy(rows - rows[reference], 1)]
    while len(distances) < MOST_GROUPS - 1:
        distances.append(energy(rows - rows[np.min(distances, 0).argmax()], 1))
    nearest = np.argmin(distances, 0)
    nearest[reference] = -1
    return [np.flatnonzero(nearest == group).tolist() for group in np.unique(nearest)]


def _compared(images: Array, grid: Grid) -> tuple[list[Array], Array]:
    """Give for each image the (other, *shape) shares of all in it, and the share of total variation."""
    xp, shape = namespace(images), coarser(grid, LIKENESS_SIZE).shape
    coarse, widths = resample(images, shape), (0,) + (LIKENESS_WIDTH,) * len(shape)
    changes, smoothed = coarse - coarse.mean(0), scipy_module("ndimage", images).gaussian_filter
    covariance = xp.stack([smoothed((changes * each.conj()).real, widths, truncate=2.5) for each in changes])
    covariance, identity = xp.moveaxis(covariance, (0, 1), (-2, -1)), xp.eye(len(images), dtype=xp.float32)
    shares = xp.linalg.solve(covariance + TOLERANCE**2 * identity, covariance) + 1 / len(images)
    shares = xp.ascontiguousarray(xp.moveaxis(shares, (-2, -1), (0, 1)))
    own = xp.moveaxis(xp.diagonal(covariance, 0, -2, -1), -1, 0)
    tv_shares = ((own + own.mean(0)) ** 0.5 / FULL_SPREAD).clip(LEAST_TV_SHARE, 1)
    resized = in_threads(lambda row: linear_resize(row, grid.shape), shares, images[0].size)
    return list(resized), linear_resize(tv_shares, grid.shape)


def disagreement(fields: Fields, samples: Samples, members: Sequence[int]) -> float:
    """Say how far the shots `members` depart from a common coarse image, where they do so most."""
    encoder = fields.encoder(samples, coarser(samples.grid, LIKENESS_SIZE), apart=True)
    warps = fields.warps(encoder)
    problem = encoder.problem(warps)
    peak = abs(problem.rhs).max()
    unit = ratio(problem.rhs, peak)
    common = conjugate_gradients(problem.normal, 0 * unit, unit, 8, precondition=problem.precondition)[0]
    brightness, real = _brightness(common), samples.kind is ShotKind.COMBINED_BLADE
    groups = (_Group(encoder.problem(warps, [index]), brightness * peak) for index in members)
    steps = (group.step(ratio(common, brightness)) for group in groups)
    squares = sum(abs(step.real if real else step) ** 2 for step in steps) / len(members)
    return float(scipy_module("ndimage", common).gaussian_filter(squares, 1).max()) ** 0.5


def own_images(fields: Fields, samples: Samples, common: Array, reference: int, rounds: int) -> list[Array]:
    """Give one image a shot, starting from the `common` image that explains them all best.

    Combined blades keep sharing its imaginary part.
    """
    xp, real, brightness = namespace(common), samples.kind is ShotKind.COMBINED_BLADE, _brightness(common)
    encoder = fields.encoder(samples, samples.grid, real, apart=True)
    warps, shared = fields.warps(encoder), 1j * common.imag if real else None
    start = ratio(common.real if real else common, brightness)

    def group(shots: list[int]) -> _Group:
        return _Group(encoder.problem(warps, shots), brightness, shared)

    members = [[index] for index in range(len(warps))]
    if len(members) > MOST_GROUPS:
        shape = coarser(samples.grid, 32).shape
        members = _grouped(
            xp.stack([resample(group(shot).step(start), shape) for shot in members]), reference
        )
    groups, indices = list(in_threads(group, members, start.size)), range(len(members))
    images = xp.stack(list(in_threads(lambda each: start + each.step(start), groups, start.size)))
    previous = [start] * len(groups)

    def advanced(index: int) -> Array:
        mixed = xp.einsum("b...,b...->...", shares[index], images)
        mixed += tv_shares[index] * (shrink_total_variation(mixed, TV_THRESHOLD, count, TV_STEPS) - mixed)
        ahead, previous[index] = mixed + MOMENTUM * (mixed - previous[index]), mixed
        return ahead + groups[index].step(ahead)

    for count in range(rounds):
        if count % ROUNDS_PER_COMPARISON == 0:
            shares, tv_shares = _compared(images, samples.grid)
        images = xp.stack(list(in_threads(advanced, indices, start.size)))
    results = [image * brightness + (0 if shared is None else shared) for image in images]
    by_shot = {index: result for shots, result in zip(members, results, strict=True) for index in shots}
    return [by_shot[index] for index in range(len(warps))]
