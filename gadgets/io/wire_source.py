"""The bytes of an MRD stream, as its messages are taken from them."""

import struct
from collections.abc import Callable

from mocostream.core.errors import Refusal

CHUNK_BYTES = 4 * 2**20


class CutOff(Refusal):
    """The bytes ended before CLOSE."""


class Source:
    """This buffers a stream, and takes memory only for bytes that have really arrived."""

    def __init__(self, read: Callable[[int], bytes]) -> None:
        self.read, self.buffer = read, bytearray()

    def peek(self, size: int) -> bytearray:
        while len(self.buffer) < size:
            if not (chunk := self.read(CHUNK_BYTES)):
                raise CutOff("the stream is cut off: it ends without a CLOSE message")
            self.buffer += chunk
        return self.buffer[:size]

    def take(self, size: int) -> bytearray:
        taken = self.peek(size)
        del self.buffer[:size]
        return taken

    def skip(self, size: int) -> None:
        for start in range(0, size, CHUNK_BYTES):
            self.take(min(CHUNK_BYTES, size - start))

    def unpack(self, layout: str) -> tuple:
        return struct.unpack(layout, self.take(struct.calcsize(layout)))


def checked(count: int, limit: int, what: str) -> int:
    if count > limit:
        raise Refusal(f"{count} {what}; the limit is {limit}")
    return int(count)
