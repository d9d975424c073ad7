"""A gated scan at one resolution: how its states disagree with an image that moves by given patterns."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, reduce
from math import prod
from typing import TypeVar

import numpy as np

from mocostream.core.arrays import Array, energy, namespace, ratio, to_host
from mocostream.core.coils.lines import parts_of, taper
from mocostream.core.grid import Grid
from mocostream.core.motion.gating.deformer import Deformer
from mocostream.core.motion.gating.model import GatedMotion
from mocostream.core.operators.base import LinearMap
from mocostream.core.operators.density import density_compensation
from mocostream.core.operators.fields import linear_resize
from mocostream.core.operators.interpolation import LinearInterpolation
from mocostream.core.samples import ShotArrays
from mocostream.core.threads import in_threads

R = TypeVar("R")

LEAST_COVER = 0.15
"""A correction of the image is divided by the cover, but by no less, which keeps the steps stable."""


@dataclass(frozen=True)
class Seen:
    """This is the image as one state saw it, and how it got there."""

    derivatives: Array
    """They are (axis + 1, *shape): by each component of the field in mm, and by the gain's logarithm."""
    warp: LinearInterpolation
    gain: Array
    sources: Array

    @property
    def image(self) -> Array:
        return self.derivatives[-1]


class Level:
    """These are the samples within `grid`, sorted by the states of `motion`, and scaled to tissue of 1.

    Unless the level `is_last`, time matters more than noise, and half the samples of a spoke will do.
    """

    def __init__(
        self, shots: Sequence[ShotArrays], motion: GatedMotion, grid: Grid, is_last: bool = True
    ) -> None:
        self.grid, lines = grid, motion.lines(parts_of(shots), grid)
        self.lines, coils = (lines if is_last else lines.thinned()).with_coils(shots[0].maps)
        k, data, own = self.lines.k, self.lines.data, self.lines.states
        self.encodings = self.lines.encodings(coils)
        self.deformer, self.cover = Deformer(grid, motion.slab, k), motion.cover(grid).clip(LEAST_COVER)
        self.weights = density_compensation(grid, k, self.lines.mask) * taper(grid, k) / prod(grid.shape)
        gridded = self.each_state(lambda n: self.encodings[n].adjoint(self.weights[own[n]] * data[:, own[n]]))
        self._gridded = dict(gridded)
        magnitude = to_host(abs(reduce(namespace(k).add, self._gridded.values()))).astype(float)
        self.scale = float(ratio(magnitude.sum(), energy(magnitude)))
        """The samples are multiplied by this."""
        for image in self._gridded.values():
            image *= self.scale
        self.noise = shots[0].noise * self.scale * float(energy(self.weights)) ** 0.5
        """A pixel of the gridded image has this noise."""

    def each_state(self, function: Callable[[int], R]) -> Iterator[tuple[int, R]]:
        """Give the states that have lines, each with `function` of it."""
        return zip(self.encodings, in_threads(function, self.encodings, self.cover.size), strict=True)

    def first_image(self, motion: GatedMotion, start: Array | None) -> Array:
        """Give an image that fits the patterns of `motion`, by Richardson steps from one of any size."""
        xp, deformer = namespace(self.weights), self.deformer
        if start is not None and start.shape == self.grid.shape:
            return start
        image = 0j * self.cover if start is None else linear_resize(start, self.grid.shape)
        moves = [deformer.operators(each) for each in motion.deformations(motion.gating.centres)]

        def left(state: int) -> Array:
            warp, gain = moves[state]
            return gain * self.residual(state, gain * warp.forward(fine))

        for _ in range(2):
            fine = deformer.oversampling.forward(image)
            correction = xp.zeros_like(fine)
            for state, residual in self.each_state(left):
                moves[state][0].add_adjoint(residual, correction)
            image = image + deformer.oversampling.adjoint(correction) / self.cover
        return image

    def seen(self, fine: Array, deformation: Array) -> Seen:
        """`fine` is the oversampled image."""
        sources, gain = self.deformer.sources(deformation), self.deformer.gain(deformation)
        warp = self.deformer.warp(sources)
        values, slopes = warp.with_slopes(fine)
        steps = np.divide(self.deformer.oversampling.factors, self.grid.spacing_mm)[::-1].tolist()
        rows = [slope * (gain * step) for slope, step in zip(slopes, steps, strict=True)]
        return Seen(namespace(fine).stack([*rows, values * gain]), warp, gain, sources)

    def residual(self, state: int, image: Array) -> Array:
        """Give (F S)^H D (data - F S image) for one state, by its Toeplitz kernel."""
        return self._gridded[state] - self._normals[state](image)

    @cached_property
    def _normals(self) -> dict[int, LinearMap]:
        return {n: each.normal(self.weights[self.lines.states[n]]) for n, each in self.encodings.items()}
