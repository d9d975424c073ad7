"""Recovery where no field explains the shots: blood flows, tissue slides, and it leaves the slice.

Each group of similar shots keeps an image of its own, all in the reference's geometry. A step on the group's
own samples alternates with total variation, and with a pixelwise mean over the groups that look alike there.
So a shot that disagrees with the reference in one place counts for less in that place alone.
"""

from collections.abc import Sequence

import numpy as np

from mocostream.core.arrays import Array, energy, namespace, ratio, scipy_module, to_host
from mocostream.core.fourier import resample
from mocostream.core.motion.dense.encodings import coarser
from mocostream.core.motion.dense.problem import MovingProblem
from mocostream.core.operators.fields import linear_resize
from mocostream.core.solvers.proximal import shrink_total_variation

MOST_GROUPS = 18
"""The work of mixing grows with the square of this, so further shots share images."""
LIKENESS_SIZE = 48
"""Images are compared at this many pixels along the longest side, and averaged over `LIKENESS_WIDTH`."""
LIKENESS_WIDTH = 1.7
TOLERANCE = 0.035
"""Relative to the tissue: a difference this large quarters an image's say."""
SHRINKAGE = 0.007
"""Relative to the tissue."""
FULL_DOUBT, LEAST_DOUBT = 0.08, 0.1
"""Shrinkage acts in full where images differ by the first, and with at least the second share elsewhere."""
MOMENTUM = 0.75
ROUNDS_PER_COMPARISON = 4
TV_STEPS = 4


class _Group:
    """Shots that share one image."""

    def __init__(self, problem: MovingProblem, members: Sequence[int], targets: Sequence[Array]) -> None:
        self._problem, self._members = problem, members
        self._targets, self._weights = [targets[index] for index in members], problem.weights_among(members)

    def step(self, image: Array) -> Array:
        """The best step of steepest descent on the group's own samples."""
        problem, members = self._problem, self._members
        parts = zip(self._weights, self._targets, problem.forward(image, members), strict=True)
        residuals = [weights * (target - predicted) for weights, target, predicted in parts]
        direction = problem.adjoint(residuals, members, image.dtype.kind != "c")
        changes = zip(self._weights, problem.forward(direction, members), strict=True)
        curvature = sum((weights * energy(change, 0)).sum() for weights, change in changes)
        return direction * ratio(energy(direction), curvature)


def _grouped(appearances: Array, reference: int) -> list[list[int]]:
    """The reference alone, and the other shots gathered around those that look most unlike each other."""
    rows = to_host(appearances).reshape(len(appearances), -1)
    rows[reference] = rows[reference - 1]
    distances = [energy(rows - rows[reference], 1)]
    while len(distances) < MOST_GROUPS - 1:
        distances.append(energy(rows - rows[np.min(distances, 0).argmax()], 1))
    nearest = np.argmin(distances, 0)
    nearest[reference] = -1
    return [np.flatnonzero(nearest == group).tolist() for group in np.unique(nearest)]


def _compared(images: Array, problem: MovingProblem) -> tuple[Array, Array]:
    """How much of each other image goes into an image (image, other, *shape), and how unsure each is."""
    xp, shape = namespace(images), coarser(problem.level, LIKENESS_SIZE).shape
    coarse, widths = resample(images, shape), (0,) + (LIKENESS_WIDTH,) * len(shape)
    smoothed = scipy_module("ndimage", images).gaussian_filter
    differences = xp.stack([smoothed(abs(coarse - each) ** 2, widths, truncate=2.5) for each in coarse])
    likeness = (1 + differences * TOLERANCE**-2) ** -2
    doubt = (differences.mean(1) ** 0.5 / FULL_DOUBT).clip(LEAST_DOUBT, 1)
    shares = likeness / likeness.sum(1, keepdims=True)
    return linear_resize(shares, images.shape[1:]), linear_resize(doubt, images.shape[1:])


def disagreement(problem: MovingProblem, common: Array, members: Sequence[int], real: bool) -> float:
    """How far these shots depart from their `common` image where they do so most, relative to the tissue."""
    brightness = ratio(energy(common), abs(common).sum())
    image = ratio(common, brightness)
    targets = [ratio(each.data, brightness) for each in problem.encodings]
    steps = (_Group(problem, [index], targets).step(image) for index in members)
    squares = sum(abs(step.real if real else step) ** 2 for step in steps) / len(members)
    return float(scipy_module("ndimage", common).gaussian_filter(squares, 1).max()) ** 0.5


def own_images(problem: MovingProblem, common: Array, reference: int, rounds: int, real: bool) -> list[Array]:
    """One image a shot, starting from the `common` image that explains them all best.

    If `real`, the imaginary part stays common to all.
    """
    xp, everyone = namespace(common), problem.everyone
    brightness = ratio(energy(common), abs(common).sum())
    start, kept = (common.real.copy(), 1j * common.imag) if real else (common, 0 * common)
    explained = zip(problem.encodings, problem.forward(kept, everyone), strict=True)
    targets, start = (
        [ratio(each.data - part, brightness) for each, part in explained],
        ratio(start, brightness),
    )

    members = [[index] for index in everyone]
    if len(members) > MOST_GROUPS:
        shape = coarser(problem.level, 32).shape
        steps = [resample(_Group(problem, shot, targets).step(start), shape) for shot in members]
        members = _grouped(xp.stack(steps), reference)
    groups = [_Group(problem, shots, targets) for shots in members]

    images, previous = xp.stack([start + group.step(start) for group in groups]), start
    for count in range(rounds):
        if count % ROUNDS_PER_COMPARISON == 0:
            shares, doubt = _compared(images, problem)
        mixed = xp.einsum("ab...,b...->a...", shares, images)
        smooth = xp.stack([shrink_total_variation(each, SHRINKAGE, count, TV_STEPS) for each in mixed])
        mixed += doubt * (smooth - mixed)
        ahead, previous = mixed + MOMENTUM * (mixed - previous), mixed
        images = xp.stack([image + group.step(image) for image, group in zip(ahead, groups, strict=True)])
    results = [image * brightness + kept for image in images]
    by_shot = {index: result for shots, result in zip(members, results, strict=True) for index in shots}
    return [by_shot[index] for index in everyone]
