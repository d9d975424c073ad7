"""Holding what arrives in any order until it can be written in the right one."""

import pickle
from pathlib import Path
from tempfile import SpooledTemporaryFile
from typing import Generic, TypeVar

MEMORY_BYTES = 32 * 2**20
Item = TypeVar("Item")


class Spool(Generic[Item]):
    """This store spills into a nameless file in `folder`, so that no crash leaves anything behind."""

    def __init__(self, folder: Path) -> None:
        self._file = SpooledTemporaryFile(MEMORY_BYTES, dir=str(folder))  # noqa: SIM115

    def put(self, item: Item) -> int:
        """Store an item, and give the ticket for it."""
        ticket = self._file.seek(0, 2)
        pickle.dump(item, self._file, pickle.HIGHEST_PROTOCOL)
        return ticket

    def get(self, ticket: int) -> Item:
        self._file.seek(ticket)
        return pickle.load(self._file)

    def close(self) -> None:
        self._file.close()
