"""Creating an HDF5 file in a way that survives a full disk."""

from collections.abc import Iterator
from contextlib import contextmanager
from io import FileIO
from pathlib import Path
from typing import Any

import h5py


class _PatientFile(FileIO):
    """This keeps a failed write from HDF5, which cannot close its file afterwards and crashes the process."""

    failure: OSError | None = None

    def write(self, data: Any) -> int:
        rest = whole = memoryview(data).cast("B")
        try:
            while rest and not self.failure:
                rest = rest[super().write(rest) :]
        except OSError as error:
            self.failure = error
        return len(whole)

    def truncate(self, size: int | None = None) -> int:
        try:
            return super().truncate(size)
        except OSError as error:
            self.failure = self.failure or error
            return 0


@contextmanager
def new_hdf5(path: Path | str) -> Iterator[h5py.File]:
    """Create or replace a file. If any write failed, its OSError is raised when the block ends."""
    with _PatientFile(path, "w+") as raw:
        try:
            with h5py.File(raw, "w") as file:
                yield file
        finally:
            if raw.failure:
                raise raw.failure
