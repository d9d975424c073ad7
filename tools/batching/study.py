"""A folder of raw files as a list of jobs, and the table of what became of them."""

import csv
import shutil
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path

from mocostream.core.errors import Refusal
from mocostream.gadgets.io.staging import PARTIAL, Staging, existing_folder, identity, staged
from mocostream.tools.batching.jobs import LABEL_START, Job, Outcome, failure

RAW_SUFFIXES = (".h5", ".hdf5", ".mrd")
COLUMNS = ("file", "status", "verdict", "motion_mm", "images", "seconds", "warnings", "error")


def raw_files(folder: Path) -> list[Path]:
    if not folder.is_dir():
        raise Refusal(f"{folder} is not a folder")
    visible = [path for path in folder.absolute().iterdir() if not path.name.startswith(".")]
    files = sorted(path for path in visible if path.suffix.lower() in RAW_SUFFIXES and not path.is_dir())
    if not files:
        raise Refusal(f"{folder} holds no raw files ({', '.join(RAW_SUFFIXES)})")
    return files


def first_outcomes(jobs: Sequence[Job], inputs: Iterable[Path]) -> dict[Path, Outcome]:
    """Which jobs are finished already, which must not run, and which are pending."""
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
            outcomes[job.raw] = job.settled() or Outcome(job.raw, "pending")
        except (Refusal, OSError) as error:
            outcomes[job.raw] = failure(job.raw, error)
    return outcomes


def is_summary(path: Path) -> bool:
    """Whether a batch wrote this file, so that the next one may replace it."""
    with suppress(OSError), path.open("rb") as file:
        return file.readline(1000).strip() == ",".join(COLUMNS).encode()
    return False


def write_summary(path: Path, outcomes: Iterable[Outcome]) -> None:
    with (
        staged([path], force=True, owner=LABEL_START) as [partial],
        partial.open("w", newline="", encoding="utf-8", errors="replace") as file,
    ):
        table = csv.DictWriter(file, COLUMNS)
        table.writeheader()
        for outcome in outcomes:
            row = {
                "file": as_text(outcome.raw.name),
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


def clear_partial_files(jobs: Iterable[Job]) -> None:
    """Remove what killed workers, of this batch or an earlier one, were writing."""
    folders = set()
    for job in jobs:
        with suppress(Refusal):
            folders |= {existing_folder(path) for outputs in job.wanted() for path in outputs.claims()}
    for folder in folders:
        for partial in folder.glob(f"{PARTIAL}{LABEL_START}*"):
            shutil.rmtree(partial, ignore_errors=True)
