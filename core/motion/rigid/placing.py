"""A last blade's pose, against the object that the earlier blades have shown.

The tracker leaves a blade up to half a pixel off. In a joint step it would drag the others from their places.
"""

from dataclasses import replace

import numpy as np

from mocostream.core.arrays import Array, energy, namespace, to_host
from mocostream.core.batching import in_batch
from mocostream.core.fourier import centred
from mocostream.core.motion.half_disc import half_disc
from mocostream.core.motion.overlap import RIM, central_shape, half_at_rest, predicted
from mocostream.core.motion.rigid.refinement import FIRST_RADIUS, BladeFit, radii_for
from mocostream.core.poses import undo_poses
from mocostream.core.samples import Samples

STEPS = 2
NUDGE = 0.005
"""The slope by the rotation is the difference across this many radians to each side."""
DEVIATIONS = (0.01, 0.01, 0.04, 1)
"""These priors are about a step of the tracker's lattice, in fields of view and radians; then brightness."""


def with_last_placed(samples: Samples, fit: BladeFit) -> BladeFit:
    """Improve the last pose of `fit`, whose spectra the other blades have given."""
    radius = radii_for(samples, FIRST_RADIUS)[0]
    last = replace(samples, k=samples.k[-1:], data=samples.data[:, -1:], mask=samples.mask[-1:])
    blade = last.weighted(np.ones(1), fit.gains[None]).central(radius + RIM)
    pose = in_batch(_placed, blade, fit.spectra, fit.poses[-1], radius=radius)
    return replace(fit, poses=np.vstack([fit.poses[:-1], pose]))


def _placed(blade: Samples, spectra: Array, poses: np.ndarray, *, radius: int) -> np.ndarray:
    """Take steps of Gauss-Newton on the (image, 3) poses of one blade, and on its brightness."""
    xp, fov_mm, (lines, length) = namespace(spectra), blade.grid.fov_mm[0], central_shape(blade, radius)
    disc, k = half_disc(radius + RIM, fov_mm, xp), half_at_rest(blade, 0 * poses[:, None], radius)[0]
    data, mask = centred(blade.data[:, 0], (lines, length)), centred(blade.mask, (lines, length))
    data = (data + data[..., ::-1, ::-1].conj())[:, :, lines // 2 :] / 2
    distance = energy(k, -1) ** 0.5 * fov_mm
    roots = (mask * mask[..., ::-1, ::-1])[:, :, lines // 2 :] * distance * (distance <= radius)
    priors = np.diag(np.multiply(DEVIATIONS, (fov_mm, fov_mm, 1, 1)) ** -2.0)
    for _ in range(STEPS):
        at_rest, ramps = undo_poses(k.repeat(2, 1), 1, poses[:, None] + [(0, 0, NUDGE), (0, 0, -NUDGE)])
        ahead, behind = xp.split(predicted(spectra, blade, disc, at_rest) * ramps.conj(), 2, 1)
        model, (kx, ky) = (ahead + behind) / 2, -2j * np.pi * xp.moveaxis(k, -1, 0)
        columns = xp.stack([kx * model, ky * model, (ahead - behind) / (2 * NUDGE), model, data - model], 1)
        rows = (columns * roots[:, None]).reshape(len(poses), 5, -1).astype(np.complex128).view(float)
        sums = to_host(rows @ rows.swapaxes(1, 2))
        normal = sums[:, :4, :4] + priors * (sums[:, 4:, 4:] / rows.shape[2] + 1e-300)
        poses = poses + np.linalg.solve(normal, sums[:, :4, 4:])[:, :3, 0]
    return poses
