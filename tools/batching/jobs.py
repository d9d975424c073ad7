"""One raw file's share of a batch: what is to be done, whether it is done, and doing it."""

import ctypes
import json
import platform
from dataclasses import dataclass
from hashlib import sha256
from importlib.metadata import version
from pathlib import Path
from typing import Literal

import h5py

from mocostream.chains.chain import Chain
from mocostream.chains.files import parameter_files, reconstruct_file, wanted_outputs
from mocostream.core.errors import Refusal
from mocostream.gadgets.io.formats import mrd
from mocostream.gadgets.io.outputs import Outputs
from mocostream.gadgets.io.results import Summary

LABEL_START = "batch-"
M_TRIM_THRESHOLD, M_MMAP_THRESHOLD = -1, -3
Replace = Literal["nothing", "outdated", "everything"]


@dataclass(frozen=True)
class Outcome:
    raw: Path
    status: Literal["done", "skipped", "failed", "pending"]
    summary: Summary | None = None
    error: str = ""


@dataclass(frozen=True)
class Job:
    raw: Path
    output: Path
    """The ISMRMRD file. It bears the job's label, so no other record of finished work is needed."""
    chain: Chain
    motion: bool = False
    report: bool = False
    replace: Replace = "nothing"
    device: str = "auto"
    threads: int = 1

    def outputs(self) -> Outputs:
        motion = self.output.with_suffix(".motion.csv") if self.motion else None
        return Outputs(self.output, motion, report=self.output.with_suffix(".html") if self.report else None)

    def wanted(self) -> list[Outputs]:
        return wanted_outputs(self.raw, self.chain, self.outputs())

    def label(self) -> str:
        """A fingerprint of the settings, the version and the files that are read, then "+" and each extra."""
        files = [path.stat() for path in (self.raw, *parameter_files(self.chain))]
        facts = [version("mocostream"), self.chain.settings(), [(f.st_size, f.st_mtime_ns) for f in files]]
        fingerprint = sha256(json.dumps([self.raw.name, facts]).encode()).hexdigest()[:16]
        return LABEL_START + fingerprint + "+motion" * self.motion + "+report" * self.report

    def earlier(self) -> tuple[str, Summary | None]:
        """The label and summary that a batch left in the output, if one did."""
        try:
            with h5py.File(self.output, "r") as file:
                return str(file.attrs[mrd.JOB]), mrd.read_summary(file)
        except (OSError, KeyError, TypeError, ValueError):
            return "", None

    def settled(self) -> Outcome | None:
        """The outcome, if it is clear without reconstructing anything."""
        label, summary = self.earlier()
        if self.replace == "everything" or not label:
            return None
        (made_by, *made), (fingerprint, *extras) = label.split("+"), self.label().split("+")
        unmade = [getattr(self.outputs(), extra) for extra in extras if extra not in made]
        whole = all(path.exists() for outputs in self.wanted() for path in outputs.named())
        if made_by == fingerprint and whole and not unmade:
            return Outcome(self.raw, "skipped", summary)
        outdated = [path for path in unmade if path.exists()] if made_by == fingerprint else [self.output]
        if not outdated or self.replace == "outdated":
            return None
        cause = "was made with another chain, version or input; --update replaces it"
        return Outcome(self.raw, "failed", error=f"{outdated[0]} {cause}")


def run_job(job: Job) -> Outcome:
    """What a worker does. The job may be finished before or meanwhile, by a worker that was given up."""
    keep_freed_memory()
    try:
        if outcome := job.settled():
            return outcome
        finished = reconstruct_file(
            job.raw,
            job.chain,
            job.outputs(),
            device=job.device,
            threads=job.threads,
            force=job.replace == "everything" or bool(job.earlier()[0]),
            job=job.label(),
        )
    except Refusal as error:
        return job.settled() or failure(job.raw, error)
    except Exception as error:
        return failure(job.raw, error)
    return Outcome(job.raw, "done", finished.summary)


def keep_freed_memory() -> None:
    """Dask has glibc hand every freed array back to the system, which doubles a reconstruction's time."""
    if platform.libc_ver()[0] == "glibc":
        for parameter, size in ((M_TRIM_THRESHOLD, 64 * 2**20), (M_MMAP_THRESHOLD, 32 * 2**20)):
            ctypes.CDLL(None).mallopt(parameter, size)


def failure(raw: Path, error: BaseException) -> Outcome:
    cause = str(error) if isinstance(error, Refusal | OSError) else f"{type(error).__name__}: {error}"
    return Outcome(raw, "failed", error=" ".join(cause.removeprefix(f"{raw}: ").split()))
