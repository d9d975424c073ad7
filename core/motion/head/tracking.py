"""The schedule of work on a stack: a quick pose for each repetition, and a joint fit if need be."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import scipy

from mocostream.core.motion.head.alignment import IN_MM, Alignment, first_volume, gauss_newton
from mocostream.core.motion.head.blades import StackBlades
from mocostream.core.motion.head.geometry import IN_PLANE, compose, distances_mm, in_plane, invert, lifted
from mocostream.core.motion.head.volume import Volume, VolumePrior

COARSE, MIDDLE, FINE = 8, 14, 24
"""The fits use k-space up to these radii, in steps. The first catches moves of a centimetre or more."""
MODEL_ERROR = 0.17
"""Errors of the model come in patterns, so they count as about twice their true size."""
CG_STEPS = 4
FIRST_CG_STEPS = 8
TRACKING_STEPS = 3
SETTLED_MM = 0.7
"""Tracking stops after a step this small."""
LEAST_MOTION = 0.14
"""Slices are left to themselves until they miss the head by this share of their thickness."""
LEAST_EVIDENCE = 0.1
"""That miss must also change a repetition's blades by this share of the squares that remain unexplained."""


class Stage(NamedTuple):
    radius: int
    drift_mm: float
    """A smaller change of pose from one blade to the next counts as drift."""
    steps: int
    settled_mm: float = 0
    """The stage ends early once the poses change by less."""


ADVANCE = (Stage(COARSE, 1, 2, 0.5),)
SEARCH = (Stage(COARSE, 0.7, 4, 0.3), Stage(MIDDLE, 0.25, 4, 0.15), Stage(FINE, 0.1, 1))
POLISH = (Stage(FINE, 0.1, 1),)
"""Further steps changed no simulated image."""


class HeadTracker:
    """It holds the poses of the blades so far, in the order of time, and the volume that they refer to."""

    def __init__(self) -> None:
        self.poses = np.zeros((0, 6))
        self.volume: Volume | None = None
        self.alignment: Alignment | None = None
        """This is the result of the last joint fit."""
        self._residuals, self._information = np.zeros(0), np.zeros((0, 6, 6))
        self._rounds: list[slice] = []
        self._fitted_radius = 0

    def track(self, blades: StackBlades, steps_in_plane: np.ndarray) -> None:
        """Align the blades that are new to the volume.

        Within its slice, each has seemed to move by `steps_in_plane` (new, 3) since the blade before.
        """
        new, coarse = slice(len(self.poses), len(blades.angles)), blades.within(COARSE)
        prior = VolumePrior(coarse, MODEL_ERROR)
        poses = np.zeros((len(steps_in_plane), 6))
        residuals, information = np.ones(len(poses)), np.zeros((len(poses), 6, 6))
        if self._rounds:
            coefficients = prior.coefficients(self.volume)
            if not coefficients.any():
                coefficients = first_volume(
                    coarse[: new.start], prior, self.poses, coefficients, FIRST_CG_STEPS
                )
                self.volume, self._fitted_radius = prior.volume(coefficients), 0
            before = self.poses[self._rounds[-1]]
            poses = self.poses[-1] + 0 * poses
            if len(before) == len(poses) and blades.shots[new].all():
                poses[:, IN_PLANE] = before[:, IN_PLANE] + scipy.ndimage.median_filter(
                    steps_in_plane, (5, 1), mode="mirror"
                )
            for _ in range(TRACKING_STEPS):
                found = gauss_newton(coarse[new], prior, poses, coefficients, 0.5, 0)
                step_mm = distances_mm(found.poses, poses, blades.heights_mm[new]).max()
                poses, residuals, information = found.poses, found.residuals, found.information
                if step_mm < SETTLED_MM:
                    break
        self._rounds.append(new)
        self.poses = np.concatenate([self.poses, poses])
        self._residuals = np.concatenate([self._residuals, residuals])
        self._information = np.concatenate([self._information, information])

    def refine(self, blades: StackBlades, plan: Sequence[Stage]) -> None:
        """Fit the volume and all poses together."""
        for stage in plan:
            inner = blades.within(stage.radius)
            prior = VolumePrior(inner, MODEL_ERROR)
            start = prior.coefficients(self.volume)
            if stage.radius > self._fitted_radius:
                start = first_volume(inner, prior, self.poses, start, 2 if start.any() else FIRST_CG_STEPS)
            for _ in range(stage.steps):
                found = gauss_newton(inner, prior, self.poses, start, stage.drift_mm, CG_STEPS)
                common = (found.poses - self.poses).mean(0)  # the volume moves with this part
                steps_mm = distances_mm(found.poses - common, self.poses, blades.heights_mm)
                self.poses, start = found.poses, found.coefficients
                if np.sqrt(np.mean(steps_mm**2)) < stage.settled_mm:
                    break
            self.alignment, self._residuals, self._information = found, found.residuals, found.information
            self.volume, self._fitted_radius = prior.volume(start), stage.radius

    def finish(self, blades: StackBlades) -> None:
        """Bring the fit to its end, which is quick if it has got near before."""
        self.refine(blades, POLISH if self._fitted_radius == FINE else SEARCH + POLISH)

    def reference(self, blades: StackBlades, shot: int = 0) -> np.ndarray:
        """Return the pose of the head in that repetition of the first pass."""
        first = np.isin(blades.heights_mm, blades.heights_mm[self._rounds[0]]) & (blades.shots == shot)
        return np.median(self.poses[first], 0)

    def leaves_its_planes(self, blades: StackBlades) -> bool:
        """Tell whether the slices, each corrected in its own plane, would miss the head, beyond doubt."""
        poses, heights_mm = compose(invert(self.reference(blades)), self.poses), blades.heights_mm
        _, first, slices = np.unique(heights_mm, return_index=True, return_inverse=True)
        flat = lifted(in_plane(poses, heights_mm))
        flat = compose(invert(flat[first])[slices], flat)
        missed_mm, change = distances_mm(poses, flat, heights_mm), (poses - flat) * IN_MM
        squares = np.einsum("bi,bij,bj->b", change, self._information, change)
        return any(
            np.sqrt(np.mean(missed_mm[each] ** 2)) > LEAST_MOTION * blades.thickness_mm
            and squares[each].sum() > LEAST_EVIDENCE * self._residuals[each].sum()
            for each in self._rounds
        )
