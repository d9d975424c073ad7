"""Blind autofocus by a multi-resolution grid search, as in chapter 5 of the thesis.

The image holds the very blade that is scored against it, which draws that blade toward its current pose.
Where n blades overlap, that pull is 1 / n of the score. So the search keeps to the centre of k-space: with
whole blades it creeps, and the lattice shrinks before the poses have arrived.
"""

from dataclasses import dataclass, replace

import numpy as np

from mocostream.core.motion.models import RigidMotion
from mocostream.core.motion.rigid.lattice import Lattice
from mocostream.core.motion.rigid.viterbi import Viterbi
from mocostream.core.poses import relative_to
from mocostream.core.samples import Samples
from mocostream.core.solvers.recovery import Solver

MARGIN = 4
"""The image's k-space reaches this many steps beyond the samples, for the corners of turned blades."""


@dataclass(frozen=True, kw_only=True)
class GridSearch:
    """These are the settings as the gadget `search_grid` explains them, with those of the first stage."""

    lattice: Lattice
    solver: Solver
    stages: int
    sweeps: int
    reach: int
    radius: int

    def poses(self, samples: Samples) -> np.ndarray:
        """Give poses (shot, 3) of combined blades. Each stage halves the lattice and the regularisation."""
        central, poses = samples.central(self.radius), np.zeros((len(samples.k), 3))
        lattice, solver = self.lattice, self.solver
        for _ in range(self.stages):
            for _ in range(self.sweeps):
                poses = self._sweep(central, poses, lattice, solver)
            lattice = replace(
                lattice, shift_step_mm=lattice.shift_step_mm / 2, rotation_step=lattice.rotation_step / 2
            )
            solver = replace(solver, strength=solver.strength / 2)
        return poses

    def _sweep(self, samples: Samples, poses: np.ndarray, lattice: Lattice, solver: Solver) -> np.ndarray:
        """Recover an image through `poses`, and give the cheapest path through the lattices around them."""
        grid = samples.grid.resized(*(min(side, 2 * (self.radius + MARGIN)) for side in samples.grid.shape))
        problem = RigidMotion(poses).problem(samples, grid)
        image = solver.solve(problem, samples.noise, phase_removed=True).image
        own_share = problem.density_compensation  # It is 0 beyond the image's k-space.
        shared = samples.mask * (1 - own_share).clip(0, 1) * (own_share > 0)
        search = Viterbi(self.reach)
        for k, data, weights, pose in zip(samples.k, samples.data[0], shared, poses, strict=True):
            search.step(lattice.errors(image, grid, k.reshape(-1, 2), data.ravel(), weights.ravel(), pose))
        return relative_to(poses + np.array([lattice.offset(state) for state in search.path]), 0)
