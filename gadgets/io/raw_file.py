"""Raw data in an ISMRMRD HDF5 file, read and written in bulk."""

from collections.abc import Iterable, Iterator
from itertools import pairwise
from pathlib import Path

import h5py
import numpy as np

from mocostream.core.errors import Refusal
from mocostream.gadgets.io import heap
from mocostream.gadgets.io.hdf5 import new_hdf5
from mocostream.gadgets.io.wire import sized_head
from mocostream.gadgets.messages import Header, Message, Readouts
from mocostream.gadgets.mrd.records import READOUT_HEAD, check_size
from mocostream.gadgets.mrd.waveforms import WAVEFORM_HEAD, Waveform

GROUP = "dataset"
FLOATS = h5py.vlen_dtype(np.float32)
RECORD = np.dtype([("head", READOUT_HEAD), ("traj", FLOATS), ("data", FLOATS)])
WAVEFORM_RECORD = np.dtype([("head", WAVEFORM_HEAD), ("data", h5py.vlen_dtype(np.uint32))])
SHAPE_FIELDS = ("active_channels", "number_of_samples", "trajectory_dimensions")


def raw_groups(file: h5py.File) -> dict[str, h5py.Group]:
    """Find the groups that hold readouts. Visiting them checks their indices, which a cut copy lacks."""
    found = {}

    def visit(name: str, node: h5py.Group | h5py.Dataset) -> None:
        records = node.get("data") if isinstance(node, h5py.Group) else None
        if isinstance(records, h5py.Dataset) and {"head", "traj", "data"} <= {*(records.dtype.names or ())}:
            found[name] = node

    visit("/", file)
    file.visititems(visit)
    return found


def read_header(group: h5py.Group) -> Header:
    xml = group.get("xml")
    if not isinstance(xml, h5py.Dataset) or xml.size != 1 or not h5py.check_string_dtype(xml.dtype):
        raise Refusal(f"the group {group.name} has readouts but no XML header")
    return Header(heap.text(xml))


def read_readouts(group: h5py.Group) -> Iterator[Readouts]:
    """Give runs of equal shape, about a megabyte at a time."""
    stored = group["data"]
    data_type, trajectory_type = (h5py.check_vlen_dtype(stored.dtype[name]) for name in ("data", "traj"))
    numeric = all(isinstance(each, np.dtype) and each.kind in "fiu" for each in (data_type, trajectory_type))
    if stored.ndim != 1 or stored.dtype["head"].names != READOUT_HEAD.names or not numeric:
        raise Refusal(f"the readouts in {group.name} are not laid out as in ISMRMRD 1")
    for block in heap.blocks(stored, ("data", "traj")):
        heads = block.heads.astype(READOUT_HEAD)
        shapes = np.stack([heads[name] for name in SHAPE_FIELDS], 1)
        changes = np.flatnonzero((shapes[1:] != shapes[:-1]).any(1)) + 1
        for start, stop in pairwise([0, *changes.tolist(), len(heads)]):
            (coils, samples, columns), first = shapes[start].tolist(), block.first + start
            check_size(coils, samples)
            data = stacked(block.rows["data"][start:stop], data_type, (coils, 2 * samples), first)
            trajectory = stacked(block.rows["traj"][start:stop], trajectory_type, (samples, columns), first)
            yield Readouts(heads[start:stop], data.view(np.complex64), trajectory)


def read_waveforms(group: h5py.Group) -> Iterator[Waveform]:
    stored = group.get("waveforms")
    if not isinstance(stored, h5py.Dataset) or stored.dtype.names != WAVEFORM_RECORD.names:
        return
    dtype = h5py.check_vlen_dtype(stored.dtype["data"])
    for block in heap.blocks(stored, ("data",)):
        heads = block.heads.astype(WAVEFORM_HEAD)
        for index, row in enumerate(block.rows["data"]):
            head = heads[index, ...]
            samples = np.frombuffer(row, dtype).astype(np.uint32)
            yield Waveform(head, samples.reshape(head["channels"], head["number_of_samples"]))


def stacked(rows: list[memoryview], dtype: np.dtype, shape: tuple[int, int], first: int) -> np.ndarray:
    """Join the bytes of rows, of which the first is readout number `first`, as (row, *shape) float32."""
    size = shape[0] * shape[1] * dtype.itemsize
    for number, row in enumerate(rows, first):
        if len(row) != size:
            raise Refusal(
                f"readout {number} is damaged: it holds {len(row) // dtype.itemsize} numbers "
                f"where its head promises {shape[0] * shape[1]}"
            )
    return np.ndarray((len(rows), *shape), dtype, bytearray().join(rows)).astype(np.float32, copy=False)


def write_header(group: h5py.Group, header: Header) -> None:
    group.create_dataset("xml", data=[header.xml], dtype=h5py.string_dtype("ascii"))


def write_raw(path: Path | str, messages: Iterable[Message]) -> None:
    """Write the header, readouts and waveforms of a stream to `path`, which is replaced if it exists."""
    with new_hdf5(path) as file:
        group = file.create_group(GROUP)
        stored = group.create_dataset("data", (0,), RECORD, maxshape=(None,), chunks=(256,))
        waveforms = []
        for message in messages:
            if isinstance(message, Header):
                write_header(group, message)
            elif isinstance(message, Readouts):
                stored.resize(len(stored) + len(message.heads), 0)
                stored[len(stored) - len(message.heads) :] = records_of(message)
            elif isinstance(message, Waveform):
                waveforms.append((sized_head(message), message.data.astype(np.uint32).ravel()))
        if waveforms:
            group.create_dataset("waveforms", data=np.array(waveforms, WAVEFORM_RECORD), maxshape=(None,))


def records_of(readouts: Readouts) -> np.ndarray:
    records = np.empty(len(readouts.heads), RECORD)
    records["head"] = readouts.heads
    shape = (*readouts.data.shape[1:], readouts.trajectory.shape[2])
    for name, size in zip(SHAPE_FIELDS, shape, strict=True):
        records["head"][name] = size
    data = np.ascontiguousarray(readouts.data, np.complex64).view(np.float32)
    trajectory = readouts.trajectory.astype(np.float32, copy=False)
    for index in range(len(records)):
        records["data"][index], records["traj"][index] = data[index].ravel(), trajectory[index].ravel()
    return records
