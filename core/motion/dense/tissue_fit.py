"""The fit of fields together with images of water, fat and the tissues' decay, as `tissues` models them.

The constants were set by trial on simulated torsos.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from mocostream.core.arrays import Array, energy, ratio, scipy_module, to_host
from mocostream.core.blades.echoes import decay_terms
from mocostream.core.fourier import centred
from mocostream.core.grid import Grid
from mocostream.core.motion.dense.data_term import DataTerm
from mocostream.core.motion.dense.encoding import coarser
from mocostream.core.motion.dense.fitting import FieldFit
from mocostream.core.motion.dense.lattice import at_pixels, node_counts, nodes_mm, with_nodes
from mocostream.core.motion.dense.model import Fields
from mocostream.core.motion.dense.objective import Objective
from mocostream.core.motion.dense.pyramid import BLADES, Stage
from mocostream.core.motion.dense.readout_pattern import readout_directions, readout_pattern, strong_modes
from mocostream.core.motion.dense.residuals import Residuals
from mocostream.core.motion.dense.tissues import FAT, WATER, TissueObjective, TissueTerm, real_blades
from mocostream.core.motion.weights import OUTLIER_WEIGHT
from mocostream.core.operators.fields import field_at, linear_resize
from mocostream.core.samples import Samples, ShotArrays

FIRST = Stage(64, 20, 15, 20)
PATTERN_SIZE = 32
"""The fields of the coarse stages are compared at this many pixels along the longest side."""
LARGEST_PATTERN = 1.3
"""Beyond this multiple of the chemical shift, a displacement along the readouts is the patient's."""
CURVATURE_FACTOR = 0.1
"""Fat sets the mean curvature of the misfit, and the organs' is about this share of it."""
UNKNOWN_SHIFT_PX = 1
"""Where the header gives no chemical shift, this one lets the fields follow the water."""
EDGE_WIDTH, FAINT_EDGE = 2, 0.1
"""A deformation is averaged over this many coarse pixels, and fades at that share of the mean edge."""


class TissueFit(FieldFit):
    """This takes over from a `plain` fit with a real template. `gains` (line,) replace its own, and stay."""

    def __init__(self, plain: FieldFit, gains: np.ndarray) -> None:
        vars(self).update(vars(plain), shots=list(plain.shots))
        samples, lines = Samples.of(self.shots, self._grid), len(gains)
        self.gains: np.ndarray = (gains + gains[(lines // 2 * 2 - np.arange(lines)).clip(max=lines - 1)]) / 2
        self._echoes, self._knows_shift = samples.echoes, samples.chemical_shift_mm > 0
        self._shift_mm = samples.chemical_shift_mm or UNKNOWN_SHIFT_PX * self._grid.spacing_mm[0]
        empty = [0 * plain.template] * (1 + len(decay_terms(self._echoes)))
        self.template = self._xp.stack([plain.template, *empty])
        self._is_posed = False
        """Fields that start from the poses of the water have never followed the fat."""
        self._follow_water()

    def start(self) -> None:
        """Run a first stage. Of the plain fit's fields, the weak modes have only followed the physics."""
        self.pyramid = replace(BLADES, curvature_factor=CURVATURE_FACTOR)
        if self._is_posed:
            return self.refine([FIRST])
        modes, mean = self._xp.asarray(strong_modes(*self._coarse()), np.float32), self._lattices.mean(0)
        self._lattices = mean + self._xp.tensordot(modes, self._lattices - mean, 1)
        self._hold_fields(FIRST)
        self.refine([FIRST])
        self._follow_water()

    def deformation_mm(self, poses: np.ndarray, weights: np.ndarray) -> float:
        """Start from these poses, and say how far the fields then move edges, where they do so most.

        That is the root mean square over the shots that are no outliers by their `weights`.
        """
        xp, counts = self._xp, node_counts(self._grid, FIRST.nodes)
        nodes = nodes_mm(self._grid, with_nodes(self._lattices, self._grid, counts))
        rigid = Fields.of_poses(poses, self.field_grid, xp).backward_mm
        posed = xp.stack([field_at(field, self._grid, nodes) for field in rigid])
        self._lattices, self.weights, self._is_posed = posed, weights, True
        term = self._hold_fields(replace(FIRST, evaluations=2 * FIRST.evaluations, initial=True))
        objective = self._objective(term, replace(FIRST, initial=True), posed)
        self.template, self._lattices = objective.minimised(self.template, FIRST.evaluations)

        slopes = xp.stack(xp.gradient(self._tissue_on(term.grid))[::-1])
        changes = at_pixels(self._lattices - posed, term.grid)[xp.asarray(weights >= OUTLIER_WEIGHT)]
        shown = (((changes - changes.mean(0)) * slopes).sum(1) ** 2).mean(0)
        smoothed = scipy_module("ndimage", slopes).gaussian_filter
        shown, edges = smoothed(shown, EDGE_WIDTH), smoothed(energy(slopes, 0), EDGE_WIDTH)
        return float(ratio(shown, edges + FAINT_EDGE * edges.mean()).max()) ** 0.5

    def residue(self) -> Array:
        """Give (shot, line, sample) what the blades hold beyond unshifted tissues at the echo time."""
        last = self.pyramid.stages[-1]
        term = self._hold_fields(replace(last, size=max(self._grid.shape), evaluations=FIRST.evaluations))
        extra = term.factors.copy()
        extra[[WATER, FAT]] -= 1
        if not self._knows_shift:  # The blades then agree, and the fat stays blurred.
            extra[FAT] = 1j * extra[FAT].imag
        parts, samples = term.parts(self.template, self._lattices), Samples.of(self.shots, self._grid)
        added = self._xp.concatenate([(extra * self._xp.concatenate(each)).sum(0) for each in parts])
        added = centred(added, samples.mask.shape[1:])
        real, scales = real_blades(samples), self._xp.asarray(self._brightness * self.gains, np.float32)
        return added * scales[:, None] + (samples.data[0] - real.data[0]) * (real.mask > 0)

    def _hold_fields(self, stage: Stage) -> TissueTerm:
        """Improve the images alone."""
        term = self._data_term(self.shots, coarser(self._grid, stage.size))
        term.whole = term.by_group(self.weights)
        self.template = self._template_on(term.grid)
        objective = self._objective(term, stage, self._lattices)
        self.template = objective.minimised(self.template, self._budget(stage), held="fields")[0]
        return term

    def _coarse(self) -> tuple[np.ndarray, np.ndarray]:
        """Give the fields and the brightness of the tissue on the host."""
        grid = coarser(self._grid, PATTERN_SIZE)
        return to_host(at_pixels(self._lattices, grid)), to_host(abs(self._tissue_on(grid)))

    def _follow_water(self) -> None:
        """Take the pattern of the readouts out of the fields, and turn as much water into fat.

        The first time, the pattern in the brightest tissue also gives the chemical shift its sign.
        """
        xp, (fields, tissue) = self._xp, self._coarse()
        directions = readout_directions(np.array([shot.blade.angle for shot in self.shots if shot.blade]))
        found, reach = (
            readout_pattern(fields, tissue, directions, self.weights),
            LARGEST_PATTERN * abs(self._shift_mm),
        )
        if not self.template[FAT].any():
            self._shift_mm = float(np.copysign(self._shift_mm, -np.vdot(found, tissue**2)))
        pattern = xp.asarray(found.clip(-reach, reach), np.float32)
        at_nodes = field_at(pattern[None], self._grid, nodes_mm(self._grid, self._lattices))
        self._lattices = self._lattices - xp.asarray(directions[..., None, None], np.float32) * at_nodes
        shares = linear_resize(pattern / -self._shift_mm, self.template.shape[1:])
        turned = shares * (self.template[WATER] + self.template[FAT])
        self.template[WATER] -= turned
        self.template[FAT] += turned

    def _tissue_on(self, grid: Grid) -> Array:
        template = self._template_on(grid)
        return template[WATER] + template[FAT]

    def _data_term(self, shots: Sequence[ShotArrays], grid: Grid) -> TissueTerm:
        samples = replace(real_blades(Samples.of(shots, self._grid)), echoes=self._echoes)
        term = TissueTerm(samples, grid, self._brightness, self.pyramid.corner, self._shift_mm)
        term.divide_lines(self.gains)
        return term

    def _objective(self, term: DataTerm, stage: Stage, lattices: Array) -> Objective:
        priors = self._priors(term, stage, lattices)
        priors = replace(priors, variation=[*priors.variation] * len(self.template))
        return TissueObjective(term, priors, None, lattices)

    def _learn_gains(self, term: DataTerm, residuals: Residuals) -> None:
        """The images of the decay take up what the gains miss."""
