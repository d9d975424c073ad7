"""Variable-length rows of an HDF5 file, taken straight from its global heap.

The HDF5 library loops for ever on a heap with a zeroed block, and allocates whatever a damaged length
asks for. The layout is that of the HDF5 File Format Specification, "Global Heap" (level 1E).
"""

import mmap
import os
import re
import struct
from collections.abc import Iterator
from dataclasses import dataclass
from io import BufferedReader, FileIO
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from mocostream.core.errors import Refusal

SIGNATURE = b"GCOL\1\0\0\0"
COLLECTION = struct.Struct("<8sQ")
"""A collection of objects begins with the signature and its size in bytes."""
OBJECT = struct.Struct("<H6xQ")
"""An object begins with its index and its size in bytes. Index 0 is the free space at the end."""
REFERENCE = np.dtype([("length", "<u4"), ("collection", "<u8"), ("index", "<u4")])
"""This stands in a dataset for each variable-length row."""
BLOCK_BYTES = 2**20
"""Blocks of 4 MiB took twice as long to read, because the system hands out fresh pages for each."""
BLOCK_RECORDS = 256
BUFFER_BYTES = 2**18
DAMAGED = "the file is damaged: the HDF5 heap that holds its samples and texts is broken"


@dataclass(frozen=True)
class Block:
    """These are consecutive records of a dataset. Their variable-length members are in `rows`."""

    first: int
    heads: np.ndarray
    rows: dict[str, list[memoryview]]
    """Each row is given as its bytes."""


def blocks(dataset: h5py.Dataset, members: tuple[str, ...]) -> Iterator[Block]:
    """Read one-dimensional records that have a fixed-size `head` and the variable-length `members`."""
    if not _is_plain(dataset):
        yield from _library_blocks(dataset, members)
        return
    names = ("head", *members)
    layout: Any = {
        "names": names,
        "formats": [dataset.dtype["head"], *[REFERENCE] * len(members)],
        "offsets": [dataset.dtype.fields[name][1] for name in names],
        "itemsize": dataset.dtype.itemsize,
    }
    widths = {name: h5py.check_vlen_dtype(dataset.dtype[name]).itemsize for name in members}
    with _HeapFile(dataset.file.filename) as file:
        first = 0
        for records in _stored_records(dataset, file, np.dtype(layout)):
            sizes = {name: records[name]["length"].astype(np.int64) * widths[name] for name in members}
            edges = np.flatnonzero(np.diff(np.cumsum(sum(sizes.values())) // BLOCK_BYTES)) + 1
            for part in np.split(np.arange(len(records)), edges):
                rows = file.rows({name: (records[name][part], sizes[name][part]) for name in members})
                yield Block(first, records["head"][part], rows)
                first += len(part)


def text(dataset: h5py.Dataset) -> bytes:
    """Read the one string that a dataset holds."""
    if h5py.check_string_dtype(dataset.dtype).length is not None:
        return bytes(np.ravel(dataset[()])[0])
    if not _is_plain(dataset):
        check_heaps(dataset.file.filename)
        return bytes(np.ravel(dataset[()])[0])
    with _HeapFile(dataset.file.filename) as file:
        reference = next(_stored_records(dataset, file, REFERENCE))
        return bytes(file.rows({"": (reference, reference["length"])})[""][0])


def check_heaps(path: Path | str) -> None:
    """Refuse a file on whose heap the library would hang. This searches the whole file."""
    with _HeapFile(path) as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        for address in [found.start() for found in re.finditer(SIGNATURE, content)]:
            file.objects(address)


def _is_plain(dataset: h5py.Dataset) -> bool:
    """Tell whether the dataset is stored as ISMRMRD stores it: uncompressed, with 64-bit addresses."""
    creation, file_creation = dataset.id.get_create_plist(), dataset.file.id.get_create_plist()
    stored = dataset.id.get_offset() is not None or (dataset.chunks and dataset.ndim == 1)
    usual_file = file_creation.get_sizes() == (8, 8) and not file_creation.get_userblock()
    return bool(stored and usual_file and not creation.get_nfilters())


def _stored_records(dataset: h5py.Dataset, file: BufferedReader, layout: np.dtype) -> Iterator[np.ndarray]:
    chunk = dataset.chunks[0] if dataset.chunks else 1
    count, step, storage = dataset.size, chunk * max(1, BLOCK_RECORDS // chunk), dataset.id
    chunked = bool(dataset.chunks)
    for start in range(0, count, step):
        stop = min(start + step, count)
        if chunked:
            stored = b"".join(storage.read_direct_chunk((at,))[1] for at in range(start, stop, chunk))
        else:
            file.seek(storage.get_offset() + start * layout.itemsize)
            stored = file.read((stop - start) * layout.itemsize)
        yield np.frombuffer(stored, layout, stop - start)


class _HeapFile(BufferedReader):
    def __init__(self, path: Path | str) -> None:
        super().__init__(FileIO(path), BUFFER_BYTES)
        self._size = os.fstat(self.fileno()).st_size

    def rows(self, wanted: dict[str, tuple[np.ndarray, np.ndarray]]) -> dict[str, list[memoryview]]:
        """Give the rows for each member's references and sizes in bytes."""
        used = np.concatenate([references["collection"][sizes > 0] for references, sizes in wanted.values()])
        collections = {address: self.objects(address) for address in sorted(set(used.tolist()))}
        nothing, found = memoryview(b""), {}
        for name, (references, sizes) in wanted.items():
            found[name] = [
                collections[address].get(index, nothing) if length else nothing
                for length, address, index in references.tolist()
            ]
            if list(map(len, found[name])) != sizes.tolist():
                raise Refusal(DAMAGED)
        return found

    def objects(self, address: int) -> dict[int, memoryview]:
        """Give the objects of the collection at `address` by their indices."""
        if address + COLLECTION.size > self._size:
            raise Refusal(DAMAGED)
        self.seek(address)
        signature, size = COLLECTION.unpack(self.read(COLLECTION.size))
        if signature != SIGNATURE or not COLLECTION.size <= size <= self._size - address:
            raise Refusal(DAMAGED)
        body, objects, start = memoryview(self.read(size - COLLECTION.size)), {}, 0
        while start + OBJECT.size <= len(body):
            index, size = OBJECT.unpack_from(body, start)
            end = start + (OBJECT.size + size if index else size)
            if not start + OBJECT.size <= end <= len(body):
                raise Refusal(DAMAGED)
            objects[index] = body[start + OBJECT.size : end]
            start = end + -end % 8
        return objects


def _library_blocks(dataset: h5py.Dataset, members: tuple[str, ...]) -> Iterator[Block]:
    """Read whole records: asked for the heads alone, HDF5 reads the rows too and never frees them."""
    check_heaps(dataset.file.filename)
    first, count = 0, 1
    while first < len(dataset):
        records = dataset[first : first + count]
        rows = {name: [memoryview(row.tobytes()) for row in records[name]] for name in members}
        yield Block(first, records["head"], rows)
        largest = max(len(row) for member in rows.values() for row in member)
        first, count = first + count, min(1 + BLOCK_BYTES // (1 + largest), BLOCK_RECORDS)
