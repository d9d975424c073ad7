"""The base of gadgets that estimate poses once all of an image's shots are there."""

from abc import abstractmethod
from collections.abc import Sequence

from mocostream.gadgets.base import Estimator, Moment
from mocostream.gadgets.messages import Motion, Shot


class WholeImageMotion(Estimator[None]):
    gives = ("poses",)
    precedes = ("fields", "images")

    @abstractmethod
    def estimate(self, shots: Sequence[Shot]) -> Motion: ...

    def begin(self, first: Shot) -> None:
        return None

    def update(self, state: None, shots: Sequence[Shot], guess: Motion, moment: Moment) -> Motion | None:
        return self.estimate(shots) if moment is Moment.END else None
