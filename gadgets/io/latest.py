"""The images and warnings that stand once a chain has ended."""

from collections.abc import Callable
from typing import Generic, TypeVar

from mocostream.gadgets.messages import EndOfImage, Header, Image, Key, Message, Notice, Series

Kept = TypeVar("Kept")


class Latest(Generic[Kept]):
    """A `Header` voids all that came before it, and an image that is made again voids its first making.

    The second happens when readouts come after their image has left, and the source cannot be read again.
    """

    def __init__(self, keep: Callable[[Image], Kept]) -> None:
        """`keep` turns an image into what is held of it."""
        self._keep = keep
        self._images: dict[Key, list[Kept]] = {}
        self._texts: dict[Key | None, list[str]] = {}
        self._ended: dict[Key, int] = {}
        """Each key had this many warnings when its image ended."""

    def add(self, message: Message) -> None:
        if isinstance(message, Header):
            self._images, self._texts, self._ended = {}, {}, {}
        elif isinstance(message, Notice):
            self._texts.setdefault(message.key, []).append(message.text)
        elif isinstance(message, EndOfImage):
            self._ended[message.key] = len(self._texts.get(message.key, ()))
        elif isinstance(message, Image):
            key = message.key._replace(phase=0) if message.series == Series.STATES else message.key
            if key in self._ended:
                del self._texts.get(key, [])[: self._ended.pop(key)]
                self._images.pop(key, None)
            self._images.setdefault(key, []).append(self._keep(message))

    def images(self) -> list[Kept]:
        return [kept for of_key in self._images.values() for kept in of_key]

    def warnings_of(self, key: Key) -> list[str]:
        """Give those of the whole scan, and then the image's own."""
        return [*self._texts.get(None, ()), *self._texts.get(key, ())]

    def warnings(self) -> list[str]:
        notices = (Notice(text, key) for key, texts in self._texts.items() for text in texts)
        return list(dict.fromkeys(map(str, notices)))
