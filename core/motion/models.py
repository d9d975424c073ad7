"""What a motion model is, and the rigid one."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import ClassVar, ParamSpec, TypeVar

import numpy as np

from mocostream.core.arrays import Array, energy, namespace, ratio, root_sum_of_squares, to_host
from mocostream.core.batching import Batchable, each_image, in_batch
from mocostream.core.blades.geometry import uncovered_share
from mocostream.core.errors import Refusal
from mocostream.core.fourier import resample, to_image, to_kspace
from mocostream.core.grid import Grid
from mocostream.core.motion.blade_misfit import blade_misfit
from mocostream.core.motion.misfit import RADIUS, STATES_ERROR_SHARE, Misfit, least_misfit
from mocostream.core.motion.overlap import RIM
from mocostream.core.motion.real_image import folded, recover_real
from mocostream.core.motion.weights import OUTLIER_WEIGHT
from mocostream.core.operators.least_squares import LeastSquares
from mocostream.core.operators.sampling import sampling
from mocostream.core.operators.sense import Sense
from mocostream.core.poses import displacement_mm, pose_fields, undo_poses
from mocostream.core.samples import Samples
from mocostream.core.shots import ShotKind
from mocostream.core.solvers.admm import AdmmState
from mocostream.core.solvers.recovery import Solver

P = ParamSpec("P")
R = TypeVar("R")

HEAD_RADIUS = 0.4
"""A head fills a disc of about this radius, as a share of the field of view."""
SMALL_GAP, CLEAN_SNR = 0.04, 60
"""A second CG step improves an image only if its blades miss more of k-space, or its mean has this SNR."""


class MotionModel(ABC):
    """This is T in the encoding W F S T: how each shot saw the object.

    A model gives its problem and its fields; recovery and the verdict follow from those. If it is also
    `Batchable`, images go through it in batches.
    """

    deforms: ClassVar[bool] = False
    """If so, the poses do not tell all, and the image carries the fields."""
    established: ClassVar[bool] = False
    """If so, the evidence for the motion lies beyond this image, whose own misfit cannot decline it."""

    @abstractmethod
    def problem(self, samples: Samples, grid: Grid) -> LeastSquares:
        """Give the problem for the image on `grid`, which is `samples.grid` or a coarser copy of it."""

    @abstractmethod
    def fields(self, grid: Grid) -> Array:
        """Give (shot, axis, *grid.shape) fields in mm: tissue at u in the reference lies at u + field(u)."""

    @abstractmethod
    def still(self) -> "MotionModel":
        """Give the same model without motion, with which this one is compared."""

    def at_rest(self, samples: Samples) -> Samples:
        """Give the samples as if the object had kept its reference pose."""
        raise Refusal(
            "only rigid motion in the plane can be undone on the samples, so there is no corrected k-space"
        )

    def gap(self, samples: Samples, weights: np.ndarray) -> float:
        """Give the share of k-space that motion has left without the samples of any shot that counts."""
        return 0

    def doubt(self) -> str:
        """Give a sentence for the verdict if the model knows of a reason to doubt the image."""
        return ""

    def displacement_mm(self, image: Array, grid: Grid) -> np.ndarray:
        """Give (shot,) how far the tissue of `image` has moved, on average."""
        coarse = grid.resized(*(min(size, 64) for size in grid.shape))
        tissue = energy(resample(image, coarse.shape), ()).ravel()
        lengths = root_sum_of_squares(namespace(image).asarray(self.fields(coarse)), 1)
        return to_host(ratio(lengths.reshape(len(lengths), -1) @ tissue, tissue.sum()))

    def solve(self, samples: Samples, solver: Solver) -> AdmmState:
        """Recover the image in the reference's geometry."""
        return self._run(_solve, self, samples, solver)

    def finish(self, samples: Samples, image: Array) -> Array:
        """Drop the detail that the prior made up beyond the farthest sample, and restore the shading."""
        return self._run(_finish, samples, image)

    def misfits(self, samples: Samples) -> tuple[Misfit, Misfit]:
        """Give how far the shots disagree without this motion, and with it."""
        samples = samples.central(RADIUS + 2)
        return self._run(_misfit, self.still(), samples), self._run(_misfit, self, samples)

    def _run(self, function: Callable[P, R], /, *arguments: P.args, **settings: P.kwargs) -> R:
        if isinstance(self, Batchable):
            return in_batch(function, *arguments, **settings)
        return function(*arguments, **settings)


def coil_operator(samples: Samples, grid: Grid) -> Sense:
    """Give S on `grid`, with a root sum of squares of 1. `MotionModel.finish` restores the rest."""
    axes, maps = len(grid.shape), samples.maps
    if maps is not None:
        maps = ratio(maps, namespace(maps).expand_dims(root_sum_of_squares(maps, -1 - axes), -1 - axes))
        maps = maps if grid == samples.grid else resample(maps, grid.shape)
    return Sense(maps, axes)


def _solve(model: MotionModel, samples: Samples, solver: Solver) -> AdmmState:
    problem = model.problem(samples, samples.grid)
    return solver.solve(problem, samples.noise, samples.kind is ShotKind.COMBINED_BLADE)


def _solve_real(model: MotionModel, blades: Samples, solver: Solver) -> tuple[AdmmState, np.ndarray]:
    return recover_real(model.at_rest(folded(blades)), solver)


def _finish(samples: Samples, image: Array) -> Array:
    grid, xp = samples.grid, namespace(image)
    axes = tuple(range(-len(grid.shape), 0))
    taken, frequencies = samples.k * (samples.mask[..., None] > 0) * 1.0001, grid.frequencies(xp)
    inside = energy(frequencies, 0) <= each_image(energy(taken, -1).max((-3, -2, -1)), image)
    if (
        samples.kind is not ShotKind.COMBINED_BLADE
    ):  # a complex image tells nothing of what partial Fourier left out
        for axis, along in enumerate(frequencies):
            least, most = taken[..., axis].min((-3, -2, -1)), taken[..., axis].max((-3, -2, -1))
            inside &= (along >= each_image(least, image)) & (along <= each_image(most, image))
    image = to_image(to_kspace(image, axes) * inside, axes)
    return image if samples.maps is None else ratio(image, root_sum_of_squares(samples.maps, -1 - len(axes)))


def _misfit(model: MotionModel, samples: Samples) -> Misfit:
    coarse = samples.grid.resized(*(min(size, 2 * RADIUS + 8) for size in samples.grid.shape))
    misfit = least_misfit(model.problem(samples, coarse), samples.noise)
    return replace(misfit, error_share=STATES_ERROR_SHARE) if model.deforms and not samples.blades else misfit


def _uncovered(
    samples: Samples, turns: np.ndarray | float, chosen: np.ndarray | slice = slice(None)
) -> float:
    """Give the share of k-space between the `chosen` blades, if the object has turned by (shot,) `turns`."""
    blade, angles = samples.blades[0].grid, np.array([each.angle for each in samples.blades])
    width = 2 * blade.shape[0] / blade.fov_mm[0] * samples.grid.spacing_mm[0]
    return uncovered_share((angles - turns)[chosen], width)


@dataclass(frozen=True, eq=False)
class RigidMotion(MotionModel, Batchable):
    """Each shot has a pose in the plane.

    T moves into F and W: a rotation turns the trajectory, and a shift is a phase ramp, which is undone on
    the data. Coil maps would then turn with the object, so shots that move must be of one channel.
    """

    poses: np.ndarray
    """They are (shot, 3), as in `core.poses`."""

    def at_rest(self, samples: Samples) -> Samples:
        if not self.poses.any():
            return samples
        k, ramps = undo_poses(samples.k, 1, self.poses)
        return replace(samples, k=k, data=samples.data * ramps[..., None, :, :, :])

    def problem(self, samples: Samples, grid: Grid) -> LeastSquares:
        rest, batch, xp = self.at_rest(samples), samples.batch, namespace(samples.k)
        k, data, mask = rest.k, rest.data, rest.mask
        if grid != samples.grid and not samples.blades:
            near = (abs(k) * xp.asarray(grid.spacing_mm[::-1], np.float32) <= 0.5).all(-1)
            near = near.reshape(-1, *near.shape[-3:]).any(0)
            k, data, mask = k[..., near, :], data[..., near], mask[..., near]
        encoding = sampling(grid, k, batch) @ coil_operator(samples, grid)
        return LeastSquares(grid, encoding, data, k, mask, batch)

    def solve(self, samples: Samples, solver: Solver) -> AdmmState:
        if samples.blades and not solver.cg_steps and _uncovered(samples, self.poses[:, 2]) < SMALL_GAP:
            is_clean = abs(samples.central(2).data).max() > CLEAN_SNR * samples.grid.shape[0] * float(
                samples.noise
            )
            solver = replace(solver, cg_steps=2 if is_clean else 1)
        if samples.kind is ShotKind.COMBINED_BLADE and solver.iterations:
            state, has_phase = in_batch(_solve_real, self, samples, solver)
            if not has_phase:
                return state
        return super().solve(samples, solver)

    def fields(self, grid: Grid) -> Array:
        return pose_fields(self.poses, grid)

    def misfits(self, samples: Samples) -> tuple[Misfit, Misfit]:
        if samples.kind is not ShotKind.COMBINED_BLADE:
            return super().misfits(samples)
        before = self.still().misfit(samples)
        return before, self.misfit(samples, inner=True) if self.poses.any() else before

    def misfit(self, blades: Samples, inner: bool = False) -> Misfit:
        """Give how far combined blades disagree in these poses, on request with the `inner` misfit."""
        return in_batch(blade_misfit, blades.central(RADIUS + RIM), self.poses, inner=inner)

    def gap(self, samples: Samples, weights: np.ndarray) -> float:
        if not samples.blades:
            return 0
        return max(
            _uncovered(samples, self.poses[:, 2], weights >= OUTLIER_WEIGHT) - _uncovered(samples, 0), 0
        )

    def still(self) -> "RigidMotion":
        return RigidMotion(0 * self.poses)

    def displacement_mm(self, image: Array, grid: Grid) -> np.ndarray:
        return displacement_mm(self.poses, HEAD_RADIUS * min(grid.fov_mm))
