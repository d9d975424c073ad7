"""What a gadget is."""

from abc import abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import replace
from enum import Enum, auto
from typing import ClassVar, Generic, TypeVar

from pydantic import BaseModel, ConfigDict

from mocostream.gadgets.messages import EndOfImage, Message, Motion, Shot, Status

State = TypeVar("State")


class Gadget(BaseModel):
    """This is a frozen, typed set of parameters whose call turns one stream of messages into another.

    The docstrings of the class and of its fields are the user's help. A gadget passes on what it does
    not handle, and keeps its state in the locals of the call. Give every number that sets an amount
    of work an upper bound: a server's clients choose parameters too.
    """

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True)

    needs: ClassVar[tuple[str, ...]] = ("shots",)
    """Earlier gadgets must have given these products. A stream starts with "readouts"."""
    gives: ClassVar[tuple[str, ...]] = ()
    precedes: ClassVar[tuple[str, ...]] = ("images",)
    """No earlier gadget may have given these, because this one would come too late."""
    shares: ClassVar[tuple[str, ...]] = ()
    """Unless they are set, these parameters take what the chain sets for another gadget under that name."""
    per_image: ClassVar[bool] = True
    """If so, the gadget is called once for each image, and sees that image's messages alone."""
    estimates_motion: ClassVar[bool] = False
    """If such a gadget fails, the image leaves uncorrected with a warning. A `Refusal` ends the scan."""
    writes_files: ClassVar[bool] = False
    """Such gadgets, like parameters of type `Path`, are refused in chains from a server's clients."""

    @abstractmethod
    def __call__(self, stream: Iterator[Message]) -> Iterator[Message]: ...


class ShotGadget(Gadget):
    """This is a gadget that replaces each shot and keeps no state."""

    @abstractmethod
    def process(self, shot: Shot) -> Shot: ...

    def __call__(self, stream: Iterator[Message]) -> Iterator[Message]:
        for message in stream:
            yield self.process(message) if isinstance(message, Shot) else message


class StackGadget(Gadget):
    """A gadget that is called once for all the slices of one contrast, repetition, set and phase.

    Their messages come in the order in which the scan took their shots, live and replayed alike. The stream
    ends once `View.slices` slices have ended or, where that is unknown, with the scan. A slice's `EndOfImage`
    that is held back holds back its image.
    """


class Moment(Enum):
    """These are the moments at which an estimator may work. They depend on the data, never on the clock."""

    ARRIVAL = auto()
    """Another shot has come."""
    DOUBLING = auto()
    """The number of shots has reached 4, 8, 16 and so on: work done then is linear in the shots, in all."""
    LAST_BUT_ONE = auto()
    """One of the shots that the scan has promised is still to come."""
    END = auto()

    @staticmethod
    def after(shots: Sequence[Shot]) -> "Moment":
        count, expected = len(shots), shots[-1].expected
        if count > 2 and count + 1 == expected:
            return Moment.LAST_BUT_ONE
        return (
            Moment.DOUBLING if count >= 4 and count.bit_count() == 1 and count != expected else Moment.ARRIVAL
        )


class Estimator(Gadget, Generic[State]):
    """A gadget that estimates the motion of one image. This class keeps the shots and the schedule."""

    estimates_motion = True
    leads: ClassVar[bool] = False
    """If so, it works as each shot arrives and ignores earlier estimates; else as each of those arrives."""

    @abstractmethod
    def begin(self, first: Shot) -> State:
        """Give whatever `update` keeps for this image from one moment to the next."""

    @abstractmethod
    def update(self, state: State, shots: Sequence[Shot], guess: Motion, moment: Moment) -> Motion | None:
        """Give a better estimate than `guess`, which covers `shots`, or None to leave it at that.

        `ARRIVAL` comes with every shot, and a further moment may follow it. The guess is the latest of the
        gadgets before this one, and no motion if they have made none.
        """

    def __call__(self, stream: Iterator[Message]) -> Iterator[Message]:
        shots: list[Shot] = []
        guess, seen = None, 0
        for message in stream:
            if isinstance(message, Shot):
                shots.append(message)
                if len(shots) == 1:
                    state = self.begin(message)
                yield message
                if not self.leads:
                    continue
                message = Motion.none(message.key, len(shots))
            elif isinstance(message, Motion) and self.leads:
                continue
            if isinstance(message, Motion) and message.covers(shots):
                guess, is_new, seen = message, seen < len(shots), len(shots)
                if better := self.update(state, shots, guess, Moment.ARRIVAL):
                    message = replace(better, status=Status.PROVISIONAL)
                yield message
                moment = Moment.after(shots) if is_new else Moment.ARRIVAL
                if moment is not Moment.ARRIVAL and (better := self.update(state, shots, guess, moment)):
                    is_settled = moment is Moment.LAST_BUT_ONE
                    yield replace(better, status=Status.SETTLED if is_settled else Status.PROVISIONAL)
                continue
            if isinstance(message, EndOfImage) and shots:
                if not (guess and guess.covers(shots)):
                    guess = Motion.none(message.key, len(shots))
                if better := self.update(state, shots, guess, Moment.END):
                    yield replace(better, status=Status.FINAL)
                shots.clear()  # Recovery may need their memory for a sorted copy.
            yield message
