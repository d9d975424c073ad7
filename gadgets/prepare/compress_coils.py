"""The gadget that replaces many coils by fewer virtual ones."""

from collections.abc import Iterator
from dataclasses import replace

from pydantic import Field

from mocostream.core import limits
from mocostream.core.arrays import namespace
from mocostream.core.coils.compression import compression
from mocostream.gadgets.base import Gadget
from mocostream.gadgets.messages import Message, Shot


class CompressCoils(Gadget):
    """Replace the coils by their principal components, found from an image's first shot."""

    precedes = ("maps", "combined blades", "images")

    loss: float = Field(1e-3, ge=0, le=0.5)
    """This share of the signal's energy may be lost."""
    min_channels: int = Field(8, ge=1, le=limits.COILS)
    """Keep at least this many, for skipped lines and for tissue that moves toward other coils."""
    max_channels: int = Field(limits.COILS, ge=1, le=limits.COILS)
    """Keep at most this many, whatever is lost."""

    def __call__(self, stream: Iterator[Message]) -> Iterator[Message]:
        matrix = None
        for message in stream:
            if isinstance(message, Shot) and len(message.data) > min(self.min_channels, self.max_channels):
                data = message.data
                if matrix is None:
                    rows = compression(data, message.noise, self.loss, self.min_channels, self.max_channels)
                    matrix = namespace(data).asarray(rows)
                    colouring = message.colouring @ matrix.conj().T
                if len(matrix) < len(data):
                    data = (matrix @ data.reshape(len(data), -1)).reshape(-1, *data.shape[1:])
                    message = replace(message, data=data, colouring=colouring)
            yield message
