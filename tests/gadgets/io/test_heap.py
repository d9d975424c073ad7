"""Reading HDF5 without the library's heap code gives the same data, and never hangs."""

import faulthandler
from contextlib import suppress

import h5py
import ismrmrd
import numpy as np
import pytest

from mocostream.chains.api import reconstruct
from mocostream.core.errors import Refusal
from mocostream.gadgets.io import wire
from mocostream.gadgets.io.raw_file import RECORD, records_of, write_raw
from mocostream.gadgets.io.sources import open_raw
from mocostream.gadgets.messages import Readouts, Waveform
from mocostream.gadgets.mrd.records import READOUT_HEAD
from support.finished_images import HEADER
from support.plain_chain import random_readouts

RUNS = [random_readouts(3, columns=0), random_readouts(300, samples=20), random_readouts(2, 8, 2048)]
WIDE = [("head", READOUT_HEAD), ("traj", h5py.vlen_dtype("f8")), ("data", h5py.vlen_dtype("f8"))]
PADDED = {
    "names": RECORD.names,
    "formats": [RECORD[n] for n in RECORD.names],
    "offsets": [0, 344, 360],
    "itemsize": 376,
}
LAYOUTS = {
    "contiguous": ({}, {}),
    "a chunk for each readout": ({}, {"chunks": (1,), "maxshape": (None,)}),
    "one large chunk": ({}, {"chunks": (1000,), "maxshape": (None,)}),
    "newest format": ({"libver": "latest"}, {"chunks": (7,), "maxshape": (None,)}),
    "padded records": ({}, {"dtype": np.dtype(PADDED)}),
    "double precision": ({}, {"dtype": WIDE}),
    "compressed": ({}, {"chunks": (16,), "compression": "gzip"}),
    "user block": ({"userblock_size": 512}, {}),
}


@pytest.fixture(autouse=True)
def ended_if_hanging():
    """No signal and no Python thread could end a hang in the library."""
    faulthandler.dump_traceback_later(120, exit=True, file=2)
    yield
    faulthandler.cancel_dump_traceback_later()


def stored(path, layout):
    of_file, of_dataset = LAYOUTS[layout]
    records = np.concatenate([records_of(run) for run in RUNS])
    with h5py.File(path, "w", **of_file) as file:
        file.create_dataset("dataset/xml", data=[HEADER.xml], dtype=h5py.string_dtype("ascii"))
        dtype = np.dtype(of_dataset.get("dtype", RECORD))
        for name in ("traj", "data"):
            records[name] = [row.astype(h5py.check_vlen_dtype(dtype[name])) for row in records[name]]
        file.create_dataset("dataset/data", data=records.astype(dtype), **of_dataset | {"dtype": dtype})
    return path


def frames(path):
    with open_raw(path) as scan:
        return b"".join(map(wire.encode, scan))


@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_layout_gives_the_same_readouts(tmp_path, layout):
    assert frames(stored(tmp_path / "raw.h5", layout)) == b"".join(map(wire.encode, [HEADER, *RUNS]))


@pytest.mark.parametrize("layout", ["contiguous", "newest format", "compressed"])
@pytest.mark.parametrize("collection", [0, 1, 3])
def test_a_zeroed_block_in_the_heap_is_refused(tmp_path, layout, collection):
    parts = (path := stored(tmp_path / "raw.h5", layout)).read_bytes().split(b"GCOL")
    parts[1 + collection] = parts[1 + collection][:12] + bytes(2048) + parts[1 + collection][2060:]
    path.write_bytes(b"GCOL".join(parts))
    with pytest.raises(Refusal, match=r"raw\.h5: the file is damaged"):
        frames(path)


def test_the_python_interface_refuses_a_broken_heap(tmp_path):
    write_raw(path := tmp_path / "raw.h5", [HEADER, random_readouts(40)])
    content = path.read_bytes()
    start = content.index(b"GCOL") + 1024
    path.write_bytes(content[:start] + bytes(1024) + content[start + 1024 :])
    with pytest.raises(Refusal, match="damaged"):
        reconstruct(path, "sense")


@pytest.mark.parametrize("layout", ["a chunk for each readout", "compressed"])
def test_damage_anywhere_gives_a_refusal_or_readouts(tmp_path, layout):
    whole, rng, readable = stored(tmp_path / "raw.h5", layout).read_bytes(), np.random.default_rng(0), 0
    for trial in range(30):
        start, size = 512 * rng.integers(len(whole) // 512 - 8), rng.choice([16, 512, 4096])
        block = [bytes(size), b"\xff" * size, rng.bytes(size)][trial % 3]
        (path := tmp_path / f"{trial}.h5").write_bytes(whole[:start] + block + whole[start + size :])
        with suppress(Refusal), open_raw(path) as scan, np.errstate(all="ignore"):
            assert sum(len(run.heads) for run in scan if isinstance(run, Readouts)) == 305
            readable += 1
    assert 0 < readable < 30


def test_waveforms_go_through_our_files_and_those_of_the_reference_library(tmp_path):
    write_raw(theirs := tmp_path / "theirs.h5", [HEADER, RUNS[0]])
    samples = np.arange(6, dtype=np.uint32).reshape(2, 3)
    with ismrmrd.Dataset(str(theirs)) as dataset:
        for stamp in (5, 9):
            dataset.append_waveform(ismrmrd.Waveform.from_array(samples + stamp, time_stamp=stamp))
    (tmp_path / "stream.mrd").write_bytes(frames(theirs) + wire.CLOSE)
    with open_raw(tmp_path / "stream.mrd") as scan:
        messages = list(scan)
    assert [int(item.head["time_stamp"]) for item in messages if isinstance(item, Waveform)] == [5, 9]
    write_raw(tmp_path / "ours.h5", messages)
    with ismrmrd.Dataset(str(tmp_path / "ours.h5"), mode="r") as dataset:
        assert np.array_equal(dataset.read_waveform(1).data, samples + 9)
