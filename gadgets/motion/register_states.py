"""The gadget that registers the states of a gated scan."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

from pydantic import Field

from mocostream.core.arrays import Array
from mocostream.core.motion.gating.model import GatedMotion
from mocostream.core.motion.gating.registration import registered
from mocostream.gadgets.messages import Shot
from mocostream.gadgets.motion._gated import GatedEstimator
from mocostream.models.registration import Method, register


class RegisterStates(GatedEstimator):
    """Sort a gated scan into a few states, and register them in k-space to the one at rest.

    Their fields give the first patterns of motion, which follow the gating signals.
    """

    gives = ("fields",)
    precedes = ("fields", "images")

    method: Method = "lapnet"
    """These are the methods of `mocostream register`."""
    weights: Path | None = None
    """This file from `mocostream train` replaces the network's shipped weights."""
    states: Annotated[int, Field(ge=2, le=32)] = 5
    """The scan is sorted into this many states, or twice as many if the heartbeat is gated."""
    matrix: Annotated[int, Field(ge=16, le=256)] = 48
    """The images that are registered have this many pixels along their longest side."""

    def improved(self, shots: Sequence[Shot], motion: GatedMotion) -> GatedMotion:
        count = self.states * (1 if motion.gating.cardiac_phase is None else 2)
        return registered(shots, motion, count, self.matrix, self._register)

    def _register(self, reference: Array, moving: Array, theirs: Array | None, ours: Array) -> Array:
        return register(
            reference,
            moving,
            self.method,
            reference_coverage=theirs,
            moving_coverage=ours,
            weights=self.weights,
            backward=True,
        )
