"""Opening raw data, wherever it lies: a file of any format that is read, or standard input."""

from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from io import BufferedReader, FileIO
from pathlib import Path
from typing import cast

import h5py

from mocostream.core.errors import Refusal
from mocostream.gadgets.io import raw_file, wire
from mocostream.gadgets.io.inputs import recognition
from mocostream.gadgets.messages import Header, Message, Readouts, Waveform
from mocostream.gadgets.mrd.records import Flag, flagged

STANDARD_INPUT = "-"
RAW_SUFFIXES = (".h5", ".hdf5", ".mrd", ".mrd2", ".dat")
"""Raw files are looked for by these endings; their content tells their format."""
OTHER_FORMATS = "MRD version 2 or a Siemens .dat file"
STREAM_STARTS = [bytes([kind]) for kind in (wire.Id.CONFIG_NAME, wire.Id.CONFIG_TEXT, wire.Id.HEADER)]


class FileRefusal(Refusal):
    """This is a refusal that already names its file."""


@contextmanager
def naming(path: Path | str) -> Iterator[None]:
    """Put the file's name before a refusal that names none."""
    try:
        yield
    except FileRefusal:
        raise
    except Refusal as error:
        name = "standard input" if str(path) == STANDARD_INPUT else path
        raise FileRefusal(f"{name}: {error}") from error


@contextmanager
def reading(path: Path | str) -> Iterator[None]:
    """As `naming`, for the errors that the system and HDF5 raise too."""
    with naming(path):
        try:
            yield
        except (OSError, EOFError, LookupError, RuntimeError, TypeError, ValueError) as error:
            raise Refusal(f"the file is cut short, damaged or unreadable: {error}") from error


@dataclass
class RawScan:
    """This is an open scan. Iterating it, once, gives the `Header` and then `Readouts`."""

    path: Path | str
    header: Header
    readouts: Iterator[Readouts]
    total: int | None
    """The scan has this many readouts, where the file says so."""
    done: int = 0
    """This many of them have been read."""
    noise: Iterable[Readouts] = ()
    """These come from another measurement."""
    waveforms: deque[Waveform] = field(default_factory=deque)
    """These have been read, and go out before the next readouts."""

    def __iter__(self) -> Iterator[Message]:
        yield self.header
        with reading(self.path):
            yield from self.noise
            for run in self.readouts:
                self.done += len(run.heads)
                yield from self._waiting_waveforms()
                yield run
            yield from self._waiting_waveforms()

    def _waiting_waveforms(self) -> Iterator[Waveform]:
        while self.waveforms:
            yield self.waveforms.popleft()


@contextmanager
def open_raw(
    path: Path | str,
    noise: Path | str | None = None,
    group: str | None = None,
    sequence: Path | str | None = None,
) -> Iterator[RawScan]:
    """Open a scan read-only. The noise readouts of the file `noise` go before its own readouts.

    `group` chooses among the scans of a file that holds several. The Pulseq file `sequence` gives the
    trajectory, the counters and the encoding in place of the scan's own.
    """
    with ExitStack() as stack:
        with reading(path):
            scan = open_scan(stack, path, group)
            if sequence is None and scan.header.user_parameter(recognition.PULSEQ_SIGNATURE):
                raise Refusal(
                    "it is a Pulseq scan, whose protocol says nothing of it: give --sequence FILE.seq"
                )
        if sequence is not None:
            from mocostream.gadgets.io.inputs import pulseq

            with reading(sequence):
                described = pulseq.PulseqScan(Path(sequence))
            with naming(path):
                scan.readouts = described.readouts(scan.header, scan.readouts)
                scan.header = described.header(scan.header)
            if not pulseq.is_siemens(scan.header):
                scan.waveforms = deque()  # their clock is no longer that of the readouts
        if noise is not None:
            with reading(noise):
                scan.noise = demanded_noise(open_scan(stack, noise, None), scan.header)
        yield scan


def input_files(*sources: Path | str | None) -> list[Path | str]:
    """Give the files behind the sources: standard input may be one too."""
    return ["/dev/stdin" if str(source) == STANDARD_INPUT else source for source in sources if source]


def open_scan(stack: ExitStack, path: Path | str, group: str | None) -> RawScan:
    piped = str(path) == STANDARD_INPUT
    if not piped and not Path(path).exists():
        raise Refusal("there is no such file")
    if not piped and Path(path).is_dir():
        raise Refusal(f"it is {recognition.foreign_folder(Path(path))}")
    if not piped and h5py.is_hdf5(path):
        return open_hdf5(stack.enter_context(h5py.File(path, "r")), path, group)
    # Only the unbuffered file is closed: closing its buffer would wait for a thread that is reading it.
    stream: BufferedReader = BufferedReader(FileIO(0 if piped else path, closefd=not piped))
    stack.callback(lambda: stream.raw.close())
    start = stream.peek(1)[: recognition.START_BYTES]
    kind = recognition.readable_format(start)
    if kind == "siemens":
        from mocostream.gadgets.io.inputs import siemens

        if not stream.seekable():
            raise Refusal("Siemens raw data cannot be piped: name the file")
        return RawScan(path, *siemens.read(stream, group))
    waveforms = deque[Waveform]()
    if kind == "mrd2":
        from mocostream.gadgets.io.inputs import mrd2

        return RawScan(path, *mrd2.read(stream, waveforms.append), None, waveforms=waveforms)
    if start[:2].rstrip(b"\0") not in STREAM_STARTS:
        expected = "an MRD stream (HDF5 cannot be piped)" if piped else f"ISMRMRD raw data, {OTHER_FORMATS}"
        foreign = recognition.foreign_file(Path(path), start)
        raise Refusal(f"it is {foreign or f'not {expected}'}" if start else "it is empty")
    messages = wire.read_scan(stream, waveforms.append)
    header = cast(Header, next(messages))
    return RawScan(path, header, cast(Iterator[Readouts], messages), None, waveforms=waveforms)


def open_hdf5(file: h5py.File, path: Path | str, name: str | None) -> RawScan:
    """Give one group's scan. Converters put the measurements that a scan depends on in groups beside it."""
    groups = raw_file.raw_groups(file)
    if not groups:
        foreign = recognition.foreign_hdf5(file)
        raise Refusal(f"it is {foreign}" if foreign else "the file holds no ISMRMRD raw data")
    name = name.strip("/") if name else raw_file.GROUP if raw_file.GROUP in groups else None
    if name is not None and name not in groups:
        raise Refusal(f"there is no raw data in the group {name}, only in {', '.join(groups)}")
    scans = {
        key: RawScan(path, raw_file.read_header(group), raw_file.read_readouts(group), len(group["data"]))
        for key, group in groups.items()
        if key == name or "xml" in group or len(groups) == 1
    }
    needed = {identifier for scan in scans.values() for identifier in dependencies(scan.header)}
    chosen = [name] if name else [key for key in scans if measurement(scans[key].header) not in needed]
    if len(chosen) != 1:
        raise Refusal(f"the file holds several scans; choose one of {', '.join(groups)} with --group")
    scan = scans.pop(chosen[0])
    scan.waveforms.extend(raw_file.read_waveforms(groups[chosen[0]]))
    kinds = dependencies(scan.header)
    for other in scans.values():
        if kinds.get(measurement(other.header)) == "noise":
            scan.noise = noise_readouts(other, scan.header)
    return scan


def measurement(header: Header) -> str:
    return header.text("measurementInformation/measurementID")


def dependencies(header: Header) -> dict[str, str]:
    """Give the other measurements that a scan relies on, each with its purpose; "noise" outranks the rest."""
    listed = [
        (entry.findtext("measurementID", "").strip(), entry.findtext("dependencyType", "").strip().lower())
        for entry in header.root.iterfind("measurementInformation/measurementDependency")
    ]
    listed.sort(key=lambda entry: entry[1] == "noise")
    return {other: purpose for other, purpose in listed if other not in ("", measurement(header))}


def noise_readouts(noise: RawScan, header: Header) -> Iterator[Readouts]:
    """Give the noise readouts of another measurement, their coils in the order of the scan with `header`."""
    order = coil_order(noise.header, header)
    for run in noise.readouts:
        keep = flagged(run.heads, Flag.NOISE)
        if keep.any():
            heads, data = run.heads[keep], run.data[keep]
            if order and max(order) < data.shape[1]:
                heads["active_channels"], data = len(order), data[:, order]
            yield Readouts(heads, data, run.trajectory[keep])


def demanded_noise(noise: RawScan, header: Header) -> Iterator[Readouts]:
    """As `noise_readouts`, from a file that the user named, and that must therefore have some."""
    with reading(noise.path):
        runs = noise_readouts(noise, header)
        if (first := next(runs, None)) is None:
            raise Refusal("none of its readouts is flagged as a noise measurement")
        yield first
        yield from runs


def coil_order(noise: Header, scan: Header) -> list[int]:
    """Give where each of the scan's coils is in the noise measurement; empty if the labels cannot tell."""
    theirs, ours = (
        [name.text for name in header.root.iterfind("acquisitionSystemInformation/coilLabel/coilName")]
        for header in (noise, scan)
    )
    if not theirs or not ours or len(set(ours)) < len(ours):
        return []
    if missing := [str(name) for name in ours if name not in theirs]:
        raise Refusal(f"the noise was measured without the scan's coils {', '.join(missing)}")
    return [theirs.index(name) for name in ours]
