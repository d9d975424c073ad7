"""Keeping images alive when a gadget that estimates their motion fails, or when the GPU does."""

from collections import Counter
from collections.abc import Callable, Iterator
from itertools import chain

from mocostream.chains.device import on_device
from mocostream.core.errors import Refusal
from mocostream.gadgets.base import Gadget, StackGadget
from mocostream.gadgets.messages import Key, Message, Motion, Notice, Shot, Status


class _Interrupted(BaseException):
    """This carries a gadget out of its loop when the trouble is not its own."""


def _identity(message: Message) -> object:
    return (message.key, message.index) if isinstance(message, Shot) else id(message)


def guarded(name: str, gadget: Gadget, stream: Iterator[Message]) -> Iterator[Message]:
    """Run a gadget that estimates motion. If it fails, its images go on with a warning and no estimate.

    A gadget that works on one image also stands aside once an earlier one has failed.
    """
    held: dict[object, Message] = {}

    def feed() -> Iterator[Message]:
        try:
            for message in stream:
                if not isinstance(message, Motion):
                    held[_identity(message)] = message
                elif message.status is Status.FAILED and not isinstance(gadget, StackGadget):
                    raise _Interrupted
                yield message
        except Exception as error:
            raise _Interrupted from error

    warning = ""
    try:
        for message in gadget(feed()):
            held.pop(_identity(message), None)
            yield message
        return
    except _Interrupted as interruption:
        if interruption.__cause__:
            raise interruption.__cause__ from None
    except (Refusal, MemoryError):
        raise
    except Exception as error:
        warning = f"{name} failed, so motion is not corrected ({type(error).__name__}: {error})"
    told: set[Key | None] = {None}
    for message in chain(held.values(), stream):
        if (key := getattr(message, "key", None)) not in told and key is not None:
            told.add(key)
            yield from [Notice(warning, key)] * bool(warning)
            yield Motion.none(key, 0, Status.FAILED)
        if not isinstance(message, Motion):
            yield message


def on_gpu(
    run: Callable[[Iterator[Message], bool], Iterator[Message]], stream: Iterator[Message]
) -> Iterator[Message]:
    """Run gadgets on the GPU and, should anything fail there, once more on the CPU.

    `run` takes the stream, and whether to guard the gadgets that estimate motion. Only the CPU's run does,
    so that no failure of a CUDA library leaves an image uncorrected.
    """
    received: list[Message] = []
    sent: Counter[tuple[type, Key | None]] = Counter()

    def uploads() -> Iterator[Message]:
        for message in stream:
            received.append(message)
            yield on_device(message, "cuda")

    try:
        for message in run(uploads(), False):
            sent[type(message), getattr(message, "key", None)] += 1
            yield message
        return
    except Refusal:
        raise
    except Exception as error:  # drivers and CUDA libraries fail in many ways
        cause = f"{type(error).__name__}: {error}"
    for key in dict.fromkeys(message.key for message in received if isinstance(message, Shot)):
        yield Notice(f"the GPU failed ({cause}), so this image was computed on the CPU", key)
    for message in run((on_device(message, "cpu") for message in chain(received, stream)), True):
        kind = type(message), getattr(message, "key", None)
        sent[kind] -= 1
        if sent[kind] < 0 or (isinstance(message, Motion) and message.status is Status.FAILED):
            yield message
