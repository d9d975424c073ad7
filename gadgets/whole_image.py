"""The frame of gadgets that estimate motion once all of an image's shots are there."""

from abc import abstractmethod
from collections.abc import Iterator, Sequence

from mocostream.gadgets.base import Gadget
from mocostream.gadgets.messages import EndOfImage, Message, Motion, Shot


class WholeImageMotion(Gadget):
    gives = ("poses",)
    estimates_motion = True

    @abstractmethod
    def estimate(self, shots: Sequence[Shot]) -> Motion: ...

    def __call__(self, stream: Iterator[Message]) -> Iterator[Message]:
        shots = []
        for message in stream:
            if isinstance(message, Shot):
                shots.append(message)
            elif isinstance(message, EndOfImage) and shots:
                yield self.estimate(shots)
            yield message
