"""Keeping an image alive when a gadget that estimates its motion fails."""

from collections.abc import Iterator
from itertools import chain

import numpy as np

from mocostream.chains.device import is_out_of_memory
from mocostream.core.errors import Refusal
from mocostream.gadgets.base import Gadget
from mocostream.gadgets.messages import Key, Message, Motion, Notice, Shot


class _Interrupted(BaseException):
    """Carries a gadget out of its loop when the trouble is not its own."""


class MotionGuard:
    """Serves the motion gadgets of one image: once one fails, all stand aside and no estimate counts."""

    def __init__(self, key: Key) -> None:
        self._key = key
        self._failed = False

    def __call__(self, name: str, gadget: Gadget, stream: Iterator[Message]) -> Iterator[Message]:
        held: dict[object, Message] = {}

        def identity(message: Message) -> object:
            return ("shot", message.index) if isinstance(message, Shot) else id(message)

        def feed() -> Iterator[Message]:
            try:
                for message in stream:
                    if not isinstance(message, Motion):
                        held[identity(message)] = message
                    if self._failed:
                        raise _Interrupted
                    yield message
            except Exception as error:
                raise _Interrupted from error

        try:
            for message in gadget(feed()):
                held.pop(identity(message), None)
                yield message
            return
        except _Interrupted as interruption:
            if interruption.__cause__:
                raise interruption.__cause__ from None
        except Exception as error:
            if isinstance(error, Refusal) or is_out_of_memory(error):
                raise
            self._failed = True
            yield Notice(
                f"{name} failed, so motion is not corrected ({type(error).__name__}: {error})", self._key
            )
        yield Motion(key=self._key, poses=np.zeros((0, 3)), weights=np.zeros(0))
        for message in chain(held.values(), stream):
            if not isinstance(message, Motion):
                yield message
