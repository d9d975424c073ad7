"""What a gadget is."""

from abc import abstractmethod
from collections.abc import Iterator
from typing import ClassVar

from pydantic import BaseModel, ConfigDict

from mocostream.gadgets.messages import Message, Shot


class Gadget(BaseModel):
    """A frozen, typed set of parameters whose call turns one stream of messages into another.

    The docstrings of the class and of its fields are the user's help. A gadget passes on what it does
    not handle, and keeps its state in the locals of the call. Give every number that sets an amount
    of work an upper bound: a server's clients choose parameters too.
    """

    model_config = ConfigDict(
        frozen=True, extra="forbid", use_attribute_docstrings=True, allow_inf_nan=False, defer_build=True
    )

    needs: ClassVar[tuple[str, ...]] = ("shots",)
    """What earlier gadgets must have given. A stream starts with "readouts"."""
    gives: ClassVar[tuple[str, ...]] = ()
    precedes: ClassVar[tuple[str, ...]] = ("images",)
    """What no earlier gadget may have given, because this one would come too late."""
    per_image: ClassVar[bool] = True
    """Whether the gadget is called once for each image, and sees that image's messages alone."""
    estimates_motion: ClassVar[bool] = False
    """If such a gadget fails, the image leaves uncorrected with a warning. A `Refusal` ends the scan."""
    writes_files: ClassVar[bool] = False
    """Such gadgets, like parameters of type `Path`, are refused in chains from a server's clients."""

    @abstractmethod
    def __call__(self, stream: Iterator[Message]) -> Iterator[Message]: ...


class ShotGadget(Gadget):
    """A gadget that replaces each shot and keeps no state."""

    @abstractmethod
    def process(self, shot: Shot) -> Shot: ...

    def __call__(self, stream: Iterator[Message]) -> Iterator[Message]:
        for message in stream:
            yield self.process(message) if isinstance(message, Shot) else message
