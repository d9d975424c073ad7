"""The joint fit of a template image and one field a shot to the samples, from coarse and stiff to fine.

This is generalised reconstruction in the manner of Odille et al. (MRM 60:146, 2008), without a sensor.
The template lies in the mean geometry of the shots, and each field leads from its shot to the template.
The constants were set by trial on simulated scans.
"""

from collections.abc import Sequence
from dataclasses import replace
from math import ceil, prod

import numpy as np

from mocostream.core.arrays import Array, energy, namespace
from mocostream.core.fourier import centred, resample, to_kspace
from mocostream.core.grid import Grid
from mocostream.core.motion.dense.data_term import DataTerm
from mocostream.core.motion.dense.encoding import check_channels, coarser
from mocostream.core.motion.dense.lattice import (
    BendingBasis,
    Modes,
    at_pixels,
    node_counts,
    nodes_mm,
    with_nodes,
)
from mocostream.core.motion.dense.model import Fields, inverted_mm
from mocostream.core.motion.dense.objective import KNEE, Objective, Priors
from mocostream.core.motion.dense.pyramid import Stage, pyramid_for
from mocostream.core.motion.dense.residuals import LEAST_ERROR, Residuals
from mocostream.core.motion.phase import smooth_phase
from mocostream.core.operators.fields import field_at
from mocostream.core.samples import Samples, ShotArrays
from mocostream.core.solvers.differences import smoothed_total_variation

FIRST_DEVIATION = 0.01
"""Before any motion is known, it is expected to be this share of the field of view."""
MODEL_ERROR = 0.05
"""The model errs by this share of the tissue's brightness. With the noise, it scales the template's prior."""
REDUCED_CURVATURE = 0.3
"""This share of the data term's curvature by a field remains if the template may change too."""
COMPLEX_SHARE = 0.03
"""Blades get a real template unless this share of their image's energy is imaginary."""
IMAGINARY_WEIGHT = 30
"""The total variation of the template's imaginary part weighs at most this many times the real one's."""
PLACING_STAGES = 3
"""A last shot goes through this many stages alone, before it joins the others."""


class FieldFit:
    """This is the estimate for the shots of one image, and can grow. `effort` and `stiffness` are factors.

    If `is_registered`, the first fields come from a registration, and not from poses alone.
    """

    def __init__(
        self,
        first: ShotArrays,
        grid: Grid,
        effort: float = 1,
        stiffness: float = 1,
        is_registered: bool = False,
    ) -> None:
        check_channels(first)
        self.pyramid = pyramid_for(first.kind, grid, is_registered)
        self._xp, self._grid = namespace(first.data), grid
        self.field_grid = coarser(grid, self.pyramid.field_size)
        self._effort, self._stiffness, self._of_blades = effort, stiffness, first.kind.is_blade
        counts = node_counts(grid, self.pyramid.stages[0].nodes)
        self._lattices = self._xp.zeros((0, len(counts), *counts), np.float32)
        self.shots: list[ShotArrays] = []
        self._brightness, self._error, self._settled = 0.0, 0.0, 0
        self.template: Array = None
        self.weights = np.zeros(0)
        """They say (shot,) from 0 to 1 how well a field explains each shot."""
        self.gains: np.ndarray | None = None
        """Each line of a blade exceeds the others by its factor (line,)."""

    def __len__(self) -> int:
        return len(self.shots)

    def extend(self, shots: Sequence[ShotArrays], guess: Fields) -> None:
        """Take those of `shots` that are new, with first fields from a `guess` whose reference is shot 0."""
        if new := list(shots[len(self) :]):
            nodes = nodes_mm(self._grid, self._lattices)
            added = self._xp.stack(
                [field_at(each, self._grid, nodes) for each in guess.backward_mm[len(self) :]]
            )
            if len(self):
                added = self._followed_by(added, at_pixels(self._lattices[0], self.field_grid))
            self._lattices = self._xp.concatenate([self._lattices, added])
            self.shots += new
            self.weights = np.concatenate([self.weights, np.ones(len(new))])
            if self.gains is not None and any(len(shot.measured) > len(self.gains) for shot in new):
                self.gains = None

    def sketch(self) -> None:
        """Run the first stage, which is cheap enough to repeat while shots arrive."""
        self.refine(self.pyramid.stages[:1])

    def settle(self, done: int = 0) -> None:
        """Run all but the last stage and those that are `done`, ahead of the last shot."""
        self.refine(self.pyramid.stages[done:-1])
        self._settled = len(self)

    def finish(self, done: int = 0) -> None:
        """Run what remains: little, if just one shot has come since `settle`."""
        stages = self.pyramid.stages
        if self._settled and len(self) == self._settled + 1:
            self._place_last(stages[:PLACING_STAGES])
            done = len(stages) - 1
        self.refine(stages[done:])

    def result(self, reference: int) -> tuple[Fields, np.ndarray]:
        """Give the fields from the geometry of shot `reference`, and their nearest poses."""
        fields = Fields(at_pixels(self._lattices, self.field_grid), self._grid).relative_to(reference)
        if self.template is None:
            return fields, np.zeros((len(self), 3))
        return fields, fields.nearest_poses(abs(self._tissue_on(self.field_grid)))

    def at_rest(self) -> Samples:
        """Give the weighted blades as if nothing had moved, as far as the template resolves them."""
        grid = self._grid.resized(*self.template.shape[-2:])
        samples, term = Samples.of(self.shots, self._grid), self._data_term(self.shots, grid)
        assert term
        still, moved = (
            self._xp.concatenate(term.predicted(self.template, share * self._lattices), 1) for share in (0, 1)
        )
        samples = samples.weighted(self.weights, None if self.gains is None else self.gains[None])
        return replace(
            samples, data=samples.data + centred(still - moved, samples.mask.shape[1:]) * self._brightness
        )

    def _tissue_on(self, grid: Grid) -> Array:
        return self._template_on(grid)

    def refine(self, stages: Sequence[Stage]) -> None:
        """Improve the template and all the fields."""
        term = None
        for stage in stages if len(self) > 1 else ():
            grid = coarser(self._grid, stage.size)
            if term is None or term.grid != grid:
                if (term := self._data_term(self.shots, grid)) is None:
                    return
                self.template = self._template_on(grid)
            if not stage.initial:
                self._reweight(term, stage)
            lattices = with_nodes(self._lattices, grid, node_counts(grid, stage.nodes))
            if stage.initial:  # This brings the template nearer to the mean geometry.
                mean = at_pixels(lattices.mean(0), self.field_grid)
                lattices = self._followed_by(lattices, inverted_mm(mean, self._grid))
            objective = self._objective(term, stage, lattices)
            self.template, self._lattices = objective.minimised(self.template, self._budget(stage))
        if term:
            self._reweight(term, stages[-1])

    def _place_last(self, stages: Sequence[Stage]) -> None:
        """Improve the field of the last shot alone, against the template as it is."""
        lattice = self._lattices[-1:]
        for stage in stages:
            if term := self._data_term(self.shots[-1:], coarser(self._grid, stage.size)):
                lattice = with_nodes(lattice, self._grid, node_counts(self._grid, stage.nodes))
                objective, template = self._objective(term, stage, lattice), self._template_on(term.grid)
                lattice = objective.minimised(template, self._budget(stage), held="template")[1]
        self._lattices[-1:] = with_nodes(lattice, self._grid, self._lattices.shape[2:])

    def _budget(self, stage: Stage) -> int:
        return 1 + ceil((stage.evaluations - 1) * self._effort)

    def _followed_by(self, lattices: Array, field_mm: Array) -> Array:
        nodes = nodes_mm(self._grid, lattices)
        return self._xp.stack([each + field_at(field_mm, self._grid, nodes + each) for each in lattices])

    def _data_term(self, shots: Sequence[ShotArrays], grid: Grid) -> DataTerm | None:
        """Give None if there is no signal. The first call also makes the first template."""
        samples = Samples.of(shots, self._grid)
        if not self._brightness:
            peak = float(abs(samples.data).max()) / prod(self._grid.shape)
            image = DataTerm(samples, grid, peak, 0, real=False).gridded() if peak else None
            if image is None or not float(abs(image).max()):
                return None
            brightness = float(energy(image) / abs(image).sum())
            real = self._of_blades and float(energy(image.imag) / energy(image)) < COMPLEX_SHARE
            self._brightness, self.template = peak * brightness, (image.real if real else image) / brightness
        term = DataTerm(samples, grid, self._brightness, self.pyramid.corner, self.template.dtype.kind != "c")
        term.divide_lines(self.gains)
        return term

    def _template_on(self, grid: Grid) -> Array:
        resampled = resample(self.template, grid.shape)
        return resampled if self.template.dtype.kind == "c" else resampled.real.copy()

    def _objective(self, term: DataTerm, stage: Stage, lattices: Array) -> Objective:
        priors, phase = self._priors(term, stage, lattices), None
        if self.template.dtype.kind == "c":
            template = self._template_on(term.grid)
            phase = smooth_phase(to_kspace(template, tuple(range(template.ndim)))[None])[0]
            template = template * phase.conj()
            real, imaginary = (
                smoothed_total_variation(part, KNEE)[0] for part in (template.real, template.imag)
            )
            weight, factor = priors.variation[0], min(max(real / (imaginary + 1e-9), 1), IMAGINARY_WEIGHT)
            priors = replace(priors, variation=[weight, weight * factor])
        return Objective(term, priors, phase, lattices)

    def _priors(self, term: DataTerm, stage: Stage, lattices: Array) -> Priors:
        pixels, deviation = prod(self._grid.shape), FIRST_DEVIATION * max(self._grid.fov_mm)
        if self.pyramid.known_error:
            error = term.noise + self.pyramid.known_error**2 * pixels
        elif stage.initial and len(lattices) > 1:
            error = REDUCED_CURVATURE * Residuals(term, self.template, lattices).variance
        else:
            error = self._error
        error = max(error, term.noise, LEAST_ERROR**2 * pixels) * self._stiffness
        basis = BendingBasis(self._grid, lattices.shape[2:], self.pyramid.smoothness, lattices)
        curvature = term.shift_curvature() * self.pyramid.curvature_factor
        if len(lattices) == 1:
            modes = Modes(np.ones((1, 1)), np.array([deviation**2]))
        elif stage.initial:
            modes = Modes.alike(len(lattices), deviation)
        else:
            modes = Modes.learned(lattices, basis, REDUCED_CURVATURE * curvature / error)
        variation = stage.variation * (term.noise + MODEL_ERROR**2 * pixels)
        return Priors([variation], basis, modes, error, curvature)

    def _reweight(self, term: DataTerm, stage: Stage) -> None:
        """Learn from the residuals the variance of the samples and, of blades, their weights and gains."""
        residuals = Residuals(term, self.template, self._lattices)
        self._error = residuals.variance
        if self._of_blades:
            self.weights = residuals.blade_weights()
            term.local = residuals.local_weights(self.weights, stage.tolerance)
            self._learn_gains(term, residuals)

    def _learn_gains(self, term: DataTerm, residuals: Residuals) -> None:
        lines = max(len(shot.measured) for shot in self.shots)
        if len(self) >= 4 and all(weights.shape[1] == lines for weights in term.weights):
            self.gains = residuals.line_gains()
            term.divide_lines(self.gains)
