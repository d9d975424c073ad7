"""Bounded hand-over of messages between threads."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from threading import Condition, Thread

from mocostream.gadgets.messages import Image, Message, Readouts, Shot

BUFFER_BYTES = 64 * 2**20
MESSAGE_OVERHEAD_BYTES = 2048


class Cancelled(BaseException):
    """The consumer has gone, so the thread that sees this should end."""


def _size(message: Message) -> int:
    if isinstance(message, Readouts | Shot):
        return MESSAGE_OVERHEAD_BYTES + message.data.nbytes
    return MESSAGE_OVERHEAD_BYTES + (message.pixels.nbytes if isinstance(message, Image) else 0)


class Buffer:
    """This is a number of bytes that one or more channels share. Cancelling it stops them all."""

    def __init__(self) -> None:
        self.room = Condition()
        self.used = 0
        self.cancelled = False

    @property
    def is_filling(self) -> bool:
        return self.used >= BUFFER_BYTES / 4


class Channel:
    """This queue blocks its writer while its buffer is full, and hands an error on to its reader."""

    def __init__(self, buffer: Buffer | None = None) -> None:
        self._buffer = buffer or Buffer()
        self._changed = Condition()
        self._messages: deque[Message] = deque()
        self._closed = False
        self._error: BaseException | None = None
        self.before_waiting: Callable[[], None] = lambda: None
        """The reader calls this whenever it finds nothing to read."""

    def put(self, message: Message) -> None:
        buffer = self._buffer
        with buffer.room:
            buffer.room.wait_for(lambda: buffer.used < BUFFER_BYTES or buffer.cancelled)
            if buffer.cancelled:
                raise Cancelled
            buffer.used += _size(message)
        with self._changed:
            self._messages.append(message)
            self._changed.notify()

    def close(self, error: BaseException | None = None) -> None:
        """The reader gets what was put before, then the end or the first error."""
        with self._changed:
            self._closed, self._error = True, self._error or error
            self._changed.notify()

    def cancel(self) -> None:
        with self._buffer.room:
            self._buffer.cancelled = True
            self._buffer.room.notify_all()
        self.close()

    def ready(self) -> bool:
        """Tell whether reading would return at once."""
        return bool(self._messages) or self._closed

    def __iter__(self) -> "Channel":
        return self

    def __next__(self) -> Message:
        if not self.ready():
            self.before_waiting()
        with self._changed:
            self._changed.wait_for(self.ready)
            if self._buffer.cancelled:
                raise Cancelled
            if not self._messages:
                raise self._error or StopIteration
            message = self._messages.popleft()
        with self._buffer.room:
            self._buffer.used -= _size(message)
            self._buffer.room.notify_all()
        return message


def start_feeding(channel: Channel, work: Callable[[], None]) -> Thread:
    """Run `work` on a thread of its own; whatever it raises reaches the channel's reader."""

    def run() -> None:
        try:
            work()
        except BaseException as error:
            channel.close(error)

    thread = Thread(target=run, daemon=True)
    thread.start()
    return thread


def read_ahead(messages: Iterable[Message], channel: Channel) -> Iterator[Message]:
    """Pull `messages` on another thread, so that their source waits for nothing but a full buffer."""

    def pull() -> None:
        for message in messages:
            channel.put(message)
        channel.close()

    start_feeding(channel, pull)
    return channel
