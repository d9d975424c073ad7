"""MRD version 2, binary or NDJSON, through mrd-python."""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from enum import Enum
from importlib.metadata import version
from io import BufferedReader, TextIOWrapper
from typing import Any

import numpy as np

from mocostream.core.errors import Refusal
from mocostream.gadgets.io.inputs.headers import header_of
from mocostream.gadgets.io.inputs.libraries import library
from mocostream.gadgets.io.inputs.runs import Readout, in_runs
from mocostream.gadgets.messages import Header, Readouts
from mocostream.gadgets.mrd.records import READOUT_HEAD
from mocostream.gadgets.mrd.waveforms import WAVEFORM_HEAD, Waveform

KEPT_TAGS = re.compile(r"kspace_encoding_step_\d|user_\d|sequence_type|echo_spacing|multiband_factor|bvalue")
TAGS = {
    "t_r": "TR",
    "t_e": "TE",
    "t_i": "TI",
    "h1resonance_frequency_hz": "H1resonanceFrequency_Hz",
    "system_field_strength_t": "systemFieldStrength_T",
    "referenced_sop_instance_uid": "referencedSOPInstanceUID",
    "series_instance_uid_root": "seriesInstanceUIDRoot",
    "calibration_encoding": "calibration_encoding",
}
"""The other tags of version 1 are those of version 2 in camel case, with a unit after an underscore."""
WORDS = {"id": "ID", "uid": "UID", "mm": "_mm", "kg": "_kg", "m": "_m", "deg": "_deg"}
VALUES = {"noacceleration": None, "separable_2d": "separable2D", "full_3d": "full3D"}


def read(
    stream: BufferedReader, on_waveform: Callable[[Waveform], None]
) -> tuple[Header, Iterator[Readouts]]:
    """Waveforms go to `on_waveform` as they are met. Images and arrays are skipped."""
    mrd = library("mrd", "mrd", "MRD version 2")
    try:
        is_text = stream.peek(1)[:1] == b"{"
        reader = (
            mrd.NDJsonMrdReader(TextIOWrapper(stream, "utf-8")) if is_text else mrd.BinaryMrdReader(stream)
        )
    except (RuntimeError, ValueError) as error:
        raise Refusal(
            f"it has another schema of MRD version 2 than mrd-python {version('mrd-python')} reads: install "
            "the mrd-python that wrote it, or convert it with that release's mrd_to_ismrmrd"
        ) from error
    with _damage_named():
        header = reader.read_header()
    if header is None:
        raise Refusal("the stream has no header")
    tree = {_tag(name): _content(value) for name, value in vars(header).items() if name != "version"}
    return header_of(tree), in_runs(_readouts(reader, on_waveform))


@contextmanager
def _damage_named() -> Iterator[None]:
    try:
        yield
    except OverflowError as error:
        raise Refusal(f"it holds a number beyond the range of ISMRMRD: {error}") from error
    except (BufferError, MemoryError) as error:  # the library trusts every length that it reads
        raise EOFError("an item is longer than the rest of the stream") from error


def _readouts(reader: Any, on_waveform: Callable[[Waveform], None]) -> Iterator[Readout]:
    with _damage_named():
        for item in reader.read_data():
            if item.tag == "Acquisition":
                yield _readout(item.value)
            elif item.tag == "WaveformUint32":
                on_waveform(_waveform(item.value))


def _tag(name: str) -> str:
    if name in TAGS or KEPT_TAGS.fullmatch(name):
        return TAGS.get(name, name)
    first, *rest = name.split("_")
    return first + "".join(WORDS.get(word, word.capitalize()) for word in rest)


def _content(value: Any) -> object:
    if isinstance(value, list):
        return [_content(each) for each in value]
    if isinstance(value, Enum):
        if type(value).__name__.startswith("Patient"):
            return value.name.replace("_", "")
        return VALUES.get(value.name.lower(), value.name.lower())
    if type(value).__module__ == "mrd.types":
        return {_tag(name): _content(part) for name, part in vars(value).items()}
    return value


def _readout(acquisition: Any) -> Readout:
    head = np.zeros((), READOUT_HEAD)
    _copy_fields(head, acquisition.head)
    _copy_fields(head["idx"], acquisition.head.idx)
    data, trajectory = acquisition.data, acquisition.trajectory
    if not trajectory.size:
        return head, data, np.zeros((data.shape[1], 0))
    if trajectory.shape[1] != data.shape[1]:
        raise Refusal(f"a readout has {data.shape[1]} samples, and {trajectory.shape[1]} in its trajectory")
    return head, data, trajectory.T


def _waveform(waveform: Any) -> Waveform:
    head = np.zeros((), WAVEFORM_HEAD)
    head["version"], (head["channels"], head["number_of_samples"]) = 1, waveform.data.shape
    _copy_fields(head, waveform)
    return Waveform(head, waveform.data)


def _copy_fields(record: np.ndarray, source: object) -> None:
    for name in record.dtype.names or ():
        value = getattr(source, name, None)
        if isinstance(value, list):
            record[name][: len(value)] = value[: len(record[name])]
        elif value is not None and name != "idx" and not callable(value):
            record[name] = value.value if isinstance(value, Enum) else value
