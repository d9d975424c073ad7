"""Six parameters for each blade of each slice: Gauss-Newton on the poses and a coarse volume together.

The poses are projected out of the linearised problem, so conjugate gradients find the volume that the best
poses would give. The nearest published method is aligned SENSE for Cartesian multi-slice scans (Cordero-
Grande et al., MRM 79:1365, 2018).
"""

from dataclasses import dataclass

import numpy as np

from mocostream.core.arrays import Array, namespace, to_host
from mocostream.core.motion.head.blades import StackBlades, images_of, shifted, values_of
from mocostream.core.motion.head.geometry import SPREAD_MM
from mocostream.core.motion.head.pose_fit import PoseFit
from mocostream.core.motion.head.scalp import outer_layers
from mocostream.core.motion.head.shading import gain_basis, gain_design
from mocostream.core.motion.head.slices import SliceSampling
from mocostream.core.motion.head.volume import VolumePrior
from mocostream.core.poses import turn

IN_MM = np.array([1, 1, 1, SPREAD_MM, SPREAD_MM, SPREAD_MM])
GROUP_TOLERANCE = 0.016
"""Rotations that differ by less, in radians, share their samples and are told apart to first order."""
SHADING_SPREAD, FAT_SPREAD_MM = 0.5, 4.0
"""The coefficients of the coils' shading and the displacements of the scalp's layers are about this large."""
OWN_BRIGHTNESS, OWN_GAIN, OWN_FAT_MM = 0.1, 0.03, 0.02
"""A blade departs from what those predict by about this much, as spin history makes it do."""


@dataclass(frozen=True, eq=False)
class Alignment:
    poses: np.ndarray
    """These (blade, 6) poses are those of the volume, which may have drifted a little from any one blade."""
    coefficients: Array
    """These give the volume under its prior."""
    shading: np.ndarray
    """These are the coefficients of the coils' shading."""
    residuals: np.ndarray
    """Each (blade,) is left with this weighted sum of squares."""
    information: np.ndarray
    """A small change d of a pose, in mm, changes its blade by the squares d^T I d, with I (blade, 6, 6)."""


def gauss_newton(
    blades: StackBlades, prior: VolumePrior, poses: np.ndarray, start: Array, drift_mm: float, cg_steps: int
) -> Alignment:
    """Take one step from the coefficients `start`. Without `cg_steps` the volume stays as it is."""
    xp, count = namespace(blades.values), len(poses)
    sampling, planes = SliceSampling(prior.grid, blades, poses, GROUP_TOLERANCE), prior.forward(start)
    predicted, rising = sampling.with_slope(planes)
    along = blades.raster.frequencies(xp)[0]
    fat = xp.stack([shifted(sampling.forward(layer), along) for layer in outer_layers(prior.grid, planes)], 1)
    columns = xp.concatenate([_pose_and_gain_columns(blades, poses, predicted, rising), fat], 1)
    columns = columns.reshape(count, columns.shape[1], -1)
    errors = xp.asarray(sampling.rotation_errors[:, None] * SPREAD_MM, np.float32)
    residual = blades.values - predicted - (errors @ columns[:, 3:6]).reshape(predicted.shape)
    # So far the rotations pivot on the slice's middle; a pose's pivot on the centre of the stack.
    lever = xp.asarray((blades.heights_mm - poses[:, 2])[:, None] / SPREAD_MM, np.float32)
    columns[:, 3] -= lever * columns[:, 1]
    columns[:, 4] += lever * columns[:, 0]

    gains, layers = gain_design(blades, poses - poses.mean(0) * bool(cg_steps)) * SHADING_SPREAD, fat.shape[1]
    design = np.pad(gains, [(0, 0), (0, layers), (0, layers)])
    design[:, -layers:, -layers:] = FAT_SPREAD_MM * np.eye(layers)
    spreads = np.array([OWN_BRIGHTNESS, *[OWN_GAIN] * (gains.shape[1] - 1), *[OWN_FAT_MM] * layers])
    weights = (blades.inverse_variance * prior.precision).reshape(count, -1)
    fit = PoseFit(columns, weights, design, spreads, poses * IN_MM, drift_mm)
    if cg_steps:
        pulled = fit.weighted_remainder(residual, with_springs=True)
        change = prior.improvement(sampling, fit.weighted_remainder, start, pulled, cg_steps)
        residual, start = residual - sampling.forward(prior.forward(change)), start + change

    found, shared = fit.solve(residual)
    residual = residual.reshape(count, -1) - fit.explained(found)
    return Alignment(
        poses + found[:, :6] / IN_MM,
        start,
        shared[:-layers] * SHADING_SPREAD,
        to_host((weights * residual**2).sum(1)).astype(float),
        fit.information,
    )


def first_volume(
    blades: StackBlades, prior: VolumePrior, poses: np.ndarray, start: Array, steps: int
) -> Array:
    """Return the coefficients of a volume for fixed poses."""
    return prior.fit(SliceSampling(prior.grid, blades, poses, GROUP_TOLERANCE), blades, start, steps)[0]


def _pose_and_gain_columns(blades: StackBlades, poses: np.ndarray, values: Array, rising: Array) -> Array:
    """Return (blade, column, line, sample) changes for each mm of a pose, and for each term of a gain."""
    xp, raster = namespace(values), blades.raster
    angles = xp.asarray(blades.angles[:, None, None], np.float32)
    k, places = (xp.moveaxis(each, 0, -1) for each in (raster.frequencies(xp), raster.positions(xp)))
    k = turn(k, angles)
    shifts = xp.stack([shifted(values, k[..., 0]), shifted(values, k[..., 1]), -rising])
    by_x, by_y, by_z = images_of(shifts)
    arms = (turn(places, angles) - xp.asarray(poses[:, None, None, :2], np.float32)) / SPREAD_MM
    x, y = arms[..., 0], arms[..., 1]
    turns = xp.stack([y * by_z, -x * by_z, x * by_y - y * by_x])
    gains = gain_basis(places)[:, None] * images_of(values)
    return xp.concatenate([shifts, values_of(xp.concatenate([turns, gains]))]).swapaxes(0, 1)
