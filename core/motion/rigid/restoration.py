"""From a fit of the blades to final poses, and to blades without a scanner's physics."""

from dataclasses import dataclass, replace

import numpy as np

from mocostream.core.arrays import Array, energy, namespace, ratio
from mocostream.core.batching import in_batch
from mocostream.core.blades.echoes import LEAST_WEIGHT
from mocostream.core.blades.shading import following
from mocostream.core.fourier import centred
from mocostream.core.motion.blade_misfit import blade_misfit
from mocostream.core.motion.misfit import RADIUS
from mocostream.core.motion.models import HEAD_RADIUS
from mocostream.core.motion.overlap import RIM, predicted_decay, regularised_fit
from mocostream.core.motion.rigid.refinement import (
    FIRST_RADIUS,
    BladeFit,
    levelled,
    overlap_of,
    radii_for,
    refine,
    refit,
)
from mocostream.core.motion.rigid.scalp import without_fat_shift
from mocostream.core.motion.rigid.water import (
    Edges,
    along_readouts,
    shift_to_rest_mm,
    water_shift_mm,
)
from mocostream.core.motion.verdict import is_supported
from mocostream.core.motion.weights import OUTLIER_WEIGHT
from mocostream.core.poses import displacement_mm, relative_to
from mocostream.core.samples import Samples
from mocostream.core.shots import ShotKind

USUAL_RADIUS = 44
"""Beyond this many steps from the centre, the blades of a usual protocol overlap too little to tell more."""
USUAL_ROUNDS = 4
"""Gauss-Newton takes at most this many last rounds, unless the user sets another number."""
FEWEST_BLADES = 4
"""Fewer blades overlap too little to tell the terms of the model apart."""
LEAST_FAT = 0.12
"""Below this size of the displacement term, which is under half of any simulated head's, there is no fat."""
LEAKLESS_ERROR = 0.3
"""A fit that allows this much error filters k-space evenly, and so leaks little of the fat into the water."""
LINEAR_RADIUS = 22
"""Within this many steps of the centre, the phase of fat grows about linearly, and all blades tell of it."""
FAT_SHARE = 0.25
"""The strongest edges are fat if they show this share of its shift.

Water near them, and the prior, hide the rest.
"""
LEAST_DECAY = 0.08
"""Below this size, the terms of the echo train hold only the errors of coil combination."""
ECHO_WINDOW = 0.12
"""Where those terms are as large as the object, this share of the train suited simulated heads best."""
NEARLY_STILL_PX = 1.5
"""Larger motion has come from the search, and is left to the verdict to test."""
DOUBTFUL_POSE_PX = 5
"""The pose of an outlier may be this far off, because its contrast differs."""


@dataclass(frozen=True, eq=False)
class Physics:
    """This is what a scanner has added to combined blades, in the form that `Samples.weighted` undoes.

    What is left is an object without fat shift, at the echo time, and shaded as in the reference shot.
    """

    gains: np.ndarray
    residue: Array
    line_weights: np.ndarray


def restore(samples: Samples, fit: BladeFit, radius: int, reference: int) -> tuple[np.ndarray, Physics]:
    """Give the (shot, 3) poses of the water, exactly 0 if the fit shows no motion beyond chance."""
    angles = np.array([blade.angle for blade in samples.blades])
    if not _is_still(samples, fit, reference, angles):
        return _restore(samples, fit, radius, reference, fixed=False)
    fit = replace(fit, poses=0 * fit.poses)
    for _ in range(2):
        fit = in_batch(refit, samples.central(radius + RIM + 3), fit, radius=radius)
    return _restore(samples, fit, radius, reference, fixed=True)


def physics_in(samples: Samples, poses: np.ndarray, reference: int = 0) -> Physics:
    """Fit the physics of combined blades whose (shot, 3) poses are known."""
    fit, radii = BladeFit.first(samples).following(poses[:0], poses), radii_for(samples, USUAL_RADIUS)
    return _restore(samples, refine(samples, fit, radii, 1, fixed=True), radii[-1], reference, fixed=True)[1]


def without_physics(samples: Samples, poses: np.ndarray, reference: int) -> Samples:
    """Undo the physics of samples in known poses, if they are combined blades that agree, and show any."""
    if samples.kind is not ShotKind.COMBINED_BLADE or len(poses) < FEWEST_BLADES:
        return samples
    fit = _first_look(samples, poses)
    if (
        not _shows_physics(fit)
        or not in_batch(
            blade_misfit, samples.weighted(fit.weights**2).central(FIRST_RADIUS + RIM), poses
        ).agree
    ):
        return samples
    return samples.weighted(
        fit.weights, **vars(_restore(samples, *_fitted(samples, fit), reference, fixed=True)[1])
    )


def following_water(samples: Samples, poses: np.ndarray) -> np.ndarray:
    """Correct poses that a search has fitted to the brightest edges, for the chemical shift of those."""
    fit = _first_look(samples, poses)
    return (
        _restore(samples, *_fitted(samples, fit), 0, fixed=False)[0]
        if fit.deviations[1] > LEAST_FAT
        else poses
    )


def echo_weights(echoes: tuple[float, ...], decay: float) -> np.ndarray:
    """Give (line,) weights that favour the echo time, as far as the size of the `decay` terms asks for it."""
    exponents = decay * (decay > LEAST_DECAY) * (np.array(echoes) / ECHO_WINDOW) ** 2
    return LEAST_WEIGHT + (1 - LEAST_WEIGHT) * np.exp(-exponents)


def _shows_physics(fit: BladeFit) -> bool:
    return bool(fit.deviations[1] > LEAST_FAT or fit.deviations[2:].max() > LEAST_DECAY)


def _first_look(samples: Samples, poses: np.ndarray) -> BladeFit:
    fit = BladeFit.first(samples).following(poses[:0], poses)
    return refine(samples, fit, radii_for(samples, USUAL_RADIUS)[:1] * 2, 1, fixed=True)


def _fitted(samples: Samples, fit: BladeFit) -> tuple[BladeFit, int]:
    """Carry a first look on to the full radius, and give that too."""
    _, middle, widest = radii_for(samples, USUAL_RADIUS)
    return refine(samples, fit, [middle, widest, widest], 1, fixed=True), widest


def _restore(
    samples: Samples, fit: BladeFit, radius: int, reference: int, fixed: bool
) -> tuple[np.ndarray, Physics]:
    poses, fat_mm, decay = fit.poses, np.zeros(()), float(fit.deviations[2:].max())
    angles = np.array([blade.angle for blade in samples.blades])
    if fit.deviations[1] > LEAST_FAT:
        central = samples.central(radius + RIM + 3)
        shift_mm, fat_mm = in_batch(_water_and_fat, central, fit, radius=radius, fixed=fixed)
        poses = poses + along_readouts(shift_mm, angles)
    if fit.weights[0] < OUTLIER_WEIGHT and _motion_px(relative_to(poses, 1)[:1], samples) < DOUBTFUL_POSE_PX:
        poses = np.concatenate([poses[1:2], poses[1:]])  # a first blade without a dummy repetition

    fit = replace(fit, shading=_shading_by_pose(fit, reference, samples.grid.fov_mm[0]))
    blades = in_batch(_at_echo_time, samples, fit, radius=radius, decays=decay > LEAST_DECAY)
    if abs(fat_mm) > FAT_SHARE * samples.chemical_shift_mm > 0:
        weighted = replace(samples.weighted(fit.weights), data=blades[None])
        blades = in_batch(without_fat_shift, weighted, poses, np.copysign(samples.chemical_shift_mm, fat_mm))
    if fat_mm and not fixed:
        poses = poses + along_readouts(np.array(shift_to_rest_mm(poses, angles, samples.grid)), angles)
    residue = samples.data[0] - blades * namespace(blades).asarray(fit.gains[:, None], np.float32)
    gains = np.broadcast_to(fit.gains, (len(poses), len(fit.gains)))
    return relative_to(poses, reference), Physics(gains, residue, echo_weights(samples.echoes, decay))


def _shading_by_pose(fit: BladeFit, reference: int, fov_mm: float) -> np.ndarray:
    """Keep the part of the shading that follows the pose, counted from the reference's: the rest fits errors.

    An outlier, whose contrast may differ, keeps all its own.
    """
    moves = (fit.poses - fit.poses[reference]) * (256 / fov_mm, 256 / fov_mm, 100)  # about in pixels
    line = following(fit.shading, moves, fit.weights)
    return np.where(fit.weights[:, None] < OUTLIER_WEIGHT, fit.shading - line[0], moves @ line[1:])


def _motion_px(poses: np.ndarray, samples: Samples) -> float:
    return float(
        displacement_mm(poses, HEAD_RADIUS * samples.grid.fov_mm[0]).max() / samples.grid.spacing_mm[0]
    )


def is_far(poses: np.ndarray, samples: Samples) -> bool:
    """Tell whether (shot, 3) poses lie beyond the reach of a local fit that starts from no motion."""
    return _motion_px(poses, samples) > NEARLY_STILL_PX


def _is_still(samples: Samples, fit: BladeFit, reference: int, angles: np.ndarray) -> bool:
    """Test the poses against those of a still patient, which may follow the fat along the readouts."""
    inliers, pattern = (fit.weights >= OUTLIER_WEIGHT)[:, None], along_readouts(np.ones(()), angles)
    poses, pattern = relative_to(fit.poses, reference) * inliers, (pattern - pattern[reference]) * inliers
    still = pattern * ratio(np.vdot(pattern, poses), energy(pattern))
    if is_far(poses - still, samples):
        return False
    central = samples.weighted(fit.weights, fit.gains[None]).central(RADIUS + RIM)
    *without, after = (in_batch(blade_misfit, central, each) for each in (0 * poses, still, poses))
    return not all(is_supported(before, after, int(inliers.sum())) for before in without)


def _water_and_fat(
    samples: Samples, fit: BladeFit, *, radius: int, fixed: bool
) -> tuple[np.ndarray, np.ndarray]:
    """Give the shift of the poses along the readouts, and how far the strongest edges are then displaced."""
    overlap, deviations = overlap_of(samples, fit, radius), fit.deviations.clip(0.02)
    deviations[:, 1] *= 2  # a tight prior would pull the displacement toward whatever the poses follow
    shift_mm, angles = np.zeros(len(fit.poses)), np.array([blade.angle for blade in samples.blades])
    if not fixed:
        smooth = np.c_[deviations[:, :1].clip(LEAKLESS_ERROR), deviations[:, 1:]]
        model = regularised_fit(overlap, fit.weights, samples.noise, smooth)[0]
        shift_mm = water_shift_mm(
            overlap, model, fit.poses, angles, samples.chemical_shift_mm, samples.grid.spacing_mm[0]
        )
    model = regularised_fit(overlap, fit.weights, samples.noise, deviations)[0]
    return shift_mm, Edges.of(overlap, model, shift_mm, LINEAR_RADIUS).strongest_mm()


def _at_echo_time(samples: Samples, fit: BladeFit, *, radius: int, decays: bool) -> Array:
    """Give blades (image, shot, line, sample) without line gains, shading, and each tissue's own decay."""
    blades = levelled(samples, fit)
    if not decays:
        return blades
    return blades - centred(predicted_decay(fit.spectra, samples, fit.poses, radius), blades.shape[-2:])
