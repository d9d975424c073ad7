"""One raw file's share of a batch: what is to be done, whether it is done, and doing it."""

from contextlib import suppress
from dataclasses import dataclass, replace
from importlib.metadata import version
from pathlib import Path
from typing import Literal, NamedTuple

from mocostream.chains.chain import Chain
from mocostream.chains.files import parameter_files, reconstruct_file, wanted_outputs
from mocostream.core.errors import Refusal
from mocostream.gadgets.io.outputs import Outputs
from mocostream.gadgets.io.results import Summary
from mocostream.gadgets.io.staging import real
from mocostream.tools.batching.label import Label, content_of, digest, read_label, stamp_of
from mocostream.tools.console import keep_freed_memory

Replace = Literal["nothing", "outdated", "everything"]


class Extra(NamedTuple):
    suffix: str
    mark: bytes
    """This stands near the start of such a file, and tells it from a user's own of the same name."""


EXTRAS = {
    "motion": Extra(".motion.csv", b"shift_x_mm"),
    "report": Extra(".html", b"<title>Motion report"),
    "signal": Extra(".signal.csv", b"time_s,breathing"),
}
"""These files can be asked for beside NAME.h5. Each is named like its option and its part of `Outputs`."""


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
    """This is the ISMRMRD file, which bears the job's label."""
    chain: Chain
    extras: tuple[str, ...] = ()
    replace: Replace = "nothing"
    device: str = "auto"
    threads: int = 1
    sequence: Path | None = None

    def extra(self, name: str) -> Path:
        return self.output.with_suffix(EXTRAS[name].suffix)

    def outputs(self) -> Outputs:
        return Outputs(self.output, **{name: self.extra(name) for name in self.extras})

    def wanted(self) -> list[Outputs]:
        return wanted_outputs(self.raw, self.chain, self.outputs())

    def inputs(self) -> list[Path]:
        return [self.raw, *filter(None, [self.sequence]), *parameter_files(self.chain)]

    def fingerprint(self) -> str:
        files = [(status.st_size, status.st_mtime_ns) for status in map(Path.stat, self.inputs())]
        return digest([self.raw.name, [version("mocostream"), self.chain.settings(), files]])

    def label(self) -> Label:
        folder, stamp = real(self.output.parent), stamp_of(self.inputs())
        exports = [
            {
                name: str(real(path).relative_to(folder))
                for name, path in vars(outputs).items()
                if path and real(path).is_relative_to(folder)
            }
            for outputs in self.wanted()[1:]
        ]
        return Label(self.fingerprint(), list(self.extras), content_of(self.inputs()), stamp, exports)

    def settled(self, *, read_inputs: bool) -> Outcome | None:
        """Give the outcome, if it is clear without reconstructing anything.

        Without `read_inputs`, a file that may have been exchanged is left for a worker to look into.
        """
        if self.replace == "everything" or not (earlier := read_label(self.output)):
            return None
        (label, summary), outdated = earlier, [self.output]
        if label.fingerprint == self.fingerprint():
            unmade = [self.extra(name) for name in self.extras if name not in label.extras]
            outdated = [path for path in unmade if path.exists()]
            whole = all(path.exists() for outputs in self.wanted() for path in outputs.named())
            if whole and not unmade and self._has_content_of(label, read_inputs):
                return Outcome(self.raw, "skipped", summary)
        if not outdated or self.replace == "outdated":
            return None
        cause = "was made with another chain, version or input; --update replaces it"
        return Outcome(self.raw, "failed", error=f"{outdated[0]} {cause}")

    def _has_content_of(self, label: Label, read_inputs: bool) -> bool:
        files = self.inputs()
        return label.stamp == stamp_of(files) or (read_inputs and label.content == content_of(files))

    def with_extras_of(self, label: Label) -> "Job":
        """Files that the same chain made of the same input before are made again, rather than removed."""
        if label.fingerprint != self.fingerprint():
            return self
        kept = [name for name in EXTRAS if name in label.extras and self.extra(name).exists()]
        return replace(self, extras=tuple(dict.fromkeys([*self.extras, *kept])))

    def earlier_files(self, label: Label | None) -> list[Path]:
        """List the files in the output's folder that belong to the images which are about to be replaced."""
        files = [self.extra(name) for name, extra in EXTRAS.items() if _bears(self.extra(name), extra.mark)]
        folder = real(self.output.parent)
        for names in label.exports if label else ():
            with suppress(Refusal, TypeError):
                files += Outputs(**{part: folder / name for part, name in names.items()}).claims()
        inside = (real(path) for path in files if path.is_file() and not path.is_symlink())
        return [path for path in dict.fromkeys(inside) if path.is_relative_to(folder)]


def _bears(path: Path, mark: bytes) -> bool:
    with suppress(OSError), path.open("rb") as file:
        return mark in file.read(1024)
    return False


def run_job(job: Job) -> Outcome:
    """This is what a worker does. One that was given up may finish the job before it, or meanwhile."""
    keep_freed_memory()
    label = None
    try:
        if outcome := job.settled(read_inputs=True):
            return outcome
        if earlier := read_label(job.output):
            job = job.with_extras_of(label := earlier[0])
        replacing = job.replace == "everything" or bool(label)
        finished = reconstruct_file(
            job.raw,
            job.chain,
            job.outputs(),
            sequence=job.sequence,
            device=job.device,
            threads=job.threads,
            force=replacing,
            obsolete=job.earlier_files(label) if replacing else (),
            job=str(job.label()),
        )
    except Exception as error:
        if isinstance(error, Refusal) and (outcome := job.settled(read_inputs=False)):
            return outcome
        outcome = failure(job.raw, error)
        left = f"; {job.output.name} is still that of an earlier run" if label else ""
        return replace(outcome, error=outcome.error + left)
    return Outcome(job.raw, "done", finished.summary)


def failure(raw: Path, error: BaseException) -> Outcome:
    cause = str(error) if isinstance(error, Refusal | OSError) else f"{type(error).__name__}: {error}"
    return Outcome(raw, "failed", error=" ".join(cause.removeprefix(f"{raw}: ").split()))
