"""Images in an ISMRMRD HDF5 file."""

import json
from collections.abc import Iterable
from dataclasses import asdict
from itertools import count
from pathlib import Path

import h5py
import numpy as np

from mocostream.gadgets.io.hdf5 import new_hdf5
from mocostream.gadgets.io.image_record import IMAGE_HEAD, ImageRecord, image_record
from mocostream.gadgets.io.raw_file import GROUP, write_header
from mocostream.gadgets.io.results import Results, Summary
from mocostream.gadgets.io.staging import Staging
from mocostream.gadgets.messages import Header

JOB, SUMMARY = "mocostream_job", "mocostream_summary"
"""These are attributes of the file's root."""
OTHER_SIZE_STEP = 100
"""A series holds images of one size. Those of each further size go this many series higher."""


def write(results: Results, path: Path, staging: Staging) -> None:
    records = (
        image_record(stored.loaded(), index)
        for series in results.series_present()
        for index, stored in enumerate(results.series(series), 1)
    )
    with new_hdf5(staging.path(path)) as file:
        write_records(file, results.header, records)
        file.attrs[SUMMARY] = json.dumps(asdict(results.summary()))
        if results.job:
            file.attrs[JOB] = results.job


def read_summary(file: h5py.File) -> Summary:
    stored = json.loads(file.attrs[SUMMARY])
    return Summary(**stored | {"warnings": tuple(stored["warnings"])})


def write_records(file: h5py.File, header: Header, records: Iterable[ImageRecord]) -> None:
    """Pixels go straight into their chunks, and heads and attributes are written once for each series."""
    group = file.create_group(GROUP)
    write_header(group, header)
    columns: dict[tuple[object, ...], tuple[int, list[h5py.Dataset], list[np.ndarray], list[bytes]]] = {}
    for record in records:
        head, pixels = record.head.copy(), record.pixels
        kind = (int(head["image_series_index"]), pixels.shape, pixels.dtype)
        if kind not in columns:
            index = next(n for n in count(kind[0], OTHER_SIZE_STEP) if f"image_{n}" not in group)
            columns[kind] = index, create_series(group.create_group(f"image_{index}"), record), [], []
        head["image_series_index"], (*_, data), heads, metas = columns[kind]
        data.id.set_extent((len(heads) + 1, *pixels.shape))
        data.id.write_direct_chunk((len(heads), 0, 0, 0, 0), pixels.tobytes())
        heads.append(head)
        metas.append(record.meta)
    for _, (stored_heads, stored_metas, _), heads, metas in columns.values():
        for dataset, values in ((stored_heads, np.stack(heads)), (stored_metas, np.array(metas, object))):
            dataset.resize(len(values), 0)
            dataset[:] = values


def create_series(group: h5py.Group, first: ImageRecord) -> list[h5py.Dataset]:
    """Empty `header`, `attributes` and `data` that can grow, as ISMRMRD's own libraries expect."""
    shape, part = first.pixels.shape, first.pixels.real.dtype
    pixel = part if part == first.pixels.dtype else [("real", part), ("imag", part)]
    return [
        group.create_dataset("header", (0,), IMAGE_HEAD, maxshape=(None,), chunks=(16,)),
        group.create_dataset("attributes", (0,), h5py.string_dtype("ascii"), maxshape=(None,), chunks=(16,)),
        group.create_dataset("data", (0, *shape), pixel, maxshape=(None, *shape), chunks=(1, *shape)),
    ]
