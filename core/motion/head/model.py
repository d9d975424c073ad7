"""The motion of one slice of a head that moved in three dimensions."""

from dataclasses import dataclass, field, replace

import numpy as np

from mocostream.core.arrays import Array, namespace
from mocostream.core.grid import Grid
from mocostream.core.motion.misfit import Misfit
from mocostream.core.motion.models import MotionModel, RigidMotion
from mocostream.core.motion.rigid.restoration import physics_in
from mocostream.core.operators.least_squares import LeastSquares
from mocostream.core.samples import Samples
from mocostream.core.solvers.admm import AdmmState
from mocostream.core.solvers.recovery import Solver

DOUBTFUL_LOSS = 0.1
"""A slice is in doubt once too few blades have seen this share of its tissue."""


@dataclass(frozen=True, eq=False)
class SliceOfHead(MotionModel):
    """The blades are resliced from the stack's volume, and then move in their plane."""

    established = True

    in_plane: RigidMotion
    changes: np.ndarray
    """Reslicing adds these (shot, line, sample) values."""
    distances_mm: np.ndarray
    """The tissue of each (shot,) lay this far from its place in the reference."""
    lost: float
    """Too few blades saw this share of the slice's tissue."""
    reference: int
    _restored: dict[Samples, Samples] = field(default_factory=dict)

    def resliced(self, samples: Samples) -> Samples:
        """Return the resliced blades without fat shift and echo decay, which are fitted once."""
        if samples not in self._restored:
            level = replace(samples, data=samples.data + namespace(samples.data).asarray(self.changes))
            physics = physics_in(level, self.in_plane.poses, self.reference)
            self._restored[samples] = level.weighted(np.ones(len(self.changes)), **vars(physics))
        return self._restored[samples]

    def problem(self, samples: Samples, grid: Grid) -> LeastSquares:
        return self.in_plane.problem(self.resliced(samples), grid)

    def solve(self, samples: Samples, solver: Solver) -> AdmmState:
        return self.in_plane.solve(self.resliced(samples), solver)

    def misfits(self, samples: Samples) -> tuple[Misfit, Misfit]:
        return self.still().misfit(samples), self.in_plane.misfit(self.resliced(samples))

    def at_rest(self, samples: Samples) -> Samples:
        return self.in_plane.at_rest(self.resliced(samples))

    def fields(self, grid: Grid) -> Array:
        return self.in_plane.fields(grid)

    def still(self) -> RigidMotion:
        return self.in_plane.still()

    def displacement_mm(self, image: Array, grid: Grid) -> np.ndarray:
        return self.distances_mm

    def doubt(self) -> str:
        if self.lost < DOUBTFUL_LOSS:
            return ""
        return f"The head carried {self.lost:.0%} of this slice out of reach, where it is only estimated."
