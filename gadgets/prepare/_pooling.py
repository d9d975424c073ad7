"""Holding an image's shots back, for steps that need all of them."""

from collections.abc import Callable, Iterator

from mocostream.gadgets.messages import EndOfImage, Message, Motion, Shot


def pooled(stream: Iterator[Message], process: Callable[[list[Shot]], list[Shot]]) -> Iterator[Message]:
    """Give one image's messages, with all shots other than blades replaced at once by `process`.

    The latest estimate of their motion follows them.
    """
    shots: list[Shot] = []
    estimates: list[Motion] = []
    for message in stream:
        if isinstance(message, Shot) and not message.blade:
            shots.append(message)
            continue
        if isinstance(message, Motion) and shots:
            estimates = [message]
            continue
        if isinstance(message, EndOfImage) and shots:
            shots = process(shots)
            while shots:
                yield shots.pop(0)
            yield from estimates
        yield message
