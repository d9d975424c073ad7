"""The choice of the simplest model that explains a scan: poses, fields, or fields with a scanner's physics.

Fields have so many parameters that they follow fat and the echo train as readily as a patient. So after the
coarse stages of the plain fit, combined blades are asked whether they hold such physics, and whether poses
will do. All other shots stay with the plain fit.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from mocostream.core.arrays import Array
from mocostream.core.batching import in_batch
from mocostream.core.blades.echoes import decay_terms
from mocostream.core.grid import Grid
from mocostream.core.motion.dense.fitting import FieldFit
from mocostream.core.motion.dense.model import EstablishedFields, Fields
from mocostream.core.motion.dense.tissue_fit import TissueFit
from mocostream.core.motion.dense.tissues import real_blades
from mocostream.core.motion.misfit import Misfit
from mocostream.core.motion.models import HEAD_RADIUS, RigidMotion
from mocostream.core.motion.rigid.refinement import FIRST_RADIUS, BladeFit, levelled, radii_for, refine
from mocostream.core.motion.rigid.restoration import USUAL_RADIUS, USUAL_ROUNDS, echo_weights, restore
from mocostream.core.motion.verdict import STILL_PX, is_supported
from mocostream.core.motion.weights import reference_shot
from mocostream.core.poses import displacement_mm
from mocostream.core.samples import Samples, ShotArrays
from mocostream.core.shots import ShotKind

COARSE_STAGES = 2
FEWEST_BLADES = 4
"""Fewer blades cannot tell what turns with them from what moves."""
LEAST_TERMS, TERMS_PER_ERROR = np.array([0.08, 0.2, 0.2]), np.array([2, 5, 5])
"""A term of `core.motion.overlap` shows physics beyond this size, and this multiple of the model's error.

What coarse fields leave of simulated breathing and heartbeats stayed below both.
"""
SHADING_SHARE = 0.03
"""Under loop coils, the shading of a rigid move looks like a deformation of up to this share of it."""
COARSE_ALLOWANCE = 1.25
"""Coarse poses may leave this multiple of the usual misfit."""
WARPED_ALLOWANCE = 5 / 3
"""Right fields may leave this multiple, since the coils' shading does not deform with the tissue."""
MOSTLY_NOISE = 1.5
"""If poses leave less than this multiple of the noise's residual, fields could only follow the noise."""
LEAST_GAIN = 0.98
"""Where poses have failed, fields count once they lower the misfit to this share. Blood may leave that.

In 32 generated scans of flickering tissue the share reached 0.975, and fields always gave the better image.
"""


@dataclass(frozen=True, eq=False)
class DenseMotion:
    """These are the parts of the message `Motion` of the same names. Without a model, the poses tell all."""

    poses: np.ndarray
    weights: np.ndarray
    reference: int
    gains: np.ndarray | None
    model: Fields | None = None
    residue: Array | None = None
    line_weights: np.ndarray | None = None


def _coarse_fit(samples: Samples, poses: np.ndarray, fixed: bool) -> BladeFit:
    radii = [min(FIRST_RADIUS, *radii_for(samples, USUAL_RADIUS))] * 3
    return refine(samples, BladeFit.first(samples).following(poses[:0], poses), radii, 1, fixed)


def _misfit_at_rest(samples: Samples) -> Misfit:
    misfit = RigidMotion(np.zeros((len(samples.k), 3))).misfits(samples)[0]
    return replace(misfit, large=WARPED_ALLOWANCE * misfit.usual)


class DenseEstimate:
    """This runs a `FieldFit`, whose arguments it takes. The image gets the geometry of shot `reference`."""

    def __init__(
        self, first: ShotArrays, grid: Grid, effort: float, stiffness: float, reference: int | None
    ) -> None:
        self._begin = partial(FieldFit, first, grid, effort, stiffness)
        self._first, self._grid, self._reference = first, grid, reference
        self._start(is_registered=False)

    def _start(self, is_registered: bool) -> None:
        self._fit, self._is_registered = self._begin(is_registered), is_registered
        self._is_chosen = self._first.kind is not ShotKind.COMBINED_BLADE
        self._rigid: DenseMotion | None = None
        self._is_real, self._decay = False, 0.0

    def extend(self, shots: Sequence[ShotArrays], guess: Fields, is_registered: bool) -> None:
        """Take the new shots. The first guess from a registration replaces whatever was fitted without."""
        if is_registered and not self._is_registered:
            self._start(is_registered)
        self._fit.extend(shots, guess)

    def sketch(self) -> DenseMotion:
        self._fit.sketch()
        return self._of_fields()

    def settle(self) -> None:
        if (done := self._choose(is_final=False)) is not None:
            self._fit.settle(done)

    def finish(self) -> DenseMotion:
        if (done := self._choose(is_final=True)) is None:
            assert self._rigid
            return self._rigid
        self._fit.finish(done)
        fit, motion = self._fit, self._of_fields()
        if not (self._is_real and motion.model):
            return motion
        samples = self._samples().weighted(fit.weights, motion.gains)
        if isinstance(fit, TissueFit):
            before, after = _misfit_at_rest(samples), _misfit_at_rest(fit.at_rest())
        else:  # The imaginary part holds what tissues lose between the lines at -k and +k, and no motion.
            before, after = motion.model.misfits(
                replace(real_blades(samples), noise=samples.noise * 0.5**0.5)
            )
        helps = (
            after.relative < LEAST_GAIN * before.relative and before.residual > MOSTLY_NOISE * before.noise
        )
        if self._rigid and not helps:
            return self._rigid
        kind = EstablishedFields if helps else Fields
        motion = replace(motion, model=kind(motion.model.backward_mm, self._grid, (before, after)))
        if not isinstance(fit, TissueFit):
            return motion
        return replace(motion, residue=fit.residue(), line_weights=echo_weights(samples.echoes, self._decay))

    def _samples(self) -> Samples:
        return Samples.of(self._fit.shots, self._grid)

    def _of_fields(self) -> DenseMotion:
        fit, reference = self._fit, reference_shot(self._fit.weights, self._reference)
        fields, poses = fit.result(reference)
        gains = None if fit.gains is None else np.broadcast_to(fit.gains, (len(fit), len(fit.gains)))
        return DenseMotion(poses, fit.weights, reference, gains, fields)

    def _choose(self, is_final: bool) -> int | None:
        """Give how many stages are done, or None if no more are due because poses will do, or yet may."""
        plain = self._fit
        if self._is_chosen or len(plain) < FEWEST_BLADES:
            return 0
        samples, zeros = self._samples(), np.zeros((len(plain), 3))
        if len(decay_terms(samples.echoes)) > 1:  # Only a linear order's decay has been equalised.
            plain.gains = _coarse_fit(samples, zeros, fixed=True).gains
        plain.refine(plain.pyramid.stages[:COARSE_STAGES])
        if plain.template is None:
            return COARSE_STAGES
        at_rest, self._is_real = plain.at_rest(), plain.template.dtype.kind != "c"
        physics = _coarse_fit(at_rest, zeros, fixed=True)
        error, terms = physics.deviations[0], physics.deviations[1:]
        least = np.maximum(LEAST_TERMS, TERMS_PER_ERROR * error)[: len(terms)]
        has_physics = self._is_real and (terms > least).any()

        posed, trial = _coarse_fit(samples, plain.result(0)[1], fixed=False), None
        level = replace(samples.weighted(posed.weights), data=in_batch(levelled, samples, posed)[None])
        misfit = RigidMotion(posed.poses).misfits(level)[1]
        # Plain fields that follow the physics prove nothing against the poses.
        agree = replace(misfit, usual=COARSE_ALLOWANCE * misfit.usual).agree
        if agree and (has_physics or not is_supported(misfit, _misfit_at_rest(at_rest), len(plain))):
            if not is_final:
                return None
            self._rigid = self._of_poses(samples, posed)
            if self._is_real and misfit.residual > MOSTLY_NOISE * misfit.noise:
                trial = self._deformed(self._rigid)
            if trial is None:
                return None
        self._is_chosen = True
        if has_physics:
            fit = trial or TissueFit(plain, physics.gains * (1 if plain.gains is None else plain.gains))
            fit.start()
            self._fit, self._decay = fit, float(terms[1:].max())
        return COARSE_STAGES

    def _of_poses(self, samples: Samples, fit: BladeFit) -> DenseMotion:
        radii = radii_for(samples, USUAL_RADIUS)
        fit = refine(samples, fit, radii[1:], USUAL_ROUNDS)
        reference = reference_shot(fit.weights, self._reference)
        poses, physics = restore(samples, fit, radii[-1], reference)
        return DenseMotion(poses, fit.weights, reference, **vars(physics))

    def _deformed(self, rigid: DenseMotion) -> TissueFit | None:
        """Give fields a try from the poses, since the terms of the overlap take up much of a heartbeat."""
        assert rigid.gains is not None
        trial = TissueFit(self._fit, rigid.gains[0])
        moved_mm = displacement_mm(rigid.poses, HEAD_RADIUS * min(self._grid.fov_mm)).max()
        least_mm = STILL_PX * self._grid.spacing_mm[0] + SHADING_SHARE * moved_mm
        return trial if trial.deformation_mm(rigid.poses, rigid.weights) > least_mm else None
