"""Merging what lanes send into one stream, as it comes or in the order of a single thread."""

from collections import defaultdict, deque
from collections.abc import Hashable
from dataclasses import dataclass, field
from threading import Lock

from mocostream.chains.channel import Channel
from mocostream.gadgets.messages import Message


@dataclass(eq=False)
class _Answer:
    """This holds what one incoming message has given rise to."""

    messages: deque[Message] = field(default_factory=deque)
    complete: bool = False


class Outlet:
    """With `in_order`, the answer to a message leaves once all earlier messages have been answered."""

    def __init__(self, in_order: bool) -> None:
        self.channel, self._in_order, self._lock = Channel(), in_order, Lock()
        self._answers: deque[_Answer] = deque()
        self._owed: dict[Hashable, deque[_Answer]] = defaultdict(deque)

    def expect(self, lane: Hashable) -> None:
        """Note that the lane is about to get a message, or the end of its stream."""
        if self._in_order:
            self._owed[lane].append(answer := _Answer())
            self._answers.append(answer)

    def send(self, lane: Hashable, message: Message) -> None:
        if not self._in_order:
            return self.channel.put(message)
        self._owed[lane][0].messages.append(message)
        self._flush()

    def answered(self, lane: Hashable, finished: bool = False) -> None:
        """Note that the lane has dealt with its oldest message or, if it has `finished`, with all."""
        if self._in_order:
            for answer in self._owed.pop(lane) if finished else [self._owed[lane].popleft()]:
                answer.complete = True
            self._flush()

    def bypass(self, message: Message) -> None:
        """Send a message that no lane takes."""
        self._answers.append(_Answer(deque([message]), complete=True))
        self._flush()

    def _flush(self) -> None:
        with self._lock:
            while self._answers:
                answer = self._answers[0]
                complete = answer.complete
                while answer.messages:
                    self.channel.put(answer.messages.popleft())
                if not complete:
                    return
                self._answers.popleft()
