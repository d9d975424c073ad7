"""A stream that cannot be read again leaves a copy of its readouts, in case an image must be made anew."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from tempfile import gettempdir

from mocostream.core import limits
from mocostream.gadgets.io.spool import Spool
from mocostream.gadgets.sorting.screening import Lines


class Journal:
    """It lies in a nameless temporary file. A full disk ends the journal, and not the scan."""

    def __init__(self) -> None:
        self.whole = True
        self._spool: Spool[Lines] = Spool(Path(gettempdir()))
        self._tickets: dict[int, list[int]] = {}

    def add(self, encoding: int, lines: Lines) -> None:
        if not self.whole:
            return
        try:
            ticket = self._spool.put(lines)
        except OSError:
            ticket = limits.JOURNAL_BYTES
        if ticket < limits.JOURNAL_BYTES:
            self._tickets.setdefault(encoding, []).append(ticket)
        else:
            self.close()

    def read(self, encoding: int) -> Iterator[Lines]:
        return map(self._spool.get, self._tickets[encoding])

    def close(self) -> None:
        self.whole, self._tickets = False, {}
        with suppress(OSError):  # closing flushes what a full disk has refused
            self._spool.close()
