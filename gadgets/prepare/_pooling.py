"""Holding an image's shots back, for steps that need all of them."""

from collections.abc import Callable, Iterator

from mocostream.gadgets.messages import EndOfImage, Message, Shot


def pooled(stream: Iterator[Message], process: Callable[[list[Shot]], list[Shot]]) -> Iterator[Message]:
    """One image's messages, with all shots other than blades replaced at once by `process`."""
    shots: list[Shot] = []
    for message in stream:
        if isinstance(message, Shot) and not message.blade:
            shots.append(message)
            continue
        if isinstance(message, EndOfImage) and shots:
            shots = process(shots)
            while shots:
                yield shots.pop(0)
        yield message
