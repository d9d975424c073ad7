"""Blind autofocus by a multi-resolution grid search, as in chapter 5 of the thesis."""

from dataclasses import replace

import numpy as np

from mocostream.core.motion.models import RigidMotion
from mocostream.core.motion.rigid.lattice import Lattice
from mocostream.core.motion.rigid.viterbi import Viterbi
from mocostream.core.poses import relative_to
from mocostream.core.samples import Samples
from mocostream.core.solvers.recovery import Solver


def search_grid(samples: Samples, lattice: Lattice, stages: int, reach: int, solver: Solver) -> np.ndarray:
    """Give the (shot, 3) poses of combined blades. Each stage halves `lattice` and the regularisation."""
    poses = np.zeros((len(samples.k), 3))
    for _ in range(stages):
        problem = RigidMotion(poses).problem(samples, samples.grid)
        image = solver.solve(problem, samples.noise, phase_removed=True).image
        shared = samples.mask * (1 - problem.density_compensation).clip(0, 1)
        search = Viterbi(reach)
        for k, data, weights, pose in zip(samples.k, samples.data[0], shared, poses, strict=True):
            search.step(
                lattice.errors(image, samples.grid, k.reshape(-1, 2), data.ravel(), weights.ravel(), pose)
            )
        poses = relative_to(poses + np.array([lattice.offset(state) for state in search.path]), 0)
        lattice = replace(
            lattice, shift_step_mm=lattice.shift_step_mm / 2, rotation_step=lattice.rotation_step / 2
        )
        solver = replace(solver, strength=solver.strength / 2)
    return poses
