"""What the gadgets that register shots to the first one share."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Annotated, ClassVar

from pydantic import Field

from mocostream.core.arrays import Array
from mocostream.core.motion.dense.registration import ShotRegistration
from mocostream.core.poses import relative_to
from mocostream.core.samples import Samples
from mocostream.gadgets.base import Estimator, Moment
from mocostream.gadgets.messages import Motion, Shot
from mocostream.models.registration import Method, register

BLADES_AT_ONCE = 8
"""A blade's image is so small that this many take only twice the time of one."""


def _waits(shots: Sequence[Shot]) -> bool:
    """Blades gather, unless the scan's end is near or unknown."""
    count, last = len(shots), shots[-1]
    return last.kind.is_blade and 1 < count < (last.expected or 0) - 1 and count % BLADES_AT_ONCE != 1


class Registration(Estimator[ShotRegistration]):
    """Each shot is registered to the first one, both zero-filled and with their rigid poses undone."""

    gives = ("fields",)
    precedes = ("fields", "images")
    streams: ClassVar[bool] = True
    """If so, a shot can be registered without the later ones."""
    is_rough: ClassVar[bool] = False
    """If so, the method has no prior for places without signal, so refinement starts from a smoothed copy."""

    matrix: Annotated[int, Field(ge=16, le=256)] = 64
    """The images that are registered have this many pixels along their longest side."""
    rounds: Annotated[int, Field(ge=0, le=10)] = 0
    """This often, an image is then recovered through the fields, and all shots are registered to it."""

    @abstractmethod
    def method(self) -> tuple[Method, Path | None]:
        """Give the method of registration, and the weights that replace its shipped ones."""

    def begin(self, first: Shot) -> ShotRegistration:
        return ShotRegistration(first, first.view.grid, self.matrix, self._register)

    def update(
        self, state: ShotRegistration, shots: Sequence[Shot], guess: Motion, moment: Moment
    ) -> Motion | None:
        if moment is not Moment.END and not (moment is Moment.ARRIVAL and self.streams):
            return None
        fields = state.extend(shots, relative_to(guess.poses, 0), moment is not Moment.END and _waits(shots))
        for _ in range(self.rounds if moment is Moment.END and len(shots) > 1 else 0):
            fields = state.repeat(fields, Samples.of(shots, fields.view).weighted(guess.weights, guess.gains))
        if self.is_rough:
            fields = replace(fields, start=state.smoothed(fields))
        return replace(guess, poses=state.poses, reference=0, model=fields)

    def _register(self, reference: Array, moving: Array, theirs: Array | None, ours: Array) -> Array:
        method, weights = self.method()
        return register(
            reference,
            moving,
            method,
            reference_coverage=theirs,
            moving_coverage=ours,
            weights=weights,
            backward=True,
        )
