"""Fitting fields to the k-space samples, together with a template image, from coarse and stiff to fine.

The template lies in the mean geometry of the shots, and each field leads from its shot to the template.
"""

from collections.abc import Sequence
from math import ceil, prod

import numpy as np

from mocostream.core.arrays import Array, energy, namespace, scipy_module, to_host
from mocostream.core.fourier import resample
from mocostream.core.grid import Grid
from mocostream.core.motion.dense.data_term import DataTerm
from mocostream.core.motion.dense.encodings import Samples, coarser, turned_mesh
from mocostream.core.motion.dense.lattice import (
    BendingBasis,
    Modes,
    at_pixels,
    node_counts,
    node_places,
    with_nodes,
)
from mocostream.core.motion.dense.objective import Objective, Priors, variation
from mocostream.core.motion.dense.problem import INVERSION_ROUNDS, field_at, inverted_mm
from mocostream.core.motion.dense.pyramid import Stage, pyramid_for
from mocostream.core.motion.dense.residuals import LEAST_ERROR, Residuals
from mocostream.core.operators.fields import compose, in_mm, in_pixels, invert, remove_folds

FIRST_DEVIATION = 0.01
"""Of the field of view: the motion that is expected before any is known."""
MODEL_ERROR = 0.05
"""Relative to the tissue. With the noise, it scales the template's prior."""
REDUCED_CURVATURE = 0.3
"""Of the misfit's curvature, what remains once the template has given way."""
COMPLEX_SHARE = 0.03
"""Blades get a real template unless this share of their image's energy is imaginary."""
IMAGINARY_WEIGHT = 30
"""At most this many times the real part's total variation."""


class FieldFit:
    """The estimate for the shots of one image, which can grow. `effort` and `stiffness` are 1 by default."""

    def __init__(self, first: Samples, grid: Grid, effort: float, stiffness: float) -> None:
        self.pyramid, self._xp, self._grid = pyramid_for(first), namespace(first.data), grid
        self.field_grid = coarser(grid, self.pyramid.field_size)
        self.guess_grid = coarser(grid, self.pyramid.field_size // 2)
        self._effort, self._stiffness = effort, stiffness
        counts = node_counts(grid, self.pyramid.stages[0].nodes)
        self._lattices = self._xp.zeros((0, len(counts), *counts), np.float32)
        self._shots: list[Samples] = []
        self._brightness, self._error = 0.0, 0.0
        self.template: Array = None
        self.weights = np.zeros(0)
        """(shot,) from 0 to 1: how well a field explains each shot."""
        self.gains: np.ndarray | None = None
        """(line,) by which each line of a blade exceeds the others."""

    def __len__(self) -> int:
        return len(self._shots)

    def add(self, shots: Sequence[Samples], fields_mm: Array) -> None:
        """Take more shots, and first guesses (shot, axis, *any shape) that lead to them from shot 0."""
        xp, grid = self._xp, self._grid
        axes = node_places(grid, self._lattices.shape[2:])
        nodes = turned_mesh(axes, 0, xp)
        added = xp.stack([field_at(field, grid, nodes) for field in inverted_mm(fields_mm, grid)])
        if len(self):
            first = at_pixels(self._lattices[:1], self.field_grid)[0]
            added = xp.stack([lattice + field_at(first, grid, nodes + lattice) for lattice in added])
        self._lattices = xp.concatenate([self._lattices, added])
        self._shots += shots
        self.weights = np.concatenate([self.weights, np.ones(len(shots))])

    def refine(self, stages: Sequence[Stage]) -> "FieldFit":
        """Improve the template and all the fields."""
        level = None
        for stage in stages if len(self) > 1 else ():
            grid = coarser(self._grid, stage.size)
            if level is None or level.grid != grid:
                level = self._level(self._shots, grid)
                if level is None:
                    break
                self.template = self._template_on(level.grid)
            if not stage.initial:
                self._review(level, stage)
            lattices = with_nodes(self._lattices, grid, node_counts(grid, stage.nodes))
            lattices = self._centred(lattices) if stage.initial else lattices
            objective = self._objective(level, stage, lattices)
            self.template, self._lattices = objective.improved(self.template, self._budget(stage))
        if level:
            self._review(level, stages[-1])
        return self

    def place_last(self, stages: Sequence[Stage]) -> None:
        """Improve the field of the last shot alone, against the template as it is."""
        lattice = self._lattices[-1:]
        for stage in stages:
            if level := self._level(self._shots[-1:], coarser(self._grid, stage.size)):
                lattice = with_nodes(lattice, self._grid, node_counts(self._grid, stage.nodes))
                template = self._template_on(level.grid)
                objective = self._objective(level, stage, lattice)
                lattice = objective.improved(template, self._budget(stage), hold_template=True)[1]
        self._lattices[-1:] = with_nodes(lattice, self._grid, self._lattices.shape[2:])

    def fields_mm(self, reference: int) -> Array:
        """(shot, axis, *field_grid.shape) without folds: tissue at u in `reference` lies at u + field(u)."""
        backward = in_pixels(at_pixels(self._lattices, self.field_grid), self._grid)
        backward = [remove_folds(field) for field in backward]
        fields = [compose(backward[reference], invert(field, INVERSION_ROUNDS)) for field in backward]
        fields[reference] *= 0
        return in_mm(self._xp.stack([remove_folds(field) for field in fields]), self._grid)

    def rigid_parts(self, fields_mm: Array) -> np.ndarray:
        """(shot, 3) in-plane poses that come nearest to the fields over the tissue."""
        if self.template is None:
            return np.zeros((len(self), 3))
        tissue = to_host(abs(self._template_on(self.field_grid))).ravel().astype(float) + 1e-9
        tissue /= tissue.sum()
        origins, shifts = self.field_grid.positions(), to_host(fields_mm).reshape(len(self), -1, len(tissue))
        before = (origins[0] + 1j * origins[1]).ravel()
        after = before + shifts[:, 0] + 1j * shifts[:, 1]
        angles = np.angle(after @ (tissue * (before - before @ tissue).conj()))
        shifts = after @ tissue - np.exp(1j * angles) * (before @ tissue)
        return np.stack([shifts.real, shifts.imag, angles], 1)

    def _budget(self, stage: Stage) -> int:
        return 1 + ceil((stage.evaluations - 1) * self._effort)

    def _centred(self, lattices: Array) -> Array:
        """The same motion, seen from a template that lies nearer to the mean geometry."""
        mean = lattices.mean(0, keepdims=True)
        nodes = turned_mesh(node_places(self._grid, lattices.shape[2:]), 0, self._xp)
        back = inverted_mm(at_pixels(mean, self.field_grid), self._grid)[0]
        return self._xp.stack([lattice + field_at(back, self._grid, nodes + lattice) for lattice in lattices])

    def _level(self, shots: Sequence[Samples], grid: Grid) -> DataTerm | None:
        """None if there is no signal."""
        if not self._brightness:
            peak = max(float(abs(shot.data).max()) for shot in shots) / prod(self._grid.shape)
            image = DataTerm(shots, self._grid, grid, peak, 0).gridded() if peak else None
            if image is None or not float(abs(image).max()):
                return None
            brightness = float(energy(image) / abs(image).sum())
            real = shots[0].maps is None and float(energy(image.imag) / energy(image)) < COMPLEX_SHARE
            self._brightness, self.template = peak * brightness, (image.real if real else image) / brightness
        level = DataTerm(shots, self._grid, grid, self._brightness, self.pyramid.corner)
        level.divide_lines(self.gains)
        return level

    def _template_on(self, grid: Grid) -> Array:
        resampled = resample(self.template, grid.shape)
        return resampled if self.template.dtype.kind == "c" else resampled.real.copy()

    def _objective(self, level: DataTerm, stage: Stage, lattices: Array) -> Objective:
        pixels, deviation = prod(self._grid.shape), FIRST_DEVIATION * max(self._grid.fov_mm)
        if self.pyramid.known_error:
            error = level.noise + self.pyramid.known_error**2 * pixels
        elif stage.initial and len(lattices) > 1:
            error = REDUCED_CURVATURE * Residuals(level, self.template, lattices).variance
        else:
            error = self._error
        error = max(error, level.noise, LEAST_ERROR**2 * pixels) * self._stiffness
        basis = BendingBasis(self._grid, lattices.shape[2:], self.pyramid.smoothness, lattices)
        curvature = level.shift_curvature() * self.pyramid.curvature_factor
        if len(lattices) == 1:
            modes = Modes(np.ones((1, 1)), np.array([deviation**2]))
        elif stage.initial:
            modes = Modes.alike(len(lattices), deviation)
        else:
            modes = Modes.learned(lattices, basis, REDUCED_CURVATURE * curvature / error)
        weight = stage.variation * (level.noise + MODEL_ERROR**2 * pixels)
        weights, phase = [weight], None
        if self.template.dtype.kind == "c":
            template = self._template_on(level.grid)
            phase = _smooth_phase(template)
            sizes = [variation(part)[0] for part in ((template / phase).real, (template / phase).imag)]
            weights.append(weight * min(max(sizes[0] / (sizes[1] + 1e-9), 1), IMAGINARY_WEIGHT))
        return Objective(level, Priors(weights, basis, modes, error, curvature), phase, lattices)

    def _review(self, level: DataTerm, stage: Stage) -> None:
        """Learn from the residuals how far to mask the samples, each blade, and each place in one."""
        residuals = Residuals(level, self.template, self._lattices)
        self._error = residuals.variance
        if self._shots[0].maps is None:
            self.weights = residuals.shot_weights()
            level.local = residuals.local_weights(self.weights, stage.tolerance)
            if len(self) >= 4 and len(level.weights[0]) == len(self._shots[0].measured):
                self.gains = residuals.line_gains()
                level.divide_lines(self.gains)


def _smooth_phase(image: Array) -> Array:
    ndimage = scipy_module("ndimage", image)
    widths = max(image.shape) / 24
    smooth = ndimage.gaussian_filter(image.real, widths) + 1j * ndimage.gaussian_filter(image.imag, widths)
    return namespace(image).exp(1j * namespace(image).angle(smooth))
