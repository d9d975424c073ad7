"""Keeping a scan's raw data as an MRD stream file."""

import os
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from tempfile import mkstemp

from mocostream.gadgets.io import wire


class Recorder:
    """The file ends with CLOSE after every write, so it can be replayed whenever the scan broke off.

    Only its owner can read it, and its name holds nothing that the client sent.
    """

    def __init__(self, folder: Path) -> None:
        descriptor, name = mkstemp(".mrd", f"{datetime.now(UTC):%Y%m%dT%H%M%SZ}_", folder)
        self.path = Path(name)
        self._file = os.fdopen(descriptor, "wb", buffering=0)
        self._size = 0

    def write(self, message: wire.WireMessage) -> None:
        """If this fails, as on a full disk, the file keeps the messages before."""
        frames = wire.encode(message)
        try:
            self._append(frames + wire.CLOSE)
        except OSError:
            with suppress(OSError):
                self._append(wire.CLOSE)
                self._file.truncate()
            raise
        self._size += len(frames)

    def _append(self, frames: bytes) -> None:
        self._file.seek(self._size)
        rest = memoryview(frames)
        while rest:
            rest = rest[self._file.write(rest) :]

    def close(self) -> None:
        self._file.close()
