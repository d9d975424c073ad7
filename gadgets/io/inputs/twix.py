"""The layout of a Siemens .dat file: its measurements, their protocols, and where their readouts lie.

The records and the parser of the protocol are those of twixtools. Its own index keeps a Python object for
each channel of each readout, so the index here is an array.
"""

import os
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from io import BufferedReader
from itertools import groupby
from types import ModuleType
from typing import Any

import numpy as np

from mocostream.core.errors import Refusal
from mocostream.gadgets.io.inputs.libraries import library
from mocostream.gadgets.io.inputs.runs import run_length

CUT_SHORT = "the file is cut short or damaged"
LENGTH_BITS = 25
"""The low bits of a record's first word hold the length of a block without samples."""


def _twixtools(module: str) -> ModuleType:
    return library(f"twixtools.{module}", "siemens", "Siemens .dat files")


def mask(*flags: str) -> np.uint64:
    """Give the bits of a record's `EvalInfoMask` that have these names."""
    return np.uint64(sum(1 << _twixtools("mdh_def").mask_dict[flag] for flag in flags))


def marked(records: np.ndarray, *flags: str) -> np.ndarray:
    """Tell which records carry any of the flags."""
    return records["EvalInfoMask"] & mask(*flags) != 0


@dataclass(frozen=True)
class Protocol:
    """The parsed buffers of a measurement's header, such as MeasYaps, Meas, Config and Dicom."""

    buffers: dict[str, Any]

    def get(self, path: str, default: Any = None) -> Any:
        """Look up a path such as "MeasYaps.sKSpace.ucDimension". Siemens leaves out what is zero."""
        value: Any = self.buffers
        try:
            for part in path.split("."):
                value = value[int(part) if part.isdigit() else part]
        except (LookupError, TypeError):
            return default
        return default if value in ("", [], {}) else value

    def number(self, path: str, default: float = 0) -> float:
        value = self.get(path, default)
        return float.fromhex(value) if str(value).startswith("0x") else float(value)


@dataclass(frozen=True)
class Measurement:
    file: BufferedReader
    start: int
    end: int
    is_vb: bool
    """Software VB repeats a readout's record before each channel; later software has a short one there."""

    @cached_property
    def protocol(self) -> Protocol:
        self.file.seek(self.start)
        buffers = _twixtools("twixprot").parse_twix_hdr(self.file)
        if "MeasYaps" not in buffers:
            raise Refusal(f"{CUT_SHORT}: a measurement has no protocol")
        return Protocol(buffers)

    @cached_property
    def _record(self) -> np.dtype:
        definitions = _twixtools("mdh_def")
        return np.dtype(definitions.VB17_header if self.is_vb else definitions.Scan_header)

    def _block(self, coils: int, samples: int) -> np.dtype:
        """A readout lies in the file as this type says."""
        channel = self._record if self.is_vb else np.dtype(_twixtools("mdh_def").Channel_header)
        channels = np.dtype([("record", f"V{channel.itemsize}"), ("data", "<c8", (samples,))])
        lead = 0 if self.is_vb else self._record.itemsize
        return np.dtype({"names": ["channels"], "formats": [(channels, (coils,))], "offsets": [lead]})

    def _bytes(self, offset: int, count: int) -> bytes:
        found = os.pread(self.file.fileno(), count, offset) if offset + count <= self.end else b""
        if len(found) < count:
            raise Refusal(f"{CUT_SHORT}: a measurement ends in the middle of its readouts")
        return found

    @cached_property
    def index(self) -> tuple[np.ndarray, np.ndarray]:
        """These are the record and the offset in the file of each readout. Physiological data is skipped."""
        offset = self.start + int.from_bytes(self._bytes(self.start, 4), "little")
        last, physiology = mask("ACQEND"), mask("SYNCDATA")
        records = bytearray()
        offsets: list[int] = []
        sizes: dict[tuple[int, int], int] = {}
        while True:
            stored = self._bytes(offset, self._record.itemsize)
            record = np.frombuffer(stored, self._record)[0]
            if record["EvalInfoMask"] & last:
                return np.frombuffer(records, self._record), np.array(offsets, int)
            shape = int(record["UsedChannels"]), int(record["SamplesInScan"])
            if record["EvalInfoMask"] & physiology:
                size = int(record["FlagsAndDMALength"]) % 2**LENGTH_BITS
            elif all(shape):
                size = sizes.get(shape) or sizes.setdefault(shape, self._block(*shape).itemsize)
                records += stored
                offsets.append(offset)
            else:
                size = 0
            if size < len(stored):
                raise Refusal(f"{CUT_SHORT}: the record after readout {len(offsets)} is empty")
            offset += size

    def samples(self, rows: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Read these rows of the index, in runs: the rows of each, and its data (readout, coil, sample)."""
        records, offsets = self.index
        shapes = np.stack([records["UsedChannels"], records["SamplesInScan"]], 1).tolist()
        for shape, group in groupby(rows.tolist(), shapes.__getitem__):
            block, alike = self._block(*shape), np.array(list(group))
            for first in range(0, len(alike), length := run_length(block.itemsize)):
                run = alike[first : first + length]
                stored = b"".join(self._bytes(offset, block.itemsize) for offset in offsets[run].tolist())
                yield run, np.frombuffer(stored, block)["channels"]["data"].copy()


def measurements(file: BufferedReader) -> list[Measurement]:
    """List the measurements in their order. Adjustments come first, and the scan itself last."""
    size = os.fstat(file.fileno()).st_size
    layout = _twixtools("hdr_def").MultiRaidFileHeader
    start = os.pread(file.fileno(), layout.itemsize, 0)
    if any(start[:4]):
        return [Measurement(file, 0, size, is_vb=True)]
    directory = np.frombuffer(start, layout)[0]
    entries = directory["entry"][: directory["hdr"]["count_"]][["off_", "len_"]].tolist()
    if any(offset + length > size for offset, length in entries):
        raise Refusal(f"{CUT_SHORT}: its directory lists more than its {size} bytes")
    # Some exports leave the length at zero.
    return [Measurement(file, at, at + length if length else size, is_vb=False) for at, length in entries]
