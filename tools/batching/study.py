"""A folder of raw files as a list of jobs, and the table of what became of them."""

import csv
import shutil
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from locket import LockError, lock_file

from mocostream.core.errors import Refusal
from mocostream.gadgets.io.sources import RAW_SUFFIXES
from mocostream.gadgets.io.staging import PARTIAL, Staging, existing_folder, identity, real, staged
from mocostream.tools.batching.jobs import Job, Outcome, failure
from mocostream.tools.batching.label import LABEL_START

COLUMNS = ("file", "status", "verdict", "motion_mm", "images", "seconds", "warnings", "error")
SUMMARY, LOCK = "summary.csv", ".mocostream-lock"
CONVERTED_SUFFIXES = (".h5", ".hdf5", ".mrd")


def raw_files(folder: Path, recursive: bool) -> list[Path]:
    if not folder.is_dir():
        raise Refusal(f"{folder} is not a folder")
    files = sorted(_raw_files(folder.absolute(), recursive, {identity(folder)}))
    if not files:
        hint = "" if recursive else "; --recursive looks into its subfolders"
        raise Refusal(f"{folder} holds no raw files ({', '.join(RAW_SUFFIXES)}){hint}")
    return files


def _raw_files(folder: Path, recursive: bool, seen: set[object]) -> Iterator[Path]:
    """A scan that lies beside its own conversion to ISMRMRD is taken once, and a batch's results never."""
    visible = sorted(path for path in folder.iterdir() if not path.name.startswith("."))
    raws = [path for path in visible if path.suffix.lower() in RAW_SUFFIXES and not path.is_dir()]
    converted = {path.stem for path in raws if path.suffix.lower() in CONVERTED_SUFFIXES}
    yield from (raw for raw in raws if raw.suffix.lower() in CONVERTED_SUFFIXES or raw.stem not in converted)
    for inner in filter(Path.is_dir, visible if recursive else ()):
        if identity(inner) not in seen and not is_summary(inner / SUMMARY):
            seen.add(identity(inner))
            yield from _raw_files(inner, recursive, seen)


def sequence_beside(raw: Path) -> Path | None:
    return beside if (beside := raw.with_suffix(".seq")).is_file() else None


@contextmanager
def alone_in(folder: Path) -> Iterator[None]:
    """A second batch would rewrite this one's summary, and clear away what its workers are writing."""
    folder.mkdir(parents=True, exist_ok=True)
    with ExitStack() as held:
        try:
            with suppress(OSError):  # some cluster file systems have no locks
                held.enter_context(lock_file(str(real(folder / LOCK)), timeout=0))
        except LockError:
            raise Refusal(f"another batch is writing into {folder}") from None
        held.callback((folder / LOCK).unlink, missing_ok=True)
        yield


def first_outcomes(jobs: Sequence[Job], inputs: Iterable[Path]) -> dict[Path, Outcome]:
    """Tell which jobs are finished already, which must not run, and which are pending."""
    guard, owners, outcomes = Staging(inputs, force=True), dict[object, Path](), {}
    for job in jobs:
        wanted = job.wanted()
        try:
            claims = [path for outputs in wanted for path in outputs.claims()]
            guard.check(claims)
            for path in claims:
                if (owner := owners.setdefault(identity(path), job.raw)) != job.raw:
                    raise Refusal(f"{path} is also the output of {owner.name}")
            job.raw.stat()
            outcomes[job.raw] = job.settled(read_inputs=False) or Outcome(job.raw, "pending")
        except (Refusal, OSError) as error:
            outcomes[job.raw] = failure(job.raw, error)
    return outcomes


def is_summary(path: Path) -> bool:
    """Tell whether a batch wrote this file, so that the next one may replace it."""
    with suppress(OSError), path.open("rb") as file:
        return file.readline(1000).strip() == ",".join(COLUMNS).encode()
    return False


def write_summary(path: Path, outcomes: Iterable[Outcome], study: Path) -> None:
    with (
        staged([path], force=True, owner=LABEL_START) as [partial],
        partial.open("w", newline="", encoding="utf-8", errors="replace") as file,
    ):
        table = csv.DictWriter(file, COLUMNS)
        table.writeheader()
        for outcome in outcomes:
            row = {
                "file": as_text(str(outcome.raw.relative_to(study))),
                "status": outcome.status,
                "error": as_text(outcome.error),
            }
            if summary := outcome.summary:
                row |= {
                    "verdict": summary.verdict,
                    "motion_mm": "" if summary.motion_mm is None else f"{summary.motion_mm:.2f}",
                    "images": str(summary.images),
                    "seconds": f"{summary.seconds:.2f}",
                    "warnings": as_text("; ".join(summary.warnings)),
                }
            table.writerow(row)


def as_text(cell: str) -> str:
    """A spreadsheet would run a cell that starts like a formula."""
    return f"'{cell}" if cell.lstrip().startswith(("=", "+", "-", "@")) else cell


def clear_partial_files(jobs: Iterable[Job], top: Path) -> None:
    """Remove what killed workers, of this batch or an earlier one, were writing.

    It lies in the nearest folder that existed then, which may be any up to `top`.
    """
    folders = set()
    for job in jobs:
        with suppress(Refusal):
            folders |= {existing_folder(path) for outputs in job.wanted() for path in outputs.claims()}
    between = {above for folder in folders for above in folder.parents if above.is_relative_to(top)}
    for folder in folders | between:
        for partial in folder.glob(f"{PARTIAL}{LABEL_START}*"):
            shutil.rmtree(partial, ignore_errors=True)
