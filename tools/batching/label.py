"""What a batch notes in each ISMRMRD output, so that it needs no other record of finished work."""

import json
from collections.abc import Iterable
from dataclasses import dataclass, field
from hashlib import file_digest, sha256
from pathlib import Path

import h5py

from mocostream.core.errors import Refusal
from mocostream.gadgets.io.formats import mrd
from mocostream.gadgets.io.heap import check_heaps
from mocostream.gadgets.io.results import Summary

LABEL_START = "batch-"
SAMPLE_BYTES = 2**16


@dataclass(frozen=True)
class Label:
    fingerprint: str
    """It stands for the settings, the version, and the name, size and time of each file that was read."""
    extras: list[str]
    """These options of the batch made further files."""
    content: str = ""
    """This is a digest of all the bytes of the files that were read."""
    stamp: str = ""
    """While `stamp_of` those files gives this, their content need not be read again."""
    exports: list[dict[str, str]] = field(default_factory=list)
    """Each `export` gadget wrote these, by the name of its parameter, relative to the output's folder."""

    def __str__(self) -> str:
        details = {"content": self.content, "stamp": self.stamp, "exports": self.exports}
        return "+".join([LABEL_START + self.fingerprint, *self.extras]) + "\n" + json.dumps(details)


def read_label(output: Path) -> tuple[Label, Summary] | None:
    """Give the label and the summary that a batch left in an output, if one did."""
    try:
        check_heaps(output)
        with h5py.File(output, "r") as file:
            first_line, _, details = str(file.attrs[mrd.JOB]).removeprefix(LABEL_START).partition("\n")
            fingerprint, *extras = first_line.split("+")
            return Label(fingerprint, extras, **json.loads(details or "{}")), mrd.read_summary(file)
    except (Refusal, OSError, KeyError, RuntimeError, TypeError, ValueError):
        return None


def digest(facts: object) -> str:
    return sha256(json.dumps(facts).encode()).hexdigest()[:16]


def content_of(files: Iterable[Path]) -> str:
    digests = []
    for path in files:
        with path.open("rb") as file:
            digests.append(file_digest(file, "sha256").hexdigest())
    return digest(digests)


def stamp_of(files: Iterable[Path]) -> str:
    """Copying can keep a file's modification time, but not its inode and the time at which that changed.

    A sample from its middle serves where the file system keeps neither.
    """
    facts = []
    for path in files:
        status = path.stat()
        with path.open("rb") as file:
            file.seek(status.st_size // 2)
            facts.append((status.st_ino, status.st_ctime_ns, sha256(file.read(SAMPLE_BYTES)).hexdigest()))
    return digest(facts)
