"""Turning the blades of a tilted head into those that its prescribed slices would have given.

Each blade gains the difference between two cuts through one volume: the slice that was meant, and the one
that was met. What the volume does not explain stays with the blade, so a blade that lay level does not
change, and nothing is smoothed along z. Afterwards each slice moves in its plane alone.
"""

from dataclasses import dataclass, replace

import numpy as np

from mocostream.core.arrays import namespace, ratio, to_host
from mocostream.core.motion.head.alignment import Alignment
from mocostream.core.motion.head.blades import StackBlades
from mocostream.core.motion.head.geometry import SPREAD_MM, compose, in_plane, invert, lifted, placement
from mocostream.core.motion.head.scalp import cuts, outline
from mocostream.core.motion.head.shading import gain_design, unshaded
from mocostream.core.motion.head.slices import SliceSampling
from mocostream.core.motion.head.volume import Volume, VolumePrior
from mocostream.core.motion.weights import OUTLIER_MISFIT, shot_weights

GROUP_TOLERANCE = 0.02
"""Rotations that differ by less, in radians, count as one. The error all but cancels between the two cuts."""
CG_STEPS = 3
SEEN_WITHIN = 0.8
"""A blade has seen the tissue within this share of the slice spacing from its middle."""
LEAST_SEEN = 0.6
"""Tissue counts as lost if a smaller share of the blade angles has seen it."""
SPIN_HISTORY = 0.5
"""A blade loses this share of its weight if all its tissue was in another slice a repetition before."""


@dataclass(frozen=True, eq=False)
class Resliced:
    """The arrays start with the axis of the blades."""

    changes: np.ndarray
    """These folded values are to be added."""
    poses: np.ndarray
    """These (blade, 6) poses count from the reference."""
    poses_in_plane: np.ndarray
    weights: np.ndarray
    lost: np.ndarray
    """Too few blades saw this share of the tissue in the blade's slice."""


def reslice(blades: StackBlades, alignment: Alignment, coarse: Volume, reference: np.ndarray) -> Resliced:
    """Return the blades as if the head had left the pose `reference` only within their planes."""
    poses = compose(invert(reference), alignment.poses)
    flat = in_plane(poses, blades.heights_mm)
    weights = shot_weights(np.sqrt(_relative_to_neighbours(alignment.residuals, blades)), OUTLIER_MISFIT)
    weights *= 1 - SPIN_HISTORY * _new_tissue(blades, poses)
    even = replace(
        blades,
        values=unshaded(blades, gain_design(blades, poses) @ alignment.shading),
        inverse_variance=blades.inverse_variance
        * namespace(blades.inverse_variance).asarray(weights[:, None, None], np.float32),
    )
    prior = VolumePrior(even, 0)
    met = SliceSampling(prior.grid, even, alignment.poses, GROUP_TOLERANCE)
    coefficients, residual = prior.fit(met, even, prior.coefficients(coarse), CG_STEPS)
    del met
    meant = SliceSampling(prior.grid, even, compose(reference, lifted(flat)), GROUP_TOLERANCE)
    changes = meant.forward(prior.forward(coefficients)) + residual - blades.values
    return Resliced(to_host(changes), poses, flat, weights, _lost_shares(blades, poses, coarse))


def _new_tissue(blades: StackBlades, poses: np.ndarray) -> np.ndarray:
    """Return the share of each (blade,) that lay outside its slice when that was last excited."""
    place, shares = placement(poses, blades.heights_mm), np.zeros(len(poses))
    met_mm = place.middle_mm[:, None] + place.slope @ (SPREAD_MM * np.c_[np.eye(2), -np.eye(2)])
    for height_mm in np.unique(blades.heights_mm):
        own = np.flatnonzero(blades.heights_mm == height_mm)
        shares[own[1:]] = (np.abs(np.diff(met_mm[own], axis=0)) / blades.thickness_mm).clip(0, 1).mean(1)
    return shares


def _relative_to_neighbours(residuals: np.ndarray, blades: StackBlades) -> np.ndarray:
    """Divide by the median of each blade's own slice, since slices differ in their signal."""
    slices = np.unique(blades.heights_mm, return_inverse=True)[1]
    typical = np.array([np.median(residuals[slices == index]) for index in range(slices.max() + 1)])
    return ratio(residuals, typical[slices])


def _lost_shares(blades: StackBlades, poses: np.ndarray, coarse: Volume) -> np.ndarray:
    heights_mm, slices = np.unique(blades.heights_mm, return_inverse=True)
    grid, planes = coarse.resized(24)
    tissue = to_host(outline(grid, cuts(grid, planes, heights_mm)))
    met_mm = placement(poses, blades.heights_mm).heights_mm(grid.plane.positions())
    reach_mm = SEEN_WITHIN * max(blades.spacing_mm, blades.thickness_mm)
    seen = np.mean(
        [
            (np.abs(met_mm[blades.shots == shot][:, None] - heights_mm[:, None, None]) < reach_mm).any(0)
            for shot in np.unique(blades.shots)
        ],
        0,
    )
    return ratio((tissue * (seen < LEAST_SEEN)).sum((1, 2)), tissue.sum((1, 2)))[slices]
