"""The motion model of a gated scan: a few patterns of motion, in amounts that follow the gating signals."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from mocostream.core.arrays import Array, namespace, ratio, root_sum_of_squares, scipy_module, to_host
from mocostream.core.coils.lines import Lines, Part, coarser, taper
from mocostream.core.grid import Grid
from mocostream.core.motion.dense.model import Fields
from mocostream.core.motion.gating.deformer import Deformer
from mocostream.core.motion.gating.gating import Gating, clustered
from mocostream.core.motion.misfit import RADIUS, STATES_ERROR_SHARE, Misfit, least_misfit
from mocostream.core.motion.models import MotionModel
from mocostream.core.motion.verdict import DOUBTFUL_OUTLIER_SHARE
from mocostream.core.operators.base import Diagonal, LinearMap
from mocostream.core.operators.coil_sampling import CoilSampling
from mocostream.core.operators.fields import linear_resize
from mocostream.core.operators.interpolation import LinearInterpolation
from mocostream.core.operators.least_squares import LeastSquares
from mocostream.core.operators.sampling import sampling
from mocostream.core.operators.warps import WarpedShots
from mocostream.core.samples import Samples
from mocostream.core.solvers.recovery import Solver

COVER_PIXELS = 48
LEAST_COVER = 0.03
"""The cover is smooth, so few pixels serve. Where it is fainter than this, the image stays dark."""
JUDGED_STATES = 12
"""The misfit is judged at a coarse resolution, where more states would look alike."""
ORGANS = 0.9
"""This quantile of the tissue's displacement is reported."""


class _WarpedLines(WarpedShots):
    """The samples keep their lines, from which a stack of stars gets its quick density compensation."""

    shape: tuple[int, ...]

    def forward(self, image: Array, /) -> Array:
        return super().forward(image).reshape(self.shape)

    def adjoint(self, samples: Array, /) -> Array:
        return super().adjoint(samples.reshape(len(samples), -1))

    def normal(self, weights: Array) -> LinearMap:
        return super().normal(weights.reshape(1, -1))


@dataclass(frozen=True, eq=False)
class GatedMotion(MotionModel):
    """State s has the deformation sum over p of coordinates[s, p] patterns[p], as `Deformer` takes it.

    The gain stands for the shading of coils and slab, through which tissue moves, and for lungs that thin.
    The samples have one shot for each state, or are the `sorted_lines` as a single shot.
    """

    view: Grid
    gating: Gating
    patterns: Array
    """They are (pattern, axis + 1, *nodes), over the field of view."""
    slab: np.ndarray | None = None
    """In 3D this (z,) profile of the excitation is part of the gain, so the image that moves lacks it."""
    sorted_lines: Lines | None = None
    """Recovery leaves the scan's lines here, so that they are sorted once."""

    deforms = True

    @staticmethod
    def at_first(view: Grid, gating: Gating, like: Array) -> "GatedMotion":
        """Give a model with one state, in which nothing moves."""
        shape = (gating.coordinates.shape[1], len(view.shape) + 1, *(2,) * len(view.shape))
        return GatedMotion(view, gating, namespace(like).zeros(shape, np.float32))

    def deformations(self, coordinates: np.ndarray) -> Array:
        """Give (state, axis + 1, *nodes) for (state, pattern) coordinates."""
        xp = namespace(self.patterns)
        return xp.tensordot(xp.asarray(coordinates, np.float32), self.patterns, 1)

    def lines(self, parts: Sequence[Part], grid: Grid) -> Lines:
        """Sort all the scan's lines, which come in the order of `gating.frames`."""
        frames = self.gating.frames
        return Lines.gathered(parts, self.gating.states[frames], self.gating.weights[frames], grid)

    def problem(self, samples: Samples, grid: Grid) -> LeastSquares:
        """Its unknown is the image times the root of `cover`, which preconditions it."""
        shots, count, length = samples.mask.shape
        flat = (-1, shots * count, length)
        whole = samples.k.reshape(*flat[1:], -1), samples.data.reshape(flat), samples.mask.reshape(flat[1:])
        frames = (
            self.gating.frames[self.sorted_lines.origins]
            if self.sorted_lines
            else np.arange(shots).repeat(count)
        )
        labels = self.gating.states[frames]
        if grid is samples.grid:
            maps = ratio(samples.maps, root_sum_of_squares(samples.maps))
            lines, coils = Lines.of(whole, labels, grid), CoilSampling(grid, maps)
            if self.gating.precision is not None:
                precision = namespace(lines.k).asarray(self.gating.precision[frames, None], np.float32)
                lines = replace(lines, mask=lines.mask * precision)
        else:
            lines = Lines.gathered([whole], labels, np.ones(len(labels)), grid).thinned()
            lines, coils = lines.with_coils(samples.maps)
            lines = replace(lines, mask=lines.mask * taper(grid, lines.k))
        if not self.patterns.any():
            return LeastSquares(grid, sampling(grid, lines.k) @ coils.sense, lines.data, lines.k, lines.mask)
        deformer, states, warps, points = Deformer(grid, self.slab, samples.k), [], [], []
        for state, encoding in lines.encodings(coils).items():
            warp, gain = deformer.operators(self.deformations(self.gating.centres[state]))
            states.append(encoding @ Diagonal(gain))
            warps.append(warp)
            points.append(lines.mask[lines.states[state]].shape)
        warped = _WarpedLines(states, warps, points)
        warped.shape = lines.data.shape
        encoding = warped @ deformer.oversampling @ Diagonal(self.cover(grid) ** -0.5)
        return LeastSquares(grid, encoding, lines.data, lines.k, lines.mask)

    def misfits(self, samples: Samples) -> tuple[Misfit, Misfit]:
        """They are judged at one resolution along all axes, however thin the slab."""
        grid = coarser(samples.grid, 2 * RADIUS + 8)
        before = least_misfit(self.still().problem(samples, grid), samples.noise)
        if not self.patterns.any():
            return before, before
        gating = self.gating
        if self.sorted_lines and len(gating.shares) > JUDGED_STATES:
            groups = clustered(gating.centres, gating.shares, JUDGED_STATES)
            gating = gating.grouped(groups[gating.states])
        after = least_misfit(replace(self, gating=gating).problem(samples, grid), samples.noise)
        return before, replace(after, error_share=STATES_ERROR_SHARE)

    def displacement_mm(self, image: Array, grid: Grid) -> np.ndarray:
        """Give (state,) how far the organs have moved. Much of the tissue, in the body wall, stays still."""
        lengths = root_sum_of_squares(self.deformations(self.gating.centres)[:, :-1], 1)
        tissue = to_host(linear_resize(abs(image), lengths.shape[1:])).ravel() + 1e-30
        lengths = to_host(lengths).reshape(len(lengths), -1)
        return np.quantile(lengths, ORGANS, 1, weights=tissue, method="inverted_cdf")

    def images(self, samples: Samples, solver: Solver, coordinates: np.ndarray) -> tuple[Array, list[Array]]:
        """Give the finished image at rest, and at each of the (state, pattern) `coordinates`."""
        image = self.solve(samples, solver).image * self.cover(samples.grid) ** -0.5
        deformer, finished = Deformer(self.view, self.slab, image), []
        fine = deformer.oversampling.forward(image)
        for amounts in [0 * self.gating.centres[0], *coordinates]:
            warp, gain = deformer.operators(self.deformations(amounts))
            finished.append(self.finish(samples, gain * warp.forward(fine)))
        return finished[0], finished[1:]

    def cover(self, grid: Grid) -> Array:
        """Give how much of each pixel the states see, on average: this is about the normal operator."""
        xp, axes = namespace(self.patterns), len(grid.shape)
        coarse = grid.resized(*grid.shape[:-2], *(min(size, COVER_PIXELS) for size in grid.shape[-2:]))
        deformer, total = Deformer(coarse, self.slab, self.patterns), xp.zeros(coarse.shape, np.float32)
        for share, deformation in zip(
            self.gating.shares, self.deformations(self.gating.centres), strict=True
        ):
            warp = LinearInterpolation(deformer.sources(deformation), coarse.shape)
            warp.add_adjoint(float(share) * deformer.gain(deformation) ** 2, total)
        total = scipy_module("ndimage", total).gaussian_filter(total, (0, 1, 1)[-axes:])
        return linear_resize(total, grid.shape).clip(LEAST_COVER)

    def fields(self, grid: Grid) -> Array:
        backward = self.deformations(self.gating.centres)[:, :-1]
        return linear_resize(
            Fields(backward, self.view).fields(grid.resized(*backward.shape[2:])), grid.shape
        )

    def doubt(self) -> str:
        if self.gating.fault or self.gating.outlier_share <= DOUBTFUL_OUTLIER_SHARE:
            return self.gating.fault
        return (
            "More than a third of the scan is left out, as after a shift of the body or a change of contrast."
        )

    def still(self) -> "GatedMotion":
        return replace(self, patterns=0 * self.patterns)
