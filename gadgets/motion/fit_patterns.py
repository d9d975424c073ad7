"""The gadget that fits the motion of a gated scan to all its samples."""

from collections.abc import Sequence
from typing import Annotated

from pydantic import Field

from mocostream.core.motion.gating.fitting import SIZES, fitted
from mocostream.core.motion.gating.model import GatedMotion
from mocostream.gadgets.messages import Shot
from mocostream.gadgets.motion._gated import GatedEstimator


class FitPatterns(GatedEstimator):
    """Fit fields that follow the gating signals smoothly, in and out, to all the samples.

    Organs may slide along the body wall. Each frame is then checked against the moving image: its depth of
    breath is corrected, and a cough or a shift of the body counts for less.
    """

    gives = ("fields",)

    matrix: Annotated[int, Field(ge=32, le=256)] | None = None
    """The fit uses this many pixels along the longest side; by default 80, and 56 in 3D."""
    stiffness: Annotated[float, Field(ge=0.01, le=100)] = 1.0
    """The fields are this many times as stiff as usual."""
    states: Annotated[int, Field(ge=2, le=96)] | None = None
    """Recovery gets at most this many states; by default 24, 12 in 3D, and twice that for a heartbeat."""

    def improved(self, shots: Sequence[Shot], motion: GatedMotion) -> GatedMotion:
        axes = len(motion.view.shape)
        states = 24 if axes == 2 else 12
        states *= 1 if motion.gating.cardiac_phase is None else 2
        return fitted(shots, motion, self.matrix or SIZES[axes], self.stiffness, self.states or states)
